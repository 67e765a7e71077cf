"""A Dask task graph, built a layer at a time. Only `graphc.dask` imports this."""

from __future__ import annotations

import copy
import itertools
import uuid
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import dask.array as da
from dask.delayed import Delayed
from dask.graph_manipulation import bind
from dask.highlevelgraph import HighLevelGraph

from graphc.ir import DType

Key: TypeAlias = tuple[Any, ...]
Blocks: TypeAlias = tuple[tuple[int, ...], ...]
"""The lengths of an array's blocks, along each axis."""


class Tasks:
    def __init__(self) -> None:
        self._token = uuid.uuid4().hex
        self._serials = itertools.count()
        self._graph = HighLevelGraph({}, {})
        self._layers: dict[Key, str] = {}
        """The layer that each key is in."""
        self._open: dict[Key, Any] = {}
        self._read: set[Key] = set()

    def value(self, title: str, value: Any) -> Key:
        """Adds a value, which is sent to a worker once however many of its tasks read it."""
        key = (f"graphc-{title}-{self._token}", next(self._serials))
        self._open[key] = value
        return key

    def call(self, title: str, function: Callable[..., Any], *keys: Key) -> Key:
        """Adds a task."""
        self._read.update(keys)
        return self.value(title, (function, *keys))

    def blocks(self, array: da.Array) -> list[Key]:
        """Adds an array that is cut along its first axis alone."""
        self._graph = HighLevelGraph.merge(self._graph, array.dask)
        keys = [(array.name, i, *[0] * (array.ndim - 1)) for i in range(array.numblocks[0])]
        self._layers |= dict.fromkeys(keys, array.name)
        return keys

    def after(self, key: Key, arrays: list[da.Array]) -> Any:
        """The same arrays, computed anew once `key` has been."""
        self._close()
        layer = self._layers[key]
        return bind(arrays, Delayed(key, self._graph.cull_layers([layer]), layer=layer))

    def array(self, keys: Sequence[Key], blocks: Blocks, dtype: DType) -> da.Array:
        """An array with these blocks: copies, so that writing to a result changes no value."""
        self._close()
        name = f"graphc-output-{next(self._serials)}-{self._token}"
        places = itertools.product([name], *(range(len(lengths)) for lengths in blocks))
        tasks = {place: (copy.copy, key) for place, key in zip(places, keys)}
        graph = self._with_layer(name, tasks, set(keys)).cull_layers([name])
        return da.Array(graph, name, blocks, dtype)

    def _close(self) -> None:
        if self._open:
            name = f"graphc-layer-{next(self._serials)}-{self._token}"
            self._graph = self._with_layer(name, self._open, self._read - self._open.keys())
            self._layers |= dict.fromkeys(self._open, name)
            self._open, self._read = {}, set()

    def _with_layer(self, name: str, tasks: dict[Key, Any], read: set[Key]) -> HighLevelGraph:
        needs = {self._layers[key] for key in read}
        graph = self._graph
        return HighLevelGraph({**graph.layers, name: tasks}, {**graph.dependencies, name: needs})
