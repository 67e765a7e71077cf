"""Rewrites of conditions and selections, above all of the masks that derivatives carry."""

from __future__ import annotations

from typing import Any

from graphc.ir.dtypes import BOOL
from graphc.ops.elementwise import number
from graphc.ops.primitives import Iota
from graphc.show.algebra.numbers import ONE
from graphc.show.algebra.terms import Factor, Given, Product, Term, Word
from graphc.transforms.rewriting import Rewrites

CONDITIONS = Rewrites()
on = CONDITIONS.on

_OPPOSITES = {"less": "greater_equal", "greater": "less_equal", "equal": "not_equal"}


def _lone(term: Term) -> Term:
    """What integers or a condition only rearrange; else the term itself."""
    return term if term.dtype.kind == "f" else term.factors[0].base


def _known(term: Term) -> Any:
    """The one value of an integer or a condition that is the same everywhere, or None."""
    op = _lone(term).op
    return number(op.leaf) if isinstance(op, Given) and op.leaf.name is None else None


@on("equal")
def equal_positions(term: Term) -> Term | None:
    """`arange(n)[:, None] == arange(n)` is the identity matrix."""
    a, b = term.inputs
    if a.function == "subtract" and _known(b) == 0:
        a, b = a.inputs
    if _lone(a) is not _lone(b) or not isinstance(_lone(a).op, Iota):
        return None
    same = term.algebra.eye(_lone(a).size, BOOL)
    return term.with_factors([Factor(same, a.factors[0].labels + b.factors[0].labels)])


@on("greater")
def positive_count(term: Term) -> Term | None:
    """`3 > 0` is True, and `3 * eye > 0` is the identity matrix."""
    count, zero = term.inputs
    factors = [factor for factor in count.factors if factor.base.function != "count"]
    if zero.number != 0 or any(factor.base.function != "eye" for factor in factors):
        return None
    if count.coefficient <= 0 or not factors:
        return term.algebra.truth(count.coefficient > 0, term.shape)
    same = term.algebra.eye(factors[0].base.shape[0], BOOL)
    return term.with_factors([Factor(same, factors[0].labels)]) if len(factors) == 1 else None


@on("invert", "bitwise_and", "bitwise_or")
def known_logic(term: Term) -> Term | None:
    """`m & True` and `m | m` are `m`, `m | True` is True, and `~(a < b)` is `a >= b`."""
    if term.dtype != BOOL:
        return None
    a, b = term.inputs[0], term.inputs[-1]
    if term.function == "invert":
        if a.function in _OPPOSITES and a.inputs[0].dtype.kind == "f":
            return term.algebra.apply(_OPPOSITES[a.function], *a.inputs, dtype=BOOL)
        return None if _known(a) is None else term.algebra.truth(not _known(a), term.shape)
    for x, other in ((a, b), (b, a)):
        if _known(x) is not None:
            return other if _known(x) == (term.function == "bitwise_and") else x
    return a if a is b else None


@on("cast")
def cast_inwards(term: Term) -> Term | None:
    """A cast to real numbers goes inside transposes, where it may meet a number or `eye`."""
    (x,) = term.inputs
    if term.dtype.kind != "f" or x.dtype.kind == "f":
        return x if term.dtype == x.dtype else None
    if _known(x) is not None:
        return term.algebra.number(_known(x), term.shape)
    if x.function == "same":
        return term.algebra.eye(x.shape[0])
    if x.function == "bitwise_and" and x.dtype == BOOL:
        return x.inputs[0].as_real() * x.inputs[1].as_real()
    if _lone(x) is x:
        return None
    return x.with_factors(f._replace(base=f.base.as_real()) for f in x.factors)


@on("where")
def known_choice(term: Term) -> Term | None:
    """The condition is known, or makes no difference."""
    condition, a, b = term.inputs
    value = True if a is b else _known(condition)
    return None if value is None else a if value else b


@on("where")
def identity_mask(term: Term) -> Term | None:
    """`where(eye, a, 0)` is `eye * a`."""
    condition, a, b = term.inputs
    if b.number != 0 or condition.dtype != BOOL:
        return None
    if condition.function == "bitwise_and":
        for mask, rest in (condition.inputs, condition.inputs[::-1]):
            if _lone(mask).function == "same":
                return mask.as_real() * term.with_inputs(rest, a, b)
    return condition.as_real() * a if _lone(condition).function == "same" else None


@on("where")
def repeated_choice(term: Term) -> Term | None:
    """`where(c, x * where(c, a, 0), 0)` is `where(c, x * a, 0)`."""
    condition, *branches = term.inputs
    for side, branch in enumerate(branches):
        for inner in (f for f in branch.factors if f.base.function == "where"):
            if inner.base.inputs[0] is condition and inner.labels == tuple(term.axes):
                chosen = inner._replace(base=inner.base.inputs[1 + side])
                branches[side] = branch.replacing([inner], [chosen])
                return term.with_inputs(condition, *branches)
    return None


@on("where")
def like_branches(term: Term) -> Term | None:
    """`where(c, 2 * x, x)` is `where(c, 2, 1) * x`. Beside 0, `eye` and `1 / n` come out."""
    condition, a, b = term.inputs
    common = list(a.factors) if a.factors == b.factors else []
    if not (a.coefficient and b.coefficient):
        # Other factors stay: they may be NaN just where the condition hides them.
        common = [f for f in (*a.factors, *b.factors) if f.base.function in ("eye", "count")]
    if not common or term.dtype.kind != "f":
        return None
    rests = (x.with_factors(f for f in x.factors if f not in common) for x in (a, b))
    return term.with_factors([*common, term.with_inputs(condition, *rests).whole])


def _is_mask(factor: Factor) -> bool:
    """Whether the factor is 1 where a condition holds, and 0 elsewhere."""
    base = factor.base
    return base.function == "cast" and base.inputs[0].dtype == BOOL and factor.power > 0


@on(Product)
def repeated_mask(term: Term) -> Term | None:
    """`(x > 0) ** 2` is `x > 0`."""
    masks = [factor for factor in term.summand if _is_mask(factor) and factor.power != 1]
    return term.replacing(masks, (mask._replace(power=ONE) for mask in masks)) if masks else None


@on(Product)
def shared_tie(term: Term) -> Term | None:
    """`(a >= b) * where(a == b, 0.5, 1)` is `heaviside(a - b, 0.5)`."""
    for tie in (f for f in term.summand if f.base.function == "where" and f.power == 1):
        equal, half, one = tie.base.inputs
        if (equal.function, half.number, one.number) != ("equal", 0.5, 1):
            continue
        for mask in (f for f in term.summand if _is_mask(f) and f.labels == tie.labels):
            (wins,) = mask.base.inputs
            is_order = wins.function in ("greater_equal", "less_equal")
            if is_order and set(wins.inputs) == set(equal.inputs):
                a, b = (x.as_real() for x in wins.inputs)
                margin = a - b if wins.function == "greater_equal" else b - a
                step = term.algebra.apply(Word("heaviside"), margin)
                return term.replacing([tie, mask], [Factor(step, tie.labels)])
    return None
