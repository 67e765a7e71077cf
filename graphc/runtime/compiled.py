"""A prepared computation on one back end: the long way to run it, and the short one."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeAlias, TypeVar

from graphc import backends
from graphc.ir import Array, Batch, Node, guard
from graphc.ir.devices import to_host
from graphc.runtime import finite
from graphc.runtime.chunks.lengths import most_at_once
from graphc.runtime.prepared import Prepared
from graphc.runtime.sizes import Sizes

T = TypeVar("T")
Shortcut: TypeAlias = Callable[..., Sequence[Array] | None]


class Compiled:
    """Compiles on first use: a batch that is cut never needs the program for the whole."""

    def __init__(self, prepared: Prepared, backend: str) -> None:
        self.prepared = prepared
        self.backend = "numpy" if prepared.constant and backend != "cupy" else backend
        self._executable: backends.Executable | None = None
        self._pure: backends.Executable | None = None

    @property
    def executable(self) -> backends.Executable:
        if self._executable is None:
            self._executable = backends.compile_with(self.backend, self.prepared.lowered)
        return self._executable

    @property
    def most_examples(self) -> int:
        """How many examples may run at once before working memory gets too large."""
        held = self.executable.bytes_per_example
        return most_at_once(held) if held else sys.maxsize

    def run(self, inputs: Sequence[Array], sizes: Sizes, check_finite: bool) -> list[Array]:
        """The outputs for the whole batch."""
        # An executable writes in place, which needs an array, and leaves no time for a check.
        if check_finite or any(v.cell[0] is None for v, _ in self.prepared.lowered.updates):
            return self._guarded(self._run_then_commit)(inputs, sizes, check_finite)
        return self._guarded(self.executable.run)(inputs, sizes)

    def _run_then_commit(self, inputs: Sequence[Array], sizes: Sizes, check: bool) -> list[Array]:
        lowered = self.prepared.lowered
        if self._pure is None and lowered.updates:
            pure = replace(lowered, outputs=tuple(lowered.results), updates=())
            self._pure = backends.compile_with(self.backend, pure)
        results = (self._pure or self.executable).run(inputs, sizes)
        if check and not finite.all_finite(results):
            finite.check(lowered, list(map(to_host, inputs)), sizes)
        self.prepared.commit(results[len(lowered.outputs) :])
        return results[: len(lowered.outputs)]

    def shortcut(self, fed: Sequence[Node]) -> Shortcut | None:
        """The executable's shortcut, as a function of the feeds of `fed` and then the seed."""
        prepared = self.prepared
        call: Shortcut | None = self.executable.shortcut
        counters = {leaf.batch: i for i, leaf in enumerate(prepared.leaves) if leaf.batched}
        if call is None or any(batch not in counters for batch in prepared.batches.members):
            return None
        demands: list[tuple[Batch, int, int]] = [(b, n, n) for b, n, _ in prepared.batches.exact]
        if self.executable.bytes_per_example:
            demands += [(batch, 1, self.most_examples) for batch in prepared.batches.members]
        if demands:
            call = _within(call, [(counters[batch], low, high) for batch, low, high in demands])

        given = set(fed)
        defaults = prepared.defaults([leaf for leaf in prepared.leaves if leaf not in given])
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
