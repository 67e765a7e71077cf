"""The one door to llvmlite, which is slow to import and may be missing."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import importlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from graphc.backends import cache
from graphc.backends.loading import compiling
from graphc.errors import BackendError

__all__ = [
    "binding",
    "check",
    "close_soon",
    "describe_host",
    "emit_unlocked",
    "exclusive",
    "take_buffer",
]

_OLDEST_LLVM = 20  # That of llvmlite 0.45.
_IDENTITY = "/sys/devices/system/cpu/modalias"  # On x86: maker, family, model and features.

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
        with compiling:
            yield
    finally:
        close_soon(())


def close_soon(resources: Iterable[Any]) -> None:
    """Closes objects of llvmlite: now, or when the thread that has the binding is done with it.

    A finalizer must not wait. It may be running inside llvmlite's lock, taken by numba, which the
    thread with the binding is waiting for.
    """
    _unused.extend(resources)
    if _unused and compiling.acquire(blocking=False):
        try:
            while _unused:
                _unused.pop().close()
        finally:
            compiling.release()


def emit_unlocked(machine: Any, module: Any) -> Any:
    """Compiles `module` into a buffer, while no other thread uses its context or the `machine`.

    llvmlite's lock guards LLVM's global context, and lets only one thread compile at a time. The
    way round it is not public, so a caller must have another for when this raises or gives null.
    """
    emit = _import_binding().ffi.lib.LLVMPY_TargetMachineEmitToMemory._cfn
    return emit(machine, module, True, ctypes.byref(ctypes.c_char_p()))


def take_buffer(buffer: Any) -> bytes:
    """The contents of a buffer from `emit_unlocked`, which this frees."""
    with binding() as llvm:
        lib = llvm.ffi.lib
        data = ctypes.string_at(lib.LLVMPY_GetBufferStart(buffer), lib.LLVMPY_GetBufferSize(buffer))
        lib.LLVMPY_DisposeMemoryBuffer(buffer)
        return data


def describe_host() -> list[str]:
    """This machine's triple, processor name and features; from the cache, if LLVM has told them."""

    def ask() -> bytes:
        with binding() as llvm:
            features = llvm.get_host_cpu_features().flatten()
            return f"{llvm.get_process_triple()} {llvm.get_host_cpu_name()} {features}".encode()

    key = _host_key()
    return (cache.fetch(key, ask) if key else ask()).decode().split(" ")


def check() -> None:
    """Raises what importing the binding does, unless the cache shows that it has run here."""
    with exclusive():
        if not ((key := _host_key()) and cache.get(key)):
            importlib.import_module("llvmlite.binding")


def _host_key() -> str | None:
    """All that tells this processor and this LLVM from others, if it can be had without LLVM."""
    with contextlib.suppress(ImportError, OSError, AttributeError):
        model = Path(_IDENTITY).read_text()
        # The kernel describes the hardware; under an emulator, NumPy sees what the process has.
        seen = np._core._multiarray_umath.__cpu_features__  # type: ignore[attr-defined]
        library = Path(importlib.import_module("llvmlite").__path__[0], "binding/libllvmlite.so")
        if model.startswith("cpu:type:x86"):
            return f"processor {model} with {seen} by {library.stat().st_size} bytes of {library}"
    return None


@functools.cache
def _import_binding() -> Any:
    try:
        import llvmlite.binding as llvm
    except (ImportError, OSError) as error:
        raise BackendError(
            f"The native back end needs llvmlite, which did not load ({error}): "
            "pip install llvmlite, or set GRAPHC_BACKEND=numpy"
        ) from error
    if llvm.llvm_version_info[0] < _OLDEST_LLVM:  # Installing an old numba brings one.
        raise BackendError(
            "The native back end needs llvmlite 0.45 or newer: upgrade it, and numba with it, "
            "or set GRAPHC_BACKEND=numpy"
        )
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm
