"""A small vector or matrix, entry by entry.

The derivatives of `p[0] * p[1]`, or by a list of scalars, are put together by padding and joining.
They read far better as an array of scalar formulas.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from graphc.ir import Constant, Node, building, topological
from graphc.ops.indexing import IndexOp
from graphc.ops.primitives import (
    BatchBroadcastOp,
    ConcatenateOp,
    Elementwise,
    Iota,
    PadOp,
    ReshapeOp,
    View,
)
from graphc.ops.reductions import ReduceSumOp
from graphc.transforms.derivatives.grad import GradOp
from graphc.transforms.lower.folding import folded

Entries: TypeAlias = NDArray[Any]
"""A scalar node for each element."""

_MOST_ENTRIES = 36
_MOST_NODES = 400


def entries(root: Node) -> Entries | None:
    """The entries of a small array that is made of pieces; None for any other node."""
    graph = topological([root])
    small = root.ndim in (1, 2) and 0 < root.size <= _MOST_ENTRIES and len(graph) <= _MOST_NODES
    if not small or not any(isinstance(x.op, PadOp | ConcatenateOp) for x in graph):
        return None
    found: dict[Node, Entries] = {}
    for node in graph:
        if node.size <= _MOST_ENTRIES and not node.type.parts:
            with building(node.provenance):
                found[node] = _taken_apart(node, [found.get(x) for x in node.inputs])
    return found[root]


def _taken_apart(node: Node, operands: Sequence[Any]) -> Entries:
    op = node.op
    if isinstance(op, Iota) or (isinstance(node, Constant) and node.shape and node.name is None):
        values = node.value if isinstance(node, Constant) else np.arange(node.size)
        return _array([Constant(value) for value in values.flat], node)
    if operands and all(x is not None for x in operands):
        if isinstance(op, GradOp | BatchBroadcastOp):
            return _array(operands[0].flat, node)
        if isinstance(op, View | ReshapeOp | ConcatenateOp | IndexOp):
            return _moved(node, operands)
        if isinstance(op, Elementwise):
            columns = (np.broadcast_to(x, node.shape).flat for x in operands)
            return _array([_folded(op(*xs)) for xs in zip(*columns)], node)
        if (
            isinstance(op, ReduceSumOp)
            and node.dtype.kind == "f"
            and operands[0].size
            and not op.over_batch
        ):
            rows = np.moveaxis(operands[0], op.axes, range(len(op.axes))).reshape(-1, node.size)
            return _array([functools.reduce(operator.add, column) for column in rows.T], node)
    return _array([node[at] if at else node for at in np.ndindex(node.shape)], node)


def _moved(node: Node, operands: Sequence[Entries]) -> Entries:
    """Runs the op on the entries' positions, to see where each goes. Position 0 is padding."""
    op, inputs = node.op, node.inputs
    if isinstance(op, IndexOp):
        key = tuple(slice(*item) if isinstance(item, tuple) else item for item in op.key)
        return _array(operands[0][(*key, ...)].flat, node)
    pool: list[Node] = [Constant(np.array(getattr(op, "value", 0)).astype(node.dtype))]
    positions = []
    for x, operand in zip(inputs, operands):
        positions.append(len(pool) + np.arange(x.size).reshape(1, *x.shape))
        pool += operand.flat
    if isinstance(op, PadOp):
        op = replace(op, value=0)
    return _array([pool[position] for position in op.evaluate(np, node, *positions).flat], node)


def _folded(node: Node) -> Node:
    """Conditions on positions are decided now."""
    result = folded(node) if node.dtype.kind != "f" and not node.weak else None
    return node if result is None else result


def _array(items: Any, like: Node) -> Entries:
    return np.fromiter(items, object, like.size).reshape(like.shape)
