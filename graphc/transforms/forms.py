"""How rewrites recognise and build the forms of a lowered graph."""

from __future__ import annotations

from typing import Any

import numpy as np

from graphc.ir import Constant, Node, Shape, Type
from graphc.ops.primitives import (
    BatchBroadcastOp,
    BroadcastOp,
    CheckIndex,
    Elementwise,
    Reduce,
    ReshapeOp,
    ScanOp,
    TransposeOp,
    View,
)
from graphc.ops.scan import within


def function(node: Node) -> str | None:
    """The name of the node's elementwise function, if it has one."""
    return node.op.function if isinstance(node.op, Elementwise) else None


def unpacked(node: Node) -> tuple[Any, Node, Any]:
    """The op, the one input and that input's op, for a rewrite that is filed under both ops."""
    (x,) = node.inputs
    return node.op, x, x.op


def is_sum(node: Node) -> bool:
    """Whether the node adds up along axes or over the batch."""
    return isinstance(node.op, Reduce) and node.op.kind == "sum"


def unexpanded(node: Node) -> Node:
    """What a node repeats along axes or over the batch; else the node itself."""
    while isinstance(node.op, (BroadcastOp, BatchBroadcastOp)):
        node = node.inputs[0]
    return node


def behind(node: Node) -> Node:
    """The array that some views show all of, or more than once."""
    while isinstance(node.op, View | ReshapeOp) and node.inputs[0].size <= node.size:
        node = node.inputs[0]
    return node


def uniform(node: Node) -> Any:
    """The number that every element is known to be, or None."""
    node = unexpanded(node)
    return node.value.item() if isinstance(node, Constant) and node.size == 1 else None


def relabels(node: Node) -> bool:
    """Whether the node is a transpose, or a reshape that only adds or drops axes of size 1."""
    if not isinstance(node.op, ReshapeOp):
        return isinstance(node.op, TransposeOp)
    before, after = ([size for size in x.shape if size != 1] for x in (node.inputs[0], node))
    return before == after


def may_raise(node: Node) -> bool:
    """Whether the node checks an index, and so has to run even if nothing reads it."""
    if isinstance(node.op, ScanOp):
        return any(isinstance(x.op, CheckIndex) for x in within(node))
    return isinstance(node.op, CheckIndex)


def expanded(x: Node, kind: Type) -> Node:
    """`x`, repeated until it has the shape and the batch of `kind`."""
    if x.shape != kind.shape:
        x = BroadcastOp(kind.shape)(x)
    if kind.batch is not None and not x.batched:
        x = BatchBroadcastOp(kind.batch)(x)
    return x


def filled(value: float, kind: Type) -> Node:
    """A node of type `kind` whose every element is `value`."""
    return expanded(Constant(np.array(value, kind.dtype)), kind)


def regrouping(old: Shape, new: Shape) -> list[tuple[list[int], list[int]]]:
    """A reshape, as the smallest groups of old axes that become groups of new ones.

    Axes of size 1 are in no group. The shapes must not be empty.
    """
    sources = [axis for axis in reversed(range(len(old))) if old[axis] != 1]
    targets = [axis for axis in reversed(range(len(new))) if new[axis] != 1]
    groups: list[tuple[list[int], list[int]]] = []
    before = after = 1
    while sources or targets:
        if before == after:
            groups.append(([], []))
        if before <= after:
            before *= old[sources[-1]]
            groups[-1][0].append(sources.pop())
        else:
            after *= new[targets[-1]]
            groups[-1][1].append(targets.pop())
    return groups
