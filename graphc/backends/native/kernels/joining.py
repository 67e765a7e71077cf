"""Gives each column of a narrow product several lanes, for neighbours in the left factor.

A tile that is one vector wide takes a load for every multiply-add, and may leave most lanes idle.
With a few neighbours in each load, it does neither. They are consecutive steps of the depth, whose
sums are added at the end, or consecutive rows, which are then drawn apart.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import NamedTuple

from graphc.backends.native.builder import Value
from graphc.backends.native.kernels.blocking import Blocking
from graphc.schedule.memory import CACHE_LINE

_SHALLOWEST = 16  # Fewer steps would not pay for the shuffles at the end.
_FEWEST_COLUMNS = 4


class Joining(NamedTuple):
    """So many neighbouring `steps` or `rows` share a load. `columns` is a power of two."""

    steps: int
    rows: int
    columns: int

    def __str__(self) -> str:
        return "x".join(map(str, self))

    @property
    def size(self) -> int:
        """The lanes of each column."""
        return self.steps * self.rows

    def right(self, steps: Sequence[Value], lanes: int) -> list[Value]:
        """The vectors that hold the right factor's columns at each of the steps."""
        fn, width = steps[0].fn, self.columns * self.size
        picks = [n % self.steps * self.columns + n // self.size for n in range(width)]
        joined = fn.shuffle(fn.concatenate(steps), None, picks)
        return [joined.part(start, min(lanes, width)) for start in range(0, width, lanes)]

    def left(self, neighbours: Value, lanes: int) -> Value:
        """The neighbours, again for each column of a vector."""
        return neighbours.fn.shuffle(neighbours, None, [n % self.size for n in range(lanes)])

    def sums(self, vectors: Sequence[Value], lanes: int) -> list[Value]:
        """A plain vector for each of the rows."""
        fn, joined = vectors[0].fn, vectors[0].fn.concatenate(vectors)
        starts = [n % self.columns * self.size for n in range(lanes)]
        parts = [fn.shuffle(joined, None, [x + n for x in starts]) for n in range(self.size)]
        return parts if self.rows > 1 else [functools.reduce(operator.add, parts)]


def joining(plan: Blocking) -> Joining | None:
    """None unless the product is narrow, and its vectors are so wide that loads are scarce."""
    axes, last, row = plan.kernel.axes, plan.inside[-1], plan.rows[-1]
    size, _, is_batched = axes[plan.lane]
    if is_batched or size > plan.lanes or plan.lanes * plan.dtype.itemsize < CACHE_LINE:
        return None
    columns = max(1 << (size - 1).bit_length(), _FEWEST_COLUMNS)
    if plan.left[last] == 1 and not axes[last].batched:
        block = plan.block if plan.block is not None and last == plan.inside[0] else 0
        for steps in (4, 2):
            fits = axes[last].size % steps == block % steps == 0
            if fits and steps * columns <= 2 * plan.lanes and plan.steps >= _SHALLOWEST:
                return Joining(steps, 1, columns)
    if plan.left[row] == 1 and axes[row].size % 2 == plan.height % 2 == 0:
        return Joining(1, 2, columns)
    return None
