"""`x[...]`, with NumPy's basic and advanced indexing."""

from __future__ import annotations

import math
import operator
from typing import Any, TypeAlias

import numpy as np

from graphc.errors import BoundsError, DTypeError, ShapeError
from graphc.ir import Constant, Node, Op, Shape, Type, label
from graphc.ir.record import record
from graphc.ops.axes import joint_shape
from graphc.ops.gather import TakeOp, as_indices
from graphc.ops.lookup import CheckIndex
from graphc.ops.reshape import reshape
from graphc.ops.views import select, transpose

Item: TypeAlias = int | tuple[int, int | None, int] | None
"""A position, the start, stop and step of a slice, or None for a new axis."""


@record
class IndexOp(Op):
    """Basic indexing, with an item for each axis of the input and for each new one."""

    key: tuple[Item, ...]

    def _plan(self, x: Node) -> tuple[dict[int, range], Shape]:
        """What is taken along each axis, and the shape of the result."""
        ranges: dict[int, range] = {}
        shape = []
        for item in self.key:
            axis = len(ranges)
            if item is None:
                shape.append(1)
            elif isinstance(item, tuple):
                ranges[axis] = range(x.shape[axis])[slice(*item)]
                shape.append(len(ranges[axis]))
            elif -x.shape[axis] <= item < x.shape[axis]:
                ranges[axis] = range(x.shape[axis])[item:][:1]
            else:
                raise BoundsError(f"The index {item} is out of range for axis {axis} of {label(x)}")
        return ranges, tuple(shape)

    def infer(self, x: Node) -> Type:
        return x.type.with_shape(self._plan(x)[1])

    def decompose(self, x: Node) -> Node:
        ranges, shape = self._plan(x)
        return reshape(select(x, ranges), shape)


def getitem(x: Node, key: Any) -> Node:
    """`x[key]` within each example."""
    given = [_classified(item) for item in (key if isinstance(key, tuple) else (key,))]
    basic: list[Item] = []
    arrays: dict[int, Node] = {}  # by axis of the basic result
    for item, axis in _by_axis(x, given):
        if isinstance(item, Node):
            arrays[sum(not isinstance(done, int) for done in basic)] = item
            item = slice(None)
        basic.append(_triple(item, x.shape[axis]) if isinstance(item, slice) else item)
    if not arrays:
        return IndexOp(tuple(basic))(x)
    if basic != [(0, size, 1) for size in x.shape]:
        x = IndexOp(tuple(basic))(x)
    # Beside an array, NumPy counts a plain integer as one.
    places = [i for i, item in enumerate(given) if isinstance(item, Node | int | np.ndarray)]
    return _advanced(x, arrays, adjacent=places[-1] - places[0] == len(places) - 1)


def _classified(item: Any) -> Any:
    """A slice, None or `...` as it is; else an int, a node of indices, or a NumPy mask."""
    if item is None or item is Ellipsis or isinstance(item, slice | Node):
        return item
    if isinstance(item, int | np.integer) and not isinstance(item, bool):
        return operator.index(item)
    if not isinstance(item, list | tuple | range | np.ndarray):
        raise DTypeError(
            f"An index must be an integer, a slice, None, ... or an array, not {item!r:.60}"
        )
    node = as_indices(item)
    return np.asarray(item) if node.dtype == bool and node.shape else node


def _by_axis(x: Node, given: list[Any]) -> list[tuple[Any, int]]:
    """The items, each with its axis of `x`. Slices replace `...`, and indices replace masks."""
    used = sum(
        item.ndim if isinstance(item, np.ndarray) else item is not None and item is not Ellipsis
        for item in given
    )
    ellipses = sum(item is Ellipsis for item in given)
    if ellipses > 1:
        raise BoundsError(f"An index of {label(x)} can have only one '...'")
    if used > x.ndim:
        hint = ". An index stays within the example: the batch has no axis" if x.batched else ""
        raise BoundsError(f"{label(x)} has {x.ndim} axes, but got indices for {used}{hint}")
    items, axis = [], 0
    for item in given if ellipses else [*given, Ellipsis]:
        parts = [slice(None)] * (x.ndim - used) if item is Ellipsis else [item]
        if isinstance(item, np.ndarray):
            if item.shape != x.shape[axis : axis + item.ndim]:
                raise BoundsError(f"A mask {item.shape} does not fit {label(x)} at axis {axis}")
            parts = [Constant(indices) for indices in item.nonzero()]
        for part in parts:
            items.append((part, axis))
            axis += part is not None
    return items


def _triple(item: slice, size: int) -> Item:
    try:
        taken = range(size)[item]
    except TypeError:
        raise DTypeError(
            f"A slice needs whole numbers, since shapes are fixed, but got {item}. "
            "To start at a node, index with `start + np.arange(length)`"
        ) from None
    except ValueError:
        raise ShapeError("The step of a slice cannot be 0") from None
    return (
        (taken.start, taken.stop if taken.stop >= 0 else None, taken.step) if taken else (0, 0, 1)
    )


def _advanced(x: Node, arrays: dict[int, Node], adjacent: bool) -> Node:
    """Merges the indexed axes into one, and takes from that. Unless adjacent, they go first."""
    axis = min(arrays) if adjacent else 0
    others = [index for index in range(x.ndim) if index not in arrays]
    sizes = [x.shape[index] for index in arrays]
    indices, *rest = arrays.values()
    if rest:
        joint_shape("Indexing", indices, *rest)
        indices = CheckIndex(sizes[0])(indices)
        for size, more in zip(sizes[1:], rest):
            indices = indices * size + CheckIndex(size)(more)
    x = transpose(x, (*others[:axis], *arrays, *others[axis:]))
    merged = (*x.shape[:axis], math.prod(sizes), *x.shape[axis + len(sizes) :])
    return TakeOp(axis)(reshape(x, merged), indices)
