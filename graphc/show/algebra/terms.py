"""The normal form: sums of products, in index notation.

Multiplying, dividing, transposing, broadcasting, summing over axes and matrix products are all one
op here, `Product`. So the ones, broadcasts and transposes of a backward sweep cancel by renaming
labels, and matrix notation is chosen afresh at the end.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from graphc.ir import Batch, Constant, DType, Node, Op, Shape, Type
from graphc.ir.dtypes import BOOL, FLOAT64
from graphc.ops.primitives import Elementwise
from graphc.show.algebra.numbers import ONE, Number, tidy, times
from graphc.transforms.lower.identity import exact
from graphc.transforms.rewriting import Rewrites

Labels: TypeAlias = tuple[int, ...]
"""One for each axis of a factor. The result's axes are 1, 2 and so on, those that are summed over
are -1, -2 and so on, and 0 drops an axis of size 1."""
Axes: TypeAlias = dict[int, int]
"""The label and the size of each axis of a result."""

WIDEST = 16
"""Sums and products are not merged beyond this many operands, so that each rewrite is quick."""

_MOST_SEARCHED = 4000
"""Nobody reads a formula of more terms closely, so it is not worth a search."""

_DEEPEST = 48
_HEAVIEST_FUNCTION = 3


@dataclass(frozen=True)
class Product(Op):
    """A number times powers of the inputs. One that sums is a contraction, and its number is 1."""

    coefficient: Number
    labels: tuple[Labels, ...]
    powers: tuple[Number, ...]


@dataclass(frozen=True)
class Word(Op):
    """Any other op that only formulas have.

    It is a "total" of its inputs, "eye", "same" (the identity matrix as a condition), "heaviside",
    or one of a batch: its "count" of examples, a "batch_sum", a "batch_mean" and so on.
    """

    function: str
    batch: Batch | None = None


@dataclass(frozen=True, eq=False)
class Given(Op):
    """A leaf of the user's graph."""

    leaf: Node


class Factor(NamedTuple):
    """`base[labels] ** power`."""

    base: Term
    labels: Labels = ()
    power: Number = ONE

    @property
    def is_scalar(self) -> bool:
        return not any(self.labels)

    def renamed(self, names: dict[int, int]) -> Factor:
        """The factor with some of its labels changed."""
        return self._replace(labels=tuple(names.get(i, i) for i in self.labels))

    def seen_through(self, outer: Factor) -> Factor:
        """A factor of `outer`'s base, in the labels of the product that `outer` is in."""
        return self.renamed(dict(enumerate(outer.labels, 1)))


