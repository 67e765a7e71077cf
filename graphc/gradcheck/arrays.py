"""Comparing and preparing NumPy and CuPy arrays."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphc.errors import DTypeError, GraphError
from graphc.ir import Array
from graphc.ir.devices import on_device, to_host


def on_host(array: Array) -> NDArray[Any]:
    """The values as a NumPy array, which may share their memory."""
    return np.asarray(to_host(array))


def require_float_array(array: Array, what: str) -> None:
    """Refuses what cannot be nudged in place."""
    if not (isinstance(array, np.ndarray) or on_device(array)):
        raise DTypeError(f"{what} must be a NumPy or CuPy array, not a {type(array).__name__}")
    if array.dtype.kind != "f":
        raise DTypeError(f"{what} must hold floats, not {array.dtype}: convert it with astype")
    if isinstance(array, np.ndarray) and not array.flags.writeable:
        raise GraphError(f"{what} is changed in place, but is read-only: pass a copy")


def assert_allclose(a: Array, b: Array, atol: float = 1e-5, rtol: float = 1e-4) -> None:
    """Raises AssertionError unless `|a - b| <= atol + rtol * |b|` for every element.

    The shapes must be equal, unless one is a scalar. NaNs and infinities must match.
    """
    first, second = on_host(a), on_host(b)
    if first.shape != second.shape and first.ndim and second.ndim:
        raise AssertionError(f"The shapes differ: {first.shape} and {second.shape}")
    first, second = np.broadcast_arrays(first, second)
    wrong = ~np.isclose(first, second, rtol, atol, equal_nan=True)
    if wrong.any():
        with np.errstate(all="ignore"):
            error = np.abs(np.subtract(first, second, dtype=np.float64))
            index = worst(error - rtol * np.abs(second), wrong)
        raise AssertionError(
            f"{wrong.sum()} of {wrong.size} elements differ by more than atol={atol}, rtol={rtol}. "
            f"The worst is at {index}: {first[index]} against {second[index]}"
        )


def worst(error: NDArray[Any], wrong: NDArray[np.bool_]) -> tuple[int, ...]:
    """The index of the largest error among the wrong elements. NaN is the largest of all."""
    flat = np.argmax(np.where(wrong, error, -np.inf))
    return tuple(int(i) for i in np.unravel_index(flat, wrong.shape))


def avoid(array: Array, low: float, high: float) -> Array:
    """Moves each value between `low` and `high` to the nearer of the two, in place.

    Gives `array` back. Use it to keep test inputs off a kink: `avoid(x, -0.1, 0.1)` for ReLU.
    """
    require_float_array(array, "avoid's array")
    if not low <= high:
        raise GraphError(f"avoid needs low <= high, but got {low} and {high}")
    values = on_host(array).astype(np.float64)
    inside = (values > low) & (values < high)
    lower = values - low < high - values
    moved = np.where(lower, _outward(low, -1, array.dtype), _outward(high, 1, array.dtype))
    assign(array, np.where(inside, moved, on_host(array)))
    return array


def assign(array: Array, values: NDArray[Any]) -> None:
    """Writes host values into a NumPy or CuPy array of any layout."""
    if on_device(array):
        import cupy

        values = cupy.asarray(values)
    array[...] = values


def _outward(bound: float, direction: int, dtype: np.dtype[Any]) -> Any:
    """The bound in `dtype`, rounded away from the interval."""
    rounded = dtype.type(bound)
    inside = (float(rounded) - bound) * direction < 0
    return np.nextafter(rounded, dtype.type(direction * np.inf)) if inside else rounded
