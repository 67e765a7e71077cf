"""Sums, products, quotients, extremes and rounding."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import numpy as np

from graphc.errors import GraphError, ShapeError
from graphc.ir import DType, Node, NodeLike, Type, as_node, label
from graphc.ir.record import record
from graphc.ops.axes import joint_shape
from graphc.ops.elementwise import Pointwise, apply, define
from graphc.ops.logic import Where

__all__ = [
    "Abs",
    "Ceil",
    "Clip",
    "Difference",
    "Divide",
    "Floor",
    "FloorDivide",
    "Maximum",
    "Minimum",
    "Mod",
    "Multiply",
    "MultiplyByScalar",
    "Negative",
    "Round",
    "Sign",
    "Sum",
]


def _unchanged(x: Node) -> tuple[DType, DType]:
    return x.dtype, x.dtype


def _unless(loses: Node, ties: Node, g: Node) -> Node:
    return Where(loses, 0, Where(ties, 0.5 * g, g))


define("add", "Sum", lambda g, y, a, b: g, lambda g, y, a, b: g)
define("subtract", "Difference", lambda g, y, a, b: g, lambda g, y, a, b: -g)
define("multiply", "Multiply", lambda g, y, a, b: g * b, lambda g, y, a, b: g * a)
# Both gradients share one division, and `b * b`, which overflows early, is never formed.
define("divide", "Divide", lambda g, y, a, b: g / b, lambda g, y, a, b: -(g / b * y))
define("floor_divide", "FloorDivide", None, None)
define("mod", "Mod", lambda g, y, a, b: g, lambda g, y, a, b: -(g * (a // b)))
define("negative", "Negative", lambda g, y, x: -g)
define("abs", "Abs", lambda g, y, x: g * Sign(x))
define("sign", "Sign", None)
define("floor", "Floor", None, typing=_unchanged)
define("ceil", "Ceil", None, typing=_unchanged)
define("round", "Round", None, typing=_unchanged)
define(
    "maximum",
    "Maximum",
    lambda g, y, a, b: _unless(a < b, a == b, g),
    lambda g, y, a, b: _unless(b < a, a == b, g),
)
define(
    "minimum",
    "Minimum",
    lambda g, y, a, b: _unless(a > b, a == b, g),
    lambda g, y, a, b: _unless(b > a, a == b, g),
)


@record
class ClipOp(Pointwise):
    """`x` between `low` and `high`. At a bound, the whole gradient goes to `x`."""

    def infer(self, x: Node, low: Node, high: Node) -> Type:
        joint_shape(self, x, low, high)
        return self.decompose(x, low, high).type

    def decompose(self, x: Node, low: Node, high: Node) -> Node:
        return Minimum(Maximum(x, low), high)

    def vjp(self, grad: Node, node: Node, wanted: Sequence[int]) -> list[Node]:
        x, low, high = node.inputs
        below, above = x < low, Maximum(x, low) > high
        grads = (
            Where(below | above, 0, grad),
            Where(below & ~above, grad, 0),
            Where(above, grad, 0),
        )
        return [grads[position] for position in wanted]


def Clip(
    x: NodeLike,
    low: NodeLike | None = None,
    high: NodeLike | None = None,
    *,
    name: str | None = None,
) -> Node:
    """`x` limited to `[low, high]`; None is no limit. The slope at a bound is 1."""
    x = as_node(x)
    least, most = _range(x.dtype)
    # As in NumPy, a Python int beyond the range of integer `x` is no limit.
    if low is None or (type(low) is int and low < least and not x.weak):
        low = least
    if high is None or (type(high) is int and high > most and not x.weak):
        high = most
    return ClipOp()(x, as_node(low), as_node(high), name=name)


def _range(dtype: DType) -> tuple[float, float]:
    if dtype.kind in "iu":
        return np.iinfo(dtype).min, np.iinfo(dtype).max
    return (-math.inf, math.inf) if dtype.kind == "f" else (False, True)


def Sum(*operands: NodeLike, name: str | None = None) -> Node:
    """`a + b + ...`. To add up the elements of one node, use `ReduceSum`."""
    if len(operands) < 2:
        raise GraphError(
            "Sum adds two or more operands, as in Sum(a, b). "
            "To add up the elements of one node, use ReduceSum"
        )
    return apply("add", functools.reduce(Sum, operands[:-1]), operands[-1], name=name)


def MultiplyByScalar(x: NodeLike, s: NodeLike, *, name: str | None = None) -> Node:
    """`x * s`, where `s` has the shape `()`."""
    scalar = as_node(s)
    if scalar.shape:
        raise ShapeError(
            f"MultiplyByScalar needs a scalar second, but got {label(scalar)}. Use Multiply"
        )
    return Multiply(x, scalar, name=name)


def Difference(a: NodeLike, b: NodeLike, *, name: str | None = None) -> Node:
    """`a - b`."""
    return apply("subtract", a, b, name=name)


def Multiply(a: NodeLike, b: NodeLike, *, name: str | None = None) -> Node:
    """`a * b` for each element."""
    return apply("multiply", a, b, name=name)


def Divide(a: NodeLike, b: NodeLike, *, name: str | None = None) -> Node:
    """`a / b`, a float even for integers."""
    return apply("divide", a, b, name=name)


def FloorDivide(a: NodeLike, b: NodeLike, *, name: str | None = None) -> Node:
    """`a // b`, rounded down. An integer divided by 0 gives 0."""
    return apply("floor_divide", a, b, name=name)


def Mod(a: NodeLike, b: NodeLike, *, name: str | None = None) -> Node:
    """`a % b`, with the sign of `b`."""
    return apply("mod", a, b, name=name)


def Negative(x: NodeLike, *, name: str | None = None) -> Node:
    """`-x`."""
    return apply("negative", x, name=name)


def Abs(x: NodeLike, *, name: str | None = None) -> Node:
    """The absolute value. Its slope at 0 is 0."""
    return apply("abs", x, name=name)


def Sign(x: NodeLike, *, name: str | None = None) -> Node:
    """-1, 0 or 1; NaN for NaN."""
    return apply("sign", x, name=name)


def Maximum(a: NodeLike, b: NodeLike, *, name: str | None = None) -> Node:
    """The larger, or NaN if either is. On a tie each gets half of the gradient."""
    return apply("maximum", a, b, name=name)


def Minimum(a: NodeLike, b: NodeLike, *, name: str | None = None) -> Node:
    """The smaller, or NaN if either is. On a tie each gets half of the gradient."""
    return apply("minimum", a, b, name=name)


def Floor(x: NodeLike, *, name: str | None = None) -> Node:
    """The largest whole number that is not above `x`."""
    return apply("floor", x, name=name)


def Ceil(x: NodeLike, *, name: str | None = None) -> Node:
    """The smallest whole number that is not below `x`."""
    return apply("ceil", x, name=name)


def Round(x: NodeLike, *, name: str | None = None) -> Node:
    """The nearest whole number; halves go to the even one."""
    return apply("round", x, name=name)
