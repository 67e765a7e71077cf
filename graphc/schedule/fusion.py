"""Merges the kernels of a phase, in one pass.

A kernel joins the last of those that it reads from, if it reads only the element that has just
been computed there. Failing that, it joins an independent one that runs over the same data.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from graphc.ir import Node
from graphc.schedule.affine import BATCH_AXIS
from graphc.schedule.draft import Draft, Element
from graphc.schedule.plan import Step

_MOST_TERMS = 200
_MOST_STORES = 24
_MOST_SCALAR_STORES = 200  # Without loops, addresses take no registers.
# Up to this many points, a call costs more than the loop, so kernels merge with no data in common.
_FEW_POINTS = 64
_FIRST_LEVEL = -(1 << 62)


class _Match(NamedTuple):
    axes: dict[int, int]
    known: dict[int, int]
    is_outer: bool


class Fusion:
    """Collects the steps of one phase. Their ranks give an order in which they can run."""

    def __init__(self) -> None:
        self._ranks: dict[Step, tuple[int, int]] = {}
        self._writers: dict[Node, list[Step]] = {}
        self._last_over: dict[tuple[object, ...], Draft] = {}

    def steps(self) -> list[Step]:
        """The steps, each after those that it reads from."""
        return sorted(self._ranks, key=self._ranks.__getitem__)

    def add(
        self, step: Step, reads: Iterable[Node], writes: Iterable[Node], after: Sequence[Step] = ()
    ) -> Step:
        """Adds a step, and gives the one that does its work now."""
        needs = [*after, *(writer for x in set(reads) for writer in self._writers.get(x, ()))]
        last = max(needs, key=self._ranks.__getitem__, default=None)
        host = self._merge(step, last) if isinstance(step, Draft) and not step.is_closed else None
        if host is None:
            host = step
            level = _FIRST_LEVEL if last is None else self._ranks[last][0] + 1
            if not _is_small(step):  # Small work goes first, so as not to come between large.
                level = max(level, 0)
            self._ranks[step] = (level, len(self._ranks))
            if isinstance(step, Draft) and not (step.is_closed or step.is_product):
                self._last_over[_extent(step)] = step
        for node in writes:
            self._writers.setdefault(node, []).append(host)
        return host

    def _merge(self, draft: Draft, last: Step | None) -> Step | None:
        if draft.is_product:
            return None
        if isinstance(last, Draft) and _has_room(last, draft):
            reads = [x for x in draft.reads if last in self._writers.get(x.node, ())]
            match = _follow(last, draft, reads)
            if match is not None and _can_share_loops(last, draft, match):
                last.absorb(draft, *match)
                return last
        peer = self._last_over.get(_extent(draft))
        if peer is None or (last is not None and self._ranks[peer] <= self._ranks[last]):
            return None
        match = _Match(dict(zip(draft.axes, peer.axes)), {}, False)
        if (
            _has_room(peer, draft)
            and _is_akin(peer, draft)
            and _can_share_loops(peer, draft, match)
        ):
            peer.absorb(draft, *match)
            return peer
        return None


def _extent(draft: Draft) -> tuple[object, ...]:
    return tuple((axis.size, axis.batched) for axis in draft.axes.values())


def _has_room(host: Draft, draft: Draft) -> bool:
    terms, stores = len(host.terms) + len(draft.terms), len(host.stores) + len(draft.stores)
    most_stores = _MOST_STORES if host.axes else _MOST_SCALAR_STORES
    return not host.is_closed and terms <= _MOST_TERMS and stores <= most_stores


def _follow(host: Draft, draft: Draft, reads: Sequence[Element]) -> _Match | None:
    """How `draft`'s axes lie on `host`'s, if each of `reads` is what `host` has just computed."""
    axes: dict[int, int] = {}
    known: dict[int, int] = {}
    places = set()
    for node, at, term in reads:
        load = draft.terms[term]
        if node not in host.results or load.op != "load" or load.args:
            return None
        result, is_outer = host.results[node]
        pairs = zip(at, result.at) if node.batched else zip(at[1:], result.at[1:])
        for ours, theirs in pairs:
            if ours.axis is None or theirs.axis is None:
                if ours != theirs or ours.factors:
                    return None
            elif axes.setdefault(ours.axis, theirs.axis) != theirs.axis:
                return None
        known[term] = result.term
        places.add(is_outer)
    return _Match(axes, known, places.pop()) if len(places) == 1 else None


def _can_share_loops(host: Draft, draft: Draft, match: _Match) -> bool:
    axes = match.axes
    available = host.axes_of("parallel") if match.is_outer else set(host.axes)
    if set(axes) != set(draft.axes) or sorted(axes.values()) != sorted(available):
        return False
    for ours, theirs in axes.items():
        is_batch = ours == BATCH_AXIS
        if is_batch != (theirs == BATCH_AXIS) or draft.axes[ours].size != host.axes[theirs].size:
            return False
    if not draft.reduces:
        return True
    if match.is_outer:
        return False
    reduced = {axes[number] for number in draft.axes_of("reduced")}
    is_alike = reduced == host.axes_of("reduced") and host.parts is draft.parts
    return is_alike or not host.reduces


def _is_small(step: Step) -> bool:
    return isinstance(step, Draft) and math.prod(x.size for x in step.axes.values()) <= _FEW_POINTS


def _is_akin(host: Draft, draft: Draft) -> bool:
    """Whether two independent kernels gain from one loop."""
    if _is_small(draft):
        return True
    theirs = {reference for reference in host.references if reference.buffer is not None}
    return any(x in theirs and any(c.factors for c in x.at[1:]) for x in draft.references)
