"""Rewrites of sums. Those in `SEARCHES` try another form, and keep it if it is shorter."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple

from graphc.ops.primitives import Elementwise
from graphc.show.algebra.numbers import ONE, Number, is_whole, magnitude, tidy, times
from graphc.show.algebra.terms import WIDEST, Factor, Product, Term, sizes_in, without
from graphc.transforms.rewriting import Rewrites

SUMS = Rewrites()
SEARCHES = Rewrites()


@SUMS.on("total")
def like_terms(term: Term) -> Term | None:
    """`x + 2 * x` is `3 * x`, and `x + 0` is `x`."""
    merged: dict[tuple[Factor, ...], Number] = {}
    for x in term.inputs:
        merged[x.factors] = merged.get(x.factors, 0) + x.coefficient
    if len(merged) == len(term.inputs) > 1 and all(merged.values()):
        return None
    left = [term.algebra.product(factors, term.axes, tidy(c)) for factors, c in merged.items() if c]
    if len(left) < 2:
        return left[0] if left else term.algebra.number(0, term.shape)
    return term.algebra.total(left)


@SUMS.on("total", Elementwise)
def broadcast_last(term: Term) -> Term | None:
    """A function of repeated values is a repeat of the function."""
    used = dict(sorted(sizes_in(f for x in term.inputs for f in x.factors).items()))
    if used == term.axes:
        return None
    inputs = (term.algebra.product(x.factors, used, x.coefficient) for x in term.inputs)
    small = term.with_inputs(*inputs, shape=tuple(used.values()))
    return term.with_factors([Factor(small, tuple(used))])


@SUMS.on("total")
def nested_sums(term: Term) -> Term | None:
    """`a - (b + c)` is `a - b - c`, unless `b + c` is needed elsewhere."""
    terms: list[Term] = []
    for x in term.inputs:
        lone = len(x.factors) == 1 and x.coefficient in (1, -1) and _is_sum(x.factors[0])
        opens = lone and x.factors[0].base not in term.algebra.shared
        terms += _multiplied_out(x, x.factors[0]) if opens else [x]
    return term.algebra.total(terms) if len(term.inputs) < len(terms) <= WIDEST else None


@SUMS.on("total")
def common_number(term: Term) -> Term | None:
    """`2 * a - 2 * b` is `2 * (a - b)`, and `-a - b` is `-(a + b)`."""
    sizes = {magnitude(x.coefficient) for x in term.inputs}
    unit = sizes.pop() if len(sizes) == 1 else ONE
    if all(x.coefficient < 0 for x in term.inputs):
        unit = -unit
    if unit == 1:
        return None
    rest = term.with_inputs(
        *(x.with_coefficient(times(x.coefficient, unit, -1)) for x in term.inputs)
    )
    return term.algebra.product([rest.whole], term.axes, unit)


@SEARCHES.on("total")
def cancelling_terms(term: Term) -> Term | None:
    """`y * (1 - p) - (1 - y) * p` is `y - p`."""
    parts = [(x, factors) for x in term.inputs for factors in _expansions(x)]
    if not len(term.inputs) < len(parts) <= WIDEST:
        return None
    terms = [x.with_factors(factors) for x, factors in parts]
    cancels = len({x.factors for x in terms}) < len(terms)
    return _if_shorter(term.algebra.total(terms), term) if cancels else None


@SEARCHES.on("total")
def common_factor(term: Term) -> Term | None:
    """`a * x + a * y` is `a * (x + y)`, and `A @ x + A.T @ x` is `(A + A.T) @ x`."""
    holders: dict[Hashable, dict[int, _Split]] = {}
    for position, x in enumerate(term.inputs):
        for split in _splits(x):
            base, labels, power = split.factor
            pattern = tuple(~labels.index(i) if i < 0 else i for i in labels)
            key = (base, pattern, None if base.function == "total" else power)
            holders.setdefault(key, {})[position] = split
    for found in sorted((x for x in holders.values() if len(x) > 1), key=len, reverse=True):
        others = [x for position, x in enumerate(term.inputs) if position not in found]
        others.insert(min(found), _factored(list(found.values()), term))
        # The batch size has to reach the batch sum, which it makes a mean.
        is_count = found[min(found)].factor.base.function == "count"
        if (result := _if_shorter(term.algebra.total(others), term, is_count)) is not None:
            return result
    return None


@SEARCHES.on(Product)
def cancelling_factors(term: Term) -> Term | None:
    """`p * (y / p - 1)` is `y - p`, and `p * (eye - q)` is `diag(p) - outer(q, p)`."""
    for factor in filter(_is_sum, term.summand):
        others = without(term.summand, factor)
        inner = [f for x in factor.base.inputs for f in x.factors]
        diagonal = _has_eye(inner) and not all(other.is_scalar for other in others)
        cancels = any(a.base is b.base and a.power * b.power < 0 for a in inner for b in others)
        if diagonal or cancels:
            spread = term.algebra.total(_multiplied_out(term, factor))
            if diagonal and not term.summed:
                return spread
            if (result := _if_shorter(spread, term, slack=2 * diagonal)) is not None:
                return result
    return None


@SEARCHES.on(Product)
def conjugate_factors(term: Term) -> Term | None:
    """`(1 - x) * (1 + x)` is `1 - x ** 2`."""
    sums = [f for f in term.summand if f.base.function == "total" and len(f.base.inputs) == 2]
    for a, b in itertools.combinations(sums, 2):
        alike = {x.factors for x in a.base.inputs} == {x.factors for x in b.base.inputs}
        if alike and a.labels == b.labels and a.power == b.power and is_whole(a.power):
            total = term.algebra.total(x * y for x in a.base.inputs for y in b.base.inputs)
            return _if_shorter(term.replacing([a, b], [a._replace(base=total)]), term)
    return None


def _if_shorter(new: Term, old: Term, slack: int = 0) -> Term | None:
    return new if new is not old and new.weight < old.weight + slack else None


def _is_sum(factor: Factor) -> bool:
    return factor.base.function == "total" and factor.power == 1


def _has_eye(factors: Iterable[Factor]) -> bool:
    return any(factor.base.function == "eye" for factor in factors)


def _multiplied_out(term: Term, total: Factor) -> list[Term]:
    """A term for each one in `total`, which is a factor of `term`."""
    return [term.replacing([total], [total._replace(base=x)]) for x in total.base.inputs]


def _expansions(term: Term) -> Iterator[tuple[Factor, ...]]:
    """The factors of each term that comes of multiplying out the first two sums."""
    choices: list[list[Factor]] = []
    for factor in term.factors:
        base, parts = factor.base, [factor.base]
        if factor.power == 1 and sum(len(choice) > 1 for choice in choices) < 2:
            if base.function == "total":
                parts = list(base.inputs)
            elif base.function == "sigmoid" and base.inputs[0].coefficient < 0:
                parts = [term.algebra.number(1, base.shape), -base.with_inputs(-base.inputs[0])]
        choices.append([factor._replace(base=part) for part in parts])
    return itertools.product(*choices)


class _Split(NamedTuple):
    """A term as a factor that could be pulled out, times the rest."""

    factor: Factor
    rest: list[Factor]
    coefficient: Number


def _splits(term: Term) -> Iterator[_Split]:
    for factor in term.factors:
        others = without(term.factors, factor)
        if factor.is_scalar or not _has_eye(term.factors):
            yield _Split(factor, others, term.coefficient)
        if factor.base.summed and factor.power == 1 and all(f.is_scalar for f in others):
            inner = [f.seen_through(factor) for f in factor.base.summand]
            yield from (_Split(f, others + without(inner, f), term.coefficient) for f in inner)


def _factored(splits: Sequence[_Split], like: Term) -> Term:
    """The sum of the terms, as their common factor times the sum of the rest."""
    common = splits[0].factor._replace(power=min(split.factor.power for split in splits))
    sizes = like.axes | sizes_in([common])
    # The axes keep the order that the largest factor has, so that it needs no transpose.
    largest = max((f.labels for f in splits[0].rest), key=len, default=())
    leads = sizes != like.axes and set(largest) <= set(sizes)
    labels = tuple(dict.fromkeys((*largest, *sizes) if leads else sizes))
    rests = []
    for factor, rest, coefficient in splits:
        own = dict(zip(common.labels, factor.labels))
        left = factor._replace(power=tidy(factor.power - common.power))
        axes = {own.get(i, i): sizes[i] for i in labels}
        rests.append(like.algebra.product([*rest, left], axes, coefficient))
    return like.with_factors([common, Factor(like.algebra.total(rests), labels)])
