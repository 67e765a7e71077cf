"""A define-then-run graph compiler. `import graphc as graph` offers the names of `graphc.graph`."""

import importlib as _importlib
import sys as _sys
from types import ModuleType as _ModuleType

from graphc import graph as graph
from graphc.graph import *
from graphc.graph import __all__ as __all__

_CLIENTS = ("dask", "gradcheck", "nn", "onnx", "optim")

# The star import hid the subpackage of this name, which can be called like the function.
globals()["backends"] = _sys.modules["graphc.backends"]


def __getattr__(name: str) -> _ModuleType:
    """Loads a client on first use, so that `import graphc` stays quick."""
    if name in _CLIENTS:
        return _importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
