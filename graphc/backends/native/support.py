"""Loads the code that all programs share: the thread pool, the driver and the shortcut."""

from __future__ import annotations

import ctypes
import functools
import os
import pickle
from typing import TYPE_CHECKING

import numpy as np

from graphc.backends import cache
from graphc.backends.loading import load
from graphc.backends.native import cores, jit, llvm, records, target

if TYPE_CHECKING:
    from graphc.backends.native.support_code import SupportCode

# Their places in NumPy's table of C functions, which are part of its binary interface.
_NUMPY = {"PyArray_Scalar": 60, "PyArray_NewFromDescr": 94}
_OBJECTS = {"object.None": None, "object.float": float, "object.ndarray": np.ndarray}
_LARGE_BLOCK = 31 << 20  # From 32 MiB on, glibc learns nothing from one.


def prepare() -> None:
    """Has the shared code compiled in the background, unless the cache holds it."""
    with llvm.exclusive():
        source = _source()
    if not isinstance(source, bytes):
        source.job.start()


def library() -> jit.Library:
    """The shared code, with a pool that may now use `thread_count()` threads.

    Its addresses are valid for the life of the process, and in its forks. A worker starts when a
    job first has a part for it.
    """
    count = cores.thread_count()
    with llvm.exclusive():  # Two threads must not load one each.
        loaded = _load()
    ctypes.c_int64.from_address(loaded.address(records.POOL)).value = count
    return loaded


def _key() -> str:
    return f"support for {target.named('host')}"


@functools.cache
def _source() -> bytes | SupportCode:
    return cache.get(_key()) or load("native.support_code").SupportCode(target.named("host"))


@functools.cache
def _load() -> jit.Library:
    source = _source()
    if not isinstance(source, bytes):
        cache.put(_key(), source := pickle.dumps(source.result()))
    objects, names = pickle.loads(source)
    loaded = jit.load(objects, {name: _address(name) for name in names})
    # A forked child has none of its parent's threads: it keeps only the limit, the first word.
    rest = (loaded.address(records.POOL) + 8, 0, records.POOL_BYTES - 8)
    os.register_at_fork(after_in_child=lambda: ctypes.memset(*rest))
    _settle_malloc()
    return loaded


def _settle_malloc() -> None:
    """Frees one large, untouched block, which tells glibc to keep smaller ones for reuse.

    Until a process has done that, a loop's results go back to the system whenever two are dropped
    together, and their page faults can take longer than the run.
    """
    malloc = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_size_t)(_address("malloc"))
    ctypes.CFUNCTYPE(None, ctypes.c_void_p)(_address("free"))(malloc(_LARGE_BLOCK))


def _address(name: str) -> int:
    """Where an object, or a function of NumPy, Python or the C library, lies in this process."""
    if name in _OBJECTS:
        return id(_OBJECTS[name])
    if name not in _NUMPY:
        return ctypes.cast(ctypes.pythonapi[name], ctypes.c_void_p).value or 0
    read_capsule = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    capsule = np._core._multiarray_umath._ARRAY_API  # type: ignore[attr-defined]
    start = read_capsule(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, None)
    return int(ctypes.cast(start, ctypes.POINTER(ctypes.c_void_p))[_NUMPY[name]])
