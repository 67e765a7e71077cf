"""A define-then-run graph compiler. `import graphc as graph` offers the names of `graphc.graph`."""

import importlib as _importlib
import typing as _typing

from graphc import graph as graph

__version__ = "0.1.0"

if _typing.TYPE_CHECKING:
    from graphc import dask as dask
    from graphc import gradcheck as gradcheck
    from graphc import nn as nn
    from graphc import onnx as onnx
    from graphc import optim as optim
    from graphc.graph import *
else:
    __all__ = graph.__all__
    _CLIENTS = ("dask", "gradcheck", "nn", "onnx", "optim")

    def __getattr__(name: str) -> object:
        """Loads a client on first use, and takes a name from `graph`, which may have to load it.

        `backends` never comes here: it is the subpackage, which can be called like the function.
        """
        if name in _CLIENTS:
            return _importlib.import_module(f"{__name__}.{name}")
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        globals()[name] = getattr(graph, name)
        return globals()[name]

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})

    def _repr_latex_(node: graph.Node) -> str | None:
        """What a notebook shows for a node."""
        return _importlib.import_module("graphc.show.latex").display(node)

    graph.Node._repr_latex_ = _repr_latex_
    del _repr_latex_
