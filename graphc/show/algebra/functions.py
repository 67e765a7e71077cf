"""Rewrites of powers, exponentials, inverses and linear operations."""

from __future__ import annotations

from collections.abc import Hashable

from graphc.ops.activations import LogSoftmaxOp, SoftmaxOp
from graphc.ops.cumulative import CumSumOp
from graphc.ops.gather import OneHotOp, TakeOp
from graphc.ops.indexing import IndexOp
from graphc.ops.linalg import InverseOp
from graphc.ops.matrices import TriangleOp
from graphc.ops.primitives import GatherOp, PadOp, ReshapeOp, SliceOp, WindowOp
from graphc.show.algebra.numbers import ONE
from graphc.show.algebra.terms import Factor, Product, Term, Word, sizes_in, without
from graphc.transforms.rewriting import Rewrites

FUNCTIONS = Rewrites()
on = FUNCTIONS.on

_SELECTIONS = (ReshapeOp, SliceOp, IndexOp, TakeOp, GatherOp, WindowOp)


@on("power")
def numeric_power(term: Term) -> Term | None:
    """A power with a number as its exponent is a product."""
    base, exponent = term.inputs
    return None if exponent.number is None else base**exponent.number


@on(Product)
def raised_power(term: Term) -> Term | None:
    """`x * x ** (y - 1)` is `x ** y`."""
    for high in (f for f in term.summand if f.base.function == "power" and f.power == 1):
        base, exponent = high.base.inputs
        for low in (f for f in term.summand if f.base is base and f.labels == high.labels):
            raised = high.base.with_inputs(base, exponent + term.algebra.number(low.power))
            return term.replacing([low, high], [high._replace(base=raised)])
    return None


@on("exp", "log")
def inverse_functions(term: Term) -> Term | None:
    """`log(exp(x))` and `exp(log(x))` are `x`, and `exp(log_softmax(x))` is `softmax(x)`."""
    (x,) = term.inputs
    if term.function == "exp" and isinstance(x.op, LogSoftmaxOp):
        return term.algebra.apply(SoftmaxOp(x.op.axes), *x.inputs)
    return x.inputs[0] if {term.function, x.function} == {"exp", "log"} else None


@on(Product)
def sum_of_one_hot(term: Term) -> Term | None:
    """`sum(eye(n)[label])` is 1."""
    for row in (f for f in term.summand if isinstance(f.base.op, OneHotOp) and f.power > 0):
        last = row.labels[-1]
        if last in term.summed and sum(f.labels.count(last) for f in term.summand) == 1:
            return term.replacing([row], [], ONE / term.summed[last])
    return None


@on(InverseOp)
def inverse_of_transpose(term: Term) -> Term | None:
    """`inv(A.T)` is `inv(A).T`."""
    (x,) = term.inputs
    is_transpose = x.op == Product(ONE, ((2, 1),), (ONE,)) and x.ndim == 2
    return x.with_inputs(term.with_inputs(*x.inputs)) if is_transpose else None


@on(ReshapeOp)
def needless_reshape(term: Term) -> Term | None:
    """Of two reshapes the second is enough, and axes of size 1 come and go as labels do."""
    (x,) = term.inputs
    if isinstance(x.op, ReshapeOp):
        return term.with_inputs(*x.inputs)
    old, new = ({i: size for i, size in y.axes.items() if size != 1} for y in (x, term))
    if list(old.values()) != list(new.values()):
        return None
    names = dict.fromkeys(x.axes, 0) | dict(zip(old, new))
    return x if x.shape == term.shape else term.with_factors([x.whole.renamed(names)])


@on(*_SELECTIONS, PadOp, TriangleOp, CumSumOp)
def scalars_out_of_linear(term: Term) -> Term | None:
    """`(c * x)[i]` is `c * x[i]`, and any part of a repeated scalar is that scalar."""
    if term.dtype.kind != "f" or (isinstance(term.op, PadOp) and term.op.value != 0):
        return None
    x, *indices = term.inputs
    outside = [factor for factor in x.factors if factor.is_scalar]
    if rest := without(x.factors, *outside):
        outside.append(term.with_inputs(term.algebra.product(rest, x.axes), *indices).whole)
    elif x.coefficient and not isinstance(term.op, _SELECTIONS):
        return None
    return term.algebra.product(outside, term.axes, x.coefficient)


@on("batch_sum", "batch_mean", "batch_max", "batch_min")
def shared_factors_out_of_batch(term: Term) -> Term | None:
    """`batch_sum(c * x)` is `c * batch_sum(x)`, if the scalar `c` is the same for every example."""
    assert isinstance(term.op, Word)
    (x,) = term.inputs
    if not x.batched and term.function == "batch_sum":
        return x * term.algebra.apply(Word("count", term.op.batch), shape=())
    if not x.batched or term.function not in ("batch_sum", "batch_mean"):
        return None if x.batched else x
    varying = sizes_in(factor for factor in x.factors if factor.base.batched)
    shared = [f for f in x.factors if not (f.base.batched or varying.keys() & f.labels)]
    rest = without(x.factors, *shared)
    used = dict(sorted(sizes_in(rest).items()))
    total = term.with_inputs(term.algebra.product(rest, used), shape=tuple(used.values()))
    return x.with_factors([*shared, Factor(total, tuple(used))])


@on(Product)
def batch_mean(term: Term) -> Term | None:
    """`batch_sum(x) / n` is `batch_mean(x)`, and `n * batch_mean(x)` is `batch_sum(x)`."""
    for count in (f for f in term.summand if f.base.function == "count"):
        assert isinstance(count.base.op, Word)
        step = 1 if count.power < 0 else -1
        old, new = (Word(name, count.base.op.batch) for name in ("batch_sum", "batch_mean")[::step])
        for total in (f for f in term.summand if f.base.op == old and f.power == 1):
            other = total._replace(base=term.algebra.apply(new, *total.base.inputs))
            return term.replacing([count, total], [other, count._replace(power=count.power + step)])
    return None


@on("total")
def like_linear_terms(term: Term) -> Term | None:
    """`batch_sum(a) - batch_sum(b)` is `batch_sum(a - b)`, and likewise for two equal paddings."""
    seen: dict[Hashable, Term] = {}
    for x in (x for x in term.inputs if len(x.factors) == 1):
        linear, labels, power = x.factors[0]
        pads = isinstance(linear.op, PadOp) and linear.op.value == 0
        if power != 1 or not (pads or linear.function in ("batch_sum", "batch_mean")):
            continue
        first = seen.setdefault((linear.op, labels, linear.shape), x)
        if first is not x:
            inner = [(y.factors[0].base.inputs[0], y.coefficient) for y in (first, x)]
            a, b = (term.algebra.product([y.whole], y.axes, number) for y, number in inner)
            joined = term.with_factors([Factor(linear.with_inputs(a + b), labels)])
            return term.algebra.total(
                joined if y is first else y for y in term.inputs if y is not x
            )
    return None
