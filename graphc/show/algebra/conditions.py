"""Rewrites of conditions and selections, above all of the masks that derivatives carry."""

from __future__ import annotations

from typing import Any

from graphc.ir import Constant, Node, Type
from graphc.ir.dtypes import BOOL
from graphc.ops.primitives import Iota
from graphc.show.algebra.builder import Algebra
from graphc.show.algebra.terms import (
    ONE,
    Count,
    Eye,
    Factor,
    Heaviside,
    Monomial,
    Product,
    Same,
    fresh,
    monomial,
    number_in,
    opened,
    tidy,
)
from graphc.transforms.forms import function
from graphc.transforms.rewriting import Rewrites

CONDITIONS = Rewrites()
on = CONDITIONS.on

_OPPOSITES = {"less": "greater_equal", "greater": "less_equal", "equal": "not_equal"}


def _lone(node: Node) -> Node:
    """What the node only rearranges; else the node itself."""
    is_view = isinstance(node.op, Product) and node.dtype.kind != "f"
    return node.inputs[0] if is_view else node


def _known(node: Node) -> Any:
    """The one value of an integer or a condition that is the same everywhere, or None."""
    x = _lone(node)
    return x.value.item() if isinstance(x, Constant) and x.name is None and not x.shape else None


@on("equal")
def equal_positions(node: Node, algebra: Algebra) -> Node | None:
    """`arange(n)[:, None] == arange(n)` is the identity matrix."""
    a, b = node.inputs
    if function(a) == "subtract" and _known(b) == 0:
        a, b = a.inputs
    if _lone(a) is not _lone(b) or not isinstance(_lone(a).op, Iota):
        return None
    output = fresh(node.shape)
    indices = (*monomial(a, output).used, *monomial(b, output).used)
    if len(indices) < 2:
        return algebra.truth(True, node.shape)
    size = indices[0].size
    same = algebra.make(Same(size), [], Type((size, size), BOOL))
    return algebra.product(Monomial(ONE, [Factor(same, indices)], output))


@on("greater")
def positive_count(node: Node, algebra: Algebra) -> Node | None:
    """`3 > 0` is True, and `3 * eye > 0` is the identity matrix."""
    count, zero = node.inputs
    term = monomial(count)
    factors = [factor for factor in term.factors if not isinstance(factor.base.op, Count)]
    if number_in(zero) != 0 or not all(isinstance(f.base.op, Eye) for f in factors):
        return None
    if term.coefficient <= 0 or not factors:
        return algebra.truth(term.coefficient > 0, node.shape)
    if len(factors) > 1:
        return None
    (eye,) = factors
    same = algebra.make(Same(eye.base.shape[0]), [], Type(eye.base.shape, BOOL))
    return algebra.product(Monomial(ONE, [Factor(same, eye.indices)], term.output))


@on("invert", "bitwise_and", "bitwise_or")
def known_logic(node: Node, algebra: Algebra) -> Node | None:
    """`m & True` and `m | m` are `m`, `m | True` is True, and `~(a < b)` is `a >= b`."""
    if node.dtype != BOOL:
        return None
    a, b = node.inputs[0], node.inputs[-1]
    if function(node) == "invert":
        if function(a) in _OPPOSITES and a.inputs[0].dtype.kind == "f":
            return algebra.function(_OPPOSITES[str(function(a))], *a.inputs, dtype=BOOL)
        return None if _known(a) is None else algebra.truth(not _known(a), node.shape)
    for x, other in ((a, b), (b, a)):
        if _known(x) is not None:
            return other if _known(x) == (function(node) == "bitwise_and") else x
    return a if a is b else None


@on("cast")
def cast_inwards(node: Node, algebra: Algebra) -> Node | None:
    """A cast to real numbers goes inside transposes, where it may meet a number or `eye`."""
    (x,) = node.inputs
    if node.dtype.kind != "f" or x.dtype.kind == "f":
        return x if node.dtype == x.dtype else None
    if (value := _known(x)) is not None:
        return algebra.number(tidy(value), node.shape)
    if isinstance(x.op, Same):
        return algebra.eye(*fresh(x.shape)).base
    if function(x) == "bitwise_and" and x.dtype == BOOL:
        return algebra.multiply(*map(algebra.as_real, x.inputs))
    if not isinstance(x.op, Product):
        return None
    term = opened(x)
    return algebra.product(
        term.with_factors(f._replace(base=algebra.as_real(f.base)) for f in term.factors)
    )


