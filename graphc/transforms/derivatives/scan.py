"""Scan's derivative, which is a Scan the other way."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from graphc.ir import Batch, Leaf, Node, Output, Type, dependents, outputs_of, topological
from graphc.ops import BatchSum, StraightThrough
from graphc.ops.primitives import (
    Contract,
    Elementwise,
    HostOp,
    Reduce,
    ScanOp,
)
from graphc.ops.scan import stand_in, within
from graphc.transforms.derivatives import backward
from graphc.transforms.derivatives.cotangents import Mask, gradient_dtype
from graphc.transforms.derivatives.independence import crosses_examples
from graphc.transforms.derivatives.masking import is_where
from graphc.transforms.forms import filled
from graphc.transforms.loops import Loop

_CHEAP = {
    "add", "subtract", "multiply", "negative", "square", "abs", "sign", "maximum", "minimum",
    "equal", "not_equal", "greater", "greater_equal", "less", "less_equal", "isnan", "isfinite",
    "bitwise_and", "bitwise_or", "invert", "where", "cast",
}  # fmt: skip
"""The functions that are quicker to compute again than to save and read back."""


@backward.derivative_rule.register
def _derivative(
    op: ScanOp,
    grads: Sequence[Node | None],
    node: Node,
    wanted: Sequence[int],
    per_example: Batch | None,
    mask: Mask | None = None,
) -> list[Node | None]:
    """Gradients stay per example inside the loop, so that it combines examples only if it did."""
    forward = Loop.of(node)
    inputs = [op.body.inputs[position] for position in wanted]
    if per_example is not None or any(map(crosses_examples, within(node))):
        return _reversed(forward, grads, inputs, per_example)

    # The sweep cannot mask what has been summed over the batch, so each step does that itself.
    is_needed = mask is not None and mask.node.batched and not all(x.batched for x in inputs)
    examples = mask if is_needed else None
    # What each batch's results pass back, and the unbatched ones, adds up only after a BatchSum.
    batches = dict.fromkeys(grad.batch for grad in grads if grad is not None)
    totals: list[Node | None] = [None] * len(inputs)
    for batch in batches:
        own = [grad if grad is not None and grad.batch == batch else None for grad in grads]
        mask = examples if batch is not None else None
        for position, part in enumerate(_reversed(forward, own, inputs, batch, mask)):
            if part is None:
                continue
            if part.batch != inputs[position].batch:
                # The value is masked already. A higher derivative needs the mask once more.
                part = BatchSum(part if mask is None else StraightThrough(part, mask.select(part)))
            total = totals[position]
            totals[position] = part if total is None else total + part
    return totals


def _reversed(
    forward: Loop,
    grads: Sequence[Node | None],
    inputs: Sequence[Node],
    batch: Batch | None,
    mask: Mask | None = None,
) -> list[Node | None]:
    """The gradient for each of the body's `inputs`, per example of `batch` if there is one.

    Examples outside the `mask` add exact zeros.
    """

    def gradient_type(x: Node) -> Type:
        return Type(x.shape, gradient_dtype(x.dtype), batch or x.batch)

    def zeros(x: Node) -> Node:
        return filled(0, gradient_type(x))

    loop = Loop(forward.length, not forward.reverse)
    passing = forward.carries_from(inputs, partial(backward.active_nodes, forward.nexts.values()))
    active = [carry for carry in forward.carries if carry in passing]
    lasts = dict(zip(forward.carries, grads))
    seeds = [
        (y, loop.add_sequence(grad))
        for y, grad in zip(forward.ys, grads[len(lasts) :])
        if grad is not None
    ]
    others = [x for x in inputs if x not in forward.carries]
    inside = None if mask is None else Mask(loop.add_capture(mask.node))

    # A carry has a gradient if its last value has one, or if a later step passes one back.
    cotangents: dict[Node, Node] = {}
    reached = [carry for carry in active if lasts[carry] is not None]
    while True:
        for carry in reached:
            last = lasts[carry]
            cotangents[carry] = loop.add_carry(zeros(carry) if last is None else last)
            seeds.append((forward.nexts[carry], cotangents[carry]))
        outputs, given = [y for y, _ in seeds], [seed for _, seed in seeds]
        found = backward.backpropagate(outputs, given, active + others, batch, inside)
        step = dict(zip(active + others, found))
        reached = [carry for carry in active if carry not in cotangents and step[carry] is not None]
        if not reached:
            break

    sources = dict(cotangents)
    for carry, cotangent in cotangents.items():
        grad = step[carry]
        loop.nexts[cotangent] = zeros(carry) if grad is None else grad
    stacked = []
    for x in others:
        if (grad := step[x]) is None:
            continue
        if x in forward.sequences:
            stacked.append(x)
            loop.ys.append(grad)
        else:
            sources[x] = loop.add_carry(zeros(x))
            loop.nexts[sources[x]] = sources[x] + grad
    _supply_forward_values(loop, forward)
    results = dict(zip([*sources, *stacked], outputs_of(loop.build())))
    return [results.get(x) for x in inputs]


def _supply_forward_values(loop: Loop, forward: Loop) -> None:
    """Gives the backward `loop` what it reads of the forward pass.

    The carries and the residuals are the ys of a sibling of the forward Scan. Lowering merges the
    two, and to higher derivatives the sibling is a Scan like any other.
    """
    residuals = _residuals(loop, forward)
    steps = {y: stand_in(y.type, "saved") for y in residuals}
    if any(is_where(node) for node in forward.body.nodes()):
        # A mask cannot pass from one loop to another. So the value is the saved one, but a higher
        # derivative goes back through this body's own copy of the step, which lowering drops.
        loop.substitute({y: _with_slope_of(y, step) for y, step in steps.items()})
    else:
        loop.substitute(steps)
    needed = set(loop.body.nodes())
    carries = {x: stand_in(x.type, "saved") for x in forward.carries if x in needed}
    loop.substitute(carries)
    steps = carries | steps
    sibling = forward.copy()
    sibling.ys = list(steps)
    saved = outputs_of(sibling.build())[len(sibling.carries) :]
    loop.sequences |= forward.sequences | dict(zip(steps.values(), saved))
    loop.captures |= forward.captures
    loop.drop_unread()


def _with_slope_of(residual: Node, saved: Node) -> Node:
    return StraightThrough(saved, residual) if saved.dtype.kind == "f" else saved


def _residuals(loop: Loop, forward: Loop) -> list[Node]:
    """Few elements of the forward step to save, so that no costly node has to run again.

    A costly node is saved itself unless what is read of it, by way of cheap ones, is smaller.
    """
    order = loop.body.nodes()
    backwards = dependents(order, loop.operands)
    read = {x for node in order if node in backwards for x in node.inputs}
    varying = dependents(order, forward.carries | forward.sequences)
    order = [node for node in order if node in varying and node not in backwards]
    costly = {node for node in order if not _is_cheap(node)}
    lost = dependents(order, costly)

    demand = dict.fromkeys(order, 0.0)
    for node in reversed(order):
        demand[node] = node.size if node in read else min(demand[node], node.size)
        sources = [x for x in node.inputs if x in lost and node not in costly]
        for x in sources:
            demand[x] += demand[node] / len(sources)

    residuals = []
    missing: set[Node] = set()
    for node in order:
        if node in costly or not missing.isdisjoint(node.inputs):
            if demand[node] >= node.size and not node.type.parts:
                residuals.append(node)
            else:
                missing.add(node)
    return residuals


def _is_cheap(node: Node) -> bool:
    """Whether the node only moves elements, or does a little arithmetic on each."""
    op = node.op
    if isinstance(op, Leaf):
        return True
    simpler = op.decompose(*node.inputs)
    if simpler is not None:
        return all(map(_is_cheap, topological([simpler], set(node.inputs))))
    if isinstance(op, Elementwise):
        return op.function in _CHEAP
    return not isinstance(op, Contract | Reduce | HostOp | ScanOp | Output)
