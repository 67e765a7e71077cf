"""Along which axes a graph's operations can be cut, and which of those axes are the same one."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeAlias

from graphc.ir import Node
from graphc.ops import primitives as ops
from graphc.ops.views import affine
from graphc.schedule.prepare import labels_of
from graphc.transforms.forms import regrouping

_ALIGNED = ops.Elementwise | ops.CheckIndex | ops.GatherOp | ops.ScatterOp | ops.ConcatenateOp

_Labels: TypeAlias = Sequence[int | None]


class Cut(NamedTuple):
    """An axis along which an operation's work can be divided.

    It has this number in each of the `inputs` and in the `output`. An input without it is read
    whole for each piece, and an output without it is the pieces' total.
    """

    inputs: tuple[int | None, ...]
    output: int | None


class NodeAxis(NamedTuple):
    """One axis of one node."""

    node: Node
    number: int

    @property
    def size(self) -> int:
        """Its length."""
        return self.node.shape[self.number]


class Axes:
    """The cuts of each node. Axes that meet in a cut are of one family."""

    def __init__(self, nodes: Sequence[Node]) -> None:
        self.cuts = {node: list(_cuts(node)) for node in nodes}
        self._parents: dict[NodeAxis, NodeAxis] = {}
        for node, cuts in self.cuts.items():
            for cut in cuts:
                first, *others = map(self._root, members(node, cut))
                self._parents.update((other, first) for other in others if other != first)

    def family(self, node: Node, cut: Cut) -> NodeAxis:
        """The axis that stands for all those that meet this cut's."""
        return self._root(members(node, cut)[0])

    def _root(self, axis: NodeAxis) -> NodeAxis:
        path = []
        while axis in self._parents:
            path.append(axis)
            axis = self._parents[axis]
        self._parents.update(dict.fromkeys(path, axis))
        return axis


def members(node: Node, cut: Cut) -> list[NodeAxis]:
    """The axes that meet in a cut."""
    pairs = zip((*node.inputs, node), (*cut.inputs, cut.output))
    return [NodeAxis(x, number) for x, number in pairs if number is not None]


def _cuts(node: Node) -> Iterator[Cut]:
    """Those that divide some input, in the order of the output's axes."""
    operands, output = _labels(node)
    *inputs, own = (
        {label: axis for axis, label in enumerate(labels) if x.shape[axis] > 1}
        for labels, x in zip((*operands, output), (*node.inputs, node))
    )
    for label in dict.fromkeys(label for axes in (own, *inputs) for label in axes):
        if label is not None and any(label in axes for axes in inputs):
            yield Cut(tuple(axes.get(label) for axes in inputs), own.get(label))


def _labels(node: Node) -> tuple[Sequence[_Labels], _Labels]:
    """As an einsum's, with None for an axis that the operation needs all of."""
    op, inputs = node.op, node.inputs
    own: list[int | None] = list(range(node.ndim))
    if isinstance(op, ops.Contract | ops.Reduce):
        return labels_of(node)
    if isinstance(op, ops.View):
        return [_shown(node, op)], own
    if isinstance(op, ops.ReshapeOp):
        groups = regrouping(inputs[0].shape, node.shape) if node.size else []
        kept = {old[0]: new[0] for old, new in groups if len(old) == len(new) == 1}
        return [[kept.get(axis) for axis in range(inputs[0].ndim)]], own
    if not isinstance(op, _ALIGNED):
        return [()] * len(inputs), ()
    operands = [own[node.ndim - x.ndim :] for x in inputs]
    if isinstance(op, ops.GatherOp):
        operands[0][op.axis] = None
    elif isinstance(op, ops.ConcatenateOp | ops.ScatterOp):
        for labels in operands:
            labels[op.axis] = None
    return operands, own


def _shown(view: Node, op: ops.View) -> _Labels:
    """For each axis of a view's input, the axis of the view that is all of it and nothing else."""
    (x,) = view.inputs
    rules = op.coordinates(x)
    uses = [sum(factors[axis] != 0 for _, factors in rules) for axis in range(view.ndim)]
    plain = {(affine(view.ndim, {a: 1}), n): a for a, n in enumerate(view.shape) if uses[a] == 1}
    return [plain.get(key) for key in zip(rules, x.shape)]
