"""The algebra that makes formulas readable.

It takes floats for real numbers, and so may move a NaN: what it builds is shown, and never run.
"""

from graphc.show.algebra.reading import Reader

__all__ = ["Reader"]
