"""The clean-ups that shorten chains of views, and bring broadcasts to their end."""

from __future__ import annotations

import bisect
import itertools

from graphc.ir import Node, memo_of
from graphc.ops.axes import replaced, with_rank
from graphc.ops.primitives import (
    BroadcastOp,
    ConcatenateOp,
    PadOp,
    ReshapeOp,
    SliceOp,
    TransposeOp,
    View,
)
from graphc.ops.reshape import reshape
from graphc.ops.views import transpose
from graphc.transforms.forms import expanded, regrouping, unpacked
from graphc.transforms.rewriting import Rewrites

VIEW_CLEANUPS = Rewrites()
on = VIEW_CLEANUPS.on


@on(ReshapeOp, BroadcastOp, PadOp, SliceOp)
def identity_view(node: Node) -> Node | None:
    """A view of the same shape that reverses nothing is its input."""
    (x,) = node.inputs
    reverses = isinstance(node.op, SliceOp) and any(
        step < 0 and size > 1 for step, size in zip(node.op.steps, node.shape)
    )
    return x if x.shape == node.shape and not reverses else None


@on(ReshapeOp, BroadcastOp)
def repeated_view(node: Node) -> Node | None:
    """Of two reshapes, or two broadcasts, the second is enough."""
    (x,) = node.inputs
    return node.op(x.inputs[0]) if type(x.op) is type(node.op) else None


@on(TransposeOp)
def needless_transpose(node: Node) -> Node | None:
    """Two transposes are one, and one that moves only axes of size 1 is a reshape."""
    op, x, inner = unpacked(node)
    if isinstance(inner, TransposeOp):
        return transpose(x.inputs[0], (inner.axes[axis] for axis in op.axes))
    moved = [axis for axis in op.axes if x.shape[axis] != 1]
    return reshape(x, node.shape) if moved == sorted(moved) else None


@on(View, ReshapeOp, reading=[BroadcastOp])
def view_before_broadcast(node: Node) -> Node | None:
    """A view of a broadcast is a broadcast of a smaller view."""
    op, (x,) = node.op, node.inputs
    if isinstance(op, PadOp | BroadcastOp):
        return None
    if x.inputs[0].size == 1:
        return expanded(reshape(x.inputs[0], ()), node.type)
    small = reshape(x.inputs[0], with_rank(x.inputs[0].shape, x.ndim))
    if isinstance(op, TransposeOp):
        return expanded(op(small), node.type)
    if isinstance(op, SliceOp):
        axes = zip(small.shape, op.starts, op.steps, op.shape)
        starts, steps, shape = zip(*((0, 1, 1) if size == 1 else rest for size, *rest in axes))
        return expanded(SliceOp(starts, steps, shape)(small), node.type)
    if not isinstance(op, ReshapeOp):
        return None
    sizes = list(node.shape)
    for old, new in regrouping(x.shape, node.shape):
        repeats = {small.shape[axis] == 1 for axis in old}
        if len(repeats) > 1:
            return None
        for axis in new if True in repeats else ():
            sizes[axis] = 1
    return expanded(reshape(small, sizes), node.type)


@on(SliceOp)
def slice_of_slice(node: Node) -> Node | None:
    """Two slices are one."""
    outer, x, inner = unpacked(node)
    if not isinstance(inner, SliceOp):
        return None
    starts = tuple(a + step * b for a, step, b in zip(inner.starts, inner.steps, outer.starts))
    steps = tuple(a * b for a, b in zip(inner.steps, outer.steps))
    return SliceOp(starts, steps, node.shape)(x.inputs[0])


@on(SliceOp, reading=[ConcatenateOp])
def slice_of_concatenation(node: Node) -> Node | None:
    """A slice that reads one of the pieces."""
    op, x, join = unpacked(node)
    axis, edges = join.axis, _edges(x, join.axis)
    first, last = sorted(op.starts[axis] + op.steps[axis] * i for i in (0, op.shape[axis] - 1))
    index = bisect.bisect_right(edges, first) - 1
    if not node.size or last >= edges[index + 1]:
        return None
    starts = replaced(op.starts, axis, op.starts[axis] - edges[index])
    return expanded(SliceOp(starts, op.steps, op.shape)(x.inputs[index]), node.type)


@on(ConcatenateOp)
def needless_pieces(node: Node) -> Node | None:
    """Empty pieces add nothing, and one piece needs no joining."""
    pieces = [x for x in node.inputs if x.size]
    if len(pieces) == 1:
        return expanded(pieces[0], node.type)
    return expanded(node.op(*pieces), node.type) if len(pieces) < len(node.inputs) else None


def _edges(joined: Node, axis: int) -> list[int]:
    """Where each piece starts, and the last ends. It is kept, since each piece may have a slice."""
    memo = memo_of(joined)
    if "edges" not in memo:
        memo["edges"] = [0, *itertools.accumulate(x.shape[axis] for x in joined.inputs)]
    edges: list[int] = memo["edges"]
    return edges
