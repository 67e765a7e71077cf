"""Evaluates a lowered computation, node by node.

Every array in here has a leading batch axis, of length 1 where its node is not batched.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TypeAlias

import numpy as np

from graphc.ir import Array, Batch, Computation, Constant, DType, Node, Shape, Type, Variable
from graphc.ops.primitives import BatchBroadcastOp, BatchIndexOp, BatchSizeOp, ScanOp

Sizes: TypeAlias = Mapping[Batch, int]
Steps: TypeAlias = dict[Node, list[Node]]
"""The nodes of a computation in order, each with the values that it is the last to read."""


class Interpreter:
    """A subclass may watch each node, or carry more than arrays from one to the next."""

    def __init__(self, computation: Computation) -> None:
        self.computation = computation
        self.steps: dict[Computation, Steps] = {}
        """For the computation, and for the body of each loop in it."""
        pending = [computation]
        while pending:
            if (part := pending.pop()) not in self.steps:
                self.steps[part] = _steps(part)
                pending += [x.op.body for x in self.steps[part] if isinstance(x.op, ScanOp)]

    def evaluate(self, inputs: Sequence[Array], sizes: Sizes) -> list[Array]:
        """The outputs and then the next values, which may be views. Changes no Variable."""
        computation = self.computation
        arrays = [x if node.batched else x[None] for node, x in zip(computation.inputs, inputs)]
        with np.errstate(all="ignore"):
            values = self.roots(computation, arrays, sizes)
        return [x if node.batched else x[0, ...] for node, x in zip(computation.results, values)]

    def roots(self, computation: Computation, inputs: Sequence[Array], sizes: Sizes) -> list[Array]:
        values = dict(zip(computation.inputs, inputs))
        for node, finished in self.steps[computation].items():
            values[node] = self.apply(node, [values[operand] for operand in node.inputs], sizes)
            for operand in finished:
                del values[operand]
        return [values[root] for root in computation.roots]

    def apply(self, node: Node, operands: list[Array], sizes: Sizes) -> Array:
        """The value of one node."""
        op = node.op
        if isinstance(node, Constant | Variable):
            return node.value[None]
        if isinstance(op, BatchSizeOp):
            return np.array([sizes[op.batch]], node.dtype)
        if isinstance(op, BatchIndexOp):
            return np.arange(sizes[op.batch], dtype=node.dtype)
        if isinstance(op, BatchBroadcastOp):
            return np.broadcast_to(operands[0], _shape(node.type, sizes))
        if not isinstance(op, ScanOp):
            return op.evaluate(np, node, *operands)

        carries, sequences, captures = op.split(operands)
        ys = [self.empty(_shape(y, sizes), y.dtype) for y in node.type.parts[op.carries :]]
        for step in range(op.length)[:: -1 if op.reverse else 1]:
            xs = [sequence[:, step] for sequence in sequences]
            results = self.step(op.body, step, [*carries, *xs, *captures], sizes)
            carries = results[: op.carries]
            for stacked, y in zip(ys, results[op.carries :]):
                stacked[:, step] = y
        return (*carries, *ys)

    def step(
        self, body: Computation, number: int, inputs: list[Array], sizes: Sizes
    ) -> list[Array]:
        """One step of a loop."""
        return self.roots(body, inputs, sizes)

    def empty(self, shape: Shape, dtype: DType) -> Array:
        """Room for what a loop stacks."""
        return np.empty(shape, dtype)


def _steps(computation: Computation) -> Steps:
    order = computation.nodes()
    inputs, roots = set(computation.inputs), set(computation.roots)
    steps: Steps = {node: [] for node in order if node not in inputs}
    last_reader = {operand: node for node in order for operand in node.inputs}
    for operand, reader in last_reader.items():
        if operand not in roots:
            steps[reader].append(operand)
    return steps


def _shape(kind: Type, sizes: Sizes) -> Shape:
    return (1 if kind.batch is None else sizes[kind.batch], *kind.shape)
