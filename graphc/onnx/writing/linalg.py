"""ONNX has no factorisations, so these are written out as loops over the columns."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from graphc import graph, ops
from graphc.ir import Node
from graphc.ir.dtypes import FLOAT32
from graphc.ops import Where, linalg
from graphc.ops.elementwise import cast
from graphc.ops.primitives import Iota
from graphc.transforms.rewriting import Rewrites

LINEAR_ALGEBRA = Rewrites()


class Elimination(NamedTuple):
    solution: Node
    pivots: Node
    """Along the first axis, and negated where rows changed places: they multiply to `det(a)`."""

    def unless_singular(self, x: Node) -> Node:
        singular = ops.ReduceAny(self.pivots == 0, 0)
        return Where(
            ops.Reshape(singular, (*singular.shape, *[1] * (x.ndim - singular.ndim))), math.nan, x
        )


def _eliminate(a: Node, b: Node) -> Elimination:
    """Gauss-Jordan with partial pivoting, on stacks of matrices."""
    size, stack = a.shape[-1], np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    rows = Iota(size)()[:, None]

    def step(table: Node, k: Node) -> tuple[Node, Node]:
        best = ops.ArgMax(Where(rows >= k, abs(_column(table, k)), -1), -2, keepdims=True)
        row = ops.TakeAlongAxis(table, best, -2)
        pivot = _column(row, k)
        table = Where(rows == best, ops.Gather(table, k[None], -2), table)
        row = Where(pivot == 0, 0, row / pivot)
        table = Where(rows == k, row, table - _column(table, k) * row)
        return table, Where(best == k, pivot, -pivot)[..., 0, 0]

    both = ops.Concatenate([ops.BroadcastTo(x, (*stack, *x.shape[-2:])) for x in (a, b)], -1)
    table, pivots = graph.Scan(step, both, Iota(size)())
    return Elimination(table[..., size:], pivots)


def _column(x: Node, k: Node) -> Node:
    return ops.Gather(x, k[None], -1)


def _operands(node: Node) -> list[Node]:
    return [cast(x, max(node.dtype, FLOAT32)) for x in node.inputs]


@LINEAR_ALGEBRA.on(linalg.SolveOp)
def solve(node: Node) -> Node:
    assert isinstance(node.op, linalg.SolveOp)
    a, b = _operands(node)
    done = _eliminate(node.op.part_read(a), b[:, None] if b.ndim == 1 else b)
    x = done.unless_singular(done.solution)
    if isinstance(node.op, linalg.SolveTriangularOp):  # Pivoting could hide a zero by rounding.
        singular = ops.ReduceAny(ops.Diagonal(a, 0, -2, -1) == 0, -1)
        x = Where(singular[..., None, None], math.nan, x)
    return cast(ops.Reshape(x, node.shape), node.dtype)


@LINEAR_ALGEBRA.on(linalg.LogDetOp)
def log_determinant(node: Node) -> Node:
    (a,) = _operands(node)
    done = _eliminate(a, a[..., :0])
    return cast(done.unless_singular(ops.ReduceSum(ops.Log(abs(done.pivots)), 0)), node.dtype)


@LINEAR_ALGEBRA.on(linalg.DeterminantSignOp)
def determinant_sign(node: Node) -> Node:
    (a,) = _operands(node)
    return cast(ops.ReduceProd(ops.Sign(_eliminate(a, a[..., :0]).pivots), 0), node.dtype)


@LINEAR_ALGEBRA.on(linalg.CholeskyOp)
def cholesky(node: Node) -> Node:
    """Each step takes one column of the factor, and its square, out of the rest."""
    (a,) = _operands(node)
    rows = Iota(a.shape[-1])()[:, None]

    def step(rest: Node, k: Node) -> tuple[Node, tuple[Node, Node]]:
        column = _column(rest, k)
        pivot = ops.Gather(column, k[None], -2)
        column = Where(rows >= k, column / ops.Sqrt(pivot), 0)
        return rest - column * ops.SwapAxes(column, -1, -2), (column[..., 0], pivot > 0)

    _, (columns, positive) = graph.Scan(step, a, rows[:, 0])
    factor = ops.Transpose(columns, [*range(1, a.ndim), 0])
    return cast(Where(ops.ReduceAll(positive, 0), factor, math.nan), node.dtype)
