"""Factorisations and linear systems, of a matrix or of a stack of them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from graphc.errors import ShapeError
from graphc.ir import (
    Array,
    DType,
    Node,
    NodeLike,
    Op,
    Shape,
    Type,
    as_node,
    joint_batch,
    label,
    promote,
)
from graphc.ir.dtypes import FLOAT32, FLOAT64
from graphc.ir.record import record
from graphc.ops import lapack
from graphc.ops.axes import AlongAxes, broadcast, stacked_shape
from graphc.ops.creation import positions
from graphc.ops.elementwise import cast
from graphc.ops.host import HostOp
from graphc.ops.logic import Where
from graphc.ops.matrices import TriangleOp, Tril
from graphc.ops.reshape import reshape

__all__ = ["Cholesky", "Inverse", "LogDet", "Solve", "SolveTriangular"]


def _square(who: Op, a: Node) -> Shape:
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        raise ShapeError(f"{who} needs a square matrix or a stack of them, but got {label(a)}")
    return a.shape


def _float(*inputs: Node) -> DType:
    """As in `np.linalg`, integers count as float64."""
    return promote(*inputs) if all(x.dtype.kind == "f" or x.weak for x in inputs) else FLOAT64


def _diagonal_mask(a: Node) -> Node:
    return positions(a.shape[-2:], 0) == positions(a.shape[-2:], 1)


def _ranked(x: Array, rank: int) -> Array:
    return x.reshape(stacked_shape(x.shape, rank - 1))


@record
class Lapack(AlongAxes, HostOp):
    """A function of each matrix of a stack."""

    def compute(self, xp: Any, *arrays: Any) -> Array:
        """The value, from arrays of float32 or float64 that are not empty."""
        raise NotImplementedError

    def evaluate(self, xp: Any, node: Node, *arrays: Array) -> Array:
        if not node.size or not all(len(x) for x in arrays):
            (n,) = np.broadcast_shapes(*(x.shape[:1] for x in arrays))
            return xp.zeros((n, *node.shape), node.dtype)
        dtype = max(node.dtype, FLOAT32)
        result = self.compute(xp, *(x.astype(dtype, copy=False) for x in arrays))
        return result.astype(node.dtype, copy=False)


class CholeskyOp(Lapack):
    """It reads only the lower triangle, and so that is where its gradient lies."""

    def infer(self, a: Node) -> Type:
        return Type(_square(self, a), _float(a), a.batch)

    def compute(self, xp: Any, a: Array) -> Array:
        return lapack.cholesky(xp, a)

    def vjp(self, grad: Node, node: Node, wanted: Sequence[int]) -> list[Node]:
        def lower_half(x: Node) -> Node:
            return Where(_diagonal_mask(x), x / 2, Tril(x))

        solve, upper = SolveTriangularOp(lower=False), node.mT
        slope = solve(upper, solve(upper, lower_half(upper @ Tril(grad))).mT)
        return [lower_half(slope + slope.mT)]


class LogDetOp(Lapack):
    def infer(self, a: Node) -> Type:
        return Type(_square(self, a)[:-2], _float(a), a.batch)

    def compute(self, xp: Any, a: Array) -> Array:
        return lapack.log_determinant(xp, a)

    def vjp(self, grad: Node, node: Node, wanted: Sequence[int]) -> Sequence[Node | None]:
        factor = reshape(grad, (*grad.shape, 1, 1)) if grad.shape else grad
        return [factor * Inverse(*node.inputs).mT]


class DeterminantSignOp(Lapack):
    """What `np.linalg.slogdet` gives beside the logarithm."""

    infer = LogDetOp.infer

    def compute(self, xp: Any, a: Array) -> Array:
        return xp.linalg.slogdet(a)[0]

    def vjp(self, grad: Node, node: Node, wanted: Sequence[int]) -> list[None]:
        return [None]


class SolveOp(Lapack):
    """As in NumPy 2, `b` is a vector only if it has one axis."""

    def infer(self, a: Node, b: Node) -> Type:
        stack = broadcast(_square(self, a)[:-2], b.shape[:-2])
        if not b.shape or b.shape[-2:][0] != a.shape[-1] or stack is None:
            raise ShapeError(
                f"{self} with {label(a)} needs a vector of {a.shape[-1]} elements, or matrices of "
                f"as many rows whose stack broadcasts, but got {label(b)}"
            )
        return Type((*stack, *b.shape[-2:]), _float(a, b), joint_batch(a, b))

    def compute(self, xp: Any, a: Array, b: Array) -> Array:
        vector, rank = b.ndim == 2, max(a.ndim, b.ndim)
        x = self.solve(xp, _ranked(a, rank), _ranked(b[..., None] if vector else b, rank))
        return x[..., 0] if vector else x

    def solve(self, xp: Any, a: Array, b: Array) -> Array:
        return lapack.solve(xp, a, b)

    def transposed(self) -> SolveOp:
        """The op for the transpose of the matrix."""
        return self

    def part_read(self, a: Node) -> Node:
        """`a` with zeros where the op does not read it."""
        return a

    def vjp(self, grad: Node, node: Node, wanted: Sequence[int]) -> list[Node]:
        a, b = node.inputs
        x = node
        if b.ndim == 1:
            grad, x = grad[..., None], x[..., None]
        by_b = self.transposed()(a.mT, grad)
        return [
            reshape(by_b, node.shape) if position else self.part_read(-by_b @ x.mT)
            for position in wanted
        ]

    def vectorize(self, node: Node, inputs: Sequence[Node], mapped: Sequence[bool]) -> Node:
        a, b = inputs
        if node.inputs[1].ndim == 1:
            b = b[..., None]
        rank = max(x.ndim for x in node.inputs) + 1
        x = self(*(_ranked(x, rank) if has else x for x, has in zip((a, b), mapped)))
        return reshape(x, (x.shape[0], *node.shape))


@record
class SolveTriangularOp(SolveOp):
    lower: bool

    def solve(self, xp: Any, a: Array, b: Array) -> Array:
        return lapack.solve_triangular(xp, a, b, self.lower)

    def transposed(self) -> SolveOp:
        return SolveTriangularOp(not self.lower)

    def part_read(self, a: Node) -> Node:
        return TriangleOp(self.lower, 0)(a)


@record
class InverseOp(AlongAxes):
    def infer(self, a: Node) -> Type:
        return Type(_square(self, a), _float(a), a.batch)

    def decompose(self, a: Node) -> Node:
        return SolveOp()(a, cast(_diagonal_mask(a), _float(a)))

    def vjp(self, grad: Node, node: Node, wanted: Sequence[int]) -> list[Node]:
        return [-(node.mT @ grad @ node.mT)]


def Cholesky(a: NodeLike, *, name: str | None = None) -> Node:
    """The lower `L` with `L @ L.T == a`, from the lower triangle. NaN unless positive definite."""
    return CholeskyOp()(as_node(a), name=name)


def Solve(a: NodeLike, b: NodeLike, *, name: str | None = None) -> Node:
    """The `x` with `a @ x == b`, for a vector or matrices `b`. NaN if `a` is singular."""
    return SolveOp()(as_node(a), as_node(b), name=name)


def SolveTriangular(
    a: NodeLike, b: NodeLike, lower: bool = True, *, name: str | None = None
) -> Node:
    """`Solve`, reading only the lower or the upper triangle of `a`."""
    return SolveTriangularOp(bool(lower))(as_node(a), as_node(b), name=name)


def Inverse(a: NodeLike, *, name: str | None = None) -> Node:
    """The inverse matrix; NaN if `a` is singular. To multiply by it, `Solve` is better."""
    return InverseOp()(as_node(a), name=name)


def LogDet(a: NodeLike, *, name: str | None = None) -> Node:
    """The logarithm of the absolute value of the determinant; NaN if `a` is singular."""
    return LogDetOp()(as_node(a), name=name)
