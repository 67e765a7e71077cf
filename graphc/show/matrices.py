"""From index notation back to the notation of vectors and matrices."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from fractions import Fraction
from typing import NamedTuple

from graphc.ir import Node, Shape
from graphc.show.algebra.numbers import Number, is_whole, magnitude
from graphc.show.algebra.terms import Factor, Labels, Term
from graphc.show.code import ALL, Code, binary, call, code_of, index, real, transposed, unary
from graphc.show.spelling import axis_argument, einsum


class Item(NamedTuple):
    """An array, and the label of each of its axes; 0 is an axis of size 1."""

    code: Code
    axes: Labels = ()
    divides: bool = False
    from_left: bool = False
    """Whether the user multiplies this array by a vector from the left."""

    @property
    def labels(self) -> Labels:
        return tuple(dict.fromkeys(filter(None, self.axes)))

    def squeezed(self) -> Code:
        """The array without the axes that have no label."""
        return index(self.code, (ALL if axis else 0 for axis in self.axes))

    def exactly(self, labels: Iterable[int]) -> Code:
        """The array with its own labels, in that order, and no other axes."""
        return transposed(self.squeezed(), map(self.labels.index, labels))

    def arranged(self, target: Labels) -> Item:
        """The array with its axes where they broadcast against the `target` labels."""
        axes = tuple(i if i in self.axes else 0 for i in target)
        if self.axes == axes[len(axes) - len(self.axes) :]:
            return self
        axes = tuple(itertools.dropwhile(lambda axis: not axis, axes))
        code = index(self.exactly(filter(None, axes)), (ALL if i else None for i in axes))
        return self._replace(code=code, axes=axes)


def product(term: Term, codes: Mapping[Node, Code], from_left: set[Term]) -> tuple[Code, Shape]:
    """A Product and its shape, without the axes along which it only repeats."""
    coefficient = magnitude(term.coefficient)
    items: list[Item] = []
    eyes: list[Item] = []
    for factor in sorted(term.summand, key=lambda factor: factor.base.function == "exp"):
        base, labels, power = factor
        code = codes[base]
        if code.is_a("call", "sum") and (count := _mean_of(factor, coefficient)):
            code, coefficient = call("mean", *code.inputs).with_ndim(code.ndim), coefficient * count
        item = Item(_raised(code, magnitude(power)), labels, power < 0, base in from_left)
        (eyes if base.function == "eye" and power == 1 and not term.summed else items).append(item)
    items = _paired(_contracted(items, term), eyes, tuple(term.axes))
    result = _multiplied(_with_numbers(items, coefficient), tuple(term.axes))
    code = unary("-", result.code) if term.coefficient < 0 else result.code
    return code.with_ndim(len(result.axes)), tuple(term.axes.get(i, 1) for i in result.axes)


def _mean_of(factor: Factor, coefficient: Number) -> int | None:
    """The number of elements, if the factor is a plain sum and the coefficient divides by that."""
    summed = factor.base.summed
    count = math.prod(summed.values())
    plain = summed and all(summed.keys() <= set(part.labels) for part in factor.base.summand)
    divides = isinstance(coefficient, Fraction) and count and coefficient.denominator % count == 0
    return count if plain and divides and factor.power == 1 else None


def _raised(code: Code, power: Number) -> Code:
    if power in (1, 0.5):
        return code if power == 1 else call("sqrt", code)
    return binary(code, "**", int(power) if is_whole(power) else float(power))


def _with_numbers(items: list[Item], coefficient: Number) -> list[Item]:
    """Numbers come first, then scalars, then arrays."""
    ratio = coefficient.as_integer_ratio() if isinstance(coefficient, Fraction) else [coefficient]
    numbers = [Item(code_of(x), (), below) for x, below in zip(ratio, (False, True)) if x != 1]
    return numbers + sorted(items, key=lambda item: bool(item.labels))


def _multiplied(items: Sequence[Item], target: Labels) -> Item:
    """The elementwise product, as one fraction."""
    arranged = [item.arranged(target) for item in items]
    above, below = (_chain(x.code for x in arranged if x.divides == side) for side in (False, True))
    code = above or code_of(1)
    rank = max((len(item.axes) for item in arranged), default=0)
    used = _labels_in(items)
    axes = tuple(i if i in used else 0 for i in target[len(target) - rank :])
    from_left = len(items) == 1 and items[0].from_left
    return Item(real(code, "/", below) if below else code, axes, from_left=from_left)


def _chain(codes: Iterable[Code]) -> Code | None:
    """A matrix product goes last, where it has to be in brackets and so is not misread."""
    factors = sorted(codes, key=lambda code: code.is_a("real", "@"))
    return functools.reduce(lambda a, b: real(a, "*", b), factors) if factors else None


def _labels_in(items: Iterable[Item]) -> Labels:
    return tuple(dict.fromkeys(i for item in items for i in item.labels))


def _grouped(items: Iterable[Item]) -> list[Item]:
    """Items with the same labels, multiplied together."""
    groups: dict[frozenset[int], list[Item]] = {}
    for item in items:
        groups.setdefault(frozenset(item.labels), []).append(item)
    return [_multiplied(group, group[0].labels) for group in groups.values()]


def _paired(items: list[Item], eyes: list[Item], output: Labels) -> list[Item]:
    """`eye * v` is `diag(v)`, `v[:, None] * A` is `diag(v) @ A`, and crossed vectors an `outer`."""
    others = [item for item in items if len(item.labels) != 1]
    arrays = [item for item in others if item.labels]
    vectors = _grouped(item for item in items if len(item.labels) == 1)
    match sorted(vectors, key=lambda vector: output.index(vector.labels[0])), eyes:
        case [v], [eye] if v.labels[0] in eye.labels:
            return [*others, Item(_diagonal(v), eye.labels)]
        case [a, b], []:
            outer = call("outer", a.squeezed(), b.squeezed()).with_ndim(2)
            return [Item(outer, a.labels + b.labels), *others]
        case [v], [] if len(output) == 2 and v.labels == output[:1] and len(arrays) == 1:
            if not any(item.divides for item in items):
                rows = Item(real(_diagonal(v), "@", arrays[0].exactly(output)), output)
                return [*(item for item in others if not item.labels), rows]
    return [*eyes, *items]


def _diagonal(vector: Item) -> Code:
    return call("diag", vector.squeezed()).with_ndim(2)


def _contracted(items: list[Item], term: Term) -> list[Item]:
    """The items once every summed label is gone, the cheapest first."""
    items = _absorbed([_without_repeats(item, items) for item in items])
    while summed := [i for i in term.summed if i in _labels_in(items)]:
        chosen = min(summed, key=lambda i: len(_labels_in(x for x in items if i in x.axes)))
        inside = [item for item in items if chosen in item.axes]
        items = [item for item in items if chosen not in item.axes]
        items.insert(0, _summed(inside, needed={*term.axes, *_labels_in(items)}))
    return items


def _absorbed(items: list[Item]) -> list[Item]:
    """An item that has no summed label is multiplied into one that has all of its labels."""
    for guest, host in itertools.product((item.labels for item in items), repeat=2):
        if guest and set(guest) < set(host) and min(host) < 0 < min(guest):
            inside = [item for item in items if set(item.labels) <= set(host)]
            others = [item for item in items if not set(item.labels) <= set(host)]
            return _absorbed([*others, _multiplied(_paired(inside, [], host), host)])
    return items


def _without_repeats(item: Item, items: Sequence[Item]) -> Item:
    """An item that has a label twice is a diagonal, or a trace if nothing else has the label."""
    labels = tuple(filter(None, item.axes))
    if labels == item.labels:
        return item
    if len(labels) > 2:
        return Item(einsum([item.squeezed()], [labels], item.labels), item.labels, item.divides)
    alone = sum(labels[0] in other.axes for other in items) == 1
    if alone and labels[0] < 0 and not item.divides:
        return Item(call("trace", item.squeezed()).with_ndim(0))
    return Item(call("diag", item.squeezed()).with_ndim(1), item.labels, item.divides)


def _summed(inside: list[Item], needed: set[int]) -> Item:
    """The product of items that share a label, summed over all labels that are not needed."""
    every = _labels_in(inside)
    is_dot = len(every) == 1 and len(inside) == 2 and not any(item.divides for item in inside)
    groups = inside if is_dot else _grouped(inside)
    if len(every) == 3 and sorted(len(group.labels) for group in groups) == [1, 2, 2]:
        weights, a, b = sorted(groups, key=lambda group: len(group.labels))
        (inner,) = weights.labels
        row, column = (i for x in (a, b) for i in x.labels if i != inner)
        left = real(a.exactly((row, inner)), "@", _diagonal(weights))
        return Item(real(left, "@", b.exactly((inner, column))), (row, column))
    if len(groups) == 2 and (result := _matrix_product(groups[0], groups[1], needed)):
        return result
    kept = tuple(i for i in every if i in needed)
    largest = max((group.labels for group in groups), key=len)
    if len(largest) < len(every):
        return Item(einsum([x.squeezed() for x in groups], [x.labels for x in groups], kept), kept)
    axes = [axis for axis, i in enumerate(largest) if i not in needed]
    code = call("sum", _multiplied(inside, largest).code, axis=axis_argument(axes, len(largest)))
    return Item(code.with_ndim(len(kept)), tuple(i for i in largest if i in needed))


def _matrix_product(a: Item, b: Item, needed: set[int]) -> Item | None:
    """`a @ b` or `b @ a`, whichever takes fewer transposes."""
    shared = [i for i in a.labels if i in b.labels]
    stack = [i for i in shared if i in needed]
    inner = [i for i in shared if i not in needed]
    options = []
    for left, right in ((a, b), (b, a)):
        rows, columns = ([i for i in x.labels if i not in shared] for x in (left, right))
        if len(inner) != 1 or len(columns) > 1 or (stack and (len(rows), len(columns)) != (1, 1)):
            continue
        wanted = (*stack, *rows, *inner), (*stack, *inner, *columns)
        turned = [x for x, labels in zip((left, right), wanted) if x.labels != labels]
        if any(len(x.labels) > 2 for x in turned):
            continue  # An einsum reads better than a transpose of many axes.
        cost = len(turned) + (left.from_left and not rows and not columns)
        if len(columns) > len(rows) and (cost or not right.from_left):
            cost += 2  # Textbooks put the matrix first.
        code = real(left.exactly(wanted[0]), "@", right.exactly(wanted[1]))
        options.append((cost, Item(code, (*stack, *rows, *columns))))
    return min(options, key=lambda option: option[0])[1] if options else None
