"""The emitter of scatters.

Atomic additions would land in another order at each run. Instead each index has one owner, a thread
that reads the indices in order and adds the values of its own. A long run of indices is first dealt
out into parts, each with a table of its own, so that no thread has to read them all.
"""

from __future__ import annotations

from typing import NamedTuple

from graphc.backends.cupy.kernels.body import Body
from graphc.backends.cupy.kernels.nest import MULTIPROCESSORS, Nest, ceil_divide, power_below
from graphc.backends.cupy.kernels.writer import Definitions, Function
from graphc.schedule.kernel import needed

_BUSY = MULTIPROCESSORS * 512
"""Each owner repeats the reading of the indices, so there are only enough to hide latency."""
FEWEST_STEPS = 256
"""Of a part."""
_FEWEST_PARTS = 8
"""Fewer do not pay for the kernels that clear their tables and add them up."""
# The elements of all the parts' tables. Clearing and adding 4,096 takes less time than one step.
_MOST_ELEMENTS, _ELEMENTS_PER_STEP = 1 << 25, 4096


class Scatter(NamedTuple):
    """Each point of the parallel axes has `owners` threads for each of its `parts`.

    The parts' tables are interleaved: each starts one element after the last.
    """

    nest: Nest
    owners: int
    parts: int
    threads: int = 64

    @classmethod
    def of(cls, nest: Nest, examples: int, table: int) -> Scatter:
        """What suits a tile of about so many examples, whose target has `table` elements."""
        points, steps = (
            nest.points(nest.kernel.axes_of(x), examples) for x in ("parallel", "serial")
        )
        threads = _BUSY // max(points, 1)
        tables = min(_MOST_ELEMENTS, steps * _ELEMENTS_PER_STEP) // max(table, 1)
        parts = power_below(min(threads, steps // FEWEST_STEPS, tables))
        parts = parts if parts >= _FEWEST_PARTS else 1
        return cls(nest, power_below(min(threads // parts, steps // parts // 4, 1024)), parts)

    def grid(self, examples: int) -> tuple[int, int]:
        points = self.nest.points(self.nest.kernel.axes_of("parallel"), examples)
        return ceil_divide(points * self.owners * self.parts, self.threads), 1

    def emit(self, definitions: Definitions, name: str) -> None:
        fn, nest, kernel = Function(definitions), self.nest, self.nest.kernel
        parallel, serial = (nest.ordered(kernel.axes_of(x), None) for x in ("parallel", "serial"))
        (store,) = (store for store in kernel.stores if store.mode == "scatter")
        fn.line(f"const {nest.integer} examples = tile_examples, points = {nest.extent(parallel)};")
        thread, first, advance = f"int64(blockIdx.x) * {self.threads} + threadIdx.x", "0", "step++"
        if self.parts > 1:
            fn.line(f"const {nest.integer} part = ({thread}) % {self.parts};")
            fn.line(f"a{store.operand} += part;")
            thread, first, advance = f"({thread}) / {self.parts}", "part", f"step += {self.parts}"
        fn.line(f"const int64 thread = {thread};")
        fn.line("const int64 owner = thread / points;")
        fn.line(f"if (owner >= {self.owners}) return;")
        at = nest.coordinates(fn, parallel, "thread % points")
        stop = nest.extent(serial)
        with fn.block(f"for ({nest.integer} step = {first}; step < {stop}; {advance})"):
            body = Body(fn, nest, at | nest.coordinates(fn, serial, "step"))
            body.compute(needed(kernel.terms, [store.index]))
            (index,) = body.values[store.index]
            fn.line(f"if (({index} & {self.owners - 1}) != owner) continue;")
            body.run(kernel.inner_terms(), outer=False)
        fn.define(name, nest.header(name, str(self.threads)))
