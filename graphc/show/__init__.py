"""Ways to look at a graph.

This package is internal, and may change in any release.
"""

from graphc.show.drawing import draw
from graphc.show.formula import formula
from graphc.show.latex import latex
from graphc.show.listing import listing
from graphc.show.network import to_networkx
from graphc.show.simplify import simplify
from graphc.show.to_python import to_python

__all__ = ["draw", "formula", "latex", "listing", "simplify", "to_networkx", "to_python"]
