"""Merges the Scans that run the same recurrence, and drops what nothing reads from each."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeAlias

from graphc.ir import (
    Batch,
    Computation,
    Node,
    Output,
    building,
    rebuild,
    redirected,
    with_inputs,
)
from graphc.ops.batch import combines_examples
from graphc.ops.primitives import ScanOp
from graphc.ops.scan import within
from graphc.transforms.forms import filled, may_raise
from graphc.transforms.loops import Loop
from graphc.transforms.lower.identity import structure

Normalizer: TypeAlias = Callable[[Computation], Computation]

Results: TypeAlias = dict[int, Node]
"""What replaces the results of a Scan, by their position."""


def tidy_loops(computation: Computation, normalize: Normalizer) -> Computation:
    """A normal computation with its Scans merged and pruned, in bodies too."""
    if not any(isinstance(node.op, ScanOp) for node in computation.nodes()):
        return computation
    return normalize(_pruned(_merged(computation, normalize), normalize))


def _merged(computation: Computation, normalize: Normalizer) -> Computation:
    """A gradient gets what it needs of the forward pass from a sibling with more ys: run one."""
    families: dict[Hashable, list[Node]] = defaultdict(list)
    for node in computation.nodes():
        if isinstance(op := node.op, ScanOp) and op.carries:
            recurrence = structure(op.body.inputs, op.body.outputs[: op.carries])
            key = op.sequences, op.length, op.reverse, *map(id, node.inputs), recurrence
            families[key].append(node)

    common: dict[Node, ScanOp] = {}
    positions: dict[Node, list[int]] = {}
    for first, *others in families.values():
        if not others:
            continue
        loop = Loop.of(first)
        positions[first] = list(range(len(first.type.parts)))
        for node in others:
            other = Loop.of(node)
            other.substitute(dict(zip(other.operands, loop.operands)))
            carries, start = len(loop.carries), len(loop.carries) + len(loop.ys)
            positions[node] = [*range(carries), *range(start, start + len(other.ys))]
            loop.ys += other.ys
            loop.checks += other.checks
        loop.set_body(normalize(loop.body))
        common.update(dict.fromkeys((first, *others), loop.op))
    if not common:
        return computation

    built: dict[ScanOp, Node] = {}

    def merge(node: Node, inputs: list[Node]) -> Node:
        with building(node.provenance):
            if node in common:
                if common[node] not in built:
                    built[common[node]] = common[node](*inputs, name=node.name)
                return built[common[node]]
            if isinstance(node.op, Output) and node.inputs[0] in common:
                return Output(positions[node.inputs[0]][node.op.index])(*inputs, name=node.name)
        return with_inputs(node, inputs)

    return computation.with_roots(rebuild(computation.roots, merge))


def _pruned(computation: Computation, normalize: Normalizer) -> Computation:
    """Goes from the results to the leaves, since a smaller Scan reads less of those before it."""
    order = computation.nodes()
    values = computation.results
    checks = [node for node in order if may_raise(node)]
    live = {*values, *checks}
    read: dict[Node, list[Node]] = defaultdict(list)
    replacements: dict[Node, Node] = {}
    for node in reversed(order):
        if node not in live:
            continue
        if not isinstance(node.op, ScanOp):
            live.update(node.inputs)
            if isinstance(node.op, Output):
                read[node.inputs[0]].append(node)
            continue
        outputs: list[Any] = read[node]
        with building(node.provenance):
            results, scans = _reduced(node, {x.op.index for x in outputs}, normalize)
        replacements.update({x: results[x.op.index] for x in outputs})
        checks += filter(may_raise, scans)
        inputs = set(node.inputs)
        live.update(inputs & {*results.values(), *(x for scan in scans for x in scan.inputs)})
    checks = [node for node in checks if node not in read]
    return computation.with_roots(redirected(values + checks, replacements))


def _reduced(node: Node, read: set[int], normalize: Normalizer) -> tuple[Results, list[Node]]:
    """The results that are read, from the least loops that give them; and those loops.

    Unless the body combines examples, each batch gets a loop of its own.
    """
    whole = Loop.of(node)
    if whole.length == 0:
        initial = list(whole.carries.values())
        parts = node.type.parts
        return {i: initial[i] if i < len(initial) else filled(0, parts[i]) for i in read}, []

    steps = whole.body.outputs
    checks = [x for x in whole.body.nodes() if may_raise(x)]
    together = any(map(combines_examples, within(node)))
    groups: dict[Batch | None, list[int]] = defaultdict(list)
    for index in sorted(read):
        groups[None if together else steps[index].batch].append(index)
    for check in checks:
        groups.setdefault(None if together else check.batch, [])

    results: Results = {}
    scans = []
    for batch, indices in groups.items():
        loop = whole.copy()
        loop.checks = [x for x in checks if together or x.batch == batch]
        lasts = {i: carry for i, carry in enumerate(whole.carries) if i in indices}
        ys = [i for i in indices if i not in lasts]
        loop.ys = [steps[i] for i in ys]
        _shrink(loop, list(lasts.values()), normalize)
        stacked = list(loop.ys)
        loop.ys = list(dict.fromkeys(stacked))
        scans.append(loop.build(node.name))
        position = {carry: i for i, carry in enumerate(loop.carries)}
        results |= {i: Output(position[carry])(scans[-1]) for i, carry in lasts.items()}
        position = {y: i for i, y in enumerate(loop.ys, len(loop.carries))}
        results |= {i: Output(position[y])(scans[-1]) for i, y in zip(ys, stacked)}
    return results, scans


def _shrink(loop: Loop, lasts: Sequence[Node], normalize: Normalizer) -> None:
    """Keeps the carries that `lasts`, the ys and the checks need, and the inputs that those do."""
    tidy = False
    while True:
        needed = loop.carries_for([*lasts, *loop.ys, *loop.checks])
        if tidy and len(needed) == len(loop.carries):
            break
        loop.carries = {carry: loop.carries[carry] for carry in needed}
        loop.set_body(tidy_loops(normalize(loop.body), normalize))
        tidy = True
    loop.drop_unread()
