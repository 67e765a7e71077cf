"""Powers and roots."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from graphc.errors import DTypeError
from graphc.ir import Array, Constant, DType, Node, NodeLike, label
from graphc.ir.dtypes import FLOAT64
from graphc.ops.elementwise import apply, cast, define, like, number
from graphc.ops.logic import Where

__all__ = ["Power", "Sqrt", "Square"]

# Each product or quotient rounds once. Within these exponents the total stays under 4 ulp.
_LOWEST, _HIGHEST = -2, 5
# The same for narrower floats, when they are multiplied in float64.
_WIDEST = 64

_numpy_typing = like(np.power)


def _typing(x: Node, exponent: Node) -> tuple[DType, ...]:
    dtypes = _numpy_typing(x, exponent)
    if dtypes[-1].kind == "i" and isinstance(exponent, Constant) and (exponent.value < 0).any():
        raise DTypeError(
            f"Power cannot raise the integers {label(x)} to a negative power. "
            "Write the exponent as a float, such as -1.0"
        )
    return dtypes


def _evaluate(xp: Any, x: Array, exponent: Array) -> Array:
    if x.dtype.kind != "i":
        return xp.power(x, exponent)
    # A negative exponent that is known only now gives the real result, truncated.
    result = xp.power(x, xp.where(exponent < 0, exponent & 1, exponent))
    return xp.where((exponent < 0) & (abs(x) != 1), 0, result)


def _without_logarithms(x: Node, exponent: Node) -> Node | None:
    """A small whole or half exponent takes only products, a root and a quotient."""
    power, dtype = number(exponent), _numpy_typing(x, exponent)[-1]
    if not power or not abs(power) <= _WIDEST or power % 0.5:
        return None
    if _LOWEST <= power <= _HIGHEST:
        return _product(cast(x, dtype), power)
    if dtype.kind == "f" and dtype != FLOAT64:
        return cast(_product(cast(cast(x, dtype), FLOAT64), power), dtype)
    return None


def _product(x: Node, power: float) -> Node:
    if power == 0.5:
        return Sqrt(x)
    if power % 1:
        # Unlike a root, these powers take -0 and -inf for their absolute values.
        root = abs(Sqrt(Where(x == -math.inf, math.inf, x)))
        factor = root if power > 0 else 1 / root
        return factor * _product(abs(x), int(power)) if int(power) else factor
    if power < 0:
        return _product(1 / x, -power)
    if power == 1:
        return x
    square = Square(_product(x, power // 2))
    return square * x if power % 2 else square


def _by_base(g: Node, y: Node, x: Node, exponent: Node) -> Node | None:
    # A Constant that the user holds must stay in the graph, for mixed derivatives.
    power = number(exponent) if isinstance(exponent, Constant) and exponent.literal else None
    if power is None:
        base = Where((x == 0) & (exponent == 0), 1, x)  # The slope is 0 there, not 0 * inf.
        return g * (exponent * base ** (exponent - 1.0))
    if power in (0, 1):
        return g if power else None
    lower = power - 1 if x.dtype.kind == "f" else power - 1.0
    return g * (power * (x if power == 2 else x**lower))


def _by_exponent(g: Node, y: Node, x: Node, exponent: Node) -> Node:
    base = x if number(x) else Where(x == 0, 1, x)  # `0 ** exponent` is flat.
    return g * (y * apply("log", base))


define("square", "Square", lambda g, y, x: g * (2 * x))
define("sqrt", "Sqrt", lambda g, y, x: g / (2 * y))
define(
    "power",
    "Power",
    _by_base,
    _by_exponent,
    typing=_typing,
    evaluate=_evaluate,
    decompose=_without_logarithms,
)


def Power(x: NodeLike, exponent: NodeLike, *, name: str | None = None) -> Node:
    """`x ** exponent`. The derivatives of whole powers are right at 0, to any order."""
    return apply("power", x, exponent, name=name)


def Square(x: NodeLike, *, name: str | None = None) -> Node:
    """`x * x`."""
    return apply("square", x, name=name)


def Sqrt(x: NodeLike, *, name: str | None = None) -> Node:
    """The square root; NaN below 0."""
    return apply("sqrt", x, name=name)