@on("where")
def known_choice(node: Node, algebra: Algebra) -> Node | None:
    """The condition is known, or makes no difference."""
    condition, a, b = node.inputs
    value = True if a is b else _known(condition)
    return None if value is None else a if value else b


@on("where")
def identity_mask(node: Node, algebra: Algebra) -> Node | None:
    """`where(eye, a, 0)` is `eye * a`."""
    condition, a, b = node.inputs
    if number_in(b) != 0 or condition.dtype != BOOL:
        return None
    if isinstance(_lone(condition).op, Same):
        return algebra.multiply(algebra.as_real(condition), a)
    if function(condition) == "bitwise_and":
        for mask, rest in (condition.inputs, condition.inputs[::-1]):
            if isinstance(_lone(mask).op, Same):
                return algebra.multiply(
                    algebra.as_real(mask), algebra.function("where", rest, a, b)
                )
    return None


@on("where")
def repeated_choice(node: Node, algebra: Algebra) -> Node | None:
    """`where(c, x * where(c, a, 0), 0)` is `where(c, x * a, 0)`."""
    condition, *branches = node.inputs
    for position, branch in enumerate(branches):
        term = monomial(branch)
        for factor in term.factors:
            inner = factor.base
            aligned = factor.indices == term.output
            if function(inner) == "where" and inner.inputs[0] is condition and aligned:
                chosen = factor._replace(base=inner.inputs[1 + position])
                factors = [*term.without(factor).factors, chosen]
                branches[position] = algebra.product(term.with_factors(factors))
                return algebra.make(node.op, [condition, *branches], node.type)
    return None


@on("where")
def like_branches(node: Node, algebra: Algebra) -> Node | None:
    """`where(c, 2 * x, x)` is `where(c, 2, 1) * x`. Beside 0, `eye` and `1 / n` come out."""
    if node.dtype.kind != "f":
        return None
    output = fresh(node.shape)
    a, b = (monomial(x, output) for x in node.inputs[1:])
    if a.kind == b.kind:
        common = list(a.factors)
    elif not (a.coefficient and b.coefficient):
        # Other factors stay: they may be NaN just where the condition hides them.
        common = [f for f in (*a.factors, *b.factors) if isinstance(f.base.op, Eye | Count)]
    else:
        return None
    if not common:
        return None
    places = {factor.place for factor in common}
    rests = (x.with_factors(f for f in x.factors if f.place not in places) for x in (a, b))
    choice = algebra.function("where", node.inputs[0], *map(algebra.product, rests))
    return algebra.product(Monomial(ONE, [*common, Factor(choice, output)], output))


def _indicated(factor: Factor) -> Node | None:
    """The condition, if the factor is 1 where that holds and 0 elsewhere."""
    is_cast = function(factor.base) == "cast" and factor.power > 0
    return factor.base.inputs[0] if is_cast and factor.base.inputs[0].dtype == BOOL else None


@on(Product)
def repeated_mask(node: Node, algebra: Algebra) -> Node | None:
    """`(x > 0) ** 2` is `x > 0`."""
    term = opened(node)
    if all(_indicated(factor) is None for factor in term.factors):
        return None
    factors = (f if _indicated(f) is None else f._replace(power=ONE) for f in term.factors)
    return algebra.product(term.with_factors(factors))


@on(Product)
def shared_tie(node: Node, algebra: Algebra) -> Node | None:
    """`(a >= b) * where(a == b, 0.5, 1)` is `heaviside(a - b, 0.5)`."""
    term = opened(node)
    for tie in (f for f in term.factors if function(f.base) == "where" and f.power == 1):
        equal, *shares = tie.base.inputs
        if function(equal) != "equal" or list(map(number_in, shares)) != [0.5, 1]:
            continue
        for mask in (f for f in term.factors if f.indices == tie.indices):
            wins = _indicated(mask)
            if wins is None or set(wins.inputs) != set(equal.inputs):
                continue
            sign = {"greater_equal": ONE, "less_equal": -ONE}.get(str(function(wins)))
            if sign is not None and wins.inputs[0].dtype.kind == "f":
                axes = fresh(wins.shape)
                parts = (
                    Monomial(s, [Factor(x, axes)], axes) for s, x in zip((sign, -sign), wins.inputs)
                )
                step = algebra.real(Heaviside(), [algebra.total(parts, axes)], wins.shape)
                factors = [*term.without(tie, mask).factors, Factor(step, tie.indices)]
                return algebra.product(term.with_factors(factors))
    return None
