"""How many examples a sweep takes at a time."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Sequence

from graphc.schedule import cost
from graphc.schedule.affine import BATCH_AXIS
from graphc.schedule.draft import Draft
from graphc.schedule.memory import pack
from graphc.schedule.plan import (
    Buffer,
    HostCall,
    Machine,
    Step,
    Sweep,
    repeated,
    walk,
)
from graphc.schedule.streams import can_fetch_ahead
from graphc.schedule.uses import lifetimes, read_by, used_by

# From 48 on they are whole numbers of vectors, and of a product's register tiles.
_TILES = (1, 2, 3, 4, 6, 8, 12, 16, 32, 48, 96, 144, 192, 288, 384, 768, 1536, 3072, 12288)
_LARGEST_TILE_BYTES = 8 << 20
_ROOM_FOR_ROWS = 4  # Tiles of rows take the place of whole arrays, so they may be larger.
_TOLERANCE = 1.01
_KERNEL = 4 * cost.LAUNCH  # Beside its call, a kernel's loops have to start and to drain.


def choose_tile(sweep: Sweep, machine: Machine) -> None:
    """Sets the tile. A larger one shares out the fixed costs, and a smaller one stays in cache."""
    spans = {x: span for x, span in lifetimes(sweep.steps).items() if x.is_tiled}
    _, live = pack(spans, lambda buffer: buffer.example_bytes)
    steps = list(repeated(sweep.steps))
    drafts = [(step, turns) for step, turns in steps if isinstance(step, Draft)]
    common = {x for step in walk(sweep.steps) for x in _common(step)}
    weights = sum(x.step_bytes for x in common)
    work = sum(turns * _rough_cycles(draft, machine) for draft, turns in drafts)
    fixed = sum(n * (cost.HOST_CALL if isinstance(x, HostCall) else _KERNEL) for x, n in steps)
    touches = [(*touch, turns) for draft, turns in drafts for touch in _touches(draft)]
    streamed = sum(turns * size for buffer, size, turns in touches if buffer in common)
    # Weights from beyond the second cache are copied too, as a rule.
    fixed += streamed / (cost.FROM_L2 if weights < machine.l2_bytes else cost.FROM_L3 / 2)
    traffic, reread = _traffic(touches, live), _reread_bytes(sweep)

    def cycles_per_example(tile: int) -> float:
        moving = sum(size * _per_byte(tile * since, machine) for since, size in traffic.items())
        moving += 0 if can_fetch_ahead(tile * reread, machine) else reread / cost.FROM_L3
        return work + fixed / tile + moving * cost.UNHIDDEN

    room = max(_LARGEST_TILE_BYTES, weights * (_ROOM_FOR_ROWS if sweep.rows else 1))
    times = {tile: cycles_per_example(tile) for tile in _TILES if tile == 1 or tile * live <= room}
    best = min(tile for tile in times if times[tile] <= _TOLERANCE * min(times.values()))
    sweep.tile = min(best, sweep.rows or best)
    for buffer in spans:
        buffer.tile = sweep.tile


def _common(step: Step) -> list[Buffer]:
    """What a step uses all of for every tile. An array that it takes by rows is not that."""
    buffers = [x for x in used_by(step) if x.batch is None]
    if not isinstance(step, Draft):
        return buffers
    whole = {x for x, at in step.references if all(BATCH_AXIS not in dict(c.factors) for c in at)}
    return [x for x in buffers if x in whole]


def _reread_bytes(sweep: Sweep) -> int:
    """One example's, of the inputs that several kernels read, and so take turns to fetch ahead."""
    readers = Counter(
        buffer
        for step in sweep.steps
        if isinstance(step, Draft) and not step.is_product and step.lengths.most is None
        for buffer in set(read_by(step))
        if buffer.role == "input" and buffer.batch is not None
    )
    return sum(buffer.example_bytes for buffer, count in readers.items() if count > 1)


def _traffic(touches: Sequence[tuple[Buffer, int, int]], live: int) -> Counter[int]:
    """The bytes that an example moves, by how many it has moved since it last touched them.

    No more than the `live` bytes can come in between, and a loop's stacks wait that long.
    """
    traffic: Counter[int] = Counter()
    touched: dict[Buffer, int] = {}
    clock = 0
    for buffer, size, turns in touches:
        if buffer.is_tiled:
            clock += size
            is_recent = buffer in touched and not buffer.leading
            traffic[min(clock - touched[buffer], live) if is_recent else live] += turns * size
            touched[buffer] = clock
    return traffic


def _per_byte(since: int, machine: Machine) -> float:
    """The cycles to fetch a byte, after `since` others have passed through the caches."""
    if since <= machine.l1_bytes * 3 // 4:
        return 0.0
    return 1 / (cost.FROM_L2 if since <= machine.l2_bytes // 2 else cost.FROM_L3)


def _touches(draft: Draft) -> Iterator[tuple[Buffer, int]]:
    """The bytes that a kernel moves of each operand. What it writes is read first, and so twice."""
    for buffer, at in (*draft.loaded(), *draft.written(), *draft.written()):
        if buffer is not None:
            axes = {axis for x in at[1:] for axis, _ in x.factors if axis in draft.axes}
            elements = min(math.prod(draft.axes[a].size for a in axes), buffer.step_size)
            yield buffer, elements * buffer.dtype.itemsize


def _rough_cycles(draft: Draft, machine: Machine) -> float:
    if BATCH_AXIS not in draft.axes:
        return 0.0
    lanes = cost.lane_count(draft.terms, machine.vector_bytes)
    each = 0.5 if draft.is_product else cost.arithmetic(draft.terms)
    return math.prod(axis.size for axis in draft.axes.values()) * each / lanes
