"""Rewrites of whole sums. They reorder additions, and may change the sign of a zero."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

from graphc.ir import Node, joint_batch
from graphc.ops.axes import replaced
from graphc.ops.elementwise import apply
from graphc.ops.primitives import ConcatenateOp, Contract, PadOp, ScatterOp, WindowOp
from graphc.ops.views import broadcast_to, pad
from graphc.transforms.forms import function
from graphc.transforms.lower.rounds import Readers
from graphc.transforms.rewriting import Rewrites

SUMS = Rewrites()

_LINEAR = (PadOp, Contract, ScatterOp)


class Addend(NamedTuple):
    """A node in a sum."""

    node: Node
    negated: bool = False

    def signed(self) -> Node:
        """Its contribution."""
        return apply("negative", self.node) if self.negated else self.node


def addends(node: Node, readers: Readers) -> list[Addend]:
    """What `node` adds up, through partial sums that nothing else reads."""
    found = []
    pending = [Addend(node)]
    while pending:
        x, negated = pending.pop()
        name = function(x)
        if x is not node and not (x.type == node.type and readers.once(x)):
            name = None
        if name in ("add", "subtract"):
            pending.append(Addend(x.inputs[1], negated != (name == "subtract")))
            pending.append(Addend(x.inputs[0], negated))
        elif name == "negative":
            pending.append(Addend(x.inputs[0], not negated))
        else:
            found.append(Addend(x, negated))
    return found


def total(parts: list[Node]) -> Node:
    """The sum of some nodes."""
    return functools.reduce(functools.partial(apply, "add"), parts)


@SUMS.on("add", "subtract", reading=[*_LINEAR, "add", "subtract", "negative"])
def like_terms(node: Node, readers: Readers) -> Node | None:
    """Addends that end in the same linear operation share it."""
    if node.dtype.kind != "f" or is_partial_sum(node, readers):
        return None
    parts = addends(node, readers)
    if sum(isinstance(x.op, _LINEAR) for x, _ in parts) < 2:
        return None
    for rule in (_common_operation, _adjacent_pads, _scatters):
        fewer = rule(parts, readers)
        if len(fewer) < len(parts):
            return total([part.signed() for part in fewer])
    return None


def is_partial_sum(node: Node, readers: Readers) -> bool:
    """Whether the node's addends are among those of a longer sum."""
    while readers.once(node) and readers.of(node) and readers.of(node)[0].type == node.type:
        (node,) = readers.of(node)
        if function(node) != "negative":
            return function(node) in ("add", "subtract")
    return False


def grouped(
    parts: list[Addend],
    key: Callable[[Node], Hashable | None],
    merge: Callable[[list[Addend]], list[Addend]],
) -> list[Addend]:
    """The parts, with those that have the same key merged."""
    groups: dict[Hashable, list[Addend]] = defaultdict(list)
    for position, part in enumerate(parts):
        found = key(part.node)
        groups[position if found is None else (found,)].append(part)
    return [part for group in groups.values() for part in (merge(group) if group[1:] else group)]


def _operand(part: Addend, position: int = 0) -> Node:
    """An input of an addend that is linear in it, with the addend's sign."""
    return Addend(part.node.inputs[position], part.negated).signed()


def _padded_axis(node: Node) -> int | None:
    """The one axis along which the node adds zeros."""
    if not isinstance(node.op, PadOp) or node.op.value != 0:
        return None
    axes = [axis for axis, widths in enumerate(node.op.widths) if any(widths)]
    return axes[0] if len(axes) == 1 else None


def _common_operation(parts: list[Addend], readers: Readers) -> list[Addend]:
    """`pad(a) + pad(b)` is `pad(a + b)`, and `a @ w + b @ w` is `(a + b) @ w`."""

    def key(own: int, node: Node) -> Hashable:
        if isinstance(node.op, PadOp) and node.op.value == 0 and not own:
            return node.op, node.shape
        if not isinstance(node.op, Contract) or len(node.inputs) != 2 or not readers.once(node):
            return None
        if isinstance(node.inputs[own].op, WindowOp):  # A sum of windows would be built.
            return None
        return node.op, id(node.inputs[1 - own]), node.inputs[own].type

    def merge(own: int, group: list[Addend]) -> list[Addend]:
        inputs = list(group[0].node.inputs)
        inputs[own] = total([_operand(part, own) for part in group])
        return [Addend(group[0].node.op(*inputs))]

    for own in 0, 1:
        parts = grouped(parts, functools.partial(key, own), functools.partial(merge, own))
    return parts


def _adjacent_pads(parts: list[Addend], readers: Readers) -> list[Addend]:
    """Pieces that lie side by side, as the gradients of slices do, are joined and not added."""

    def key(node: Node) -> Hashable:
        axis = _padded_axis(node)
        return None if axis is None else (axis, node.shape)

    def merge(group: list[Addend]) -> list[Addend]:
        axis = _padded_axis(group[0].node) or 0
        size = group[0].node.shape[axis]

        def widths(part: Addend) -> tuple[int, int]:
            assert isinstance(part.node.op, PadOp)
            return part.node.op.widths[axis]

        runs: list[list[Addend]] = []
        ending_at: dict[int, list[Addend]] = {}
        for part in sorted(group, key=widths):
            before, after = widths(part)
            run = ending_at.pop(before, [])
            if not run:
                runs.append(run)
            run.append(part)
            ending_at[size - after] = run
        joined = (ConcatenateOp(axis)(*map(_operand, run)) for run in runs)
        return [
            Addend(pad(x, {axis: (widths(run[0])[0], widths(run[-1])[1])}))
            for x, run in zip(joined, runs)
        ]

    return grouped(parts, key, merge)


def _scatters(parts: list[Addend], readers: Readers) -> list[Addend]:
    """A table that is read in several places gets one list of rows as its gradient."""

    def key(node: Node) -> Hashable:
        if not isinstance(op := node.op, ScatterOp) or not readers.once(node):
            return None
        return op, joint_batch(*node.inputs), *(replaced(x.shape, op.axis) for x in node.inputs)

    def merge(group: list[Addend]) -> list[Addend]:
        op: Any = group[0].node.op
        join = ConcatenateOp(op.axis)
        indices = [
            broadcast_to(at, replaced(at.shape, op.axis, values.shape[op.axis]))
            for at, values in (part.node.inputs for part in group)
        ]
        return [Addend(op(join(*indices), join(*(_operand(part, 1) for part in group))))]

    return grouped(parts, key, merge)
