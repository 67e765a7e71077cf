"""Runs one request: picks the back end, and then the shortcut, the whole batch or chunks."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from graphc import backends
from graphc.errors import BackendError, FeedError
from graphc.ir import Array, Batch, Node, Variable, guard, label
from graphc.ir.devices import on_device
from graphc.ops.seeding import run_seed
from graphc.runtime import arrays
from graphc.runtime.chunks.driver import Driver
from graphc.runtime.chunks.lengths import CHUNK_BYTES, example_bytes
from graphc.runtime.chunks.outputs import check_apart, check_targets, deliver
from graphc.runtime.chunks.plan import Plan
from graphc.runtime.chunks.sources import Stream
from graphc.runtime.compiled import Compiled, Shortcut
from graphc.runtime.prepared import Prepared
from graphc.runtime.request import Feeds, Request
from graphc.runtime.sizes import Count, Sizes, as_count

# A caller that feeds something new each time must not fill a program with shortcuts.
_MAX_SHORTCUTS = 16
_NO_SHORTCUT = (None, False, "")


class Settings(NamedTuple):
    """The keywords of one run."""

    seed: int | None = None
    n: Count = None
    batch_size: int | None = None
    out: Mapping[Node, Any] | None = None
    progress: bool | None = None
    check_finite: bool = False


class Runner:
    """Keeps every form of the program that a run has needed."""

    def __init__(self, request: Request, backend: str | None) -> None:
        self.request = request
        self.requested = backend
        self.backend = backends.choose(backend)
        self._rebuild = request.form.rebuild
        self._prepared: dict[frozenset[Node], Prepared] = {}
        self._compiled: dict[tuple[Prepared, str], Compiled] = {}
        self._plans: dict[tuple[Prepared, str, tuple[Batch, ...]], Plan] = {}
        self._shortcuts: dict[tuple[Any, ...], tuple[Shortcut | None, bool, str]] = {}

    def compiled(self, feeds: Mapping[Node, Any]) -> Compiled:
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
        if variables not in self._prepared:
            self._prepared[variables] = Prepared(self.request.computation(variables))
        key = self._prepared[variables], backend
        if key not in self._compiled:
            self._compiled[key] = Compiled(*key)
        return self._compiled[key]

    def plan(self, compiled: Compiled, uncounted: tuple[Batch, ...] = ()) -> Plan:
        """The same form in stages."""
        key = compiled.prepared, compiled.backend, uncounted
        if key not in self._plans:
            self._plans[key] = Plan(*key)
        return self._plans[key]

    def quickly(self, feeds: Feeds, seed: int | None = None) -> Any:
        """Runs by the shortcut that an earlier run with these keys left, if that will do."""
        if type(feeds) is dict:
            shortcut, draws, _ = self._shortcuts.get(tuple(feeds), _NO_SHORTCUT)
            if shortcut is not None:
                if draws:
                    seed = run_seed(seed)
                    outputs = shortcut(*feeds.values(), np.array(seed, np.uint64))
                else:
                    outputs = shortcut(*feeds.values()) if seed is None else None
                if outputs is not None:
                    return self._rebuild(outputs)
        return self.run(feeds, Settings(seed))

    def run(self, feeds: Feeds | None, settings: Settings) -> Any:
        """Checks everything, and runs."""
        fed = self.request.by_node(feeds)
        compiled = self.compiled(fed)
        prepared = compiled.prepared
        values, sizes = prepared.bind(fed, settings.n)
        prepared.check_variables(compiled.backend)
        if _is_cut(compiled, values, sizes, settings):
            return self._in_chunks(self.plan(compiled), values, sizes, settings)
        outputs = compiled.run(prepared.inputs(values, settings.seed), sizes, settings.check_finite)
        known = self._shortcuts.get(tuple(feeds or ()), _NO_SHORTCUT)
        if type(feeds) is dict and known[2] != compiled.backend and not settings.check_finite:
            if len(self._shortcuts) >= _MAX_SHORTCUTS:
                self._shortcuts.clear()
            shortcut = compiled.shortcut(list(fed))
            self._shortcuts[tuple(feeds)] = shortcut, prepared.draws, compiled.backend
        return self._result(outputs)

    def run_stream(self, stream: Stream, feeds: Feeds | None, settings: Settings) -> Any:
        """Runs on the chunks of `stream`, and on `feeds` beside them."""
        fed = self.request.by_node(feeds)
        for leaf in fed.keys() & stream.first.keys():
            raise FeedError(f"{label(leaf)} is given both in feeds and in the chunks", leaf.source)
        if stream.is_empty:
            given = {leaf.batch for leaf in fed}
            empty = (x for x in self.request.leaves if x.batched and x.batch not in given)
            return self.run({x: np.empty((0, *x.shape), x.dtype) for x in empty} | fed, settings)
        compiled = self.compiled(fed | stream.first)
        streamed = [leaf for leaf in stream.first if leaf.batched]
        if not streamed:
            raise FeedError("The chunks feed no batched Placeholder: build it with batched=True")
        values, sizes = compiled.prepared.bind(fed | stream.shared, settings.n, streamed)
        compiled.prepared.check_variables(compiled.backend)
        if settings.out is not None:
            check_targets(settings.out, self.request.form.outputs, sizes)  # Their lengths count.
        members = compiled.prepared.batches.members
        if stream.in_memory:  # It costs little to refuse a bad chunk before any work is done.
            stream.count(compiled.prepared, sizes, settings.out or {})
        plan = self.plan(compiled, tuple(batch for batch in members if batch not in sizes))
        return self._in_chunks(plan, values, sizes, settings, stream)

    def _in_chunks(
        self,
        plan: Plan,
        values: dict[Node, Any],
        sizes: Sizes,
        settings: Settings,
        stream: Stream | None = None,
    ) -> Any:
        prepared, fetched = plan.prepared, self.request.form.outputs
        targets = check_targets({} if settings.out is None else settings.out, fetched, sizes)
        check_apart(targets, values, "the feed of")
        check_apart(targets, {x: x.cell[0] for x in prepared.variables}, "the Variable")
        places = {root: targets[x] for x, root in zip(fetched, plan.roots) if x in targets}
        device = any(map(on_device, (values | (stream.first if stream else {})).values()))
        with guard.lock if prepared.lowered.updates else contextlib.nullcontext():
            known = prepared.snapshot(values, settings.seed)
            options = settings.batch_size, settings.progress, settings.check_finite
            roots = Driver(plan, known, sizes, stream, targets, places, *options).run()
            outputs = deliver(fetched, roots, targets, device)
            prepared.commit(roots[len(fetched) :])
        return self._result(outputs)

    def _result(self, outputs: Sequence[Array]) -> Any:
        return self._rebuild(
            [x[()] if type(x) is np.ndarray and not x.ndim else x for x in outputs]
        )


def _is_cut(
    compiled: Compiled, values: Mapping[Node, Any], sizes: Sizes, settings: Settings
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
    return longest > compiled.most_examples
