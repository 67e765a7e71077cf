"""Maps a graph over a new first axis of the example."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence

from graphc.errors import GraphError
from graphc.ir import Node, Op, Output, building, dependents, label, outputs_of, topological
from graphc.ops import BroadcastTo
from graphc.ops.scan import ScanOp, stand_in
from graphc.ops.views import broadcast_to, transpose
from graphc.transforms.loops import Loop, Results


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
        self.seen = set(mapping)

    def visit(self, roots: Sequence[Node]) -> None:
        for node in topological(roots, self.seen):
            self.seen.add(node)
            if any(x in self.stacked for x in node.inputs):
                with building(node.provenance):
                    self._map(node)

    def _map(self, node: Node) -> None:
        inputs = [self.stacked.get(x, x) for x in node.inputs]
        mapped = [x in self.stacked for x in node.inputs]
        if isinstance(node.op, Output):
            (x,) = inputs
            self.stacked[node] = (
                x.inputs[node.op.index] if isinstance(x.op, Results) else node.op(x)
            )
        elif isinstance(node.op, ScanOp):
            self.stacked[node] = Results()(*_mapped_loop(node.op, node, inputs, mapped))
        elif type(node.op).vectorize is not Op.vectorize:
            self.stacked[node] = node.op.vectorize(node, inputs, mapped)
        elif (simpler := node.op.decompose(*node.inputs)) is not None:
            self.visit([simpler])
            if simpler in self.stacked:
                self.stacked[node] = self.stacked[simpler]
        else:
            raise GraphError(f"{label(node)} cannot be vectorised", node.source)


def _mapped_loop(
    op: ScanOp, node: Node, inputs: Sequence[Node], mapped: Sequence[bool]
) -> list[Node]:
    """The same loop with a mapped body. Carries that no mapped value reaches stay as they are."""
    loop = Loop.of(node, inputs)
    size = next(x.shape[0] for x, has in zip(inputs, mapped) if has)
    given = {x for x, has in zip(op.body.inputs, mapped) if has}
    reach = functools.partial(dependents, op.body.nodes())
    sources = loop.carries_from(given, reach)
    for x in sources:
        if x in loop.sequences:
            loop.sequences[x] = _swapped(loop.sequences[x])
        elif x not in given:
            loop.carries[x] = broadcast_to(loop.carries[x], (size, *x.shape))
    wider = {x: stand_in(x.type.with_shape((size, *x.shape)), x.name) for x in sources}
    reached = reach(sources) | {loop.nexts[x] for x in loop.carries if x in sources}
    widens = [carry in sources for carry in loop.carries] + [y in reached for y in loop.ys]
    steps = zip(op.body.outputs, vectorize(op.body.outputs, wider, size), widens)
    loop.set_body(op.body.with_roots([wide if has else old for old, wide, has in steps]))
    loop.rename(wider)
    return [
        (_swapped(result) if position >= op.carries else result)
        if widens[position]
        else broadcast_to(result, (size, *result.shape))
        for position, result in enumerate(outputs_of(loop.build(node.name)))
    ]


def _swapped(x: Node) -> Node:
    return transpose(x, (1, 0, *range(2, x.ndim)))
