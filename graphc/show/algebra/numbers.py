"""Coefficients and powers. Quotients of whole numbers stay exact: a third is not 0.333."""

from __future__ import annotations

import math
from fractions import Fraction
from typing import TypeAlias

Number: TypeAlias = Fraction | float

ONE = Fraction(1)
_LARGEST_EXACT = 10**15


def tidy(value: Number) -> Number:
    """The number without rounding noise, and exact if it is whole. It has to be finite."""
    if not isinstance(value, float):
        if max(abs(value.numerator), value.denominator) < _LARGEST_EXACT:
            return Fraction(value)
        value = float(value)
    if not math.isfinite(value):
        raise OverflowError
    short = float(f"{value:.12g}")
    value = short if math.isclose(short, value, rel_tol=1e-15) else value
    return Fraction(value) if value.is_integer() and abs(value) < _LARGEST_EXACT else value


def times(a: Number, b: Number, power: int = 1) -> Number:
    """`a * b ** power`. Raises ArithmeticError if a float cannot hold it."""
    if b == 1:
        return a
    product = a * (b**power if abs(power) < 64 else float(b) ** power)
    if a and b and not float(product):
        raise FloatingPointError
    return tidy(product)


def magnitude(number: Number) -> Number:
    """The absolute value."""
    return -number if number < 0 else number


def is_whole(number: Number) -> bool:
    """Whether a tidy number is an integer."""
    return isinstance(number, Fraction) and number.denominator == 1
