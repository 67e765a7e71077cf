"""Cuts a long reduction into slabs, where its results take several passes over much memory.

A pass down one strip of columns defeats prefetching, and the next finds nothing in the cache. So
all the passes go through one slab before the next, and their totals wait in scratch memory.
"""

from __future__ import annotations

import itertools
import math
from typing import NamedTuple

from graphc.backends.native.kernels.loops import UNROLLED
from graphc.backends.native.target import Target
from graphc.schedule import cost
from graphc.schedule.kernel import Access, Kernel

_FEWEST_STEPS = 8  # Each is a stream for the processor to follow.
_SLAB_BYTES = 16 << 10
_FEWEST_SLABS = 4
_WIDEST_TOTAL = 8


class Slabs(NamedTuple):
    """Each slab is so many `steps` along a reduced `axis`."""

    axis: int
    steps: int
    inside: list[int]
    """The parallel axes that run inside a slab, besides that of the lanes."""
    scratch_bytes: int


def slabs(kernel: Kernel, target: Target) -> Slabs | None:
    """None if a reduction is better taken whole."""
    lane, reduced, parallel = kernel.lane, kernel.axes_of("reduced"), kernel.axes_of("parallel")
    if lane is None or lane not in parallel or kernel.fold is not None or kernel.axes[lane].batched:
        return None
    loads = _vector_loads(kernel, lane)
    pitches = [max((abs(x.strides[n]) * size for x, size in loads), default=0) for n in range(lane)]
    is_streamed = any(access.stream for access, _ in loads)
    axis = _long_axis(kernel, pitches, target.l2_bytes // 4, is_streamed)
    if axis is None:
        return None
    inner = math.prod(kernel.axes[n].size for n in reduced if n > axis)
    steps = max(_SLAB_BYTES // pitches[axis], math.ceil(_FEWEST_STEPS / max(inner, 1)))
    if not kernel.axes[axis].batched and kernel.axes[axis].size <= _FEWEST_SLABS * steps:
        return None

    def is_near(n: int) -> bool:
        return not kernel.axes[n].batched and pitches[n] <= pitches[axis]

    inside = list(itertools.takewhile(is_near, parallel[-2::-1]))[::-1]
    columns, width = kernel.axes[lane].size, cost.lane_count(kernel.terms, target.vector_bytes)
    if not inside and columns <= UNROLLED * width:  # It takes a single pass.
        return None
    totals = math.prod(kernel.axes[n].size for n in inside) * (columns + UNROLLED * width)
    nbytes = totals * len(kernel.reductions) * _WIDEST_TOTAL
    return Slabs(axis, steps, inside, nbytes) if nbytes <= target.l2_bytes else None


def _vector_loads(kernel: Kernel, lane: int) -> list[tuple[Access, int]]:
    """The loads of consecutive elements that move as the reduction does, with their itemsizes."""
    loads = [(kernel.accesses[x.operand], x.dtype.itemsize) for x in kernel.terms if x.op == "load"]
    moving = [x for x in loads if any(x[0].strides[n] for n in kernel.axes_of("reduced"))]
    return [(access, itemsize) for access, itemsize in moving if access.strides[lane] == 1]


def _long_axis(kernel: Kernel, pitches: list[int], nbytes: int, is_streamed: bool) -> int | None:
    """A reduced axis that crosses `nbytes`, or else a batch that comes from memory."""
    axes = {n: kernel.axes[n] for n in kernel.axes_of("reduced") if pitches[n]}
    long = [n for n, axis in axes.items() if not axis.batched and pitches[n] * axis.size >= nbytes]
    long += [n for n, axis in axes.items() if axis.batched and is_streamed]
    return long[0] if long else None