class Term(Node):
    """A node in normal form. Its arithmetic builds terms, and equal ones are one object.

    Every term is `coefficient` times `factors`, which sum over nothing: whatever is not such a
    product is its own one factor. `summand` is the same, except that it looks inside a contraction.
    """

    inputs: tuple[Term, ...]
    __setattr__ = object.__setattr__  # type: ignore[assignment]
    __eq__ = object.__eq__  # type: ignore[assignment]
    __hash__ = object.__hash__

    def __init__(self, algebra: Algebra, op: Op, inputs: Sequence[Term], kind: Type) -> None:
        super().__init__(op, tuple(inputs), kind, None)
        self.algebra = algebra
        self.function: str | None = getattr(op, "function", None)
        self.axes: Axes = dict(enumerate(kind.shape, 1))
        self.whole = Factor(self, tuple(self.axes))
        self.coefficient: Number = ONE
        self.summand: tuple[Factor, ...] = (self.whole,)
        if isinstance(op, Product):
            self.coefficient = op.coefficient
            self.summand = tuple(map(Factor, inputs, op.labels, op.powers))
        self.summed = {i: n for i, n in sizes_in(self.summand).items() if i < 0}
        self.factors = (self.whole,) if self.summed else self.summand
        self.weight: int = self._weighed()
        """Roughly how many operations it takes to write the term out."""

    def _weighed(self) -> int:
        inner = sum(x.weight for x in self.inputs)
        if self.function == "total":
            return inner + len(self.inputs) - 1
        if not isinstance(self.op, Product):
            # No rewrite looks into a function, and a long one that repeats gets a name.
            return min(inner + bool(self.inputs), _HEAVIEST_FUNCTION)
        operands = len(self.inputs) + (self.coefficient not in (1, -1))
        powers = sum(power not in (1, -1) for power in self.op.powers)
        return inner + powers + max(operands - 1, bool(self.summed))

    @property
    def number(self) -> Number | None:
        """The real number that every element is, if the term is no more than that."""
        return None if self.factors else self.coefficient

    def __neg__(self) -> Term:
        return self.algebra.product([self.whole], self.axes, -ONE)

    def __add__(self, other: Any) -> Term:
        shape = np.broadcast_shapes(self.shape, other.shape)
        return self.algebra.total([self.spread(shape), other.spread(shape)])

    def __sub__(self, other: Any) -> Term:
        return self.__add__(-other)

    def __mul__(self, other: Any, power: Number = ONE) -> Term:
        axes = dict(enumerate(np.broadcast_shapes(self.shape, other.shape), 1))
        return self.algebra.product([self._along(axes), other._along(axes, power)], axes)

    def __truediv__(self, other: Any) -> Term:
        return self.__mul__(other, -ONE)

    def __pow__(self, power: Any) -> Term:
        return self.algebra.product([self._along(self.axes, tidy(power))], self.axes)

    def spread(self, shape: Shape) -> Term:
        """The term, broadcast to `shape`."""
        axes = dict(enumerate(shape, 1))
        return self if shape == self.shape else self.algebra.product([self._along(axes)], axes)

    def _along(self, axes: Axes, power: Number = ONE) -> Factor:
        last = enumerate(self.shape, len(axes) - self.ndim + 1)
        return Factor(self, tuple(i if axes[i] == size else 0 for i, size in last), power)

    def cast(self, dtype: DType) -> Term:
        """The term in another dtype."""
        return self.algebra.apply(Elementwise("cast", (dtype,)), self, dtype=dtype)

    def as_real(self) -> Term:
        """The term, fit for arithmetic."""
        return self if self.dtype.kind == "f" else self.cast(FLOAT64)

    def with_inputs(self, *inputs: Term, shape: Shape | None = None) -> Term:
        """The same op of other terms."""
        shape = self.shape if shape is None else shape
        return self.algebra.apply(self.op, *inputs, shape=shape, dtype=self.dtype)

    def with_factors(self, factors: Iterable[Factor]) -> Term:
        """The same coefficient times other factors."""
        return self.algebra.product(factors, self.axes, self.coefficient)

    def with_coefficient(self, coefficient: Number) -> Term:
        """The same factors times another number."""
        return self.algebra.product(self.factors, self.axes, coefficient)

    def replacing(self, old: Sequence[Factor], new: Iterable[Factor], scale: Number = ONE) -> Term:
        """The term with `new` factors for some of its summand's, and multiplied by `scale`."""
        factors = [*without(self.summand, *old), *new]
        # A sum over n copies of a value is n times that.
        copies = math.prod(self.summed[i] for i in self.summed.keys() - sizes_in(factors))
        coefficient = times(times(self.coefficient, scale), tidy(copies))
        return self.algebra.product(factors, self.axes, coefficient)


