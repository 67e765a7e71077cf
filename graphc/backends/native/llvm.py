"""The one door to llvmlite, which is slow to import and may be missing."""

from __future__ import annotations

import contextlib
import functools
import os
import threading
from collections.abc import Iterator
from typing import Any

from graphc.errors import BackendError

__all__ = ["binding", "describe_host"]

# llvmlite holds a lock during each call, and a child forked meanwhile would wait for it forever.
# Forks wait for this lock instead. It is reentrant because finalizers take it.
_lock = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )


@contextlib.contextmanager
def binding() -> Iterator[Any]:
    """Gives `llvmlite.binding`, initialised, to one thread at a time."""
    with _lock:
        yield _import_binding()


def describe_host() -> tuple[str, str, str]:
    """This machine's triple, processor name and features."""
    with binding() as llvm:
        features = llvm.get_host_cpu_features().flatten()
        return llvm.get_process_triple(), llvm.get_host_cpu_name(), features


@functools.cache
def _import_binding() -> Any:
    try:
        import llvmlite.binding as llvm
    except (ImportError, OSError) as error:
        raise BackendError(
            f"The native back end needs llvmlite (pip install llvmlite): {error}"
        ) from error
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm
