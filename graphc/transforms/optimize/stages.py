"""The order in which the optimiser's tables of rewrites run."""

from __future__ import annotations

from graphc.ir import Computation, Node
from graphc.ops.primitives import ScanOp
from graphc.transforms.loops import Loop
from graphc.transforms.lower.rounds import Graph, Readers
from graphc.transforms.lower.scan_cleanups import tidy_loops
from graphc.transforms.optimize.algebra import ALGEBRA, FINISHING
from graphc.transforms.optimize.contractions import CONTRACTIONS
from graphc.transforms.optimize.scan_motion import MOTION
from graphc.transforms.rewriting import Rewrites

_LAST = Rewrites(FINISHING)


def optimize(lowered: Computation) -> Computation:
    """The same values, up to the order of sums and products, with less work. Still lowered.

    Afterwards, in Scan bodies too, every Contract has two operands of float32 or float64, and sums
    over a label or over the batch. No label has size 1, and each occurs in at least two of the
    operands and the output. No Reduce adds or multiplies in float16.
    """
    return _simplified(tidy_loops(Graph(lowered).rewritten(MOTION)))


def _simplified(graph: Graph) -> Computation:
    graph = graph.exhausted(ALGEBRA)
    ordered = graph.rewritten(CONTRACTIONS)
    merged = ordered if ordered is graph else ordered.exhausted(ALGEBRA)
    if merged is not ordered:  # A slice of a contraction may have left an axis of size 1.
        merged = merged.rewritten(CONTRACTIONS)
    return merged.rewritten(_LAST).computation


@_LAST.on(ScanOp)
def _simplified_body(node: Node, readers: Readers) -> Node:
    loop = Loop.of(node)
    loop.set_body(_simplified(Graph(loop.body)))
    return loop.build(node.name)
