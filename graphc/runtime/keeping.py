"""Keeps the programs that `run` makes, for as long as their nodes live."""

from __future__ import annotations

import functools
import gc
import itertools
import weakref
from collections.abc import Mapping
from typing import Any

from graphc.backends import preference
from graphc.ir import Node, Placeholder, Variable, memo_of, topological
from graphc.runtime.forms import Fetches, signature
from graphc.runtime.request import Feeds, Request, Updates, as_feeds, next_array
from graphc.runtime.runner import Runner

_NEXT = "next"
"""In a Variable's memo: the Placeholder that feeds it a next value."""

_COLLECT_BYTES = 64 << 20
_NODE = itertools.repeat(Node)


class _Kept:
    """A runner with what it was made from.

    The youngest of its nodes owns it, so that a long-lived node that is fetched beside short-lived
    ones keeps none of them alive. For the same reason the index holds only hashes of the keys.
    """

    __slots__ = ("__weakref__", "key", "runner")

    def __init__(self, key: tuple[Any, ...], runner: Runner, updates: Updates) -> None:
        self.key, self.runner = key, runner
        form = runner.request.form
        values: list[Any] = [x for v, x in updates.items() if x is not memo_of(v).get(_NEXT)]
        if nodes := [*form.outputs, *form.unconnected, *updates, *values]:
            memo_of(max(nodes, key=lambda node: node.serial))[self] = None
            _index[hash(key)] = weakref.ref(self, functools.partial(_index.pop, hash(key)))
            _pressure.add([*form.outputs, *runner.request.updates.values()])


class _Pressure:
    """A node and its program refer to each other, so only the cycle collector frees them.

    Python starts it by the number of objects, which says nothing of the arrays behind them.
    """

    def __init__(self) -> None:
        self._nbytes, self._newest = 0, -1

    def add(self, roots: list[Node]) -> None:
        """Collects if the graphs before this one were large, and counts this one's new nodes."""
        if self._nbytes > _COLLECT_BYTES and gc.isenabled():
            self._nbytes = 0
            gc.collect()
        new = [node for node in topological(roots) if node.serial > self._newest]
        self._nbytes += sum(node.size * node.dtype.itemsize for node in new)
        self._newest = max((node.serial for node in new), default=self._newest)


_index: dict[int, weakref.ref[_Kept]] = {}
_pressure = _Pressure()


def runner_for(fetches: Fetches, updates: Updates | None, backend: str | None) -> Runner:
    """The runner of an earlier call with the same nodes, or else a new one."""
    form = fetches if isinstance(fetches, Node) else signature(fetches)
    try:
        choice = (preference(),) if backend is None else backend
        key = (form, choice) if updates is None else (form, choice, *updates, *updates.values())
        reference = _index.get(hash(key))
    except (TypeError, AttributeError):  # An argument is wrong, and these will say which.
        return Runner(Request(form, updates), backend)
    kept = None if reference is None else reference()
    if kept is None or kept.key != key:
        kept = _Kept(key, Runner(Request(form, updates), backend), updates or {})
    return kept.runner


def arrays_as_feeds(updates: Updates, feeds: Feeds | None) -> tuple[Updates, Feeds | None]:
    """Feeds the next values that are numbers or arrays, so that one program serves them all."""
    if not isinstance(updates, Mapping) or all(map(isinstance, updates.values(), _NODE)):
        return updates, feeds
    updates, feeds = dict(updates), as_feeds(feeds)
    for variable, value in updates.items():
        if isinstance(variable, Variable) and not isinstance(value, Node):
            memo = memo_of(variable)
            if _NEXT not in memo:
                memo[_NEXT] = Placeholder(variable.shape, dtype=variable.dtype)
            updates[variable], feeds[memo[_NEXT]] = memo[_NEXT], next_array(variable, value)
    return updates, feeds
