"""A define-then-run graph compiler. `import graphc as graph` offers the names of `graphc.graph`."""

import importlib as _importlib
import sys as _sys
from typing import TYPE_CHECKING as _TYPE_CHECKING

from graphc import graph as graph
from graphc.graph import *
from graphc.graph import __all__ as __all__

__version__ = "0.1.0"

# The star import hid the subpackage of this name, which can be called like the function.
globals()["backends"] = _sys.modules["graphc.backends"]

if _TYPE_CHECKING:
    from graphc import dask as dask
    from graphc import gradcheck as gradcheck
    from graphc import nn as nn
    from graphc import onnx as onnx
    from graphc import optim as optim
else:

    def __getattr__(name: str) -> object:
        """Loads a client on first use, so that `import graphc` stays quick."""
        if name in ("dask", "gradcheck", "nn", "onnx", "optim"):
            return _importlib.import_module(f"{__name__}.{name}")
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
