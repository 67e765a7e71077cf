"""Tells a kink, a jump or a pole from a steep curve, by zooming in on it.

The fourth difference of a smooth function shrinks with the fourth power of the step, once the
step is small enough. Across a kink it shrinks only with the step, and across a jump not at all.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

_POINTS = 17
_ORDER = 4
_ZOOMS = 25  # Each makes the window a quarter as wide.

Floats = NDArray[np.float64]


class _Look(NamedTuple):
    """What one window shows of each output, in units of slope."""

    bend: Floats
    """The largest fourth difference, over the step."""
    start: NDArray[np.intp]
    """The first point of that difference."""
    noise: Floats
    """The bend that rounding alone could make."""
    harmless: Floats
    """A bend too small, beside the slopes and their range, to affect a derivative."""


def is_smooth(f: Callable[[float], Floats], x: float, eps: float, dtype: np.dtype[Any]) -> bool:
    """Whether each element of the vector `f(t)`, computed in `dtype`, is smooth near `x`."""
    f = cache(f)
    points = np.linspace(x - eps, x + eps, _POINTS)
    values = np.array([f(point) for point in points])
    finite = np.isfinite(values)
    if (finite.any(axis=0) != finite.all(axis=0)).any():
        return False
    precision = float(np.finfo(dtype).eps)
    with np.errstate(all="ignore"):
        # A small result is often the difference of terms near 1, and has their rounding errors.
        look = _look(points, values, precision, least_size=1.0)
        suspects = np.flatnonzero(look.bend > np.maximum(look.noise, look.harmless))
        return all(_resolves(f, output, points, look, precision) for output in suspects)


def _resolves(
    f: Callable[[float], Floats], output: np.intp, points: Floats, first: _Look, precision: float
) -> bool:
    """Follows one output's sharpest bend until it flattens out, or until the digits run out."""
    bend, start, harmless = first.bend[output], first.start[output], first.harmless[output]
    for _ in range(_ZOOMS):
        points = np.linspace(points[start], points[start + _ORDER], _POINTS)
        values = np.array([f(point)[output] for point in points])
        if points[1] - points[0] < precision * abs(points[0]) or not np.isfinite(values).all():
            return False
        look = _look(points, values, precision)
        harmless = max(harmless, look.harmless)
        if look.bend <= max(look.noise, harmless):
            return True
        if bend / 8 < look.bend < 32 * look.noise:
            return False  # It has not flattened, and a closer look would show only rounding.
        bend, start = look.bend, look.start
    return False


def _look(points: Floats, values: Floats, precision: float, least_size: float = 0.0) -> _Look:
    step = points[1] - points[0]
    slopes = np.diff(values, axis=0) / step
    bends = np.abs(np.diff(slopes, _ORDER - 1, axis=0))
    typical = np.median(np.abs(slopes), axis=0)
    size = np.maximum(np.abs(values).max(axis=0), least_size) + typical * np.abs(points).max()
    noise = 2**_ORDER * precision * size / step
    harmless = 1e-3 * np.ptp(slopes, axis=0) + 1e-6 * typical
    return _Look(bends.max(axis=0), bends.argmax(axis=0), noise, harmless)
