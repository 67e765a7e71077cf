"""Special functions of float64 nodes, from series that need only elementary ones."""

from __future__ import annotations

import math

from numpy.polynomial import Polynomial

from graphc import ops
from graphc.ir import Node
from graphc.ops import Where

_BERNOULLI = {2: 1 / 6, 4: -1 / 30, 6: 1 / 42, 8: -1 / 30, 10: 5 / 66, 12: -691 / 2730, 14: 7 / 6}
_SERIES_UP_TO = 2.0
"""Below this, erf's series is the quicker; above it, erfc's continued fraction."""


def erf(x: Node) -> Node:
    return Where(abs(x) < _SERIES_UP_TO, _erf_series(x), ops.Sign(x) * (1 - _erfc_fraction(abs(x))))


def erfc(x: Node) -> Node:
    tail = _erfc_fraction(abs(x))
    return Where(abs(x) < _SERIES_UP_TO, 1 - _erf_series(x), Where(x < 0, 2 - tail, tail))


def _erf_series(x: Node) -> Node:
    square, total = x * x, ops.OnesLike(x)
    for odd in range(65, 1, -2):
        total = 1 + total * square * (2 / odd)
    return 2 / math.sqrt(math.pi) * ops.Exp(-square) * x * total


def _erfc_fraction(x: Node) -> Node:
    fraction = x
    for depth in range(56, 0, -1):
        fraction = x + depth / 2 / fraction
    return ops.Exp(-x * x) / (math.sqrt(math.pi) * fraction)


def log_gamma(x: Node) -> Node:
    """Stirling's series, ten further on; below 0, by reflection."""
    z = Where(x < 0, 1 - x, x)
    far = z + 10
    series = sum(b / (k * (k - 1)) * far ** (1.0 - k) for k, b in _BERNOULLI.items())
    stirling = (far - 0.5) * ops.Log(far) - far + math.log(2 * math.pi) / 2 + series
    positive = stirling - sum(ops.Log(z + k) for k in range(10))
    reflected = math.log(math.pi) - ops.Log(abs(ops.Sin(_half_turns(x)))) - positive
    return Where(abs(x) == math.inf, math.inf, Where(x < 0, reflected, positive))


def polygamma(x: Node, order: int) -> Node:
    """The derivatives of `log_gamma`'s formula."""
    z, steps, sign = Where(x < 0, 1 - x, x), 10 + 2 * order, (-1) ** (order + 1)
    far, factorial = z + steps, float(math.factorial(order))
    leading = factorial / order * far ** -float(order) if order else -ops.Log(far)
    series = sum(
        b * math.factorial(k + order - 1) / math.factorial(k) * far ** -float(k + order)
        for k, b in _BERNOULLI.items()
    )
    poles = sum((z + k) ** (-1.0 - order) for k in range(steps)) + far ** (-1.0 - order) / 2
    positive = sign * (leading + series + factorial * poles)

    # Each derivative of the cotangent is a polynomial in the cotangent.
    polynomial = Polynomial([0, math.pi])
    for _ in range(order):
        polynomial = polynomial.deriv() * Polynomial([-math.pi, 0, -math.pi])
    cotangent = 1 / ops.Tan(_half_turns(x))
    periodic = sum(float(c) * cotangent**k for k, c in enumerate(polynomial.coef) if c)
    return Where(x < 0, -sign * positive - periodic, positive)


def _half_turns(x: Node) -> Node:
    """`pi * x`, less whole multiples of pi, which would cost digits."""
    return math.pi * (x - ops.Round(x))
