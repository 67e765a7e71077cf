"""Maps a graph over a new first axis of the example."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import singledispatch

from graphc.errors import GraphError
from graphc.ir import Node, Op, Output, building, label, topological
from graphc.ops import BroadcastTo


@singledispatch
def vectorize_rule(
    op: Op, node: Node, inputs: Sequence[Node], mapped: Sequence[bool]
) -> Node | Sequence[Node] | None:
    """`Op.vectorize`, or None if the op has none. Ops whose rule is a transform register here.

    For several results, a rule gives one node that has them all, or a node for each.
    """
    return None if type(op).vectorize is Op.vectorize else op.vectorize(node, inputs, mapped)


def vectorize(outputs: Sequence[Node], mapping: Mapping[Node, Node], size: int) -> list[Node]:
    """The outputs for each of `size` values of some nodes, stacked along a new first axis.

    `mapping` gives those nodes' values, stacked likewise. What does not depend on them is shared.
    """
    mapper = _Mapper(mapping)
    mapper.visit(outputs)
    return [
        mapper.stacked[y] if y in mapper.stacked else BroadcastTo(y, (size, *y.shape))
        for y in outputs
    ]


class _Mapper:
    def __init__(self, mapping: Mapping[Node, Node]) -> None:
        self.stacked = dict(mapping)
        self.parts: dict[Node, Sequence[Node]] = {}
        self.seen = set(mapping)

    def visit(self, roots: Sequence[Node]) -> None:
        for node in topological(roots, self.seen):
            self.seen.add(node)
            if isinstance(node.op, Output) and node.inputs[0] in self.parts:
                self.stacked[node] = self.parts[node.inputs[0]][node.op.index]
            elif any(x in self.stacked for x in node.inputs):
                with building(node.provenance):
                    self._map(node)

    def _map(self, node: Node) -> None:
        inputs = [self.stacked.get(x, x) for x in node.inputs]
        mapped = [x in self.stacked for x in node.inputs]
        if isinstance(node.op, Output):
            self.stacked[node] = node.op(*inputs)
        elif (result := vectorize_rule(node.op, node, inputs, mapped)) is not None:
            self._record(node, result)
        elif (simpler := node.op.decompose(*node.inputs)) is not None:
            self.visit([simpler])
            self._record(node, self.parts.get(simpler, self.stacked.get(simpler)))
        else:
            raise GraphError(f"{label(node)} cannot be vectorised", node.source)

    def _record(self, node: Node, result: Node | Sequence[Node] | None) -> None:
        if isinstance(result, Node):
            self.stacked[node] = result
        elif result is not None:
            self.parts[node] = result
