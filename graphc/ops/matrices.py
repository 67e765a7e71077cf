"""Diagonals and triangles."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from graphc.errors import ShapeError
from graphc.ir import Array, Constant, Node, NodeLike, Type, as_node, label
from graphc.ir.fields import Axis
from graphc.ir.record import record
from graphc.ops.axes import AlongAxes, as_axes, whole
from graphc.ops.creation import positions
from graphc.ops.logic import Where
from graphc.ops.reductions import ReduceSum
from graphc.ops.reshape import reshape
from graphc.ops.views import Coordinate, View, affine, pad, untranspose

__all__ = ["Diagonal", "Trace", "Tril", "Triu"]


@record
class DiagonalOp(AlongAxes, View):
    """Drops two axes, and appends their diagonal, which lies `offset` above the main one."""

    offset: int
    axis1: Axis
    axis2: Axis

    def _others(self, x: Node) -> list[int]:
        return [axis for axis in range(x.ndim) if axis not in (self.axis1, self.axis2)]

    @property
    def _corner(self) -> tuple[int, int]:
        return max(-self.offset, 0), max(self.offset, 0)

    def infer(self, x: Node) -> Type:
        row, column = self._corner
        length = max(min(x.shape[self.axis1] - row, x.shape[self.axis2] - column), 0)
        return x.type.with_shape((*(x.shape[axis] for axis in self._others(x)), length))

    def coordinates(self, x: Node) -> tuple[Coordinate, ...]:
        rank = x.ndim - 1
        found = {axis: affine(rank, {index: 1}) for index, axis in enumerate(self._others(x))}
        for axis, start in zip((self.axis1, self.axis2), self._corner):
            found[axis] = affine(rank, {rank - 1: 1}, start)
        return tuple(found[axis] for axis in range(x.ndim))

    def evaluate(self, xp: Any, node: Node, x: Array) -> Array:
        return x.diagonal(self.offset, self.axis1 + 1, self.axis2 + 1)

    def vjp(self, grad: Node, node: Node, wanted: Sequence[int]) -> list[Node]:
        (x,) = node.inputs
        rows, columns = x.shape[self.axis1], x.shape[self.axis2]
        first = min(self._corner[0], rows)
        by_row = pad(grad, {grad.ndim - 1: (first, rows - first - grad.shape[-1])})
        on_diagonal = above_diagonal(rows, columns) == self.offset
        matrices = Where(on_diagonal, reshape(by_row, (*by_row.shape, 1)), 0)
        return [untranspose(matrices, [*self._others(x), self.axis1, self.axis2])]


@record
class TriangleOp(AlongAxes):
    """Zeros one side of a diagonal of the last two axes. It is its own adjoint."""

    lower: bool
    offset: int

    @property
    def name(self) -> str:
        return "Tril" if self.lower else "Triu"

    def infer(self, x: Node) -> Type:
        if x.ndim < 2:
            raise ShapeError(f"{self} needs a matrix or a stack of them, but got {label(x)}")
        return x.type

    def decompose(self, x: Node) -> Node:
        above = above_diagonal(*x.shape[-2:])
        kept = above <= self.offset if self.lower else above >= self.offset
        return Where(kept, x, Constant(0, x.dtype))

    def vjp(self, grad: Node, node: Node, wanted: Sequence[int]) -> list[Node]:
        return [self(grad)]


def above_diagonal(rows: int, columns: int) -> Node:
    """How far each cell of a matrix lies above the main diagonal."""
    return positions((rows, columns), 1) - positions((rows, columns), 0)


def _diagonal(who: str, x: Node, offset: int, axis1: int, axis2: int) -> DiagonalOp:
    return DiagonalOp(whole(offset, f"The offset of {who}"), *as_axes((axis1, axis2), x, who))


def Diagonal(
    x: NodeLike, offset: int = 0, axis1: int = 0, axis2: int = 1, *, name: str | None = None
) -> Node:
    """The diagonal of two axes, as a new last axis, like `np.diagonal`."""
    x = as_node(x)
    return _diagonal("Diagonal", x, offset, axis1, axis2)(x, name=name)


def Trace(
    x: NodeLike, offset: int = 0, axis1: int = 0, axis2: int = 1, *, name: str | None = None
) -> Node:
    """The sum along the diagonal of two axes, like `np.trace`."""
    x = as_node(x)
    return ReduceSum(_diagonal("Trace", x, offset, axis1, axis2)(x), -1, name=name)


def Tril(x: NodeLike, k: int = 0, *, name: str | None = None) -> Node:
    """`x` with zeros above diagonal `k` of its last two axes."""
    return TriangleOp(True, whole(k, "The diagonal of Tril"))(as_node(x), name=name)


def Triu(x: NodeLike, k: int = 0, *, name: str | None = None) -> Node:
    """`x` with zeros below diagonal `k` of its last two axes."""
    return TriangleOp(False, whole(k, "The diagonal of Triu"))(as_node(x), name=name)
