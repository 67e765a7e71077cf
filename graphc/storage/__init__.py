"""Graphs and values in safetensors files.

This package is internal, and may change in any release.
"""

from graphc.storage.graphs import load, save
from graphc.storage.model import Model
from graphc.storage.values import load_values, save_values

__all__ = ["Model", "load", "load_values", "save", "save_values"]
