"""Rewrites of powers, exponentials, inverses and linear operations."""

from __future__ import annotations

from collections.abc import Hashable

from graphc.ir import Node
from graphc.ops.activations import LogSoftmaxOp, SoftmaxOp
from graphc.ops.cumulative import CumSumOp
from graphc.ops.gather import OneHotOp, TakeOp
from graphc.ops.indexing import IndexOp
from graphc.ops.linalg import InverseOp
from graphc.ops.matrices import TriangleOp
from graphc.ops.primitives import GatherOp, PadOp, ReshapeOp, SliceOp, WindowOp
from graphc.show.algebra.builder import Algebra, batch_among
from graphc.show.algebra.terms import (
    ONE,
    Count,
    Factor,
    Monomial,
    OverBatch,
    Product,
    Total,
    fresh,
    monomial,
    number_in,
    opened,
    terms_of,
)
from graphc.transforms.forms import function
from graphc.transforms.rewriting import Rewrites

FUNCTIONS = Rewrites()
on = FUNCTIONS.on

_SELECTIONS = (ReshapeOp, SliceOp, IndexOp, TakeOp, GatherOp, WindowOp)
_LINEAR = (*_SELECTIONS, PadOp, TriangleOp, CumSumOp)


@on("power")
def numeric_power(node: Node, algebra: Algebra) -> Node | None:
    """A power with a number as its exponent is a product."""
    base, exponent = node.inputs
    if (power := number_in(exponent)) is None:
        return None
    output = fresh(node.shape)
    return algebra.product(Monomial(ONE, [Factor(base, output, power)], output))


@on(Product)
def raised_power(node: Node, algebra: Algebra) -> Node | None:
    """`x * x ** (y - 1)` is `x ** y`."""
    term = opened(node)
    for high in (f for f in term.factors if function(f.base) == "power" and f.power == 1):
        base, exponent = high.base.inputs
        for low in (f for f in term.factors if f.base is base and f.indices == high.indices):
            axes = fresh(base.shape)
            total = algebra.total([monomial(exponent, axes), Monomial(low.power, [], axes)], axes)
            merged = high._replace(base=algebra.function("power", base, total))
            return algebra.product(term.with_factors([*term.without(low, high).factors, merged]))
    return None


@on("exp", "log")
def inverse_functions(node: Node, algebra: Algebra) -> Node | None:
    """`log(exp(x))` and `exp(log(x))` are `x`, and `exp(log_softmax(x))` is `softmax(x)`."""
    (x,) = node.inputs
    if {function(node), function(x)} == {"exp", "log"}:
        return x.inputs[0]
    if function(node) == "exp" and isinstance(x.op, LogSoftmaxOp):
        return algebra.make(SoftmaxOp(x.op.axes), x.inputs, x.type)
    return None


@on(Product)
def sum_of_one_hot(node: Node, algebra: Algebra) -> Node | None:
    """`sum(eye(n)[label])` is 1."""
    term = opened(node)
    for row in (f for f in term.factors if isinstance(f.base.op, OneHotOp) and f.power > 0):
        rest, last = term.without(row), row.indices[-1]
        if last in term.summed and sum(f.indices.count(last) for f in term.factors) == 1:
            return algebra.product(
                rest._replace(summed=tuple(i for i in term.summed if i is not last))
            )
    return None


@on(InverseOp)
def inverse_of_transpose(node: Node, algebra: Algebra) -> Node | None:
    """`inv(A.T)` is `inv(A).T`."""
    (x,) = node.inputs
    if x.op != Product(ONE, ((1, 0),), (ONE,), ()) or x.ndim != 2:
        return None
    return algebra.make(x.op, [algebra.make(node.op, x.inputs, node.type)], node.type)


@on(ReshapeOp)
def needless_reshape(node: Node, algebra: Algebra) -> Node | None:
    """Of two reshapes the second is enough, and axes of size 1 come and go as indices do."""
    (x,) = node.inputs
    if isinstance(x.op, ReshapeOp):
        return algebra.make(node.op, x.inputs, node.type)
    if [size for size in x.shape if size != 1] != [size for size in node.shape if size != 1]:
        return None
    output = fresh(node.shape)
    long = (index for index in output if index.size != 1)
    indices = tuple(None if size == 1 else next(long) for size in x.shape)
    return algebra.product(
        Monomial(ONE, [Factor(x, output if x.shape == node.shape else indices)], output)
    )


