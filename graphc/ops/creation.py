"""Nodes that are made from nothing."""

from __future__ import annotations

from typing import Any

from numpy.typing import DTypeLike

from graphc.ir import (
    Array,
    Constant,
    Node,
    NodeLike,
    Op,
    Shape,
    Type,
    as_dtype,
    as_node,
    as_shape,
    default_float,
)
from graphc.ir.dtypes import INT64, UINT64
from graphc.ir.fields import Size
from graphc.ir.record import record
from graphc.ops.batch import BatchBroadcastOp
from graphc.ops.elementwise import cast
from graphc.ops.reshape import reshape
from graphc.ops.views import BroadcastOp

__all__ = ["Full", "OnesLike", "ZerosLike"]


@record
class Iota(Op):
    """0, 1, ..., `size - 1`."""

    size: Size

    def infer(self) -> Type:
        return Type((self.size,), INT64)

    def evaluate(self, xp: Any, node: Node) -> Array:
        return xp.arange(self.size, dtype=INT64)[None]


@record
class Seed(Op):
    """The run's seed. The runtime puts a Placeholder in its place."""

    def infer(self) -> Type:
        return Type((), UINT64)


def positions(shape: Shape, axis: int) -> Node:
    """The coordinate along `axis`, in a shape that broadcasts to `shape`."""
    return reshape(Iota(shape[axis])(), (shape[axis], *(1,) * (len(shape) - axis - 1)))


def Full(
    shape: Any, value: NodeLike, dtype: DTypeLike | None = None, *, name: str | None = None
) -> Node:
    """`value` in every element. Without a `dtype` it keeps its own; a Python float, the default."""
    if isinstance(value, Node):
        fill = value if dtype is None else cast(value, as_dtype(dtype))
    else:
        fill = Constant(value, default_float() if dtype is None and type(value) is float else dtype)
    return BroadcastOp(as_shape(shape, "The shape of Full"))(fill, name=name)


def _full_like(x: Node, value: int, dtype: DTypeLike | None, name: str | None) -> Node:
    dtype = x.dtype if dtype is None else dtype
    if x.batch is None:
        return Full(x.shape, value, dtype, name=name)
    return BatchBroadcastOp(x.batch)(Full(x.shape, value, dtype), x, name=name)


def ZerosLike(x: NodeLike, dtype: DTypeLike | None = None, *, name: str | None = None) -> Node:
    """Zeros with the shape, dtype and batch of `x`."""
    return _full_like(as_node(x), 0, dtype, name)


def OnesLike(x: NodeLike, dtype: DTypeLike | None = None, *, name: str | None = None) -> Node:
    """Ones with the shape, dtype and batch of `x`."""
    return _full_like(as_node(x), 1, dtype, name)
