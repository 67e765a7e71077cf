"""Activations, and the softmax family."""

from __future__ import annotations

import numbers
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from graphc.ir import Array, DType, Node, NodeLike, Type, as_node
from graphc.ir.dtypes import FLOAT64
from graphc.ir.fields import SortedAxes
from graphc.ir.record import record
from graphc.ops.arithmetic import Clip, Maximum
from graphc.ops.axes import AlongAxes, Axes, sorted_axes
from graphc.ops.elementwise import Pointwise, apply, cast, define, floating, like, widened
from graphc.ops.functions import Exp, Log
from graphc.ops.logic import Where
from graphc.ops.reductions import ReduceMaxOp, ReduceSumOp, Reduction

__all__ = ["LogSoftmax", "LogSumExp", "ReLU", "Sigmoid", "Softmax", "Softplus"]

_exp_typing = like(np.exp)


def _sigmoid(xp: Any, x: Array) -> Array:
    small = xp.exp(-abs(x.astype(FLOAT64)))
    return xp.where(x < 0, small, 1) / (1 + small)


define(
    "sigmoid", "Sigmoid", lambda g, y, x: g * (y * (1 - y)), typing=_exp_typing, evaluate=_sigmoid
)
define(
    "softplus",
    "Softplus",
    lambda g, y, x: g * Sigmoid(x),
    typing=_exp_typing,
    evaluate=lambda xp, x: xp.logaddexp(x.astype(FLOAT64), 0),
)


@record
class ReLUOp(Pointwise):
    """`x` from 0 on, and `alpha * x` below."""

    alpha: float = 0.0

    def decompose(self, x: Node) -> Node:
        return Where(x < 0, self.alpha * x, x) if self.alpha else Maximum(x, 0)

    def vjp(self, grad: Node, node: Node, wanted: Sequence[int]) -> list[Node]:
        return [Where(node.inputs[0] < 0, self.alpha * grad if self.alpha else 0, grad)]


class _Exponentials:
    """What the softmax family shares, so that lowering merges it: one maximum, exp and sum."""

    def __init__(self, x: Node, axes: tuple[int, ...]) -> None:
        x = widened(floating(x))
        self.shift: Node | float = 0.0
        if x.size:
            # A finite shift keeps `inf - inf` out of rows that are masked whole, or infinite.
            largest = float(np.finfo(x.dtype).max)
            self.shift = Clip(ReduceMaxOp(axes, keepdims=True)(x), -largest, largest)
        self.scores = x - self.shift
        self.terms = Exp(self.scores)
        self.total = ReduceSumOp(axes, keepdims=True)(self.terms)

    @property
    def divisor(self) -> Node:
        """The largest term is 1, so this differs from the total only in a row of all `-inf`."""
        return Maximum(self.total, 1)


@record
class Normalization(AlongAxes):
    """Scores along `axes` as a distribution."""

    axes: SortedAxes

    def infer(self, x: Node) -> Type:
        return Type(x.shape, _exp_typing(x)[-1], x.batch)

    def total(self, x: Node) -> Node:
        """The sum along the axes, which broadcasts against `x`."""
        return ReduceSumOp(self.axes, keepdims=len(self.axes) < x.ndim)(x)


class SoftmaxOp(Normalization):
    def decompose(self, x: Node) -> Node:
        parts = _Exponentials(x, self.axes)
        return cast(parts.terms * (1 / parts.divisor), self.infer(x).dtype)

    def vjp(self, grad: Node, node: Node, wanted: Sequence[int]) -> list[Node]:
        return [node * (grad - self.total(grad * node))]


class LogSoftmaxOp(Normalization):
    def decompose(self, x: Node) -> Node:
        parts = _Exponentials(x, self.axes)
        return cast(parts.scores - Log(parts.divisor), self.infer(x).dtype)

    def vjp(self, grad: Node, node: Node, wanted: Sequence[int]) -> list[Node]:
        return [grad - SoftmaxOp(self.axes)(*node.inputs) * self.total(grad)]


class LogSumExpOp(Reduction):
    over_batch: Literal[False]

    def dtype(self, x: Node) -> DType:
        return _exp_typing(x)[-1]

    def reduce(self, x: Node) -> Node:
        parts = _Exponentials(x, self.axes)
        return Log(parts.total) + parts.shift

    def vjp(self, grad: Node, node: Node, wanted: Sequence[int]) -> list[Node]:
        (x,) = node.inputs
        return [self.against(grad, x) * SoftmaxOp(self.axes)(x)]


def ReLU(x: NodeLike, alpha: NodeLike = 0, *, name: str | None = None) -> Node:
    """`x` from 0 on, with slope 1 at 0, and `alpha * x` below. `alpha` may be a node."""
    x = as_node(x)
    if isinstance(alpha, numbers.Real):
        return ReLUOp(float(alpha))(x, name=name)
    return Where(x < 0, as_node(alpha) * x, x, name=name)


def Sigmoid(x: NodeLike, *, name: str | None = None) -> Node:
    """`1 / (1 + exp(-x))`, without overflow."""
    return apply("sigmoid", x, name=name)


def Softplus(x: NodeLike, *, name: str | None = None) -> Node:
    """`log(1 + exp(x))`, without overflow."""
    return apply("softplus", x, name=name)


def Softmax(x: NodeLike, axis: Axes = -1, *, name: str | None = None) -> Node:
    """`exp(x)` scaled to sum to 1 along `axis`. A score of `-inf` gives 0, even if all are."""
    x = as_node(x)
    return SoftmaxOp(sorted_axes(axis, x, "Softmax"))(x, name=name)


def LogSoftmax(x: NodeLike, axis: Axes = -1, *, name: str | None = None) -> Node:
    """The logarithm of `Softmax`, without underflow."""
    x = as_node(x)
    return LogSoftmaxOp(sorted_axes(axis, x, "LogSoftmax"))(x, name=name)


def LogSumExp(
    x: NodeLike, axis: Axes = None, *, keepdims: bool = False, name: str | None = None
) -> Node:
    """`log(sum(exp(x)))` within the example, without overflow. A score of `-inf` has gradient 0."""
    x = as_node(x)
    return LogSumExpOp.over(x, axis, False, keepdims)(x, name=name)
