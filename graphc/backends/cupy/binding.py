"""A plan bound to a device, a stream and the lengths of its batches."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from graphc.backends import memory
from graphc.backends.cupy import device, variables
from graphc.backends.cupy.actions import Action, Actions
from graphc.backends.cupy.code import Code
from graphc.backends.cupy.layout import Catalogue, Layout
from graphc.backends.cupy.stretch import MOST_RECORDINGS, Bases, Stretch, call_all
from graphc.ir import Array, Batch, guard

_PACK_BYTES = 16
_MOST_KEPT_ACTIONS = 64
"""A longer run is written out afresh each time, as it goes."""
_LARGEST_KEPT_ARENA = 64 << 20
"""A larger one goes back to CuPy's pool after each run, for other programs to use."""
_LARGEST_STAGED = 4 << 20


class Binding:
    """Gives the actions the addresses of a run's arrays. It serves one run at a time."""

    def __init__(
        self, catalogue: Catalogue, sizes: Mapping[Batch, int], code: Code, constants: Array
    ) -> None:
        self._cupy = cupy = device.library()
        self._catalogue, plan, layout = catalogue, catalogue.plan, Layout(catalogue, sizes)
        self._device, self.stream = cupy.cuda.runtime.getDevice(), cupy.cuda.get_current_stream()
        self._queue = device.queue(self.stream)
        # The default stream lasts for ever, so it needs no event to be waited for.
        self._updated = cupy.cuda.Event(disable_timing=True) if self.stream.ptr else self.stream
        self.actions = Actions(catalogue, layout, code)
        first = list(itertools.islice(self.actions, _MOST_KEPT_ACTIONS + 1))
        self._kept = first if len(first) <= _MOST_KEPT_ACTIONS else []

        words = [0, self.actions.fault.ctypes.data, *(sizes[x] for x in catalogue.batches)]
        self._state = cupy.asarray(np.array(words, np.int64), blocking=True)
        self._fixed = (0, self._state.data.ptr, constants.data.ptr)
        self._arena_bytes = nbytes = layout.arena_bytes
        self._arena = cupy.cuda.alloc(nbytes) if nbytes <= _LARGEST_KEPT_ARENA else None
        self._outputs = [
            ((sizes[x.batch], *x.shape) if x.batch else x.shape, x.dtype) for x in plan.outputs
        ]
        self._output_bytes = sum(math.prod(shape) * x.itemsize for shape, x in self._outputs)

        # A recording is of fixed addresses. If the arrays keep moving, small ones are copied to
        # fixed places, as long as that takes far fewer calls than the recording saves.
        recordable = sum(x.recordable for x in self._kept if isinstance(x, Stretch))
        self._may_stage = recordable > 2 * (len(plan.inputs) + len(plan.outputs))
        self._seen: set[Bases] = set()
        self._stages: dict[int, Any] = {}

    def run(
        self, inputs: Sequence[Array], on_device: bool, instead: Action | None = None
    ) -> list[Array]:
        """The outputs, as CuPy arrays if `on_device`. With `instead`, no Variable changes."""
        cupy, written = self._cupy, self._catalogue.written
        if not on_device:
            memory.require(self._output_bytes, "This run")
        arena = self._arena or cupy.cuda.alloc(self._arena_bytes)
        bases = [*self._fixed, arena.ptr]
        staged = _LARGEST_STAGED if len(self._seen) >= MOST_RECORDINGS else -1
        stages, before, after = [], [], []

        for array in inputs:
            is_host = isinstance(array, np.ndarray)
            address = array.ctypes.data if is_host else array.data.ptr
            if is_host or address % _PACK_BYTES or array.nbytes <= staged:
                stages.append(self._stage(len(bases), array.nbytes))
                before.append(self._copy(stages[-1].ptr, address, array.nbytes))
                address = stages[-1].ptr
            bases.append(address)

        values = {x: variables.on(self._device, x) for x in self._catalogue.variables}
        if values:
            guard.wait_on(self._device, self._queue)
        if instead is not None:
            values |= {x: values[x].copy() for x in written}
        bases += [value.data.ptr for value in values.values()]

        make = cupy.ndarray if on_device else np.empty
        outputs: list[Array] = [make(shape, dtype) for shape, dtype in self._outputs]
        for array in outputs:
            address = array.data.ptr if on_device else array.ctypes.data
            if not on_device or array.nbytes <= staged:
                stages.append(self._stage(len(bases), array.nbytes))
                after.append(self._copy(address, stages[-1].ptr, array.nbytes))
                address = stages[-1].ptr
            bases.append(address)

        key = tuple(bases)
        if self._may_stage and staged < 0:
            self._seen.add(key)
        if before:
            call_all(before)
        if instead is not None:
            instead(key)
            return outputs
        for action in self._kept or self.actions:
            action(key)
        if written:
            if self._updated is not self.stream:
                self._updated.record(self.stream)
            guard.queued[self._device] = self._queue, self._updated

        on_host = [(x.cell[0], values[x]) for x in written if isinstance(x.cell[0], np.ndarray)]
        for array, value in on_host:
            after.append(self._copy(array.ctypes.data, value.data.ptr, value.nbytes))
        if after:
            call_all(after)
        if on_host or not on_device:
            self.stream.synchronize()
        return outputs

    def _copy(self, target: int, source: int, nbytes: int) -> tuple[Any, ...]:
        """The call that queues a copy, in any direction."""
        runtime = self._cupy.cuda.runtime
        return runtime.memcpyAsync, target, source, nbytes, runtime.memcpyDefault, self.stream.ptr

    def _stage(self, base: int, nbytes: int) -> Any:
        """Device memory for an array. A small one has the same at each run."""
        if nbytes > _LARGEST_STAGED:
            return self._cupy.cuda.alloc(nbytes)
        if base not in self._stages:
            self._stages[base] = self._cupy.cuda.alloc(nbytes)
        return self._stages[base]
