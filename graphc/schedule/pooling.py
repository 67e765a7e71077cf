"""Lets the products that a sum adds up share one partial result.

A weight that is used many times has a product for each use in its gradient. Apart, their results
would crowd the cache, and the sum would have to read them all. They add up each tile by itself
first, so that the running total is touched seldom, and can be kept in float64.
"""

from __future__ import annotations

from collections.abc import Sequence

from graphc.ir import Node, building, topological, with_inputs
from graphc.ir.record import record
from graphc.schedule.draft import Draft
from graphc.schedule.phases import phases
from graphc.schedule.plan import Buffer, Step
from graphc.schedule.prepare import Total, is_matrix_product
from graphc.transforms.forms import function
from graphc.transforms.lower.rounds import Readers
from graphc.transforms.optimize.sums import Addend, addends, grouped, is_partial_sum, total


@record
class Pool(Total):
    """The Total of all its inputs, which are products of one sweep."""


def pooled(roots: Sequence[Node]) -> list[Node]:
    """The same roots, with a Pool for the Totals of each sum that can share one."""
    nodes = topological(roots)
    totals = {x for x in nodes if isinstance(x.op, Total) and is_matrix_product(x.inputs[0])}
    if len(totals) < 2:
        return list(roots)
    readers = Readers(nodes, roots)
    totals = {x for x in totals if readers.once(x) and any(map(_adds, readers.of(x)))}
    if len(totals) < 2:
        return list(roots)
    sweeps = {x: number for number, phase in enumerate(phases(nodes)) for x in phase.nodes}
    new: dict[Node, Node] = {}

    def pool(group: list[Addend]) -> list[Addend]:
        return [Addend(Pool("sum")(*(new[x.inputs[0]] for x, _ in group)), group[0].negated)]

    def with_pools(parts: list[Addend]) -> Node | None:
        keys = {x: (sweeps[x.inputs[0]], x.type, negated) for x, negated in parts if x in totals}
        fewer = grouped(parts, keys.get, pool)
        if len(fewer) == len(parts):
            return None
        return total([Addend(new.get(x, x), negated).signed() for x, negated in fewer])

    for node in nodes:
        better = None
        if _adds(node) and not is_partial_sum(node, readers):
            with building(node.provenance):
                better = with_pools(addends(node, readers))
        new[node] = with_inputs(node, [new[x] for x in node.inputs]) if better is None else better
    return [new[root] for root in roots]


def mark_first(steps: Sequence[Step]) -> None:
    """Has the first product of each Pool begin a tile's sum, and the others add to that."""
    writers: dict[Buffer | None, list[Draft]] = {}
    for step in steps:
        if isinstance(step, Draft) and step.is_product and step.stores[0].mode == "accumulate":
            writers.setdefault(next(step.written()).buffer, []).append(step)
    for pool in writers.values():
        for draft in pool if len(pool) > 1 else ():
            draft.begins = draft is pool[0]


def _adds(node: Node) -> bool:
    return function(node) in ("add", "subtract")
