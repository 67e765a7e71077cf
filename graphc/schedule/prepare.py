"""The scheduler's Copies and Totals, and where it puts them in a graph."""

from __future__ import annotations

import math
from collections.abc import Sequence

from graphc.ir import Leaf, Node, Op, Output, Type, building, rebuild, with_inputs
from graphc.ir.record import record
from graphc.ops.primitives import BatchSizeOp, Contract, Reduce, ScanOp, ScatterOp
from graphc.schedule.outer_products import factors
from graphc.schedule.recomputing import recomputed

# An unbatched reduction of at least so many elements, to few, is divided among threads.
_LONG_REDUCTION = 1 << 15
_FEW_RESULTS = 64
# Threads and interrupts come only between a kernel's results, so none should take longer than this.
_LONGEST_RESULT = 1 << 24


@record
class Copy(Op):
    """Its input, in a place of its own."""

    def infer(self, x: Node) -> Type:
        return x.type


@record
class Total(Op):
    """The reduction of the partial results that each thread leaves of its first input."""

    kind: str

    def infer(self, x: Node, *others: Node) -> Type:
        return x.type


@record
class FactoredTotal(Total):
    """A Total whose other inputs are the first one's `outer_products.factors`."""


def prepare(
    results: Sequence[Node], others: Sequence[Node], is_swept: bool, may_factor: bool
) -> list[Node]:
    """The `results` and the `others`, with Totals, and a Copy of each result that needs one.

    The rest can be computed straight into their places.
    """
    parts: dict[tuple[Node, int], Node] = {}

    def with_total(node: Node, inputs: list[Node]) -> Node:
        node = with_inputs(node, inputs)
        if isinstance(node.op, Output):
            return parts.setdefault((node.inputs[0], node.op.index), node)
        with building(node.provenance):
            node = _in_stages(node)
            if is_swept or not _leaves_partial_results(node):
                return node
            if may_factor and (others := factors(node)):
                return FactoredTotal("sum")(node, *others)
            return Total(node.op.kind if isinstance(node.op, Reduce) else "sum")(node)

    roots = rebuild([*results, *others], with_total)
    roots = roots if is_swept else recomputed(roots)
    placed: dict[Node, None] = {}
    for node in roots[: len(results)]:
        with building(node.provenance):
            placed[Copy()(node) if node in placed or _has_a_place(node) else node] = None
    return [*placed, *roots[len(results) :]]


def labels_of(node: Node) -> tuple[Sequence[Sequence[int]], Sequence[int]]:
    """The labels of each operand of a Contract or a Reduce, and those of its result."""
    if isinstance(node.op, Contract):
        return node.op.operands, node.op.output
    assert isinstance(node.op, Reduce)
    axes = range(node.inputs[0].ndim)
    return [axes], [axis for axis in axes if axis not in node.op.axes]


def is_matrix_product(node: Node) -> bool:
    """Whether each operand of a contraction is reused along an axis that only the other has."""
    if not isinstance(node.op, Contract):
        return False
    left, right = (
        {*labels, *(["batch"] if x.batched else [])}
        for labels, x in zip(node.op.operands, node.inputs)
    )
    return bool(left - right and right - left)


def _in_stages(node: Node) -> Node:
    """A very long reduction over several axes, with the longest left for a second one."""
    op = node.op
    is_shared = _leaves_partial_results(node) and not any(x.batched for x in node.inputs)
    if not isinstance(op, Reduce | Contract) or is_matrix_product(node) or is_shared:
        return node
    operands, kept = labels_of(node)
    sizes = {a: size for own, x in zip(operands, node.inputs) for a, size in zip(own, x.shape)}
    reduced = [a for a in sizes if a not in kept]
    if len(reduced) < 2 or math.prod(sizes[a] for a in reduced) <= _LONGEST_RESULT:
        return node
    last = max(reduced, key=sizes.__getitem__)
    if isinstance(op, Contract):
        first = Contract(op.operands, (last, *kept), False)(*node.inputs)
        return Reduce("sum", (0,), op.over_batch)(first)
    first = Reduce(op.kind, tuple(a for a in reduced if a != last), False)(*node.inputs)
    return Reduce(op.kind, (sum(a < last for a in kept),), op.over_batch)(first)


def _leaves_partial_results(node: Node) -> bool:
    if not isinstance(node.op, Reduce | Contract | ScatterOp):
        return False
    if node.op.over_batch:
        return True
    if node.batched or isinstance(node.op, ScatterOp) or is_matrix_product(node):
        return False
    elements = max(math.prod(x.shape) for x in node.inputs)
    return node.size <= _FEW_RESULTS and elements >= _LONG_REDUCTION


def _has_a_place(node: Node) -> bool:
    if isinstance(node.op, Output):
        maker = node.inputs[0].op
        return isinstance(maker, ScanOp) and node.op.index < maker.carries
    return isinstance(node.op, Leaf | BatchSizeOp)
