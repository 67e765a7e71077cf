"""Along which axes, and whether across the batch, a node keeps its input's slices apart."""

from __future__ import annotations

from collections.abc import Sequence

from graphc.ir import Node, Op, bodies
from graphc.ops.activations import Normalization
from graphc.ops.batch import AxisToBatchOp, combines_examples
from graphc.ops.lookup import GatherOp
from graphc.ops.products import Contract, MatmulOp, OuterOp
from graphc.ops.reductions import Reduce, Reduction
from graphc.ops.reshape import ReshapeOp
from graphc.ops.views import SliceOp, TransposeOp


def crosses_examples(node: Node) -> bool:
    """Whether the gradient for one example can come from another, or from none."""
    return combines_examples(node) or isinstance(node.op, AxisToBatchOp)


def keeps_examples_apart(op: Op) -> bool:
    """False if a graph inside the op, such as a loop's body, crosses examples."""
    inside = (node for body in bodies(op) for node in body.nodes())
    return all(not crosses_examples(node) and keeps_examples_apart(node.op) for node in inside)


def shared_axes(node: Node, position: int) -> Sequence[int | None]:
    """For each axis of an input, the node's axis along which both are independent, if any."""
    op, x = node.op, node.inputs[position]
    axes = range(x.ndim)
    if isinstance(op, Reduction | Reduce | Normalization):
        kept = [axis for axis in axes if axis not in op.axes]
        places = dict(zip(kept, kept if node.ndim == x.ndim else range(node.ndim)))
        return [places.get(axis) for axis in axes]
    if isinstance(op, TransposeOp):
        return [op.axes.index(axis) for axis in axes]
    if isinstance(op, ReshapeOp):
        return [axis if x.shape[: axis + 1] == op.shape[: axis + 1] else None for axis in axes]
    if isinstance(op, SliceOp):
        return [axis if op.ranges[axis] == range(x.shape[axis]) else None for axis in axes]
    if isinstance(op, GatherOp):
        return [
            axis if axis != op.axis and x.shape[axis] == node.shape[axis] else None for axis in axes
        ]
    if isinstance(op, Contract):
        return [op.output.index(i) if i in op.output else None for i in op.operands[position]]
    if isinstance(op, OuterOp):
        return [position]
    if isinstance(op, MatmulOp) and x.ndim > 1:
        rank = max(factor.ndim for factor in node.inputs) - 2
        stack = enumerate(x.shape[:-2], rank + 2 - x.ndim)
        last = (None, node.ndim - 1) if position else (rank, None)
        return [*(axis if size == node.shape[axis] else None for axis, size in stack), *last]
    return [None] * x.ndim
