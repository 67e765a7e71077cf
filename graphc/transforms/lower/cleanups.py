"""Rewrites of a lowered graph that change no value: not a NaN, nor the sign of a zero.

Only the order within a batch sum, which is never promised, may differ.

They bring a graph to a normal form. Broadcasts move towards the results, where most vanish into
implicit broadcasting; those that are left read `BatchBroadcast(Broadcast(x))`.
"""

from __future__ import annotations

import dataclasses
import math

import numpy as np

from graphc.ir import Constant, Leaf, Node
from graphc.ops.elementwise import apply, cast
from graphc.ops.primitives import (
    BatchBroadcastOp,
    BroadcastOp,
    CheckIndex,
    ConcatenateOp,
    Contract,
    Elementwise,
    GatherOp,
    Iota,
    PadOp,
    Reduce,
    ReshapeOp,
    ScatterOp,
    TransposeOp,
    View,
)
from graphc.ops.reshape import reshape
from graphc.transforms.forms import expanded, filled, function, unexpanded, uniform, unpacked
from graphc.transforms.lower.view_cleanups import VIEW_CLEANUPS
from graphc.transforms.rewriting import Rewrites

_OWN = Rewrites()
on = _OWN.on

_WITHIN_EXAMPLES = (View, ReshapeOp, ConcatenateOp, Reduce, Contract, GatherOp, ScatterOp)


@on(Elementwise, CheckIndex, Iota, *_WITHIN_EXAMPLES)
def empty_result(node: Node) -> Node | None:
    """There is nothing to compute."""
    if 0 not in node.shape or (isinstance(node.op, BroadcastOp) and uniform(node) is not None):
        return None
    return filled(0, node.type)


@on(Reduce, Contract, ScatterOp, PadOp)
def empty_operand(node: Node) -> Node | None:
    """A sum of nothing is 0, a product 1, and padding is all there is."""
    op = node.op
    if all(x.size for x in node.inputs):
        return None
    if isinstance(op, Reduce) and op.kind != "sum":
        on_bools = node.dtype.kind == "b"
        return filled(op.kind != "max", node.type) if op.kind == "prod" or on_bools else None
    return filled(op.value if isinstance(op, PadOp) else 0, node.type)


@on(Elementwise, reading=[BroadcastOp, BatchBroadcastOp])
def elementwise_before_broadcast(node: Node) -> Node | None:
    """Work on repeated values is done once."""
    return expanded(node.op(*map(unexpanded, node.inputs)), node.type)


@on(*_WITHIN_EXAMPLES, reading=[BatchBroadcastOp])
def work_before_batch_broadcast(node: Node) -> Node | None:
    """Work that is the same for every example is done once."""
    operands = [x.inputs[0] if isinstance(x.op, BatchBroadcastOp) else x for x in node.inputs]
    if not node.batched and not any(x.batched for x in operands):
        return None
    return expanded(node.op(*operands), node.type)


@on("multiply", "divide", reading=[Leaf])
def neutral_one(node: Node) -> Node | None:
    """`x * 1` and `x / 1` are `x`."""
    a, b = node.inputs
    if uniform(b) == 1:
        return a
    return b if function(node) == "multiply" and uniform(a) == 1 else None


@on("add", "subtract", reading=[Leaf])
def neutral_zero(node: Node) -> Node | None:
    """Only one of the two zeros is neutral, since `-0.0 + 0.0` is `0.0`. No scatter gives -0.0."""
    a, b = node.inputs
    adds = function(node) == "add"
    for x, zero in ((a, b), (b, a)) if adds else ((a, b),):
        if (value := uniform(zero)) == 0:
            signless = x.dtype.kind != "f" or isinstance(x.op, ScatterOp)
            if signless or (math.copysign(1, value) < 0) == adds:
                return x
    return None


@on("negative", "invert")
def double_negation(node: Node) -> Node | None:
    """`--x` and `~~x` are `x`."""
    (x,) = node.inputs
    return x.inputs[0] if x.op == node.op else None


