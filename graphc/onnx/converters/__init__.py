"""One small converter for each operator. Importing the families fills the table."""

from graphc.onnx.converters import (
    control,
    elementwise,
    indexing,
    layers,
    products,
    quantized,
    recurrent,
    reductions,
    resize,
    shapes,
    softmax,
    sources,
    windows,
)
from graphc.onnx.table import CONVERTERS

__all__ = [
    "CONVERTERS",
    "control",
    "elementwise",
    "indexing",
    "layers",
    "products",
    "quantized",
    "recurrent",
    "reductions",
    "resize",
    "shapes",
    "softmax",
    "sources",
    "windows",
]
