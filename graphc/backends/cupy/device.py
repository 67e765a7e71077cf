"""CuPy and the GPU: whether they are there, and what to say if they are not."""

from __future__ import annotations

import threading
from collections.abc import Hashable
from typing import Any

from graphc.errors import BackendError
from graphc.schedule.reports import Peak

_LIBRARIES = 'install the CUDA Toolkit, or its libraries with pip install "cupy-cuda13x[ctk]"'
_PER_THREAD_STREAM = 2


def library() -> Any:
    """CuPy. It is looked up at each use, as it is optional and slow to import."""
    import cupy

    return cupy


def require() -> None:
    """Raises unless kernels can run here."""
    runtime = library().cuda.runtime
    try:
        if runtime.getDeviceCount():
            return
        detail = "it counts none"
    except runtime.CUDARuntimeError as error:
        detail = str(error)
    driver, needed = runtime.driverGetVersion() // 1000, runtime.runtimeGetVersion() // 1000
    if not driver:
        fault = f"there is no NVIDIA driver: install one for CUDA {needed}"
    elif driver < needed:
        fault = (
            f"the NVIDIA driver is for CUDA {driver}, and CuPy for CUDA {needed}: "
            f"update the driver, or install cupy-cuda{driver}x"
        )
    else:
        fault = f"the driver finds no GPU ({detail}): check nvidia-smi and CUDA_VISIBLE_DEVICES"
    raise BackendError(f"The 'cupy' back end cannot run here, for {fault}")


def queue(stream: Any) -> Hashable:
    """What tells a stream from the others. One handle stands for another stream in each thread."""
    return stream.ptr, stream.ptr == _PER_THREAD_STREAM and threading.get_ident()


def cublas() -> tuple[Any, int]:
    """CuPy's module, and this thread's handle for the current device."""
    cuda = library().cuda
    try:
        return cuda.cublas, cuda.get_cublas_handle()
    except ImportError as error:
        raise BackendError(f"The 'cupy' back end needs cuBLAS: {_LIBRARIES}") from error


def nvrtc() -> Any:
    """CuPy's module."""
    try:
        module = library().cuda.nvrtc
        module.getVersion()
    except (ImportError, RuntimeError) as error:
        raise BackendError(f"The 'cupy' back end needs NVRTC: {_LIBRARIES}") from error
    return module


def architecture() -> int:
    """The current device's, such as 90 for sm_90."""
    return int(library().cuda.Device().compute_capability)


def peak() -> Peak:
    """The current device's rates, by its clocks."""
    facts = library().cuda.Device().attributes
    lanes = facts["MultiProcessorCount"] * (64 if architecture() <= 80 else 128)
    bus = facts["GlobalMemoryBusWidth"] / 8
    return Peak(2e3 * lanes * facts["ClockRate"], 2e3 * bus * facts["MemoryClockRate"])
