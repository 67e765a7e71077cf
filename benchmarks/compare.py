"""Checks the systems' results against each other."""

from collections.abc import Mapping
from itertools import permutations
from typing import Any

import numpy as np
from numpy.typing import NDArray

Results = Mapping[str, NDArray[Any]]

# The name of a result that is the change in a weight starts with this.
CHANGE = "change of "

# Errors are relative to the norm of the whole array. A change is a small difference of large
# numbers, and one rounding can put a unit on the other side of a ReLU's kink.
TOLERANCE = {"float32": 1e-3, "float64": 1e-9}
CHANGE_TOLERANCE = 2e-2


def difference(results: Results, expected: Results) -> str | None:
    """How the two differ, or None if they agree. NaN and infinity agree with nothing."""
    if set(results) != set(expected):
        return f"gives {sorted(results)}, not {sorted(expected)}"
    for name in expected:
        a, b = results[name], expected[name]
        if (a.shape, a.dtype) != (b.shape, b.dtype):
            return f"{name} is {a.dtype}{list(a.shape)}, not {b.dtype}{list(b.shape)}"
        if not (np.isfinite(a).all() and np.isfinite(b).all()):
            return f"{name} is not finite"
        tolerance = CHANGE_TOLERANCE if name.startswith(CHANGE) else TOLERANCE.get(a.dtype.name, 0)
        a, b = a.astype(np.float64).ravel(), b.astype(np.float64).ravel()
        error, scale = np.linalg.norm(a - b), max(np.linalg.norm(a), np.linalg.norm(b))
        if error > tolerance * scale:
            return f"{name} has a relative error of {error / scale:.2g}"
    return None


def dissenters(results: Mapping[str, Results]) -> dict[str, str]:
    """The systems that are not in a majority, each with the first way in which it differs."""
    faults: dict[str, list[str]] = {system: [] for system in results}
    for system, other in permutations(results, 2):
        if fault := difference(results[system], results[other]):
            faults[system].append(f"against {other}, {fault}")
    return {system: found[0] for system, found in faults.items() if 2 * len(found) >= len(results)}
