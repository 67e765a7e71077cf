"""An image in memory, ready to run."""

from __future__ import annotations

import bisect
import contextlib
import ctypes
import functools
import math
import pickle
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphc.backends import memory
from graphc.backends.base import single_threaded
from graphc.backends.native import jit, records, spare, support
from graphc.backends.native.image import Image, address
from graphc.backends.native.records import State
from graphc.backends.native.shortcut import make_front, make_shortcut
from graphc.ir import Array, Batch
from graphc.ir.leaves import aligned_empty
from graphc.ops.primitives import CheckIndex

_EXECUTE = ctypes.PYFUNCTYPE(ctypes.c_int64, *[ctypes.c_void_p] * 3, ctypes.c_int64)
_CLAIM = ctypes.PYFUNCTYPE(ctypes.c_int64, ctypes.c_void_p)
_MOST_CYCLES = 2.0**60
_PAIRS_PER_ARRAY = 500  # The shortcut compares so many addresses while Python takes one.


class _Arena:
    """The working memory of one run at a time. `fixed` are the bases that follow the arrays'."""

    def __init__(self, image: Image, fixed: Sequence[int], threads: int) -> None:
        parts = image.arena
        memory.require(parts.size, "This program's plan")
        self.words = aligned_empty((parts.size // 8,), np.dtype(np.int64))
        self.words[: parts.buffers // 8] = 0
        self.address = address(self.words)
        self.bases = self.words[parts.bases // 8 : parts.buffers // 8]
        self.bases[records.ARENA_BASE] = self.address
        self.bases[records.FIRST_ARRAY_BASE + len(image.arrays) :][: len(fixed)] = fixed
        self.words[State.BASES] = address(self.bases)
        self.words[State.SCRATCH] = self.address + parts.scratch
        self.words[State.SCRATCH_BYTES] = parts.scratch_each
        self.words[State.REGISTERS] = image.registers
        self.words[State.THREADS] = threads


class Loaded:
    """An image's code, linked, with an arena."""

    def __init__(self, image: Image, threads: int) -> None:
        self.image, self.threads = image, threads
        self._library = jit.load([x for own in image.objects.values() for x in pickle.loads(own)])
        self._fixed = [*map(address, image.constants), *map(self._library.address, image.functions)]
        self._arena = _Arena(image, self._fixed, threads)
        shared = support.library()
        self._execute = _EXECUTE(shared.address(records.EXECUTE))
        self._claim = _CLAIM(shared.address(records.CLAIM))
        self.shortcut = self.front = None
        if _suits_the_shortcut(image):
            function, kept = shared.address(records.ENTRY), (self._arena, self._library)
            self.shortcut = make_shortcut(function, image, self._arena.address, kept)
            self.front = functools.partial(make_front, shared.address(records.FRONT), self.shortcut)

    def run(
        self,
        inputs: Sequence[NDArray[Any]],
        values: Sequence[NDArray[Any]],
        sizes: Mapping[Batch, int],
        times: NDArray[np.int64] | None = None,
    ) -> list[Array]:
        """The outputs, with `values` as the Variables. Adds each step's nanoseconds to `times`."""
        image = self.image
        made = [*image.outputs, *image.saved]
        forms = [((sizes[x.batch], *x.shape) if x.batch else x.shape, x.dtype) for x in made]
        nbytes = [math.prod(shape) * dtype.itemsize for shape, dtype in forms]
        memory.require(sum(nbytes), "This run")
        is_large = sum(nbytes[len(image.outputs) :]) > spare.LEAST_BYTES
        own = len(image.outputs) if is_large else len(forms)
        results = [np.empty(*form) for form in forms[:own]]
        cycles = sum(each * (1 if x is None else sizes[x]) for x, each in image.cycles.items())
        with spare.arrays(forms[own:]) as saved, self._claimed() as arena:
            arrays = [*inputs, *values, *results, *saved]
            if image.late_inputs:
                _copy_aliases(arrays, image)
            arena.bases[records.FIRST_ARRAY_BASE :][: len(arrays)] = list(map(address, arrays))
            arena.words[State.SIZES :][: len(image.batches)] = [sizes[x] for x in image.batches]
            arena.words[State.TIMES] = 0 if times is None else address(times)
            arena.words[State.THREADS] = 1 if single_threaded.get() else self.threads
            self._drive(arena, arrays, int(min(cycles, _MOST_CYCLES)))
        return results[: len(image.outputs)]

    @contextlib.contextmanager
    def _claimed(self) -> Iterator[_Arena]:
        """The program's own arena, or a new one while another thread has that."""
        is_free = self._claim(self._arena.address)
        arena = self._arena if is_free else _Arena(self.image, self._fixed, self.threads)
        try:
            yield arena
        finally:
            arena.words[State.TIMES], arena.words[State.THREADS] = 0, self.threads
            arena.words[State.BUSY] = 0

    def _drive(self, arena: _Arena, arrays: Sequence[NDArray[Any]], cycles: int) -> None:
        image = self.image
        host = image.host and image.host(arena.words, arena.bases, arrays)
        arena.words[State.HOST] = id(host)
        start = address(image.steps)
        if stop := self._execute(arena.address, start, start + image.steps.nbytes, cycles):
            node = image.checks[stop - 1]
            assert isinstance(node.op, CheckIndex)
            value = int(arena.words[State.VALUE])
            raise node.op.error(node, value % 2**64 if node.inputs[0].dtype.kind == "u" else value)


def _copy_aliases(arrays: list[NDArray[Any]], image: Image) -> None:
    """Replaces each input that is read late and lies in a Variable that is written by then."""
    spans = sorted((address(arrays[x]), arrays[x].nbytes) for x in image.written)
    for late in image.late_inputs:
        start = address(arrays[late])
        # Variables lie apart, so only the last that starts before the input's end can reach it.
        before = bisect.bisect(spans, (start + arrays[late].nbytes, 0))
        if before and sum(spans[before - 1]) > start:
            arrays[late] = arrays[late].copy()


def _suits_the_shortcut(image: Image) -> bool:
    """It makes no host call, and compares each late input, of fixed size, with each Variable."""
    late, written = image.late_inputs, image.written
    is_quick = len(late) * len(written) <= _PAIRS_PER_ARRAY * len(image.arrays)
    return is_quick and image.host is None and not any(image.inputs[n].batch for n in late)
