"""The normal form: sums of products, in index notation.

Multiplying, dividing, transposing, broadcasting, summing over axes and matrix products are all one
op here, `Product`. So the ones, broadcasts and transposes of a backward sweep cancel by renaming
indices, and matrix notation is chosen afresh at the end.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple, TypeAlias

from graphc.ir import Batch, Node, Op, Shape

Number: TypeAlias = Fraction | float
"""Whole numbers and their quotients stay exact, so that a third is not printed as 0.333."""

ONE = Fraction(1)
_LARGEST_EXACT = 10**15


def tidy(value: Number | int) -> Number:
    """The number without rounding noise, and exact if it is whole. It has to be finite."""
    if not isinstance(value, float):
        if max(abs(value.numerator), value.denominator) < _LARGEST_EXACT:
            return Fraction(value)
        value = float(value)
    if not math.isfinite(value):
        raise OverflowError
    short = float(f"{value:.12g}")
    value = short if math.isclose(short, value, rel_tol=1e-15) else value
    return Fraction(value) if value.is_integer() and abs(value) < _LARGEST_EXACT else value


def times(a: Number, b: Number, power: int = 1) -> Number:
    """`a * b ** power`. Raises ArithmeticError if a float cannot hold it."""
    if b == 1:
        return a
    product = a * (b**power if abs(power) < 64 else float(b) ** power)
    if a and b and not float(product):
        raise FloatingPointError
    return tidy(product)


@dataclass(frozen=True)
class Product(Op):
    """A number times powers of the inputs, summed over the labels that the result does not have.

    The result's axes have the first labels, in order. None labels a dropped axis of size 1.
    """

    coefficient: Number
    labels: tuple[tuple[int | None, ...], ...]
    powers: tuple[Number, ...]
    summed: Shape
    """The size of each label after the result's."""


@dataclass(frozen=True)
class Total(Op):
    """The sum of the inputs, which all have its shape."""


@dataclass(frozen=True)
class Eye(Op):
    """The identity matrix."""

    size: int


@dataclass(frozen=True)
class Same(Op):
    """The identity matrix as a condition: whether the row and the column are the same."""

    size: int


@dataclass(frozen=True)
class Heaviside(Op):
    """0 below 0, a half at 0, and 1 above."""


@dataclass(frozen=True)
class Count(Op):
    """The number of examples in a batch."""

    batch: Batch


@dataclass(frozen=True)
class OverBatch(Op):
    """The sum, mean, max, min or prod of the input over the examples of a batch."""

    kind: str
    batch: Batch


class Index:
    """An index of a product that is being worked on."""

    __slots__ = ("size",)

    def __init__(self, size: int) -> None:
        self.size = size


Indices: TypeAlias = tuple[Index, ...]


def fresh(shape: Iterable[int]) -> Indices:
    """A new index for each axis."""
    return tuple(map(Index, shape))


class Factor(NamedTuple):
    """`base[indices] ** power`."""

    base: Node
    indices: tuple[Index | None, ...] = ()
    power: Number = ONE

    @property
    def place(self) -> Hashable:
        """Equal for factors that differ at most in their power."""
        return id(self.base), self.indices

    @property
    def is_scalar(self) -> bool:
        return not any(self.indices)

    def uses(self, indices: Iterable[Index]) -> bool:
        """Whether the factor has one of the indices."""
        return any(index in self.indices for index in indices)


class Monomial(NamedTuple):
    """A `Product` taken apart."""

    coefficient: Number
    factors: Sequence[Factor]
    output: Indices
    summed: Indices = ()

    @property
    def kind(self) -> Hashable:
        """Equal for like terms, which differ only in their coefficient."""
        return frozenset((factor.place, factor.power) for factor in self.factors)

    @property
    def used(self) -> Indices:
        """The indices of the output along which the value is not merely repeated."""
        return tuple(i for i in self.output if any(i in f.indices for f in self.factors))

    def with_factors(self, factors: Iterable[Factor]) -> Monomial:
        """The same coefficient and indices with other factors."""
        return self._replace(factors=list(factors))

    def without(self, *gone: Factor) -> Monomial:
        """The product of the other factors."""
        return self.with_factors(f for f in self.factors if not any(f is other for other in gone))


def opened(node: Node, output: Sequence[Index | None] | None = None) -> Monomial:
    """The node as a product whose axes have the `output` indices, even if it sums over others."""
    axes = fresh(node.shape) if output is None else tuple(i or Index(1) for i in output)
    if not isinstance(node.op, Product):
        return Monomial(ONE, [Factor(node, axes)], axes)
    summed = fresh(node.op.summed)
    indices = axes + summed
    factors = [
        Factor(base, tuple(None if label is None else indices[label] for label in labels), power)
        for base, labels, power in zip(node.inputs, node.op.labels, node.op.powers)
    ]
    return Monomial(node.op.coefficient, factors, axes, summed)


def monomial(node: Node, output: Indices | None = None) -> Monomial:
    """The node as a product that sums over nothing: a contraction stays one factor."""
    if not is_contraction(node):
        return opened(node, output)
    axes = fresh(node.shape) if output is None else output
    return Monomial(ONE, [Factor(node, axes)], axes)


def terms_of(node: Node, output: Indices | None = None) -> list[Monomial]:
    """The terms of a sum, over the same indices. Anything else is its own one term."""
    axes = fresh(node.shape) if output is None else output
    return [monomial(x, axes) for x in (node.inputs if isinstance(node.op, Total) else [node])]


def is_contraction(node: Node) -> bool:
    """Whether the node is a product that sums over some index."""
    return isinstance(node.op, Product) and bool(node.op.summed)


def magnitude(number: Number) -> Number:
    """The absolute value."""
    return -number if number < 0 else number


def is_whole(number: Number) -> bool:
    """Whether a tidy number is an integer."""
    return isinstance(number, Fraction) and number.denominator == 1


def number_in(node: Node) -> Number | None:
    """The number that every element is, if the node is no more than that."""
    if isinstance(node.op, Product) and not node.inputs and not node.op.summed:
        return node.op.coefficient
    return None
