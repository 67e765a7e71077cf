"""Takes a masked gradient back through one node, and its mask with it where that is possible."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

from graphc.ir import Batch, Constant, Node, with_inputs
from graphc.ops.activations import Normalization
from graphc.ops.axes import with_rank
from graphc.ops.batch import AxisToBatchOp, BatchBroadcastOp, BatchToAxisOp, batched_like
from graphc.ops.convolution import Convolving
from graphc.ops.elementwise import Elementwise
from graphc.ops.gather import ScatterAddOp
from graphc.ops.lookup import GatherOp, ScatterOp
from graphc.ops.matrices import DiagonalOp, TriangleOp
from graphc.ops.products import Contract, MatmulOp, OuterOp
from graphc.ops.reductions import Reduce, ReduceSumOp, Reduction
from graphc.ops.reshape import ReshapeOp, reshape
from graphc.ops.scan import ScanOp
from graphc.ops.shape import ConcatenateOp
from graphc.ops.sliding import OverlapAddOp, WindowOp
from graphc.ops.views import BroadcastOp, SliceOp, View, broadcast_to, transpose
from graphc.transforms.derivatives.cotangents import Cotangent, Mask, as_gradient, counted, used
from graphc.transforms.derivatives.independence import keeps_examples_apart, shared_axes

Rule: TypeAlias = Callable[..., Sequence[Node | None]]
"""From a gradient, or a tuple of them, and a node: the gradients of the wanted inputs."""

# Ops by what their rule does with the gradient: hands it on, moves its elements, adds them up, or
# multiplies it by the other inputs.
_HANDS_ON = (BroadcastOp, BatchBroadcastOp)
_MOVES = (ReshapeOp, View, ConcatenateOp, ScatterOp, ScatterAddOp, OverlapAddOp, TriangleOp)
_ADDS = (GatherOp, WindowOp, BatchToAxisOp, AxisToBatchOp)
_MULTIPLIES = (MatmulOp, OuterOp, Contract, Convolving)
# These leave some elements of their input unread, which a mask along shared axes would not show.
_PICKS = (SliceOp, DiagonalOp, GatherOp, WindowOp)
# Any other rule may be a user's, and gets a gradient that is already zero outside the mask.
_KNOWN = (*_MOVES, *_ADDS, *_MULTIPLIES, Reduction, Reduce, Normalization)
_KEEP_ZEROS = frozenset(("add", "subtract", "negative", "cast"))


def pull_back(
    node: Node, cotangent: Cotangent, wanted: Sequence[int], rule: Rule, per_example: Batch | None
) -> list[Cotangent | None]:
    """What each wanted input gets."""
    op, mask = node.op, cotangent.mask
    if mask is None or op.elementwise or isinstance(op, _HANDS_ON):
        pending = mask is not None and (cotangent.pending or not _keeps_zeros(node))
        return _results(node, cotangent.value, rule, [mask] * len(wanted), pending)
    if not mask.firm:
        return _results(node, cotangent.settled().value, rule, [None] * len(wanted), False)

    exact = [_along_shared_axes(mask, node, position) for position in wanted]
    if all(exact) and isinstance(op, _KNOWN) and not isinstance(op, _PICKS):
        pending = cotangent.pending or not _keeps_zeros(node)
        return _results(node, cotangent.value, rule, exact, pending)

    wider = [_nearest(mask, node, position) for position in wanted]
    if isinstance(op, _ADDS):
        grad, masks = cotangent.settled().value, []
        for position, counts, parent in zip(wanted, rule(counted(mask, grad), node), wider):
            assert counts is not None
            x = node.inputs[position]
            masks.append(used(counts, x, per_example is None and _leaves_batch(counts, x), parent))
        return _results(node, grad, rule, masks, False)
    if isinstance(op, _MOVES):
        moved = rule(batched_like(broadcast_to(mask.node, node.shape), node), node)
        masks = [Mask(x, parent=parent) for x, parent in zip(moved, wider) if x is not None]
        return _results(node, cotangent.value, rule, masks, cotangent.pending)
    if isinstance(op, _MULTIPLIES) and not all(wider):
        node = _silenced(node, mask)
    return _results(node, cotangent.settled().value, rule, wider, True)


def pull_back_several(
    node: Node, cotangents: Sequence[Cotangent | None], rule: Rule
) -> list[Cotangent | None]:
    """The same for several results. Only a mask of whole examples that they share carries over."""
    settled = [None if c is None else c.settled() for c in cotangents]
    given = [c for c in settled if c is not None]
    masks = _shared(given)
    if isinstance(node.op, ScanOp):  # A loop's unbatched results depend on no example.
        masks += [m for m in _shared([c for c in given if c.value.batched]) if m.node.batched]
    mask = masks[0] if masks and keeps_examples_apart(node.op) else None
    grads = tuple(None if c is None else c.value for c in settled)
    return [None if g is None else _masked(g, mask, True) for g in rule(grads, node, mask=mask)]


def _shared(cotangents: Sequence[Cotangent]) -> list[Mask]:
    """The masks of whole examples that lie around all of them, the narrowest first."""
    around = [{x.key: x for x in c.mask.outward()} if c.mask else {} for c in cotangents]
    first = around[0] if around else {}
    return [m for key, m in first.items() if not m.node.shape and all(key in x for x in around)]


def _masked(result: Node, mask: Mask | None, pending: bool) -> Cotangent:
    """A result that the rule has summed over the batch is beyond the reach of a batched mask."""
    if mask is None or _leaves_batch(mask.node, result):
        return Cotangent(result)
    return Cotangent(result, mask, pending)


def _results(
    node: Node, grad: Node, rule: Rule, masks: Sequence[Mask | None], pending: bool
) -> list[Cotangent | None]:
    """Applies the rule. Where that ends in a selection, the selection joins the mask."""
    results: list[Cotangent | None] = []
    for result, mask in zip(rule(grad, node), masks, strict=True):
        if result is None:
            results.append(None)
        elif result is not grad and is_where(result) and any(map(_is_zero, result.inputs[1:])):
            condition, a, b = result.inputs
            taken = _is_zero(b)
            inner = Mask(condition, taken, _masked(result, mask, pending).mask, is_where(node))
            results.append(Cotangent(as_gradient(a if taken else b, result), inner, True))
        else:
            results.append(_masked(result, mask, pending))
    return results


def _leaves_batch(grad: Node, x: Node) -> bool:
    return grad.batched and not x.batched


def _silenced(product: Node, mask: Mask) -> Node:
    """A product with zeros for the rows of its factors that only unused results read."""
    masks = [_nearest(mask, product, i) for i in range(len(product.inputs))]
    factors = [x if own is None else own.select(x) for x, own in zip(product.inputs, masks)]
    return with_inputs(product, factors)


def _nearest(mask: Mask, node: Node, position: int) -> Mask | None:
    """The narrowest of the mask and those around it that carries over to an input."""
    return next(filter(None, (_along_shared_axes(m, node, position) for m in mask.outward())), None)


def _along_shared_axes(mask: Mask, node: Node, position: int) -> Mask | None:
    """The mask for an input, if it varies only along axes that the input shares with the node."""
    x, flags = node.inputs[position], mask.node
    if not keeps_examples_apart(node.op):
        return None
    if isinstance(node.op, _MULTIPLIES + _ADDS) and _leaves_batch(flags, x):
        return None  # A selection here would part the rule's sum from the sum over the batch.
    if not flags.shape:
        return mask
    flags = reshape(flags, with_rank(flags.shape, node.ndim))
    shared = shared_axes(node, position)
    others = [axis for axis in range(node.ndim) if axis not in shared]
    if any(flags.shape[axis] != 1 for axis in others):
        return None
    shape = [1 if axis is None else flags.shape[axis] for axis in shared]
    order = [axis for axis in shared if axis is not None]
    return Mask(reshape(transpose(flags, order + others), shape))


def _keeps_zeros(node: Node) -> bool:
    """Whether the rule turns 0 into 0, whatever values the node and its inputs have."""
    if isinstance(node.op, Elementwise):
        return node.op.function in _KEEP_ZEROS
    return isinstance(node.op, (*_HANDS_ON, *_MOVES, ReduceSumOp))


def is_where(node: Node) -> bool:
    """Whether the node is a selection, whose gradient has a mask."""
    return isinstance(node.op, Elementwise) and node.op.function == "where"


def _is_zero(node: Node) -> bool:
    return isinstance(node, Constant) and node.literal and not node.shape and not node.value
