"""The circular functions and their inverses."""

from __future__ import annotations

import math
from itertools import pairwise

import numpy as np

from graphc.backends.scalar import coefficients
from graphc.backends.scalar.extended import Extended
from graphc.backends.scalar.floats import bits, polynomial, rounder
from graphc.backends.scalar.protocol import Value

# Up to these sizes, by the float's size in bytes, three parts of pi / 2 leave an accurate rest.
# Without FMA the products with those parts are exact only for the first two multiples.
_QUICK_LIMIT = {4: 2.0**16, 8: 2.0**30}
_QUICK_LIMIT_WITHOUT_FMA = 3.9


def sin(x: Value) -> Value:
    rest, quadrant = _reduce(x)
    return _sine_in_quadrant(rest, quadrant)


def cos(x: Value) -> Value:
    rest, quadrant = _reduce(x)
    return _sine_in_quadrant(rest, quadrant + 1)


def tan(x: Value) -> Value:
    rest, quadrant = _reduce(x)
    sine, cosine = _near_zero(rest)
    is_odd = (quadrant & 1) != 0
    return x.fn.select(is_odd, -cosine, sine) / x.fn.select(is_odd, sine, cosine)


def sin_cos_pi(x: Value) -> tuple[Value, Value]:
    """The sine and cosine of `pi * x`, up to a common sign, with exact zeros."""
    fn = x.fn
    offset = x - fn.round(x, "roundeven")
    is_far = abs(offset) > 0.25
    sine, cosine = _near_zero(math.pi * fn.select(is_far, 0.5 - abs(offset), abs(offset)))
    return fn.copysign(fn.select(is_far, cosine, sine), offset), fn.select(is_far, sine, cosine)


def _near_zero(r: Value) -> tuple[Value, Value]:
    square, size = r * r, r.dtype.itemsize
    sine = r * polynomial(square, coefficients.SIN[size])
    return sine, polynomial(square, coefficients.COS[size])


def _sine_in_quadrant(rest: Value, quadrant: Value) -> Value:
    sine, cosine = _near_zero(rest)
    unsigned = rest.fn.select((quadrant & 1) != 0, cosine, sine)
    sign = (quadrant & 2) << 8 * rest.dtype.itemsize - 2
    return (bits(unsigned) ^ sign).view(rest.dtype)


def _reduce(x: Value) -> tuple[Value, Value]:
    """`x` less its nearest multiple of pi / 2, and an integer that ends in that multiple's bits."""
    fn, size = x.fn, x.dtype.itemsize
    shifted = fn.fma(x, 2 / math.pi, rounder(x))
    multiple, quick = shifted - rounder(x), x
    for part in coefficients.HALF_PI[size]:
        quick = fn.fma(multiple, -part, quick)
    rest, quadrant = fn.var(quick), fn.var(shifted)
    is_large = abs(x) > (_QUICK_LIMIT[size] if fn.has_fma else _QUICK_LIMIT_WITHOUT_FMA)
    with fn.if_(is_large.any(), likely=False):
        for which, variable in enumerate((rest, quadrant)):
            exact = fn.outline("reduce_angle", _reduce_large, x, x.like(which))
            variable.set(fn.select(is_large, exact, variable.get()))
    return rest.get(), bits(quadrant.get())


def _reduce_large(x: Value, wants_quadrant: Value) -> Value:
    """Either result of `_reduce`, as a float, for any `abs(x) > 1` (Payne and Hanek's method)."""
    fn = x.fn
    high, low = _fraction_of_turn(x.astype(np.float64))
    quadrant = ((high + (1 << 61)) >> 62).astype(np.int32).astype(x.dtype)
    # What is left of a quadrant, as a signed 128-bit number, in pieces that floats hold exactly.
    pieces = [
        ((high << 2).view(np.int64) >> 32, 2.0**-32),
        (high & (1 << 30) - 1, 2.0**-62),
        (low >> 32, 2.0**-94),
        (low & (1 << 32) - 1, 2.0**-126),
    ]
    a, b, c, d = (piece.astype(np.float64) * unit for piece, unit in pieces)
    fraction = Extended.sum(a, b) + Extended.sum(c, d)
    angle = fraction * Extended(*map(a.like, coefficients.HALF_PI[8][:2]))
    rest = angle.rounded().astype(x.dtype) + (x - x)  # Infinity has no angle.
    is_negative = x < 0
    rest = fn.select(is_negative, -rest, rest)
    quadrant = fn.select(is_negative, -quadrant, quadrant) + rounder(x)
    return fn.select(wants_quadrant != 0, quadrant, rest)


def _fraction_of_turn(x: Value) -> tuple[Value, Value]:
    """The first two 64-bit words after the point of `abs(x) / (2 * pi)`."""
    raw = bits(abs(x))
    mantissa = raw & (1 << 52) - 1 | 1 << 52
    # The bits of 1 / (2 * pi) before this position contribute only whole turns.
    position = (raw >> 52) - (1023 + 52 - 64)
    first, shift = position >> 6, position & 63
    words = [x.fn.lookup(coefficients.TURNS, np.uint64, first + k) for k in range(4)]
    window = [word << shift | after >> 1 >> 63 - shift for word, after in pairwise(words)]
    middle = mantissa * window[1]
    low = middle + _high_product(mantissa, window[2])
    carry = (low < middle).astype(np.uint64)
    return mantissa * window[0] + _high_product(mantissa, window[1]) + carry, low


def _high_product(a: Value, b: Value) -> Value:
    """The upper word of the 128-bit product."""
    mask = (1 << 32) - 1
    a_high, a_low, b_high, b_low = a >> 32, a & mask, b >> 32, b & mask
    first = a_high * b_low + (a_low * b_low >> 32)
    second = a_low * b_high + (first & mask)
    return a_high * b_high + (first >> 32) + (second >> 32)


def arctan2(y: Value, x: Value) -> Value:
    """For float64, as are the other inverses."""
    fn = x.fn
    is_steep = abs(y) > abs(x)
    ratio = fn.select(is_steep, abs(x), abs(y)) / fn.select(is_steep, abs(y), abs(x))
    # Two zeros or two infinities have no ratio, but an angle by convention.
    ratio = fn.select(abs(x) == abs(y), (x != 0).astype(x.dtype), ratio)
    square = ratio * ratio
    angle = fn.fma(ratio * square, polynomial(square, coefficients.ARCTAN), ratio)
    high, low, _ = coefficients.HALF_PI[8]
    angle = fn.select(is_steep, high - (angle - low), angle)
    angle = fn.select(fn.copysign(1, x) < 0, 2 * high - (angle - 2 * low), angle)
    return fn.copysign(angle, y)


def arctan(x: Value) -> Value:
    return arctan2(x, x.like(1))


def arcsin(x: Value) -> Value:
    return arctan2(x, _other_leg(x))


def arccos(x: Value) -> Value:
    return arctan2(_other_leg(x), x)


def _other_leg(x: Value) -> Value:
    square = Extended.product(x, x)
    return x.fn.sqrt(1 - square.head - square.tail)
