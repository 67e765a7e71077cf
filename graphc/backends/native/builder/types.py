"""How types and constants are spelled in LLVM IR.

A float16 is held as its 16 bits: LLVM's `half` calls a C library on processors that lack it.
"""

from __future__ import annotations

import enum
import functools
import struct
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from graphc.ir.dtypes import BOOL as BOOL
from graphc.ir.dtypes import FLOAT16 as FLOAT16
from graphc.ir.dtypes import FLOAT32 as FLOAT32
from graphc.ir.dtypes import FLOAT64 as FLOAT64
from graphc.ir.dtypes import INT64 as INT64
from graphc.ir.dtypes import UINT32 as UINT32
from graphc.ir.dtypes import UINT64 as UINT64
from graphc.ir.dtypes import DType as DType

Number: TypeAlias = bool | int | float

INT8: DType = np.dtype(np.int8)
INT32: DType = np.dtype(np.int32)
UINT8: DType = np.dtype(np.uint8)
UINT16: DType = np.dtype(np.uint16)


class Opaque(enum.Enum):
    """The types that have no dtype."""

    POINTER = "ptr"


POINTER = Opaque.POINTER


class Vector(NamedTuple):
    """The type of a vector parameter or result."""

    dtype: DTypeLike
    lanes: int


Type: TypeAlias = DTypeLike | Vector | Opaque


def shaped(element: str, lanes: int) -> str:
    """The type with `lanes` of an element type."""
    return element if lanes == 1 else f"<{lanes} x {element}>"


@functools.cache
def spell(dtype: DType, lanes: int = 1) -> str:
    """The type of a value in registers."""
    if dtype.kind not in "biuf" or dtype.itemsize > 8:
        raise TypeError(f"Generated code has no type for {dtype}")
    special = {BOOL: "i1", FLOAT32: "float", FLOAT64: "double"}
    return shaped(special.get(dtype, f"i{8 * dtype.itemsize}"), lanes)


def spell_type(kind: Type | None) -> str:
    """The type of a parameter or result; None is no result."""
    if kind is None:
        return "void"
    if isinstance(kind, Opaque):
        return str(kind.value)
    dtype, lanes = as_vector(kind)
    return spell(dtype, lanes)


def as_vector(kind: DTypeLike | Vector) -> tuple[DType, int]:
    """The dtype and lanes of a numeric type."""
    if isinstance(kind, Vector):
        return np.dtype(kind.dtype), kind.lanes
    return np.dtype(kind), 1


@functools.cache
def mangle(dtype: DType, lanes: int) -> str:
    """The type as it appears in the name of an intrinsic."""
    element = f"f{8 * dtype.itemsize}" if dtype in (FLOAT32, FLOAT64) else spell(dtype)
    return element if lanes == 1 else f"v{lanes}{element}"


def fit(number: Number, dtype: DType) -> Number:
    """The number as `dtype` holds it: integers wrap, and floats round."""
    if dtype.kind == "b":
        return bool(number)
    if dtype.kind == "f":
        if abs(number) < 65504:
            return float(dtype.type(number))
        with np.errstate(over="ignore"):
            return float(dtype.type(number))
    if number != int(number):
        raise TypeError(f"{number} is not a value of {dtype}")
    modulus = 1 << 8 * dtype.itemsize
    lowest = -modulus // 2 if dtype.kind == "i" else 0
    return (int(number) - lowest) % modulus + lowest


def literal(number: Number, dtype: DType) -> str:
    """The text of a number that fits `dtype`."""
    if dtype.kind == "b":
        return "true" if number else "false"
    if dtype.kind != "f":
        return str(number)
    if dtype.itemsize == 2:
        return str(np.float16(number).view(np.uint16))
    return "0x" + struct.pack(">d", number).hex()


def quote(name: str) -> str:
    """The global symbol of any name."""
    plain = (chr(c) if 32 <= c < 127 and c not in b'"\\' else f"\\{c:02X}" for c in name.encode())
    return f'@"{"".join(plain)}"'
