"""Rounds of the rewrites that need to know what reads each node."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from functools import cached_property

from graphc.ir import Computation, Node, consumers, topological
from graphc.transforms.forms import may_raise
from graphc.transforms.lower.lowering import normalize
from graphc.transforms.rewriting import Rewrites, kinds

_MOST_ROUNDS = 8
"""Each round may open the way for more rewrites. A limit keeps the time linear."""


class Readers:
    """Which nodes read each node of a graph. A root has one more reader, outside."""

    def __init__(self, order: Iterable[Node], roots: Iterable[Node]) -> None:
        self._readers = consumers(order)
        self._roots = Counter(roots)
        self.live: set[Node] = set()
        """During a round: what is still read by the nodes that have had their turn."""

    def of(self, node: Node) -> list[Node]:
        """The readers within the graph, once for each use."""
        return self._readers.get(node, [])

    def once(self, node: Node) -> bool:
        """Whether there is only one use of the node."""
        return len(self.of(node)) + self._roots[node] == 1

    def only(self, node: Node, readers: set[Node]) -> bool:
        """Whether nothing but `readers` reads the node."""
        return node not in self._roots and readers.issuperset(self.of(node))


class Graph:
    """A normal computation, with what rewrites need to know about it."""

    def __init__(self, computation: Computation) -> None:
        self.computation = computation
        self.order = computation.nodes()
        self._kinds = set(kinds(self.order))

    @cached_property
    def _roots(self) -> list[Node]:
        """An index check has to run, whatever becomes of its readers."""
        return [*self.computation.roots, *filter(may_raise, self.order)]

    @cached_property
    def _readers(self) -> Readers:
        return Readers(self.order, self.computation.roots)

    def exhausted(self, rewrites: Rewrites) -> Graph:
        """Rounds of rewrites until none applies."""
        graph = self
        for _ in range(_MOST_ROUNDS):
            before, graph = graph, graph.rewritten(rewrites)
            if graph is before:
                break
        return graph

    def rewritten(self, rewrites: Rewrites) -> Graph:
        """One round of rewrites, from the results to the leaves; the same graph if none applies.

        In that direction a node that its readers have taken in is dead before it is reached.
        """
        if not rewrites.candidates(self._kinds, self._kinds):
            return self
        old, live = set(self.order), set(self._roots)
        self._readers.live = live
        replacements: dict[Node, Node] = {}
        for node in reversed(self.order):
            if node not in live:
                continue
            better = rewrites.first(node, self._readers)
            if better is None:
                live.update(node.inputs)
            else:
                replacements[node] = better
                live.add(better)
                live.update(x for new in topological([better], old) for x in new.inputs)
        return self.replaced(replacements)

    def replaced(self, replacements: dict[Node, Node]) -> Graph:
        """The graph with other nodes of the same values, in normal form again."""
        if not replacements:
            return self
        return Graph(normalize(self.computation.with_roots(self._roots), replacements))
