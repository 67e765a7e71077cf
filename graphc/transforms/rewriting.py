"""Tables of small named rewrites."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple, TypeAlias, TypeVar

from graphc.ir import Node, Op, building, converge, topological, with_inputs

Rewrite: TypeAlias = Callable[..., Node | None]
"""Takes a node and its table's context, if any. Gives a node of the same value, or None."""

Key: TypeAlias = type[Op] | str
"""A class of ops, or the name of an elementwise function."""

Kind: TypeAlias = tuple[type[Op], str | None]

_R = TypeVar("_R", bound=Rewrite)


class _Row(NamedTuple):
    keys: Sequence[Key]
    rewrite: Rewrite
    reading: Sequence[Key]


class Rewrites:
    """Rewrites, filed by the operation that they start from, and tried in the order written.

    `Rewrites(a, b)` starts with the rewrites that the tables `a` and `b` have.
    """

    def __init__(self, *tables: Rewrites) -> None:
        self._rows: list[_Row] = [row for table in tables for row in table._rows]
        self._filed: dict[tuple[Kind, frozenset[Kind]], list[Rewrite]] = {}

    def __iter__(self) -> Iterator[Rewrite]:
        return (row.rewrite for row in self._rows)

    def on(self, *keys: Key, reading: Sequence[Key] = ()) -> Callable[[_R], _R]:
        """Files a rewrite under some ops. With `reading`, an input has to be one of those."""

        def file(rewrite: _R) -> _R:
            self._rows.append(_Row(keys, rewrite, reading))
            self._filed.clear()
            return rewrite

        return file

    def candidates(self, own: Iterable[Kind], read: Iterable[Kind]) -> list[Rewrite]:
        """The rewrites for a node of one of the kinds `own`, with inputs of the kinds `read`."""
        ours, theirs = ({k for op, name in x for k in (*op.__mro__, name)} for x in (own, read))
        return [
            rewrite
            for keys, rewrite, reading in self._rows
            if not ours.isdisjoint(keys) and not (reading and theirs.isdisjoint(reading))
        ]

    def first(self, node: Node, *context: object) -> Node | None:
        """The result of the first rewrite that applies. New nodes get `node`'s provenance."""
        own, *read = kinds((node, *node.inputs))
        key = own, frozenset(read)
        if key not in self._filed:
            self._filed[key] = self.candidates([own], read)
        if rewrites := self._filed[key]:
            with building(node.provenance):
                for rewrite in rewrites:
                    result = rewrite(node, *context)
                    if result is not None and result is not node:
                        return result
        return None

    def apply(self, roots: Sequence[Node], *context: object) -> list[Node]:
        """Rewrites a graph from the leaves up, and what the rewrites build, until none applies."""
        present = set(kinds(topological(roots)))
        if not self.candidates(present, present):
            return list(roots)
        done: dict[Node, Node] = {}

        def step(node: Node) -> Node:
            current = with_inputs(node, [done[child] for child in node.inputs])
            replacement = self.first(current, *context)
            if replacement is not None:
                return replacement
            done[current] = current
            return current

        return converge(roots, step, done)


def kinds(nodes: Iterable[Node]) -> list[Kind]:
    """For each node, all that its rewrites are looked up by."""
    return [(type(node.op), getattr(node.op, "function", None)) for node in nodes]
