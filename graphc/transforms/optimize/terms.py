"""A sum of products over labelled axes, and how it takes in the nodes that it reads."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from graphc.ir import Batch, Node, Type
from graphc.ops.axes import with_rank
from graphc.ops.elementwise import apply, cast
from graphc.ops.primitives import Contract, Reduce, ReshapeOp, TransposeOp
from graphc.transforms.forms import filled, function, regrouping

Labels: TypeAlias = tuple[int, ...]


class Factor(NamedTuple):
    """A node, read as if it were reshaped to the sizes of `labels`. No label has size 1."""

    node: Node
    labels: Labels


class Term:
    """The product of `factors`, summed over every label that is not in `output`.

    It is also summed over the batch `summed`, if there is one. The result has the type `type`.
    """

    def __init__(self, node: Node) -> None:
        """The term that is just `node`."""
        self.type = node.type
        self.sizes = dict(enumerate(size for size in node.shape if size != 1))
        self.output = tuple(self.sizes)
        self.factors = [Factor(node, self.output)]
        self.summed: Batch | None = None
        self.opened: list[Node] = []
        self._is_inside = [True]
        """For each factor, whether it comes from within every sum that has been opened."""

    def copy(self) -> Term:
        """The same term, to be opened separately."""
        other = Term.__new__(Term)
        vars(other).update(vars(self))
        other.sizes, other.factors = dict(self.sizes), list(self.factors)
        other.opened, other._is_inside = list(self.opened), list(self._is_inside)
        return other

    def count(self, node: Node) -> int:
        """How many of the factors are `node`."""
        return sum(factor.node is node for factor in self.factors)

    def open(self, node: Node) -> list[Term] | None:
        """Terms that add up to this one, and read the inputs of `node` in its place.

        The node is a sum, a product, a contraction, a widening cast, or a view that keeps every
        element. None means that the labels cannot express the result, or that it would be less
        accurate.
        """
        adds = function(node) in ("add", "subtract")
        is_sum, is_node = adds or _sums(node), [factor.node is node for factor in self.factors]
        # A product of two sums, multiplied out, loses the digits that cancel in both.
        if is_sum and (sum(is_node) > 1 or not self._is_inside[is_node.index(True)]):
            return None
        term = self.copy()
        term.opened.append(node)
        if is_sum:
            term._is_inside = is_node
        if getattr(node.op, "over_batch", False):
            # With no examples the term is 0, which would hide an outer factor: a mean's 1 / 0.
            if self.summed is not None or self.type.batch is not None or len(self.factors) > 1:
                return None
            term.summed = next(x.batch for x in node.inputs if x.batched)
        for position in reversed(range(len(term.factors))):
            if term.factors[position].node is not node:
                continue
            if isinstance(node.op, ReshapeOp) or function(node) == "cast":
                term.factors[position] = Factor(node.inputs[0], term.factors[position].labels)
                continue
            axes = term._axes(position)
            if axes is None:
                return None
            if adds:
                return term._distributed(position, axes)
            parts, own = term._parts(node, axes), slice(position, position + 1)
            term.factors[own] = parts
            term._is_inside[own] *= len(parts)
        return [term]

    def _axes(self, position: int) -> list[Labels] | None:
        """The labels of each axis of a factor. A label that spans several axes is split."""
        node, labels = self.factors[position]
        axes: list[Labels] = [()] * node.ndim
        for old, new in regrouping(tuple(self.sizes[label] for label in labels), node.shape):
            if len(new) == 1:
                axes[new[0]] = tuple(labels[i] for i in old)
            elif len(old) == 1:
                pieces = self._split(labels[old[0]], [node.shape[axis] for axis in new])
                for axis, piece in zip(new, pieces):
                    axes[axis] = (piece,)
            else:
                return None
        return axes

    def _split(self, label: int, sizes: Sequence[int]) -> Labels:
        pieces = _joined([self._label(size) for size in sizes])
        del self.sizes[label]

        def split(labels: Labels) -> Labels:
            return _joined([pieces if old == label else (old,) for old in labels])

        self.output = split(self.output)
        self.factors = [Factor(node, split(labels)) for node, labels in self.factors]
        return pieces

    def _label(self, size: int) -> Labels:
        """The labels, one or none, of a new axis."""
        if size == 1:
            return ()
        label = max(self.sizes, default=-1) + 1
        self.sizes[label] = size
        return (label,)

    def _parts(self, node: Node, axes: list[Labels]) -> list[Factor]:
        op, x = node.op, node.inputs[0]
        if isinstance(op, TransposeOp):
            return [Factor(x, _joined([axes[op.axes.index(axis)] for axis in range(x.ndim)]))]
        if isinstance(op, Reduce):
            kept = iter(axes)
            own = [self._label(n) if i in op.axes else next(kept) for i, n in enumerate(x.shape)]
            return [Factor(x, _joined(own))]
        if isinstance(op, Contract):
            ours = dict(zip(op.output, axes))
            for operand, labels in zip(node.inputs, op.operands):
                ours |= {i: self._label(n) for i, n in zip(labels, operand.shape) if i not in ours}
            return [
                Factor(operand, _joined([ours[label] for label in labels]))
                for operand, labels in zip(node.inputs, op.operands)
            ]
        operands = list(node.inputs)
        if function(node) == "square":
            operands.append(x)
        elif function(node) == "negative":
            operands.append(self._number(-1))
        elif function(node) == "divide":
            operands[1] = apply("divide", self._number(1), cast(operands[1], self.type.dtype))
        return [_broadcasting(operand, axes) for operand in operands]

    def _distributed(self, position: int, axes: list[Labels]) -> list[Term]:
        node = self.factors[position].node
        terms = [self, self.copy()]
        for term, operand in zip(terms, node.inputs):
            term.factors[position] = _broadcasting(operand, axes)
        if function(node) == "subtract":
            terms[1].factors.append(Factor(self._number(-1), ()))
            terms[1]._is_inside.append(False)
        return terms

    def _number(self, value: float) -> Node:
        return filled(value, Type((), self.type.dtype))


def _sums(node: Node) -> bool:
    op = node.op
    if isinstance(op, Contract):
        sizes = zip(_joined(op.operands), _joined([x.shape for x in node.inputs]))
        return op.over_batch or any(n > 1 and label not in op.output for label, n in sizes)
    return isinstance(op, Reduce)


def _broadcasting(x: Node, axes: list[Labels]) -> Factor:
    """`x` as an operand of an elementwise node whose axes have these labels."""
    sizes = with_rank(x.shape, len(axes))
    return Factor(x, _joined([labels for labels, size in zip(axes, sizes) if size != 1]))


def _joined(parts: Sequence[Labels]) -> Labels:
    return tuple(itertools.chain.from_iterable(parts))
