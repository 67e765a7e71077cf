"""Rewrites of sums. Those in `SEARCHES` try another form, and keep it if it is shorter."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Iterator, Sequence

from graphc.ir import Node
from graphc.ops.primitives import Elementwise
from graphc.show.algebra.builder import WIDEST, Algebra
from graphc.show.algebra.terms import (
    ONE,
    Count,
    Eye,
    Factor,
    Index,
    Indices,
    Monomial,
    Product,
    Total,
    fresh,
    is_contraction,
    is_whole,
    magnitude,
    monomial,
    opened,
    terms_of,
    tidy,
    times,
)
from graphc.transforms.forms import function
from graphc.transforms.rewriting import Rewrites

SUMS = Rewrites()
SEARCHES = Rewrites()


@SUMS.on(Total)
def like_terms(node: Node, algebra: Algebra) -> Node | None:
    """`x + 2 * x` is `3 * x`, and `x + 0` is `x`."""
    terms = terms_of(node)
    merged: dict[Hashable, Monomial] = {}
    for term in terms:
        before = merged[term.kind].coefficient if term.kind in merged else 0
        merged[term.kind] = term._replace(coefficient=tidy(before + term.coefficient))
    left = [term for term in merged.values() if term.coefficient]
    if len(left) < 2:
        return algebra.product(left[0]) if left else algebra.number(0, node.shape)
    return algebra.total(left, left[0].output) if len(left) < len(terms) else None


@SUMS.on(Total, Elementwise)
def broadcast_last(node: Node, algebra: Algebra) -> Node | None:
    """A function of repeated values is a repeat of the function."""
    output = fresh(node.shape)
    operands = [monomial(x, output) for x in node.inputs]
    used = tuple(index for index in output if any(index in x.used for x in operands))
    if used == output:
        return None
    inputs = [algebra.product(x._replace(output=used)) for x in operands]
    small = algebra.make(node.op, inputs, node.type.with_shape(index.size for index in used))
    return algebra.product(Monomial(ONE, [Factor(small, used)], output))


@SUMS.on(Total)
def nested_sums(node: Node, algebra: Algebra) -> Node | None:
    """`a - (b + c)` is `a - b - c`, unless `b + c` is needed elsewhere."""
    output = fresh(node.shape)
    terms: list[Monomial] = []
    for term in terms_of(node, output):
        lone = len(term.factors) == 1 and abs(term.coefficient) == 1
        inner = term.factors[0] if lone else None
        if inner and _is_sum(inner) and inner.base not in algebra.shared:
            terms += _multiplied_out(term, inner)
        else:
            terms.append(term)
    return algebra.total(terms, output) if len(node.inputs) < len(terms) <= WIDEST else None


@SUMS.on(Total)
def common_number(node: Node, algebra: Algebra) -> Node | None:
    """`2 * a - 2 * b` is `2 * (a - b)`, and `-a - b` is `-(a + b)`."""
    terms = terms_of(node)
    sizes = {magnitude(term.coefficient) for term in terms}
    unit = sizes.pop() if len(sizes) == 1 else ONE
    if all(term.coefficient < 0 for term in terms):
        unit = -unit
    if unit == 1:
        return None
    output = terms[0].output
    rest = (term._replace(coefficient=times(term.coefficient, unit, -1)) for term in terms)
    return algebra.product(Monomial(unit, [Factor(algebra.total(rest, output), output)], output))


@SEARCHES.on(Total)
def cancelling_terms(node: Node, algebra: Algebra) -> Node | None:
    """`y * (1 - p) - (1 - y) * p` is `y - p`."""
    output = fresh(node.shape)
    terms = [part for term in terms_of(node, output) for part in _expanded(term, algebra)]
    if not len(node.inputs) < len(terms) <= WIDEST:
        return None
    if len({monomial(algebra.product(term), output).kind for term in terms}) == len(terms):
        return None
    return _if_shorter(algebra.total(terms, output), node, algebra)


@SEARCHES.on(Total)
def common_factor(node: Node, algebra: Algebra) -> Node | None:
    """`a * x + a * y` is `a * (x + y)`, and `A @ x + A.T @ x` is `(A + A.T) @ x`."""
    output = fresh(node.shape)
    terms = terms_of(node, output)
    holders: dict[Hashable, dict[int, tuple[Monomial, Factor]]] = {}
    for position, term in enumerate(terms):
        for form, factor in _ways_to_split(term):
            pattern = tuple(
                factor.indices.index(i) if i in form.summed else i for i in factor.indices
            )
            power = None if isinstance(factor.base.op, Total) else factor.power
            holders.setdefault((id(factor.base), pattern, power), {})[position] = form, factor
    for found in sorted(holders.values(), key=len, reverse=True):
        if len(found) < 2:
            break
        others = [term for position, term in enumerate(terms) if position not in found]
        others.insert(min(found), _factored(list(found.values()), algebra))
        # The batch size has to reach the batch sum, which it makes a mean.
        is_count = isinstance(next(iter(found.values()))[1].base.op, Count)
        result = _if_shorter(algebra.total(others, output), node, algebra, slack=is_count)
        if result is not None:
            return result
    return None


@SEARCHES.on(Product)
def cancelling_factors(node: Node, algebra: Algebra) -> Node | None:
    """`p * (y / p - 1)` is `y - p`, and `p * (eye - q)` is `diag(p) - outer(q, p)`."""
    term = opened(node)
    for factor in filter(_is_sum, term.factors):
        others = term.without(factor).factors
        inner = [f for part in terms_of(factor.base) for f in part.factors]
        diagonal = _has_eye(inner) and not all(other.is_scalar for other in others)
        cancels = any(a.base is b.base and a.power * b.power < 0 for a in inner for b in others)
        if diagonal or cancels:
            spread = algebra.total(_multiplied_out(term, factor), term.output)
            if diagonal and not term.summed:
                return spread
            if (result := _if_shorter(spread, node, algebra, slack=2 * diagonal)) is not None:
                return result
    return None


@SEARCHES.on(Product)
def conjugate_factors(node: Node, algebra: Algebra) -> Node | None:
    """`(1 - x) * (1 + x)` is `1 - x ** 2`."""
    term = opened(node)
    sums = [f for f in term.factors if isinstance(f.base.op, Total) and len(f.base.inputs) == 2]
    for a, b in itertools.combinations(sums, 2):
        if a.indices != b.indices or a.power != b.power or not is_whole(a.power):
            continue
        axes = fresh(a.base.shape)
        if {x.kind for x in terms_of(a.base, axes)} == {x.kind for x in terms_of(b.base, axes)}:
            pairs = itertools.product(a.base.inputs, b.base.inputs)
            total = algebra.real(Total(), [algebra.multiply(*pair) for pair in pairs], a.base.shape)
            factors = [*term.without(a, b).factors, a._replace(base=total)]
            return _if_shorter(algebra.product(term.with_factors(factors)), node, algebra)
    return None


def _if_shorter(new: Node, old: Node, algebra: Algebra, slack: int = 0) -> Node | None:
    return new if new is not old and algebra.weight(new) < algebra.weight(old) + slack else None


def _is_sum(factor: Factor) -> bool:
    return isinstance(factor.base.op, Total) and factor.power == 1


def _has_eye(factors: Sequence[Factor]) -> bool:
    return any(isinstance(factor.base.op, Eye) for factor in factors)


def _multiplied_out(term: Monomial, total: Factor) -> list[Monomial]:
    """A term for each one in `total`, which is a factor of `term`."""
    rest = term.without(total)
    return [rest.with_factors([*rest.factors, total._replace(base=x)]) for x in total.base.inputs]


def _expanded(term: Monomial, algebra: Algebra) -> list[Monomial]:
    """The term with its first two sums multiplied out."""
    terms = [term]
    sums = [found for factor in term.factors if (found := _as_sum(factor, algebra))][:2]
    for old, total in sums:
        rests = (t.with_factors([*t.without(old).factors, total]) for t in terms)
        terms = [part for rest in rests for part in _multiplied_out(rest, total)]
    return terms


def _as_sum(factor: Factor, algebra: Algebra) -> tuple[Factor, Factor] | None:
    """The factor and the sum that it is, counting `sigmoid(-x)` as `1 - sigmoid(x)`."""
    base = factor.base
    if function(base) == "sigmoid" and factor.power == 1:
        argument = monomial(base.inputs[0])
        if argument.coefficient < 0:
            opposite = algebra.product(argument._replace(coefficient=-argument.coefficient))
            output = argument.output
            mirror = Factor(algebra.make(base.op, [opposite], base.type), output)
            base = algebra.total([Monomial(ONE, [], ()), Monomial(-ONE, [mirror], ())], output)
    total = factor._replace(base=base)
    return (factor, total) if _is_sum(total) else None


def _ways_to_split(term: Monomial) -> Iterator[tuple[Monomial, Factor]]:
    """Each factor that could be pulled out, with the form of the term in which it is a factor."""
    diagonal = _has_eye(term.factors)
    for factor in term.factors:
        if factor.is_scalar or not diagonal:
            yield term, factor
        main = all(other.is_scalar for other in term.without(factor).factors)
        if is_contraction(factor.base) and factor.power == 1 and main:
            inner = opened(factor.base, factor.indices)
            factors = [*term.without(factor).factors, *inner.factors]
            form = Monomial(term.coefficient, factors, term.output, inner.summed)
            yield from ((form, part) for part in inner.factors)


def _factored(found: Sequence[tuple[Monomial, Factor]], algebra: Algebra) -> Monomial:
    """The sum of the terms, as their common factor times the sum of the rest."""
    first, common = found[0]
    common = common._replace(power=min(factor.power for _, factor in found))
    bound: Indices = tuple(index for index in first.summed if index in common.indices)
    rests = []
    for form, factor in found:
        same: dict[Index | None, Index | None] = dict(zip(factor.indices, common.indices))
        factors = [
            *form.without(factor).factors,
            factor._replace(power=factor.power - common.power),
        ]
        renamed = [f._replace(indices=tuple(same.get(i, i) for i in f.indices)) for f in factors]
        own = tuple(index for index in form.summed if index not in same)
        rests.append(Monomial(form.coefficient, renamed, (), own))
    # The axes keep the order that the largest factor has, so that it needs no transpose.
    largest = max((f.indices for f in rests[0].factors if f.power), key=len, default=())
    axes = (*first.output, *bound)
    if set(largest) <= set(axes) and bound:
        axes = tuple(dict.fromkeys((*filter(None, largest), *axes)))
    return Monomial(ONE, [common, Factor(algebra.total(rests, axes), axes)], first.output, bound)
