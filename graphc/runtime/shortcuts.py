"""The short way to run: the user's arrays go straight to a back end, which checks them itself."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from graphc.ir import Array, Node
from graphc.runtime.forms import Rebuild
from graphc.runtime.prepared import Prepared

Shortcut: TypeAlias = Callable[..., Sequence[Array] | None]
"""Gives the outputs, or None if the arrays need the long way."""


def shortcut(prepared: Prepared, fed: Sequence[Node]) -> Shortcut | None:
    """The executable's shortcut, as a function of the feeds of `fed` and then the seed."""
    call: Shortcut | None = prepared.executable(prepared.lowered).shortcut
    batches = prepared.batches
    counters = {leaf.batch: i for i, leaf in enumerate(prepared.leaves) if leaf.batched}
    if call is None or any(batch not in counters for batch in batches.members):
        return None
    bounds = {(counters[batch], size, size) for batch, size, _ in batches.exact}
    if prepared.most_examples < sys.maxsize:
        bounds |= {(counters[batch], 1, prepared.most_examples) for batch in batches.members}
    if bounds:
        call = _within(call, bounds)

    given = set(fed)
    defaults = {leaf: prepared.default(leaf) for leaf in prepared.leaves if leaf not in given}
    positions = {leaf: i for i, leaf in enumerate([*defaults, *fed])}
    order = [positions[leaf] for leaf in prepared.leaves] + [len(positions)] * prepared.draws
    if defaults or order != list(range(len(fed) + prepared.draws)):
        call = _reordered(call, tuple(defaults.values()), order)
    return prepared.guarded(call)


def in_front(
    prepared: Prepared, fed: Sequence[Node], rebuild: Rebuild, otherwise: Callable[..., Any]
) -> Callable[..., Any]:
    """`otherwise`, but that a call with just the feeds of `fed` first tries the shortcut."""
    if prepared.draws or (short := shortcut(prepared, fed)) is None:
        return otherwise
    executable, count = prepared.executable(prepared.lowered), len(fed)
    if short is executable.shortcut and executable.front is not None:
        return executable.front(rebuild, otherwise)

    def call(*arrays: Any, **options: Any) -> Any:
        if len(arrays) == count and not options:
            outputs = short(*arrays)
            if outputs is not None:
                return rebuild(outputs)
        return otherwise(*arrays, **options)

    return call


def _within(call: Shortcut, bounds: set[tuple[int, int, int]]) -> Shortcut:
    def bounded(*arrays: Any) -> Sequence[Array] | None:
        for position, low, high in bounds:
            shape = getattr(arrays[position], "shape", None)
            if not (shape and low <= shape[0] <= high):
                return None
        return call(*arrays)

    return bounded


def _reordered(call: Shortcut, defaults: tuple[Array, ...], order: list[int]) -> Shortcut:
    def reordered(*arrays: Any) -> Sequence[Array] | None:
        return call(*map((defaults + arrays).__getitem__, order))

    return reordered
