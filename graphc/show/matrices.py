"""From index notation back to the notation of vectors and matrices."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from fractions import Fraction
from typing import NamedTuple, TypeAlias

from graphc.ir import Node, Shape
from graphc.show.algebra.terms import (
    Eye,
    Factor,
    Index,
    Indices,
    Monomial,
    Number,
    is_contraction,
    is_whole,
    magnitude,
    opened,
)
from graphc.show.code import Code, binary, call, code_of, index, make, real, transposed, unary
from graphc.show.spelling import ALL, axis_argument, einsum
from graphc.transforms.forms import function

Axes: TypeAlias = tuple[Index | None, ...]


class Item(NamedTuple):
    """An array, and the index of each of its axes; None is an axis of size 1."""

    code: Code
    axes: Axes = ()
    divides: bool = False
    from_left: bool = False
    """Whether the user multiplies this array by a vector from the left."""

    @property
    def indices(self) -> Indices:
        return tuple(dict.fromkeys(filter(None, self.axes)))

    @property
    def shape(self) -> Shape:
        return tuple(axis.size if axis else 1 for axis in self.axes)

    def arranged(self, target: Sequence[Index]) -> Item:
        """The array with its axes where they broadcast against the `target` indices."""
        own = self.indices
        axes = tuple(i if i in own else None for i in target)
        if self.axes == axes[len(axes) - len(self.axes) :]:
            return self
        code = index(self.code, (ALL if axis else 0 for axis in self.axes))
        code = transposed(code, (own.index(i) for i in axes if i))
        axes = tuple(itertools.dropwhile(lambda axis: axis is None, axes))
        return self._replace(code=index(code, (ALL if i else None for i in axes)), axes=axes)

    def exactly(self, target: Sequence[Index]) -> Code:
        """The array with its own indices, in that order, and no other axes."""
        code = index(self.code, (ALL if axis else 0 for axis in self.axes))
        return transposed(code, map(self.indices.index, target))


def number(value: Number) -> Code:
    """A number, as an integer if it is whole."""
    return code_of(int(value) if is_whole(value) else float(value))


def product(node: Node, code: Callable[[Node], Code], from_left: set[Node]) -> Item:
    """A Product, without the axes along which it only repeats. `code` gives that of an input."""
    term = opened(node)
    coefficient = magnitude(term.coefficient)
    items: list[Item] = []
    eyes: list[Item] = []
    for factor in sorted(term.factors, key=lambda factor: function(factor.base) == "exp"):
        base = code(factor.base)
        if count := _mean_of(factor, base, coefficient):
            base, coefficient = make("call", "mean", base.inputs, base.ndim), coefficient * count
        item = Item(
            _raised(base, magnitude(factor.power)),
            factor.indices,
            factor.power < 0,
            factor.base in from_left,
        )
        is_eye = isinstance(factor.base.op, Eye) and factor.power == 1 and not term.summed
        (eyes if is_eye else items).append(item)
    items = _contracted(items, term)
    result = _multiplied(_with_numbers(_paired(items, eyes, term.output), coefficient), term.output)
    return result._replace(code=unary("-", result.code)) if term.coefficient < 0 else result


def _mean_of(factor: Factor, code: Code, coefficient: Number) -> int | None:
    """The number of elements, if the factor is a plain sum and the coefficient divides by that."""
    if not (is_contraction(factor.base) and factor.power == 1 and code.is_a("call", "sum")):
        return None
    inner = opened(factor.base)
    count = math.prod(index.size for index in inner.summed)
    plain = all(set(inner.summed) <= set(part.indices) for part in inner.factors)
    divides = isinstance(coefficient, Fraction) and count and coefficient.denominator % count == 0
    return count if plain and divides else None


def _raised(code: Code, power: Number) -> Code:
    if power == 1:
        return code
    return call("sqrt", code) if power == 0.5 else binary(code, "**", number(power))


def _with_numbers(items: list[Item], coefficient: Number) -> list[Item]:
    """Numbers come first, then scalars, then arrays."""
    above, below = (
        coefficient.as_integer_ratio() if isinstance(coefficient, Fraction) else (coefficient, 1)
    )
    numbers = [
        Item(code_of(x), (), divides) for x, divides in ((above, False), (below, True)) if x != 1
    ]
    return numbers + sorted(items, key=lambda item: bool(item.indices))


def _multiplied(items: Sequence[Item], target: Sequence[Index]) -> Item:
    """The elementwise product, as one fraction."""
    arranged = [item.arranged(target) for item in items]
    above, below = (
        _chain(item.code for item in arranged if item.divides == side) for side in (False, True)
    )
    code = above or code_of(1)
    rank = max((len(item.axes) for item in arranged), default=0)
    used = {i for item in items for i in item.indices}
    axes = tuple(i if i in used else None for i in target[len(target) - rank :])
    from_left = len(items) == 1 and items[0].from_left
    return Item(real(code, "/", below) if below else code, axes, from_left=from_left)


def _chain(codes: Iterable[Code]) -> Code | None:
    """A matrix product goes last, where it has to be in brackets and so is not misread."""
    factors = sorted(codes, key=lambda code: code.is_a("real", "@"))
    return functools.reduce(lambda a, b: real(a, "*", b), factors) if factors else None


def _grouped(items: Iterable[Item]) -> list[Item]:
    """Items with the same indices, multiplied together."""
    groups: dict[frozenset[Index], list[Item]] = {}
    for item in items:
        groups.setdefault(frozenset(item.indices), []).append(item)
    return [_multiplied(group, group[0].indices) for group in groups.values()]


def _paired(items: list[Item], eyes: list[Item], output: Indices) -> list[Item]:
    """A vector times the identity matrix is a `diag`, and two crossed vectors are an `outer`."""
    vectors = [item for item in items if len(item.indices) == 1]
    others = [item for item in items if len(item.indices) != 1]
    groups = sorted(_grouped(vectors), key=lambda group: output.index(group.indices[0]))
    if len(eyes) == len(groups) == 1 and groups[0].indices[0] in eyes[0].indices:
        return [*others, Item(_diagonal(groups[0]), eyes[0].indices)]
    if len(groups) == 2 and not eyes:
        outer = call("outer", *(group.exactly(group.indices) for group in groups)).with_ndim(2)
        return [Item(outer, (*groups[0].indices, *groups[1].indices)), *others]
    if not eyes and len(groups) == 1 and not any(item.divides for item in items):
        return _scaled_rows(groups[0], others, output) or items
    return [*eyes, *items]


def _scaled_rows(vector: Item, others: list[Item], output: Indices) -> list[Item] | None:
    """`v[:, None] * A` is `diag(v) @ A`."""
    arrays = [item for item in others if item.indices]
    if len(output) != 2 or vector.indices != output[:1] or len(arrays) != 1:
        return None
    code = real(_diagonal(vector), "@", arrays[0].exactly(output))
    return [*(item for item in others if not item.indices), Item(code, output)]


def _diagonal(vector: Item) -> Code:
    return call("diag", vector.exactly(vector.indices)).with_ndim(2)


def _contracted(items: list[Item], term: Monomial) -> list[Item]:
    """The items once every summed index is gone, the cheapest first."""
    items = [_without_repeats(item, items, term) for item in items]
    idle = [i for i in term.summed if not any(i in factor.indices for factor in term.factors)]
    items += [Item(code_of(i.size)) for i in idle]
    items = _absorbed(items, term.summed)
    while summed := [i for i in term.summed if any(i in item.axes for item in items)]:
        chosen = min(
            summed, key=lambda i: len({j for x in items if i in x.axes for j in x.indices})
        )
        inside = [item for item in items if chosen in item.axes]
        items = [item for item in items if chosen not in item.axes]
        needed = {*term.output, *(i for item in items for i in item.indices)}
        items.insert(0, _summed(inside, needed))
    return items


def _absorbed(items: list[Item], summed: Indices) -> list[Item]:
    """An item that has no summed index is multiplied into one that has all of its indices."""
    for guest in (item for item in items if item.indices and set(item.indices).isdisjoint(summed)):
        for host in (item.indices for item in items if set(guest.indices) < set(item.indices)):
            if not set(host).isdisjoint(summed):
                inside = [item for item in items if set(item.indices) <= set(host)]
                merged = _multiplied(_paired(inside, [], host), host)
                others = [item for item in items if not set(item.indices) <= set(host)]
                return _absorbed([*others, merged], summed)
    return items


def _without_repeats(item: Item, items: Sequence[Item], term: Monomial) -> Item:
    """An item that has an index twice is a diagonal, or a trace if nothing else has the index."""
    labels = tuple(filter(None, item.axes))
    if len(labels) == len(item.indices):
        return item
    code = index(item.code, (ALL if axis else 0 for axis in item.axes))
    if len(labels) > 2:
        return Item(einsum([code], [labels], item.indices), item.indices, item.divides)
    alone = sum(labels[0] in other.axes for other in items) == 1
    if alone and labels[0] in term.summed and not item.divides:
        return Item(call("trace", code).with_ndim(0))
    return Item(call("diag", code).with_ndim(1), item.indices, item.divides)


def _summed(inside: list[Item], needed: set[Index]) -> Item:
    """The product of items that share an index, summed over all indices that are not needed."""
    every = tuple(dict.fromkeys(i for item in inside for i in item.indices))
    is_dot = len(every) == 1 and len(inside) == 2 and not any(item.divides for item in inside)
    groups = inside if is_dot else _grouped(inside)
    vectors = [group for group in groups if len(group.indices) == 1]
    matrices = [group for group in groups if len(group.indices) == 2]
    if len(groups) == len(every) == 3 and len(vectors) == 1 and len(matrices) == 2:
        return _weighted_product(matrices[0], vectors[0], matrices[1])
    if len(groups) == 2 and (result := _matrix_product(groups[0], groups[1], needed)):
        return result
    kept = tuple(i for i in every if i in needed)
    largest = max(groups, key=lambda group: len(group.indices)).indices
    if len(largest) < len(every):
        operands = [group.exactly(group.indices) for group in groups]
        return Item(einsum(operands, [group.indices for group in groups], kept), kept)
    axes = [axis for axis, i in enumerate(largest) if i not in needed]
    code = call("sum", _multiplied(inside, largest).code, axis=axis_argument(axes, len(largest)))
    return Item(code.with_ndim(len(kept)), tuple(i for i in largest if i in needed))


def _weighted_product(a: Item, weights: Item, b: Item) -> Item:
    (inner,) = weights.indices
    (row,), (column,) = ([i for i in x.indices if i is not inner] for x in (a, b))
    left = real(a.exactly((row, inner)), "@", _diagonal(weights))
    return Item(real(left, "@", b.exactly((inner, column))), (row, column))


def _matrix_product(a: Item, b: Item, needed: set[Index]) -> Item | None:
    """`a @ b` or `b @ a`, whichever takes fewer transposes."""
    shared = [i for i in a.indices if i in b.indices]
    summed = [i for i in shared if i not in needed]
    if len(summed) != 1:
        return None
    (inner,) = summed
    stack = tuple(i for i in shared if i is not inner)
    options = []
    for left, right in ((a, b), (b, a)):
        rows, columns = ([i for i in x.indices if i not in shared] for x in (left, right))
        if len(columns) > 1 or (stack and (len(rows), len(columns)) != (1, 1)):
            continue
        wanted = (*stack, *rows, inner), (*stack, inner, *columns)
        turns = (left.indices != wanted[0]) + (right.indices != wanted[1])
        if any(len(x.indices) > 2 and x.indices != axes for x, axes in zip((left, right), wanted)):
            continue  # An einsum reads better than a transpose of many axes.
        if not rows and not columns:
            turns += left.from_left
        if len(columns) > len(rows) and not (right.from_left and not turns):
            turns += 2  # Textbooks put the matrix first.
        code = real(left.exactly(wanted[0]), "@", right.exactly(wanted[1]))
        options.append((turns, Item(code, (*stack, *rows, *columns))))
    return min(options, key=lambda option: option[0])[1] if options else None
