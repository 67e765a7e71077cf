"""How many examples a sweep takes at a time."""

from __future__ import annotations

import math

from graphc.schedule import cost
from graphc.schedule.affine import BATCH_AXIS
from graphc.schedule.draft import Draft
from graphc.schedule.memory import pack
from graphc.schedule.plan import (
    HostCall,
    Machine,
    Sweep,
    repeated,
    walk,
)
from graphc.schedule.uses import lifetimes, used_by

# From 48 on they are whole numbers of vectors, and of a product's register tiles.
_TILES = (1, 2, 3, 4, 6, 8, 12, 16, 32, 48, 96, 144, 192, 288, 384, 768, 1536, 3072, 12288)
_LARGEST_TILE_BYTES = 8 << 20
_TOLERANCE = 1.01


def choose_tile(sweep: Sweep, machine: Machine) -> None:
    """Sets the tile. A larger one shares out the fixed costs, and a smaller one stays in cache."""
    spans = {x: span for x, span in lifetimes(sweep.steps).items() if x.is_tiled}
    _, live = pack(spans, lambda buffer: buffer.example_bytes)
    used = {buffer for step in walk(sweep.steps) for buffer in used_by(step)}
    weights = sum(x.step_bytes for x in used if x.batch is None)
    launches = work = traffic = streamed = 0.0
    for step, turns in repeated(sweep.steps):
        launches += turns * (cost.HOST_CALL if isinstance(step, HostCall) else cost.LAUNCH)
        if isinstance(step, Draft):
            work += turns * _rough_cycles(step, machine)
            # What is written has to be read first, so it counts twice.
            for buffer, at in (*step.loaded(), *step.written(), *step.written()):
                if buffer is not None:
                    axes = {axis for x in at[1:] for axis, _ in x.factors if axis in step.axes}
                    elements = min(math.prod(step.axes[a].size for a in axes), buffer.step_size)
                    traffic += turns * elements * buffer.dtype.itemsize * buffer.is_tiled
                    streamed += turns * elements * buffer.dtype.itemsize * (buffer.batch is None)
    fixed = launches + streamed / (cost.FROM_L2 if weights < machine.l2_bytes else cost.FROM_L3) * 2

    def cycles_per_example(tile: int) -> float:
        if tile * live + min(weights, machine.l1_bytes // 2) <= machine.l1_bytes:
            return work + fixed / tile
        is_near = tile * live + min(weights, machine.l2_bytes // 4) <= machine.l2_bytes * 3 // 4
        rate = cost.FROM_L2 if is_near else cost.FROM_L3
        return work + fixed / tile + traffic / rate * cost.UNHIDDEN

    room = max(_LARGEST_TILE_BYTES, weights)
    times = {tile: cycles_per_example(tile) for tile in _TILES if tile == 1 or tile * live <= room}
    sweep.tile = min(tile for tile in times if times[tile] <= _TOLERANCE * min(times.values()))
    for buffer in spans:
        buffer.tile = sweep.tile


def _rough_cycles(draft: Draft, machine: Machine) -> float:
    if BATCH_AXIS not in draft.axes:
        return 0.0
    lanes = cost.lane_count(draft.terms, machine.vector_bytes)
    each = 0.5 if draft.is_product else cost.arithmetic(draft.terms)
    return math.prod(axis.size for axis in draft.axes.values()) * each / lanes
