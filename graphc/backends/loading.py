"""Imports the slow parts of a back end on first use, where no fork can fall in the middle."""

from __future__ import annotations

import functools
import importlib
import os
import threading
from types import ModuleType

__all__ = ["load", "lock"]

lock = threading.RLock()
"""Forks wait for this, so that no child inherits an import's lock, or llvmlite's, while it is held.

It is reentrant because finalizers take it.
"""
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release
    )


@functools.cache
def load(name: str) -> ModuleType:
    """A module of this package, such as "native.compiler"."""
    with lock:
        return importlib.import_module(f"{__package__}.{name}")
