"""The order in which the tables of rewrites run, and one round of a table."""

from __future__ import annotations

from functools import cached_property

from graphc.ir import Computation, Node, redirected, topological
from graphc.ops.primitives import ScanOp
from graphc.transforms.forms import Readers, may_raise
from graphc.transforms.loops import Loop
from graphc.transforms.lower import normalize
from graphc.transforms.lower.scan_cleanups import tidy_loops
from graphc.transforms.optimize.algebra import ALGEBRA, FINISHING
from graphc.transforms.optimize.contractions import CONTRACTIONS
from graphc.transforms.optimize.scan_motion import move_out_of_loops
from graphc.transforms.rewriting import Rewrites

_MOST_ROUNDS = 8
"""Each round may open the way for more rewrites. A limit keeps the time linear."""


def optimize(lowered: Computation) -> Computation:
    """The same values, up to the order of sums and products, with less work. Still lowered.

    Afterwards, in Scan bodies too, every Contract has two operands of float32 or float64, and sums
    over a label or over the batch. No label has size 1, and each occurs in at least two of the
    operands and the output. No Reduce adds or multiplies in float16.
    """
    moved = move_out_of_loops(lowered)
    return _simplified(moved if moved is lowered else tidy_loops(moved, normalize))


def _simplified(computation: Computation) -> Computation:
    ordered = Graph(computation).exhausted(ALGEBRA).rewritten(CONTRACTIONS)
    merged = ordered.exhausted(ALGEBRA)
    if merged is not ordered:  # A slice of a contraction may have left an axis of size 1.
        merged = merged.rewritten(CONTRACTIONS)
    return merged.rewritten(_LAST).computation


class Graph:
    """A normal computation, with what rewrites need to know about it."""

    def __init__(self, computation: Computation) -> None:
        self.computation = computation
        self._order = computation.nodes()
        self._checks = list(filter(may_raise, self._order))

    @cached_property
    def _readers(self) -> Readers:
        return Readers(self._order, self.computation.roots)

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
        roots = self.computation.roots + self._checks
        old, live = set(self._order), set(roots)
        replacements: dict[Node, Node] = {}
        for node in reversed(self._order):
            if node not in live:
                continue
            better = rewrites.first(node, self._readers)
            if better is None:
                live.update(node.inputs)
            else:
                replacements[node] = better
                live.add(better)
                live.update(x for new in topological([better], old) for x in new.inputs)
        if not replacements:
            return self
        return Graph(normalize(self.computation.with_roots(redirected(roots, replacements))))


_LAST = Rewrites(FINISHING)


@_LAST.on(ScanOp)
def _simplified_body(node: Node, readers: Readers) -> Node:
    loop = Loop.of(node)
    loop.set_body(_simplified(loop.body))
    return loop.build(node.name)
