"""The pieces of a product's factors that the tiles read: where they lie, or dense copies."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from graphc.backends.native.builder import BOOL, INT64, Pointer, Value
from graphc.backends.native.kernels.blocking import (
    LEFT_COPY,
    RIGHT_COPY,
    ROWS_WORTH_PACKING,
    SUMS,
    Blocking,
)
from graphc.backends.native.kernels.loops import (
    Counter,
    Counters,
    Loops,
    Ranges,
    Span,
    first_lanes,
)
from graphc.backends.native.kernels.transposing import transposer
from graphc.schedule.memory import CACHE_LINE, aligned

# The processor does not follow long strides, so a copy asks for what lies this many steps on.
_STEPS_AHEAD = 8


class Band(NamedTuple):
    """One block of the depth, in some columns of one product."""

    counters: Counters
    ranges: Ranges
    columns: Span

    def length(self, loops: Loops, axis: int) -> Value:
        """The block's steps on an axis of the depth."""
        return self.ranges[axis][1] if axis in self.ranges else loops.extent(axis)


class Panel(NamedTuple):
    """The columns of a band that one tile takes."""

    start: Value
    """Counted from the band's first column."""
    columns: Value
    masks: list[Value | None]
    """One for each vector; None where all of its lanes are in use."""


class Rows(NamedTuple):
    """Where the tiles find a group of the left factor's rows."""

    start: Pointer
    strides: dict[int, Value]
    """Along each axis of the depth."""
    offsets: Pointer
    """A table of each row's bytes from the start."""


class Columns(NamedTuple):
    """Where the tiles find a band of the right factor."""

    start: Pointer
    strides: dict[int, Value]
    across: Value
    """A panel starts this many elements on for each column before it."""


