"""The one door to llvmlite, which is slow to import and may be missing."""

from __future__ import annotations

import contextlib
import functools
import os
import threading
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from graphc.backends import cache
from graphc.errors import BackendError

__all__ = ["binding", "close_soon", "describe_host", "exclusive"]

_OLDEST_LLVM = 20  # That of llvmlite 0.45.
_IDENTITY = "/sys/devices/system/cpu/modalias"  # On x86: maker, family, model and features.

# llvmlite holds a lock during each call, and a child forked meanwhile would wait for it forever.
# Forks wait for this lock instead. It is reentrant because finalizers take it.
_lock = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )
_unused: list[Any] = []


@contextlib.contextmanager
def binding() -> Iterator[Any]:
    """Gives `llvmlite.binding`, initialised, to one thread at a time."""
    with exclusive():
        yield _import_binding()


@contextlib.contextmanager
def exclusive() -> Iterator[None]:
    """Keeps other threads from the binding, and the process from forking."""
    try:
        with _lock:
            yield
    finally:
        close_soon(())


def close_soon(resources: Iterable[Any]) -> None:
    """Closes objects of llvmlite: now, or when the thread that has the binding is done with it.

    A finalizer must not wait. It may be running inside llvmlite's lock, taken by numba, which the
    thread with the binding is waiting for.
    """
    _unused.extend(resources)
    if _unused and _lock.acquire(blocking=False):
        try:
            while _unused:
                _unused.pop().close()
        finally:
            _lock.release()


def describe_host() -> list[str]:
    """This machine's triple, processor name and features; from the cache, if LLVM has told them."""

    def ask() -> bytes:
        with binding() as llvm:
            features = llvm.get_host_cpu_features().flatten()
            return f"{llvm.get_process_triple()} {llvm.get_host_cpu_name()} {features}".encode()

    identity = _processor()
    return (cache.fetch(f"processor {identity}", ask) if identity else ask()).decode().split(" ")


def _processor() -> str | None:
    """All that tells this processor from another, if it can be had without LLVM."""
    with contextlib.suppress(OSError, AttributeError), open(_IDENTITY) as file:
        # The kernel describes the hardware; under an emulator, NumPy sees what the process has.
        seen = np._core._multiarray_umath.__cpu_features__  # type: ignore[attr-defined]
        model = file.read()
        return f"{model} {seen}" if model.startswith("cpu:type:x86") else None
    return None


@functools.cache
def _import_binding() -> Any:
    try:
        import llvmlite.binding as llvm
    except (ImportError, OSError) as error:
        raise BackendError(
            f"The native back end needs llvmlite (pip install llvmlite): {error}"
        ) from error
    if llvm.llvm_version_info[0] < _OLDEST_LLVM:  # Installing an old numba brings one.
        raise BackendError(
            "The native back end needs llvmlite 0.45 or newer: upgrade it, and numba with it, "
            "or set GRAPHC_BACKEND=numpy"
        )
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm
