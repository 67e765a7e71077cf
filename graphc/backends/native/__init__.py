"""The native back end: fused, vectorised, threaded machine code, made with llvmlite."""

from __future__ import annotations

from graphc.backends.base import Executable
from graphc.backends.native.executable import NativeExecutable
from graphc.ir import Computation

__all__ = ["compile"]


def compile(computation: Computation) -> Executable:
    """Schedules and compiles a lowered computation."""
    return NativeExecutable(computation)
