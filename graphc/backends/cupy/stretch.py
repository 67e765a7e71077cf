"""Launches with no need of the host between them, made as cheaply as they can be."""

from __future__ import annotations

import collections
import itertools
import operator
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from graphc.backends.cupy import device
from graphc.backends.cupy.blas import Gemm
from graphc.backends.cupy.kernels import Routine
from graphc.backends.cupy.layout import NO_BASE
from graphc.backends.cupy.script import Call

Bases: TypeAlias = tuple[int, ...]

MOST_RECORDINGS = 8


def call_all(calls: Iterable[tuple[Any, ...]]) -> None:
    """Calls each function on the arguments after it. No bytecode runs between two, so neither does
    the handler of Ctrl-C."""
    collections.deque(itertools.starmap(operator.call, calls), maxlen=0)


class Stretch:
    """The parameters of all its kernels lie in one table, which is rewritten when an array moves.

    Once it meets the same addresses again, it records itself as a CUDA graph, and is one launch
    from then on. CuPy cannot record cuBLAS; but a product that goes there hides many launches.
    """

    def __init__(self, calls: Sequence[Call], handles: Mapping[Routine, int], stream: Any) -> None:
        self._cuda, self._stream = device.library().cuda, stream
        words: list[tuple[int, int]] = []
        self._calls = []
        for call in calls:
            handle = 0 if isinstance(call.routine, Gemm) else handles[call.routine]
            if isinstance(call.routine, Gemm) or call.routine.grid(call.examples)[0]:
                self._calls.append((call, handle, len(words)))
                words += [*call.addresses, (NO_BASE, call.examples), (NO_BASE, call.is_first)]
        self._bases, self._offsets = np.array(words, np.int64).reshape(-1, 2).T.copy()
        self._table = np.empty(len(words), np.int64)
        self._pointers = self._table.ctypes.data + 8 * np.arange(len(words), dtype=np.int64)
        self._launches = self._launches_on(stream)
        self._products = [n for n, (_, handle, _) in enumerate(self._calls) if not handle]
        self.recordable = 0 if self._products else len(self._calls)
        """The number of launches that a recording stands for."""
        self._current: Bases = ()
        self._recordings: dict[Bases, Any] = {}

    def __call__(self, bases: Bases) -> None:
        recording = self._recordings.get(bases)
        if recording is None:
            if bases != self._current:
                np.add(np.array(bases)[self._bases], self._offsets, self._table)
                self._current = bases
            if bases in self._recordings:
                recording = self._recordings[bases] = self._record()
            elif self.recordable:
                if len(self._recordings) >= MOST_RECORDINGS:
                    self._recordings.clear()
                self._recordings[bases] = None
        if recording is not None:
            recording.launch(self._stream)
            return
        for number in self._products:  # Each thread has its own handle, so these are not kept.
            call, _, first = self._calls[number]
            assert isinstance(call.routine, Gemm)
            addresses = self._table[first : first + len(call.addresses)].tolist()
            self._launches[number] = call.routine.call(addresses, call.examples, call.is_first)
        call_all(self._launches)

    def _launches_on(self, stream: Any) -> list[tuple[Any, ...]]:
        launch, table = self._cuda.driver.launchKernel, self._pointers.ctypes.data
        launches: list[tuple[Any, ...]] = []
        for call, handle, first in self._calls:
            if isinstance(call.routine, Gemm):
                launches.append(())
                continue
            shape = (*call.routine.grid(call.examples), 1, call.routine.threads, 1, 1)
            launches.append((launch, handle, *shape, 0, stream.ptr, table + 8 * first, 0))
        return launches

    def _record(self) -> Any:
        stream = self._cuda.Stream(non_blocking=True)  # The default stream cannot record.
        launches = self._launches_on(stream)
        stream.begin_capture()
        try:
            call_all(launches)
        finally:
            recording = stream.end_capture()
        return recording
