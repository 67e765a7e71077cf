"""Keeps Variables on the device between runs."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from graphc.backends.base import intact
from graphc.backends.cupy import device
from graphc.ir import Array, Variable, guard
from graphc.ir.devices import on_device, to_host
from graphc.ir.leaves import aligned_empty


def _holders(cell: list[Any]) -> int:
    """Counts the references to an array, and to the memory that its views would share."""
    return sys.getrefcount(cell[0]) + sys.getrefcount(cell[0].base)


_UNSHARED = _holders([aligned_empty((), np.dtype(np.float64))])


def on(number: int, variable: Variable) -> Array:
    """A Variable's value on the current device, which has this number."""
    value = variable.cell[0]
    if not isinstance(value, np.ndarray) and value.data.device_id == number:
        return value
    del value  # It would count as the user's.
    return _fetch(variable)


def _fetch(variable: Variable) -> Array:
    """Copies a value to the current device.

    It then lives there, until `.value` is next read. But while the user holds on to the array that
    `.value` gave, that array stays the live one, and the device gets only a copy.
    """
    cell = variable.cell
    with guard.lock:
        is_held = not on_device(cell[0]) and _holders(cell) > _UNSHARED
        host = intact(variable, to_host(guard.settled(cell[0])))
        value = device.library().asarray(host, blocking=True)
        if not is_held:
            cell[0] = value
    return value
