"""Evaluates a lowered computation, node by node.

Every array in here has a leading batch axis, of length 1 where its node is not batched.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

import numpy as np

from graphc.ir import Array, Batch, Computation, Constant, Node, Type, Variable
from graphc.ops.primitives import BatchBroadcastOp, BatchIndexOp, BatchSizeOp, ScanOp

Sizes: TypeAlias = Mapping[Batch, int]
Watch: TypeAlias = Callable[[Node, list[Array], Array], None]
"""Is shown each node that was computed, with its operands and its result."""


class Interpreter:
    """The nodes of a computation in order, each with the values that it is the last to read."""

    def __init__(self, computation: Computation) -> None:
        self.computation = computation
        order = computation.nodes()
        inputs, roots = set(computation.inputs), set(computation.roots)
        last_reader = {operand: node for node in order for operand in node.inputs}
        self.steps: dict[Node, list[Node]] = {node: [] for node in order if node not in inputs}
        for operand, reader in last_reader.items():
            if operand not in roots:
                self.steps[reader].append(operand)
        self.bodies = {
            node: Interpreter(node.op.body) for node in order if isinstance(node.op, ScanOp)
        }

    def evaluate(
        self, inputs: Sequence[Array], sizes: Sizes, watch: Watch | None = None
    ) -> list[Array]:
        """The outputs and then the next values, which may be views. Changes no Variable."""
        computation = self.computation
        arrays = [x if node.batched else x[None] for node, x in zip(computation.inputs, inputs)]
        with np.errstate(all="ignore"):
            values = self._roots(arrays, sizes, watch)
        return [x if node.batched else x[0, ...] for node, x in zip(computation.results, values)]

    def _roots(self, inputs: Sequence[Array], sizes: Sizes, watch: Watch | None) -> list[Array]:
        values = dict(zip(self.computation.inputs, inputs))
        for node, finished in self.steps.items():
            if isinstance(node, Constant | Variable):
                values[node] = node.value[None]
                continue
            operands = [values[operand] for operand in node.inputs]
            values[node] = self.apply(node, operands, sizes, watch)
            if watch:
                watch(node, operands, values[node])
            for operand in finished:
                del values[operand]
        return [values[root] for root in self.computation.roots]

    def apply(self, node: Node, operands: list[Array], sizes: Sizes, watch: Watch | None) -> Array:
        """The value of one node that is not a leaf."""
        op = node.op
        if isinstance(op, BatchSizeOp):
            return np.array([sizes[op.batch]], node.dtype)
        if isinstance(op, BatchIndexOp):
            return np.arange(sizes[op.batch], dtype=node.dtype)
        if isinstance(op, BatchBroadcastOp):
            return np.broadcast_to(operands[0], _shape(node.type, sizes))
        if not isinstance(op, ScanOp):
            return op.evaluate(np, node, *operands)

        carries, sequences, captures = op.split(operands)
        ys = [np.empty(_shape(y, sizes), y.dtype) for y in node.type.parts[op.carries :]]
        for step in range(op.length)[:: -1 if op.reverse else 1]:
            xs = [sequence[:, step] for sequence in sequences]
            results = self.bodies[node]._roots([*carries, *xs, *captures], sizes, watch)
            carries = results[: op.carries]
            for stacked, y in zip(ys, results[op.carries :]):
                stacked[:, step] = y
        return (*carries, *ys)


def _shape(kind: Type, sizes: Sizes) -> tuple[int, ...]:
    return (1 if kind.batch is None else sizes[kind.batch], *kind.shape)
