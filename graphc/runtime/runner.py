"""Runs one request: picks the back end, and then the shortcut, the whole batch or stages."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from graphc import backends
from graphc.errors import BackendError, FeedError
from graphc.ir import Array, Node, Variable, label
from graphc.ir.devices import explain_if_on_device, on_device
from graphc.ops.seeding import run_seed
from graphc.runtime import arrays
from graphc.runtime.chunks.driver import Driver
from graphc.runtime.chunks.lengths import CHUNK_BYTES, example_bytes
from graphc.runtime.chunks.stream import Stream
from graphc.runtime.prepared import Prepared
from graphc.runtime.request import Feeds, Request, Settings
from graphc.runtime.shortcuts import Shortcut, shortcut
from graphc.runtime.sizes import Sizes, as_count

# A caller that feeds something new each time must not fill a program with shortcuts.
_MAX_SHORTCUTS = 16
_NO_SHORTCUT = (None, None)


def _minding_device_memory(run: Callable[..., Any]) -> Callable[..., Any]:
    """Converted feeds and joined results take a GPU's memory too, outside the back end."""

    @functools.wraps(run)
    def minding(*arguments: Any) -> Any:
        try:
            return run(*arguments)
        except MemoryError as error:
            explain_if_on_device(error)
            raise

    return minding


class Runner:
    """Keeps every form of the program that a run has needed."""

    def __init__(self, request: Request, backend: str | None) -> None:
        self.request = request
        self.requested = backend
        self.backend = backends.choose(backend)
        self._rebuild = request.form.rebuild
        self._prepared: dict[tuple[frozenset[Node], str], Prepared] = {}
        self._shortcuts: dict[tuple[Any, ...], tuple[Shortcut | None, Any]] = {}
        """By the keys of a feed dict, and with the form that each is of."""

    def prepare(self, feeds: Mapping[Node, Any]) -> Prepared:
        """The form of the program that suits these feeds."""
        backend, leaves = self.backend, self.request.leaves
        device = next((x for x in feeds if x in leaves and on_device(feeds[x])), None)
        if device is not None and backend != "cupy":
            if self.requested is not None:
                raise BackendError(
                    f"{label(device)} was fed a CuPy array, which the {backend!r} back end cannot "
                    "take: leave the back end out, or feed array.get()"
                )
            backend = backends.choose("cupy")
        variables = frozenset(x for x in feeds if isinstance(x, Variable) and x in leaves)
        key = variables, backend
        if key not in self._prepared:
            self._prepared[key] = Prepared(self.request.computation(variables), backend)
        return self._prepared[key]

    def quickly(self, feeds: Feeds, seed: int | None = None) -> Any:
        """Runs by the shortcut that an earlier run with these keys left, if that will do."""
        if type(feeds) is dict:
            call, prepared = self._shortcuts.get(tuple(feeds), _NO_SHORTCUT)
            if call is not None:
                if prepared.draws:
                    seed = run_seed(seed)
                    outputs = call(*feeds.values(), np.array(seed, np.uint64))
                else:
                    outputs = call(*feeds.values()) if seed is None else None
                if outputs is not None:
                    return self._rebuild(outputs)
        return self.run(feeds, Settings(seed))

    @_minding_device_memory
    def run(self, feeds: Feeds | None, settings: Settings) -> Any:
        """Checks everything, and runs."""
        fed = self.request.by_node(feeds)
        prepared = self.prepare(fed)
        values, sizes = prepared.bind(fed, settings.n)
        lowered, check = prepared.lowered, settings.check_finite
        is_cut = _is_cut(prepared, values, sizes, settings)
        # An executable writes in place, which needs an array, and leaves no time for a check.
        if is_cut or any(check or variable.cell[0] is None for variable, _ in lowered.updates):
            driver = Driver(prepared, self.request.form.outputs, values, sizes, settings)
            return self._result(driver.run(is_cut))
        prepared.executable(lowered)  # No other thread should wait for it to compile.
        inputs = prepared.inputs(values, settings.seed)
        outputs = prepared.guarded(prepared.compute)(lowered, inputs, sizes, check)
        if type(feeds) is dict and self._shortcuts.get(tuple(feeds), _NO_SHORTCUT)[1] != prepared:
            if len(self._shortcuts) >= _MAX_SHORTCUTS:
                self._shortcuts.clear()
            self._shortcuts[tuple(feeds)] = shortcut(prepared, list(fed)), prepared
        return self._result(outputs)

    @_minding_device_memory
    def run_stream(self, chunks: Iterable[Feeds], feeds: Feeds | None, settings: Settings) -> Any:
        """Runs on the chunks, and on `feeds` beside them."""
        stream, fed = Stream(chunks, self.request), self.request.by_node(feeds)
        if stream.is_empty:
            given = {leaf.batch for leaf in fed}
            empty = (x for x in self.request.leaves if x.batched and x.batch not in given)
            return self.run({x: np.empty((0, *x.shape), x.dtype) for x in empty} | fed, settings)
        for leaf in fed.keys() & stream.first.keys():
            raise FeedError(f"{label(leaf)} is given both in feeds and in the chunks", leaf.source)
        if not stream.batched:
            raise FeedError("The chunks feed no batched Placeholder: build it with batched=True")
        prepared = self.prepare(fed | stream.first)
        values, sizes = prepared.bind(fed | stream.shared, settings.n, stream.batched)
        driver = Driver(prepared, self.request.form.outputs, values, sizes, settings, stream)
        return self._result(driver.run(in_chunks=True))

    def _result(self, outputs: Sequence[Array]) -> Any:
        return self._rebuild(
            [x[()] if type(x) is np.ndarray and not x.ndim else x for x in outputs]
        )


def _is_cut(
    prepared: Prepared, values: Mapping[Node, Any], sizes: Sizes, settings: Settings
) -> bool:
    """Whether chunks were asked for, or the whole batch would take too much memory."""
    longest = max(sizes.values(), default=0)
    if settings.batch_size is not None and as_count(settings.batch_size, "batch_size", 1) < longest:
        return True
    if settings.out is not None or (settings.progress and longest):
        return True
    if settings.batch_size is not None:
        return False
    copied = (x for x, value in values.items() if x.batched and not arrays.is_ready(x, value))
    if sum(sizes[x.batch or True] * example_bytes([x]) for x in copied) > CHUNK_BYTES:
        return True
    return longest > prepared.most_examples
