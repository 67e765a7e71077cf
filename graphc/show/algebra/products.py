"""Rewrites of products.

They leave two forms: a product that sums over nothing, and a contraction whose factors are all
linked by the labels that it sums over.
"""

from __future__ import annotations

from graphc.show.algebra.numbers import ONE, Number, is_whole, tidy, times
from graphc.show.algebra.terms import WIDEST, Factor, Labels, Product, Term, sizes_in, without
from graphc.transforms.rewriting import Rewrites

PRODUCTS = Rewrites()
on = PRODUCTS.on


@on(Product)
def lone_factor(term: Term) -> Term | None:
    """`1 * x` is `x`, and so are a transpose of its transpose and a broadcast to its own shape."""
    return term.inputs[0] if term.op == Product(ONE, (tuple(term.axes),), (ONE,)) else None


@on(Product)
def zero_product(term: Term) -> Term | None:
    """`0 * x` is 0, and so is a sum over nothing."""
    vanishes = not term.coefficient or 0 in term.summed.values()
    return term.algebra.number(0, term.shape) if vanishes else None


@on(Product)
def nested_products(term: Term) -> Term | None:
    """`(2 * a) * (3 * b)` is `6 * a * b`. But `(x ** 2) ** 0.5` is not `x`."""
    opened, parts = [], []
    scale: Number = ONE
    room = WIDEST - len(term.inputs)
    for factor in (f for f in term.summand if isinstance(f.base.op, Product) and is_whole(f.power)):
        base, _, power = factor
        inverts_eye = power < 0 and any(x.function == "eye" for x in base.inputs)
        if not (base.summed or inverts_eye or len(base.factors) > max(room, 0) + 1):
            room -= len(base.factors) - 1
            scale = times(scale, base.coefficient, int(power))
            opened.append(factor)
            for inner in base.factors:
                parts.append(inner.seen_through(factor)._replace(power=times(inner.power, power)))
    return term.replacing(opened, parts, scale) if opened else None


@on(Product)
def like_factors(term: Term) -> Term | None:
    """`x * x` is `x ** 2`, and `x / x` is 1."""
    powers: dict[tuple[Term, Labels], Number] = {}
    for base, labels, power in term.summand:
        powers[base, labels] = powers.get((base, labels), 0) + power
    merged = [Factor(*place, tidy(power)) for place, power in powers.items() if power]
    return term.replacing(term.summand, merged) if len(merged) < len(term.summand) else None


@on(Product)
def identity_factor(term: Term) -> Term | None:
    """`eye @ x` is `x`: beside an identity matrix, its two labels are the same."""
    for eye in (f for f in term.summand if f.base.function == "eye" and f.power > 0):
        kept, gone = sorted(eye.labels, key=[*term.axes, *term.summed].index)
        factors = [factor.renamed({gone: kept}) for factor in without(term.summand, eye)]
        if kept == gone:
            return term.replacing(term.summand, factors)
        if gone in term.summed:
            return term.replacing(term.summand, factors, ONE / term.summed[gone])
        result = term.with_factors([*factors, Factor(eye.base, (kept, gone))])
        if result is not term:
            return result
    return None


@on(Product)
def factors_out_of_sums(term: Term) -> Term | None:
    """`sum(c * x)` is `c * sum(x)`, and `outer(a, b) @ x` is `a * (b @ x)`."""
    if not term.summed:
        return None
    linked = {-1}
    for _ in term.summed:
        hosts = [set(f.labels) for f in term.summand if linked.intersection(f.labels)]
        linked = {i for host in hosts for i in host if i < 0}
    # A vector that scales the rows or the columns of a matrix stays beside it.
    inside = [f for f in term.summand if any(f.labels) and any(set(f.labels) <= h for h in hosts)]
    free = {i: size for i, size in sizes_in(inside).items() if i > 0}
    core = term.algebra.product(inside, free)
    if core is term:
        return None
    return term.with_factors([*without(term.summand, *inside), Factor(core, tuple(free))])
