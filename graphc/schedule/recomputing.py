"""Computes short formulas again in later sweeps, where saving them would take longer.

A batch normalisation then saves its input, and not each step from there to the next layer.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from graphc.ir import Leaf, Node, building, consumers, topological, with_inputs
from graphc.ops.primitives import AxisToBatchOp, Elementwise, ReshapeOp, View
from graphc.schedule import cost
from graphc.schedule.phases import phases
from graphc.transforms.forms import behind

_MOST_CYCLES = 10.0
_MOST_NODES = 24
_SAVING = 2  # Writing an array to memory takes as long as reading it so many times.


class _Formula(NamedTuple):
    """What it takes to compute a node from batched arrays."""

    sources: frozenset[Node]
    nodes: frozenset[Node] = frozenset()


def recomputed(roots: Sequence[Node]) -> list[Node]:
    """The same roots, by a graph in which each sweep has its own copy of the short formulas."""
    nodes = topological(roots)
    if not any(node.batched for node in nodes):
        return list(roots)
    sweeps = [phase.nodes for phase in phases(nodes) if phase.batch is not None]
    if len(sweeps) < 2:
        return list(roots)
    sweep_of = {node: number for number, own in enumerate(sweeps) for node in own}
    again = _worth_repeating(nodes, roots, sweep_of)
    new: dict[Node, Node] = {}
    copies: dict[tuple[Node, int | None], Node] = {}

    def within(sweep: int | None, x: Node) -> Node:
        if x not in again or sweep_of[x] == sweep:
            return new[x]
        if (x, sweep) not in copies:
            with building(x.provenance):
                copies[x, sweep] = x.op(*(within(sweep, y) for y in x.inputs), name=x.name)
        return copies[x, sweep]

    for node in nodes:
        new[node] = with_inputs(node, [within(sweep_of.get(node), x) for x in node.inputs])
    return [new[root] for root in roots]


def _worth_repeating(
    nodes: Sequence[Node], roots: Sequence[Node], sweep_of: Mapping[Node, int]
) -> set[Node]:
    """The nodes that no sweep should save, each chosen once the fate of its inputs is known."""
    users, formulas = consumers(nodes), dict[Node, _Formula]()
    in_memory = {*roots, *(x for x in nodes if isinstance(x.op, Leaf | AxisToBatchOp))}
    for node in nodes:
        if node in in_memory or not node.batched or node not in sweep_of:
            continue
        later = {sweep_of.get(user) for user in users[node]} - {sweep_of[node]}
        formula = None if None in later else _formula(node, formulas)
        if formula and later:
            reads = sum(_bytes(x) * (1 + _SAVING * (x not in in_memory)) for x in formula.sources)
            if reads < (1 + _SAVING) * _bytes(node):
                in_memory |= formula.sources
            else:
                formula = None
        if formula:
            formulas[node] = formula
        elif later:
            in_memory.add(node)
    return set(formulas)


def _formula(node: Node, formulas: Mapping[Node, _Formula]) -> _Formula | None:
    """None unless it is short."""
    if not isinstance(node.op, Elementwise | View | ReshapeOp):
        return None
    parts = [formulas.get(x) or _Formula(frozenset([x])) for x in node.inputs if x.batched]
    steps = frozenset([node]).union(*(part.nodes for part in parts))
    cycles = sum(cost.of_function(x.op.function) for x in steps if isinstance(x.op, Elementwise))
    if len(steps) > _MOST_NODES or cycles > _MOST_CYCLES:
        return None
    return _Formula(frozenset[Node]().union(*(part.sources for part in parts)), steps)


def _bytes(node: Node) -> int:
    """Those that saving it would take."""
    return behind(node).size * node.dtype.itemsize
