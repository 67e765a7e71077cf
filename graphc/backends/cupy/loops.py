"""Decides which loops run as one kernel."""

from __future__ import annotations

from graphc.backends.cupy.kernels.mapping import Mapping
from graphc.backends.cupy.kernels.nest import MULTIPROCESSORS, power_above
from graphc.backends.cupy.kernels.walk import Leg, Walk
from graphc.backends.cupy.passes import Pass, nest_of
from graphc.schedule.plan import Launch, Loop, Operand

MOST_POINTS = 1 << 14
"""What a block gets through in about the time of a launch."""

_MOST_OPERANDS = 400  # A kernel has 4,096 bytes of parameters.


def walk_of(loop: Loop, examples: int, tile: int) -> Pass | None:
    """The loop as one pass, if it can be one, and that suits about so many examples."""
    launches = [step for step in loop.steps if isinstance(step, Launch)]
    if not launches or len(launches) < len(loop.steps):
        return None
    kernels = [launch.kernel for launch in launches]
    # Blocks cannot wait for each other, so none may read what another writes.
    are_batched = {any(axis.batched for axis in kernel.axes) for kernel in kernels}
    if len(are_batched) > 1 or any(x.mode == "scatter" for own in kernels for x in own.stores):
        return None
    share = power_above(examples // (4 * MULTIPROCESSORS)) if are_batched.pop() else None
    nests = [nest_of(launch.kernel, launch.operands, tile) for launch in launches]
    points = sum(nest.points(range(len(nest.kernel.axes)), share or 1) for nest in nests)
    if points > MOST_POINTS * len(nests) or sum(len(x.dtypes) for x in nests) > _MOST_OPERANDS:
        return None

    routines = [Mapping.within_a_block(nest, share or 1) for nest in nests]
    threads, counters = max(x.threads for x in routines), range(loop.counter, loop.counter + 3)
    legs, operands = [], []
    for launch, routine in zip(launches, routines):
        strides = []
        for (buffer, offset, moves), access in zip(launch.operands, launch.kernel.accesses):
            along = zip(launch.kernel.axes, access.strides)
            example = sum(axis.size * stride for axis, stride in along if axis.batched)
            strides.append((*(dict(moves).get(counter, 0) for counter in counters), example))
            operands.append(
                Operand(buffer, offset, tuple(x for x in moves if x[0] not in counters))
            )
        legs.append(Leg(routine._replace(threads=threads), tuple(strides)))
    return Pass(Walk(tuple(legs), loop.length, loop.reverse, share), operands)
