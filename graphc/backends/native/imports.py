"""The functions of Python, NumPy and the C library that generated code calls."""

from __future__ import annotations

import time
from typing import Any

from graphc.backends.native.builder import INT32, INT64, POINTER, Function, Module, Type, Value

_SIGNATURES: dict[str, tuple[list[Type], Type | None]] = {
    "clock_gettime": ([INT32, POINTER], INT32),
    "pthread_attr_destroy": ([POINTER], INT32),
    "pthread_attr_init": ([POINTER], INT32),
    "pthread_attr_setstacksize": ([POINTER, INT64], INT32),
    "pthread_cond_init": ([POINTER] * 2, INT32),
    "pthread_cond_signal": ([POINTER], INT32),
    "pthread_cond_wait": ([POINTER] * 2, INT32),
    "pthread_create": ([POINTER] * 4, INT32),
    "pthread_mutex_init": ([POINTER] * 2, INT32),
    "pthread_mutex_lock": ([POINTER], INT32),
    "pthread_mutex_unlock": ([POINTER], INT32),
    "sched_yield": ([], INT32),
    "usleep": ([INT32], INT32),
    "Py_DecRef": ([POINTER], None),
    "Py_IncRef": ([POINTER], None),
    "PyErr_CheckSignals": ([], INT32),
    "PyErr_Clear": ([], None),
    "PyEval_RestoreThread": ([POINTER], None),
    "PyEval_SaveThread": ([], POINTER),
    "PyList_GetItem": ([POINTER, INT64], POINTER),
    "PyObject_CallNoArgs": ([POINTER], POINTER),
    "PyObject_Vectorcall": ([POINTER, POINTER, INT64, POINTER], POINTER),
    "PyThread_get_thread_ident": ([], INT64),
    "PyTuple_GetItem": ([POINTER, INT64], POINTER),
    "PyTuple_New": ([INT64], POINTER),
    "PyTuple_SetItem": ([POINTER, INT64, POINTER], INT32),
    "PyArray_Scalar": ([POINTER] * 3, POINTER),
    "PyArray_NewFromDescr": ([POINTER, POINTER, INT32, *[POINTER] * 3, INT32, POINTER], POINTER),
}


def call(fn: Function, name: str, *arguments: Any) -> Any:
    """Emits a call of one of them."""
    return fn.call(fn.module.declare(name, *_SIGNATURES[name]), *arguments)


def python_object(fn: Function, name: str) -> Any:
    """Emits the address of None, or of the type `float` or `ndarray`."""
    return fn.address(fn.module.declare(f"object.{name}", []))


def now(fn: Function) -> Value:
    """Emits a reading of the clock, in nanoseconds."""
    clock = fn.alloca(16)
    call(fn, "clock_gettime", time.CLOCK_MONOTONIC, clock)
    return clock.load(INT64) * 10**9 + clock.offset(1, INT64).load(INT64)


def used_by(module: Module) -> list[str]:
    """The outside names that a module has to be linked with."""
    return [name for name in module.symbols if name in _SIGNATURES or name.startswith("object.")]
