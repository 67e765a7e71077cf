"""Stable forms of expressions that overflow, underflow or cancel as people write them.

These are the only rewrites that may change where a NaN or an infinity appears. They match the
user's operations, so they run before anything is decomposed.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Container, Sequence

import numpy as np

from graphc.ir import Node
from graphc.ops import Clip, Exp, Expm1, Log, LogAddExp, Sigmoid, Softplus, Square, StopGradient
from graphc.ops.activations import LogSoftmaxOp, LogSumExpOp, SoftmaxOp
from graphc.ops.elementwise import cast, floating, widened
from graphc.ops.gather import TakeAlongAxisOp, TakeOp
from graphc.ops.indexing import IndexOp
from graphc.ops.reductions import ReduceMaxOp, ReduceMeanOp, ReduceSumOp, Reduction
from graphc.ops.reshape import ReshapeOp, reshape
from graphc.ops.statistics import NormOp, StdOp, VarianceOp
from graphc.ops.views import BroadcastOp, SliceOp, TransposeOp
from graphc.transforms.rewriting import Rewrites
from graphc.transforms.sight import Sight

# Ops that only pick elements of their first input, and so commute with any elementwise function.
_PICKS = (IndexOp, TakeOp, TakeAlongAxisOp, ReshapeOp, TransposeOp, SliceOp, BroadcastOp)
# The most nodes that a pattern spans, which keeps matching linear in the size of the graph.
_REACH = 32

STABILISERS = Rewrites()
_LOGARITHMS: list[Callable[[Node, Sight], Node | None]] = []


def stabilize(roots: Sequence[Node]) -> list[Node]:
    """The graph with every stable form in place. The bodies of loops are left as they are."""
    return STABILISERS.apply(roots, Sight())


def stable_form(node: Node, opaque: Container[Node] = frozenset()) -> Node | None:
    """A stable form of the expression that ends in `node`, which keeps the `opaque` nodes."""
    return STABILISERS.first(node, Sight(opaque, node))


def _in_place_of(node: Node, form: Node | None) -> Node | None:
    if form is None or (form.shape, form.batch) != (node.shape, node.batch):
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
    for rule in _LOGARITHMS:
        if (form := rule(p, see)) is not None:
            for pick in reversed(picks):
                form = pick.op(form, *pick.inputs[1:])
            return _in_place_of(node, form)
    return None


@STABILISERS.on("log1p")
def logarithm_of_one_plus(node: Node, see: Sight) -> Node | None:
    """`log1p(exp(z))` and `log1p(-sigmoid(z))`."""
    if (z := see.operand(node.inputs[0], "exp")) is not None:
        return _in_place_of(node, Softplus(z))
    p = see.operand(node.inputs[0], "negative")
    z = None if p is None else _logit(p, see)
    return None if z is None else _in_place_of(node, -Softplus(z))


@STABILISERS.on("divide", "power")
def sigmoid_as_quotient(node: Node, see: Sight) -> Node | None:
    """Where the `exp` overflows, the quotient or its gradient is `inf / inf`."""
    z = _logit_of_quotient(node, see)
    return None if z is None else _in_place_of(node, Sigmoid(z))


@STABILISERS.on("divide")
def softmax_as_quotient(node: Node, see: Sight) -> Node | None:
    """`exp(z) / sum(exp(z))`."""
    found = _scores(node, see)
    return None if found is None else _in_place_of(node, SoftmaxOp(found[1])(found[0]))


@STABILISERS.on("square", "power", "multiply")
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


def _logarithm(rule: Callable[[Node, Sight], Node | None]) -> Callable[[Node, Sight], Node | None]:
    """Adds a rule that takes `p`, and gives `log(p)`."""
    _LOGARITHMS.append(rule)
    return rule


@_logarithm
def log_of_sigmoid(p: Node, see: Sight) -> Node | None:
    """A sigmoid, and 1 less it, reach 0 long before their logarithms leave the range."""
    if (z := _logit(p, see)) is not None:
        return -Softplus(see.negated(z))
    rest = see.one_minus(p)
    z = None if rest is None else _logit(rest, see)
    return None if z is None else -Softplus(z)


@_logarithm
def log_of_softmax(p: Node, see: Sight) -> Node | None:
    """A probability underflows once its score is 750 below the best."""
    op = see.op(p, SoftmaxOp)
    found = _scores(p, see) if op is None else (p.inputs[0], op.axes)
    return None if found is None else LogSoftmaxOp(found[1])(found[0])


@_logarithm
def log_of_added_exponentials(p: Node, see: Sight) -> Node | None:
    """`log(1 + exp(z))`, and any sum of exponentials and positive numbers, or one alone."""
    other = see.one_plus(p)
    if other is not None and (z := see.operand(other, "exp")) is not None:
        return Softplus(z)
    terms = [p]
    exponents: list[Node | float] = []
    for term in terms:
        if (z := see.operand(term, "exp")) is not None:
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


@_logarithm
def log_of_summed_exponentials(p: Node, see: Sight) -> Node | None:
    """`log(sum(exp(z)))` and `log(mean(exp(z)))`, over the batch too."""
    op: Reduction | None = see.op(p, (ReduceSumOp, ReduceMeanOp))
    z = None if op is None else see.operand(p.inputs[0], "exp")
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


@_logarithm
def log_of_exponential_less_one(p: Node, see: Sight) -> Node | None:
    """`log(1 - exp(z))` cancels near 0, and `log(exp(z) - 1)` overflows as well."""
    rest = see.one_minus(p)
    if rest is not None and (z := see.operand(rest, "exp")) is not None:
        return Log(0 - Expm1(z))
    pair = see.operands(p, "subtract")
    less_one = pair and see.number(pair[1]) == 1
    z = see.operand(pair[0], "exp") if less_one else see.operand(p, "expm1")
    return None if z is None else z + Log(0 - Expm1(-z))


@_logarithm
def log_of_cosh(p: Node, see: Sight) -> Node | None:
    """`cosh` overflows where its logarithm is little more than `abs`."""
    z = see.operand(p, "cosh")
    return None if z is None else LogAddExp(z, -z) - math.log(2)


def _logit(p: Node, see: Sight) -> Node | None:
    """`z`, if `p` is its sigmoid, however that is written."""
    z = see.operand(p, "sigmoid")
    return _logit_of_quotient(p, see) if z is None else z


def _logit_of_quotient(p: Node, see: Sight) -> Node | None:
    """`z`, if `p` is `1 / (1 + exp(-z))`, `(1 + exp(-z)) ** -1` or `exp(z) / (1 + exp(z))`."""
    if (pair := see.operands(p, "power")) and see.number(pair[1]) == -1:
        top, bottom = None, pair[0]
    elif pair := see.operands(p, "divide"):
        top, bottom = pair
    else:
        return None
    power = see.one_plus(bottom)
    z = None if power is None else see.operand(power, "exp")
    if power is None or z is None:
        return None
    if top is None or see.number(top) == 1:
        return see.negated(z)
    return z if _same_exponential(top, power, see) else None


def _scores(p: Node, see: Sight) -> tuple[Node, tuple[int, ...]] | None:
    """`z` and the axes, if `p` is `exp(z) / sum(exp(z), axes)`."""
    pair = see.operands(p, "divide")
    op = see.op(pair[1], ReduceSumOp) if pair else None
    if op is None or op.over_batch or not _same_exponential(pair[0], pair[1].inputs[0], see):
        return None
    lines_up = op.keepdims or op.axes == tuple(range(len(op.axes)))
    return (pair[0].inputs[0], op.axes) if lines_up else None


def _same_exponential(a: Node, b: Node, see: Sight) -> bool:
    first, second = see.operands(a, "exp"), see.operands(b, "exp")
    return bool(first and second) and first[0] is second[0]