def panels(loops: Loops, plan: Blocking, columns: Span) -> Iterator[Panel]:
    """The whole panels of a band, as the body of a loop, and then the narrow one."""
    fn, (left, right), size = loops.fn, columns, loops.extent(plan.lane).constant
    if size is None:
        with fn.loop(0, right - left, plan.width) as start:
            count = fn.minimum(right - left - start, plan.width)
            yield Panel(start, count, _masks(count, plan.vectors, plan.lanes))
        return
    rest = int(size) % plan.width
    whole = int(size) - rest
    if whole:
        with fn.loop(0, fn.minimum(right, whole) - left, plan.width) as start:
            yield Panel(start, fn.const(plan.width), [None] * plan.vectors)
    if rest:
        with fn.if_(right > whole):
            masks = _masks(fn.const(rest), -(-rest // plan.lanes), plan.lanes)
            yield Panel(whole - left, fn.const(rest), masks)


def _masks(columns: Value, vectors: int, lanes: int) -> list[Value | None]:
    counts = [columns - vector * lanes for vector in range(vectors)]
    return [None if (x.constant or 0) >= lanes else first_lanes(x, lanes) for x in counts]


def right_factor(loops: Loops, plan: Blocking, band: Band, rows: Value) -> Columns:
    """Copies the band, one panel after another, if that pays for so many `rows`."""
    fn, dtype = loops.fn, plan.dtype
    start = loops.pointer(loops.kernel.factors()[1])
    corner = (*band.counters, Counter((plan.lane,), band.columns[0]))
    start = start.offset(loops.offset(plan.right, corner), dtype)
    own = {axis: fn.const(plan.right[axis]) for axis in plan.inside}
    if not plan.may_pack:
        return Columns(start, own, fn.const(1))
    packs = fn.const(True, BOOL) if plan.must_pack else rows >= ROWS_WORTH_PACKING
    if not (plan.must_pack or plan.is_spread):
        # A vector that straddles two cache lines takes two loads.
        bits = start.address() | plan.right[plan.inside[-1]] * dtype.itemsize
        packs &= (bits & fn.target.vector_bytes - 1) != 0
    dense, depth = _dense(loops, plan, plan.width)
    depth += 1  # Or the panels might all start in the same lines of the cache.
    assert RIGHT_COPY + depth * plan.band * dtype.itemsize <= SUMS
    copy = loops.scratch.offset(RIGHT_COPY)
    with fn.if_(packs):
        _pack_right(loops, plan, band, start, copy, dense, depth)
    strides = {axis: fn.select(packs, dense[axis], own[axis]) for axis in own}
    return Columns(fn.select(packs, copy, start), strides, fn.select(packs, depth, 1))


def left_factor(loops: Loops, plan: Blocking, band: Band, rows: Span) -> Rows:
    """A group of `rows`. It copies them, one tile after another, if the plan says so."""
    fn, dtype, (top, bottom) = loops.fn, plan.dtype, rows
    start = loops.pointer(loops.kernel.factors()[0])
    start = start.offset(loops.offset(plan.left, band.counters), dtype)
    if not plan.packs_left:
        return _in_place(loops, plan, start, top)
    dense, depth = _dense(loops, plan, plan.height)
    # An odd number of cache lines, with room for the last vector, keeps the tiles out of each
    # other's way.
    nbytes = aligned((depth + 1) * plan.height * dtype.itemsize) | CACHE_LINE
    assert LEFT_COPY + plan.group // plan.height * nbytes <= RIGHT_COPY
    each = nbytes // dtype.itemsize
    tile, row = np.divmod(np.arange(plan.group), plan.height)
    copy = loops.scratch.offset(LEFT_COPY)
    _pack_left(loops, plan, band, start.offset(top, dtype), bottom - top, copy, dense, each)
    strides = {axis: fn.const(dense[axis]) for axis in plan.inside}
    return Rows(copy, strides, _offsets(loops, plan, tile * each + row))


def _in_place(loops: Loops, plan: Blocking, start: Pointer, first: Value) -> Rows:
    """The group of rows from `first` on, where they lie."""
    fn, size = loops.fn, plan.dtype.itemsize
    strides = {axis: fn.const(plan.left[axis]) for axis in plan.inside}
    if plan.is_matrix(plan.left):
        stride = plan.left[plan.rows[-1]]
        offsets = _offsets(loops, plan, np.arange(plan.group) * stride)
        return Rows(start.offset(first * stride, plan.dtype), strides, offsets)
    table = fn.alloca(8 * plan.group)
    with fn.loop(0, plan.group) as row:
        offset = loops.offset(plan.left, (Counter(plan.rows, first + row),))
        table.offset(row, INT64).store(offset * size)
    return Rows(start, strides, table)


def _offsets(loops: Loops, plan: Blocking, elements: NDArray[np.int64]) -> Pointer:
    return loops.fn.address(loops.fn.module.constant(elements * plan.dtype.itemsize))


def _pack_left(
    loops: Loops,
    plan: Blocking,
    band: Band,
    source: Pointer,
    rows: Value,
    target: Pointer,
    dense: list[int],
    each: int,
) -> None:
    """Copies a group of `rows`, with `each` elements from one tile to the next."""
    dtype, tiles = plan.dtype, range(plan.group // plan.height)
    lanes = 1 << (plan.height - 1).bit_length()  # The next step overwrites the spare ones.
    masks = [first_lanes(rows - tile * plan.height, lanes) for tile in tiles]
    with loops.nest(plan.inside, band.ranges) as counters:
        source = source.offset(loops.offset(plan.left, counters), dtype)
        target = target.offset(loops.offset(dense, counters), dtype)
        ahead = source.offset(_STEPS_AHEAD * plan.left[plan.inside[-1]], dtype)
        for line in range(0, plan.group * dtype.itemsize + CACHE_LINE, CACHE_LINE):
            ahead.offset(line).prefetch(locality=2)
        for tile, mask in zip(tiles, masks):
            place = target.offset(tile * each, dtype)
            place.store(source.offset(tile * plan.height, dtype).load(dtype, lanes, mask))
            place.offset(2 * CACHE_LINE).prefetch(write=True)


def _dense(loops: Loops, plan: Blocking, width: int) -> tuple[list[int], int]:
    """The strides of a copy with `width` elements at each step of the depth, and the steps."""
    strides, steps = [0] * len(plan.right), 1
    for axis in reversed(plan.inside):
        strides[axis] = steps * width
        is_cut = plan.block is not None and axis == plan.inside[0]
        steps *= (plan.block or 0) if is_cut else loops.kernel.axes[axis].size
    return strides, steps


def _pack_right(
    loops: Loops,
    plan: Blocking,
    band: Band,
    source: Pointer,
    target: Pointer,
    dense: list[int],
    depth: int,
) -> None:
    fn, dtype, lanes = loops.fn, plan.dtype, plan.lanes
    *outer, last = plan.inside
    stride = plan.right[plan.lane]
    turns = stride != 1 and plan.right[last] == 1
    with loops.nest(outer if turns else plan.inside, band.ranges) as counters:
        source = source.offset(loops.offset(plan.right, counters), dtype)
        target = target.offset(loops.offset(dense, counters), dtype)
        for panel in panels(loops, plan, band.columns):
            own = source.offset(panel.start * stride, dtype)
            copy = target.offset(panel.start * depth, dtype)
            if turns:
                length = band.length(loops, last)
                with fn.loop(0, panel.columns, lanes) as column:
                    block = (own.offset(column * stride, dtype), stride, panel.columns - column)
                    place = (copy.offset(column, dtype), plan.width)
                    fn.call(transposer(fn.module, dtype), *block, length, *place)
                continue
            for vector, mask in enumerate(panel.masks):
                start = own.offset(vector * lanes * stride, dtype)
                if stride != 1:
                    start = start.offset(fn.iota(INT64, lanes) * stride, dtype)
                elif vector * lanes * dtype.itemsize % CACHE_LINE == 0:
                    start.offset(_STEPS_AHEAD * plan.right[last], dtype).prefetch(locality=2)
                copy.offset(vector * lanes, dtype).store(start.load(dtype, lanes, mask))
