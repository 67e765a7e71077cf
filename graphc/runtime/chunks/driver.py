"""One run in stages: goes through them, in each sweep through the chunks, and then commits."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from graphc.errors import NonFiniteError
from graphc.ir import Array, Batch, Constant, Node, guard, label
from graphc.ir.devices import on_device
from graphc.ops.primitives import AxisToBatchOp, BatchIndexOp, BatchSizeOp
from graphc.runtime import arrays
from graphc.runtime.chunks.cutting import Plan, Stage
from graphc.runtime.chunks.lengths import chunk_length
from graphc.runtime.chunks.overlap import overlapped
from graphc.runtime.chunks.progress import progress_bar
from graphc.runtime.chunks.stream import Chunk, Stream
from graphc.runtime.chunks.targets import check_apart, check_targets
from graphc.runtime.chunks.totals import Joined, Total, reducer
from graphc.runtime.finite import all_finite
from graphc.runtime.prepared import Prepared
from graphc.runtime.request import Settings
from graphc.runtime.sizes import Sizes


class Driver:
    """`values` has the feeds that are not streamed. `sizes` lacks a batch until it is counted."""

    def __init__(
        self,
        prepared: Prepared,
        fetched: Sequence[Node],
        values: Mapping[Node, Any],
        sizes: Sizes,
        settings: Settings,
        stream: Stream | None = None,
    ) -> None:
        self._prepared, self._fetched, self._values = prepared, fetched, values
        self._sizes, self._settings, self._stream = sizes, settings, stream
        self._targets = {} if settings.out is None else check_targets(settings.out, fetched, sizes)
        check_apart(self._targets, values, prepared.variables)
        self._known: dict[Node, Any] = {}
        self._streamed = stream.batched if stream else {}
        # Without a GPU, the first stage says what is missing.
        has_gpu = prepared.backend == "cupy" and sys.modules["cupy"].is_available()
        self._work_xp = sys.modules["cupy"] if has_gpu else np
        feeds = [*values.values(), *self._streamed.values()]
        self._result_xp = self._work_xp if any(map(on_device, feeds)) else np

    def run(self, in_chunks: bool) -> list[Any]:
        """The value of each fetch: its `out` array, or one that nothing else shares."""
        prepared = self._prepared
        if self._stream:
            plan = self._stream.plan(prepared, self._sizes, self._targets)
        else:
            plan = prepared.plan(() if in_chunks else None)
        roots, following = plan.roots[: len(self._fetched)], plan.roots[len(self._fetched) :]
        with guard.lock if following else contextlib.nullcontext():
            self._known = prepared.snapshot(self._values, self._settings.seed, self._work_xp)
            # Sweeps write each batched fetch straight into its place, even if two are equal.
            outputs = [self._joined(x) if x.batched else None for x in self._fetched]
            places: dict[Node, list[Joined]] = {}
            for root, output in zip(roots, outputs):
                if output is not None:
                    places.setdefault(root, []).append(output)
            self._run_stages(plan, places)
            for root, unwritten in places.items():
                for output in unwritten:
                    output.add(self._value(root))
            results = [
                output.result() if output else arrays.copy(self._value(root), self._result_xp)
                for root, output in zip(roots, outputs)
            ]
            prepared.commit([self._value(root) for root in following])
        return results

    def _run_stages(self, plan: Plan, places: dict[Node, list[Joined]]) -> None:
        """Takes from `places` those that it fills."""
        sweeps = sum(stage.batch is not None for stage in plan.stages)
        titles = (f"pass {i + 1} of {sweeps}" if sweeps > 1 else None for i in range(sweeps))
        kept = {source for stage in plan.stages if stage.batch is None for source in stage.sources}
        for stage in plan.stages:
            if stage.batch is None:
                inputs = [self._part(x, self._all_of(x.batch)) for x in stage.sources]
                self._known.update(zip(stage.results, self._compute(stage, inputs, self._sizes)))
                continue
            own: dict[Node, Joined | Total] = {}
            for node, output in zip(stage.results, stage.computation.outputs):
                if not output.batched:
                    own[node] = Total(reducer(node))
                elif node in kept or not node.batched:
                    own[node] = Joined(stage.batch, self._sizes, self._result_xp)
            self._sweep(stage, stage.batch, next(titles), own, places)
            self._known.update({node: collector.result() for node, collector in own.items()})

    def _sweep(
        self,
        stage: Stage,
        batch: Batch,
        title: str | None,
        own: Mapping[Node, Joined | Total],
        places: dict[Node, list[Joined]],
    ) -> None:
        # Compiling comes before the clock of the progress bar starts.
        self._prepared.executable(stage.computation)
        collectors: list[list[Joined | Total]] = [
            [*places.pop(x, []), *([own[x]] if x in own else [])] for x in stage.results
        ]

        def compute(loaded: tuple[Chunk, list[Array]]) -> tuple[int, list[Array]]:
            (start, stop, _), inputs = loaded
            return stop - start, self._compute(stage, inputs, {batch: stop - start}, start)

        chunks = self._chunks(stage, batch)
        loaded = ((chunk, [self._part(x, chunk) for x in stage.sources]) for chunk in chunks)
        is_slow = self._reads_slowly(stage)
        computed = overlapped(compute, loaded, self._work_xp) if is_slow else map(compute, loaded)
        watched = self._settings.check_finite
        with progress_bar(self._settings.progress, title, self._sizes.get(batch)) as advance:
            for count, parts in computed:
                for readers, part in zip(collectors, parts):
                    for collector in readers:
                        collector.add(part)
                watched = watched and all_finite(parts)
                advance(count)
        for node, total in own.items():
            if watched and isinstance(total, Total) and not all_finite([total.result()]):
                raise NonFiniteError(
                    f"{label(node)} overflowed as its chunks were combined", node.source
                )

    def _chunks(self, stage: Stage, batch: Batch) -> Iterator[Chunk]:
        """An empty batch is one empty chunk."""
        leaves = [x for x in stage.sources if x in self._streamed]
        if self._stream and (leaves or batch not in self._sizes):
            yield from self._stream.chunks(
                self._prepared, batch, leaves, self._sizes, self._targets
            )
        else:
            held = self._prepared.executable(stage.computation).bytes_per_example
            feeds = [self._known.get(source) for source in stage.sources if source.batched]
            stored = [*feeds, *self._targets.values()]
            length = self._settings.batch_size or chunk_length(stage.computation, held, stored)
            size = self._sizes[batch]
            yield from (Chunk(i, min(i + length, size), {}) for i in range(0, size, length))
        if self._sizes[batch] == 0:
            yield Chunk(0, 0, {leaf: np.empty((0, *leaf.shape), leaf.dtype) for leaf in leaves})

    def _all_of(self, batch: Batch | None) -> Chunk:
        return Chunk(0, 0 if batch is None else self._sizes[batch], {})

    def _joined(self, fetch: Node) -> Joined:
        return Joined(fetch.batch or True, self._sizes, self._result_xp, self._targets.get(fetch))

    def _compute(
        self, stage: Stage, inputs: list[Array], sizes: Sizes, start: int = 0
    ) -> list[Array]:
        check = self._settings.check_finite
        return self._prepared.compute(stage.computation, inputs, sizes, check, start)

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
        return arrays.read(source, value, chunk.start, chunk.stop)

    def _value(self, node: Node) -> Any:
        if isinstance(node.op, BatchSizeOp):
            return np.array(self._sizes[node.op.batch], node.dtype)
        return node.value if isinstance(node, Constant) else self._known[node]

    def _reads_slowly(self, stage: Stage) -> bool:
        if self._stream and any(x in self._streamed for x in stage.sources):
            return not self._stream.in_memory
        return any(arrays.is_lazy(self._known[x]) for x in stage.sources if x in self._known)
