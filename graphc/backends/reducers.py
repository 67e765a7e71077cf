"""The kinds of reduction, for the back ends that generate code."""

from __future__ import annotations

import math

import numpy as np

from graphc.ir import DType

REDUCERS = {"sum": "add", "prod": "multiply", "max": "maximum", "min": "minimum"}
"""The scalar function of each kind."""


def identity(kind: str, dtype: DType) -> bool | int | float:
    """The reduction of nothing."""
    if kind in ("sum", "prod"):
        return int(kind == "prod")
    if dtype.kind == "b":
        return kind == "min"
    if dtype.kind == "f":
        return math.inf if kind == "min" else -math.inf
    return int(np.iinfo(dtype).max if kind == "min" else np.iinfo(dtype).min)
