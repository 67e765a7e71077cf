"""Operators that work on each element alone."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Literal

import numpy as np

from graphc import ops
from graphc.ir import DType, Node, Variable
from graphc.onnx.table import Site, converts
from graphc.onnx.values import Value, aligned
from graphc.ops.elementwise import cast
from graphc.ops.primitives import Elementwise

_UNARY: dict[str, Callable[[Node], Node]] = {
    "Abs": ops.Abs,
    "Acos": ops.Arccos,
    "Asin": ops.Arcsin,
    "Atan": ops.Arctan,
    "BitwiseNot": operator.invert,
    "Ceil": ops.Ceil,
    "Cos": ops.Cos,
    "Cosh": ops.Cosh,
    "Erf": ops.Erf,
    "Exp": ops.Exp,
    "Expm1": ops.Expm1,
    "Floor": ops.Floor,
    "Identity": lambda x: x,
    "IsNaN": ops.IsNan,
    "Log1p": ops.Log1p,
    "Neg": ops.Negative,
    "Not": ops.LogicalNot,
    "Reciprocal": lambda x: 1 / x,
    "Relu": ops.ReLU,
    "Round": ops.Round,
    "Sigmoid": ops.Sigmoid,
    "Sign": ops.Sign,
    "Sin": ops.Sin,
    "Sinh": ops.Sinh,
    "Softplus": ops.Softplus,
    "Sqrt": ops.Sqrt,
    "Tan": ops.Tan,
    "Tanh": ops.Tanh,
}
_FOLDED: dict[str, Callable[[Node, Node], Node]] = {
    "Add": operator.add,
    "And": ops.LogicalAnd,
    "BitwiseAnd": operator.and_,
    "BitwiseOr": operator.or_,
    "BitwiseXor": Elementwise("bitwise_xor"),
    "Equal": ops.Equal,
    "Greater": ops.Greater,
    "GreaterOrEqual": ops.GreaterEqual,
    "Less": ops.Less,
    "LessOrEqual": ops.LessEqual,
    "Max": ops.Maximum,
    "Min": ops.Minimum,
    "Mul": operator.mul,
    "Or": ops.LogicalOr,
    "Sub": operator.sub,
    "Sum": operator.add,
    "Xor": ops.NotEqual,
}


def _unary(function: Callable[[Node], Node]) -> Callable[..., Node]:
    return lambda x: function(x)


def _folded(function: Callable[[Node, Node], Node]) -> Callable[..., Node]:
    return lambda *xs: functools.reduce(function, xs)


for _name, _function in _UNARY.items():
    converts(_name)(_unary(_function))
for _name, _binary in _FOLDED.items():
    converts(_name)(_folded(_binary))


@converts("Mean")
def mean(*xs: Node) -> Node:
    return functools.reduce(operator.add, xs) / len(xs)


@converts("Div")
def divide(a: Node, b: Node) -> Node:
    """Integers round towards zero."""
    if a.dtype.kind == "f":
        return a / b
    return a // b if a.dtype.kind == "u" else a // b + cast(_floor_differs(a, b), a.dtype)


@converts("Mod")
def modulo(a: Node, b: Node, *, fmod: Literal[0, 1]) -> Node:
    if not fmod or a.dtype.kind == "u":
        return a % b
    if a.dtype.kind == "i":
        return ops.Where(_floor_differs(a, b), a % b - b, a % b)
    return ops.Where(a == 0, a % b, ops.Sign(a) * (abs(a) % abs(b)))


def _floor_differs(a: Node, b: Node) -> Node:
    """Where rounding `a / b` down is not rounding it towards zero."""
    return (a % b != 0) & ((a < 0) != (b < 0))


@converts("Pow")
def power(x: Value, exponent: Value, *, site: Site) -> Value:
    (base, to), place = aligned([x, exponent])
    if exponent.rank or x.dtype.kind != "f":
        return Value(base**to, place)
    setting = isinstance(to, Variable) and not to.trainable
    fixed = site.folder.array(exponent) if setting else site.folder.constant(exponent)
    return Value(base ** (to if fixed is None else fixed.item()), place)


@converts("BitShift")
def shift(x: Node, by: Node, *, direction: Literal["LEFT", "RIGHT"]) -> Node:
    return Elementwise(f"{direction.lower()}_shift")(x, by)


@converts("Where")
def where(condition: Node, a: Node, b: Node) -> Node:
    return ops.Where(condition, a, b)


@converts("Cast", ignore=("saturate", "round_mode"))
def cast_to(x: Node, *, to: DType) -> Node:
    return cast(x, to)


@converts("CastLike", ignore=("saturate", "round_mode"))
def cast_like(x: Value, like: Value) -> Value:
    return x.like(cast(x.node, like.dtype))


@converts("Clip")
def clip(x: Node, min: Node | None = None, max: Node | None = None) -> Node:
    return x if min is None and max is None else ops.Clip(x, min, max)


@converts("IsInf")
def is_infinite(x: Node, *, detect_negative: int, detect_positive: int) -> Node:
    return ((x == -np.inf) & bool(detect_negative)) | ((x == np.inf) & bool(detect_positive))


@converts("LeakyRelu")
def leaky_relu(x: Node, *, alpha: float) -> Node:
    return ops.ReLU(x, alpha)


@converts("Asinh")
def arcsinh(x: Node) -> Node:
    size = ops.Where(x < 0, -x, x)  # Abs would have no slope at 0.
    result = _log_of_large(size, ops.Log1p(size + size * (size / (1 + ops.Sqrt(1 + size * size)))))
    return ops.Where(x < 0, -result, result)


@converts("Acosh")
def arccosh(x: Node) -> Node:
    return _log_of_large(x, ops.Log1p(x - 1 + ops.Sqrt(x - 1) * ops.Sqrt(x + 1)))


def _log_of_large(x: Node, moderate: Node) -> Node:
    """Both tend to `log(2 x)`, which takes over before their squares overflow."""
    return ops.Where(x > float(np.finfo(x.dtype).eps) ** -0.5, ops.Log(x) + math.log(2), moderate)


@converts("Atanh")
def arctanh(x: Node) -> Node:
    return (ops.Log1p(x) - ops.Log1p(-x)) / 2
