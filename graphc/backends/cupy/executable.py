"""A plan, ready to run on a GPU."""

from __future__ import annotations

import collections
import itertools
import statistics
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from graphc.backends.base import Executable
from graphc.backends.cupy import device
from graphc.backends.cupy.binding import Binding
from graphc.backends.cupy.blas import Gemm
from graphc.backends.cupy.code import Code
from graphc.backends.cupy.kernels import translation_unit
from graphc.backends.cupy.kernels.walk import Walk
from graphc.backends.cupy.layout import Catalogue, Layout
from graphc.backends.cupy.stretch import Bases
from graphc.errors import FeedError
from graphc.ir import Array, Batch, Computation, label
from graphc.ir.devices import explain_if_on_device
from graphc.schedule import reports
from graphc.schedule.plan import Loop, Machine, Step
from graphc.schedule.planner import schedule

T = TypeVar("T")

# The scheduler's vectors, caches and threads are a CPU's. Here they decide nothing.
_MACHINE = Machine(vector_bytes=64, threads=1, l1_bytes=1 << 15, l2_bytes=1 << 20, is_dense=True)

_MOST_BINDINGS = 8
_SHOWN_EXAMPLES = 256
_PROFILED_RUNS = 5


class CupyExecutable(Executable):
    """Its kernels are compiled by the first run that needs them."""

    def __init__(self, computation: Computation) -> None:
        self._cupy = device.library()
        self._leaves = computation.inputs
        self.plan = schedule(computation, _MACHINE)
        self.catalogue = Catalogue(self.plan)
        saved = (buffer for buffer in self.plan.buffers if buffer.role == "saved")
        self.bytes_per_example = sum(buffer.example_bytes for buffer in saved)
        self._code = Code()
        self._constants: dict[int, Array] = {}
        self._bindings: dict[tuple[Any, ...], Binding] = {}
        self._last_sizes = (_SHOWN_EXAMPLES,) * len(self.catalogue.batches)
        self._fed = [(x.shape, x.dtype, x.batch) for x in self.plan.inputs]

    def run(self, inputs: Sequence[Array], sizes: Mapping[Batch, int]) -> list[Array]:
        on_device = self._check_devices(inputs)
        return self._bound(sizes, Binding.run, inputs, on_device)

    def shortcut(self, *inputs: Any) -> tuple[Array, ...] | None:
        """Serves feeds that are on the current device, and need no converting."""
        kind, number = self._cupy.ndarray, None
        sizes: dict[Batch, int] = {}
        for array, (shape, dtype, batch) in zip(inputs, self._fed):
            if type(array) is kind:
                number = array.data.device_id if number is None else number
                if array.data.device_id != number:
                    return None
            elif type(array) is not np.ndarray:
                return None
            if batch is not None and array.ndim:
                shape = (sizes.setdefault(batch, array.shape[0]), *shape)
            is_whole = array.shape == shape and (batch is None or array.ndim)
            if not (is_whole and array.dtype == dtype and array.flags.c_contiguous):
                return None
        if number is None or number != self._cupy.cuda.runtime.getDevice() or 0 in sizes.values():
            return None
        for variable in self.catalogue.variables:
            if variable.cell[0] is None:
                return None
        return tuple(self._bound(sizes, Binding.run, inputs, True))

    def explain(self) -> str:
        layout = self._shown()
        routines = [own.routine for step in layout.passes.values() for own in step]
        products, loops = (sum(isinstance(x, kind) for x in routines) for kind in (Gemm, Walk))
        summary, _, *steps = reports.explain(self.plan, "cupy", 1).split("\n")
        lengths = " and ".join(map(str, self._last_sizes))
        memory = f"memory: {layout.arena_bytes / 2**20:.1f} MiB"
        passes = f"passes: {len(routines)}; by cuBLAS: {products}; whole loops: {loops}"
        case = f", for {lengths} examples" if lengths else ""
        return "\n".join([f"cupy:{summary.partition(':')[2]}", f"{memory}{case}", passes, *steps])

    def source(self) -> str:
        return translation_unit(self._code.name(self._shown().routines()))

    def profile(self, inputs: Sequence[Array], sizes: Mapping[Batch, int]) -> str:
        on_device = self._check_devices(inputs)
        seconds = self._bound(sizes, self._time, inputs, on_device)
        return reports.profile(self.plan, seconds, sizes, device.peak())

    def _time(
        self, binding: Binding, inputs: Sequence[Array], on_device: bool
    ) -> dict[Step, float]:
        cuda, actions = self._cupy.cuda, list(binding.actions.one_by_one())
        events = [cuda.Event() for _ in range(len(actions) + 1)]

        def timed(bases: Bases) -> None:
            events[0].record(binding.stream)
            for (_, action), event in zip(actions, events[1:]):
                action(bases)
                event.record(binding.stream)
            binding.actions.check()

        runs = []
        for _ in range(_PROFILED_RUNS):
            binding.run(inputs, on_device, timed)
            runs.append([cuda.get_elapsed_time(*pair) for pair in itertools.pairwise(events)])
        seconds: dict[Step, float] = collections.defaultdict(float)
        for (command, _), times in zip(actions, zip(*runs)):
            # A loop that is one kernel has its time shown at its first step.
            step = command.step.steps[0] if isinstance(command.step, Loop) else command.step
            seconds[step] += statistics.median(times) / 1e3
        return seconds

    def _shown(self) -> Layout:
        """Kernels are tuned for the size of the batch, so reports are of the latest."""
        return Layout(self.catalogue, dict(zip(self.catalogue.batches, self._last_sizes)))

    def _check_devices(self, inputs: Sequence[Array]) -> bool:
        """Whether some feed is a CuPy array. All those must be on the current device."""
        if not self._constants:
            device.require()
        current = self._cupy.cuda.runtime.getDevice()
        fed = [(leaf, x) for leaf, x in zip(self._leaves, inputs) if not isinstance(x, np.ndarray)]
        for leaf, array in fed:
            if array.size and array.data.device_id != current:
                places = ", ".join(f"{label(y)} on GPU {x.data.device_id}" for y, x in fed)
                raise FeedError(
                    f"Every CuPy feed must be on the current device, GPU {current}, but got "
                    f"{places}: copy with cupy.asarray, or choose with cupy.cuda.Device",
                    leaf.source,
                )
        return bool(fed)

    def _bound(self, sizes: Mapping[Batch, int], use: Callable[..., T], *arguments: Any) -> T:
        """Calls `use` with a binding that nobody else has. An error is the end of that binding."""
        cuda = self._cupy.cuda
        stream, number = cuda.get_current_stream(), cuda.runtime.getDevice()
        cuda.runtime.setDevice(number)  # A new thread has no context to launch in until this.
        lengths = self._last_sizes = tuple(map(sizes.__getitem__, self.catalogue.batches))
        key = (number, device.queue(stream), lengths)
        try:
            binding = self._bindings.pop(key, None) or self._bind(number, sizes)
            result = use(binding, *arguments)
        except cuda.memory.OutOfMemoryError as error:
            self._bindings.clear()
            explain_if_on_device(error)
            raise
        except BaseException:
            if self.plan.checks:  # Kernels may yet write to its record of faults.
                stream.synchronize()
            raise
        self._bindings[key] = binding
        if len(self._bindings) > _MOST_BINDINGS:
            for old in list(self._bindings)[:-_MOST_BINDINGS]:
                self._bindings.pop(old, None)
        return result

    def _bind(self, number: int, sizes: Mapping[Batch, int]) -> Binding:
        if number not in self._constants:
            memory = np.zeros(self.catalogue.constant_bytes, np.uint8)
            for constant, start in self.catalogue.constants.items():
                memory[start:][: constant.value.nbytes] = constant.value.reshape(-1).view(np.uint8)
            self._constants[number] = self._cupy.asarray(memory, blocking=True)
        lengths = {batch: int(sizes[batch]) for batch in self.catalogue.batches}
        return Binding(self.catalogue, lengths, self._code, self._constants[number])
