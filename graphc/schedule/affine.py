"""Coordinates as affine functions of a kernel's axes. Every view of an array is one of these."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from graphc.ir import Shape

# A kernel's axes count from 0, which is always the batch. Negative numbers stand for what is fixed
# during one launch, or loaded: see `plan.Register`.
BATCH_AXIS = 0
INDEX = -1


class Affine(NamedTuple):
    """`offset + sum(factor * axis)`, with the pairs sorted by axis."""

    offset: int = 0
    factors: tuple[tuple[int, int], ...] = ()

    @property
    def axis(self) -> int | None:
        """The axis, if this is nothing but one axis."""
        is_plain = not self.offset and len(self.factors) == 1 and self.factors[0][1] == 1
        return self.factors[0][0] if is_plain else None

    def renamed(self, axes: Mapping[int, int]) -> Affine:
        """The same function of other axes."""
        if not self.factors:
            return self
        return Affine(self.offset, tuple(sorted((axes.get(a, a), f) for a, f in self.factors)))

    def bounds(self, sizes: Mapping[int, int]) -> tuple[int, int]:
        """The least and the greatest value, over axes of the given sizes."""
        spans = [factor * (sizes[axis] - 1) for axis, factor in self.factors]
        low, high = sum(min(span, 0) for span in spans), sum(max(span, 0) for span in spans)
        return self.offset + low, self.offset + high


Coordinates: TypeAlias = tuple[Affine, ...]
"""The example, and then a coordinate for each of its axes."""

ZERO = Affine()


def along(axis: int) -> Affine:
    """The position on one axis."""
    return Affine(0, ((axis, 1),))


def combine(offset: int, factors: Iterable[int], coordinates: Iterable[Affine]) -> Affine:
    """`offset + sum(factor * coordinate)`."""
    total: dict[int, int] = {}
    for factor, coordinate in zip(factors, coordinates):
        if factor:
            offset += factor * coordinate.offset
            for axis, inner in coordinate.factors:
                total[axis] = total.get(axis, 0) + factor * inner
    return Affine(offset, tuple(sorted(pair for pair in total.items() if pair[1])))


def broadcast(at: Coordinates, shape: Shape) -> Coordinates:
    """Where an operand of `shape` is read for the element `at` of a result."""
    trailing = at[len(at) - len(shape) :]
    return (at[0], *(ZERO if size == 1 else x for size, x in zip(shape, trailing)))


def row_major(shape: Sequence[int]) -> list[int]:
    """The strides of a dense array, in elements."""
    strides = [1] * len(shape)
    for axis in reversed(range(len(shape) - 1)):
        strides[axis] = strides[axis + 1] * shape[axis + 1]
    return strides


def reshape(at: Coordinates, shape: Shape, other: Shape) -> Coordinates:
    """The element `at` of `shape`, in the `other` shape.

    Where one axis spans several of the other's, the last of those takes the whole position. That
    is right only in row-major memory: see `spans_axes`.
    """
    result = [ZERO] * len(other)
    for ours, theirs in _groups(shape, other):
        strides = row_major([shape[axis] for axis in ours])
        result[theirs[-1]] = combine(0, strides, [at[1 + axis] for axis in ours])
    return (at[0], *result)


def spans_axes(shape: Shape, other: Shape) -> bool:
    """Whether `reshape` relies on the `other` shape lying in row-major memory."""
    return any(len(theirs) > 1 for _, theirs in _groups(shape, other))


def _groups(shape: Shape, other: Shape) -> list[tuple[list[int], list[int]]]:
    """The shortest runs of axes that hold the same elements in both shapes."""
    if 0 in shape:
        return []
    ours, theirs = ([a for a, size in enumerate(s) if size > 1][::-1] for s in (shape, other))
    groups = []
    while ours:
        left, right = [ours.pop()], [theirs.pop()]
        have, want = shape[left[0]], other[right[0]]
        while have != want:
            if have < want:
                left.append(ours.pop())
                have *= shape[left[-1]]
            else:
                right.append(theirs.pop())
                want *= other[right[-1]]
        groups.append((left, right))
    return groups
