"""The primitives that ONNX lacks, or that runtimes lack for a type, in terms of the others."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from graphc import ops
from graphc.ir import Constant, Node, as_dtype
from graphc.ir.dtypes import FLOAT32, FLOAT64, INT64, UINT64
from graphc.onnx.values import along, reshaped
from graphc.onnx.writing import special
from graphc.onnx.writing.linalg import LINEAR_ALGEBRA
from graphc.onnx.writing.operators import pointwise
from graphc.ops import Where
from graphc.ops.elementwise import cast
from graphc.ops.primitives import DiagonalOp, Elementwise, GatherOp, Iota, Reduce, WindowOp
from graphc.ops.sorting import ArgSortOp, SortOp
from graphc.transforms.lower.cleanups import CLEANUPS
from graphc.transforms.rewriting import Rewrites

FORMULAS = Rewrites(CLEANUPS, LINEAR_ALGEBRA)
Formula = Callable[..., Node]


def formula(*functions: str, on: str = "") -> Callable[[Formula], Formula]:
    """Files a function of the operands, for the kinds ("i") or dtypes ("f8") in `on`, or all."""

    def file(rule: Formula) -> Formula:
        @FORMULAS.on(*functions)
        def rewrite(node: Node) -> Node | None:
            assert isinstance(node.op, Elementwise)
            dtype = node.inputs[0].dtype
            if on and not f"{dtype.kind}{dtype.itemsize}".startswith(tuple(on.split())):
                return None
            return cast(rule(*node.inputs, *node.op.params), node.dtype)

        return rule

    return file


formula("floor", "ceil", "round", on="b i u")(lambda x: x)
formula("isnan", on="b i u")(ops.ZerosLike)
formula("isfinite")(lambda x: abs(x) < np.inf if x.dtype.kind == "f" else ops.OnesLike(x))
formula("softplus", on="f8")(lambda x: ops.Maximum(x, 0) + ops.Log1p(ops.Exp(-abs(x))))
formula("tan", on="f8")(lambda x: ops.Sin(x) / ops.Cos(x))
formula("arcsin", on="f8")(lambda x: ops.Arctan(x / ops.Sqrt((1 - x) * (1 + x))))
formula("arccos", on="f8")(lambda x: 2 * ops.Arctan(ops.Sqrt((1 - x) / (1 + x))))
formula("erf", on="f8")(special.erf)
formula("erfc")(lambda x: special.erfc(cast(x, FLOAT64)))
formula("loggamma")(lambda x: special.log_gamma(cast(x, FLOAT64)))
formula("polygamma")(lambda x, order: special.polygamma(cast(x, FLOAT64), order))


@formula("expm1")
def expm1(x: Node) -> Node:
    """Near 0, the rounding errors of `exp(x) - 1` and of `log(exp(x))` cancel."""
    grown = ops.Exp(x)
    small = Where(grown == 1, x, (grown - 1) * (x / ops.Log(grown)))
    return Where(abs(x) < 1, small, grown - 1)


@formula("log1p")
def log1p(x: Node) -> Node:
    rounded = 1 + x
    small = Where(rounded == 1, x, ops.Log(rounded) * (x / (rounded - 1)))
    return Where(x < 1, small, ops.Log(rounded))


@formula("logaddexp")
def log_add_exp(a: Node, b: Node) -> Node:
    return Where(a == b, a + math.log(2), ops.Maximum(a, b) + ops.Log1p(ops.Exp(-abs(a - b))))


@formula("sinh", on="f8")
def sinh(x: Node) -> Node:
    root = ops.Exp(abs(x) / 2)  # It overflows only when the result does.
    large = ops.Sign(x) * (root * (root / 2) - 0.5 / (root * root))
    return Where(abs(x) < 1, (ops.Expm1(x) - ops.Expm1(-x)) / 2, large)


@formula("cosh", on="f8")
def cosh(x: Node) -> Node:
    root = ops.Exp(abs(x) / 2)
    return root * (root / 2) + 0.5 / (root * root)


@formula("arctan", on="f8")
def arctan(x: Node) -> Node:
    """The float32 angle, plus the tangent of its error, which is that error to 21 digits."""
    x = Where(abs(x) > 1e30, ops.Sign(x) * 1e30, x)
    angle = cast(ops.Arctan(cast(x, FLOAT32)), FLOAT64)
    sine, cosine = ops.Sin(angle), ops.Cos(angle)
    return angle + (x * cosine - sine) / (cosine + x * sine)


@formula("arctan2")
def arctan2(y: Node, x: Node) -> Node:
    # Two zeros or two infinities have no quotient.
    slope = Where(abs(y) == abs(x), ops.Sign(abs(y)), abs(y / x))
    angle = Where(_has_minus(x), math.pi - ops.Arctan(slope), ops.Arctan(slope))
    return Where(_has_minus(y), -angle, angle)


def _has_minus(x: Node) -> Node:
    return (x < 0) | (1 / x < 0)


@formula("mod", on="f")
def mod(a: Node, b: Node) -> Node:
    truncated = pointwise("Mod", a, b, fmod=1)
    return Where(_floor_differs(truncated, a, b), truncated + b, truncated)


@formula("floor_divide", on="f")
def floor_divide(a: Node, b: Node) -> Node:
    rest = pointwise("Mod", a, b, fmod=1)
    quotient = ops.Round((a - rest) / b) - cast(_floor_differs(rest, a, b), a.dtype)
    return Where(b == 0, a / b, quotient)


@formula("mod", on="i u")
def integer_mod(a: Node, b: Node) -> Node:
    return pointwise("Mod", a, _harmless(b))


@formula("floor_divide", on="i u")
def integer_floor_divide(a: Node, b: Node) -> Node:
    quotient = pointwise("Div", a, _harmless(b)) - cast(_floor_differs(a % b, a, b), a.dtype)
    return Where(b == _harmless(b), quotient, a * b)


def _floor_differs(rest: Node, a: Node, b: Node) -> Node:
    """Where rounding `a / b` down is not rounding it towards zero, as ONNX does."""
    return (rest != 0) & ((a < 0) != (b < 0))


def _harmless(b: Node) -> Node:
    """1 in place of 0 and -1, dividing by which may crash a runtime. Both leave no remainder."""
    return Where((b == 0) | (b == -1) if b.dtype.kind == "i" else b == 0, 1, b)


@formula("power", on="i u")
def integer_power(base: Node, exponent: Node) -> Node:
    """By squaring, since runtimes go through floats and lose the last digits."""
    result = Where((exponent < 0) & (abs(base) != 1), 0, ops.OnesLike(base))
    for bit in range(8 * exponent.dtype.itemsize - (exponent.dtype.kind == "i")):
        result, base = Where((exponent & (1 << bit)) != 0, result * base, result), base * base
    return result


@formula("left_shift")
def left_shift(x: Node, by: Node) -> Node:
    return _shifted(x, by, "LEFT")


@formula("right_shift")
def right_shift(x: Node, by: Node) -> Node:
    if x.dtype.kind == "u":
        return _shifted(x, by, "RIGHT")
    return Where(x < 0, ~_shifted(~x, by, "RIGHT"), _shifted(x, by, "RIGHT"))


def _shifted(x: Node, by: Node, direction: str) -> Node:
    """ONNX shifts only unsigned integers, and by less than their width."""
    bits, count = (cast(each, as_dtype(f"u{x.dtype.itemsize}")) for each in (x, by))
    moved = cast(pointwise("BitShift", bits, count, direction=direction), x.dtype)
    return Where(count < 8 * x.dtype.itemsize, moved, 0)


@FORMULAS.on(Reduce)
def extreme_of_uint64(node: Node) -> Node | None:
    """Adding 2**63 maps uint64 onto int64 in order, and back."""
    assert isinstance(node.op, Reduce)
    if node.dtype != UINT64 or node.op.kind not in ("max", "min"):
        return None
    return cast(node.op(cast(node.inputs[0] + 2**63, INT64)), UINT64) + 2**63


@FORMULAS.on(Reduce)
def integer_product(node: Node) -> Node | None:
    """Half by half, since runtimes go through floats and lose the last digits."""
    op, (x,) = node.op, node.inputs
    assert isinstance(op, Reduce)
    if op.kind != "prod" or node.dtype.kind == "f" or op.over_batch or not x.size:
        return None
    kept = [axis for axis in range(x.ndim) if axis not in op.axes]
    x = ops.Reshape(ops.Transpose(x, [*op.axes, *kept]), (-1, *node.shape))
    while (count := x.shape[0]) > 1:
        half = count // 2
        x = ops.Concatenate([x[:half] * x[half : 2 * half], x[2 * half :]])
    return x[0]


@FORMULAS.on(ArgSortOp)
def order_of_uint64(node: Node) -> Node | None:
    (x,) = node.inputs
    return node.op(cast(x + 2**63, INT64)) if x.dtype == UINT64 else None


@FORMULAS.on(SortOp)
def sort_by_gathering(node: Node) -> Node:
    assert isinstance(node.op, SortOp)
    return GatherOp(node.op.axis)(*node.inputs, ArgSortOp(node.op.axis)(*node.inputs))


@FORMULAS.on(WindowOp)
def windows_by_gathering(node: Node) -> Node:
    op, (x,) = node.op, node.inputs
    assert isinstance(op, WindowOp)
    for axis, size, step, gap in zip(op.axes, op.sizes, op.steps, op.dilations):
        cells = np.arange(node.shape[axis])[:, None] * step + np.arange(size) * gap
        x = ops.Gather(x, cells, axis)
        x = ops.Transpose(x, [*range(axis + 1), *range(axis + 2, x.ndim), axis + 1])
    return x


@FORMULAS.on(DiagonalOp)
def diagonal_by_gathering(node: Node) -> Node:
    op, (x,) = node.op, node.inputs
    assert isinstance(op, DiagonalOp)
    flat: Node = Constant(0)
    for length, (offset, coefficients) in zip(x.shape, op.coordinates(x)):
        terms = (
            k * along(Iota(node.shape[a])(), a, node.ndim) for a, k in enumerate(coefficients) if k
        )
        flat = sum(terms, flat * length + offset)
    return ops.Gather(reshaped(x, [x.size]), ops.BroadcastTo(flat, node.shape))
