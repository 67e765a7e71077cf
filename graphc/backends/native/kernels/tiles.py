"""The inner loop of every product: a tile of sums in registers.

Lengths and places are arguments, so most of a program's products share a few of these functions.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from graphc.backends.native.builder import (
    INT64,
    POINTER,
    Function,
    Module,
    Pointer,
    Symbol,
    Type,
    Value,
)
from graphc.backends.native.kernels.loops import divided, first_lanes
from graphc.ir import DType
from graphc.schedule.memory import CACHE_LINE


class Tiles(NamedTuple):
    """All that the code depends on."""

    dtype: DType
    height: int
    vectors: int
    masked: int
    """How many of the last vectors may be partly used."""
    masks_sums: bool
    """Whether the sums' rows lack the room for whole vectors."""
    depth: int
    """The number of reduced axes."""
    rest: int | None
    """The rows that whole tiles leave over, if that is known and worth its own code."""


def tiles_function(module: Module, form: Tiles) -> Symbol:
    """`tiles(left, offsets, right, sums, rows, pitch, columns, resumes, prefetches, *depth)`.

    The rows lie `offsets` bytes from `left`, and their `sums` lie `pitch` elements apart. It adds
    to those if it `resumes`, and asks for them early if it `prefetches`. For each reduced axis,
    `depth` has its length, and its stride in the left and in the right factor.
    """
    name = "tiles." + ".".join(map(str, form))
    if name not in module.symbols:
        params: list[Type] = [*[POINTER] * 4, *[INT64] * (5 + 3 * form.depth)]
        with module.function(name, params, internal=True) as fn:
            _Emitter(fn, form).emit()
    return module.symbols[name]


class _Emitter:
    def __init__(self, fn: Function, form: Tiles) -> None:
        self.fn, self.form = fn, form
        self.lanes = fn.target.vector_bytes // form.dtype.itemsize
        self.left, self.offsets, self.right, self.sums, *numbers = fn.params
        self.rows, self.pitch, columns, self.resumes, self.prefetches, *depth = numbers
        self.depth = list(zip(depth[::3], depth[1::3], depth[2::3]))
        whole = form.vectors - form.masked
        self.masks = [
            None if vector < whole else first_lanes(columns - vector * self.lanes, self.lanes)
            for vector in range(form.vectors)
        ]

    def emit(self) -> None:
        for row, height in self._tiles():
            sums = self.sums.offset(row * self.pitch, self.form.dtype)
            if height == self.form.height:
                self._prefetch(sums)
            self._keep(self._tile(row, height), sums)

    def _tiles(self) -> Iterator[tuple[Value, int]]:
        """The row and the height of whole tiles, and then of lower ones, each in its branch."""
        fn, height = self.fn, self.form.height
        whole = divided(self.rows, height) * height
        with fn.loop(0, whole, height) as row:
            yield row, height
        left = self.rows - whole
        if self.form.rest is None:
            for bit in reversed(range((height - 1).bit_length())):
                with fn.if_((left & 1 << bit) != 0):
                    yield whole + (left & -(2 << bit)), 1 << bit
        elif self.form.rest:
            with fn.if_(left > 0):
                yield whole, self.form.rest

    def _prefetch(self, sums: Pointer) -> None:
        fn, form = self.fn, self.form
        with fn.loop(0, self.prefetches * form.height) as row:
            start = sums.offset(row * self.pitch, form.dtype)
            for line in range(0, form.vectors * fn.target.vector_bytes, CACHE_LINE):
                start.offset(line).prefetch(locality=2)

    def _tile(self, row: Value, height: int) -> list[list[Value]]:
        fn, lanes, dtype = self.fn, self.lanes, self.form.dtype
        # With a register for each row's offset, a step takes the fewest instructions.
        table = self.offsets.offset(row, INT64)
        offsets = [fn.opaque(table.offset(n, INT64).load(INT64)) for n in range(height)]
        totals = [[fn.var(fn.const(0, dtype, lanes)) for _ in self.masks] for _ in offsets]
        with self._steps() as (left, right):
            vectors = [
                right.offset(vector * lanes, dtype).load(dtype, lanes, mask)
                for vector, mask in enumerate(self.masks)
            ]
            for offset, line in zip(offsets, totals):
                factor = left.offset(offset).load(dtype).splat(lanes)
                for vector, total in zip(vectors, line):
                    total.set(fn.fma(factor, vector, total.get()))
        return [[total.get() for total in line] for line in totals]

    @contextmanager
    def _steps(self) -> Iterator[tuple[Pointer, Pointer]]:
        """The loops over the depth, with each step's place in the left and the right factor."""
        fn, dtype = self.fn, self.form.dtype
        places: list[Pointer] = [self.left, self.right]
        with ExitStack() as stack:
            for level, (length, *strides) in enumerate(self.depth, 1):
                cursors = [fn.var(place) for place in places]
                stack.enter_context(fn.loop(length, 0, -1, is_hot=level == len(self.depth)))
                places = [cursor.get() for cursor in cursors]
                for cursor, place, stride in zip(cursors, places, strides):
                    cursor.set(place.offset(stride, dtype))
            yield places[0], places[1]

    def _keep(self, totals: Sequence[Sequence[Value]], sums: Pointer) -> None:
        """Summing each block from zero keeps the rounding errors of a long product small."""
        fn, form = self.fn, self.form
        starts = [sums.offset(row * self.pitch, form.dtype) for row in range(len(totals))]
        masks = self.masks if form.masks_sums else [None] * form.vectors
        cells = [
            (start.offset(vector * self.lanes, form.dtype), total, masks[vector])
            for start, line in zip(starts, totals)
            for vector, total in enumerate(line)
        ]
        with fn.if_(self.resumes != 0):
            for cell, total, mask in cells:
                cell.store(cell.load(form.dtype, self.lanes, mask) + total, mask)
        with fn.else_():
            for cell, total, mask in cells:
                cell.store(total, mask)
