"""Moves work out of a loop: what is the same at every step, and products that can be done at once.

A product over all steps is one large matrix product, where inside the loop it is many small ones.
Cheap work stays inside, where it fuses and needs no memory.
"""

from __future__ import annotations

from graphc.ir import Constant, Node, dependents, rebuild, topological
from graphc.ir.dtypes import FLOAT32, FLOAT64
from graphc.ops.primitives import (
    BatchBroadcastOp,
    Contract,
    HostOp,
    Iota,
    Reduce,
    ReshapeOp,
    ScanOp,
    ScatterOp,
    TransposeOp,
    View,
)
from graphc.transforms.forms import expanded, function, is_sum, may_raise, uniform
from graphc.transforms.loops import Loop, Results
from graphc.transforms.lower.rounds import Graph, Readers
from graphc.transforms.optimize.ordering import weight
from graphc.transforms.optimize.sums import Addend, addends, total
from graphc.transforms.rewriting import Rewrites
from graphc.transforms.vectorize import vectorize

MOTION = Rewrites()

# A value may be kept for every step if that takes few elements, over a nominal batch, or not many
# times as many as the loop reads and writes anyway.
_FEW_ELEMENTS = 1 << 24
_TIMES_STREAMED = 8


@MOTION.on(ScanOp)
def lighter_loop(node: Node, readers: Readers) -> Node:
    """A Scan with less in its body, innermost first."""
    loop = Loop.of(node)
    loop.set_body(Graph(loop.body).rewritten(MOTION).computation)
    loop.checks = [x for x in loop.body.nodes() if may_raise(x)]
    loop.close(stays=_is_free)
    streams = [x for x, stacked in loop.sequences.items() if not isinstance(stacked.op, Iota)]
    streamed = sum(map(weight, streams + loop.ys))
    budget = max(_FEW_ELEMENTS // loop.length, _TIMES_STREAMED * streamed)
    _hoist(loop, budget)
    return _sink(loop, budget, node.name)


def _is_free(node: Node) -> bool:
    """Whether its readers compute the node for nothing, and are better for seeing what it is."""
    free = isinstance(node.op, View | ReshapeOp | BatchBroadcastOp)
    return free or (isinstance(node, Constant) and node.size == 1)


def _is_opaque(node: Node) -> bool:
    """Whether the node has to stay in the loop that it is in."""
    return isinstance(node.op, ScanOp | HostOp) or bool(node.type.parts)


def _hoist(loop: Loop, budget: int) -> None:
    """Computes in front of the loop the contractions that depend on no carry."""
    order = loop.body.nodes()
    varying = dependents(order, loop.sequences)
    large = [x for x in varying if weight(x) > budget and not _is_free(x)]
    bound = dependents(order, [*loop.carries, *large, *filter(_is_opaque, order)])
    heavy = [x for x in order if isinstance(x.op, Contract) and x in varying and x not in bound]
    loop.substitute(dict(zip(heavy, map(loop.add_sequence, _for_all_steps(loop, heavy, {})))))


def _sink(loop: Loop, budget: int, name: str | None) -> Node:
    """Computes behind the loop the contractions and scatters that feed no carry.

    That includes those that a carry only adds up: the gradient of a weight becomes one contraction
    over all steps.
    """
    carries, ys = dict(loop.carries), list(loop.ys)
    readers = Readers(loop.body.nodes(), loop.body.roots)
    sums = {x: parts for x in carries if (parts := _increments(loop, x, readers))}
    while True:
        increments = [part.node for parts in sums.values() for part in parts]
        needed = [new for x, new in loop.nexts.items() if x not in sums] + loop.checks
        sunk = _sinkable(loop, needed, ys, increments, budget)
        read = [x for node in sunk for x in node.inputs]
        at_hand = {*sunk, *read, *ys, *loop.sequences}
        # To stack a value only in order to add it up would cost more than it saves.
        kept = {x for x, parts in sums.items() if not all(p.node in at_hand for p in parts)}
        if not kept:
            break
        sums = {x: parts for x, parts in sums.items() if x not in kept}

    varying = dependents(loop.body.nodes(), loop.carries | loop.sequences)
    loop.carries = {x: initial for x, initial in carries.items() if x not in sums}
    border = (x for x in dict.fromkeys(ys + increments + read) if x not in sunk)
    loop.ys = [x for x in border if x in varying and x not in loop.sequences]
    scan = loop.build(name)
    lasts, stacked = loop.results(scan)
    behind = dict(zip(ys + increments, _for_all_steps(loop, ys + increments, stacked)))
    for x, parts in sums.items():
        terms = [Addend(Reduce("sum", (0,))(behind[y]), negated).signed() for y, negated in parts]
        if uniform(carries[x]) != 0:
            terms.append(carries[x])
        lasts[x] = expanded(total(terms), x.type)
    return Results()(*(lasts[x] for x in carries), *(behind[y] for y in ys), scan)


def _increments(loop: Loop, carry: Node, readers: Readers) -> list[Addend]:
    """What each step adds to a carry that nothing else reads; nothing, for any other carry."""
    new = loop.nexts[carry]
    if carry.dtype not in (FLOAT32, FLOAT64) or not (readers.once(carry) and readers.once(new)):
        return []
    parts = addends(new, readers)
    others = [part for part in parts if part.node is not carry or part.negated]
    return others if len(others) == len(parts) - 1 else []


def _sinkable(
    loop: Loop, needed: list[Node], ys: list[Node], increments: list[Node], budget: int
) -> dict[Node, None]:
    """The heavy nodes that are not `needed`, with the views that they read and all that follows."""
    order = topological([*needed, *ys, *increments])
    varying = dependents(order, loop.carries | loop.sequences)
    readers = Readers(order, [*needed, *ys, *increments])
    # The sum over the steps takes these in, so they are never stacked, however large.
    absorbed = {x for x in increments if readers.once(x)}
    for node in reversed(order):
        if node in absorbed and _is_linear(node) and readers.once(node.inputs[0]):
            absorbed.add(node.inputs[0])
    large = {x for x in varying if weight(x) > budget and x not in loop.sequences}
    large -= {x for x in absorbed if _is_heavy(x) or _is_linear(x)}
    for node in order:
        if isinstance(node.op, View) and node.inputs[0] not in large:
            large.discard(node)

    stuck = [x for x in order if _is_opaque(x) or not large.isdisjoint((x, *x.inputs))]
    pinned = set(topological(needed + stuck))
    free = [x for x in order if x in varying and x.inputs and x not in pinned]
    sunk = dependents(free, list(filter(_is_heavy, free)))
    for node in reversed(free):
        if _is_free(node) and not sunk.isdisjoint(readers.of(node)):
            sunk.add(node)
    return dict.fromkeys(x for x in free if x in sunk)


def _is_heavy(node: Node) -> bool:
    return isinstance(node.op, Contract | ScatterOp)


def _is_linear(node: Node) -> bool:
    moves = isinstance(node.op, TransposeOp | ReshapeOp)
    return moves or is_sum(node) or function(node) == "negative"


def _for_all_steps(loop: Loop, nodes: list[Node], stacked: dict[Node, Node]) -> list[Node]:
    """Nodes of the body, computed outside for every step from the sequences and from `stacked`."""
    mapped = vectorize(nodes, loop.sequences | stacked, loop.length)
    outside = {*loop.sequences.values(), *stacked.values()}
    return rebuild(mapped, replacements=loop.captures | dict(zip(outside, outside)))
