"""Exponentials, logarithms, trigonometry and special functions."""

from __future__ import annotations

import importlib
import math
from typing import Any

import numpy as np

from graphc.ir import Array, Node, NodeLike, as_node
from graphc.ir.fields import Size
from graphc.ops.axes import whole
from graphc.ops.elementwise import Derivative, Elementwise, apply, define, like
from graphc.ops.logic import Where
from graphc.ops.powers import Sqrt, Square

__all__ = [
    "Arccos",
    "Arcsin",
    "Arctan",
    "Arctan2",
    "Cos",
    "Cosh",
    "Erf",
    "Erfc",
    "Exp",
    "Expm1",
    "Log",
    "Log1p",
    "LogAddExp",
    "LogGamma",
    "Polygamma",
    "Sin",
    "Sinh",
    "Tan",
    "Tanh",
]

_ERF_SLOPE = 2 / math.sqrt(math.pi)


def _share(g: Node, y: Node, own: Node, other: Node) -> Node:
    """An operand's part of `logaddexp`'s gradient; 0 where both are `-inf`."""
    return g * apply("sigmoid", own - Where(y == -math.inf, 0, other))


def _over_squared_radius(own: Node, other: Node) -> Node:
    """`own / (own**2 + other**2)`, scaled so that the squares stay in range."""
    scale = abs(own) + abs(other)
    own, other = own / scale, other / scale
    return own / (own * own + other * other) / scale


def _special(xp: Any) -> Any:
    return importlib.import_module("scipy.special" if xp is np else "cupyx.scipy.special")


def _erfc(xp: Any, x: Array) -> Array:
    # SciPy's is hundreds of ulp off in the tail.
    return np.vectorize(math.erfc, otypes=[float])(x) if xp is np else _special(xp).erfc(x)


def _log_gamma(xp: Any, x: Array) -> Array:
    # SciPy's goes by way of `1 / x`, which overflows for a denormal.
    return xp.where(abs(x) < 1e-300, -xp.log(abs(x)), _special(xp).gammaln(x))


def _polygamma(xp: Any, x: Array, n: int) -> Array:
    """Below 0, SciPy's adds up a term for each unit of `x`. Far out, those are two more series."""
    polygamma = _special(xp).polygamma
    far = (x < -100) & (x != xp.floor(x))
    if not n or not far.any():
        return polygamma(n, x)
    near = xp.where(far, x - xp.floor(x), x)
    first, last = xp.where(far, 1 - near, 1), xp.where(far, 1 - x, 1)
    return polygamma(n, near) + (-1) ** (n + 1) * (polygamma(n, first) - polygamma(n, last))


def _define_special(
    function: str, name: str, derivative: Derivative, value: Any, **parameters: Any
) -> None:
    def evaluate(xp: Any, x: Array, *params: int) -> Array:
        return value(xp, x.astype(np.float64), *params)

    define(function, name, derivative, typing=like(np.exp), evaluate=evaluate, **parameters)


define("exp", "Exp", lambda g, y, x: g * y)
define("expm1", "Expm1", lambda g, y, x: g * Exp(x))  # `y + 1` cancels for negative x.
define("log", "Log", lambda g, y, x: g / x)
define("log1p", "Log1p", lambda g, y, x: g / (1 + x))
define("logaddexp", "LogAddExp", _share, lambda g, y, a, b: _share(g, y, b, a))
define("sin", "Sin", lambda g, y, x: g * Cos(x))
define("cos", "Cos", lambda g, y, x: -(g * Sin(x)))
define("tan", "Tan", lambda g, y, x: g * (1 + Square(y)))
define("arcsin", "Arcsin", lambda g, y, x: g / Sqrt((1 - x) * (1 + x)))
define("arccos", "Arccos", lambda g, y, x: -(g / Sqrt((1 - x) * (1 + x))))
define("arctan", "Arctan", lambda g, y, x: g / (1 + Square(x)))
define(
    "arctan2",
    "Arctan2",
    lambda g, y, a, b: g * _over_squared_radius(b, a),
    lambda g, y, a, b: -(g * _over_squared_radius(a, b)),
)
define("sinh", "Sinh", lambda g, y, x: g * Cosh(x))
define("cosh", "Cosh", lambda g, y, x: g * Sinh(x))
define("tanh", "Tanh", lambda g, y, x: g * (1 - Square(y)))
_define_special(
    "erf",
    "Erf",
    lambda g, y, x: g * (_ERF_SLOPE * Exp(-(x * x))),
    lambda xp, x: _special(xp).erf(x),
)
_define_special("erfc", "Erfc", lambda g, y, x: g * (-_ERF_SLOPE * Exp(-(x * x))), _erfc)
_define_special("loggamma", "LogGamma", lambda g, y, x: g * Polygamma(0, x), _log_gamma)
_define_special(
    "polygamma", "Polygamma", lambda g, y, x, n: g * Polygamma(n + 1, x), _polygamma, order=Size
)


