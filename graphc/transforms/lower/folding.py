"""Constant folding, with NumPy, that never makes a large array out of a small one."""

from __future__ import annotations

import numpy as np

from graphc.errors import BoundsError
from graphc.ir import Constant, Node
from graphc.ops.primitives import BroadcastOp, HostOp, ScanOp

_SMALL = 256
"""So many elements are cheaper to keep than to compute."""


def folded(node: Node) -> Node | None:
    """The node's value as a Constant, if its inputs are constants."""
    if not node.inputs or not all(map(_is_constant, node.inputs)):
        return None
    if node.batched or isinstance(node.op, BroadcastOp | HostOp | ScanOp):
        return None
    if node.size > max(_SMALL, sum(x.size for x in node.inputs)):
        return None
    try:
        with np.errstate(all="ignore"):
            result = node.op.evaluate(np, node, *(_value(x)[None] for x in node.inputs))
    except BoundsError:
        return None  # It is the run that raises.
    return Constant(result.reshape(node.shape), node.dtype, name=node.name)


def compacted(node: Constant) -> Node | None:
    """An array of one repeated number as a broadcast of it, which rewrites can see through."""
    if not node.shape:
        return None
    bits = node.value.reshape(-1).view(f"u{node.dtype.itemsize}")
    if bits.size and (bits[0] != bits[-1] or (bits != bits[0]).any()):
        return None
    return BroadcastOp(node.shape)(Constant(node.value.flat[0] if bits.size else 0, node.dtype))


def _is_constant(node: Node) -> bool:
    if isinstance(node.op, BroadcastOp) and node.size <= _SMALL:
        node = node.inputs[0]
    return isinstance(node, Constant)


def _value(node: Node) -> np.ndarray:
    if isinstance(node, Constant):
        return node.value
    return np.broadcast_to(_value(node.inputs[0]), node.shape)
