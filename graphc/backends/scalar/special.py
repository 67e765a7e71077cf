"""The error function, and the logarithm of the gamma function with its derivatives.

All but `erf` are for float64. Below zero the gamma functions come from a reflection formula, whose
terms cancel near the function's zeros: there the error is small beside the terms, not the result.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from graphc.backends.scalar import coefficients
from graphc.backends.scalar.exponential import exp_parts
from graphc.backends.scalar.extended import Extended
from graphc.backends.scalar.floats import bits, polynomial, rounder, scale
from graphc.backends.scalar.logarithm import extended_log, log, power
from graphc.backends.scalar.protocol import Value
from graphc.backends.scalar.trigonometry import sin_cos_pi

_ERF_IS_ONE = {4: 4.0, 8: 6.0}
_ERFC_IS_ZERO = 28.0
_ASYMPTOTIC = 10  # From here on, ten terms of Stirling's series reach full precision.
_LARGEST_FACTORIAL = 170
_HIGHEST_ORDER = 10_000  # Long before this only a sign is left, but the sum grows with the order.


def erf(x: Value) -> Value:
    fn, size = x.fn, x.dtype.itemsize
    if fn.shortcuts and size == 4:
        capped, offset = fn.minimum(31 / 8, abs(x)), rounder(x) / 8
        eighths = capped + offset
        terms = [fn.lookup(table, x.dtype, bits(eighths)) for table in coefficients.ERF_PIECES]
        return fn.copysign(polynomial(capped - (eighths - offset), terms), x)
    capped = fn.minimum(_ERF_IS_ONE[size], abs(x))
    near = fn.fma(capped, polynomial(capped * capped, coefficients.ERF[size]), capped)
    far = 1 - scale(*exp_parts(polynomial(capped - 1, coefficients.LOG_ERFC[size])))
    return fn.copysign(fn.select(capped < 1, near, far), x)


def erfc(x: Value) -> Value:
    fn = x.fn
    size = fn.minimum(_ERFC_IS_ZERO, abs(x))
    square = Extended.product(size, size)
    mantissa, exponent = exp_parts(-square.head, -square.tail)
    position = (Extended.sum(size, -4) / Extended.sum(size, 4)).rounded()
    scaled = Extended.sum(polynomial(position, coefficients.ERFC), 1) / Extended.sum(2 * size, 1)
    upper = scale((scaled * Extended.of(mantissa)).rounded(), exponent)
    return fn.select(x < 0, 2 - upper, upper)


def _is_pole(x: Value) -> Value:
    return (x <= 0) & (x.fn.round(x, "floor") == x)


def loggamma(x: Value) -> Value:
    fn, size = x.fn, abs(x)
    direct = fn.select(size < _ASYMPTOTIC, _small_loggamma(size), _large_loggamma(size))
    sine, _ = sin_cos_pi(x)
    reflected = -log(abs(x * sine) / math.pi) - direct
    # Next to zero both sides are -log(abs(x)), and the product above would underflow.
    result = fn.select(x < -(2.0**-60), reflected, direct)
    return fn.select(size == math.inf, x, fn.select(_is_pole(x), math.inf, result))


def _stepped_down(
    x: Value, start: float, combine: Callable[[Value, Value], Value]
) -> tuple[Value, Value]:
    """A small `x`, lowered in steps of 1 to at most 3, and the fold of the values on the way."""
    total = x.like(start)
    for _ in range(_ASYMPTOTIC - 3):
        is_above = x > 3
        x = x.fn.select(is_above, x - 1, x)
        total = x.fn.select(is_above, combine(total, x), total)
    return x, total


def _small_loggamma(x: Value) -> Value:
    """Steps into [1, 3] by `gamma(x + 1) == x * gamma(x)`."""
    fn = x.fn
    y, product = _stepped_down(x, 1, lambda total, y: total * y)
    steps_up = x < 1
    from_one, from_two = fn.select(steps_up, x, y - 1), fn.select(steps_up, x - 1, y - 2)
    factor = Extended.of(polynomial(from_two, coefficients.LOGGAMMA))
    steps = extended_log(fn.select(steps_up, x, product)).times(fn.select(steps_up, x.like(-1), 1))
    return (Extended.product(from_one, from_two) * factor + steps).rounded()


def _large_loggamma(x: Value) -> Value:
    inverse = 1 / x
    terms = [b / (2 * k * (2 * k - 1)) for k, b in enumerate(coefficients.BERNOULLI, 1)]
    rest = x.fn.fma(inverse, polynomial(inverse * inverse, terms), (math.log(2 * math.pi) - 1) / 2)
    logarithm = extended_log(x)
    return x.fn.fma(x - 0.5, logarithm.head - 1 + logarithm.tail, rest)


def polygamma(x: Value, order: int) -> Value:
    if order == 0:
        return _digamma(x)
    order = min(order, _HIGHEST_ORDER + order % 2)
    factorial = float(math.factorial(order)) if order <= _LARGEST_FACTORIAL else math.inf
    return _zeta(order + 1, x) * (factorial if order % 2 else -factorial)


def _digamma(x: Value) -> Value:
    fn, size = x.fn, abs(x)
    direct = fn.select(size < _ASYMPTOTIC, _small_digamma(size), _large_digamma(size))
    sine, cosine = sin_cos_pi(x)
    reflected = direct - 1 / x - math.pi * cosine / sine
    result = fn.select(x < -(2.0**-60), reflected, fn.select(size < 2.0**-60, -1 / x, direct))
    return fn.select(_is_pole(x) & (x != 0), math.nan, result)


def _small_digamma(x: Value) -> Value:
    """Steps into [1, 3] by `digamma(x + 1) == digamma(x) + 1 / x`."""
    fn = x.fn
    y, steps = _stepped_down(x, 0, lambda total, y: total + 1 / y)
    steps_up = x < 1
    from_one = fn.select(steps_up, x, y - 1)
    root, root_tail = coefficients.DIGAMMA_ROOT
    from_root = Extended.sum(from_one - (root - 1), -root_tail)
    factor = Extended.of(polynomial(from_one - 1, coefficients.DIGAMMA))
    central = from_root * factor / Extended.sum(from_one, 1)
    return central.rounded() + fn.select(steps_up, -1 / x, steps)


def _large_digamma(x: Value) -> Value:
    inverse = 1 / x
    terms = [b / (2 * k) for k, b in enumerate(coefficients.BERNOULLI, 1)]
    return log(x) - inverse * x.fn.fma(inverse, polynomial(inverse * inverse, terms), 0.5)


def _zeta(s: int, x: Value) -> Value:
    """Hurwitz's sum of `(x + k) ** -s` over all k from 0."""
    fn = x.fn

    def positive(start: Value) -> Value:
        return fn.outline(f"zeta{s}", lambda start: _positive_zeta(s, start), start)

    below = fn.round(x, "floor")
    result = fn.var(positive(fn.select(x < 0, x - below, x)))
    with fn.if_((x < 0).any(), likely=False):
        # The terms with a negative base are the start of another such sum.
        negatives = positive(abs(below + 1 - x)) - positive(1 + abs(x))
        result.set(result.get() + fn.select(x < 0, -negatives if s % 2 else negatives, 0))
    return fn.select(_is_pole(x), math.inf, result.get())


