"""The one pass that decomposes, casts, merges, folds and cleans up."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence

from graphc.ir import (
    Computation,
    Constant,
    DType,
    Leaf,
    Node,
    Output,
    Provenance,
    Type,
    building,
    converge,
    owner_of,
    topological,
)
from graphc.ops.elementwise import cast
from graphc.ops.primitives import (
    BatchBroadcastOp,
    BatchIndexOp,
    BatchSizeOp,
    Elementwise,
    ScanOp,
    Seed,
)
from graphc.ops.scan import stand_in
from graphc.transforms.forms import may_raise, uniform
from graphc.transforms.loops import Loop, Results
from graphc.transforms.lower.cleanups import CLEANUPS
from graphc.transforms.lower.folding import compacted, folded
from graphc.transforms.lower.identity import constant_key, node_key, same_bits
from graphc.transforms.rewriting import Rewrites
from graphc.transforms.stabilize import stabilize

_OPERANDS_READ: dict[type, int] = {BatchSizeOp: 0, BatchIndexOp: 0, BatchBroadcastOp: 1}
"""Any further input only ties the node to its batch."""


def normalize(
    computation: Computation, replacements: Mapping[Node, Node] | None = None
) -> Computation:
    """A lowered computation that has been edited, in normal form again. Bodies are left alone.

    Each of the `replacements` has its node's type, and may read nodes that are replaced too.
    """
    return Lowering(CLEANUPS, replacements, enters_loops=False).computation(computation)


class Lowering:
    """Maps nodes to their lowered form, from the leaves up, making each value once."""

    def __init__(
        self,
        rewrites: Rewrites = CLEANUPS,
        replacements: Mapping[Node, Node] | None = None,
        enters_loops: bool = True,
    ) -> None:
        self._rewrites = rewrites
        self._replacements = replacements or {}
        self._enters_loops = enters_loops
        self._done: dict[Node, Node] = {}
        self._known: dict[Hashable, Node] = {}
        self._raising: list[Node] = []

    def computation(self, computation: Computation) -> Computation:
        """The computation lowered, with every index check that it had."""
        roots = self(computation.roots)[: len(computation.results)]
        needed = set(topological(roots)) if self._raising else set()
        return computation.with_roots(roots + [x for x in self._raising if x not in needed])

    def __call__(self, roots: Sequence[Node]) -> list[Node]:
        """The lowered form of each root."""
        return converge(roots, self._step, self._done)

    def _step(self, node: Node) -> Node:
        """A node of the same value that is lowered, or nearer to it."""
        op = node.op
        if node in self._replacements:
            return self._replacements[node]
        if isinstance(op, (Leaf, Results)):
            return self._constant(node) if isinstance(node, Constant) else self._accept(node)
        if isinstance(op, Output) and isinstance((x := self._done[node.inputs[0]]).op, Results):
            return x.inputs[op.index]
        source, origin, _ = node.provenance
        with building(Provenance(source, origin, owner_of(node))):
            # Promotion depends on weak types, so these see the inputs as they were.
            decomposed = op.decompose(*node.inputs)
            if decomposed is not None:
                return decomposed
            inputs = [self._done[x] for x in node.inputs[: _OPERANDS_READ.get(type(op))]]
            if isinstance(op, Elementwise) and op.function != "cast":
                operands = zip(inputs, op.operand_dtypes(*node.inputs))
                inputs = [x if x.type.dtype == to else self._cast(x, to) for x, to in operands]
            elif isinstance(op, ScanOp) and self._enters_loops:
                return self._loop(Loop.of(node, inputs), node.name)
            return self._primitive(node, inputs)

    def _cast(self, x: Node, dtype: DType) -> Node:
        key = "cast", id(x), dtype
        if key not in self._known:
            (self._known[key],) = self([cast(x, dtype)])
        return self._known[key]

    def _primitive(self, node: Node, inputs: list[Node]) -> Node:
        key = node_key(node.op, inputs)
        if key in self._known:
            return self._known[key]
        if node.weak or list(map(id, inputs)) != list(map(id, node.inputs)):
            node = Node(node.op, tuple(inputs), _strong(node.type), node.name)
        simpler = folded(node)
        if simpler is None:
            simpler = self._rewrites.first(node)
        if simpler is not None:
            return simpler
        self._known[key] = node
        if may_raise(node):
            self._raising.append(node)
        return self._accept(node)

    def _constant(self, node: Constant) -> Node:
        key = constant_key(node)
        first = self._known.get(key)
        if isinstance(first, Constant) and same_bits(first, node):
            return first
        with building(node.provenance):
            simpler = Constant(node.value, name=node.name) if node.weak else compacted(node)
        if simpler is not None:
            return simpler
        self._known[key] = node
        return self._accept(node)

    def _loop(self, loop: Loop, name: str | None) -> Node:
        """A Scan with a lowered body. Numbers that it captures move inside, and the Seed out."""
        numbers = {x: value for x, value in loop.captures.items() if uniform(value) is not None}
        inputs = {x: stand_in(_strong(x.type), x.name) for x in loop.operands}
        inner = Lowering(self._rewrites)
        for old, new in inputs.items():
            inner._done[old] = inner([numbers.get(old, new)])[0]
        seed = inner._known[node_key(Seed(), ())] = inner._accept(stand_in(Seed()().type, "seed"))
        loop.set_body(inner.computation(loop.body.with_roots(stabilize(loop.body.roots))))
        loop.rename(inputs)
        if seed in set(loop.body.nodes()):
            loop.captures[seed] = self([Seed()()])[0]
        scan = loop.build(name)
        return self._primitive(scan, list(scan.inputs))

    def _accept(self, node: Node) -> Node:
        self._done[node] = node
        return node


def _strong(kind: Type) -> Type:
    return kind._replace(weak=False) if kind.weak else kind
