"""Sorting, which NumPy or CuPy does. It is stable, and puts NaN last."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from graphc.ir import Array, Node, NodeLike, Type, as_node
from graphc.ir.dtypes import INT64
from graphc.ir.fields import Axis
from graphc.ops.axes import as_axis
from graphc.ops.host import HostOp
from graphc.ops.lookup import ScatterOp
from graphc.ops.reshape import reshape

__all__ = ["ArgSort", "Sort"]


@dataclass(frozen=True)
class Sorting(HostOp):
    axis: Axis

    def vectorize(self, node: Node, inputs: Sequence[Node], mapped: Sequence[bool]) -> Node:
        return replace(self, axis=self.axis + 1)(*inputs)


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


def _along(op: type[Sorting], x: Node, axis: int | None, name: str | None) -> Node:
    if axis is None:
        x, axis = reshape(x, (x.size,)), 0
    return op(as_axis(axis, x, op.__name__.removesuffix("Op")))(x, name=name)


def Sort(x: NodeLike, axis: int | None = -1, *, name: str | None = None) -> Node:
    """`x` in rising order along `axis`, with NaN last; the flat example for None."""
    return _along(SortOp, as_node(x), axis, name)


def ArgSort(x: NodeLike, axis: int | None = -1, *, name: str | None = None) -> Node:
    """The positions that sort `x` along `axis`. Equal elements keep their order."""
    return _along(ArgSortOp, as_node(x), axis, name)
