"""Rewrites of products.

They leave two forms: a product that sums over nothing, and a bare contraction, whose coefficient is
1 and whose factors are all linked by the indices that it sums over.
"""

from __future__ import annotations

import math
from collections.abc import Hashable

from graphc.ir import Node
from graphc.show.algebra.builder import WIDEST, Algebra
from graphc.show.algebra.terms import (
    ONE,
    Eye,
    Factor,
    Index,
    Monomial,
    Product,
    is_contraction,
    is_whole,
    opened,
    tidy,
    times,
)
from graphc.transforms.rewriting import Rewrites

PRODUCTS = Rewrites()
on = PRODUCTS.on


@on(Product)
def lone_factor(node: Node, algebra: Algebra) -> Node | None:
    """`1 * x` is `x`, and so are a transpose of its transpose and a broadcast to its own shape."""
    plain = Product(ONE, (tuple(range(node.ndim)),), (ONE,), ())
    return node.inputs[0] if node.op == plain else None


@on(Product)
def zero_product(node: Node, algebra: Algebra) -> Node | None:
    """`0 * x` is 0, and so is a sum over nothing."""
    term = opened(node)
    vanishes = not term.coefficient or any(index.size == 0 for index in term.summed)
    return algebra.number(0, node.shape) if vanishes else None


@on(Product)
def nested_products(node: Node, algebra: Algebra) -> Node | None:
    """`(2 * a) * (3 * b)` is `6 * a * b`. But `(x ** 2) ** 0.5` is not `x`."""
    if not any(isinstance(x.op, Product) for x in node.inputs):
        return None
    outer = opened(node)
    coefficient, factors = outer.coefficient, []
    room = WIDEST - len(outer.factors)
    for factor in outer.factors:
        base, indices, power = factor
        inner = opened(base, indices)
        inverts_eye = power < 0 and any(isinstance(x.op, Eye) for x in base.inputs)
        fits = len(inner.factors) <= max(room, 0) + 1
        if is_contraction(base) or not is_whole(power) or inverts_eye or not fits:
            factors.append(factor)
            continue
        room -= len(inner.factors) - 1
        coefficient = times(coefficient, inner.coefficient, int(power))
        factors += [part._replace(power=times(part.power, power)) for part in inner.factors]
    return algebra.product(Monomial(coefficient, factors, outer.output, outer.summed))


@on(Product)
def like_factors(node: Node, algebra: Algebra) -> Node | None:
    """`x * x` is `x ** 2`, and `x / x` is 1."""
    term = opened(node)
    if len({factor.place for factor in term.factors if factor.power}) == len(term.factors):
        return None
    merged: dict[Hashable, Factor] = {}
    for factor in term.factors:
        before = merged[factor.place].power if factor.place in merged else 0
        merged[factor.place] = factor._replace(power=tidy(before + factor.power))
    return algebra.product(term.with_factors(f for f in merged.values() if f.power))


@on(Product)
def identity_factor(node: Node, algebra: Algebra) -> Node | None:
    """`eye @ x` is `x`: beside an identity matrix, its two indices are the same."""
    term = opened(node)
    order = (*term.output, *term.summed)
    for eye in term.factors:
        if not isinstance(eye.base.op, Eye) or eye.power < 0:
            continue
        kept, gone = sorted(filter(None, eye.indices), key=order.index)
        factors = [
            factor._replace(indices=tuple(kept if i is gone else i for i in factor.indices))
            for factor in term.without(eye).factors
        ]
        if kept is gone:
            return algebra.product(term.with_factors(factors))
        if gone in term.summed:
            summed = tuple(index for index in term.summed if index is not gone)
            return algebra.product(Monomial(term.coefficient, factors, term.output, summed))
        result = algebra.product(term.with_factors([*factors, algebra.eye(kept, gone)]))
        if result is not node:
            return result
    return None


@on(Product)
def sum_of_repeats(node: Node, algebra: Algebra) -> Node | None:
    """A sum over `n` copies of `x` is `n * x`."""
    term = opened(node)
    idle = [i for i in term.summed if not any(i in factor.indices for factor in term.factors)]
    if not idle:
        return None
    coefficient = times(term.coefficient, tidy(math.prod(index.size for index in idle)))
    summed = tuple(index for index in term.summed if index not in idle)
    return algebra.product(Monomial(coefficient, term.factors, term.output, summed))


@on(Product)
def factors_out_of_sums(node: Node, algebra: Algebra) -> Node | None:
    """`sum(c * x)` is `c * sum(x)`, and `outer(a, b) @ x` is `a * (b @ x)`."""
    term = opened(node)
    if not term.summed:
        return None
    linked = {term.summed[0]}
    for _ in term.summed:
        linked |= {i for f in term.factors if f.uses(linked) for i in f.indices if i in term.summed}
    hosts = [set(factor.indices) for factor in term.factors if factor.uses(linked)]
    # A vector that scales the rows or the columns of a matrix stays beside it.
    inside = [
        factor
        for factor in term.factors
        if not factor.is_scalar and any(set(factor.indices) <= host for host in hosts)
    ]
    free: dict[Index, None] = {i: None for f in inside for i in f.indices if i in term.output}
    own = tuple(index for index in term.summed if index in linked)
    core = algebra.product(Monomial(ONE, inside, tuple(free), own))
    if core is node:
        return None
    factors = [*term.without(*inside).factors, Factor(core, tuple(free))]
    others = tuple(index for index in term.summed if index not in linked)
    return algebra.product(Monomial(term.coefficient, factors, term.output, others))
