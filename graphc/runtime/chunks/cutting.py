"""Cuts a lowered computation at its phases, into stages that any back end can compile.

A sweep's stage runs on one chunk at a time. Only unbatched values pass from one stage to the next:
a batched value that a later sweep needs is computed again from the feeds.
"""

from __future__ import annotations

import functools
from collections.abc import Collection, Sequence
from itertools import filterfalse
from typing import NamedTuple

from graphc.ir import (
    Batch,
    Computation,
    Constant,
    Leaf,
    Node,
    Placeholder,
    Variable,
    building,
    consumers,
    owner_of,
    rebuild,
    topological,
    with_inputs,
)
from graphc.ops.batch import combines_examples
from graphc.ops.primitives import AxisToBatchOp, BatchIndexOp, BatchSizeOp, BatchToAxisOp, ScanOp
from graphc.runtime.chunks.counting import defer_count
from graphc.schedule.phases import Phase, phases
from graphc.transforms.loops import Loop
from graphc.transforms.optimize import optimize


class Stage(NamedTuple):
    """A sweep over `batch`, or for None the work in between, which runs once.

    The inputs of `computation` stand for `sources` and its outputs for `results`. Where the output
    of a sweep is batched, the chunks' parts are joined; where it is not, they are combined.
    """

    batch: Batch | None
    computation: Computation
    sources: tuple[Node, ...]
    results: tuple[Node, ...]


class Plan(NamedTuple):
    """The stages in order, and the nodes that hold the outputs and then the next values."""

    stages: list[Stage]
    roots: list[Node]

    def needs_count(self, batch: Batch) -> bool:
        """Whether the size of `batch` is read before its first sweep has found it."""
        for stage in self.stages:
            if any(source.op == BatchSizeOp(batch) for source in stage.sources):
                return True
            if stage.batch == batch:
                return False
        return True


def as_input(node: Node) -> Placeholder:
    """An input that takes the place of `node`, and goes by its name in messages."""
    with building(node.provenance._replace(owner=owner_of(node))):
        return Placeholder(node.shape, node.batch, node.dtype, name=node.name)


def uncut(lowered: Computation) -> Plan:
    """One stage for the whole batch, which gives the next values and does not write them."""
    leaves = {x for x in lowered.nodes() if isinstance(x, Placeholder | Variable)}
    results = list(dict.fromkeys(lowered.results))
    return Plan([_stage(None, results, list(lowered.checks), leaves)], lowered.results)


def cut(lowered: Computation, uncounted: Sequence[Batch]) -> Plan:
    """Stages that need least of the whole batch, and the `uncounted` sizes as late as can be."""
    if any(phase.batch is None and _batched_inputs(phase) for phase in phases(lowered.nodes())):
        # This takes the sums over examples out of loops, where a weight's gradient has them.
        lowered = optimize(lowered)
    computation = lowered.with_roots(rebuild(lowered.roots, _capturing_positions))
    return _at_phases(functools.reduce(defer_count, uncounted, computation))


def _at_phases(computation: Computation) -> Plan:
    order = computation.nodes()
    users = consumers(order)
    roots = computation.results
    parts = phases(order)
    # These exist for the whole batch: the results, and what a loop that mixes examples reads.
    whole = set(roots).union(*(_batched_inputs(phase) for phase in parts if phase.batch is None))
    given = {node for node in order if _is_given(node)}
    unswept = [x for x in order if x in whole and x.batched and isinstance(x.op, Leaf)]
    checked, stages = set(computation.checks), []

    for batch, nodes in parts:
        checks = [x for x in nodes if x in checked]
        if batch is None:
            members = set(nodes)
            joined = [x for x in unswept if not members.isdisjoint(users[x])]
            stages += _copies(joined, given)
            results = [x for x in nodes if x in whole or not members.issuperset(users[x])]
            results = [x for x in results if x not in given]
            stage = _stage(None, results, checks, given | (whole - members))
        else:
            joined = [x for x in unswept if x.batch == batch]
            results = [x for x in nodes if x in whole or combines_examples(x)] + joined
            stage = _stage(batch, results, checks, given)
        if results or checks:
            stages.append(stage)
        given.update(x for x in results if batch is None or not x.batched)
        unswept = list(filterfalse(set(joined).__contains__, unswept))
    return Plan(stages + _copies(unswept, given), roots)


def _is_given(node: Node) -> bool:
    """Whether the runtime supplies the value, as a chunk cannot know its place in the batch."""
    if isinstance(node.op, Leaf):
        return not isinstance(node, Constant)
    return isinstance(node.op, BatchSizeOp | BatchIndexOp | AxisToBatchOp)


def _batched_inputs(phase: Phase) -> list[Node]:
    members = set(phase.nodes)
    return [x for node in phase.nodes for x in node.inputs if x.batched and x not in members]


def _copies(leaves: Sequence[Node], given: Collection[Node]) -> list[Stage]:
    """Sweeps that only join the chunks of feeds."""
    batches = dict.fromkeys(leaf.batch for leaf in leaves)
    return [_stage(b, [x for x in leaves if x.batch == b], [], given) for b in batches]


def _stage(
    batch: Batch | None, results: list[Node], checks: list[Node], given: Collection[Node]
) -> Stage:
    outputs = [x.inputs[0] if batch and isinstance(x.op, BatchToAxisOp) else x for x in results]
    roots = outputs + checks
    read = [*roots, *(x for node in topological(roots, given) for x in node.inputs)]
    inputs = {x: as_input(x) for x in dict.fromkeys(read) if x in given}
    computation = Computation(tuple(inputs.values()), tuple(outputs), (), tuple(checks))
    computation = computation.with_roots(rebuild(roots, replacements=inputs))
    return Stage(batch, computation, tuple(inputs), tuple(results))


def _capturing_positions(node: Node, inputs: list[Node]) -> Node:
    """A Scan whose body is handed BatchSize and BatchIndex, so that they can be fed to it."""
    if not isinstance(node.op, ScanOp):
        return with_inputs(node, inputs)
    loop = Loop.of(node, inputs)
    loop.set_body(loop.body.with_roots(rebuild(loop.body.roots, _capturing_positions)))
    positions = [x for x in loop.body.nodes() if isinstance(x.op, BatchSizeOp | BatchIndexOp)]
    if not positions:
        return with_inputs(node, inputs)
    loop.substitute({x: loop.add_capture(x) for x in positions})
    with building(node.provenance):
        return loop.build(node.name)