class Algebra:
    """Builds terms, and rewrites each as it is built.

    It starts with the `thorough` rewrites, and goes on with the `quick` ones in a large graph.
    """

    def __init__(self, thorough: Rewrites, quick: Rewrites) -> None:
        self.shared: set[Term] = set()
        """Terms that the graph uses more than once, and that are better left whole."""
        self._thorough = thorough
        self._quick = quick
        self._made: dict[Hashable, Term] = {}
        self._depth = 0

    def make(self, op: Op, inputs: Sequence[Term], kind: Type) -> Term:
        """The term in normal form."""
        operands = sorted(inputs, key=id) if op == Word("total") else inputs
        key = (op if isinstance(op, Product | Word) else exact(op), kind.shape, *operands)
        if key not in self._made:
            # It stands for itself meanwhile, which stops rewrites that lead back to it.
            term = self._made[key] = Term(self, op, inputs, kind)
            self._made[key] = self._rewritten(term)
        return self._made[key]

    def _rewritten(self, term: Term) -> Term:
        if self._depth == _DEEPEST:
            return term
        rewrites = self._thorough if len(self._made) < _MOST_SEARCHED else self._quick
        self._depth += 1
        try:
            result = rewrites.first(term)
        except ArithmeticError:  # A number would overflow, or be divided by 0.
            result = None
        self._depth -= 1
        return result if isinstance(result, Term) else term

    def apply(
        self, op: Op | str, *inputs: Term, shape: Shape | None = None, dtype: DType = FLOAT64
    ) -> Term:
        """An op, or an elementwise function, of terms. By default it has the first one's shape."""
        op = Elementwise(op) if isinstance(op, str) else op
        batch = None if isinstance(op, Word) and op.batch is not None else batch_among(inputs)
        return self.make(
            op, inputs, Type(inputs[0].shape if shape is None else shape, dtype, batch)
        )

    def product(self, factors: Iterable[Factor], axes: Axes, coefficient: Number = ONE) -> Term:
        """The product, summed over the labels that are not in `axes`. Any but 0 will do here."""
        names = {label: new for new, label in enumerate(axes, 1)}
        factors = sorted(
            factors, key=lambda f: (f.base.serial, [names.get(i, math.inf) for i in f.labels if i])
        )
        summed = [i for i, size in sizes_in(factors).items() if i not in axes and size != 1]
        if summed and coefficient != 1:
            contraction = self.product(factors, axes)
            return self.product([contraction.whole], contraction.axes, coefficient)
        names |= {label: -new for new, label in enumerate(summed, 1)}
        labels = tuple(tuple(names.get(i, 0) for i in factor.labels) for factor in factors)
        op = Product(coefficient, labels, tuple(factor.power for factor in factors))
        bases = [factor.base for factor in factors]
        # Integers and bools are cast before any arithmetic, so here they are only rearranged.
        dtype = next((x.dtype for x in bases if x.dtype.kind != "f"), FLOAT64)
        return self.apply(op, *bases, shape=tuple(axes.values()), dtype=dtype)

    def total(self, terms: Iterable[Term]) -> Term:
        """The sum of terms of one shape."""
        return self.apply(Word("total"), *terms)

    def number(self, value: Number, shape: Shape = ()) -> Term:
        """One number throughout `shape`."""
        return self.product([], dict(enumerate(shape, 1)), tidy(value))

    def truth(self, value: bool, shape: Shape) -> Term:
        """True or False throughout `shape`."""
        return self.leaf(Constant(value)).spread(shape)

    def eye(self, size: int, dtype: DType = FLOAT64) -> Term:
        """The identity matrix, of real numbers or as a condition."""
        if size == 1:
            return self.truth(True, (1, 1)).cast(dtype)
        return self.apply(Word("same" if dtype == BOOL else "eye"), shape=(size, size), dtype=dtype)

    def leaf(self, node: Node) -> Term:
        """The term of a leaf. Equal Constants without a name have the same."""
        key: Hashable = id(node)
        if isinstance(node, Constant) and node.name is None:
            key = (node.type, node.value.tobytes())
        if key not in self._made:
            self._made[key] = Term(self, Given(node), [], node.type)
            self._made[key].serial = node.serial  # Factors come in the order of the user's leaves.
        return self._made[key]


def sizes_in(factors: Iterable[Factor]) -> Axes:
    """The labels that the factors use, and their sizes."""
    return {i: size for f in factors for i, size in zip(f.labels, f.base.shape) if i}


def without(factors: Iterable[Factor], *gone: Factor) -> list[Factor]:
    """The other factors. One that only equals one of those that go stays."""
    return [factor for factor in factors if not any(factor is other for other in gone)]


def batch_among(nodes: Iterable[Node]) -> Batch | None:
    """The batch of the first node that has one."""
    return next((node.batch for node in nodes if node.batched), None)
