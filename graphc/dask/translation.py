"""The stages of a plan as Dask tasks."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import dask.array as da
import numpy as np

from graphc.dask.shipping import Portable
from graphc.dask.tasks import Blocks, Key, Tasks
from graphc.ir import Array, Batch, Constant, Node
from graphc.ops.primitives import AxisToBatchOp, BatchIndexOp, BatchSizeOp
from graphc.runtime import arrays
from graphc.runtime.chunks.cutting import Stage
from graphc.runtime.chunks.totals import Total, reducer
from graphc.runtime.sizes import Sizes

_FAN_IN = 8


class Translation:
    """A node has one key, or one for each chunk if it is batched."""

    def __init__(self, sizes: Sizes, chunks: Mapping[Batch, tuple[int, ...]]) -> None:
        self._sizes, self._chunks = sizes, chunks
        self._tasks = Tasks()
        self._call = self._tasks.call
        self._keys: dict[Node, list[Key]] = {}
        self._feeds: dict[Node, da.Array] = {}
        """Those that are loaded or computed, and not held by the graph itself."""
        self._passed: set[Node] = set()

    def feed(self, node: Node, value: Any) -> None:
        if node.batch is None:
            self._keys[node] = [self._tasks.value("value", value.copy())]
            return
        chunks = self._blocks(node)
        if isinstance(value, da.Array):
            array = self._feeds[node] = value.rechunk(chunks)
        elif arrays.is_lazy(value) or 0 in value.strides:
            meta = np.empty((0, *node.shape), node.dtype)
            array = da.from_array(_Rows(node, value), chunks, name=False, meta=meta)
            self._feeds[node] = array
        else:
            array = da.from_array(value, chunks, name=False)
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
            others = [self._whole(source) for source in stage.sources if not source.batched]
            fresh = self._tasks.again([self._feeds[x] for x in again], after=others)
            self._keys.update(zip(again, fresh))
        columns = [self._keys_of(source) for source in stage.sources]
        swept: list[Key] = []
        for index, length in enumerate(self._chunks[stage.batch]):
            inputs = [keys[index if x.batched else 0] for x, keys in zip(stage.sources, columns)]
            swept.append(self._call("sweep", partial(_apply, {stage.batch: length}), code, *inputs))
        self._collect(stage, swept)
        self._passed.update(feeds)

    def results(self, nodes: Sequence[Node]) -> list[da.Array]:
        keys = [self._keys_of(node) for node in nodes]  # This may still add tasks.
        return [self._tasks.array(k, self._blocks(x), x.dtype) for x, k in zip(nodes, keys)]

    def _blocks(self, node: Node) -> Blocks:
        """Dask's `chunks` for a node: only the batch is cut."""
        example = tuple((size,) for size in node.shape)
        return example if node.batch is None else (self._chunks[node.batch], *example)

    def _collect(self, stage: Stage, swept: list[Key]) -> None:
        """All reductions share one tree. Batched results stay where they are."""
        outputs = stage.computation.outputs
        for position, node in enumerate(stage.results):
            if outputs[position].batched:
                parts = [self._call("part", operator.itemgetter(position), key) for key in swept]
                self._keys[node] = parts if node.batched else [self._call("join", _join, *parts)]
        totals = {i: node for i, node in enumerate(stage.results) if not outputs[i].batched}
        if not totals:
            return
        if len(totals) < len(outputs):
            swept = [self._call("partial", partial(_select, list(totals)), key) for key in swept]
        merge = partial(_combine, [reducer(node) for node in totals.values()])
        while len(swept) > 1:
            groups = (swept[start : start + _FAN_IN] for start in range(0, len(swept), _FAN_IN))
            swept = [self._call("combine", merge, *group) for group in groups]
        for position, node in enumerate(totals.values()):
            self._keys[node] = [self._call("total", operator.itemgetter(position), *swept)]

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


class _Rows:
    """A feed that is read in its tasks. Dask would copy all of a memmap, and asks for a dtype."""

    def __init__(self, node: Node, value: Any) -> None:
        self._node, self._value = node, value
        self.shape, self.ndim, self.dtype = tuple(value.shape), node.ndim + 1, node.dtype

    def __getitem__(self, index: tuple[Any, ...]) -> Array:
        start, stop, _ = index[0].indices(self.shape[0])
        return np.array(arrays.read(self._node, self._value, start, stop)[:, *index[1:]])


def _apply(sizes: Sizes, stage: Portable, *values: Any) -> list[Array]:
    return stage(sizes, list(values))


def _select(positions: list[int], values: Sequence[Array]) -> list[Array]:
    return [values[position] for position in positions]


def _combine(kinds: Sequence[str], *chunks: Sequence[Array]) -> list[Array]:
    """The total of each reduction, from a part of each for each chunk."""
    totals = [Total(kind) for kind in kinds]
    for parts in chunks:
        for total, part in zip(totals, parts):
            total.add(part)
    return [total.result() for total in totals]


def _join(*parts: Array) -> Array:
    return np.concatenate(parts)
