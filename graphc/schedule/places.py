"""The buffer of each stored node."""

from __future__ import annotations

from graphc.ir import Batch, Constant, Node, Variable
from graphc.ir.dtypes import FLOAT32, FLOAT64, INT64
from graphc.ops.primitives import BatchSizeOp, Reduce, ScatterOp
from graphc.schedule.plan import MOST_PARTS, Buffer, Place, Register, register

# A thread's running float32 product is kept in float64 up to this size, where that is free.
_SMALL_PRODUCT = 1024


class Places:
    """Where the nodes of one graph lie. A loop's body has its own, made by `inner`."""

    def __init__(self, threads: int, may_factor: bool) -> None:
        self.threads = threads
        self.may_factor = may_factor
        """Whether a partial result may lie in memory as its factors."""
        self.fault = Buffer((), INT64, role="fault")
        self.checks: list[Node] = []
        self.parts: dict[Node, Buffer] = {}
        """For a node with partial results, where their number is."""
        self._sizes: dict[Batch, Buffer] = {}
        self._places: dict[Node, Place] = {}

    def inner(self) -> Places:
        """Fresh places within the same plan. Two loops may have one body."""
        other = Places(self.threads, self.may_factor)
        other.fault, other.checks, other._sizes = self.fault, self.checks, self._sizes
        return other

    def put(self, node: Node, place: Place) -> None:
        """Settles where a node lies."""
        self._places[node] = place

    def put_partial(self, node: Node, parts: Buffer) -> None:
        """Gives a reduction room for one result from each part of the work."""
        dtype = node.dtype
        if dtype == FLOAT32 and not isinstance(node.op, ScatterOp):
            is_wide = node.op.kind == "sum" if isinstance(node.op, Reduce) else None
            if is_wide or (is_wide is None and node.size <= _SMALL_PRODUCT):
                dtype = FLOAT64
        count = self.threads * MOST_PARTS if self.threads > 1 else 1
        buffer = Buffer((count, *node.shape), dtype, leading=1)
        self.put(node, Place(buffer, (register(Register.PART),)))
        self.parts[node] = parts

    def of(self, node: Node) -> Place:
        """Where a node lies; in a new buffer, if that is not settled."""
        if node not in self._places:
            self.put(node, Place(self._new_buffer(node)))
        return self._places[node]

    def _new_buffer(self, node: Node) -> Buffer:
        if isinstance(node.op, BatchSizeOp):
            size = Buffer((), INT64, role="size", node=node)
            return self._sizes.setdefault(node.op.batch, size)
        buffer = Buffer(node.shape, node.dtype, node.batch)
        if isinstance(node, Constant | Variable):
            buffer.role = "constant" if isinstance(node, Constant) else "variable"
            buffer.node = node
        return buffer
