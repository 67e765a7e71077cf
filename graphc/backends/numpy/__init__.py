"""The reference back end: one NumPy call for each operation."""

from graphc.backends.numpy.executable import assign, compile
from graphc.backends.numpy.interpreter import Interpreter

__all__ = ["Interpreter", "assign", "compile"]
