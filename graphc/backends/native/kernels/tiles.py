"""The inner loop of every product: a tile of sums in registers.

Lengths and places are arguments, so most of a program's products share a few of these functions.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import partial
from typing import NamedTuple, TypeAlias

from graphc.backends.native.builder import (
    INT64,
    POINTER,
    Function,
    Module,
    Pointer,
    Symbol,
    Type,
    Value,
    Variable,
)
from graphc.backends.native.kernels.joining import Joining
from graphc.backends.native.kernels.loops import divided, first_lanes
from graphc.backends.native.kernels.wishes import Wishes
from graphc.ir import DType

_LEAD = 8

_Places: TypeAlias = tuple[Pointer, Pointer]
_Pauses: TypeAlias = Callable[[Value], AbstractContextManager[Value]]


class Tiles(NamedTuple):
    """All that the code depends on."""

    dtype: DType
    height: int
    vectors: int
    masked: int
    """How many of the last vectors may be partly used."""
    last: int
    """The lanes of the last vector."""
    masks_sums: bool
    """Whether the sums' rows may lack the room for whole vectors."""
    depth: int
    """The number of reduced axes."""
    rest: int | None
    """The rows that whole tiles leave over, if that is known and worth its own code."""
    prefetches: bool
    """Whether a tile asks for its sums before it starts. A row of them is at most a cache line."""
    grants: bool
    """Whether a tile pauses every few steps, to grant a wish and to ask for a row of its sums."""
    leads: bool
    """Whether to prefetch the left factor, a few steps on."""
    joining: Joining | None
    """For the whole tiles."""


def tiles_function(module: Module, form: Tiles) -> Symbol:
    """`tiles(left, offsets, right, sums, wishes, rows, pitch, columns, resumes, *depth)`.

    The rows lie `offsets` bytes from `left`, and their `sums` lie `pitch` elements apart. It adds
    to those if it `resumes`. For each reduced axis, `depth` has its length, and its stride in the
    left and in the right factor; the latter is never zero.
    """
    name = "tiles." + ".".join(map(str, form))
    if name not in module.symbols:
        params: list[Type] = [*[POINTER] * 5, *[INT64] * (4 + 3 * form.depth)]
        with module.function(name, params, internal=True) as fn:
            _Emitter(fn, form).emit()
    return module.symbols[name]


