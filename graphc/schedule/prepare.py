"""The scheduler's own two operations, and where it puts them in a graph."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from graphc.ir import Leaf, Node, Op, Output, Type, building, rebuild, with_inputs
from graphc.ops.primitives import BatchSizeOp, Contract, Reduce, ScanOp, ScatterOp

# An unbatched reduction of at least so many elements, to few, is divided among threads.
_LONG_REDUCTION = 1 << 15
_FEW_RESULTS = 64


@dataclass(frozen=True)
class Copy(Op):
    """Its input, in a place of its own."""

    def infer(self, x: Node) -> Type:
        return x.type


@dataclass(frozen=True)
class Total(Op):
    """The reduction of the partial results that each thread leaves of its input."""

    kind: str

    def infer(self, x: Node) -> Type:
        return x.type


def prepare(
    results: Sequence[Node], others: Sequence[Node], is_swept: bool
) -> tuple[list[Node], list[Node]]:
    """Adds the Totals, and a Copy for each result that cannot be computed straight into place."""
    parts: dict[tuple[Node, int], Node] = {}

    def with_total(node: Node, inputs: list[Node]) -> Node:
        node = with_inputs(node, inputs)
        if isinstance(node.op, Output):
            return parts.setdefault((node.inputs[0], node.op.index), node)
        if is_swept or not _leaves_partial_results(node):
            return node
        with building(node.provenance):
            return Total(node.op.kind if isinstance(node.op, Reduce) else "sum")(node)

    roots = rebuild([*results, *others], with_total)
    placed: dict[Node, None] = {}
    for node in roots[: len(results)]:
        with building(node.provenance):
            placed[Copy()(node) if node in placed or _has_a_place(node) else node] = None
    return list(placed), roots[len(results) :]


def is_matrix_product(node: Node) -> bool:
    """Whether each operand of a contraction is reused along an axis that only the other has."""
    if not isinstance(node.op, Contract):
        return False
    left, right = (
        {*labels, *(["batch"] if x.batched else [])}
        for labels, x in zip(node.op.operands, node.inputs)
    )
    return bool(left - right and right - left)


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
