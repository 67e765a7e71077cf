"""The inner loop of every product: a tile of sums in registers.

Lengths and strides are arguments, so most of a program's products share a few of these functions.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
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

_PREFETCH_BYTES = 128


class Tiles(NamedTuple):
    """All that the code depends on."""

    dtype: DType
    height: int
    vectors: int
    masked: int
    """How many of the last vectors may be partly used."""
    width: int
    """The elements between two rows of sums."""
    depth: int
    """The number of reduced axes."""
    rows: tuple[tuple[int, int], ...] | None
    """The size and the stride of each axis of the rows; None if there is one."""
    rest: int | None
    """The rows that whole tiles leave over, if that is known and worth its own code."""
    prefetches: bool


def tiles_function(module: Module, form: Tiles) -> Symbol:
    """`tiles(left, right, sums, first, last, row_stride, columns, resumes, *depth)`.

    It takes the rows from `first` to `last`, and adds to their `sums` if it `resumes`. For each
    reduced axis, `depth` has its length, and its stride in the left and in the right factor.
    """
    name = "tiles." + ".".join(map(str, form))
    if name not in module.symbols:
        params: list[Type] = [*[POINTER] * 3, *[INT64] * (5 + 3 * form.depth)]
        with module.function(name, params, internal=True) as fn:
            _Emitter(fn, form).emit()
    return module.symbols[name]


class _Emitter:
    def __init__(self, fn: Function, form: Tiles) -> None:
        self.fn, self.form = fn, form
        self.lanes = fn.target.vector_bytes // form.dtype.itemsize
        self.left, self.right, self.sums, self.first, self.last, *numbers = fn.params
        self.row_stride, columns, self.resumes, *depth = numbers
        self.depth = list(zip(depth[::3], depth[1::3], depth[2::3]))
        whole = form.vectors - form.masked
        self.masks = [
            None if vector < whole else first_lanes(columns - vector * self.lanes, self.lanes)
            for vector in range(form.vectors)
        ]

    def emit(self) -> None:
        for row, height in self._tiles():
            sums = self.sums.offset((row - self.first) * self.form.width, self.form.dtype)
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
        totals = [[fn.var(fn.const(0, dtype, lanes)) for _ in self.masks] for _ in offsets]
        with ExitStack() as stack:
            right: Pointer = self.right
            for axis, (length, left_stride, right_stride) in enumerate(self.depth):
                step = stack.enter_context(fn.loop(0, length, is_hot=axis == form.depth - 1))
                left = left.offset(step * left_stride, dtype)
                right = right.offset(step * right_stride, dtype)
            vectors = [
                right.offset(vector * lanes, dtype).load(dtype, lanes, mask)
                for vector, mask in enumerate(self.masks)
            ]
            if form.prefetches:
                left.offset(offsets[0], dtype).offset(_PREFETCH_BYTES).prefetch(locality=2)
            for offset, line in zip(offsets, totals):
                factor = left.offset(offset, dtype).load(dtype).splat(lanes)
                for vector, total in zip(vectors, line):
                    total.set(fn.fma(factor, vector, total.get()))
        return [[total.get() for total in line] for line in totals]

    def _keep(self, totals: Sequence[Sequence[Value]], sums: Pointer) -> None:
        """Summing each block from zero keeps the rounding errors of a long product small."""
        fn, form = self.fn, self.form
        cells = [
            (sums.offset(row * form.width + vector * self.lanes, form.dtype), total)
            for row, line in enumerate(totals)
            for vector, total in enumerate(line)
        ]
        with fn.if_(self.resumes != 0):
            for cell, total in cells:
                cell.store(cell.load(form.dtype, self.lanes) + total)
        with fn.else_():
            for cell, total in cells:
                cell.store(total)
