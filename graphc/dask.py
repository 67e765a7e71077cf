"""Runs a graph on Dask arrays: one task for each chunk and phase, and trees for the reductions."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from graphc.errors import FeedError
from graphc.ir import Array, Batch, Constant, Node, label
from graphc.ops.primitives import AxisToBatchOp, BatchIndexOp, BatchSizeOp
from graphc.runtime.chunks.cutting import Stage
from graphc.runtime.chunks.lengths import chunk_length
from graphc.runtime.chunks.plan import Plan
from graphc.runtime.chunks.shipping import Portable
from graphc.runtime.chunks.totals import combine, reducer
from graphc.runtime.forms import Fetches
from graphc.runtime.keeping import runner_for
from graphc.runtime.request import Feeds
from graphc.runtime.sizes import Count, Sizes, as_count

try:
    import dask.array as da

    from graphc.runtime.chunks.tasks import Blocks, Key, Tasks
except ImportError as error:
    raise ImportError('graphc.dask needs the package dask: pip install "dask[array]"') from error

__all__ = ["run"]

_FAN_IN = 8


def run(
    fetches: Fetches,
    feeds: Feeds | None = None,
    *,
    backend: str | None = None,
    seed: int | None = None,
    n: Count = None,
    batch_size: int | None = None,
) -> Any:
    """As `graph.run`, but batched feeds may be Dask arrays, and every result is a lazy one.

    The chunks are those of the feeds, unless `batch_size` is given. Variables, unbatched feeds and
    the seed are taken as they are now, so that computing a result twice gives the same.
    """
    runner = runner_for(fetches, None, backend)
    fed = runner.request.by_node(feeds)
    compiled = runner.compiled({leaf: getattr(x, "_meta", x) for leaf, x in fed.items()})
    prepared = compiled.prepared
    for leaf in prepared.leaves:
        if isinstance(fed.get(leaf), da.Array) and np.isnan(fed[leaf].shape).any():
            raise FeedError(
                f"The feed of {label(leaf)} has chunks of unknown size: "
                "call its compute_chunk_sizes()",
                leaf.source,
            )
    values, sizes = prepared.bind(fed, n)
    prepared.check_variables(compiled.backend)
    length = None if batch_size is None else as_count(batch_size, "batch_size", 1)

    plan, known = runner.plan(compiled), prepared.snapshot(values, seed)
    chunks = {batch: _chunks(plan, known, batch, sizes[batch], length) for batch in sizes}
    tasks = _Translation(sizes, chunks)
    for node, value in known.items():
        tasks.feed(node, value)
    for stage in plan.stages:
        tasks.stage(stage, plan.backend)
    return runner.request.form.rebuild(list(map(tasks.result, plan.roots)))


def _chunks(
    plan: Plan, known: Mapping[Node, Any], batch: Batch, size: int, length: int | None
) -> tuple[int, ...]:
    """The length of each chunk of a batch. Only an empty batch has an empty one."""
    feeds = [value for node, value in known.items() if node.batch == batch]
    if length is None:
        if own := [feed.chunks[0] for feed in feeds if isinstance(feed, da.Array)]:
            return tuple(filter(None, max(own, key=len))) or (0,)
        sweeps = [stage.computation for stage in plan.stages if stage.batch == batch]
        length = min((chunk_length(sweep, 0, feeds) for sweep in sweeps), default=max(size, 1))
    return tuple(min(length, size - start) for start in range(0, size, length)) or (0,)


class _Translation:
    """Stages as tasks. A node has one key, or one for each chunk if it is batched."""

    def __init__(self, sizes: Sizes, chunks: Mapping[Batch, tuple[int, ...]]) -> None:
        self._sizes, self._chunks = sizes, chunks
        self._tasks = Tasks()
        self._call = self._tasks.call
        self._keys: dict[Node, list[Key]] = {}
        self._feeds: dict[Node, da.Array] = {}
        self._passed: dict[Node, Key] = {}
        """For a feed that a pass has read, the key of that pass's reductions."""

    def feed(self, node: Node, value: Any) -> None:
        if node.batch is None:
            self._keys[node] = [self._tasks.value("value", value.copy())]
            return
        chunks = self._blocks(node)
        if isinstance(value, da.Array):
            array = value.rechunk(chunks)
        else:
            source = np.asarray(value) if hasattr(value, "iloc") else value
            array = da.from_array(source, chunks, name=False)
        self._feeds[node] = array
        self._keys[node] = self._tasks.blocks(array)

    def stage(self, stage: Stage, backend: str) -> None:
        # It is a value in the graph, so that each worker gets it, and compiles it, once.
        code = self._tasks.value("stage", Portable(stage.computation, backend))
        if stage.batch is None:
            inputs = [self._whole(source) for source in stage.sources]
            key = self._call("between", partial(_apply, self._sizes), code, *inputs)
            for position, node in enumerate(stage.results):
                result = self._call("result", operator.itemgetter(position), key)
                self._keys[node] = self._split(result, node.batch) if node.batch else [result]
            return

        feeds = [source for source in stage.sources if source in self._feeds]
        if again := [node for node in feeds if node in self._passed]:
            # Dask would hold every chunk from one pass to the next, so they are loaded anew.
            fresh = self._tasks.after(self._passed[again[0]], [self._feeds[x] for x in again])
            self._keys.update(zip(again, map(self._tasks.blocks, fresh)))
        columns = [self._keys_of(source) for source in stage.sources]
        swept: list[Key] = []
        for index, length in enumerate(self._chunks[stage.batch]):
            inputs = [keys[index if x.batched else 0] for x, keys in zip(stage.sources, columns)]
            swept.append(self._call("sweep", partial(_apply, {stage.batch: length}), code, *inputs))
        if total := self._collect(stage, swept):
            self._passed |= dict.fromkeys(feeds, total)

    def result(self, node: Node) -> da.Array:
        return self._tasks.array(self._keys_of(node), self._blocks(node), node.dtype)

    def _blocks(self, node: Node) -> Blocks:
        """Dask's `chunks` for a node: only the batch is cut."""
        example = tuple((size,) for size in node.shape)
        return example if node.batch is None else (self._chunks[node.batch], *example)

    def _collect(self, stage: Stage, swept: list[Key]) -> Key | None:
        """The root of the tree that all reductions share. Batched results stay where they are."""
        outputs = stage.computation.outputs
        for position, node in enumerate(stage.results):
            if outputs[position].batched:
                parts = [self._call("part", operator.itemgetter(position), key) for key in swept]
                self._keys[node] = parts if node.batched else [self._call("join", _join, *parts)]
        totals = {i: node for i, node in enumerate(stage.results) if not outputs[i].batched}
        if not totals:
            return None
        if len(totals) < len(outputs):
            swept = [self._call("partial", partial(_select, list(totals)), key) for key in swept]
        merge = partial(combine, [reducer(node) for node in totals.values()])
        while len(swept) > 1:
            groups = (swept[start : start + _FAN_IN] for start in range(0, len(swept), _FAN_IN))
            swept = [self._call("combine", merge, *group) for group in groups]
        for position, node in enumerate(totals.values()):
            self._keys[node] = [self._call("total", operator.itemgetter(position), *swept)]
        return swept[0]

    def _keys_of(self, node: Node) -> list[Key]:
        if node not in self._keys:
            op = node.op
            if isinstance(op, BatchIndexOp):
                ranges = (
                    partial(np.arange, *ends, dtype=node.dtype) for ends in self._ends(op.batch)
                )
                self._keys[node] = [self._call("index", function) for function in ranges]
            elif isinstance(op, AxisToBatchOp):
                self._keys[node] = self._split(self._whole(node.inputs[0]), op.batch)
            elif isinstance(op, BatchSizeOp):
                self.feed(node, np.array(self._sizes[op.batch], node.dtype))
            else:
                assert isinstance(node, Constant)
                self.feed(node, node.value)
        return self._keys[node]

    def _whole(self, node: Node) -> Key:
        keys = self._keys_of(node)
        return self._call("join", _join, *keys) if node.batched else keys[0]

    def _split(self, key: Key, batch: Batch) -> list[Key]:
        getters = (operator.itemgetter(slice(*ends)) for ends in self._ends(batch))
        return [self._call("split", getter, key) for getter in getters]

    def _ends(self, batch: Batch) -> list[tuple[int, int]]:
        return list(itertools.pairwise(itertools.accumulate(self._chunks[batch], initial=0)))


def _apply(sizes: Sizes, stage: Portable, *values: Any) -> list[Array]:
    return stage(sizes, list(values))


def _select(positions: list[int], values: Sequence[Array]) -> list[Array]:
    return [values[position] for position in positions]


def _join(*parts: Array) -> Array:
    return np.concatenate(parts)
