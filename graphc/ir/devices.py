"""Tells NumPy's arrays from CuPy's, without ever importing CuPy."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from graphc.ir.node import Array


def on_device(value: Any) -> bool:
    """Whether this is a CuPy array."""
    return isinstance(value, getattr(sys.modules.get("cupy"), "ndarray", ()))


def module_of(array: Array) -> Any:
    """NumPy or CuPy."""
    return sys.modules["cupy"] if on_device(array) else np


def to_host(array: Array) -> Array:
    """A copy of a CuPy array in NumPy; anything else as it is."""
    return array.get() if on_device(array) else array
