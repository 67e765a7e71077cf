"""The backward sweep, which every derivative is built from."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import partial, singledispatch
from typing import Any

from graphc.errors import BatchError, GraphError
from graphc.ir import (
    Batch,
    Node,
    Op,
    Output,
    Placeholder,
    Provenance,
    Variable,
    building,
    growing,
    label,
    rebuild,
    topological,
)
from graphc.ops.scan import stand_in
from graphc.source import caller
from graphc.transforms.derivatives.cotangents import (
    Cotangent,
    Mask,
    as_gradient,
    fitted,
    in_batch,
    total,
)
from graphc.transforms.derivatives.independence import crosses_examples
from graphc.transforms.derivatives.masking import Rule, pull_back, pull_back_several
from graphc.transforms.stabilize import stable_form


@singledispatch
def derivative_rule(
    op: Op,
    grad: Any,
    node: Node,
    wanted: Sequence[int],
    per_example: Batch | None,
    mask: Mask | None = None,
) -> Sequence[Node | None]:
    """`Op.vjp`. An op whose derivative is itself a transform, such as Scan, registers here.

    An op with several results is told the `mask` of whole examples outside which `grad` is zero.
    """
    return op.vjp(grad, node, wanted)


def has_own_rule(op: Op) -> bool:
    """False for an op that is differentiated through its decomposition."""
    kind = type(op)
    rule_for = derivative_rule.dispatch
    return kind.vjp is not Op.vjp or rule_for(kind) is not rule_for(Op)


@growing()
def backpropagate(
    outputs: Sequence[Node],
    cotangents: Sequence[Node | None],
    inputs: Sequence[Node],
    per_example: Batch | None = None,
    mask: Mask | None = None,
) -> list[Node | None]:
    """For each input, the gradient of the outputs weighted by their cotangents; None for zero.

    A gradient has its input's shape and batch. With `per_example`, nothing is summed over that
    batch and every gradient is in it. The cotangents are zero outside the `mask`.
    """
    seeded = [(y, seed) for y, seed in zip(outputs, cotangents, strict=True) if seed is not None]
    sweep = _Sweep(inputs, per_example)
    sweep.enter(y for y, _ in seeded)
    for y, seed in seeded:
        sweep.send(y, Cotangent(in_batch(as_gradient(seed, y), per_example), mask))
    sweep.run()
    return [sweep.gradients.get(x) for x in inputs]


def active_nodes(outputs: Iterable[Node], inputs: Iterable[Node]) -> set[Node]:
    """The inputs, and the nodes of the outputs' graph from which a gradient could reach one."""
    sweep = _Sweep(inputs, None)
    sweep.enter(outputs)
    return sweep.active


def examples_combined(node: Node) -> BatchError:
    """The error for a gradient per example that would pass through `node`."""
    return BatchError(
        f"There is no gradient per example through {label(node)}, which combines examples. "
        "Wrap it in StopGradient to hold it fixed, or take the gradient of the whole batch",
        node.source,
    )


class _Sweep:
    """Visits each node after all that use it.

    The forward graph is never rebuilt, so gradients refer to the user's own nodes. A node with a
    stable form, or with no rule, hands its gradient to a stand-in graph that is swept in its place.
    """

    def __init__(self, targets: Iterable[Node], per_example: Batch | None) -> None:
        self.targets = set(targets)
        self.per_example = per_example
        self.active = set(self.targets)
        self.gradients: dict[Node, Node] = {}
        self._source = caller()
        self._seen: set[Node] = set()
        self._stack: list[tuple[Node, Node, list[int]]] = []
        """Each active node, the user's node that it stands for, and its active inputs."""
        self._arrived: dict[Node, list[Cotangent]] = {}
        self._parts: dict[Node, dict[int, list[Cotangent]]] = {}

    def enter(self, roots: Iterable[Node], origin: Node | None = None) -> None:
        """Puts the nodes that are new on the stack."""
        active = self.active
        for node in topological(roots, self._seen):
            self._seen.add(node)
            wanted = []
            if not active.isdisjoint(node.inputs):
                wanted = [i for i in node.op.differentiable(node) if node.inputs[i] in active]
            if wanted or node in active:
                active.add(node)
                self._stack.append((node, node if origin is None else origin, wanted))

    def send(self, node: Node, cotangent: Cotangent) -> None:
        """Adds to a node's gradient."""
        self._arrived.setdefault(node, []).append(cotangent)

    def run(self) -> None:
        """Empties the stack."""
        while self._stack:
            node, origin, wanted = self._stack.pop()
            with building(Provenance(self._source, origin)):
                if node in self._arrived:
                    self._visit(node, origin, wanted, total(self._arrived.pop(node)))
                elif node in self._parts:
                    self._visit_several(node, origin, wanted, self._parts.pop(node))

    def _visit(self, node: Node, origin: Node, wanted: list[int], cotangent: Cotangent) -> None:
        if node in self.targets:
            self.gradients[node] = in_batch(cotangent.settled().value, self.per_example)
        if not wanted:
            return
        if isinstance(node.op, Output):
            parts = self._parts.setdefault(node.inputs[0], {})
            parts.setdefault(node.op.index, []).append(cotangent)
            return
        if self.per_example is not None and crosses_examples(node):
            raise examples_combined(origin)
        if (substitute := self._substitute(node, origin)) is not None:
            self.send(substitute, cotangent)
            return
        results = pull_back(node, cotangent, wanted, self._rule(node, wanted), self.per_example)
        self._hand_on(node, wanted, results)

    def _visit_several(
        self, node: Node, origin: Node, wanted: list[int], parts: dict[int, list[Cotangent]]
    ) -> None:
        if (substitute := self._substitute(node, origin)) is not None:
            self._parts[substitute] = parts
            return
        totals = [total(parts[i]) if i in parts else None for i in range(len(node.type.parts))]
        self._hand_on(node, wanted, pull_back_several(node, totals, self._rule(node, wanted)))

    def _rule(self, node: Node, wanted: list[int]) -> Rule:
        return partial(derivative_rule, node.op, wanted=wanted, per_example=self.per_example)

    def _hand_on(self, node: Node, wanted: list[int], results: Sequence[Cotangent | None]) -> None:
        for position, result in zip(wanted, results, strict=True):
            if result is not None:
                x = node.inputs[position]
                self.send(x, fitted(result, x, self.per_example))

    def _substitute(self, node: Node, origin: Node) -> Node | None:
        """What to differentiate in the node's place, if anything, ready to be visited."""
        substitute = stable_form(node, self.targets)
        if substitute is None and not has_own_rule(node.op):
            substitute = self._decomposed(node)
        if substitute is not None:
            self.enter([substitute], origin)
        return substitute

    def _decomposed(self, node: Node) -> Node:
        # A decomposition may read a Constant's value, or look through a node: not through a target.
        veils = {
            x: stand_in(x.type)
            for x in node.inputs
            if x in self.targets and not isinstance(x, Placeholder | Variable)
        }
        simpler = node.op.decompose(*(veils.get(x, x) for x in node.inputs))
        if simpler is None:
            raise GraphError(f"{label(node)} has no derivative", node.source)
        if not veils:
            return simpler
        unveiled = {x: x for x in node.inputs} | {veil: x for x, veil in veils.items()}
        return rebuild([simpler], replacements=unveiled)[0]
