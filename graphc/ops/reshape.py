"""The primitive that regroups an example's elements."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any

from graphc.errors import ShapeError
from graphc.ir import Array, Node, Op, Shape, Type, label
from graphc.ir.record import record
from graphc.ops.axes import as_axis


@record
class ReshapeOp(Op):
    """The same elements, in row-major order, in another shape."""

    shape: Shape

    def infer(self, x: Node) -> Type:
        if math.prod(self.shape) != x.size:
            raise cannot_reshape(x, self.shape)
        return x.type.with_shape(self.shape)

    def evaluate(self, xp: Any, node: Node, x: Array) -> Array:
        return x.reshape(len(x), *self.shape)

    def vjp(self, grad: Node, node: Node, wanted: Sequence[int]) -> list[Node]:
        return [reshape(grad, node.inputs[0].shape)]

    def vectorize(self, node: Node, inputs: Sequence[Node], mapped: Sequence[bool]) -> Node:
        return reshape(inputs[0], (inputs[0].shape[0], *self.shape))


def reshape(x: Node, shape: Iterable[int]) -> Node:
    """`x` in `shape`; `x` itself if it has it."""
    shape = tuple(shape)
    return x if x.shape == shape else ReshapeOp(shape)(x)


def flat(x: Node) -> Node:
    """`x` as a vector."""
    return reshape(x, (x.size,))


def along(x: Node, axis: int | None, who: str) -> tuple[Node, int]:
    """`x` and its `axis`, checked. As in NumPy, None is the one axis of the flattened example."""
    return (flat(x), 0) if axis is None else (x, as_axis(axis, x, who))


def cannot_reshape(x: Node, shape: Shape) -> ShapeError:
    """The error for a shape that does not hold the elements of `x`."""
    hint = ". Give the shape of one example, without the batch" if x.batched else ""
    return ShapeError(f"Reshape cannot fit the {x.size} elements of {label(x)} into {shape}{hint}")
