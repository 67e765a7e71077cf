"""Stable forms of expressions that overflow, underflow or cancel as people write them.

These are the only rewrites that may change where a NaN or an infinity appears. They match the
user's operations, so they run before anything is decomposed.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Container, Sequence

import numpy as np

from graphc.ir import Node
from graphc.ops import (
    Clip,
    Cosh,
    Exp,
    Expm1,
    Log,
    LogAddExp,
    Sigmoid,
    Softplus,
    Square,
    StopGradient,
)
from graphc.ops.activations import LogSoftmaxOp, LogSumExpOp, SoftmaxOp
from graphc.ops.elementwise import cast, floating, widened
from graphc.ops.gather import TakeAlongAxisOp, TakeOp
from graphc.ops.indexing import IndexOp
from graphc.ops.reductions import ReduceMaxOp, ReduceMeanOp, ReduceSumOp, Reduction
from graphc.ops.reshape import ReshapeOp, reshape
from graphc.ops.statistics import NormOp, StdOp, VarianceOp
from graphc.ops.views import BroadcastOp, SliceOp, TransposeOp
from graphc.transforms.rewriting import Rewrites
from graphc.transforms.sight import Sight, Z

# Ops that only pick elements of their first input, and so commute with any elementwise function.
_PICKS = (IndexOp, TakeOp, TakeAlongAxisOp, ReshapeOp, TransposeOp, SliceOp, BroadcastOp)
# The most nodes that a pattern spans, which keeps matching linear in the size of the graph.
_REACH = 32

_EXP, _SIGMOID, _COSH = Exp(Z), Sigmoid(Z), Cosh(Z)
_NEGATIVE, _ONE_MINUS = -Z, (1 - Z, -Z + 1)
_ONE_PLUS_EXP, _EXP_LESS_ONE = 1 + _EXP, (_EXP - 1, Expm1(Z))
_RISING = _EXP / _ONE_PLUS_EXP
_FALLING = 1 / _ONE_PLUS_EXP, _ONE_PLUS_EXP**-1

STABILISERS = Rewrites()


def stabilize(roots: Sequence[Node]) -> list[Node]:
    """The graph with every stable form in place. The bodies of loops are left as they are."""
    return STABILISERS.apply(roots, Sight())


def stable_form(node: Node, opaque: Container[Node] = frozenset()) -> Node | None:
    """A stable form of the expression that ends in `node`, which keeps the `opaque` nodes."""
    return STABILISERS.first(node, Sight(opaque, node))


def _in_place_of(node: Node, form: Node) -> Node | None:
    if (form.shape, form.batch) != (node.shape, node.batch):
        return None
    if node.weak:
        return form if form.type == node.type else None
    return cast(form, node.dtype)


@STABILISERS.on("log")
def logarithm(node: Node, see: Sight) -> Node | None:
    """`log(p)`, also of some elements of `p`, where `p` has a stable logarithm."""
    (p,) = node.inputs
    picks: list[Node] = []
    while len(picks) < _REACH and see.op(p, _PICKS) is not None:
        picks.append(p)
        p = p.inputs[0]
    for rule in (_log_of_function, _log_of_softmax, _log_of_terms, _log_of_reduction):
        if (form := rule(p, see)) is not None:
            for pick in reversed(picks):
                form = pick.op(form, *pick.inputs[1:])
            return _in_place_of(node, form)
    return None


@STABILISERS.on("log1p")
def logarithm_of_one_plus(node: Node, see: Sight) -> Node | None:
    """`log1p(exp(z))` and `log1p(-sigmoid(z))`."""
    if (z := see.match(node.inputs[0], _EXP)) is not None:
        return _in_place_of(node, Softplus(z))
    z = _logit(see.match(node.inputs[0], _NEGATIVE), see)
    return None if z is None else _in_place_of(node, -Softplus(z))


@STABILISERS.on("divide", "power", reading=["add"])
def sigmoid_as_quotient(node: Node, see: Sight) -> Node | None:
    """Where the `exp` overflows, the quotient or its gradient is `inf / inf`."""
    z = _logit(node, see)
    return None if z is None else _in_place_of(node, Sigmoid(z))


@STABILISERS.on("divide", reading=[ReduceSumOp])
def softmax_as_quotient(node: Node, see: Sight) -> Node | None:
    """`exp(z) / sum(exp(z))`."""
    found = _scores(node, see)
    return None if found is None else _in_place_of(node, SoftmaxOp(found[1])(found[0]))


@STABILISERS.on("square", "power", "multiply", reading=[NormOp, StdOp])
def square_of_norm(node: Node, see: Sight) -> Node | None:
    """A norm has a kink at 0, but its square has none, and a second derivative that is not 0."""
    root, last = node.inputs[0], node.inputs[-1]
    op = see.op(root, (NormOp, StdOp))
    if op is None:
        return None
    if not (see.number(last) == 2 if see.operands(node, "power") else last is root):
        return None
    (x,) = root.inputs
    if isinstance(op, StdOp):
        return _in_place_of(node, VarianceOp(op.axes, op.over_batch, op.keepdims, op.ddof)(x))
    if not isinstance(op, NormOp) or op.p != 2:
        return None
    total = ReduceSumOp(op.axes, op.over_batch, op.keepdims)
    return _in_place_of(node, total(Square(widened(floating(x)))))


def _log_of_function(p: Node, see: Sight) -> Node | None:
    """`log(p)`, for a `p` that reaches 0 or infinity long before its logarithm leaves the range."""
    rest = see.match(p, *_ONE_MINUS)
    if (z := _logit(p, see)) is not None:
        return -Softplus(_negated(z, see))
    if (z := _logit(rest, see)) is not None:
        return -Softplus(z)
    if (z := see.match(p, _ONE_PLUS_EXP)) is not None:
        return Softplus(z)
    if rest is not None and (z := see.match(rest, _EXP)) is not None:
        return Log(0 - Expm1(z))
    if (z := see.match(p, *_EXP_LESS_ONE)) is not None:
        return z + Log(0 - Expm1(-z))
    z = see.match(p, _COSH)
    return None if z is None else LogAddExp(z, -z) - math.log(2)


def _log_of_softmax(p: Node, see: Sight) -> Node | None:
    """A probability underflows once its score is 750 below the best."""
    op = see.op(p, SoftmaxOp)
    found = _scores(p, see) if op is None else (p.inputs[0], op.axes)
    return None if found is None else LogSoftmaxOp(found[1])(found[0])


def _log_of_terms(p: Node, see: Sight) -> Node | None:
    """Of any sum of exponentials and positive numbers, or of one exponential alone."""
    terms = [p]
    exponents: list[Node | float] = []
    for term in terms:
        if (z := see.match(term, _EXP)) is not None:
            exponents.append(z)
        elif (value := see.number(term)) is not None and value > 0:
            exponents.append(math.log(value))
        elif len(terms) < _REACH and (pair := see.operands(term, "add")):
            terms.extend(pair)
        else:
            return None
    if not any(isinstance(z, Node) for z in exponents):
        return None
    return functools.reduce(LogAddExp, exponents)  # type: ignore[return-value]


def _log_of_reduction(p: Node, see: Sight) -> Node | None:
    """`log(sum(exp(z)))` and `log(mean(exp(z)))`, over the batch too."""
    op: Reduction | None = see.op(p, (ReduceSumOp, ReduceMeanOp))
    z = None if op is None else see.match(p.inputs[0], _EXP)
    if op is None or z is None or not z.size:
        return None
    if op.over_batch:
        z = widened(z)
        largest = float(np.finfo(z.dtype).max)
        shift = StopGradient(Clip(ReduceMaxOp(op.axes, True)(z), -largest, largest))
        form = reshape(Log(op.fold("sum", Exp(z - op.against(shift, z)))) + shift, p.shape)
    else:
        form = LogSumExpOp(op.axes, False, op.keepdims)(z)
    return form - Log(op.total_count(z)) if isinstance(op, ReduceMeanOp) else form


def _logit(p: Node | None, see: Sight) -> Node | None:
    """`z`, if `p` is its sigmoid, however that is written."""
    if p is None:
        return None
    z = see.match(p, *_FALLING)
    return see.match(p, _SIGMOID, _RISING) if z is None else _negated(z, see)


def _negated(z: Node, see: Sight) -> Node:
    """`-z`, without a double negative."""
    return z.inputs[0] if see.operands(z, "negative") else -z


def _scores(p: Node, see: Sight) -> tuple[Node, tuple[int, ...]] | None:
    """`z` and the axes, if `p` is `exp(z) / sum(exp(z), axes)`."""
    pair = see.operands(p, "divide")
    op = see.op(pair[1], ReduceSumOp) if pair else None
    if op is None or op.over_batch:
        return None
    above, below = see.operands(pair[0], "exp"), see.operands(pair[1].inputs[0], "exp")
    lines_up = op.keepdims or op.axes == tuple(range(len(op.axes)))
    return (above[0], op.axes) if lines_up and above and below and above[0] is below[0] else None
