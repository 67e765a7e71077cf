"""A closed graph: what a back end compiles."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

from graphc.ir.leaves import Variable
from graphc.ir.node import Node, Op
from graphc.ir.traversal import topological
from graphc.ir.types import Batch


@dataclass(frozen=True, eq=False)
class Computation:
    """Outputs and updates as a function of `inputs`, which are all the Placeholders they use."""

    inputs: tuple[Node, ...]
    outputs: tuple[Node, ...]
    updates: tuple[tuple[Variable, Node], ...] = ()
    """Each next value is unbatched, and has its Variable's shape and dtype."""
    checks: tuple[Node, ...] = ()
    """Nodes that run only because they may raise."""

    @property
    def results(self) -> list[Node]:
        """The outputs and the next values."""
        return [*self.outputs, *(value for _, value in self.updates)]

    @property
    def roots(self) -> list[Node]:
        """The results and the checks."""
        return [*self.results, *self.checks]

    def nodes(self) -> list[Node]:
        """Every node that runs, each after its inputs."""
        return topological(self.roots)

    @cached_property
    def batch(self) -> Batch | None:
        """The batch of the first node that has one. It is kept: many loops may share a body."""
        return next((node.batch for node in self.nodes() if node.batched), None)

    def with_roots(self, roots: list[Node]) -> Computation:
        """The same computation by way of other `roots`."""
        first, second = len(self.outputs), len(self.outputs) + len(self.updates)
        updates = tuple(zip((variable for variable, _ in self.updates), roots[first:second]))
        return Computation(self.inputs, tuple(roots[:first]), updates, tuple(roots[second:]))


def bodies(op: Op) -> list[Computation]:
    """The closed graphs inside an op, such as a loop's step."""
    return [field for field in vars(op).values() if isinstance(field, Computation)]
