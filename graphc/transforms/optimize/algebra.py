"""Rewrites for speed of reductions, contractions and scatters. Each takes a node and `Readers`."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

from graphc.ir import Node, joint_batch
from graphc.ops.creation import positions
from graphc.ops.elementwise import apply
from graphc.ops.primitives import (
    ConcatenateOp,
    Contract,
    Reduce,
    ReshapeOp,
    ScatterOp,
    SliceOp,
    TransposeOp,
)
from graphc.ops.reshape import reshape
from graphc.ops.views import broadcast_to, select, transpose
from graphc.transforms.forms import expanded, filled, function, is_sum, relabels, unpacked
from graphc.transforms.lower.rounds import Readers
from graphc.transforms.optimize.sums import SUMS
from graphc.transforms.rewriting import Rewrites

ALGEBRA = Rewrites(SUMS)
"""These run before contractions are ordered, and again after."""

FINISHING = Rewrites()
"""These run last, since they hide from the others what a node does."""

_SMALL_TABLE = 4096


@ALGEBRA.on(Reduce, reading=["negative"])
def sum_of_negated(node: Node, readers: Readers) -> Node | None:
    """The result is negated, and not every element."""
    (x,) = node.inputs
    return apply("negative", node.op(*x.inputs)) if is_sum(node) and readers.once(x) else None


@ALGEBRA.on(TransposeOp, reading=[Contract, ConcatenateOp, ReshapeOp])
def transposed_contraction(node: Node, readers: Readers) -> Node | None:
    """A contraction writes its result in any order, and so do several that are joined."""
    op, x, join = unpacked(node)
    if not isinstance(join, ConcatenateOp) or not readers.once(x):
        return _in_order(x, op.axes, readers)
    pieces: list[Any] = [_in_order(piece, op.axes, readers) for piece in x.inputs]
    if any(piece is None for piece in pieces):
        return None
    return ConcatenateOp(op.axes.index(join.axis))(*pieces)


def _in_order(x: Node, axes: Sequence[int], readers: Readers) -> Node | None:
    """`x` transposed, if it is a contraction (but for axes of size 1) with no other use."""
    source = x.inputs[0] if isinstance(x.op, ReshapeOp) and relabels(x) else x
    if not isinstance(source.op, Contract) or not (readers.once(x) and readers.once(source)):
        return None
    labels = [label for label, size in zip(source.op.output, source.shape) if size != 1]
    wide = [axis for axis, size in enumerate(x.shape) if size != 1]
    output = tuple(labels[wide.index(axis)] for axis in axes if axis in wide)
    result = dataclasses.replace(source.op, output=output)(*source.inputs)
    return reshape(result, (x.shape[axis] for axis in axes))


@ALGEBRA.on(SliceOp, reading=[Contract])
def sliced_contraction(node: Node, readers: Readers) -> Node | None:
    """Only the part of a contraction that is read is computed."""
    op, x, product = unpacked(node)
    if not readers.once(x) or node.size == x.size:
        return None
    taken = dict(zip(product.output, op.ranges))
    operands = (
        select(operand, {axis: taken[label] for axis, label in enumerate(labels) if label in taken})
        for operand, labels in zip(x.inputs, product.operands)
    )
    return x.op(*operands)


@ALGEBRA.on("multiply", "divide", "negative", reading=[ScatterOp])
def scaled_scatter(node: Node, readers: Readers) -> Node | None:
    """A factor goes into the rows of a table's gradient, and not over the whole table."""
    for position, x in enumerate(node.inputs[: 1 if function(node) == "divide" else 2]):
        if not _is_sparse(x) or x.type != node.type:
            continue
        if all(y.size == 1 for i, y in enumerate(node.inputs) if i != position):
            indices, values = x.inputs
            operands = [values if y is x else reshape(y, ()) for y in node.inputs]
            return x.op(indices, node.op(*operands))
    return None


@ALGEBRA.on(Reduce, reading=[ScatterOp])
def summed_scatter(node: Node, readers: Readers) -> Node | None:
    """A sum of tables, such as one for each step of a loop, is one table with all their rows."""
    op, x, scatter = unpacked(node)
    if not is_sum(node):
        return None
    indices, values = x.inputs
    over_batch = scatter.over_batch or op.over_batch
    if scatter.axis in op.axes:  # Then it does not matter where the values went.
        values = expanded(values, values.type._replace(batch=joint_batch(indices, values)))
        return Reduce("sum", op.axes, over_batch)(values)
    joined = sorted((*op.axes, scatter.axis))
    before, after = (
        [axis for axis in axes if axis not in joined]
        for axes in (range(scatter.axis), range(scatter.axis, x.ndim))
    )

    def rows(y: Node) -> Node:
        sizes = [values.shape[axis] if axis in joined else n for axis, n in enumerate(y.shape)]
        y = transpose(broadcast_to(y, tuple(sizes)), (*before, *joined, *after))
        groups = [*([axis] for axis in before), joined, *([axis] for axis in after)]
        return reshape(y, (math.prod(sizes[axis] for axis in group) for group in groups))

    return ScatterOp(len(before), scatter.size, over_batch)(rows(indices), rows(values))


@ALGEBRA.on(Reduce, reading=[ReshapeOp])
def sum_before_reshape(node: Node, readers: Readers) -> Node | None:
    """Lets a sum over leading axes reach a scatter."""
    op, x, _ = unpacked(node)
    (table,), leading = x.inputs, len(op.axes)
    reaches = op.axes == tuple(range(leading)) and x.shape[:leading] == table.shape[:leading]
    return reshape(op(table), node.shape) if reaches and isinstance(table.op, ScatterOp) else None


@FINISHING.on("subtract", reading=[ScatterOp])
def subtracted_scatter(node: Node, readers: Readers) -> Node | None:
    """`table + scatter` can run in place, and touch only the rows that change."""
    table, x = node.inputs
    if not _is_sparse(x) or not readers.once(x) or _is_one_hot(x):
        return None
    return apply("add", table, x.op(x.inputs[0], apply("negative", x.inputs[1])))


@FINISHING.on(ScatterOp)
def one_hot_scatter(node: Node, readers: Readers) -> Node | None:
    """With one index, as in a label's gradient, a scatter is a choice, which fuses."""
    op: Any = node.op
    if not _is_one_hot(node):
        return None
    index, values = node.inputs
    chosen = apply("equal", positions(node.shape, op.axis), index)
    return expanded(apply("where", chosen, values, filled(0, values.type)), node.type)


def _is_sparse(node: Node) -> bool:
    """Whether the node is a scatter of numbers that is, or may be, larger than its values."""
    if not isinstance(node.op, ScatterOp) or node.dtype.kind == "b":
        return False
    return node.size > node.inputs[1].size


def _is_one_hot(node: Node) -> bool:
    op: Any = node.op
    if op.over_batch or node.inputs[1].shape[op.axis] != 1:
        return False
    return node.batched or node.size <= _SMALL_TABLE
