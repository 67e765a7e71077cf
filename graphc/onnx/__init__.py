"""ONNX both ways: `load` a model as an ordinary graph, or `export` a graph as a model."""

from importlib.util import find_spec

if find_spec("onnx") is None:
    raise ImportError("graphc.onnx needs the onnx package: pip install onnx")

from graphc.onnx import backend
from graphc.onnx.exporter import export
from graphc.onnx.importer import Model, load

__all__ = ["Model", "backend", "export", "load"]
