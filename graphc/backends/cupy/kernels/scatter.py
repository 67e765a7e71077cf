"""The emitter of scatters.

Atomic additions would land in another order at each run. Instead each index has one owner, a thread
that reads all the indices in order and adds the values of its own.
"""

from __future__ import annotations

from typing import NamedTuple

from graphc.backends.cupy.kernels.body import Body
from graphc.backends.cupy.kernels.nest import MULTIPROCESSORS, Nest, ceil_divide, power_below
from graphc.backends.cupy.kernels.writer import Definitions, Function
from graphc.schedule.kernel import needed

_BUSY = MULTIPROCESSORS * 512
"""Each owner repeats the reading of the indices, so there are only enough to hide latency."""


class Scatter(NamedTuple):
    """Each point of the parallel axes has `owners` threads."""

    nest: Nest
    owners: int
    threads: int = 64
    parts: int = 1

    @classmethod
    def of(cls, nest: Nest, examples: int) -> Scatter:
        """What suits a tile of about so many examples."""
        points, steps = (
            nest.points(nest.kernel.axes_of(x), examples) for x in ("parallel", "serial")
        )
        return cls(nest, power_below(min(_BUSY // max(points, 1), steps // 4, 1024)))

    def grid(self, examples: int) -> tuple[int, int]:
        points = self.nest.points(self.nest.kernel.axes_of("parallel"), examples)
        return ceil_divide(points * self.owners, self.threads), 1

    def emit(self, definitions: Definitions, name: str) -> None:
        fn, nest, kernel = Function(definitions), self.nest, self.nest.kernel
        parallel, serial = (nest.ordered(kernel.axes_of(x), None) for x in ("parallel", "serial"))
        (index,) = (store.index for store in kernel.stores if store.mode == "scatter")
        fn.line(f"const {nest.integer} examples = tile_examples, points = {nest.extent(parallel)};")
        fn.line(f"const int64 thread = int64(blockIdx.x) * {self.threads} + threadIdx.x;")
        fn.line("const int64 owner = thread / points;")
        fn.line(f"if (owner >= {self.owners}) return;")
        at = nest.coordinates(fn, parallel, "thread % points")
        with fn.block(f"for ({nest.integer} step = 0; step < {nest.extent(serial)}; step++)"):
            body = Body(fn, nest, at | nest.coordinates(fn, serial, "step"))
            body.compute(needed(kernel.terms, [index]))
            fn.line(f"if (({body.values[index][0]} & {self.owners - 1}) != owner) continue;")
            body.run(kernel.inner_terms(), outer=False)
        fn.define(name, nest.header(name, str(self.threads)))
