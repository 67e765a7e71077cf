"""The operations with exact results, in the corners where NumPy and the processor differ."""

from __future__ import annotations

import math
from collections.abc import Callable

from graphc.backends.scalar.floats import scale, split
from graphc.backends.scalar.protocol import Value


def add(a: Value, b: Value) -> Value:
    return a | b if a.dtype.kind == "b" else a + b


def multiply(a: Value, b: Value) -> Value:
    return a & b if a.dtype.kind == "b" else a * b


def sign(x: Value) -> Value:
    select = x.fn.select
    return select(x > 0, 1, select(x < 0, -1, abs(x)))


def maximum(a: Value, b: Value) -> Value:
    return _keeping_nan(a.fn.maximum, a, b)


def minimum(a: Value, b: Value) -> Value:
    return _keeping_nan(a.fn.minimum, a, b)


def _keeping_nan(pick: Callable[[Value, Value], Value], a: Value, b: Value) -> Value:
    """NaN if either operand is. The instruction passes on only that of its second."""
    if _is_ordered(b):
        return pick(b, a)
    picked = pick(a, b)
    return picked if _is_ordered(a) else a.fn.select(a != a, a, picked)


def _is_ordered(x: Value) -> bool:
    """Whether `x` is known not to be NaN."""
    return x.dtype.kind != "f" or (x.constant is not None and not math.isnan(x.constant))


def isfinite(x: Value) -> Value:
    return abs(x) < math.inf if x.dtype.kind == "f" else x == x


def left_shift(x: Value, count: Value) -> Value:
    within = _is_short_shift(count)
    return x.fn.select(within, x << (count & 8 * x.dtype.itemsize - 1), 0)


def right_shift(x: Value, count: Value) -> Value:
    within = _is_short_shift(count)
    shifted = x >> x.fn.select(within, count, 8 * x.dtype.itemsize - 1)
    return shifted if x.dtype.kind == "i" else x.fn.select(within, shifted, 0)


def _is_short_shift(count: Value) -> Value:
    return (count >= 0) & (count < 8 * count.dtype.itemsize)


def floor_divide(a: Value, b: Value) -> Value:
    if a.dtype.kind == "f":
        return a.fn.outline("floor_divide", _float_floor_divide, a, b)
    divisor = _safe_divisor(b)
    quotient = a // divisor
    if a.dtype.kind == "i":
        quotient = quotient - _has_other_sign(a % divisor, b).astype(a.dtype)
    # Dividing by 0 gives 0, and by -1 negates: both are products.
    return a.fn.select(divisor == b, quotient, a * b)


def mod(a: Value, b: Value) -> Value:
    if a.dtype.kind == "f":
        return a.fn.outline("mod", _float_mod, a, b)
    rest = a % _safe_divisor(b)
    return a.fn.select(_has_other_sign(rest, b), rest + b, rest)


def _safe_divisor(b: Value) -> Value:
    """1 in place of the divisors on which the processor may trap."""
    traps = (b == 0) | (b == -1) if b.dtype.kind == "i" else b == 0
    return b.fn.select(traps, 1, b)


def _has_other_sign(rest: Value, divisor: Value) -> Value:
    return (rest != 0) & ((rest < 0) ^ (divisor < 0))


def _float_mod(a: Value, b: Value) -> Value:
    rest = a.fn.outline("fmod", _fmod, a, b)
    return a.fn.copysign(a.fn.select(_has_other_sign(rest, b), rest + b, rest), b)


def _float_floor_divide(a: Value, b: Value) -> Value:
    fn = a.fn
    rest = fn.outline("fmod", _fmod, a, b)
    nearly_whole = (a - rest) / b - _has_other_sign(rest, b).astype(a.dtype)
    below = fn.round(nearly_whole, "floor")
    whole = fn.select(nearly_whole - below > 0.5, below + 1, below)
    return fn.select(b == 0, a / b, fn.copysign(whole, a / b))


def _fmod(a: Value, b: Value) -> Value:
    """C's exact remainder, by long division in base 2."""
    fn, divisor = a.fn, abs(b)
    rest = fn.var(fn.select((abs(a) < math.inf) & (divisor > 0), abs(a), math.nan))
    divisor_mantissa, _ = split(divisor)
    with fn.while_(lambda: (rest.get() >= divisor).any()):
        old = rest.get()
        mantissa, exponent = split(old)
        exponent = fn.select(divisor_mantissa > mantissa, exponent - 1, exponent)
        rest.set(fn.select(old >= divisor, old - scale(divisor_mantissa, exponent), old))
    return fn.copysign(rest.get(), a)


def constant_power(x: Value, exponent: int) -> Value:
    """`x` to an exponent of 0 or more, by repeated squaring."""
    if exponent < 2:
        return x if exponent else x.like(1)
    root = constant_power(x, exponent // 2)
    return root * root * x if exponent % 2 else root * root


def integer_power(x: Value, exponent: Value) -> Value:
    """Wraps on overflow. A negative exponent gives the real result, truncated."""
    fn = x.fn
    result, square = fn.var(x.like(1)), fn.var(x)
    bits = fn.var(fn.select(exponent < 0, exponent & 1, exponent))
    with fn.while_(lambda: (bits.get() != 0).any()):
        result.set(result.get() * fn.select((bits.get() & 1) != 0, square.get(), 1))
        square.set(square.get() * square.get())
        bits.set(bits.get() >> 1)
    return fn.select((exponent < 0) & (abs(x) != 1), 0, result.get())
