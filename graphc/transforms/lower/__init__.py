"""From the user's graph to the primitives that every back end runs, in a normal form."""

from graphc.ir import Computation, growing
from graphc.transforms.lower.lowering import Lowering
from graphc.transforms.lower.rounds import Graph
from graphc.transforms.lower.scan_cleanups import tidy_loops
from graphc.transforms.stabilize import stabilize

__all__ = ["Lowering", "lower"]


@growing()
def lower(computation: Computation) -> Computation:
    """The same values from primitives alone, with explicit casts and no weak types.

    Equal nodes are merged and constants folded. Only the stabilisers change a value. Of a Scan
    that does not combine examples, only results in the Scan's own batch are read.
    """
    stable = computation.with_roots(stabilize(computation.roots))
    return tidy_loops(Graph(Lowering().computation(stable))).computation
