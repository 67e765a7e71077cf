"""An ONNX tensor as a node, and where the batch lies among its axes.

ONNX has the batch as an axis like any other, which a model may move, or merge with others. A node
has the axes of one example only. A `Value` holds what it takes to get from one to the other.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from graphc import ops
from graphc.errors import BatchError, ShapeError
from graphc.ir import DType, Node, Shape


class MixesExamples(BatchError):
    """An operator treats the batch axis in a way that a graph of one example cannot."""

    def __init__(self, how: str = "it works along the batch axis") -> None:
        super().__init__(how)


class Place(NamedTuple):
    """The ONNX axis that holds the batch: the axes `(outer, n, inner)`, flattened.

    If that axis is the batch alone, the node lacks it. If not, the node has `outer * inner` there.
    """

    axis: int
    outer: int = 1
    inner: int = 1

    @property
    def merged(self) -> bool:
        return self.outer * self.inner != 1

    def at(self, axis: int) -> Place:
        return self._replace(axis=axis)


class Dims(NamedTuple):
    """A shape that a model computed. The size at `batch_axis` is to be multiplied by `n`."""

    sizes: Shape
    batch_axis: int | None = None


@dataclass(frozen=True, eq=False)
class Value:
    """An ONNX tensor. Its node may be unbatched despite a `place`: then all examples are equal."""

    node: Node
    place: Place | None = None

    @classmethod
    def from_whole(cls, node: Node, place: Place | None) -> Value:
        """The inverse of `whole`."""
        if place is None or place.merged:
            return cls(node, place)
        return cls(ops.Squeeze(node, place.axis), place)

    @property
    def hidden(self) -> int | None:
        """The ONNX axis that the node lacks, if any."""
        return None if self.place is None or self.place.merged else self.place.axis

    @property
    def whole(self) -> Node:
        """The node with all of ONNX's axes, as for a batch of one."""
        return self.node if self.hidden is None else ops.ExpandDims(self.node, self.hidden)

    @property
    def shape(self) -> Shape:
        """ONNX's shape, for a batch of one."""
        sizes, axis = self.node.shape, self.hidden
        return sizes if axis is None else (*sizes[:axis], 1, *sizes[axis:])

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def dtype(self) -> DType:
        return self.node.dtype

    @property
    def batch_axis(self) -> int | None:
        return None if self.place is None else self.place.axis

    def axis(self, axis: int) -> int:
        """The node's axis for an ONNX axis, along which an operator is about to work."""
        axis = position(axis, self.rank)
        if axis == self.batch_axis:
            raise MixesExamples
        return axis - (self.hidden is not None and self.hidden < axis)

    def axes(self, axes: Iterable[int]) -> tuple[int, ...]:
        return tuple(map(self.axis, axes))

    def like(self, node: Node) -> Value:
        """A result that has the same axes."""
        return Value(node, self.place)

    def shifted(self, node: Node, after: int, by: int) -> Value:
        """A result in which the axes past `after` have moved `by` places."""
        if self.place is None or self.place.axis <= after:
            return self.like(node)
        return Value(node, self.place.at(self.place.axis + by))

    def without(self, node: Node, axes: Iterable[int]) -> Value:
        """A result that lacks the ONNX `axes`."""
        if self.place is None:
            return Value(node)
        before = sum(position(axis, self.rank) < self.place.axis for axis in axes)
        return Value(node, self.place.at(self.place.axis - before))

    def transposed(self, order: Sequence[int]) -> Value:
        if sorted(order) != list(range(self.rank)):
            raise ShapeError(f"{list(order)} is no order of {self.rank} axes")
        kept = [axis for axis in order if axis != self.hidden]
        node = ops.Transpose(self.node, [sorted(kept).index(axis) for axis in kept])
        return Value(node, self.place and self.place.at(order.index(self.place.axis)))


def position(axis: int, rank: int) -> int:
    """An axis, counted from the front."""
    if not -rank <= axis < rank:
        raise ShapeError(f"there is no axis {axis} among {rank}")
    return axis % rank


def with_batch_first(x: Value) -> Value:
    """In a model for a batch of one, takes a leading axis of one for the batch again."""
    if x.place is None and x.node.batched and x.shape[:1] == (1,):
        return Value.from_whole(x.node, Place(0))
    return x


def common_place(values: Sequence[Value]) -> Place | None:
    """The place of the batch in values that must have it alike."""
    if any(x.place != values[0].place for x in values):
        raise MixesExamples("its inputs do not have the batch in the same axis")
    return values[0].place


def aligned(values: Sequence[Value]) -> tuple[list[Node], Place | None]:
    """Nodes that broadcast as the values do in ONNX, and the place of the batch in the result."""
    rank = max(x.rank for x in values)
    places = {x.place.at(x.place.axis + rank - x.rank) for x in values if x.place}
    if not places:
        return [x.node for x in values], None
    if len(places) > 1:
        raise MixesExamples("its inputs do not have the batch in the same axis")
    (place,) = places
    nodes = []
    for x in values:
        axis = place.axis - rank + x.rank
        if x.place or axis < 0:
            nodes.append(x.node)
        elif x.shape[axis] != 1:
            raise MixesExamples(f"it pairs the batch with an axis of {x.shape[axis]}")
        else:
            nodes.append(x.node if place.merged else ops.Squeeze(x.node, axis))
    return nodes, place


def reshaped(x: Node, shape: Iterable[int]) -> Node:
    sizes = tuple(shape)
    return x if x.shape == sizes else ops.Reshape(x, sizes)


def along(x: Node, axis: int, rank: int) -> Node:
    """A vector or a scalar, shaped to broadcast along `axis` of `rank` axes."""
    return x if x.ndim == 0 else reshaped(x, (x.size, *[1] * (rank - 1 - position(axis, rank))))


def sliced(x: Node, axis: int, part: slice | int) -> Node:
    return x[(*[slice(None)] * position(axis, x.ndim), part)]
