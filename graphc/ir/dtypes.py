"""The dtypes that nodes may have, how they promote, and how values convert to them."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from graphc.errors import BatchError, DTypeError, GraphError, ShapeError
from graphc.source import Source

DType: TypeAlias = np.dtype[Any]

BOOL: DType = np.dtype(np.bool_)
INT64: DType = np.dtype(np.int64)
UINT32: DType = np.dtype(np.uint32)
UINT64: DType = np.dtype(np.uint64)
FLOAT16: DType = np.dtype(np.float16)
FLOAT32: DType = np.dtype(np.float32)
FLOAT64: DType = np.dtype(np.float64)

_SUPPORTED: dict[tuple[str, int], DType] = {
    (dtype.kind, dtype.itemsize): dtype
    for dtype in [np.dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8)]
    + [BOOL, FLOAT16, FLOAT32, FLOAT64]
}
_PYTHON_SCALARS: dict[str, bool | int | float] = {"b": False, "i": 0, "u": 0, "f": 0.0}

_default: ContextVar[DType] = ContextVar("default_dtype", default=FLOAT64)


class Typed(Protocol):
    """What promotion needs to know of a node."""

    @property
    def dtype(self) -> DType: ...
    @property
    def weak(self) -> bool: ...


def as_dtype(dtype: DTypeLike) -> DType:
    """The supported dtype, in this machine's byte order, that `dtype` names."""
    try:
        named = np.dtype(dtype)
        return _SUPPORTED[named.kind, named.itemsize]
    except (TypeError, ValueError, KeyError):
        raise DTypeError(
            f"{dtype!r} is not a supported dtype: use bool, int8 to int64, uint8 to uint64, "
            "float16, float32 or float64"
        ) from None


@contextmanager
def default_dtype(dtype: DTypeLike) -> Iterator[None]:
    """Makes `dtype` the float type of the leaves that are built inside the `with` block."""
    chosen = as_dtype(dtype)
    if chosen.kind != "f":
        raise DTypeError(f"default_dtype needs a float type, not {chosen}")
    token = _default.set(chosen)
    try:
        yield
    finally:
        _default.reset(token)


def default_float() -> DType:
    """The dtype of a leaf that is given none."""
    return _default.get()


def promote(*operands: Typed) -> DType:
    """The operands' common dtype, as in NumPy 2: a weak one adapts like a Python scalar."""
    first = operands[0].dtype
    if all(operand.dtype is first for operand in operands):
        return first
    kinds = (_PYTHON_SCALARS[x.dtype.kind] if x.weak else x.dtype for x in operands)
    return as_dtype(np.result_type(*kinds))


def as_array(
    value: Any,
    dtype: DType | None,
    what: str,
    source: Source | None = None,
    ragged: type[GraphError] = ShapeError,
) -> NDArray[Any]:
    """`value` as an array of `dtype`, or of its own. A float may round; nothing else may change.

    The result may share memory with `value`. `what` names the receiver in errors.
    """
    # Asking for the mask first spares importing numpy.ma, which takes 30 ms.
    if isinstance(value, np.ndarray) and hasattr(value, "mask") and np.ma.is_masked(value):
        raise DTypeError(f"{what} got masked values: fill them first, with NaN say", source)
    try:
        array = np.asarray(value)
    except (ShapeError, BatchError):
        raise  # A comparison of nodes that do not fit says so only when it is used.
    except ValueError as error:
        raise ragged(f"{what} got rows of different lengths ({error})", source) from None
    except TypeError as error:
        reason = error.args[0] if isinstance(error, GraphError) else error
        raise DTypeError(f"{what} cannot take a {type(value).__name__}: {reason}", source) from None
    if array.dtype.kind == "O":
        array = _from_objects(array, dtype, what, source)
    if array.dtype.kind not in "biuf":
        kind = {"c": "complex numbers", "U": "text", "S": "bytes"}.get(array.dtype.kind)
        raise DTypeError(f"{what} needs real numbers, but got {kind or array.dtype}", source)
    dtype = as_dtype(array.dtype) if dtype is None else dtype
    if array.dtype == dtype:
        return array
    with np.errstate(all="ignore"):
        converted = array.astype(dtype)
        if np.can_cast(array.dtype, dtype):
            return converted
        lost = np.isinf(converted) & np.isfinite(array) if dtype.kind == "f" else converted != array
    if lost.any():
        raise DTypeError(f"{what} is {dtype}, which cannot hold {array[lost].flat[0]}", source)
    return converted


def _from_objects(
    array: NDArray[Any], dtype: DType | None, what: str, source: Source | None
) -> NDArray[Any]:
    """Mixed DataFrames and very large Python ints arrive as objects."""
    for element in array.flat:
        if hasattr(element, "toarray"):
            raise DTypeError(f"{what} got a sparse matrix: pass its .toarray()", source)
        if not isinstance(element, int | float | np.integer | np.floating | np.bool_):
            raise DTypeError(f"{what} needs real numbers, but got {element!r:.60}", source)
    numbers = np.array(array.tolist())
    if numbers.dtype.kind != "O":
        return numbers
    try:
        return array.astype(FLOAT64 if dtype is None or dtype.kind == "f" else dtype)
    except (OverflowError, ValueError):
        raise DTypeError(f"{what} got an integer that is too large to hold", source) from None