def _positive_zeta(s: int, x: Value) -> Value:
    """The first terms one by one, smallest first, onto the Euler-Maclaurin sum of all the rest."""
    fn = x.fn

    def inverse_power(shift: Value, exponent: int) -> Value:
        base = Extended.sum(x, shift)
        if s == 2:  # The trigamma function is common, and needs no general power.
            return 1 / base.head if exponent == 1 else 1 / base.head / base.head
        # The power magnifies the rounding error of the base, so that is corrected for.
        rough = power(base.head, x.like(-exponent))
        corrected = fn.fma(rough, -exponent * base.tail / base.head, rough)
        return fn.select(corrected == corrected, corrected, rough)

    count = fn.var(fn.maximum(fn.round(_ASYMPTOTIC + s - x, "ceil"), 0))
    inverse = 1 / (x + count.get())
    terms = [
        b * math.comb(s + 2 * k - 2, 2 * k) / (s - 1)
        for k, b in enumerate(coefficients.BERNOULLI, 1)
    ]
    series = fn.fma(
        inverse, fn.fma(inverse, polynomial(inverse * inverse, terms), 0.5), 1 / (s - 1)
    )
    total = fn.var(inverse_power(count.get(), s - 1) * series)
    with fn.while_(lambda: (count.get() > 0).any()):
        term = inverse_power(count.get() - 1, s)
        total.set(total.get() + fn.select(count.get() > 0, term, 0))
        count.set(count.get() - 1)
    return total.get()
