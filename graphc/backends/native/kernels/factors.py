"""The pieces of a product's factors that the tiles read: where they lie, or dense copies."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from graphc.backends.native.builder import INT64, Pointer, Value
from graphc.backends.native.kernels.blocking import Blocking
from graphc.backends.native.kernels.loops import Counters, Loops, Ranges, first_lanes
from graphc.backends.native.kernels.transposing import transposer
from graphc.backends.native.records import SCRATCH_BYTES
from graphc.schedule.memory import CACHE_LINE

# A thread's scratch memory holds the sums, then the right factor's copy, and last the left's.
_LEFT_BYTES = 32 << 10


class Band(NamedTuple):
    """One block of the depth, in some columns of one product."""

    counters: Counters
    ranges: Ranges
    columns: Value


class Panel(NamedTuple):
    """The columns of a band that one tile takes."""

    start: Value
    columns: Value
    masks: list[Value | None]
    """One for each vector; None where all of its lanes are in use."""


class Source(NamedTuple):
    """Where the tiles find a factor, with its stride along each axis of the depth."""

    start: Pointer
    strides: dict[int, Value]
    across: Value
    """The stride of the left factor's rows, or of the right's columns from panel to panel."""


def panels(plan: Blocking, columns: Value) -> Iterator[Panel]:
    """The whole panels of a band, as the body of a loop, and then the narrow one."""
    fn = columns.fn
    if columns.constant is None:
        yield Panel(fn.const(0), columns, _masks(columns, plan.vectors, plan.lanes))
        return
    rest = int(columns.constant) % plan.width
    if columns.constant > rest:
        with fn.loop(0, columns - rest, plan.width) as start:
            yield Panel(start, fn.const(plan.width), [None] * plan.vectors)
    if rest:
        masks = _masks(fn.const(rest), -(-rest // plan.lanes), plan.lanes)
        yield Panel(columns - rest, fn.const(rest), masks)


def _masks(columns: Value, vectors: int, lanes: int) -> list[Value | None]:
    counts = [columns - vector * lanes for vector in range(vectors)]
    return [None if (x.constant or 0) >= lanes else first_lanes(x, lanes) for x in counts]


def right_factor(loops: Loops, plan: Blocking, band: Band, packs: Value) -> Source:
    """Copies the band, one panel after another, if it `packs`."""
    fn, dtype = loops.fn, plan.dtype
    start = loops.pointer(loops.kernel.factors()[1])
    start = start.offset(loops.offset(plan.right, band.counters), dtype)
    own = {axis: fn.const(plan.right[axis]) for axis in plan.inside}
    if not plan.may_pack:
        return Source(start, own, fn.const(1))
    dense, depth = _dense(loops, plan, plan.width)
    depth += 1  # Or the panels might all start in the same lines of the cache.
    assert plan.sums_bytes + depth * plan.band * dtype.itemsize <= SCRATCH_BYTES - _LEFT_BYTES
    copy = loops.scratch.offset(plan.sums_bytes)
    with fn.if_(packs):
        _pack(loops, plan, band, start, copy, dense, depth)
    strides = {axis: fn.select(packs, dense[axis], own[axis]) for axis in own}
    return Source(fn.select(packs, copy, start), strides, fn.select(packs, depth, 1))


def left_factor(loops: Loops, plan: Blocking, band: Band, first: Value, last: Value) -> Source:
    """Copies the rows from `first` to `last`, if the plan says so."""
    fn, dtype, lanes = loops.fn, plan.dtype, plan.lanes
    start = loops.pointer(loops.kernel.factors()[0])
    start = start.offset(loops.offset(plan.left, band.counters), dtype)
    if not plan.packs_left:
        own = {axis: fn.const(plan.left[axis]) for axis in plan.inside}
        return Source(start, own, fn.const(plan.left[plan.rows[-1]]))
    vectors, nbytes = -(-plan.group // lanes), plan.group * dtype.itemsize
    dense, depth = _dense(loops, plan, vectors * lanes)
    assert depth * vectors * lanes * dtype.itemsize <= _LEFT_BYTES
    copy = loops.scratch.offset(SCRATCH_BYTES - _LEFT_BYTES)
    masks = _masks(last - first, vectors, lanes)
    with loops.nest(plan.inside, band.ranges) as counters:
        source = start.offset(first + loops.offset(plan.left, counters), dtype)
        target = copy.offset(loops.offset(dense, counters), dtype)
        for line in range(0, nbytes, CACHE_LINE):  # Those of the next group.
            source.offset(2 * nbytes - 1 - line).prefetch(locality=2)
        for vector, mask in enumerate(masks):
            loaded = source.offset(vector * lanes, dtype).load(dtype, lanes, mask)
            target.offset(vector * lanes, dtype).store(loaded)
    strides = {axis: fn.const(dense[axis]) for axis in plan.inside}
    return Source(copy.offset(-first, dtype), strides, fn.const(1))


def _dense(loops: Loops, plan: Blocking, width: int) -> tuple[list[int], int]:
    """The strides of a copy with `width` elements at each step of the depth, and the steps."""
    strides, steps = [0] * len(plan.right), 1
    for axis in reversed(plan.inside):
        strides[axis] = steps * width
        is_cut = plan.block is not None and axis == plan.inside[0]
        steps *= (plan.block or 0) if is_cut else loops.kernel.axes[axis].size
    return strides, steps


def _pack(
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
        for panel in panels(plan, band.columns):
            own = source.offset(panel.start * stride, dtype)
            copy = target.offset(panel.start * depth, dtype)
            if turns:
                length = band.ranges[last][1] if last in band.ranges else loops.extent(last)
                with fn.loop(0, panel.columns, lanes) as column:
                    block = (own.offset(column * stride, dtype), stride, panel.columns - column)
                    place = (copy.offset(column, dtype), plan.width)
                    fn.call(transposer(fn.module, dtype), *block, length, *place)
                continue
            for vector, mask in enumerate(panel.masks):
                start = own.offset(vector * lanes * stride, dtype)
                if stride != 1:
                    start = start.offset(fn.iota(INT64, lanes) * stride, dtype)
                copy.offset(vector * lanes, dtype).store(start.load(dtype, lanes, mask))
