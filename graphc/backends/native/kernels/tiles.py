"""The inner loop of every product: a tile of sums in registers.

Lengths and strides are arguments, so most of a program's products share a few of these functions.
"""

from __future__ import annotations

import itertools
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
from graphc.backends.native.kernels.loops import divided, first_lanes, flat_offset
from graphc.ir import DType


class Tiles(NamedTuple):
    """All that the code depends on."""

    dtype: DType
    height: int
    vectors: int
    masked: int
    """How many of the last vectors may be partly used."""
    depth: int
    """The number of reduced axes."""
    rows: tuple[tuple[int, int], ...] | None
    """The size and the stride of each axis of the rows; None if there is one."""
    rest: int | None
    """The rows that whole tiles leave over, if that is known and worth its own code."""
    masks_sums: bool
    """Whether the sums' rows lack the room for whole vectors."""
    prefetches_sums: bool


def tiles_function(module: Module, form: Tiles) -> Symbol:
    """`tiles(left, right, sums, first, last, row_stride, pitch, columns, resumes, *depth)`.

    It takes the rows from `first` to `last`, and adds to their `sums` if it `resumes`. For each
    reduced axis, `depth` has its length, and its stride in the left and in the right factor.
    """
    name = "tiles." + ".".join(map(str, form))
    if name not in module.symbols:
        params: list[Type] = [*[POINTER] * 3, *[INT64] * (6 + 3 * form.depth)]
        with module.function(name, params, internal=True) as fn:
            _Emitter(fn, form).emit()
    return module.symbols[name]


class _Emitter:
    def __init__(self, fn: Function, form: Tiles) -> None:
        self.fn, self.form = fn, form
        self.lanes = fn.target.vector_bytes // form.dtype.itemsize
        self.left, self.right, self.sums, self.first, self.last, *numbers = fn.params
        self.row_stride, self.pitch, columns, self.resumes, *depth = numbers
        self.depth = list(zip(depth[::3], depth[1::3], depth[2::3]))
        whole = form.vectors - form.masked
        self.masks = [
            None if vector < whole else first_lanes(columns - vector * self.lanes, self.lanes)
            for vector in range(form.vectors)
        ]

    def emit(self) -> None:
        for row, height in self._tiles():
            sums = self.sums.offset((row - self.first) * self.pitch, self.form.dtype)
            if self.form.prefetches_sums:
                for cell, _ in self._cells(sums, height):
                    cell.prefetch(locality=2)
            self._keep(self._tile(row, height), sums)

    def _tiles(self) -> Iterator[tuple[Value, int]]:
        """The row and the height of whole tiles, and then of lower ones, each in its branch."""
        fn, height = self.fn, self.form.height
        whole = self.first + divided(self.last - self.first, height) * height
        with fn.loop(self.first, whole, height) as row:
            yield row, height
        left = self.last - whole
        if self.form.rest is None:
            for bit in reversed(range((height - 1).bit_length())):
                with fn.if_((left & 1 << bit) != 0):
                    yield whole + (left & -(2 << bit)), 1 << bit
        elif self.form.rest:
            with fn.if_(left > 0):
                yield whole, self.form.rest

    def _tile(self, row: Value, height: int) -> list[list[Value]]:
        fn, form, lanes, dtype = self.fn, self.form, self.lanes, self.form.dtype
        left: Pointer = self.left
        if form.rows is None:
            left = left.offset(row * self.row_stride, dtype)
            offsets = [self.row_stride * n for n in range(height)]
        else:
            offsets = [flat_offset(row + n, form.rows) for n in range(height)]
        # With a register for each row's offset, a step takes the fewest instructions.
        offsets = [fn.opaque(offset * dtype.itemsize) for offset in offsets]
        totals = [[fn.var(fn.const(0, dtype, lanes)) for _ in self.masks] for _ in offsets]
        with self._steps(left) as (left, right):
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
    def _steps(self, left: Pointer) -> Iterator[tuple[Pointer, Pointer]]:
        """The loops over the depth, with each step's place in the left and the right factor."""
        fn, dtype = self.fn, self.form.dtype
        places: list[Pointer] = [left, self.right]
        with ExitStack() as stack:
            for level, (length, *strides) in enumerate(self.depth, 1):
                cursors = [fn.var(place) for place in places]
                stack.enter_context(fn.loop(length, 0, -1, is_hot=level == len(self.depth)))
                places = [cursor.get() for cursor in cursors]
                for cursor, place, stride in zip(cursors, places, strides):
                    cursor.set(place.offset(stride, dtype))
            yield places[0], places[1]

    def _cells(self, sums: Pointer, height: int) -> Iterator[tuple[Pointer, Value | None]]:
        """The place and the mask of each vector of a tile's sums, row by row."""
        form = self.form
        for row in range(height):
            start = sums.offset(row * self.pitch, form.dtype)
            for vector, mask in enumerate(self.masks):
                yield (
                    start.offset(vector * self.lanes, form.dtype),
                    mask if form.masks_sums else None,
                )

    def _keep(self, totals: Sequence[Sequence[Value]], sums: Pointer) -> None:
        """Summing each block from zero keeps the rounding errors of a long product small."""
        fn, dtype = self.fn, self.form.dtype
        cells = list(zip(self._cells(sums, len(totals)), itertools.chain(*totals)))
        with fn.if_(self.resumes != 0):
            for (cell, mask), total in cells:
                cell.store(cell.load(dtype, self.lanes, mask) + total, mask)
        with fn.else_():
            for (cell, mask), total in cells:
                cell.store(total, mask)
