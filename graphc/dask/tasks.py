"""A Dask task graph, built a layer at a time."""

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
        self._layers: dict[str, Any] = {}
        self._needs: dict[str, set[str]] = {}
        self._homes: dict[Key, str] = {}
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
        self._layers.update(array.dask.layers)
        self._needs.update(array.dask.dependencies)
        keys = [(array.name, i, *[0] * (array.ndim - 1)) for i in range(array.numblocks[0])]
        self._homes |= dict.fromkeys(keys, array.__dask_layers__()[0])
        return keys

    def after(self, key: Key, arrays: list[da.Array]) -> Any:
        """The same arrays, computed anew once `key` has been."""
        self._close()
        graph = HighLevelGraph(dict(self._layers), dict(self._needs))
        return bind(arrays, Delayed(key, graph, layer=self._homes[key]))

    def array(self, keys: Sequence[Key], blocks: Blocks, dtype: DType) -> da.Array:
        """An array with these blocks: copies, so that writing to a result changes no value."""
        self._close()
        name = f"graphc-output-{next(self._serials)}-{self._token}"
        places = itertools.product([name], *(range(len(lengths)) for lengths in blocks))
        tasks = {place: (copy.copy, key) for place, key in zip(places, keys)}
        needs = {self._homes[key] for key in keys}
        graph = HighLevelGraph(self._layers | {name: tasks}, self._needs | {name: needs})
        return da.Array(graph, name, blocks, dtype)

    def _close(self) -> None:
        if self._open:
            name = f"graphc-layer-{next(self._serials)}-{self._token}"
            self._layers[name] = self._open
            self._needs[name] = {self._homes[key] for key in self._read - self._open.keys()}
            self._homes |= dict.fromkeys(self._open, name)
            self._open, self._read = {}, set()
