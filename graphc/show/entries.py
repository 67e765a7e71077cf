"""A small vector or matrix, entry by entry.

The derivatives of `p[0] * p[1]`, or by a list of scalars, are put together by padding and joining.
They read far better as an array of scalar formulas.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from graphc.ir import Constant, Node, building, topological
from graphc.ops import primitives as ops
from graphc.ops.indexing import IndexOp
from graphc.ops.reductions import ReduceSumOp
from graphc.transforms.derivatives.grad import GradOp
from graphc.transforms.lower.folding import folded

Entries: TypeAlias = NDArray[Any]
"""A scalar node for each element. NumPy moves these about as it would numbers."""

_MOST_ENTRIES = 36
_MOST_NODES = 400


def entries(root: Node) -> Entries | None:
    """The entries of a small array that is made of pieces; None for any other node."""
    graph = topological([root])
    small = root.ndim in (1, 2) and 0 < root.size <= _MOST_ENTRIES and len(graph) <= _MOST_NODES
    if not small or not any(isinstance(x.op, ops.PadOp | ops.ConcatenateOp) for x in graph):
        return None
    found: dict[Node, Entries] = {}
    for node in (x for x in graph if x.size <= _MOST_ENTRIES and not x.type.parts):
        with building(node.provenance):
            items = None
            if all(x in found for x in node.inputs):
                items = _taken_apart(node, [found[x] for x in node.inputs])
            if items is None:
                items = (node[at] if at else node for at in np.ndindex(node.shape))
            nodes = (x if isinstance(x, Node) else Constant(node.dtype.type(x)) for x in items)
            found[node] = np.fromiter(nodes, object, node.size).reshape(node.shape)
    return found[root]


def _taken_apart(node: Node, xs: Sequence[Entries]) -> Iterable[Any] | None:
    """A node or a number for each element, if the op has a rule for that."""
    match op := node.op:
        case _ if isinstance(node, Constant) and node.shape and node.name is None:
            return node.value.flat
        case ops.Iota(size):
            return range(size)
        case GradOp() | ops.BatchBroadcastOp():
            return xs[0].flat
        case ops.Elementwise():
            return (_folded(op(*row)) for row in np.broadcast(*xs))
        case IndexOp(key):
            at: list[Any] = [slice(*item) if isinstance(item, tuple) else item for item in key]
            return xs[0][(*at, ...)].ravel()
        case ReduceSumOp(axes) if node.dtype.kind == "f" and not op.over_batch:
            return xs[0].sum(axes, keepdims=True).flat if axes else xs[0].flat
        case ops.View() | ops.ReshapeOp() | ops.ConcatenateOp():
            if op.decompose(*node.inputs) is None:
                return np.ravel(op.evaluate(np, node, *(x[None] for x in xs)))
    return None


def _folded(node: Node) -> Node:
    """Conditions on positions are decided now."""
    result = folded(node) if node.dtype.kind != "f" and not node.weak else None
    return node if result is None else result
