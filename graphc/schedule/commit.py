"""Writes Variables last, and in place where nothing still needs their old values."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence

from graphc.ir import Computation, Node, Variable
from graphc.ops.primitives import Elementwise, ScatterOp
from graphc.schedule.draft import Draft
from graphc.schedule.kernel import Store
from graphc.schedule.plan import Buffer, Commit, Reference, Step, walk
from graphc.schedule.uses import read_by, written_by

# More work than this, in a product's steps, may take long enough for a user to interrupt it.
_LONG_WORK = 1 << 32
_STEPS_PER_POINT = 8  # Of any other kernel.


def sparse_updates(computation: Computation) -> dict[Variable, Node]:
    """The scatter of each update that only adds one to its Variable, and so touches few rows."""
    uses = Counter(x for node in computation.nodes() for x in node.inputs)
    uses.update(computation.roots)
    found = {}
    for variable, value in computation.updates:
        if isinstance(value.op, Elementwise) and value.op.function == "add" and uses[value] == 1:
            for table, scatter in (value.inputs, value.inputs[::-1]):
                is_own = table is variable and scatter.shape == variable.shape and variable.size
                if is_own and isinstance(scatter.op, ScatterOp) and uses[scatter] == 1:
                    found[variable] = scatter
    return found


def commit(steps: list[Step], updates: Sequence[tuple[Node, Buffer, Buffer]]) -> None:
    """Adds the Commit, and the writes of each Variable's buffer from that of its next value."""
    last_read: dict[Buffer, int] = {}
    writers: dict[Buffer, list[int]] = {}
    for number, top in enumerate(steps):
        for step in walk([top]):
            last_read.update(dict.fromkeys(read_by(step), number))
            for buffer in written_by(step):
                writers.setdefault(buffer, []).append(number)
    safe, first, copies = _last_stretch(steps), len(steps), []
    for node, variable, value in updates:
        when = writers.get(value, [])
        is_free = len(when) == 1 and when[0] >= max(safe, last_read.get(variable, 0))
        if is_free and _overwrite(steps[when[0]], variable, value):
            first = min(first, when[0])
        elif node.size:
            copies.append(_copy(node, variable, value))
    steps.insert(first, Commit())
    steps += copies


def _last_stretch(steps: Sequence[Step]) -> int:
    """The first of the last steps, which cannot fail, and together are too brief to interrupt."""
    work = 0
    for number, step in reversed(list(enumerate(steps))):
        if not isinstance(step, Draft) or any(store.mode == "fault" for store in step.stores):
            return number + 1
        points = math.prod(axis.size for axis in step.axes.values())
        work += points * (1 if step.is_product else _STEPS_PER_POINT)
        if work > _LONG_WORK:
            return number + 1
    return 0


def _overwrite(draft: Step, variable: Buffer, value: Buffer) -> bool:
    """Makes `value` another name for `variable`, if the kernel reads only what it then writes."""
    assert isinstance(draft, Draft)
    ((number, target),) = ((n, x) for n, x in enumerate(draft.written()) if x.buffer is value)
    if any(x.buffer is variable and x.at != target.at for x in draft.loaded()):
        return False
    draft.stores[number] = draft.stores[number]._replace(mode="update")
    value.role, value.node = "variable", variable.node
    return True


def _copy(node: Node, variable: Buffer, value: Buffer) -> Draft:
    draft = Draft(node, is_batched=False)
    at = draft.span(node.shape)
    term = draft.term("load", node.dtype, operand=draft.operand(Reference(value, at)))
    draft.stores.append(Store("set", draft.operand(Reference(variable, at)), term))
    return draft
