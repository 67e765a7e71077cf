"""The CuPy back end: generated CUDA kernels, and cuBLAS for large products."""

from __future__ import annotations

from graphc.backends.base import Executable
from graphc.backends.cupy.executable import CupyExecutable
from graphc.ir import Computation

__all__ = ["compile"]


def compile(computation: Computation) -> Executable:
    """Schedules a lowered computation. Only running it needs a GPU."""
    return CupyExecutable(computation)
