"""Chooses between the two ways in which threads share a sweep.

Each can take a stretch of the batch through all the kernels, and pay for a pass of its own over the
weights and the partial results. Or they can divide each kernel, and pay for meeting after it, and
for the examples that move between their caches.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

from graphc.schedule import cost
from graphc.schedule.plan import Buffer, Launch, Machine, Register, Sweep, repeated
from graphc.schedule.uses import used_by

_LARGEST_PRIVATE_TABLE = 1 << 18
_LARGEST_PARTIAL_RESULTS = 1 << 30
_DOUBLINGS = 12


def choose_share(sweep: Sweep, machine: Machine, may_share: bool) -> None:
    """Sets the sweep's cycles, and from what sizes on it has stretches, and they have parts."""
    steps = list(repeated(sweep.steps))
    launches = [(step, turns) for step, turns in steps if isinstance(step, Launch)]
    batched = [(x, turns) for x, turns in launches if any(axis.batched for axis in x.kernel.axes)]
    sweep.cycles = 1 + sum(launch.cycles * turns for launch, turns in batched)

    operands = [x for launch, _ in launches for x in launch.operands]
    partials = {x.buffer for x in operands if x.buffer and Register.PART in dict(x.moves)}
    tables = [x for launch, _ in launches if launch.once for x in used_by(launch)]
    partial_bytes = sum(x.step_bytes for x in partials)
    is_too_large = (
        any(x.step_bytes > _LARGEST_PRIVATE_TABLE for x in tables)
        or partial_bytes * machine.threads > _LARGEST_PARTIAL_RESULTS
    )
    # Host calls stay on the caller's thread.
    if len(launches) < len(steps) or is_too_large or not may_share:
        _leave_room(partials, 1)
        return
    if partial_bytes <= machine.l2_bytes:
        # A part's results are written afresh, and read for the total.
        extra = cost.FORK + 2 * partial_bytes / cost.FROM_L3
        sweep.least_part = max(sweep.tile, math.ceil(cost.PART_PER_OVERHEAD * extra / sweep.cycles))
    else:
        _leave_room(partials, machine.threads)

    weights = {x.buffer for x in operands if x.buffer and x.buffer.batch is None and not x.pitch}
    fixed = cost.FORK + sum(x.step_bytes for x in weights) / cost.FROM_L3
    share = sweep.share = math.ceil(fixed / sweep.cycles)

    def stretches_win(size: int) -> bool:
        apart = fixed + size * sweep.cycles / min(machine.threads, size // share)
        tiles = math.ceil(size / sweep.tile)
        return apart < tiles * _divided(batched, size / tiles, machine.threads)

    sizes = [share << doublings for doublings in range(1, _DOUBLINGS)]
    sweep.least = next(filter(stretches_win, sizes), sizes[-1])


def _leave_room(partials: Iterable[Buffer], count: int) -> None:
    for buffer in partials:
        buffer.shape = (count, *buffer.shape[1:])


def _divided(launches: Sequence[tuple[Launch, int]], examples: float, most: int) -> float:
    """The cycles of one tile, if up to `most` threads divide each kernel."""
    total = 0.0
    for launch, turns in launches:
        cycles = launch.cycles * examples
        shared = cycles + cost.fixed_cycles(launch.kernel) if launch.kernel.is_divisible else 0
        threads = min(shared // cost.FORK, most)
        if threads > 1:
            moved = examples * sum(x.step_bytes for x in used_by(launch) if x.is_tiled)
            cycles = cost.FORK + (cycles + moved / cost.FROM_L3 * cost.UNHIDDEN) / threads
        total += turns * cycles
    return total
