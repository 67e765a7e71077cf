"""Merges the Scans that run the same recurrence, and drops what nothing reads from each."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import Any

from graphc.ir import Batch, Node, building
from graphc.ops.batch import combines_examples
from graphc.ops.primitives import ScanOp
from graphc.ops.scan import within
from graphc.transforms.forms import filled, may_raise
from graphc.transforms.loops import Loop, Results
from graphc.transforms.lower.identity import structure
from graphc.transforms.lower.lowering import normalize
from graphc.transforms.lower.rounds import Graph, Readers
from graphc.transforms.rewriting import Rewrites

_PRUNING = Rewrites()


def tidy_loops(graph: Graph) -> Graph:
    """The graph with its Scans merged and pruned, in bodies too."""
    families: dict[Hashable, list[Node]] = defaultdict(list)
    for node in graph.order:
        if isinstance(op := node.op, ScanOp) and op.carries:
            recurrence = structure(op.body.inputs, op.body.outputs[: op.carries])
            key = op.sequences, op.length, op.reverse, *map(id, node.inputs), recurrence
            families[key].append(node)
    merged = (pair for family in families.values() if family[1:] for pair in _merged(family))
    return graph.replaced(dict(merged)).rewritten(_PRUNING)


def _merged(family: Sequence[Node]) -> list[tuple[Node, Node]]:
    """A gradient gets what it needs of the forward pass from a sibling with more ys: run one."""
    first = family[0]
    loop, siblings = Loop.of(first), list(map(Loop.of, family))
    for other in siblings[1:]:
        other.substitute(dict(zip(other.operands, loop.operands)))
        loop.ys += other.ys
        loop.checks += other.checks
    with building(first.provenance):
        scan = loop.build(first.name)
        lasts, stacked = loop.results(scan)
    results = (Results()(*lasts.values(), *map(stacked.__getitem__, x.ys), scan) for x in siblings)
    return list(zip(family, results))


@_PRUNING.on(ScanOp)
def least_loops(node: Node, readers: Readers) -> Node:
    """The results that are read, from the least loops that give them.

    Unless the body combines examples, each batch gets a loop of its own.
    """
    whole = Loop.of(node)
    results = [filled(0, part) for part in node.type.parts]
    if whole.length == 0:
        return Results()(*whole.carries.values(), *results[len(whole.carries) :])

    outputs: list[Any] = [x for x in readers.of(node) if x in readers.live]
    steps, carries = whole.body.outputs, list(whole.carries)
    checks = list(filter(may_raise, whole.body.nodes()))
    together = any(map(combines_examples, within(node)))
    groups: dict[Batch | None, list[int]] = defaultdict(list)
    for index in sorted(x.op.index for x in outputs):
        groups[None if together else steps[index].batch].append(index)
    for check in checks:
        groups.setdefault(None if together else check.batch, [])

    scans = []
    for batch, indices in groups.items():
        loop = whole.copy()
        loop.checks = [x for x in checks if together or x.batch == batch]
        loop.ys = [steps[i] for i in indices if i >= len(carries)]
        lasts = [carries[i] for i in indices if i < len(carries)]
        _shrink(loop, lasts)
        ys, loop.ys = loop.ys, list(dict.fromkeys(loop.ys))
        scans.append(loop.build(node.name))
        last, stacked = loop.results(scans[-1])
        for index, result in zip(indices, [last[x] for x in lasts] + [stacked[y] for y in ys]):
            results[index] = result
    return Results()(*results, *scans)


def _shrink(loop: Loop, lasts: Sequence[Node]) -> None:
    """Keeps the carries that `lasts`, the ys and the checks need, and the inputs that those do."""
    tidy = False
    while True:
        needed = loop.carries_for([*lasts, *loop.ys, *loop.checks])
        if tidy and len(needed) == len(loop.carries):
            break
        loop.carries = {carry: loop.carries[carry] for carry in needed}
        loop.set_body(tidy_loops(Graph(normalize(loop.body))).computation)
        tidy = True
    loop.drop_unread()
