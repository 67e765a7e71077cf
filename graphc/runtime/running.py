"""`run`, and the programs that it keeps."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Iterable, Mapping
from typing import Any

from graphc.backends import preference
from graphc.ir import Node
from graphc.runtime.chunks.sources import Stream
from graphc.runtime.forms import Fetches, signature
from graphc.runtime.request import Feeds, Request, Updates
from graphc.runtime.runner import Runner, Settings
from graphc.runtime.sizes import Count


class _Kept:
    """A runner with what it was made from.

    The youngest of its nodes owns it, so that a long-lived node that is fetched beside short-lived
    ones keeps none of them alive. For the same reason the index holds only hashes of the keys.
    """

    __slots__ = ("__weakref__", "key", "runner")

    def __init__(self, key: tuple[Any, ...], runner: Runner, updates: Updates) -> None:
        self.key, self.runner = key, runner
        form, made = runner.request.form, runner.request.updates
        values = (x if isinstance(x, Node) else made[variable] for variable, x in updates.items())
        if nodes := [*form.outputs, *form.unconnected, *updates, *values]:
            owner = max(nodes, key=lambda node: node.serial)
            owner.memo = owner.memo or {}
            owner.memo[self] = None
            _index[hash(key)] = weakref.ref(self, functools.partial(_index.pop, hash(key)))


_index: dict[int, weakref.ref[_Kept]] = {}


def runner_for(fetches: Fetches, updates: Updates | None, backend: str | None) -> Runner:
    """The runner of an earlier call with the same nodes, or else a new one."""
    form = fetches if isinstance(fetches, Node) else signature(fetches)
    try:
        choice = (preference(),) if backend is None else backend
        key = (form, choice) if updates is None else (form, choice, *updates, *updates.values())
        reference = _index.get(hash(key))
    except (TypeError, AttributeError):  # A next value is an array, or an argument is wrong.
        return Runner(Request(form, updates), backend)
    kept = None if reference is None else reference()
    if kept is None or kept.key != key:
        kept = _Kept(key, Runner(Request(form, updates), backend), updates or {})
    return kept.runner


def run(
    fetches: Fetches,
    feeds: Feeds | None = None,
    *,
    updates: Updates | None = None,
    backend: str | None = None,
    seed: int | None = None,
    n: Count = None,
    batch_size: int | None = None,
    out: Mapping[Node, Any] | None = None,
    progress: bool | None = None,
    check_finite: bool = False,
) -> Any:
    """The values of `fetches`, a node or any nesting of lists, tuples and dicts, in the same form.

    The first call compiles; the program is kept for as long as the nodes live.

    Args:
        feeds: Arrays by Placeholder or name. A Variable may be fed too, for this run alone.
        updates: The next value of each Variable. All see the old values; an error changes none.
        backend: "native", "numpy" or "cupy".
        seed: Fixes this run's random draws.
        n: The number of examples where no feed gives it; a dict for named batches.
        batch_size: Reads the feeds this many examples at a time. The result is the whole batch's.
        out: Arrays, on disk perhaps, that batched results are written into and returned as.
        progress: Shows a bar. By default it does on a terminal, after a second of chunks.
        check_finite: Raises NonFiniteError at the first node that makes a NaN or an infinity.
    """
    runner = runner_for(fetches, updates, backend)
    if n is None and batch_size is None and out is None and progress is None and not check_finite:
        return runner.quickly({} if feeds is None else feeds, seed)
    return runner.run(feeds, Settings(seed, n, batch_size, out, progress, check_finite))


def run_chunks(
    fetches: Fetches,
    chunks: Iterable[Feeds],
    feeds: Feeds | None = None,
    *,
    updates: Updates | None = None,
    backend: str | None = None,
    seed: int | None = None,
    n: Count = None,
    out: Mapping[Node, Any] | None = None,
    progress: bool | None = None,
    check_finite: bool = False,
) -> Any:
    """As `run`, on an iterable of feed dicts that are taken as one long batch.

    `feeds` has what is not in the chunks. A graph that uses a batch statistic reads the chunks
    several times, and so cannot take a generator.
    """
    runner = runner_for(fetches, updates, backend)
    settings = Settings(seed, n, None, out, progress, check_finite)
    return runner.run_stream(Stream(chunks, runner.request), feeds, settings)
