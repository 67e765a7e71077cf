"""A prepared computation on one back end: the long way to run it, and the short one."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, TypeAlias, TypeVar

from graphc import backends
from graphc.ir import Array, Batch, Node
from graphc.runtime import guard
from graphc.runtime.prepared import Prepared
from graphc.runtime.sizes import Sizes

T = TypeVar("T")
Shortcut: TypeAlias = Callable[..., Sequence[Array] | None]

CHUNK_BYTES = 16 << 20
"""What the examples of one chunk should take: enough to hide the cost of a call."""

# Chunks repeat work for a graph with several passes, so a minibatch may take far more than that.
_MINIBATCH_EXAMPLES = 1 << 16
_MINIBATCH_BYTES = 2 << 30


class Compiled:
    """Compiles on first use: a batch that is cut never needs the program for the whole."""

    def __init__(self, prepared: Prepared, backend: str) -> None:
        self.prepared = prepared
        self.backend = "numpy" if prepared.constant and backend != "cupy" else backend

    @cached_property
    def executable(self) -> backends.Executable:
        return backends.compile_with(self.backend, self.prepared.lowered)

    @cached_property
    def most_examples(self) -> int | None:
        """How many examples may run at once before working memory gets too large."""
        each = self.executable.bytes_per_example
        if not each:
            return None
        return max(1, CHUNK_BYTES // each, min(_MINIBATCH_EXAMPLES, _MINIBATCH_BYTES // each))

    def run(self, inputs: Sequence[Array], sizes: Sizes) -> list[Array]:
        """The outputs for the whole batch."""
        return self._guarded(self.executable.run)(inputs, sizes)

    def shortcut(self, fed: Sequence[Node]) -> Shortcut | None:
        """The executable's shortcut, as a function of the feeds of `fed` and then the seed."""
        prepared, call = self.prepared, self.executable.shortcut
        counters = {leaf.batch: i for i, leaf in enumerate(prepared.leaves) if leaf.batched}
        if call is None or any(batch not in counters for batch in prepared.batches.members):
            return None
        demands: list[tuple[Batch, int, int]] = [(b, n, n) for b, n, _ in prepared.batches.exact]
        if self.most_examples:
            demands += [(batch, 1, self.most_examples) for batch in prepared.batches.members]
        if demands:
            call = _within(call, [(counters[batch], low, high) for batch, low, high in demands])

        defaults = prepared.defaults([leaf for leaf in prepared.leaves if leaf not in set(fed)])
        positions = {leaf: i for i, leaf in enumerate([*defaults, *fed])}
        order = [positions[leaf] for leaf in prepared.leaves] + [len(positions)] * prepared.draws
        if defaults or order != list(range(len(fed) + prepared.draws)):
            call = _reordered(call, tuple(defaults.values()), order)
        return self._guarded(call)

    def _guarded(self, function: Callable[..., T]) -> Callable[..., T]:
        if self.prepared.lowered.updates:
            return guard.writing(function)
        return guard.reading(function) if self.prepared.variables else function


def _within(call: Shortcut, bounds: list[tuple[int, int, int]]) -> Shortcut:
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
