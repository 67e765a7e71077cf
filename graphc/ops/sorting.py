"""Sorting, which NumPy or CuPy does. It is stable, and puts NaN last."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from graphc.ir import Array, Node, NodeLike, Type, as_node
from graphc.ir.dtypes import INT64
from graphc.ir.fields import Axis
from graphc.ir.record import record
from graphc.ops.axes import AlongAxes
from graphc.ops.host import HostOp
from graphc.ops.lookup import ScatterOp
from graphc.ops.reshape import along

__all__ = ["ArgSort", "Sort"]


@record
class Sorting(AlongAxes, HostOp):
    axis: Axis


class SortOp(Sorting):
    def infer(self, x: Node) -> Type:
        return x.type

    def evaluate(self, xp: Any, node: Node, x: Array) -> Array:
        return xp.sort(x, self.axis + 1)

    def vjp(self, grad: Node, node: Node, wanted: Sequence[int]) -> list[Node]:
        order = ArgSortOp(self.axis)(*node.inputs)
        return [ScatterOp(self.axis, node.shape[self.axis])(order, grad)]


class ArgSortOp(Sorting):
    def infer(self, x: Node) -> Type:
        return Type(x.shape, INT64, x.batch)

    def evaluate(self, xp: Any, node: Node, x: Array) -> Array:
        return xp.argsort(x, self.axis + 1, kind="stable").astype(INT64, copy=False)

    def vjp(self, grad: Node, node: Node, wanted: Sequence[int]) -> list[None]:
        return [None]


def Sort(x: NodeLike, axis: int | None = -1, *, name: str | None = None) -> Node:
    """`x` in rising order along `axis`, with NaN last; the flat example for None."""
    x, axis = along(as_node(x), axis, "Sort")
    return SortOp(axis)(x, name=name)


def ArgSort(x: NodeLike, axis: int | None = -1, *, name: str | None = None) -> Node:
    """The positions that sort `x` along `axis`. Equal elements keep their order."""
    x, axis = along(as_node(x), axis, "ArgSort")
    return ArgSortOp(axis)(x, name=name)
