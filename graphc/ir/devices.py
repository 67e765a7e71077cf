"""Tells NumPy's arrays from CuPy's, without ever importing CuPy."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from graphc.errors import BackendError
from graphc.ir.node import Array


def on_device(value: Any) -> bool:
    """Whether this is a CuPy array."""
    return isinstance(value, getattr(sys.modules.get("cupy"), "ndarray", ()))


def module_of(array: Array) -> Any:
    """NumPy or CuPy."""
    return sys.modules["cupy"] if on_device(array) else np


def explain_if_on_device(error: MemoryError) -> None:
    """Raises a BackendError in the place of CuPy's error. Only for a run that has not committed."""
    cupy = sys.modules.get("cupy")
    if cupy is not None and isinstance(error, cupy.cuda.memory.OutOfMemoryError):
        raise BackendError(
            f"GPU {cupy.cuda.runtime.getDevice()} is out of memory ({error}). No Variable has "
            "changed. Pass batch_size= to take the examples a part at a time, and out= to write "
            "batched results to the host"
        ) from None


def to_host(array: Array) -> Array:
    """A copy of a CuPy array in NumPy; anything else as it is."""
    return array.get() if on_device(array) else array
