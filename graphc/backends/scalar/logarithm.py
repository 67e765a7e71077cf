"""Logarithms, and powers. All rest on `log(1 + f) = 2 * atanh(f / (2 + f))`."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

import numpy as np

from graphc.backends.scalar import arithmetic, coefficients
from graphc.backends.scalar.exponential import decay, exp, precise_exp
from graphc.backends.scalar.extended import Extended
from graphc.backends.scalar.floats import normalizer, polynomial, scale, split
from graphc.backends.scalar.protocol import Value

_LN2 = math.log(2)
_TWO_THIRDS = (2 / 3, 2.0**-53 / 3)
_MULTIPLIED_POWERS = (0, 1, 2, 3, 4)  # Their few products stay within the bound on errors.


def _log1p_near_zero(f: Value, series: Mapping[int, Sequence[float]]) -> Value:
    # Since 2 * s == f - s * f, the rounding error of s reaches only the smaller term.
    s = f / (2 + f)
    return f.fn.fma(s, polynomial(s * s, (-f, *series[f.dtype.itemsize])), f)


def log(x: Value) -> Value:
    mantissa, exponent = split(x)
    return x.fn.fma(exponent, _LN2, _log1p_near_zero(mantissa - 1, coefficients.ATANH))


def log1p(x: Value) -> Value:
    fn = x.fn
    shift = normalizer(1 + x)
    factor = scale(x.like(1), shift)
    # This is (1 + x) * factor - 1 without the rounding of 1 + x. The bounds act only where the
    # shift is infinite or NaN, and let it decide the result.
    f = fn.minimum(fn.fma(x, factor, -(1 - factor)), 0.75)
    if not fn.shortcuts:
        f = fn.maximum(f, -0.5)
    return fn.fma(shift, -_LN2, _log1p_near_zero(f, coefficients.ATANH))


def softplus(x: Value) -> Value:
    return x.fn.maximum(x, 0) + _log1p_near_zero(decay(x), coefficients.ATANH_WIDE)


def logaddexp(a: Value, b: Value) -> Value:
    gap = a.fn.select(a == b, 0, a - b)  # Equal infinities have no difference.
    return a.fn.maximum(a, b) + _log1p_near_zero(decay(gap), coefficients.ATANH_WIDE)


def extended_log(x: Value) -> Extended:
    """The logarithm of a positive, finite float64, to about 63 bits."""
    mantissa, exponent = split(x)
    s = Extended.of(mantissa - 1) / Extended.sum(mantissa, 1)
    square = s * s
    rest = square.rounded() * polynomial(square.rounded(), coefficients.ATANH_REST)
    series = Extended(*map(x.like, _TWO_THIRDS)) + Extended.of(rest)
    whole = Extended.sum(*(exponent * part for part in coefficients.LN2[8]))
    return whole + (s.times(2) + s * square * series)


def power(x: Value, y: Value) -> Value:
    is_float = x.dtype.kind == "f"
    if y.constant is not None and y.constant in _MULTIPLIED_POWERS:
        return arithmetic.constant_power(x, int(y.constant))
    if is_float and y.constant in (0.5, -1):
        return x.fn.sqrt(x) if y.constant == 0.5 else 1 / x
    return x.fn.outline("power", _float_power if is_float else arithmetic.integer_power, x, y)


def _float_power(x: Value, y: Value) -> Value:
    fn = x.fn
    size = _positive_power(abs(x), y)
    is_whole = fn.round(y, "floor") == y
    is_odd = is_whole & (fn.round(y * 0.5, "floor") != y * 0.5)
    result = fn.select(is_odd, fn.copysign(size, x), size)
    result = fn.select((x < 0) & (x > -math.inf) & ~is_whole, math.nan, result)
    return fn.select((x == 1) | (y == 0), 1, result)


def _positive_power(x: Value, y: Value) -> Value:
    fn, dtype = x.fn, x.dtype
    # Beyond this exponent every power is 0, 1 or infinite.
    y = fn.maximum(-(2.0**70), fn.minimum(2.0**70, y))
    if dtype != np.float64:
        return exp(y.astype(np.float64) * log(x.astype(np.float64))).astype(dtype)
    product = extended_log(x) * Extended.of(y)
    head = fn.select((x > 0) & (x < math.inf), product.head, y * split(x)[1])
    return precise_exp(Extended(head, product.tail))
