"""The functions of Python, NumPy and the C library that the driver and the shortcut call."""

from __future__ import annotations

import ctypes
import time
from typing import Any

import numpy as np

from graphc.backends.native.builder import INT32, INT64, POINTER, Function, Type

_SIGNATURES: dict[str, tuple[list[Type], Type | None]] = {
    "clock_gettime": ([INT32, POINTER], INT32),
    "Py_DecRef": ([POINTER], None),
    "Py_IncRef": ([POINTER], None),
    "PyErr_CheckSignals": ([], INT32),
    "PyErr_Clear": ([], None),
    "PyEval_RestoreThread": ([POINTER], None),
    "PyEval_SaveThread": ([], POINTER),
    "PyList_GetItem": ([POINTER, INT64], POINTER),
    "PyObject_CallNoArgs": ([POINTER], POINTER),
    "PyThread_get_thread_ident": ([], INT64),
    "PyTuple_GetItem": ([POINTER, INT64], POINTER),
    "PyTuple_New": ([INT64], POINTER),
    "PyTuple_SetItem": ([POINTER, INT64, POINTER], INT32),
    "PyArray_Scalar": ([POINTER] * 3, POINTER),
    "PyArray_NewFromDescr": ([POINTER, POINTER, INT32, *[POINTER] * 3, INT32, POINTER], POINTER),
}
# Their places in NumPy's table of C functions, which are part of its binary interface.
_NUMPY = {"PyArray_Scalar": 60, "PyArray_NewFromDescr": 94}
_OBJECTS = {"None": None, "float": float, "ndarray": np.ndarray}


def call(fn: Function, name: str, *arguments: Any) -> Any:
    """Emits a call of one of them."""
    return fn.call(fn.module.declare(name, *_SIGNATURES[name]), *arguments)


def python_object(fn: Function, name: str) -> Any:
    """Emits the address of None, or of the type `float` or `ndarray`."""
    return fn.address(fn.module.declare(f"object.{name}", []))


@ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int, ctypes.POINTER(ctypes.c_int64))  # type: ignore
def _clock_gettime(clock: int, now: Any) -> int:
    """For Windows, which has none. Only a profile reads the clock."""
    now[0], now[1] = divmod(time.perf_counter_ns(), 10**9)
    return 0


def addresses() -> dict[str, int]:
    """Where each lies in this process."""
    read_capsule = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    capsule = np._core._multiarray_umath._ARRAY_API  # type: ignore[attr-defined]
    start = read_capsule(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, None)
    table = ctypes.cast(start, ctypes.POINTER(ctypes.c_void_p))
    found = {name: int(table[place]) for name, place in _NUMPY.items()}
    if not hasattr(time, "clock_gettime"):
        found["clock_gettime"] = ctypes.cast(_clock_gettime, ctypes.c_void_p).value or 0
    for name in _SIGNATURES.keys() - found.keys():
        found[name] = ctypes.cast(ctypes.pythonapi[name], ctypes.c_void_p).value or 0
    return found | {f"object.{name}": id(value) for name, value in _OBJECTS.items()}
