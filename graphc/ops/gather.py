"""Lookups by integer indices, as users write them."""

from __future__ import annotations

from collections.abc import Sequence

from numpy.typing import DTypeLike

from graphc.errors import ShapeError
from graphc.ir import (
    Constant,
    DType,
    Node,
    NodeLike,
    Op,
    Type,
    as_dtype,
    as_node,
    default_float,
    joint_batch,
    label,
    promote,
)
from graphc.ir.dtypes import INT64
from graphc.ir.fields import Axis, Size
from graphc.ir.record import record
from graphc.ops.axes import as_axis, broadcast, replaced, whole
from graphc.ops.creation import Iota
from graphc.ops.elementwise import cast
from graphc.ops.lookup import CheckIndex, GatherOp, ScatterOp, gathered_shape, need_integers
from graphc.ops.reshape import reshape
from graphc.ops.views import broadcast_to

__all__ = ["CheckedIndex", "Gather", "OneHot", "ScatterAdd", "TakeAlongAxis"]


@record
class Lookup(Op):
    """An operation on `x` at indices, which are its second input, along `axis`."""

    axis: Axis

    def differentiable(self, node: Node) -> Sequence[int]:
        return [position for position in range(len(node.inputs)) if position != 1]

    def column(self, x: Node, indices: Node) -> Node:
        """The indices, checked, and laid out flat along the axis."""
        checked = CheckIndex(x.shape[self.axis])(indices)
        return reshape(checked, replaced((1,) * x.ndim, self.axis, indices.size))


class TakeOp(Lookup):
    """`np.take`."""

    @property
    def name(self) -> str:
        return "Gather"

    def infer(self, x: Node, indices: Node) -> Type:
        need_integers(indices, self)
        return Type(replaced(x.shape, self.axis, *indices.shape), x.dtype, joint_batch(x, indices))

    def decompose(self, x: Node, indices: Node) -> Node:
        rows = GatherOp(self.axis)(x, self.column(x, indices))
        return reshape(rows, replaced(x.shape, self.axis, *indices.shape))


class TakeAlongAxisOp(Lookup):
    """`np.take_along_axis`."""

    def infer(self, x: Node, indices: Node) -> Type:
        need_integers(indices, self)
        return Type(gathered_shape(self, x, indices, self.axis), x.dtype, joint_batch(x, indices))

    def decompose(self, x: Node, indices: Node) -> Node:
        return GatherOp(self.axis)(x, CheckIndex(x.shape[self.axis])(indices))


class ScatterAddOp(Lookup):
    """`np.add.at` on a copy."""

    def infer(self, x: Node, indices: Node, values: Node) -> Type:
        need_integers(indices, self)
        shape = replaced(x.shape, self.axis, *indices.shape)
        if broadcast(values.shape, shape) != shape:
            raise ShapeError(
                f"ScatterAdd into {label(x)} at {label(indices)} needs values that broadcast to "
                f"{shape}, but got {label(values)}"
            )
        return Type(x.shape, promote(x, values), joint_batch(x, indices, values))

    def decompose(self, x: Node, indices: Node, values: Node) -> Node:
        values = cast(values, promote(x, values))
        values = broadcast_to(values, replaced(x.shape, self.axis, *indices.shape))
        rows = reshape(values, replaced(x.shape, self.axis, indices.size))
        return x + ScatterOp(self.axis, x.shape[self.axis])(self.column(x, indices), rows)

    def vjp(self, grad: Node, node: Node, wanted: Sequence[int]) -> list[Node]:
        return [TakeOp(self.axis)(grad, node.inputs[1]) if i else grad for i in wanted]


@record
class OneHotOp(Op):
    """Rows of the identity matrix."""

    depth: Size
    dtype: DType

    def infer(self, indices: Node) -> Type:
        need_integers(indices, self)
        return Type((*indices.shape, self.depth), self.dtype, indices.batch)

    def decompose(self, indices: Node) -> Node:
        column = reshape(CheckIndex(self.depth, wraps=False)(indices), (*indices.shape, 1))
        return cast(column == Iota(self.depth)(), self.dtype)

    def differentiable(self, node: Node) -> Sequence[int]:
        return ()


def as_indices(indices: NodeLike) -> Node:
    """Indices as a node. An empty list counts as integers."""
    node = as_node(indices)
    return Constant(indices, INT64) if isinstance(indices, list | tuple) and not node.size else node


def CheckedIndex(indices: NodeLike, size: int, *, name: str | None = None) -> Node:
    """`indices` as int64. One outside `range(size)`, a negative one too, fails the run."""
    size = whole(size, "The size of CheckedIndex", least=0)
    return CheckIndex(size, wraps=False)(as_indices(indices), name=name)


def Gather(x: NodeLike, indices: NodeLike, axis: int = 0, *, name: str | None = None) -> Node:
    """The slices of `x` at `indices` along `axis`, like `np.take`. One out of range is an error."""
    x = as_node(x)
    return TakeOp(as_axis(axis, x, "Gather"))(x, as_indices(indices), name=name)


def TakeAlongAxis(
    x: NodeLike, indices: NodeLike, axis: int = -1, *, name: str | None = None
) -> Node:
    """For each line of `x` along `axis`, the elements at its own `indices`."""
    x = as_node(x)
    return TakeAlongAxisOp(as_axis(axis, x, "TakeAlongAxis"))(x, as_indices(indices), name=name)


def ScatterAdd(
    x: NodeLike, indices: NodeLike, values: NodeLike, axis: int = 0, *, name: str | None = None
) -> Node:
    """`x` with `values` added to the slices that `Gather` would take. Repeats add up."""
    x = as_node(x)
    op = ScatterAddOp(as_axis(axis, x, "ScatterAdd"))
    return op(x, as_indices(indices), as_node(values), name=name)


def OneHot(
    indices: NodeLike, depth: int, dtype: DTypeLike | None = None, *, name: str | None = None
) -> Node:
    """A new last axis of `depth`, with 1 at each index and 0 elsewhere, in the default float."""
    depth = whole(depth, "The depth of OneHot", least=0)
    op = OneHotOp(depth, default_float() if dtype is None else as_dtype(dtype))
    return op(as_indices(indices), name=name)
