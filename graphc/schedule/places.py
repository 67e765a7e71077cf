"""The buffer of each stored node."""

from __future__ import annotations

from collections.abc import Sequence

from graphc.ir import Batch, Constant, Node, Variable
from graphc.ir.dtypes import FLOAT32, FLOAT64, INT64
from graphc.ops.primitives import BatchSizeOp, Reduce, ScatterOp
from graphc.schedule.plan import MOST_PARTS, Buffer, Machine, Place, Register, register

# A thread's running float32 product is kept in float64 up to this size, where that is free.
_SMALL_PRODUCT = 1024


class Places:
    """Where the nodes of one graph lie. A loop's body has its own, made by `inner`."""

    def __init__(self, machine: Machine, has_rows: bool) -> None:
        self.machine = machine
        self.has_rows = has_rows
        """Whether the scheduler has made the batch of an axis, so that no run tells its length."""
        self.fault = Buffer((), INT64, role="fault")
        self.checks: list[Node] = []
        self.parts: dict[Node, Buffer] = {}
        """For a node with partial results, where their number is."""
        self.partials: dict[Node, Place] = {}
        """Where they are; a pool's, under its first node."""
        self._sizes: dict[Batch, Buffer] = {}
        self._places: dict[Node, Place] = {}

    def inner(self) -> Places:
        """Fresh places within the same plan. Two loops may have one body."""
        other = Places(self.machine, self.has_rows)
        other.fault, other.checks, other._sizes = self.fault, self.checks, self._sizes
        return other

    def put(self, node: Node, place: Place) -> None:
        """Settles where a node lies."""
        self._places[node] = place

    def put_partial(self, nodes: Sequence[Node], parts: Buffer) -> None:
        """Gives a reduction room for one result from each part of the work.

        Several, as a pool, share that room. Their own place holds their sum over one tile.
        """
        node, threads = nodes[0], self.machine.threads
        dtype = node.dtype
        if dtype == FLOAT32 and not isinstance(node.op, ScatterOp):
            is_wide = node.op.kind == "sum" if isinstance(node.op, Reduce) else None
            if is_wide or len(nodes) > 1 or (is_wide is None and node.size <= _SMALL_PRODUCT):
                dtype = FLOAT64
        count = threads * MOST_PARTS if threads > 1 else 1
        buffer = Buffer((count, *node.shape), dtype, leading=1)
        place = self.partials[node] = Place(buffer, (register(Register.PART),))
        if len(nodes) > 1:
            place = Place(Buffer(node.shape, node.dtype))
        for node in nodes:
            self.put(node, place)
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