class _Emitter:
    def __init__(self, fn: Function, form: Tiles) -> None:
        self.fn, self.form = fn, form
        self.lanes = fn.target.vector_bytes // form.dtype.itemsize
        self.left, self.offsets, self.right, self.sums, wishes, *numbers = fn.params
        self.wishes = Wishes(wishes)
        self.rows, self.pitch, self.columns, self.resumes, *depth = numbers
        self.depth = list(zip(depth[::3], depth[1::3], depth[2::3]))
        whole = form.vectors - form.masked
        self.widths = [self.lanes] * (form.vectors - 1) + [form.last]
        self.masks = [
            None if vector < whole else first_lanes(self.columns - vector * self.lanes, width)
            for vector, width in enumerate(self.widths)
        ]

    def emit(self) -> None:
        for row, height in self._tiles():
            sums = self.sums.offset(row * self.pitch, self.form.dtype)
            if self.form.prefetches and height == self.form.height:
                for line in range(height):
                    sums.offset(line * self.pitch, self.form.dtype).prefetch(locality=2)
            if self.form.joining is not None and height == self.form.height:
                self._keep(self._joined_tile(row, self.form.joining), sums)
            else:
                self._keep(self._tile(row, height, sums), sums)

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

    def _tile(self, row: Value, height: int, sums: Pointer) -> list[list[Variable[Value]]]:
        fn, lanes, dtype = self.fn, self.lanes, self.form.dtype
        offsets = self._offsets(row, range(height))
        totals = [[fn.var(fn.const(0, dtype, width)) for width in self.widths] for _ in offsets]
        is_whole = height == self.form.height
        pauses: _Pauses = nullcontext
        if self.form.grants and is_whole:
            pauses = partial(self._pauses, sums, fn.var(fn.const(0)))
        with self._steps(pauses, offsets[-1] if is_whole else None) as (left, right):
            vectors = [
                right.offset(vector * lanes, dtype).load(dtype, width, mask)
                for vector, (width, mask) in enumerate(zip(self.widths, self.masks))
            ]
            for offset, line in zip(offsets, totals):
                factor = left.offset(offset).load(dtype).splat(self.widths[0])
                for vector, total in zip(vectors, line):
                    total.set(fn.fma(factor.part(0, vector.lanes), vector, total.get()))
        return totals

    def _joined_tile(self, row: Value, joining: Joining) -> list[list[Variable[Value]]]:
        fn, dtype, columns = self.fn, self.form.dtype, joining.columns
        offsets = self._offsets(row, range(0, self.form.height, joining.rows))
        lanes = min(self.lanes, columns * joining.size)
        each = range(columns * joining.size // lanes)
        totals = [[fn.var(fn.const(0, dtype, lanes)) for _ in each] for _ in offsets]
        mask = first_lanes(self.columns, columns) if self.form.masked else None
        with self._steps(nullcontext, offsets[-1], joining.steps) as (left, right):
            places = [right.offset(n * self.depth[-1][2], dtype) for n in range(joining.steps)]
            vectors = joining.right([x.load(dtype, columns, mask) for x in places], lanes)
            for offset, line in zip(offsets, totals):
                factor = joining.left(left.offset(offset).load(dtype, joining.size), lanes)
                for vector, total in zip(vectors, line):
                    total.set(fn.fma(factor, vector, total.get()))
        lines = (joining.sums([x.get() for x in line], self.form.last) for line in totals)
        return [[fn.var(x)] for line in lines for x in line]

    def _offsets(self, first: Value, rows: range) -> list[Value]:
        """With a register for each row's offset, a step takes the fewest instructions."""
        table = self.offsets.offset(first, INT64)
        return [self.fn.opaque(table.offset(n, INT64).load(INT64)) for n in rows]

    @contextmanager
    def _pauses(self, sums: Pointer, row: Variable[Value], steps: Value) -> Iterator[Value]:
        """Takes the `steps` a few at a time. The sums from `row` on have yet to be asked for."""
        form = self.form
        with self.wishes.granting(steps) as few:
            with self.fn.if_(row.get() < form.height):
                line = sums.offset(row.get() * self.pitch, form.dtype)
                for vector in range(form.vectors):
                    line.offset(vector * self.lanes, form.dtype).prefetch(write=True)
                row.set(row.get() + 1)
            yield few

    @contextmanager
    def _steps(self, pauses: _Pauses, leader: Value | None, stride: int = 1) -> Iterator[_Places]:
        """The loops over the depth, with each `stride`th step's place in both factors.

        A tile that `leads` prefetches the row whose offset is the `leader`.
        """
        fn, dtype, places = self.fn, self.form.dtype, [self.left, self.right]
        lead = None
        if self.form.leads and leader is not None:
            lead = fn.opaque(leader + self.depth[-1][1] * (_LEAD * dtype.itemsize))
        with ExitStack() as stack:
            for length, *strides in self.depth[:-1]:
                cursors = [fn.var(place) for place in places]
                stack.enter_context(fn.loop(length, 0, -1))
                places = [cursor.get() for cursor in cursors]
                for cursor, place, distance in zip(cursors, places, strides):
                    cursor.set(place.offset(distance, dtype))
            left, right = stack.enter_context(self._innermost(places[0], places[1], pauses, stride))
            if lead is not None:
                left.offset(lead).prefetch()
            yield left, right

    @contextmanager
    def _innermost(
        self, left: Pointer, right: Pointer, pauses: _Pauses, stride: int
    ) -> Iterator[_Places]:
        """The right factor's offset counts its steps, which saves an instruction in each."""
        fn, dtype = self.fn, self.form.dtype
        length, left_stride, right_stride = self.depth[-1]
        step = right_stride * dtype.itemsize
        cursor, end = fn.var(left), fn.var(right)
        with pauses(length) as steps:
            whole = fn.opaque(steps * step)
            end.set(end.get().offset(whole))
            with fn.to_zero(-whole, step * stride) as offset:
                yield cursor.get(), end.get().offset(offset)
                cursor.set(cursor.get().offset(left_stride * stride, dtype))

    def _keep(self, totals: Sequence[Sequence[Variable[Value]]], sums: Pointer) -> None:
        """Summing each block from zero keeps the rounding errors of a long product small."""
        fn, form = self.fn, self.form
        starts = [sums.offset(row * self.pitch, form.dtype) for row in range(len(totals))]
        masks = self.masks if form.masks_sums else [None] * form.vectors
        cells = [
            (start.offset(vector * self.lanes, form.dtype), total, masks[vector])
            for start, line in zip(starts, totals)
            for vector, total in enumerate(line)
        ]
        # All loads come first: one that met the spare lanes of a masked store would wait for it.
        with fn.if_(self.resumes != 0):
            for cell, total, mask in cells:
                total.set(cell.load(form.dtype, total.get().lanes, mask) + total.get())
        for cell, total, mask in cells:
            cell.store(total.get(), mask)
