"""Conversions between dtypes, as NumPy makes them."""

from __future__ import annotations

from typing import TYPE_CHECKING

from graphc.backends.native.builder.types import (
    BOOL,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    INT32,
    INT64,
    UINT16,
    UINT32,
    UINT64,
    DType,
    shaped,
    spell,
)

if TYPE_CHECKING:
    from graphc.backends.native.builder.values import Value

_EXTRA_BITS = 13  # How many more bits of fraction a float32 has than a float16,
_EXTRA_BIAS = 112  # and how much larger the bias of its exponent is.
_INFINITY16 = 0x7C00
_INFINITY32 = 0x7F800000


def convert(x: Value, dtype: DType) -> Value:
    """The numbers of `x` as `dtype`."""
    if x.dtype == dtype:
        return x
    if x.constant is not None and x.dtype.kind != "f" and dtype.kind != "f":
        return x.fn.const(x.constant, dtype, x.lanes)
    if x.dtype == FLOAT16:
        return convert(_from_half(x), dtype)
    if dtype == FLOAT16:
        return _to_half(_round_to_odd(x) if x.dtype == FLOAT64 else convert(x, FLOAT32))
    if dtype == BOOL:
        return x != 0
    if x.dtype == BOOL and dtype.kind == "f":
        return x.fn.select(x, x.fn.const(1, dtype), 0)
    grows = x.dtype == BOOL or dtype.itemsize > x.dtype.itemsize
    signed = x.dtype.kind == "i"
    if x.dtype.kind == "f":
        if dtype.kind == "f":
            return x.cast("fpext" if grows else "fptrunc", dtype)
        return _to_integer(x, dtype)
    if dtype.kind == "f":
        return x.cast("sitofp" if signed else "uitofp", dtype)
    if grows:
        return x.cast("sext" if signed else "zext", dtype)
    return x.view(dtype) if dtype.itemsize == x.dtype.itemsize else x.cast("trunc", dtype)


def _to_integer(x: Value, dtype: DType) -> Value:
    """Goes through a signed integer that holds all of `dtype`, so that small overflows wrap."""

    def truncate(instruction: str, wide: DType) -> Value:
        # Out of range the result is poison, which would spread unless it is frozen.
        return x.fn.value(f"freeze {x.cast(instruction, wide)}", wide, x.lanes)

    signed = truncate("fptosi", INT32 if dtype.itemsize < 4 or dtype == INT32 else INT64)
    if dtype == UINT64:
        return x.fn.select(x < 0, signed.view(UINT64), truncate("fptoui", UINT64))
    return convert(signed, dtype)


def _round_to_odd(x: Value) -> Value:
    """The float32 towards zero, made odd if inexact: rounding it again is like rounding `x`."""
    nearest = convert(x, FLOAT32)
    size, exact = abs(convert(nearest, FLOAT64)), abs(x)
    above, below = convert(size > exact, UINT32), convert(size < exact, UINT32)
    return ((nearest.view(UINT32) - above) | above | below).view(FLOAT32)


def _from_half(x: Value) -> Value:
    fn = x.fn
    if fn.target.has_half:
        half = shaped("half", x.lanes)
        ref = fn.emit(f"bitcast {x} to {half}")
        return fn.value(f"fpext {half} {ref} to {spell(FLOAT32, x.lanes)}", FLOAT32, x.lanes)
    bits = convert(x.view(UINT16), UINT32)
    size = bits & 0x7FFF
    moved = size << _EXTRA_BITS
    finite = (moved.view(FLOAT32) * 2.0**_EXTRA_BIAS).view(UINT32)
    unsigned = fn.select(size < _INFINITY16, finite, moved | _INFINITY32)
    return (unsigned | (bits ^ size) << 16).view(FLOAT32)


def _to_half(x: Value) -> Value:
    fn = x.fn
    if fn.target.has_half:
        half = shaped("half", x.lanes)
        ref = fn.emit(f"fptrunc {x} to {half}")
        return fn.value(f"bitcast {half} {ref} to {spell(FLOAT16, x.lanes)}", FLOAT16, x.lanes)
    size = abs(x)
    bits = size.view(UINT32)
    to_even = (1 << _EXTRA_BITS - 1) - 1 + (bits >> _EXTRA_BITS & 1)
    normal = (bits - (_EXTRA_BIAS << 23) + to_even) >> _EXTRA_BITS
    # Beside 0.5, a float32 has exactly the spacing of the denormal float16s.
    denormal = (size + 0.5).view(UINT32) & 0x7FF
    finite = fn.select(size < 2.0**-14, denormal, fn.minimum(normal, _INFINITY16))
    unsigned = fn.select(x != x, _INFINITY16 | 0x200, finite)
    return convert(unsigned | (x.view(UINT32) ^ bits) >> 16, UINT16).view(FLOAT16)
