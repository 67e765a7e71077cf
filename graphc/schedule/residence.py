"""Decides which nodes get a kernel and a buffer. The rest are computed inside their one reader."""

from __future__ import annotations

from collections.abc import Container, Iterator, Mapping, Sequence
from enum import IntEnum

from graphc.ir import Constant, Leaf, Node
from graphc.ops.primitives import (
    AxisToBatchOp,
    BatchBroadcastOp,
    BatchIndexOp,
    BroadcastOp,
    ConcatenateOp,
    Contract,
    Elementwise,
    GatherOp,
    HostOp,
    Iota,
    PadOp,
    ReshapeOp,
    ScanOp,
    SliceOp,
    View,
    WindowOp,
)
from graphc.schedule.affine import spans_axes
from graphc.schedule.prepare import Copy, Total, is_matrix_product

_MOST_INLINED = 60

# An array of this size outgrows the caches: a short formula costs less than the way through memory.
_LARGE_BYTES = 4 << 20
_SHORT_FORMULA = 32
_ARITHMETIC = ("add", "subtract", "multiply", "negative", "square")

_VIEWS = (View, ReshapeOp, BatchBroadcastOp, AxisToBatchOp)
_COUNTERS = (Iota, BatchIndexOp)
_POINTWISE = (Elementwise, GatherOp, Copy, Total)


class Need(IntEnum):
    """What a reader asks of its input."""

    VALUE = 0
    """Each element once, so it may be computed on the spot."""
    MEMORY = 1
    """Elements several times, or in another phase: at most views may lie between it and memory."""
    STRIDES = 2
    """Memory at fixed strides, so no padding either."""
    BUFFER = 3


def stored_nodes(
    nodes: Sequence[Node], roots: Container[Node], phase: Mapping[Node, int]
) -> set[Node]:
    """The nodes that are read from memory, leaves included."""
    needs = dict.fromkeys(nodes, Need.VALUE)
    readers = dict.fromkeys(nodes, 0)
    stored = set()
    for node in reversed(nodes):
        need = Need.BUFFER if node in roots else max(needs[node], _memory_if(readers[node] > 1))
        if need >= _tolerance(node):
            stored.add(node)
            need = Need.VALUE
        for x in set(node.inputs):
            readers[x] += 1
        passed_on, home = min(need, Need.STRIDES), phase.get(node)
        for x, own in zip(node.inputs, _needs_of(node, node in stored)):
            needs[x] = max(needs[x], own, _memory_if(phase.get(x) != home), passed_on)
    stored.update(_tests_to_keep(nodes, roots, phase))
    _limit_inlining(nodes, stored)
    return stored


def _tests_to_keep(
    nodes: Sequence[Node], roots: Container[Node], phase: Mapping[Node, int]
) -> Iterator[Node]:
    """Comparisons of an array that only one other formula reads, as that of a ReLU's gradient.

    Both can join the array's own kernel, so that the narrow answers wait in memory in its place.
    """
    readers: dict[Node, list[Node]] = {}
    for node in nodes:
        for x in set(node.inputs):
            if x.size > 1 and x.dtype.itemsize > 1 and isinstance(x.op, Elementwise | Contract):
                readers.setdefault(x, []).append(node)
    for x, own in readers.items():
        joins = (isinstance(y.op, Elementwise) and phase.get(y) == phase.get(x) for y in own)
        if len(own) == 2 and x not in roots and all(joins):
            tests = (y for y in own if y.dtype.kind == "b")
            yield from (y for y in tests if all(z is x or z.size == 1 for z in y.inputs))


def is_cheaper_again(node: Node) -> bool:
    """Whether a node is a short formula over slices of one large leaf, as a stencil's adjoint is.

    Padding then computes it again where it is read, and it may need no buffer at all.
    """
    if not node.inputs or node.size * node.dtype.itemsize < _LARGE_BYTES:
        return False
    leaves, pending = set(), [node]
    for _ in range(_SHORT_FORMULA):
        x = pending.pop()
        if isinstance(x.op, SliceOp) or getattr(x.op, "function", None) in _ARITHMETIC:
            pending += [y for y in x.inputs if y.size > 1 or not isinstance(y, Constant)]
        else:
            leaves.add(x)
        if not pending:
            return len(leaves) == 1 and isinstance(leaves.pop().op, Leaf)
    return False


def _tolerance(node: Node) -> Need:
    """The least need that gives a node a buffer."""
    if isinstance(node.op, (PadOp, *_COUNTERS)):
        return Need.STRIDES
    if isinstance(node.op, _VIEWS):
        return Need.BUFFER
    return Need.MEMORY if isinstance(node.op, _POINTWISE) else Need.VALUE


def _needs_of(node: Node, is_stored: bool) -> list[Need]:
    """What a node asks of each input."""
    op, inputs = node.op, node.inputs
    if isinstance(op, Elementwise):
        return _once_each(inputs, [node])
    if isinstance(op, HostOp):
        return [Need.BUFFER] * len(inputs)
    if isinstance(op, ScanOp | ConcatenateOp):
        copied = inputs[: op.carries] if isinstance(op, ScanOp) else inputs
        needs = [_memory_if(node.batched and not x.batched) for x in copied]
        return needs + [Need.BUFFER] * (len(inputs) - len(copied))
    if isinstance(op, ReshapeOp):
        spans = not is_stored and spans_axes(node.shape, inputs[0].shape)
        return [Need.BUFFER if spans else Need.VALUE]
    if is_matrix_product(node):
        return [Need.STRIDES] * len(inputs)
    if isinstance(op, PadOp | BroadcastOp | BatchBroadcastOp):
        return [Need.MEMORY] * len(inputs)
    if isinstance(op, WindowOp):
        return [_memory_if(node.size > inputs[0].size)]
    needs = _once_each(inputs, inputs if isinstance(op, Contract) else (node, *inputs[1:]))
    return [Need.STRIDES, *needs[1:]] if isinstance(op, GatherOp) else needs


def _once_each(inputs: Sequence[Node], peers: Sequence[Node]) -> list[Need]:
    """An input is read several times if one of the `peers` is larger."""
    size, is_batched = max(x.size for x in peers), any(x.batched for x in peers)
    return [_memory_if(x.size < size or x.batched < is_batched) for x in inputs]


def _memory_if(condition: bool) -> Need:
    return Need.MEMORY if condition else Need.VALUE


def _limit_inlining(nodes: Sequence[Node], stored: set[Node]) -> None:
    """Cuts long chains, since compile time grows faster than a kernel does."""
    weights: dict[Node, int] = {}
    for node in nodes:
        weights[node] = 1 + sum(weights[x] for x in set(node.inputs) if x not in stored)
        # A view is the worse place for a cut: it would copy what is already in memory.
        if weights[node] > _MOST_INLINED * (1 if isinstance(node.op, _POINTWISE) else 2):
            stored.add(node)
