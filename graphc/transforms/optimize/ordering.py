"""The cheapest way to compute a term two factors at a time, and the nodes that do it.

The cost model counts multiply-adds, and `TRAFFIC` for each element that is read or written.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable
from typing import TypeAlias

import numpy as np

from graphc.ir import Constant, Node, Type
from graphc.ops.elementwise import apply, cast, widened
from graphc.ops.primitives import BatchSizeOp, Contract, Reduce, ReshapeOp, View
from graphc.ops.reshape import reshape
from graphc.ops.views import transpose
from graphc.transforms.forms import expanded, filled, unexpanded
from graphc.transforms.optimize.terms import Factor, Labels, Term

NOMINAL_BATCH = 256
"""One program serves every batch size, so its choices are made for a typical one."""

TRAFFIC = 8
"""A core does about so many multiply-adds of a matrix product while it moves one element."""

_SEARCHED = 7
"""Up to so many factors, every order is tried."""

_PAIRED = 32
"""Up to so many, every pair is tried at each step. That is cubic: 300 would take half a minute."""

_BATCH = -1
"""The label of the batch axis."""

Group: TypeAlias = int
"""Some of a term's factors, one bit for each."""


def weight(node: Node) -> int:
    """The number of elements, over a nominal batch."""
    return node.size * (NOMINAL_BATCH if node.batched else 1)


def node_cost(node: Node) -> int:
    """What it costs to compute the node from its inputs."""
    if isinstance(node.op, View | ReshapeOp):
        return 0
    if isinstance(node.op, Contract):
        return Order(*Term(node).open(node) or ()).cost
    return TRAFFIC * sum(map(weight, (node, *node.inputs)))


