"""Merges the Scans that run the same recurrence, and drops what nothing reads from each."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import Any

from graphc.ir import Batch, Node, outputs_of
from graphc.ops.batch import combines_examples
from graphc.ops.primitives import ScanOp
from graphc.ops.scan import within
from graphc.transforms.forms import filled, may_raise
from graphc.transforms.loops import Loop, Results
from graphc.transforms.lower.identity import structure
from graphc.transforms.lower.lowering import normalize
from graphc.transforms.lower.rounds import Graph, Readers
from graphc.transforms.rewriting import Rewrites

_MERGING, _PRUNING = Rewrites(), Rewrites()


def tidy_loops(graph: Graph) -> Graph:
    """The graph with its Scans merged and pruned, in bodies too."""
    return graph.rewritten(_MERGING).rewritten(_PRUNING)


@_MERGING.on(ScanOp)
def sibling_loops(node: Node, readers: Readers) -> Node | None:
    """A gradient gets what it needs of the forward pass from a sibling with more ys: run one.

    Each sibling becomes the same loop, with the ys of all, and equal nodes merge.
    """
    op: Any = node.op
    near = dict.fromkeys(min(map(readers.of, node.inputs), key=len) if op.carries else ())
    family = [x for x in near if isinstance(x.op, ScanOp) and _outside(x) == _outside(node)]
    if len(family) > 1:
        family = [x for x in family if x is node or _recurrence(x) == _recurrence(node)]
    if len(family) < 2:
        return None
    loop, starts = Loop.of(family[0]), [op.carries]
    for other in map(Loop.of, family[1:]):
        other.substitute(dict(zip(other.operands, loop.operands)))
        starts.append(op.carries + len(loop.ys))
        loop.ys += other.ys
        loop.checks += other.checks
    scan = loop.build(family[0].name)
    results, start = outputs_of(scan), dict(zip(family, starts))[node]
    own = results[: op.carries] + results[start:]
    return Results()(*own[: len(node.type.parts)], scan)


def _outside(node: Node) -> Hashable:
    op: Any = node.op
    return op.carries, op.sequences, op.length, op.reverse, *map(id, node.inputs)


def _recurrence(node: Node) -> Hashable:
    op: Any = node.op
    return structure(op.body.inputs, op.body.outputs[: op.carries])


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
