"""The constructors that rearrange an example."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from graphc.errors import DTypeError, ShapeError
from graphc.ir import (
    Array,
    Node,
    NodeLike,
    Op,
    Type,
    as_array,
    as_node,
    as_shape,
    joint_batch,
    label,
    promote,
)
from graphc.ir.fields import Axis
from graphc.ir.record import record
from graphc.ops.axes import Axes, as_axes, as_axis, listed, replaced, whole, wholes, with_rank
from graphc.ops.creation import Full
from graphc.ops.elementwise import cast, holds, number
from graphc.ops.logic import Where
from graphc.ops.reshape import ReshapeOp, cannot_reshape, reshape
from graphc.ops.views import (
    BroadcastOp,
    PadOp,
    SliceOp,
    TransposeOp,
    all_mapped,
    broadcast_to,
    select,
)

__all__ = [
    "BroadcastTo",
    "Concatenate",
    "ExpandDims",
    "Flatten",
    "Flip",
    "Pad",
    "Reshape",
    "Slice",
    "Split",
    "Squeeze",
    "Stack",
    "SwapAxes",
    "Tile",
    "Transpose",
]


@record
class ConcatenateOp(Op):
    """Joins inputs of one dtype along an axis."""

    axis: Axis

    def infer(self, first: Node, *rest: Node) -> Type:
        others = replaced(first.shape, self.axis)
        for x in rest:
            if x.ndim != first.ndim or replaced(x.shape, self.axis) != others:
                raise ShapeError(
                    f"Concatenate needs shapes that differ only along axis {self.axis}, "
                    f"but got {listed((first, x))}"
                )
        size = sum(x.shape[self.axis] for x in (first, *rest))
        return Type(replaced(first.shape, self.axis, size), first.dtype, joint_batch(first, *rest))

    def evaluate(self, xp: Any, node: Node, *arrays: Array) -> Array:
        (n,) = np.broadcast_shapes(*{array.shape[:1] for array in arrays})
        stretched = [xp.broadcast_to(array, (n, *array.shape[1:])) for array in arrays]
        return xp.concatenate(stretched, self.axis + 1)

    def vjp(self, grad: Node, node: Node, wanted: Sequence[int]) -> list[Node]:
        edges = [0, *itertools.accumulate(x.shape[self.axis] for x in node.inputs)]
        return [select(grad, {self.axis: range(edges[i], edges[i + 1])}) for i in wanted]

    def vectorize(self, node: Node, inputs: Sequence[Node], mapped: Sequence[bool]) -> Node:
        return ConcatenateOp(self.axis + 1)(*all_mapped(inputs, mapped, stretch=True))


def Reshape(x: NodeLike, shape: Any, *, name: str | None = None) -> Node:
    """One example's elements in another shape. One size may be -1, for whatever is left."""
    x, sizes = as_node(x), wholes(shape, "A size of Reshape")
    if sizes.count(-1) > 1 or min(sizes, default=0) < -1:
        raise ShapeError(f"Reshape takes sizes of 0 or more and at most one -1, but got {sizes}")
    if -1 in sizes:
        known = -math.prod(sizes)
        if not known or x.size % known:
            raise cannot_reshape(x, sizes)
        sizes = replaced(sizes, sizes.index(-1), x.size // known)
    return ReshapeOp(sizes)(x, name=name)


def Flatten(x: NodeLike, *, name: str | None = None) -> Node:
    """Each example as a vector."""
    x = as_node(x)
    return ReshapeOp((x.size,))(x, name=name)


def ExpandDims(x: NodeLike, axis: int | Sequence[int], *, name: str | None = None) -> Node:
    """`x` with an axis of size 1 at each given position of the result."""
    x, given = as_node(x), wholes(axis, "An axis of ExpandDims")
    shape = list(x.shape)
    for position in sorted(as_axes(given, x, "ExpandDims", len(given))):
        shape.insert(position, 1)
    return ReshapeOp(tuple(shape))(x, name=name)


def Squeeze(x: NodeLike, axis: Axes = None, *, name: str | None = None) -> Node:
    """`x` without the given axes of size 1, or without all such."""
    x = as_node(x)
    axes = as_axes(axis, x, "Squeeze")
    if axis is not None and any(x.shape[index] != 1 for index in axes):
        raise ShapeError(f"Squeeze needs axes of size 1, but got axis {axis} of {label(x)}")
    shape = tuple(size for index, size in enumerate(x.shape) if size != 1 or index not in axes)
    return ReshapeOp(shape)(x, name=name)


def Transpose(x: NodeLike, axes: Sequence[int] | None = None, *, name: str | None = None) -> Node:
    """The example's axes in the given order, or reversed."""
    x = as_node(x)
    order = as_axes(axes, x, "Transpose")
    return TransposeOp(order[::-1] if axes is None else order)(x, name=name)


def SwapAxes(x: NodeLike, a: int, b: int, *, name: str | None = None) -> Node:
    """`x` with two axes exchanged."""
    x = as_node(x)
    a, b = as_axis(a, x, "SwapAxes"), as_axis(b, x, "SwapAxes")
    return TransposeOp(tuple({a: b, b: a}.get(axis, axis) for axis in range(x.ndim)))(x, name=name)


def BroadcastTo(x: NodeLike, shape: Any, *, name: str | None = None) -> Node:
    """Each example stretched to `shape`."""
    return BroadcastOp(as_shape(shape, "The shape of BroadcastTo"))(as_node(x), name=name)


def Slice(
    x: NodeLike, begin: int | Sequence[int], end: int | Sequence[int], *, name: str | None = None
) -> Node:
    """`x[begin[0]:end[0], begin[1]:end[1], ...]`. A negative bound counts from the end."""
    x = as_node(x)
    begin, end = wholes(begin, "A bound of Slice"), wholes(end, "A bound of Slice")
    if not len(begin) == len(end) == x.ndim:
        raise ShapeError(
            f"Slice needs a begin and an end for each axis of {label(x)}, but got {begin} and {end}"
        )
    ranges = [range(size)[first:last] for size, first, last in zip(x.shape, begin, end)]
    for size, first, last, taken in zip(x.shape, begin, end, ranges):
        if max(abs(first), abs(last)) > size or taken.start > taken.stop:
            raise ShapeError(
                f"Slice cannot take {begin} to {end} of {label(x)}. "
                "To stop at the edge, write x[begin:end]"
            )
    return SliceOp.of(ranges)(x, name=name)


def Flip(x: NodeLike, axis: Axes = None, *, name: str | None = None) -> Node:
    """`x` backwards along the given axes, or along all."""
    x = as_node(x)
    axes = as_axes(axis, x, "Flip")
    ranges = (range(size)[:: -1 if index in axes else 1] for index, size in enumerate(x.shape))
    return SliceOp.of(ranges)(x, name=name)


def Pad(x: NodeLike, widths: Any, value: NodeLike = 0, *, name: str | None = None) -> Node:
    """`x` within a border of `value`. `widths` is a number, a pair, or a pair for each axis."""
    x = as_node(x)
    try:
        table = np.broadcast_to(widths if np.size(widths) else np.empty((0, 2)), (x.ndim, 2))
    except (ValueError, TypeError):
        raise ShapeError(
            f"Pad needs a number, a pair, or a pair for each axis of {label(x)}, not {widths!r:.80}"
        ) from None
    pairs = tuple(
        (whole(a, "A width of Pad"), whole(b, "A width of Pad")) for a, b in table.tolist()
    )
    if not isinstance(value, Node):
        value = as_array(value, x.dtype, f"The value of Pad, like {label(x)},")
    if value.shape:
        raise ShapeError(f"Pad needs a scalar value, but got the shape {value.shape}")
    if isinstance(value, Node):
        inside = PadOp(pairs, False)(Full(x.shape, True))
        return Where(inside, PadOp(pairs)(x), cast(value, x.dtype), name=name)
    return PadOp(pairs, value.item())(x, name=name)


def _of_one_dtype(xs: Iterable[NodeLike], who: str) -> list[Node]:
    if not isinstance(xs, Iterable) or isinstance(xs, Node):
        raise DTypeError(f"{who} needs a list of nodes first, as in {who}([a, b])")
    nodes = [as_node(x) for x in xs]
    if not nodes:
        raise ShapeError(f"{who} needs at least one node")
    dtype = promote(*nodes)
    for x in nodes:
        if not holds(dtype, x):
            raise DTypeError(f"{who} works in {dtype} here, which cannot hold {number(x)}")
    return [x if x.dtype == dtype else cast(x, dtype) for x in nodes]


def Concatenate(xs: Iterable[NodeLike], axis: int = 0, *, name: str | None = None) -> Node:
    """Joins nodes along an axis that they have."""
    nodes = _of_one_dtype(xs, "Concatenate")
    return ConcatenateOp(as_axis(axis, nodes[0], "Concatenate"))(*nodes, name=name)


def Stack(xs: Iterable[NodeLike], axis: int = 0, *, name: str | None = None) -> Node:
    """Joins nodes of one shape along a new axis."""
    nodes = _of_one_dtype(xs, "Stack")
    for x in nodes:
        if x.shape != nodes[0].shape:
            raise ShapeError(f"Stack needs one shape, but got {listed((nodes[0], x))}")
    joint_batch(*nodes)
    axis = as_axis(axis, nodes[0], "Stack", extra=1)
    return ConcatenateOp(axis)(*(ExpandDims(x, axis) for x in nodes), name=name)


def Split(
    x: NodeLike, sections: int | Sequence[int], axis: int = 0, *, name: str | None = None
) -> list[Node]:
    """`x` in a number of equal parts, or cut at the given positions, like `np.split`."""
    x = as_node(x)
    axis = as_axis(axis, x, "Split")
    size, cuts = x.shape[axis], wholes(sections, "A section of Split")
    if np.ndim(sections) == 0:
        (count,) = cuts
        if count < 1 or size % count:
            raise ShapeError(f"Split cannot cut axis {axis} of {label(x)} into {count} equal parts")
        cuts = tuple(index * size // count for index in range(1, count))
    parts, ranges = [], list(map(range, x.shape))
    for index, (first, last) in enumerate(itertools.pairwise((0, *cuts, size))):
        ranges[axis] = range(size)[first:last]
        parts.append(SliceOp.of(ranges)(x, name=name and f"{name}_{index}"))
    return parts


def Tile(x: NodeLike, reps: int | Sequence[int], *, name: str | None = None) -> Node:
    """`x` repeated `reps` times along each axis, like `np.tile`."""
    x, counts = as_node(x), as_shape(reps, "The repetitions of Tile")
    rank = max(x.ndim, len(counts))
    pairs = list(zip(with_rank(counts, rank), with_rank(x.shape, rank)))
    spaced = reshape(x, itertools.chain(*((1, size) for _, size in pairs)))
    repeated = broadcast_to(spaced, tuple(itertools.chain(*pairs)))
    return ReshapeOp(tuple(count * size for count, size in pairs))(repeated, name=name)
