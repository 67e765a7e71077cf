"""Machine code for a plan's routines, by way of NVRTC and the disk cache."""

from __future__ import annotations

import functools
import os
import threading
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from graphc.backends import cache
from graphc.backends.cupy import device
from graphc.backends.cupy.kernels import Routine, translation_unit
from graphc.errors import BackendError

# CuPy's own way of compiling flushes denormals, and lets the compiler fuse the user's operations.
_OPTIONS = ("--std=c++17", "--fmad=false", "--ftz=false", "--disable-warnings")

# Units compile side by side, but each has a cost of its own.
MOST_UNITS, _FEWEST_ROUTINES = 16, 4


def compile_unit(source: str, architecture: int) -> bytes:
    """The cubin for sm_`architecture`. This needs no GPU."""
    nvrtc = device.nvrtc()
    key = f"{source} for sm_{architecture} by NVRTC {nvrtc.getVersion()}"
    if (known := cache.get(key)) is not None:
        return known
    if architecture not in nvrtc.getSupportedArchs():
        raise BackendError(
            f"NVRTC {'.'.join(map(str, nvrtc.getVersion()))} cannot compile for this GPU "
            f"(sm_{architecture}): install the CuPy for a version of CUDA that can"
        )
    program = nvrtc.createProgram(source, "graphc.cu", (), ())
    try:
        nvrtc.compileProgram(program, (*_OPTIONS, f"--gpu-architecture=sm_{architecture}"))
        code: bytes = nvrtc.getCUBIN(program)
    except nvrtc.NVRTCError as error:
        raise BackendError(f"NVRTC refused a kernel: {nvrtc.getProgramLog(program)}") from error
    finally:
        nvrtc.destroyProgram(program)
    cache.put(key, code)
    return code


class Code:
    """The routines of one plan that runs have needed so far."""

    def __init__(self) -> None:
        self._names: dict[Routine, str] = {}
        self._loaded: dict[int, dict[Routine, Any]] = {}
        self._lock = threading.Lock()

    def name(self, routines: Iterable[Routine]) -> dict[Routine, str]:
        """The name of each distinct routine."""
        with self._lock:
            return {x: self._names.setdefault(x, f"kernel{len(self._names)}") for x in routines}

    def load(self, routines: Iterable[Routine]) -> dict[Routine, int]:
        """The handle of each routine on the current device, for as long as this object lives."""
        cuda, names = device.library().cuda, self.name(routines)
        loaded = self._loaded.setdefault(cuda.runtime.getDevice(), {})
        missing = [pair for pair in names.items() if pair[0] not in loaded]
        count = min(-(-len(missing) // _FEWEST_ROUTINES), MOST_UNITS)
        units = [dict(missing[first::count]) for first in range(count)]
        compile_ = functools.partial(compile_unit, architecture=device.architecture())
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            for unit, cubin in zip(units, pool.map(compile_, map(translation_unit, units))):
                module = cuda.Module()
                module.load(cubin)
                for routine, name in unit.items():
                    loaded.setdefault(routine, module.get_function(name))
        return {routine: loaded[routine].ptr for routine in names}
