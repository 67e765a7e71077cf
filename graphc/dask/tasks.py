"""A Dask task graph: one layer of tasks, above those of the feeds."""

from __future__ import annotations

import copy
import itertools
import uuid
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

import dask.array as da
import dask.core
from dask.highlevelgraph import HighLevelGraph, MaterializedLayer
from dask.utils import key_split

from graphc.ir import DType

Key: TypeAlias = Any
Blocks: TypeAlias = tuple[tuple[int, ...], ...]
"""The lengths of an array's blocks, along each axis."""


class Tasks:
    def __init__(self) -> None:
        self._token = uuid.uuid4().hex
        self._serials = itertools.count()
        self._name = f"graphc-{self._token}"
        self._tasks: dict[Key, Any] = {}
        self._layers: dict[str, Any] = {self._name: MaterializedLayer(self._tasks)}
        self._needs: dict[str, set[str]] = {self._name: set()}

    def value(self, title: str, value: Any) -> Key:
        """Adds a value, which is sent to a worker once however many of its tasks read it."""
        key = (f"graphc-{title}-{self._token}", next(self._serials))
        self._tasks[key] = value
        return key

    def call(self, title: str, function: Callable[..., Any], *keys: Key) -> Key:
        """Adds a task."""
        return self.value(title, (function, *keys))

    def blocks(self, array: da.Array) -> list[Key]:
        """Adds an array that is cut along its first axis alone."""
        self._layers.update(array.dask.layers)
        self._needs.update(array.dask.dependencies)
        self._needs[self._name].update(array.__dask_layers__())
        return list(dask.core.flatten(array.__dask_keys__()))

    def again(self, arrays: Sequence[da.Array], after: Sequence[Key]) -> list[list[Key]]:
        """The `blocks` of arrays, made anew by copies of their tasks once all of `after` is there.

        Dask's own `bind` copies no task that is an object, such as a slice's or a rechunk's.
        """
        # A scheduler holds back a group of loading tasks only if it waits for few others.
        number = next(self._serials)
        gate = self.call(f"gate-{number}", _nothing, *after)
        blocks = [self.blocks(array) for array in arrays]
        upstream = _Upstream(arrays, blocks)
        new: dict[Key, Key] = {}
        copied, pending = [], list(itertools.chain(*blocks))
        while pending:
            if (key := pending.pop()) in new:
                continue
            if upstream.is_repeatable(key):
                group = key[0] if isinstance(key, tuple) else key_split(key)
                new[key] = self.value(f"again-{number}-{group}", None)
                copied.append(key)
                pending += upstream.reads[key]
            else:
                new[key] = key
                self._needs[self._name].add(upstream.homes[key])
        for key in copied:
            reads = upstream.reads[key]
            task = partial(_evaluate, key, upstream.task(key), reads)
            is_first = all(new[other] == other for other in reads)
            self._tasks[new[key]] = (task, *(new[other] for other in reads), *[gate] * is_first)
        return [[new[key] for key in keys] for keys in blocks]

    def array(self, keys: Sequence[Key], blocks: Blocks, dtype: DType) -> da.Array:
        """An array with these blocks: copies, so that writing to a result changes no value."""
        name = f"graphc-output-{next(self._serials)}-{self._token}"
        places = itertools.product([name], *(range(len(lengths)) for lengths in blocks))
        tasks = {place: (copy.copy, key) for place, key in zip(places, keys)}
        graph = HighLevelGraph(self._layers | {name: tasks}, self._needs | {name: {self._name}})
        return da.Array(graph, name, blocks, dtype)


class _Upstream:
    """The tasks that make the `blocks` of some arrays."""

    def __init__(self, arrays: Sequence[da.Array], blocks: list[list[Key]]) -> None:
        self._layers = {name: layer for x in arrays for name, layer in x.dask.layers.items()}
        self.homes = {key: name for name, layer in self._layers.items() for key in layer}
        self.reads: dict[Key, list[Key]] = {}
        pending = list(itertools.chain(*blocks))
        while pending:
            if (key := pending.pop()) in self.homes and key not in self.reads:
                task = self.task(key)
                # A task that is an object also tells of futures, which are not in the graph.
                reads = getattr(task, "dependencies", ()) if dask.core.istask(task) else ()
                self.reads[key] = list(reads or dask.core.get_dependencies(self.homes, task=task))
                pending += self.reads[key]
        self._readers = Counter(itertools.chain(*self.reads.values()))
        self._count = len(blocks[0])

    def task(self, key: Key) -> Any:
        return self._layers[self.homes[key]][key]

    def is_repeatable(self, key: Key) -> bool:
        """Whether a copy of a task would save memory, and would run as the task does."""
        reads = self.reads[key]
        is_data = not (reads or dask.core.istask(self.task(key)))
        is_shared = self._readers[key] >= self._count
        has_future = any(other == key or other not in self.homes for other in reads)
        ends_shuffle = any(str(other).startswith("shuffle-barrier") for other in reads)
        has_demands = self._layers[self.homes[key]].annotations
        return not (is_data or is_shared or has_future or ends_shuffle or has_demands)


def _nothing(*values: Any) -> None:
    """A task that only waits."""


def _evaluate(key: Key, task: Any, reads: list[Key], *values: Any) -> Any:
    """Runs one task of another graph, on the values of the keys that it reads."""
    return dask.core.get({key: task}, [key], dict(zip(reads, values)))[0]
