"""Which back ends can run here, and which one a run gets. Each is loaded on first use."""

from __future__ import annotations

import functools
import importlib
import os
import warnings
from collections.abc import Callable, Hashable

from graphc.backends.base import Executable
from graphc.backends.loading import load
from graphc.errors import BackendError
from graphc.ir import Computation, growing

_VARIABLE = "GRAPHC_BACKEND"
# Each back end, the default first, with the package that it needs.
_PACKAGES = {"native": "llvmlite", "numpy": "numpy", "cupy": "cupy"}
_FIXES = {"cupy": ": install cupy-cuda13x, or cupy-cuda12x if the driver is for CUDA 12"}


def available() -> list[str]:
    """The names of the back ends that can run here."""
    names = [name for name in _PACKAGES if _obstacle(name) is None]
    if "cupy" in names and not importlib.import_module("cupy").is_available():
        names.remove("cupy")
    return names


def _setting() -> str | None:
    return os.environ.get(_VARIABLE)


preference: Callable[[], Hashable] = _setting
"""Something that changes when GRAPHC_BACKEND does. Every `run` asks."""
if hasattr(os.environ, "_data"):
    # Its own table answers without the two exceptions that `os.environ.get` raises on a miss.
    preference = functools.partial(os.environ._data.get, os.environ.encodekey(_VARIABLE))


def choose(requested: str | None) -> str:
    """The back end to compile with: the one asked for, or else the default."""
    name = (_setting() or _default()) if requested is None else requested
    if not isinstance(name, str) or name not in _PACKAGES:
        what = _VARIABLE if requested is None else "backend"
        raise BackendError(f"{what} must be one of {', '.join(_PACKAGES)}, not {name!r}")
    if obstacle := _obstacle(name):
        raise BackendError(f"The {name!r} back end cannot be used: {obstacle}")
    return name


@growing()
def compile_with(name: str, lowered: Computation) -> Executable:
    """Compiles with the back end that `choose` gave."""
    executable: Executable = load(name).compile(lowered)
    return executable


@functools.cache
def _default() -> str:
    if obstacle := _obstacle("native"):
        warnings.warn(
            f"graphc is using its slower NumPy back end. The native one cannot be used: {obstacle}",
            stacklevel=2,
        )
        return "numpy"
    return "native"


@functools.cache
def _obstacle(name: str) -> str | None:
    if name == "native" and os.name != "posix":
        return "it needs POSIX threads, as on Linux, macOS or WSL"
    package = _PACKAGES[name]
    try:
        if name == "native":
            load("native.llvm").check()
        else:
            importlib.import_module(package)
    except (ImportError, OSError) as error:
        return f"it needs the package {package}, which did not load ({error}){_FIXES.get(name, '')}"
    return None
