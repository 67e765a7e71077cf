"""The primitives that read and add at positions which are known only at run time."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from graphc.errors import BatchError, BoundsError, DTypeError, ShapeError
from graphc.ir import Array, Node, Op, Shape, Type, joint_batch, label
from graphc.ir.dtypes import INT64
from graphc.ir.fields import Axis, Size
from graphc.ir.record import record
from graphc.ops.axes import AlongAxes, broadcast, listed, replaced
from graphc.ops.batch import batched_like
from graphc.ops.views import all_mapped, broadcast_to


@record
class CheckIndex(AlongAxes):
    """Any integers as int64 in `[0, size)`. Negative ones count from the end if it `wraps`."""

    size: Size
    wraps: bool = True

    @property
    def name(self) -> str:
        return "Index"

    def infer(self, indices: Node) -> Type:
        need_integers(indices, "Indexing")
        return Type(indices.shape, INT64, indices.batch)

    def error(self, node: Node, value: int) -> BoundsError:
        """What a back end raises for an index that is out of range."""
        return BoundsError(
            f"{label(node)} got the index {value}, which is out of range for an axis of size "
            f"{self.size}",
            node.source,
        )

    def evaluate(self, xp: Any, node: Node, indices: Array) -> Array:
        outside = (indices < (-self.size if self.wraps else 0)) | (indices >= self.size)
        if outside.any():
            raise self.error(node, int(indices[outside][0]))
        indices = indices.astype(INT64)
        return xp.where(indices < 0, indices + self.size, indices)

    def differentiable(self, node: Node) -> Sequence[int]:
        return ()


@record
class GatherOp(Op):
    """`np.take_along_axis` with checked indices. The other axes broadcast either way."""

    axis: Axis

    def infer(self, x: Node, indices: Node) -> Type:
        return Type(gathered_shape(self, x, indices, self.axis), x.dtype, joint_batch(x, indices))

    def evaluate(self, xp: Any, node: Node, x: Array, indices: Array) -> Array:
        return x[_along(xp, x.shape, self.axis + 1, indices)]

    def differentiable(self, node: Node) -> Sequence[int]:
        return (0,)

    def vjp(self, grad: Node, node: Node, wanted: Sequence[int]) -> list[Node]:
        x, indices = node.inputs
        return [ScatterOp(self.axis, x.shape[self.axis])(indices, grad)]

    def vectorize(self, node: Node, inputs: Sequence[Node], mapped: Sequence[bool]) -> Node:
        return GatherOp(self.axis + 1)(*all_mapped(inputs, mapped, stretch=False))


@record
class ScatterOp(Op):
    """Gather's adjoint: zeros with `size` along `axis`, to which values are added at indices."""

    axis: Axis
    size: Size
    over_batch: bool = False

    def infer(self, indices: Node, values: Node) -> Type:
        if indices.ndim != values.ndim or broadcast(indices.shape, values.shape) != values.shape:
            raise ShapeError(f"{self} cannot stretch {label(indices)} to {label(values)}")
        batch = joint_batch(indices, values)
        if self.over_batch and batch is None:
            raise BatchError(f"{self} over the batch got the unbatched {listed((indices, values))}")
        shape = replaced(values.shape, self.axis, self.size)
        return Type(shape, values.dtype, None if self.over_batch else batch)

    def evaluate(self, xp: Any, node: Node, indices: Array, values: Array) -> Array:
        shape = (len(values) if len(indices) == 1 else len(indices), *values.shape[1:])
        wide = np.float64 if values.dtype.kind == "f" else values.dtype
        result = xp.zeros((1 if self.over_batch else shape[0], *node.shape), wide)
        where = _along(xp, result.shape, self.axis + 1, xp.broadcast_to(indices, shape))
        xp.add.at(result, where, xp.broadcast_to(values.astype(wide, copy=False), shape))
        return result.astype(values.dtype, copy=False)

    def differentiable(self, node: Node) -> Sequence[int]:
        return (1,)

    def vjp(self, grad: Node, node: Node, wanted: Sequence[int]) -> list[Node]:
        indices, values = node.inputs
        return [
            batched_like(broadcast_to(GatherOp(self.axis)(grad, indices), values.shape), values)
        ]

    def vectorize(self, node: Node, inputs: Sequence[Node], mapped: Sequence[bool]) -> Node:
        return replace(self, axis=self.axis + 1)(*all_mapped(inputs, mapped, stretch=not mapped[1]))


def _along(xp: Any, shape: Shape, axis: int, indices: Array) -> tuple[Array, ...]:
    """NumPy's index for `indices` along one axis, and every position along the others."""
    grid = xp.ix_(*map(xp.arange, shape))
    return (*grid[:axis], indices, *grid[axis + 1 :])


def gathered_shape(who: Op, x: Node, indices: Node, axis: int) -> Shape:
    """The shape that `np.take_along_axis` gives."""
    shape = broadcast(replaced(x.shape, axis, 1), indices.shape)
    if shape is None or x.ndim != indices.ndim:
        raise ShapeError(
            f"{who} needs indices with the axes of {label(x)}, which match or broadcast "
            f"except along axis {axis}, but got {label(indices)}"
        )
    return shape


def need_integers(indices: Node, who: object) -> None:
    """Refuses indices that are floats or bools."""
    if indices.dtype.kind not in "iu":
        hint = "Give it an integer dtype, or convert it with Cast"
        if indices.dtype.kind == "b":
            hint = "A mask would make the shape depend on the data: use Where"
        raise DTypeError(f"{who} needs integers, but {label(indices)} is {indices.dtype}. {hint}")