@on("add", "subtract", reading=["negative"])
def negated_term(node: Node) -> Node | None:
    """`a + -b` is `a - b`, and `a - -b` is `a + b`."""
    a, b = node.inputs
    adds = function(node) == "add"
    if function(b) == "negative":
        return apply("subtract" if adds else "add", a, b.inputs[0])
    return apply("subtract", b, a.inputs[0]) if adds and function(a) == "negative" else None


@on("multiply", "divide", reading=["negative"])
def negated_factor(node: Node) -> Node | None:
    """Signs move out of products, to where they cancel or become a subtraction."""
    a, b = node.inputs
    if function(a) == "negative":
        return node.op(a.inputs[0], -b) if isinstance(b, Constant) else -node.op(a.inputs[0], b)
    if function(b) == "negative":
        return node.op(-a, b.inputs[0]) if isinstance(a, Constant) else -node.op(a, b.inputs[0])
    return None


@on("multiply", reading=[Leaf])
def minus_one(node: Node) -> Node | None:
    """`x * -1` is `-x`."""
    for x, factor in (node.inputs, node.inputs[::-1]):
        if uniform(factor) == -1:
            return apply("negative", x)
    return None


@on("multiply")
def square(node: Node) -> Node | None:
    """`x * x` and `x ** 2` have one form."""
    a, b = node.inputs
    return apply("square", a) if a is b and a.dtype.kind != "b" else None


@on("divide", reading=[Leaf])
def division_by_power_of_two(node: Node) -> Node | None:
    """Its reciprocal is exact, and a product is quicker."""
    x, divisor = node.inputs
    value = uniform(divisor)
    if value is None or abs(math.frexp(value)[0]) != 0.5:
        return None
    smallest = float(np.finfo(node.dtype).smallest_normal)
    if not smallest <= abs(value) <= 1 / smallest:
        return None
    return apply("multiply", x, filled(1 / value, divisor.type))


@on("where")
def known_choice(node: Node) -> Node | None:
    """The condition is a constant, is negated, or makes no difference."""
    condition, a, b = node.inputs
    if function(condition) == "invert":
        return node.op(condition.inputs[0], b, a)
    value = True if a is b else uniform(condition)
    return None if value is None else expanded(a if value else b, node.type)


@on("bitwise_and", "bitwise_or")
def repeated_mask(node: Node) -> Node | None:
    """`m & m` and `m | m` are `m`."""
    a, b = node.inputs
    return a if a is b else None


@on("cast")
def needless_cast(node: Node) -> Node | None:
    """A cast to the same dtype, or from one that only widened a float or a bool."""
    (x,) = node.inputs
    if x.dtype == node.dtype:
        return x
    if function(x) == "cast":
        narrow = x.inputs[0].dtype
        if narrow.kind in "bf" and np.can_cast(narrow, x.dtype):
            return cast(x.inputs[0], node.dtype)
    return None


@on(CheckIndex, reading=[CheckIndex])
def repeated_check(node: Node) -> Node | None:
    """Indices that have been checked are in range."""
    op, x, inner = unpacked(node)
    return x if inner.size <= op.size else None


@on(Reduce)
def reduction_of_one(node: Node) -> Node | None:
    """Reducing axes of size 1 only drops them."""
    (x,) = node.inputs
    return reshape(x, node.shape) if x.size == node.size and x.batch == node.batch else None


@on(Reduce)
def batch_sum_at_source(node: Node) -> Node | None:
    """A weight's gradient is added up as it is made, and never exists for each example."""
    (x,) = node.inputs
    if node.op != Reduce("sum", (), True):
        return None
    if isinstance(x.op, ReshapeOp | TransposeOp):
        return x.op(node.op(*x.inputs))
    large = x.size > sum(operand.size for operand in x.inputs if operand.batched)
    if isinstance(x.op, ScatterOp) or (isinstance(x.op, Contract) and large):
        return dataclasses.replace(x.op, over_batch=True)(*x.inputs)
    return None


CLEANUPS = Rewrites(_OWN, VIEW_CLEANUPS)
