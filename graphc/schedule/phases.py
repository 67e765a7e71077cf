"""Splits a lowered graph at its batch reductions.

A sweep takes examples through its nodes independently, so any part of the batch can go first. That
one fact serves tiles, threads, chunks and clusters alike.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from graphc.ir import Batch, Leaf, Node, Output, consumers
from graphc.ops.batch import combines_examples
from graphc.ops.primitives import ScanOp


class Phase(NamedTuple):
    """A sweep over `batch`, with the reductions that end it; or, for None, the work in between.

    A Scan that mixes examples needs its whole batch at each step, and so lies between sweeps.
    """

    batch: Batch | None
    nodes: list[Node]


def phases(nodes: Sequence[Node]) -> list[Phase]:
    """The phases of `nodes`, which are in topological order. Leaves are in none."""
    inner = [node for node in nodes if not isinstance(node.op, Leaf)]
    users = consumers(nodes)
    sweeps: dict[Node, Batch | None] = {}
    for node in inner:
        is_part = isinstance(node.op, Output)
        sweeps[node] = sweeps[node.inputs[0]] if is_part else _sweep_of(node, users[node])
    stages = _latest(inner, users, sweeps, _earliest(inner, sweeps))
    groups: dict[tuple[int, Batch | None], list[Node]] = {}
    for node in inner:
        groups.setdefault((stages[node], sweeps[node]), []).append(node)
    return [Phase(key[1], groups[key]) for key in sorted(groups, key=lambda key: key[0])]


def _sweep_of(node: Node, users: Sequence[Node]) -> Batch | None:
    if isinstance(node.op, ScanOp):
        batch = next((user.batch for user in users if user.batched), None)
        is_apart = all(user.batch == batch for user in users) and _keeps_to(node, batch)
        return batch if is_apart else None
    return node.batch or next((x.batch for x in node.inputs if x.batched), None)


def _keeps_to(scan: Node, batch: Batch | None) -> bool:
    """Whether every step treats the examples of `batch` apart, and sees no other batch."""
    assert isinstance(scan.op, ScanOp)
    body = phases(scan.op.body.nodes())
    return all(x.batch in (None, batch) for x in scan.inputs) and not any(
        phase.batch not in (None, batch) or _mixes(node, phase)
        for phase in body
        for node in phase.nodes
    )


def _mixes(node: Node, phase: Phase) -> bool:
    if phase.batch is not None:
        return combines_examples(node)
    if isinstance(node.op, ScanOp):
        return any(x.batched for x in (*node.inputs, *node.op.body.nodes()))
    return False


def _earliest(nodes: Sequence[Node], sweeps: dict[Node, Batch | None]) -> dict[Node, int]:
    """Sweeps have odd numbers, and the work between them even ones."""
    stages: dict[Node, int] = {}
    for node in nodes:
        stage = 0
        for x in node.inputs:
            if x in stages:
                is_total = sweeps[x] is not None and combines_examples(x)
                stage = max(stage, stages[x] + is_total)
        stages[node] = stage + (stage % 2 != (sweeps[node] is not None))
    return stages


def _latest(
    nodes: Sequence[Node],
    users: dict[Node, list[Node]],
    sweeps: dict[Node, Batch | None],
    stages: dict[Node, int],
) -> dict[Node, int]:
    """Delays all but the reductions until they are needed, so that little is kept in between."""
    last = max(stages.values(), default=0)
    last += last % 2
    for node in reversed(nodes):
        is_swept = sweeps[node] is not None
        if isinstance(node.op, Output) or (is_swept and combines_examples(node)):
            continue
        readers = users[node]
        if node.type.parts:  # Its results stay beside it.
            readers = [reader for part in readers for reader in users[part]]
        needed = min((stages[x] for x in readers), default=stages[node] if is_swept else last)
        stages[node] = max(stages[node], needed - (needed % 2 != is_swept))
        if node.type.parts:
            stages.update(dict.fromkeys(users[node], stages[node]))
    return stages