class Order:
    """A binary tree over the factors of a term."""

    def __init__(self, term: Term) -> None:
        self._term = term
        self._sizes = term.sizes | {_BATCH: NOMINAL_BATCH}
        self._labels = [
            frozenset((*labels, _BATCH) if node.batched else labels)
            for node, labels in term.factors
        ]
        self._wanted = frozenset(term.output if term.summed else (*term.output, _BATCH))
        self._kept: dict[Group, frozenset[int]] = {}
        self._halves: dict[Group, tuple[Group, Group]] = {}
        self._costs = {1 << i: self._leaf_cost(i) for i in range(len(term.factors))}
        self._whole = sum(self._costs)
        if len(term.factors) <= _SEARCHED:
            self._search()
        else:
            self._pair_greedily()
        self.cost = self._costs[self._whole]

    @property
    def overhead(self) -> int:
        """The cost of the unbatched products in a batched term, which few examples cannot repay."""
        if not any(_BATCH in labels for labels in self._labels):
            return 0
        total, pending = 0, [self._whole]
        while pending:
            if halves := self._halves.get(pending.pop()):
                pending += halves
                if not any(_BATCH in self._keeps(half) for half in halves):
                    total += self._pair_cost(*halves)
        return total

    def _search(self) -> None:
        for group in range(3, self._whole + 1):
            part = (group - 1) & group
            while part > group - part:
                self._consider(group - part, part)
                part = (part - 1) & group

    def _pair_greedily(self) -> None:
        groups = list(self._costs)
        while len(groups) > 1:
            pairs: Iterable[tuple[Group, Group]] = itertools.combinations(groups, 2)
            if len(groups) > _PAIRED:
                smallest = min(groups, key=lambda group: self._size(self._keeps(group)))
                pairs = ((smallest, group) for group in groups if group != smallest)
            a, b = min(pairs, key=lambda pair: self._pair_cost(*pair))
            self._consider(a, b)
            groups = [group for group in groups if group not in (a, b)] + [a | b]

    def _consider(self, a: Group, b: Group) -> None:
        cost = self._costs[a] + self._costs[b] + self._pair_cost(a, b)
        if cost < self._costs.get(a | b, math.inf):
            self._costs[a | b], self._halves[a | b] = cost, (a, b)

    def _leaf_cost(self, position: int) -> int:
        labels, kept = self._labels[position], self._keeps(1 << position)
        return 0 if labels == kept else TRAFFIC * (self._size(labels) + self._size(kept))

    def _pair_cost(self, a: Group, b: Group) -> int:
        left, right, result = self._keeps(a), self._keeps(b), self._keeps(a | b)
        return self._size(left | right) + TRAFFIC * sum(map(self._size, (left, right, result)))

    def _keeps(self, group: Group) -> frozenset[int]:
        """The labels of a group's product: those that the other factors or the output have."""
        if group not in self._kept:
            inside: set[int] = set()
            outside = set(self._wanted)
            for position, labels in enumerate(self._labels):
                (inside if group >> position & 1 else outside).update(labels)
            self._kept[group] = frozenset(inside & outside)
        return self._kept[group]

    def _size(self, labels: frozenset[int]) -> int:
        return math.prod(map(self._sizes.__getitem__, labels))

    def build(self) -> Node:
        """The term's value, from contractions of two operands, products and sums."""
        term = self._term
        present = frozenset().union(*self._labels)
        result = self._arranged(self._product(self._whole), term.output)
        scalar = Type((), result.dtype)
        # A sum over an axis that no factor has adds equal values.
        repeats = self._size(frozenset(term.sizes) - present - self._wanted)
        if repeats != 1:
            result = apply("multiply", result, filled(repeats, scalar))
        if term.summed is not None and not self._is_zero_without_examples():
            n = BatchSizeOp(term.summed)()
            if _BATCH not in present:
                result = apply("multiply", result, cast(n, result.dtype))
            # A factor that has left the sum may be infinite, as 1 / n is, when there is no example.
            some = apply("greater", n, filled(0, Type((), n.dtype)))
            result = apply("where", some, result, filled(0, scalar))
        whole = term.type.with_shape(term.sizes[label] for label in term.output)
        return reshape(expanded(cast(result, whole.dtype), whole), term.type.shape)

    def _is_zero_without_examples(self) -> bool:
        if self._whole in self._halves and _BATCH in self._keeps(self._halves[self._whole][0]):
            return True
        shared = [unexpanded(node) for node, _ in self._term.factors if not node.batched]
        finite = (isinstance(x, Constant) and np.isfinite(x.value).all() for x in shared)
        return len(shared) < len(self._labels) and all(finite)

    def _product(self, group: Group) -> Factor:
        kept = self._keeps(group)
        if group not in self._halves:
            node, labels = self._term.factors[group.bit_length() - 1]
            node = reshape(node, (self._sizes[label] for label in labels))
            node = cast(node, self._term.type.dtype)
            return _summed(Factor(widened(node), labels), kept)

        left, right = map(self._product, self._halves[group])
        longer, shorter = sorted((left.labels, right.labels), key=len, reverse=True)
        labels = tuple(dict.fromkeys(longer + shorter))
        if group == self._whole:
            labels = tuple(x for x in dict.fromkeys(self._term.output + labels) if x in labels)
        a, b = map(self._keeps, self._halves[group])
        # A plain product, or a dot product, fuses with its neighbours; a contraction does not.
        if a | b == kept or a == b or left.node.dtype.kind != "f":
            labels = left.labels if a == b else labels
            name = "bitwise_and" if left.node.dtype.kind == "b" else "multiply"
            product = apply(name, self._arranged(left, labels), self._arranged(right, labels))
            return _summed(Factor(product, labels), kept)
        output = tuple(label for label in labels if label in kept)
        number = list(dict.fromkeys(left.labels + right.labels)).index
        first, second, third = (tuple(map(number, x)) for x in (left.labels, right.labels, output))
        op = Contract((first, second), third, _BATCH in a and _BATCH not in kept)
        return Factor(op(left.node, right.node), output)

    def _arranged(self, factor: Factor, labels: Labels) -> Node:
        """A factor with its axes in the order of `labels`, ready to broadcast against them."""
        node, own = factor
        node = transpose(node, (own.index(label) for label in labels if label in own))
        needed = itertools.dropwhile(lambda label: label not in own, labels)
        return reshape(node, (self._sizes[label] if label in own else 1 for label in needed))


def _summed(factor: Factor, kept: frozenset[int]) -> Factor:
    node, labels = factor
    axes = tuple(axis for axis, label in enumerate(labels) if label not in kept)
    over_batch = node.batched and _BATCH not in kept
    if axes or over_batch:
        node = Reduce("max" if node.dtype.kind == "b" else "sum", axes, over_batch)(node)
    return Factor(node, tuple(label for label in labels if label in kept))
