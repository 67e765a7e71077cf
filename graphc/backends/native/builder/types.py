"""How types and constants are spelled in LLVM IR.

A float16 is held as its 16 bits: LLVM's `half` calls a C library on processors that lack it.
"""

from __future__ import annotations

import functools
import struct
from typing import TypeAlias

import numpy as np

from graphc.ir.dtypes import BOOL as BOOL
from graphc.ir.dtypes import FLOAT16 as FLOAT16
from graphc.ir.dtypes import FLOAT32 as FLOAT32
from graphc.ir.dtypes import FLOAT64 as FLOAT64
from graphc.ir.dtypes import INT64 as INT64
from graphc.ir.dtypes import UINT32 as UINT32
from graphc.ir.dtypes import UINT64 as UINT64
from graphc.ir.dtypes import DType as DType

Number: TypeAlias = bool | int | float
Type: TypeAlias = DType
"""The type of a parameter or a result."""

INT8: DType = np.dtype(np.int8)
INT32: DType = np.dtype(np.int32)
UINT8: DType = np.dtype(np.uint8)
UINT16: DType = np.dtype(np.uint16)
POINTER: DType = np.dtype(object)  # NumPy's one dtype whose elements are addresses.

_NAMES = {BOOL: "i1", FLOAT32: "float", FLOAT64: "double", POINTER: "ptr"}


def shaped(element: str, lanes: int) -> str:
    """The type with `lanes` of an element type."""
    return element if lanes == 1 else f"<{lanes} x {element}>"


@functools.cache
def spell(dtype: DType | None, lanes: int = 1) -> str:
    """The type of a value in registers; None is that of no result."""
    if dtype is None:
        return "void"
    return shaped(_NAMES.get(dtype, f"i{8 * dtype.itemsize}"), lanes)


def fit(number: Number, dtype: DType) -> tuple[Number, str]:
    """The number as `dtype` holds it, and its text. Integers wrap, and floats round."""
    if dtype.kind == "b":
        return bool(number), "true" if number else "false"
    if dtype.kind == "f":
        if abs(number) < 65504:  # This fits any float, and errstate is slow.
            held = dtype.type(number)
        else:
            with np.errstate(over="ignore"):
                held = dtype.type(number)
        is_half = dtype.itemsize == 2
        return float(held), str(held.view(UINT16)) if is_half else _hexadecimal(held)
    if number != int(number) or dtype.kind not in "iu":
        raise TypeError(f"{number} is not a value of {spell(dtype)}")
    modulus = 1 << 8 * dtype.itemsize
    lowest = -modulus // 2 if dtype.kind == "i" else 0
    whole = (int(number) - lowest) % modulus + lowest
    return whole, str(whole)


def _hexadecimal(number: float) -> str:
    return "0x" + struct.pack(">d", number).hex()
