"""How many examples a sweep takes at a time, and how many are worth a thread."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence

from graphc.ir import Batch
from graphc.schedule import cost
from graphc.schedule.affine import BATCH_AXIS
from graphc.schedule.draft import Draft
from graphc.schedule.memory import pack
from graphc.schedule.plan import (
    Buffer,
    HostCall,
    Launch,
    Loop,
    Machine,
    Register,
    Step,
    Sweep,
    walk,
)
from graphc.schedule.uses import lifetimes, used_by

# From 48 on they are whole numbers of vectors, and of a product's register tiles.
_TILES = (1, 2, 3, 4, 6, 8, 12, 16, 32, 48, 96, 144, 192, 288, 384, 768, 1536, 3072, 12288)
_HOST_CALL = 200_000.0
_LARGEST_TILE_BYTES = 8 << 20
_LARGEST_PRIVATE_TABLE = 1 << 18
_LARGEST_PARTIAL_RESULTS = 1 << 30
_TOLERANCE = 1.01

# The bytes that a core moves in a cycle, from the second cache and from beyond it.
_FROM_L2, _FROM_L3 = 32.0, 12.0
# The share of that time which arithmetic does not hide.
_UNHIDDEN = 0.2


def choose_tile(sweep: Sweep, machine: Machine) -> None:
    """Sets the tile. A larger one shares out the fixed costs, and a smaller one stays in cache."""
    spans = {x: span for x, span in lifetimes(sweep.steps).items() if _is_tiled(x)}
    _, live = pack(spans, lambda buffer: buffer.example_bytes)
    used = {buffer for step in walk(sweep.steps) for buffer in used_by(step)}
    weights = sum(_step_bytes(x) for x in used if x.batch is None)
    launches = work = traffic = streamed = 0.0
    for step, turns in repeated(sweep.steps):
        launches += turns * (_HOST_CALL if isinstance(step, HostCall) else cost.LAUNCH)
        if isinstance(step, Draft):
            work += turns * _rough_cycles(step, machine)
            # What is written has to be read first, so it counts twice.
            for buffer, at in (*step.loaded(), *step.written(), *step.written()):
                if buffer is not None:
                    axes = {axis for x in at[1:] for axis, _ in x.factors if axis in step.axes}
                    elements = min(math.prod(step.axes[a].size for a in axes), buffer.step_size)
                    traffic += turns * elements * buffer.dtype.itemsize * _is_tiled(buffer)
                    streamed += turns * elements * buffer.dtype.itemsize * (buffer.batch is None)
    fixed = launches + streamed / (_FROM_L2 if weights < machine.l2_bytes else _FROM_L3) * 2

    def cycles_per_example(tile: int) -> float:
        if tile * live + min(weights, machine.l1_bytes // 2) <= machine.l1_bytes:
            return work + fixed / tile
        is_near = tile * live + min(weights, machine.l2_bytes // 4) <= machine.l2_bytes * 3 // 4
        return work + fixed / tile + traffic / (_FROM_L2 if is_near else _FROM_L3) * _UNHIDDEN

    room = max(_LARGEST_TILE_BYTES, weights)
    times = {tile: cycles_per_example(tile) for tile in _TILES if tile == 1 or tile * live <= room}
    sweep.tile = min(tile for tile in times if times[tile] <= _TOLERANCE * min(times.values()))
    for buffer in spans:
        buffer.tile = sweep.tile


def choose_share(sweep: Sweep, machine: Machine, may_share: bool) -> None:
    """Sets how many examples pay for a thread's own pass over the weights and partial results."""
    steps = list(repeated(sweep.steps))
    launches = [(step, turns) for step, turns in steps if isinstance(step, Launch)]
    is_batched = [any(axis.batched for axis in step.kernel.axes) for step, _ in launches]
    sweep.cycles = 1 + sum(x.cycles * n for (x, n), is_own in zip(launches, is_batched) if is_own)
    tables = [x.buffer for step, _ in launches if step.once for x in step.operands if x.buffer]
    has_large_table = any(_step_bytes(x) > _LARGEST_PRIVATE_TABLE for x in tables)
    # Host calls stay on the caller's thread, and no thread gets a large table of its own.
    partials = _partial_results(step for step, _ in launches)
    is_too_large = sum(x.example_bytes for x in partials) > _LARGEST_PARTIAL_RESULTS
    if len(launches) < len(steps) or has_large_table or is_too_large or not may_share:
        for buffer in partials:
            buffer.shape = (1, *buffer.shape[1:])
        return
    shared = {x for step, _ in launches for x in used_by(step) if x.batch is None}
    fixed = cost.FORK + sum(map(_step_bytes, shared)) / _FROM_L3
    sweep.share = math.ceil(fixed / sweep.cycles)


def _partial_results(launches: Iterable[Launch]) -> set[Buffer]:
    """The buffers whose first axis counts the threads."""
    operands = (x for launch in launches for x in launch.operands)
    return {x.buffer for x in operands if x.buffer and Register.THREAD in dict(x.moves)}


def repeated(steps: Sequence[Step], turns: int = 1) -> Iterator[tuple[Step, int]]:
    """The steps that are not loops, with the number of times that each runs."""
    for step in steps:
        if isinstance(step, Loop):
            yield from repeated(step.steps, turns * step.length)
        else:
            yield step, turns


def _is_tiled(buffer: Buffer) -> bool:
    return buffer.role == "private" and buffer.batch is not None


def _step_bytes(buffer: Buffer) -> int:
    return buffer.step_size * buffer.dtype.itemsize


def _rough_cycles(draft: Draft, machine: Machine) -> float:
    if BATCH_AXIS not in draft.axes:
        return 0.0
    lanes = cost.lane_count(draft.terms, machine.vector_bytes)
    each = 0.5 if draft.is_product else cost.arithmetic(draft.terms)
    return math.prod(axis.size for axis in draft.axes.values()) * each / lanes


def total_cycles(steps: Sequence[Step]) -> dict[Batch | None, float]:
    """An estimate for each example of each batch, and under None for all the rest."""
    totals: dict[Batch | None, float] = {None: 0.0}
    for step, turns in repeated(steps):
        if isinstance(step, Sweep):
            totals[step.batch] = totals.get(step.batch, 0.0) + turns * step.cycles
            totals[None] += turns * total_cycles(step.steps)[None]
        elif isinstance(step, Launch):
            totals[None] += turns * (cost.LAUNCH + step.cycles)
        elif isinstance(step, HostCall):
            totals[None] += turns * _HOST_CALL
    return totals
