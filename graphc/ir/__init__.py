"""The graph itself: nodes, types and traversal.

This package is internal, and may change in any release.
"""

from graphc.ir import pickling  # It teaches Node to pickle.
from graphc.ir.collector import growing
from graphc.ir.computation import Computation, bodies
from graphc.ir.dtypes import DType, as_array, as_dtype, default_dtype, default_float, promote
from graphc.ir.leaves import Constant, Leaf, NodeLike, Placeholder, Variable, as_node
from graphc.ir.node import (
    Array,
    Node,
    Op,
    Output,
    Provenance,
    building,
    joint_batch,
    label,
    memo_of,
    outputs_of,
    owner_of,
)
from graphc.ir.traversal import (
    consumers,
    converge,
    dependents,
    rebuild,
    topological,
    with_inputs,
    with_references,
)
from graphc.ir.types import Batch, Shape, Type, as_batch, as_shape, describe_batch
