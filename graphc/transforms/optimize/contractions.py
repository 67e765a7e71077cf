"""Sums and contractions take in the products that they read, where a new order is cheaper.

That is why a per-example gradient is rarely built: `sum(outer(a, g) ** 2)` is opened to
`sum(a * g * a * g)`, whose best order is `sum(a * a) * sum(g * g)`.
"""

from __future__ import annotations

from collections.abc import Sequence

from graphc.ir import Node
from graphc.ops.primitives import (
    BatchBroadcastOp,
    BroadcastOp,
    Contract,
    Reduce,
    ReshapeOp,
    TransposeOp,
)
from graphc.transforms.forms import function, is_sum, relabels
from graphc.transforms.lower.rounds import Readers
from graphc.transforms.optimize.ordering import NOMINAL_BATCH, Order, node_cost, weight
from graphc.transforms.optimize.sums import total
from graphc.transforms.optimize.terms import Term
from graphc.transforms.rewriting import Rewrites

CONTRACTIONS = Rewrites()

# Bounds on the search from one node, which keep the whole pass linear.
_MOST_FACTORS = 6
_MOST_OPENED = 100
_MOST_DEPTH = 5

_CAUTION = NOMINAL_BATCH // 8
"""Work that does not shrink with the batch has to pay for itself within about 8 examples."""


@CONTRACTIONS.on(Contract, Reduce)
def cheapest_order(node: Node, readers: Readers) -> Node | None:
    """Opens one factor after another for as long as the cost falls."""
    # In float16, operands are scaled on purpose, lest their product overflow.
    floating = node.dtype.kind == "f" and node.dtype.itemsize > 2
    if isinstance(node.op, Reduce) and not (floating and is_sum(node)):
        return None
    terms = first = [_without_relabelling(term) for term in Term(node).open(node) or ()]
    while floating and (better := _improved(terms, readers)):
        terms = better
    if terms is first and isinstance(node.op, Reduce):
        return None
    return total([Order(term).build() for term in terms])


def _improved(terms: list[Term], readers: Readers) -> list[Term] | None:
    if len(terms[0].opened) > _MOST_OPENED:
        return None
    for node in dict.fromkeys(factor.node for term in terms for factor in term.factors):
        path = _path(node, readers)
        trial = _opened(terms, path) if path else None
        if trial is not None and _net_cost(trial, readers) < _net_cost(terms, readers):
            return trial
    return None


def _path(node: Node, readers: Readers, depth: int = 0) -> list[Node]:
    """The nodes to open, from `node` down to what a better order might not have to build."""
    op, name = node.op, function(node)
    if isinstance(op, Contract) or is_sum(node):
        return [node] if readers.once(node) or _inflates(node) else []
    if isinstance(op, BroadcastOp | BatchBroadcastOp) or (name == "multiply" and _inflates(node)):
        return [node]
    if depth == _MOST_DEPTH:
        return []
    if name == "cast" and node.inputs[0].dtype == "float32" and node.dtype == "float64":
        # Wide arithmetic is slower, and pays only where it spares an outer product.
        below = _path(node.inputs[0], readers, depth)
        return [node, *below] if any(map(_inflates, below)) else []
    if name in ("add", "subtract"):
        return _path_through_sum(node, readers, depth)
    if name in ("multiply", "square", "negative") or isinstance(op, TransposeOp | ReshapeOp):
        operands = node.inputs
    else:
        operands = node.inputs[: name == "divide" and weight(node.inputs[1]) < weight(node)]
    large = [x for x in operands if weight(x) == weight(node)]
    below = [step for x in large for step in _path(x, readers, depth + 1)]
    return [node, *below] if below else []


def _path_through_sum(node: Node, readers: Readers, depth: int) -> list[Node]:
    """A sum is multiplied out only if every addend is a product itself."""
    path: list[Node] = []
    pending = [node]
    while pending and len(path) < _MOST_OPENED:
        x = pending.pop()
        if function(x) in ("add", "subtract"):
            if x.inputs[0] is x.inputs[1]:  # Multiplied out, `a - a` would not be exactly 0.
                return []
            path.append(x)
            pending += x.inputs
        elif below := _path(x, readers, max(depth + 1, _MOST_DEPTH - 3)):
            path += below
        else:
            return []
    return [] if pending else path


def _inflates(node: Node) -> bool:
    """Whether the node is far larger than its inputs, as an outer product is."""
    return weight(node) > 2 * sum(map(weight, node.inputs))


def _opened(terms: Sequence[Term], path: Sequence[Node]) -> list[Term] | None:
    for node in path:
        parts = [term.open(node) if term.count(node) else [term] for term in terms]
        if not all(parts):
            return None
        terms = [term for part in parts for term in part or ()]
        if len(terms) > _MOST_OPENED or any(len(t.factors) > _MOST_FACTORS for t in terms):
            return None
    return [_without_relabelling(term) for term in terms]


def _without_relabelling(term: Term) -> Term:
    """Transposes, and reshapes that only add or drop axes of size 1, cost a term nothing."""
    while True:
        nodes = (node for node, _ in term.factors if relabels(node))
        opened = next(filter(None, map(term.open, nodes)), None)
        if opened is None:
            return term
        (term,) = opened


def _net_cost(terms: Sequence[Term], readers: Readers) -> int:
    """The terms' cost, less that of the nodes that nothing reads once the terms replace them."""
    root, *opened = dict.fromkeys(node for term in terms for node in term.opened)
    factors = {factor.node for term in terms for factor in term.factors}
    dead = {root}
    for node in opened:
        if node not in factors and readers.only(node, dead):
            dead.add(node)
    additions = (len(terms) - 1) * weight(root)
    # `x @ (v @ w)` may beat `(x @ v) @ w` on a nominal batch, but is far slower on a small one.
    spent = sum(order.cost + _CAUTION * order.overhead for order in map(Order, terms))
    return spent + additions - sum(map(node_cost, dead - {root}))
