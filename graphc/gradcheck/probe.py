"""A float64 copy of a graph, in which chosen nodes can be nudged."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from graphc.gradcheck.arrays import on_host
from graphc.gradcheck.smoothness import Floats
from graphc.ir import Computation, Node, Op, Placeholder, building, rebuild
from graphc.ir.dtypes import FLOAT64
from graphc.ops import Cast
from graphc.ops.scan import stand_in
from graphc.runtime import compile
from graphc.transforms.derivatives.grad import Grad, GradNode


class Probe:
    """The copy, and the point at which it runs, always with the same random draws.

    A Placeholder, its offset, is added to each target. So leaves and intermediates are nudged
    alike, and the gradient for an offset is that for its target.
    """

    def __init__(
        self,
        outputs: Sequence[Node],
        targets: Sequence[Node],
        feeds: Mapping[Any, Any],
        backend: str | None,
        n: Any,
    ) -> None:
        self.backend = backend
        self._feeds = dict(feeds)
        self._options: dict[str, Any] = {"seed": 0} if n is None else {"seed": 0, "n": n}
        self._originals = (*outputs, *targets)
        self.values = self.evaluate(targets)
        """The targets' values, before any nudge."""
        self.offsets = [np.zeros(value.shape) for value in self.values]
        """What is fed to the offsets. Writing into these moves the point."""
        self._offsets = {x: self.feed(x, array) for x, array in zip(targets, self.offsets)}
        self.outputs = rebuild(outputs, self._copy)

    def feed(self, like: Node, array: Floats) -> Node:
        """A node of the shape and batch of `like`, with the value that `array` has at each run."""
        node = Placeholder(like.shape, like.batch, FLOAT64)
        self._feeds[node] = array
        return node

    def gradients(self, outputs: Sequence[Node], weights: Sequence[Floats]) -> list[Node]:
        """For each target, the gradient of a weighted sum of nodes of the copy."""
        seeds = [self.feed(y, weight) for y, weight in zip(outputs, weights)]
        return list(Grad(list(outputs), list(self._offsets.values()), seeds, unconnected="zeros"))

    def function(self, nodes: Sequence[Node]) -> Callable[[], list[Floats]]:
        """Compiles the nodes. A call gives their values at the point as it is then."""
        # Feeds by name, and batch sizes, resolve through the user's graph.
        fetches = [GradNode(node, self._originals) for node in nodes]
        program = compile(fetches, backend=self.backend)
        feeds = dict(self._feeds)
        return lambda: [on_host(x).astype(np.float64) for x in program(feeds, **self._options)]

    def evaluate(self, nodes: Sequence[Node]) -> list[Floats]:
        """The nodes' values."""
        return self.function(nodes)()

    def _copy(self, node: Node, inputs: list[Node]) -> Node:
        copy = _widened_node(node, inputs)
        with building(node.provenance):
            return copy + self._offsets[node] if node in self._offsets else copy


def _is_narrow(dtype: object) -> bool:
    return isinstance(dtype, np.dtype) and dtype.kind == "f" and dtype != FLOAT64


def _widened_node(node: Node, inputs: list[Node]) -> Node:
    op = _widened(node.op)
    with building(node.provenance):
        if op != node.op or any(new is not old for new, old in zip(inputs, node.inputs)):
            node = op(*inputs, name=node.name)
        return Cast(node, FLOAT64) if _is_narrow(node.dtype) else node


def _widened(field: Any) -> Any:
    """An op, or one of its fields, with float64 for every other float type."""
    if _is_narrow(field):
        return FLOAT64
    if isinstance(field, Computation):
        inputs = {
            x: stand_in(x.type._replace(dtype=_widened(x.dtype)), x.name) for x in field.inputs
        }
        widened = field.with_roots(rebuild(field.roots, _widened_node, inputs))
        return dataclasses.replace(widened, inputs=tuple(inputs.values()))
    if isinstance(field, Op) and dataclasses.is_dataclass(field):
        old = {f.name: getattr(field, f.name) for f in dataclasses.fields(field)}
        return dataclasses.replace(field, **{name: _widened(x) for name, x in old.items()})
    return tuple(map(_widened, field)) if type(field) is tuple else field
