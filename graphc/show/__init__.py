"""Ways to look at a graph."""

from graphc.show.drawing import draw
from graphc.show.leaves import placeholders, replace, variables
from graphc.show.listing import listing
from graphc.show.network import to_networkx

__all__ = ["draw", "listing", "placeholders", "replace", "to_networkx", "variables"]
