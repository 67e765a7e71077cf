"""Graphs and values in safetensors files."""

from graphc.storage.model import Model

__all__ = ["Model"]
