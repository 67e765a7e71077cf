"""A plan, compiled and ready to run on this machine."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphc.backends import memory
from graphc.backends.base import Executable, single_threaded
from graphc.backends.native import code, driver, entry, peak, pool, records, target
from graphc.backends.native.host_calls import HostCalls
from graphc.backends.native.records import State
from graphc.backends.native.tables import Layout, address, entry_table, step_table
from graphc.errors import BackendError
from graphc.ir import Array, Batch, Computation, label
from graphc.ir.leaves import aligned_empty
from graphc.ops.primitives import CheckIndex
from graphc.schedule import reports
from graphc.schedule.plan import HostCall, Launch, Machine
from graphc.schedule.planner import schedule
from graphc.schedule.tiling import total_cycles

_EXECUTE = ctypes.PYFUNCTYPE(ctypes.c_int64, *[ctypes.c_void_p] * 3, ctypes.c_int64)
_CLAIM = ctypes.PYFUNCTYPE(ctypes.c_int64, ctypes.c_void_p)
_METH_FASTCALL = 0x80
_PROFILE_SECONDS = 0.2
_MOST_CYCLES = 2.0**60


class _Arena:
    """The working memory of one run at a time."""

    def __init__(self, layout: Layout, threads: int) -> None:
        memory.require(layout.arena_bytes, "This program's plan")
        self.words = aligned_empty((layout.arena_bytes // 8,), np.dtype(np.int64))
        self.words[: layout.shared_start // 8] = 0
        self.address = address(self.words)
        self.bases = self.words[layout.bases_start // 8 : layout.shared_start // 8]
        self.bases[records.ARENA_BASE] = self.address
        self.words[State.BASES] = address(self.bases)
        self.words[State.REGISTERS] = layout.registers
        self.words[State.THREADS] = threads


class NativeExecutable(Executable):
    """Code for another architecture can be compiled and read, but not run."""

    def __init__(self, computation: Computation) -> None:
        self.target, self.threads = target.host(), pool.thread_count()
        caches = (self.target.l1_bytes, self.target.l2_bytes)
        self.plan = schedule(computation, Machine(self.target.vector_bytes, self.threads, *caches))
        self.layout = layout = Layout(self.plan, self.threads)
        kernels = [step.kernel for step in layout.steps if isinstance(step, Launch)]
        self.code = code.Code(kernels, self.target)
        self.bytes_per_example = sum(buffer.example_bytes for buffer in layout.saved)
        self._cycles = total_cycles(self.plan.steps)
        calls_host = any(isinstance(step, HostCall) for step in layout.steps)
        self._can_run = self.target.architecture == target.named("host").architecture
        self._arena = _Arena(layout, self.threads)
        if not self._can_run:
            self.code.objects()
            return
        self._steps = step_table(layout, self.code)
        runtime = code.runtime()
        self._execute = _EXECUTE(runtime.address(driver.EXECUTE))
        self._claim = _CLAIM(runtime.address(driver.CLAIM))
        if not calls_host and not any(layout.arrays[n].batch for n in layout.late_inputs):
            tables = entry_table(layout, self._steps, self._arena.address, self._cycles)
            kept = (*tables, self._steps, self._arena, self.code, layout)
            self.shortcut = _python_function(runtime.address(entry.SYMBOL), kept)

    def run(self, inputs: Sequence[Array], sizes: Mapping[Batch, int]) -> list[Array]:
        return self._run(inputs, self._values(), sizes)

    def explain(self) -> str:
        machine = f"{self.target.cpu}, {8 * self.target.vector_bytes}-bit vectors"
        return reports.explain(self.plan, f"native ({machine})", self.threads)

    def source(self) -> str:
        return self.code.source()

    def profile(self, inputs: Sequence[Array], sizes: Mapping[Batch, int]) -> str:
        values = [aligned_empty(value.shape, value.dtype) for value in self._values()]
        runs: list[NDArray[np.int64]] = []
        deadline = time.perf_counter() + _PROFILE_SECONDS
        while len(runs) < 3 or (time.perf_counter() < deadline and len(runs) < 1000):
            for copy, value in zip(values, self._values()):
                copy[...] = value
            runs.append(np.zeros(len(self.layout.steps), np.int64))
            self._run(inputs, values, sizes, runs[-1])
        seconds = dict(zip(self.layout.steps, np.median(runs, axis=0) / 1e9))
        return reports.profile(self.plan, seconds, sizes, peak.measure(self.target, self.threads))

    def _values(self) -> list[NDArray[Any]]:
        values = [variable.value for variable in self.layout.variables]
        for variable, value in zip(self.layout.variables, values):
            is_intact = (value.shape, value.dtype) == (variable.shape, variable.dtype)
            if not (is_intact and value.flags.c_contiguous and value.flags.writeable):
                raise BackendError(
                    f"The array of the Variable {label(variable)} has had its shape, dtype or "
                    "flags changed in place: set .value to mend it",
                    variable.source,
                )
        return values

    def _run(
        self,
        inputs: Sequence[NDArray[Any]],
        values: Sequence[NDArray[Any]],
        sizes: Mapping[Batch, int],
        times: NDArray[np.int64] | None = None,
    ) -> list[Array]:
        if not self._can_run:
            raise BackendError(f"Code for {self.target.architecture} cannot run on this machine")
        layout = self.layout
        made = [*self.plan.outputs, *layout.saved]
        shapes = [x.shape if x.batch is None else (sizes[x.batch], *x.shape) for x in made]
        nbytes = sum(x.example_bytes * (1 if x.batch is None else sizes[x.batch]) for x in made)
        memory.require(nbytes, "This run")
        results = [np.empty(shape, buffer.dtype) for shape, buffer in zip(shapes, made)]
        arrays = [*inputs, *values, *results]
        for late in layout.late_inputs:
            if any(np.may_share_memory(arrays[late], arrays[x]) for x in layout.written):
                arrays[late] = arrays[late].copy()
        cycles = sum(each * (1 if x is None else sizes[x]) for x, each in self._cycles.items())
        with self._claimed() as arena:
            arena.bases[records.FIRST_ARRAY_BASE :][: len(arrays)] = list(map(address, arrays))
            for batch in layout.batches:
                arena.words[layout.size_place(batch) // 8] = sizes[batch]
            arena.words[State.TIMES] = 0 if times is None else address(times)
            arena.words[State.THREADS] = 1 if single_threaded.get() else self.threads
            self._drive(arena, arrays, int(min(cycles, _MOST_CYCLES)))
        return results[: len(self.plan.outputs)]

    @contextlib.contextmanager
    def _claimed(self) -> Iterator[_Arena]:
        """The program's own arena, or a new one while another thread has that."""
        arena = (
            self._arena if self._claim(self._arena.address) else _Arena(self.layout, self.threads)
        )
        try:
            yield arena
        finally:
            arena.words[State.TIMES], arena.words[State.THREADS] = 0, self.threads
            arena.words[State.BUSY] = 0

    def _drive(self, arena: _Arena, arrays: Sequence[NDArray[Any]], cycles: int) -> None:
        host = HostCalls(self.layout, arena.words, arena.bases, arrays)
        arena.words[State.HOST] = id(host)
        start = address(self._steps)
        stop = self._execute(arena.address, start, start + self._steps.nbytes, cycles)
        if stop:
            node = self.plan.checks[stop - 1]
            assert isinstance(node.op, CheckIndex)
            value = int(arena.words[State.VALUE])
            raise node.op.error(node, value % 2**64 if node.inputs[0].dtype.kind == "u" else value)


class _Method(ctypes.Structure):
    """Python's `PyMethodDef`."""

    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


@functools.cache
def _method(function: int) -> _Method:
    method = _Method(b"shortcut", function, _METH_FASTCALL, None)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(method))  # Functions read it as they die, at exit.
    return method


def _python_function(function: int, owner: tuple[Any, ...]) -> Callable[..., Any]:
    signature = ctypes.PYFUNCTYPE(
        ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
    )
    make = signature(("PyCFunction_NewEx", ctypes.pythonapi))
    result: Callable[..., Any] = make(ctypes.addressof(_method(function)), owner, None)
    return result
