"""The reference back end: one NumPy call for each operation."""

from graphc.backends.numpy.executable import Reference as compile
from graphc.backends.numpy.interpreter import Interpreter

__all__ = ["Interpreter", "compile"]
