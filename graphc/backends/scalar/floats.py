"""Taking floats apart and putting them together, and polynomials."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from graphc.backends.scalar.protocol import Value


def limits(x: Value) -> np.finfo[Any]:
    return np.finfo(x.dtype)


def bits(x: Value) -> Value:
    """A float's bits as an unsigned integer."""
    return x.view(f"u{x.dtype.itemsize}")


def bias(x: Value) -> int:
    """What a float's exponent field holds beyond the exponent."""
    return int(limits(x).maxexp) - 1


def rounder(x: Value) -> float:
    """Adding this to a small float rounds it to a whole number, which is then its lowest bits."""
    return 1.5 * 2.0 ** int(limits(x).nmant)


def polynomial(x: Value, coefficients: Sequence[Value | float]) -> Value:
    """Horner's rule, for two or more coefficients with the constant term first."""
    fn = x.fn
    result = fn.fma(coefficients[-1], x, coefficients[-2])
    for coefficient in reversed(coefficients[:-2]):
        result = fn.fma(fn.abreast(result), x, coefficient)
    return result


def from_field(field: Value, like: Value) -> Value:
    """The power of two whose biased exponent is in the low bits of `field`."""
    return (field << limits(like).nmant).view(like.dtype)


def power_of_two(exponent: Value) -> Value:
    """`2 ** exponent`, for a whole float for which that is a normal number."""
    if shortcuts := exponent.fn.shortcuts:
        return shortcuts.scale(exponent.like(1), exponent)
    return from_field(bits(exponent + (rounder(exponent) + bias(exponent))), exponent)


def scale(x: Value, exponent: Value) -> Value:
    """`x * 2 ** exponent`, for a whole float of up to twice the range of exponents."""
    if shortcuts := x.fn.shortcuts:
        return shortcuts.scale(x, exponent)
    twice_biased = bits(exponent + (rounder(x) + 2 * bias(x)))
    half = twice_biased >> 1
    return x * from_field(half, x) * from_field(twice_biased - half, x)


def split(x: Value) -> tuple[Value, Value]:
    """A mantissa in [0.75, 1.5) and a whole float, with `x == mantissa * 2 ** exponent`.

    Unless `x` is positive and finite, the exponent is `log2(x)`; the mantissa is then in its range
    too, or NaN if the exponent is.
    """
    fn, info = x.fn, limits(x)
    if shortcuts := fn.shortcuts:
        mantissa = shortcuts.mantissa(x)
        return mantissa, shortcuts.exponent(x) - shortcuts.exponent(mantissa)
    is_denormal = x < float(info.smallest_normal)
    normal = bits(fn.select(is_denormal, x * 2.0**info.nmant, x))
    # Adding half the range of the fraction carries into the exponent from 1.5 on.
    field = (normal + (1 << info.nmant - 1)) >> info.nmant
    mantissa = (normal - ((field - bias(x)) << info.nmant)).view(x.dtype)
    offset = x.like(rounder(x))
    exponent = (bits(offset) | field).view(x.dtype) - (rounder(x) + bias(x))
    exponent = fn.select(is_denormal, exponent - info.nmant, exponent)
    exponent = fn.select(x < math.inf, exponent, x)
    return mantissa, fn.select(x <= 0, fn.select(x == 0, x.like(-math.inf), math.nan), exponent)


def normalizer(x: Value) -> Value:
    """The exponent that scales `x` to the mantissa of `split`. Its zero is positive."""
    if shortcuts := x.fn.shortcuts:
        return shortcuts.exponent(shortcuts.mantissa(x)) - shortcuts.exponent(x)
    return 0 - split(x)[1]