def _is_linear(node: Node) -> bool:
    """Whether the node is a linear function of its first input."""
    if isinstance(node.op, OverBatch):
        return node.op.kind in ("sum", "mean")
    padded = isinstance(node.op, PadOp) and node.op.value != 0
    return isinstance(node.op, _LINEAR) and node.dtype.kind == "f" and not padded


def _applied(linear: Node, x: Node, algebra: Algebra) -> Node:
    """The linear function of `x`, which may have fewer axes if that is a sum over the batch."""
    if isinstance(linear.op, OverBatch):
        return algebra.make(linear.op, [x], linear.type.with_shape(x.shape))
    inputs = [x, *linear.inputs[1:]]
    return algebra.make(linear.op, inputs, linear.type._replace(batch=batch_among(inputs)))


@on(*_LINEAR)
def scalars_out_of_linear(node: Node, algebra: Algebra) -> Node | None:
    """`(c * x)[i]` is `c * x[i]`, and any part of a repeated scalar is that scalar."""
    if not _is_linear(node):
        return None
    term, output = monomial(node.inputs[0]), fresh(node.shape)
    scalars = [factor for factor in term.factors if factor.is_scalar]
    rest = term.without(*scalars)._replace(coefficient=ONE)
    if not term.coefficient or (not rest.factors and isinstance(node.op, _SELECTIONS)):
        return algebra.product(Monomial(term.coefficient, scalars, output))
    if not rest.factors or (not scalars and term.coefficient == 1):
        return None
    inner = Factor(_applied(node, algebra.product(rest), algebra), output)
    return algebra.product(Monomial(term.coefficient, [*scalars, inner], output))


@on(OverBatch)
def shared_factors_out_of_batch(node: Node, algebra: Algebra) -> Node | None:
    """`batch_sum(c * x)` is `c * batch_sum(x)`, if the scalar `c` is the same for every example."""
    assert isinstance(node.op, OverBatch)
    (x,) = node.inputs
    if not x.batched and node.op.kind in ("mean", "max", "min"):
        return x
    if not _is_linear(node):
        return None
    term = monomial(x)
    varying = [i for factor in term.factors if factor.base.batched for i in factor.indices if i]
    shared = [f for f in term.factors if not f.base.batched and not f.uses(varying)]
    rest = term.without(*shared)._replace(coefficient=ONE)
    if rest.factors:
        inner = algebra.product(rest._replace(output=rest.used))
        if inner is x:
            return None
        total = Factor(_applied(node, inner, algebra), rest.used)
    else:
        total = Factor(algebra.real(Count(node.op.batch), [], ()))
    return algebra.product(term.with_factors([*shared, total]))


@on(Product)
def batch_mean(node: Node, algebra: Algebra) -> Node | None:
    """`batch_sum(x) / n` is `batch_mean(x)`, and `n * batch_mean(x)` is `batch_sum(x)`."""
    term = opened(node)
    for count in term.factors:
        if not isinstance(count.base.op, Count):
            continue
        kinds = ("sum", "mean") if count.power < 0 else ("mean", "sum")
        old, new = (OverBatch(kind, count.base.op.batch) for kind in kinds)
        for total in term.factors:
            if total.base.op == old and total.power == 1:
                other = total._replace(base=algebra.make(new, total.base.inputs, total.base.type))
                left = count._replace(power=count.power + (1 if count.power < 0 else -1))
                factors = [*term.without(count, total).factors, other, left]
                return algebra.product(term.with_factors(factors))
    return None


@on(Total)
def like_linear_terms(node: Node, algebra: Algebra) -> Node | None:
    """`batch_sum(a) - batch_sum(b)` is `batch_sum(a - b)`, and likewise for two equal paddings."""
    terms = terms_of(node)
    seen: dict[Hashable, Monomial] = {}
    for term in terms:
        if len(term.factors) != 1:
            continue
        ((linear, indices, power),) = term.factors
        if not (isinstance(linear.op, OverBatch | PadOp) and _is_linear(linear) and power == 1):
            continue
        first = seen.setdefault((linear.op, indices, linear.inputs[0].shape), term)
        if first is not term:
            axes = fresh(linear.inputs[0].shape)
            parts = (
                Monomial(x.coefficient, [Factor(x.factors[0].base.inputs[0], axes)], axes)
                for x in (first, term)
            )
            merged = Factor(_applied(linear, algebra.total(parts, axes), algebra), indices)
            joined = Monomial(ONE, [merged], term.output)
            return algebra.total(
                (joined if x is first else x for x in terms if x is not term), term.output
            )
    return None
