"""Tables of small named rewrites."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias, TypeVar

from graphc.ir import Node, Op, building, converge, with_inputs

Rewrite: TypeAlias = Callable[..., Node | None]
"""Takes a node and its table's context, if any. Gives a node of the same value, or None."""

_R = TypeVar("_R", bound=Rewrite)


class Rewrites:
    """Rewrites, filed by the operation that they start from, and tried in the order written.

    `Rewrites(a, b)` starts with the rewrites that the tables `a` and `b` have.
    """

    def __init__(self, *tables: Rewrites) -> None:
        self._rows: list[tuple[set[object], Rewrite]] = [r for t in tables for r in t._rows]
        self._filed: dict[object, list[Rewrite]] = {}

    def __iter__(self) -> Iterator[Rewrite]:
        return (rewrite for _, rewrite in self._rows)

    def on(self, *keys: type[Op] | str) -> Callable[[_R], _R]:
        """Files a rewrite under classes of ops, or under names of elementwise functions."""

        def file(rewrite: _R) -> _R:
            self._rows.append((set(keys), rewrite))
            self._filed.clear()
            return rewrite

        return file

    def first(self, node: Node, *context: object) -> Node | None:
        """The result of the first rewrite that applies. New nodes get `node`'s provenance."""
        if candidates := self._candidates(node.op):
            with building(node.provenance):
                for rewrite in candidates:
                    result = rewrite(node, *context)
                    if result is not None and result is not node:
                        return result
        return None

    def apply(self, roots: Sequence[Node], *context: object) -> list[Node]:
        """Rewrites a graph from the leaves up, and what the rewrites build, until none applies."""
        done: dict[Node, Node] = {}

        def step(node: Node) -> Node:
            current = with_inputs(node, [done[child] for child in node.inputs])
            replacement = self.first(current, *context)
            if replacement is not None:
                return replacement
            done[current] = current
            return current

        return converge(roots, step, done)

    def _candidates(self, op: Op) -> list[Rewrite]:
        key = (type(op), getattr(op, "function", None))
        if key not in self._filed:
            names = {*type(op).__mro__, key[1]}
            self._filed[key] = [rewrite for keys, rewrite in self._rows if keys & names]
        return self._filed[key]
