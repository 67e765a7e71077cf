"""Imports the slow parts of a back end on first use, where no fork can fall in the middle."""

from __future__ import annotations

import functools
import importlib
import os
import threading
from types import ModuleType

__all__ = ["compiling", "load"]

# A child would wait forever for a lock that another thread held at the fork: an import's, or
# llvmlite's. So forks wait for these. They are reentrant because finalizers may run inside.
compiling = threading.RLock()
_importing = threading.RLock()
if hasattr(os, "register_at_fork"):
    for _lock in (_importing, compiling):  # A fork takes the last first, as a compile does.
        os.register_at_fork(
            before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
        )


@functools.cache
def load(name: str) -> ModuleType:
    """A module of this package, such as "native.compiler"."""
    with _importing:
        return importlib.import_module(f"{__package__}.{name}")
