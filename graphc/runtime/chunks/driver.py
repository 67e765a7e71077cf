"""One run in chunks: goes through the stages, and in each sweep through the chunks."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from graphc.errors import FeedError
from graphc.ir import Array, Batch, Constant, Node, label
from graphc.ir.devices import to_host
from graphc.ops.primitives import AxisToBatchOp, BatchIndexOp, BatchSizeOp
from graphc.runtime import arrays, finite
from graphc.runtime.chunks.cutting import Stage
from graphc.runtime.chunks.lengths import chunk_length
from graphc.runtime.chunks.overlap import overlapped, progress_bar
from graphc.runtime.chunks.plan import Plan
from graphc.runtime.chunks.sources import Chunk, Stream, ranges, read
from graphc.runtime.chunks.totals import Joined, Total, reducer
from graphc.runtime.sizes import Sizes


@dataclass(eq=False, repr=False)
class Driver:
    """Fills `known` with the results of each stage."""

    plan: Plan
    known: dict[Node, Any]
    """At first the Variables' values, and the feeds that are not streamed."""
    sizes: Sizes
    """A streamed batch may be missing until its first pass has ended."""
    stream: Stream | None
    targets: Mapping[Node, Any]
    """The arrays of `out`, by the user's node."""
    places: Mapping[Node, Any]
    """The same, by the root that they are for."""
    batch_size: int | None
    progress: bool | None
    check_finite: bool

    def run(self) -> list[Any]:
        """The value of each root of the plan."""
        uncounted = [batch for batch in self.plan.uncounted if self.plan.needs_count(batch)]
        self._refuse_second_pass(uncounted)
        for batch in uncounted:
            for _ in self._streamed(batch, []):
                pass
        sweeps = [stage for stage in self.plan.stages if stage.batch is not None]
        for stage in self.plan.stages:
            if stage.batch is None:
                inputs = [self._whole(source) for source in stage.sources]
                self.known.update(zip(stage.results, self._compute(stage, inputs, self.sizes)))
            else:
                title = f"pass {sweeps.index(stage) + 1} of {len(sweeps)}" if sweeps[1:] else None
                self._sweep(stage, stage.batch, title)
        return [self._value(root) for root in self.plan.roots]

    def _sweep(self, stage: Stage, batch: Batch, title: str | None) -> None:
        self.plan.executable(stage)  # Compiling comes before the clock of the progress bar starts.
        collectors = [
            Joined(self.sizes.get(batch), self.places.get(node))
            if x.batched
            else Total(reducer(node))
            for node, x in zip(stage.results, stage.computation.outputs)
        ]

        def compute(loaded: tuple[Chunk, list[Array]]) -> tuple[int, list[Array]]:
            (start, stop, _), inputs = loaded
            return stop - start, self._compute(stage, inputs, {batch: stop - start}, start)

        each = overlapped if self._reads_slowly(stage) else map
        work = arrays.on_this_stream(compute) if self.plan.backend == "cupy" else compute
        with progress_bar(self.progress, title, self.sizes.get(batch)) as advance:
            for count, parts in each(work, self._loaded(stage, batch)):
                for collector, part in zip(collectors, parts):
                    collector.add(part)
                advance(count)
        self.known.update({x: c.result() for x, c in zip(stage.results, collectors)})

    def _loaded(self, stage: Stage, batch: Batch) -> Iterator[tuple[Chunk, list[Array]]]:
        """The inputs for each chunk. An empty batch is one empty chunk."""
        leaves = self._leaves(stage)
        if leaves or batch not in self.sizes:
            chunks = self._streamed(batch, leaves)
        else:
            held = self.plan.executable(stage).bytes_per_example
            feeds = [self.known.get(source) for source in stage.sources if source.batched]
            length = self.batch_size or chunk_length(stage.computation, held, feeds)
            chunks = ranges(self.sizes[batch], length)
        for chunk in chunks:
            yield chunk, [self._part(source, chunk) for source in stage.sources]
        if self.sizes[batch] == 0:
            chunk = Chunk(0, 0, {leaf: np.empty((0, *leaf.shape), leaf.dtype) for leaf in leaves})
            yield chunk, [self._part(source, chunk) for source in stage.sources]

    def _streamed(self, batch: Batch, leaves: list[Node]) -> Iterator[Chunk]:
        assert self.stream is not None
        return self.stream.chunks(self.plan.prepared, batch, leaves, self.sizes, self.targets)

    def _compute(
        self, stage: Stage, inputs: list[Array], sizes: Sizes, start: int = 0
    ) -> list[Array]:
        results = self.plan.executable(stage).run(inputs, sizes)
        if self.check_finite and not finite.all_finite(results):
            finite.check(stage.computation, list(map(to_host, inputs)), sizes, start)
        return results

    def _part(self, source: Node, chunk: Chunk) -> Array:
        """What one chunk sees of a source."""
        if not source.batched:
            return self._value(source)
        if source in chunk.feeds:
            return chunk.feeds[source]
        if isinstance(source.op, BatchIndexOp):
            return np.arange(chunk.start, chunk.stop, dtype=source.dtype)
        value = self._value(source.inputs[0] if isinstance(source.op, AxisToBatchOp) else source)
        if len(value.shape) == source.ndim:  # A default of one example stands for all.
            return np.repeat(value[None], chunk.stop - chunk.start, axis=0)
        return read(source, value, chunk)

    def _whole(self, source: Node) -> Array:
        return self._part(source, Chunk(0, self.sizes[source.batch] if source.batch else 0, {}))

    def _value(self, node: Node) -> Any:
        if isinstance(node.op, BatchSizeOp):
            return np.array(self.sizes[node.op.batch], node.dtype)
        return node.value if isinstance(node, Constant) else self.known[node]

    def _leaves(self, stage: Stage) -> list[Node]:
        """The sources that come from the stream."""
        streamed = self.stream.first if self.stream else {}
        return [x for x in stage.sources if x.batched and x in streamed and stage.batch]

    def _reads_slowly(self, stage: Stage) -> bool:
        if self.stream and not self.stream.in_memory and self._leaves(stage):
            return True
        return any(arrays.is_lazy(self.known[x]) for x in stage.sources if x in self.known)

    def _refuse_second_pass(self, counted: list[Batch]) -> None:
        if not (self.stream and self.stream.one_shot):
            return
        passes, seen = [], set(self.sizes) | set(counted)
        for stage in self.plan.stages:
            if stage.batch is not None and (self._leaves(stage) or stage.batch not in seen):
                passes.append(stage)
                seen.add(stage.batch)
        if len(passes) + len(counted) <= 1:
            return
        fix = "a list, or an object whose __iter__ starts again from the first chunk"
        if len(passes) <= 1:
            why, fix = "it needs their number of examples first", f"that number as n, {fix}"
        else:
            why = f"one pass has to end with {label(passes[0].results[0])} before the next begins"
        raise FeedError(
            f"This graph reads the chunks {len(passes) + len(counted)} times, because {why}, "
            f"but an iterator or a generator can be read only once: pass {fix}"
        )
