"""A panel of a product's right factor: where it lies, or a dense copy of it."""

from __future__ import annotations

from typing import NamedTuple

from graphc.backends.native.builder import INT64, Pointer, Value
from graphc.backends.native.kernels.blocking import Blocking
from graphc.backends.native.kernels.loops import Counters, Loops, Ranges, first_lanes
from graphc.backends.native.kernels.transposing import transposer
from graphc.backends.native.records import SCRATCH_BYTES


class Panel(NamedTuple):
    """One block of the depth, in some columns of one product."""

    counters: Counters
    ranges: Ranges
    columns: Value
    masks: list[Value | None]
    """One for each vector."""


class Source(NamedTuple):
    """Where the tiles find a panel, with its stride along each axis of the depth."""

    start: Pointer
    strides: dict[int, Value]


def column_masks(columns: Value, vectors: int, lanes: int) -> list[Value | None]:
    """Which lanes of each vector are in use; None where all are."""
    counts = [columns - vector * lanes for vector in range(vectors)]
    return [None if (x.constant or 0) >= lanes else first_lanes(x, lanes) for x in counts]


def fetch(loops: Loops, plan: Blocking, panel: Panel, packs: Value) -> Source:
    """Copies the panel if it `packs`."""
    fn, dtype = loops.fn, plan.dtype
    start = loops.pointer(loops.kernel.factors()[1])
    start = start.offset(loops.offset(plan.right, panel.counters), dtype)
    own = {axis: fn.const(plan.right[axis]) for axis in plan.inside}
    if not plan.may_pack:
        return Source(start, own)
    dense, size = [0] * len(plan.right), plan.width
    for axis in reversed(plan.inside):
        dense[axis] = size
        is_cut = plan.block is not None and axis == plan.inside[0]
        size *= (plan.block or 0) if is_cut else loops.kernel.axes[axis].size
    assert plan.sums_bytes + size * dtype.itemsize <= SCRATCH_BYTES
    copy = loops.scratch.offset(plan.sums_bytes)
    with fn.if_(packs):
        _pack(loops, plan, panel, start, copy, dense)
    strides = {axis: fn.select(packs, dense[axis], own[axis]) for axis in own}
    return Source(fn.select(packs, copy, start), strides)


def _pack(
    loops: Loops, plan: Blocking, panel: Panel, source: Pointer, target: Pointer, dense: list[int]
) -> None:
    fn, dtype, lanes = loops.fn, plan.dtype, plan.lanes
    *outer, last = plan.inside
    stride = plan.right[plan.lane]
    turns = stride != 1 and plan.right[last] == 1
    with loops.nest(outer if turns else plan.inside, panel.ranges) as counters:
        source = source.offset(loops.offset(plan.right, counters), dtype)
        target = target.offset(loops.offset(dense, counters), dtype)
        if turns:
            length = panel.ranges[last][1] if last in panel.ranges else loops.extent(last)
            with fn.loop(0, panel.columns, lanes) as column:
                block = (source.offset(column * stride, dtype), stride, panel.columns - column)
                place = (target.offset(column, dtype), plan.width)
                fn.call(transposer(fn.module, dtype), *block, length, *place)
            return
        for vector, mask in enumerate(panel.masks):
            start = source.offset(vector * lanes * stride, dtype)
            if stride != 1:
                start = start.offset(fn.iota(INT64, lanes) * stride, dtype)
            target.offset(vector * lanes, dtype).store(start.load(dtype, lanes, mask))
