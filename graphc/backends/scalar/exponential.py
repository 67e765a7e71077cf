"""The exponential function and its relatives."""

from __future__ import annotations

import math

from graphc.backends.scalar import coefficients
from graphc.backends.scalar.extended import Extended
from graphc.backends.scalar.floats import (
    bias,
    bits,
    from_field,
    limits,
    polynomial,
    power_of_two,
    rounder,
    scale,
)
from graphc.backends.scalar.protocol import Value

_LN2 = math.log(2)


def _reduce(x: Value, steps: int = 1, first: int = 0) -> tuple[Value, Value, Value]:
    """A multiple `n` of `1 / steps`, the rest `x - n * log(2)`, and bits that count the steps.

    The low ones hold `first + n * steps`.
    """
    fma, offset = x.fn.fma, (rounder(x) + first) / steps
    shifted = fma(x, 1 / _LN2, offset)
    n = shifted - offset
    high, low = coefficients.LN2[x.dtype.itemsize]
    return n, fma(n, -low, fma(n, -high, x)), bits(shifted)


def exp_parts(x: Value, tail: Value | None = None) -> tuple[Value, Value]:
    """The arguments of `scale` that give `exp(x + tail)`, for a moderate `x` and a tiny `tail`."""
    # A table saves five terms of float64's polynomial, but only one of float32's.
    tabulated = x.fn.shortcuts is not None and x.dtype.itemsize == 8
    n, rest, index = _reduce(x, len(coefficients.SIXTEENTHS) if tabulated else 1)
    if tail is not None:
        rest = rest + tail
    if not tabulated:
        return polynomial(rest, coefficients.EXP[x.dtype.itemsize]), n
    factor = x.fn.lookup(coefficients.SIXTEENTHS, x.dtype, index)
    return factor * polynomial(rest, coefficients.EXP_NARROW), n


def precise_exp(x: Extended) -> Value:
    """`exp` in float64, so nearly correctly rounded that exact results come out exactly."""
    fn = x.head.fn
    capped = fn.maximum(-800, fn.minimum(800, x.head))
    n, _, _ = _reduce(capped)
    high, low = coefficients.LN2[8]
    r = Extended.sum(capped - n * high, fn.select(capped == x.head, x.tail, 0) - n * low)
    square = r * r
    series = polynomial(r.head, [1 / math.factorial(k) for k in range(3, 16)])
    small = square.times(0.5) + Extended.of(r.head * square.head * series)
    return scale((Extended.of(n.like(1)) + r + small).rounded(), n)


def _below_overflow(x: Value) -> Value:
    """Caps `x` where even half of `exp(x)` is infinite."""
    return x.fn.minimum((limits(x).maxexp + 2) * _LN2, x)


def _unless_vanishing(x: Value, power: Value) -> Value:
    # Selecting zero costs no more than a lower cap, and spares the processor a slow underflow.
    vanishes = x < (limits(x).minexp - limits(x).nmant - 1) * _LN2
    return x.fn.select(vanishes, 0, power)


def exp(x: Value) -> Value:
    x = _below_overflow(x)
    return _unless_vanishing(x, scale(*exp_parts(x)))


def decay(x: Value) -> Value:
    """`exp(-abs(x))`, which sigmoid and softplus share."""
    x = -abs(x)
    if x.fn.shortcuts:
        return _unless_vanishing(x, scale(*exp_parts(x)))
    # No result is large, so one power of two will do, if it is lifted clear of the denormals.
    lift = int(limits(x).nmant) + 2
    _, rest, field = _reduce(x, first=bias(x) + lift)
    lowered = polynomial(rest, [c / 2**lift for c in coefficients.EXP[x.dtype.itemsize]])
    return _unless_vanishing(x, lowered * from_field(field, x))


def _small_expm1(x: Value, rate: int = 1) -> Value:
    """`expm1(rate * x) / rate`, where that argument is at most half of log(2) in size."""
    terms = [c * rate**k for k, c in enumerate(coefficients.EXPM1[x.dtype.itemsize], 1)]
    return x.fn.fma(x * x, polynomial(x, terms), x)


def expm1(x: Value) -> Value:
    fn, info = x.fn, limits(x)
    capped = fn.maximum(-(info.nmant + 3) * _LN2, fn.minimum((info.maxexp + 0.25) * _LN2, x))
    n, rest, _ = _reduce(capped)
    p = _small_expm1(rest)
    half = power_of_two(n - 1)  # The whole power may overflow where the result does not.
    return fn.select(abs(x) < float(info.eps) / 4, x, 2 * fn.fma(p, half, half - 0.5))


def sigmoid(x: Value) -> Value:
    small = decay(x)
    return x.fn.select(x < 0, small, 1) / (1 + small)


def tanh(x: Value) -> Value:
    fn = x.fn
    if fn.shortcuts and x.dtype.itemsize == 4:
        size = fn.minimum(coefficients.TANH_LIMIT, abs(x))
        piece = bits(polynomial(size, (rounder(x), *coefficients.TANH_INDEX)))
        terms = [fn.lookup(table, x.dtype, piece) for table in coefficients.TANH_PIECES]
        return fn.copysign(polynomial(size, terms), x)
    size = fn.minimum((limits(x).nmant + 5) * _LN2 / 2, abs(x))
    offset = rounder(x) + bias(x)
    shifted = fn.fma(size, 2 / _LN2, offset)
    # One float of log(2) is enough: tanh flattens faster than its error grows.
    rest = fn.fma(shifted - offset, -_LN2 / 2, size)
    power = from_field(bits(shifted), x)
    half = fn.fma(_small_expm1(rest, 2), power, fn.fma(power, 0.5, -0.5))  # expm1(2 * size) / 2
    # `copysign` would spend an instruction on clearing a sign that the quotient does not have.
    return (bits(half / (half + 1)) | (bits(x) ^ bits(abs(x)))).view(x.dtype)


def _half_exp(x: Value) -> Value:
    mantissa, n = exp_parts(_below_overflow(x))
    return scale(mantissa, n - 1)


def sinh(x: Value) -> Value:
    """For float64."""
    half = _half_exp(abs(x))
    near_zero = x * polynomial(x * x, coefficients.SINH)
    return x.fn.select(abs(x) < 1, near_zero, x.fn.copysign(half - 0.25 / half, x))


def cosh(x: Value) -> Value:
    half = _half_exp(abs(x))
    return x.fn.maximum(1, half + 0.25 / half)