def Exp(x: NodeLike, *, name: str | None = None) -> Node:
    """`e ** x`."""
    return apply("exp", x, name=name)


def Expm1(x: NodeLike, *, name: str | None = None) -> Node:
    """`exp(x) - 1`, accurate near 0."""
    return apply("expm1", x, name=name)


def Log(x: NodeLike, *, name: str | None = None) -> Node:
    """The natural logarithm."""
    return apply("log", x, name=name)


def Log1p(x: NodeLike, *, name: str | None = None) -> Node:
    """`log(1 + x)`, accurate near 0."""
    return apply("log1p", x, name=name)


def LogAddExp(a: NodeLike, b: NodeLike, *, name: str | None = None) -> Node:
    """`log(exp(a) + exp(b))` without overflow. An operand of `-inf` has gradient 0."""
    return apply("logaddexp", a, b, name=name)


def Sin(x: NodeLike, *, name: str | None = None) -> Node:
    """The sine of `x` radians."""
    return apply("sin", x, name=name)


def Cos(x: NodeLike, *, name: str | None = None) -> Node:
    """The cosine of `x` radians."""
    return apply("cos", x, name=name)


def Tan(x: NodeLike, *, name: str | None = None) -> Node:
    """The tangent of `x` radians."""
    return apply("tan", x, name=name)


def Arcsin(x: NodeLike, *, name: str | None = None) -> Node:
    """The inverse sine, in [-pi/2, pi/2]."""
    return apply("arcsin", x, name=name)


def Arccos(x: NodeLike, *, name: str | None = None) -> Node:
    """The inverse cosine, in [0, pi]."""
    return apply("arccos", x, name=name)


def Arctan(x: NodeLike, *, name: str | None = None) -> Node:
    """The inverse tangent, in [-pi/2, pi/2]."""
    return apply("arctan", x, name=name)


def Arctan2(y: NodeLike, x: NodeLike, *, name: str | None = None) -> Node:
    """The angle of the point `(x, y)`, in [-pi, pi]."""
    return apply("arctan2", y, x, name=name)


def Sinh(x: NodeLike, *, name: str | None = None) -> Node:
    """The hyperbolic sine."""
    return apply("sinh", x, name=name)


def Cosh(x: NodeLike, *, name: str | None = None) -> Node:
    """The hyperbolic cosine."""
    return apply("cosh", x, name=name)


def Tanh(x: NodeLike, *, name: str | None = None) -> Node:
    """The hyperbolic tangent."""
    return apply("tanh", x, name=name)


def Erf(x: NodeLike, *, name: str | None = None) -> Node:
    """The error function."""
    return apply("erf", x, name=name)


def Erfc(x: NodeLike, *, name: str | None = None) -> Node:
    """`1 - erf(x)`, accurate for large `x`."""
    return apply("erfc", x, name=name)


def LogGamma(x: NodeLike, *, name: str | None = None) -> Node:
    """The logarithm of the gamma function's absolute value."""
    return apply("loggamma", x, name=name)


def Polygamma(n: int, x: NodeLike, *, name: str | None = None) -> Node:
    """The derivative of `LogGamma` of order `n + 1`: the digamma function for `n = 0`."""
    order = whole(n, "The order of Polygamma", least=0)
    return Elementwise("polygamma", (order,))(as_node(x), name=name)
