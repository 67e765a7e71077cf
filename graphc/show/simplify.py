"""A smaller graph of the same values, in the user's own operations."""

from __future__ import annotations

import functools
from collections.abc import Hashable, Sequence
from typing import Any

from graphc.ir import Constant, Node, rebuild, with_inputs
from graphc.ops.primitives import BroadcastOp, Elementwise, ReshapeOp, SliceOp, TransposeOp
from graphc.runtime.editing import Fetches, with_nodes
from graphc.transforms.derivatives.grad import GradOp
from graphc.transforms.forms import function, uniform
from graphc.transforms.lower import cleanups, view_cleanups
from graphc.transforms.lower.folding import folded
from graphc.transforms.lower.identity import constant_key, node_key, same_bits
from graphc.transforms.rewriting import Rewrite, Rewrites

SIMPLIFICATIONS = Rewrites()
on = SIMPLIFICATIONS.on


def simplify(fetches: Fetches) -> Fetches:
    """The fetches, with equal nodes merged, constants folded and needless steps left out.

    Values, dtypes and derivatives stay as they are, and so does every NaN: `x * 0` is not 0.
    Only the sign of a zero may change.
    """
    return with_nodes(fetches, lambda nodes: _merged(SIMPLIFICATIONS.apply(_merged(nodes))))


def _merged(roots: Sequence[Node]) -> list[Node]:
    known: dict[Hashable, Any] = {}

    def first_of_its_kind(node: Node, inputs: list[Node]) -> Node:
        if isinstance(node, Constant) and node.name is None:
            first: Constant = known.setdefault((constant_key(node), node.weak), node)
            return first if same_bits(first, node) else node
        if not inputs:
            return node
        result: Node = known.setdefault(node_key(node.op, inputs), with_inputs(node, inputs))
        return result

    return rebuild(roots, first_of_its_kind)


@on(GradOp)
def gradient_mark(node: Node) -> Node:
    """A gradient is its expression."""
    return node.inputs[0]


@on(Elementwise)
def constant_operands(node: Node) -> Node | None:
    """`2 * 3` is 6. A Constant with a name is kept, since its user may refer to it."""
    result = None if any(x.name for x in node.inputs) else folded(node)
    if isinstance(result, Constant) and node.weak:
        result = Constant(result.value.item())
    return result if result is not None and result.type == node.type else None


def _if_same_type(rewrite: Rewrite) -> Rewrite:
    """Before lowering, an operand that changes no value may still widen, broadcast or batch."""

    @functools.wraps(rewrite)
    def checked(node: Node) -> Node | None:
        if any(isinstance(x, Constant) and x.name is not None for x in node.inputs):
            return None
        result = rewrite(node)
        return result if result is not None and result.type == node.type else None

    return checked


@on("add", "subtract")
@_if_same_type
def zero_term(node: Node) -> Node | None:
    """`x + 0` and `x - 0` are `x`."""
    a, b = node.inputs
    return a if uniform(b) == 0 else b if function(node) == "add" and uniform(a) == 0 else None


@on("power")
@_if_same_type
def first_power(node: Node) -> Node | None:
    """`x ** 1` is `x`."""
    return node.inputs[0] if uniform(node.inputs[1]) == 1 else None


@on("cast")
@_if_same_type
def idle_cast(node: Node) -> Node | None:
    """A cast to the dtype that `x` has is `x`."""
    return node.inputs[0]


@on(Elementwise)
@_if_same_type
def implicit_broadcast(node: Node) -> Node | None:
    """An operand need not be broadcast where the others have the result's shape."""
    operands = [
        x.inputs[0] if isinstance(x.op, BroadcastOp) and not x.inputs[0].weak else x
        for x in node.inputs
    ]
    return with_inputs(node, operands)


on("multiply", "divide")(_if_same_type(cleanups.neutral_one))
on("negative", "invert")(_if_same_type(cleanups.double_negation))
on("where")(_if_same_type(cleanups.known_choice))
on(ReshapeOp, BroadcastOp, SliceOp)(_if_same_type(view_cleanups.identity_view))
on(ReshapeOp, BroadcastOp)(_if_same_type(view_cleanups.repeated_view))
on(TransposeOp)(_if_same_type(view_cleanups.needless_transpose))
on(SliceOp)(_if_same_type(view_cleanups.slice_of_slice))
