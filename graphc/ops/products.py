"""Products that sum over axes. All are one primitive, the contraction."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from graphc.errors import BatchError, DTypeError, ShapeError
from graphc.ir import Array, Node, NodeLike, Op, Type, as_node, joint_batch, label, promote
from graphc.ir.record import record
from graphc.ops.axes import broadcast, listed
from graphc.ops.batch import batched_like
from graphc.ops.contracting import Labels, einsum
from graphc.ops.elementwise import cast
from graphc.ops.reshape import flat, reshape
from graphc.ops.shape import SwapAxes
from graphc.ops.views import broadcast_to

__all__ = ["Matmul", "Outer"]


@record
class Contract(Op):
    """An einsum over integer labels. A label has one size, and an operand has it at most once."""

    operands: tuple[Labels, ...]
    output: Labels
    over_batch: bool = False

    @property
    def name(self) -> str:
        return "Einsum"

    @property
    def _unused_label(self) -> int:
        return 1 + max((index for labels in self.operands for index in labels), default=0)

    def infer(self, *inputs: Node) -> Type:
        sizes: dict[int, int] = {}
        for x, labels in zip(inputs, self.operands, strict=True):
            found = tuple(map(sizes.setdefault, labels, x.shape))
            if found != x.shape or not len(set(labels)) == len(labels) == x.ndim:
                raise ShapeError(f"{self} cannot give {listed(inputs)} the labels {self.operands}")
            if x.dtype != inputs[0].dtype:
                raise DTypeError(f"{self} needs one dtype, but got {inputs[0].dtype} and {x.dtype}")
        batch = joint_batch(*inputs)
        if self.over_batch and batch is None:
            raise BatchError(f"{self} over the batch got only the unbatched {listed(inputs)}")
        shape = tuple(sizes[index] for index in self.output)
        return Type(shape, inputs[0].dtype, None if self.over_batch else batch)

    def evaluate(self, xp: Any, node: Node, *arrays: Array) -> Array:
        batch = (self._unused_label,)
        terms = [batch * x.batched + labels for labels, x in zip(self.operands, node.inputs)]
        dtype = node.dtype
        if dtype.kind == "f":  # A sum over the batch may be very long.
            dtype = np.promote_types(dtype, np.float64 if self.over_batch else np.float32)
        operands = [
            (array if x.batched else array[0]).astype(dtype, copy=False)
            for array, x in zip(arrays, node.inputs)
        ]
        result = einsum(xp, list(zip(operands, terms)), batch * node.batched + self.output)
        return (result if node.batched else result[None]).astype(node.dtype, copy=False)

    def vjp(self, grad: Node, node: Node, wanted: Sequence[int]) -> list[Node]:
        if self.over_batch:
            grad = batched_like(grad, next(x for x in node.inputs if x.batched))
        return [self.adjoint(grad, node.inputs, position) for position in wanted]

    def adjoint(self, grad: Node, inputs: Sequence[Node], position: int) -> Node:
        """The gradient of one input: the same contraction, with it and the output exchanged."""
        own, shape = self.operands[position], inputs[position].shape
        operands = (*self.operands[:position], self.output, *self.operands[position + 1 :])
        shared = tuple(index for index in own if any(index in labels for labels in operands))
        result = contract(operands, shared, *inputs[:position], grad, *inputs[position + 1 :])
        kept = (size if index in shared else 1 for index, size in zip(own, shape))
        return broadcast_to(reshape(result, kept), shape)

    def vectorize(self, node: Node, inputs: Sequence[Node], mapped: Sequence[bool]) -> Node:
        new = self._unused_label
        operands = tuple((new,) * has + labels for labels, has in zip(self.operands, mapped))
        return Contract(operands, (new, *self.output), self.over_batch)(*inputs)


def contract(
    operands: Sequence[Labels], output: Labels, *inputs: Node, name: str | None = None
) -> Node:
    """A contraction in the inputs' common dtype."""
    dtype = promote(*inputs)
    return Contract(tuple(operands), output)(*(cast(x, dtype) for x in inputs), name=name)


@record
class MatmulOp(Op):
    """NumPy's `a @ b`."""

    def infer(self, a: Node, b: Node) -> Type:
        if not a.shape or not b.shape:
            raise ShapeError(f"Matmul cannot take a scalar, but got {listed((a, b))}. Use *")
        if a.shape[-1] != b.shape[-2:][0]:
            which = "first" if b.ndim <= 2 else "second to last"
            raise ShapeError(
                f"Matmul needs the last axis of {label(a)} to match the {which} axis of {label(b)}"
            )
        stack = broadcast(a.shape[:-2], b.shape[:-2])
        if stack is None:
            raise ShapeError(f"Matmul cannot broadcast the stacks of {listed((a, b))}")
        shape = (*stack, *a.shape[-2:-1], *b.shape[1:][-1:])
        return Type(shape, promote(a, b), joint_batch(a, b))

    def _contraction(self, a: Node, b: Node) -> tuple[Contract, list[Node]]:
        """The contraction and its inputs, which lack the stack axes that broadcast."""
        stack = broadcast(a.shape[:-2], b.shape[:-2]) or ()
        row, inner, column = range(len(stack), len(stack) + 3)
        rows, columns = (row,) * (a.ndim > 1), (column,) * (b.ndim > 1)
        operands, inputs = [], []
        for x, last in (a, (*rows, inner)), (b, (inner, *columns)):
            own = enumerate(x.shape[:-2], len(stack) - len(x.shape[:-2]))
            kept = [axis for axis, size in own if size == stack[axis]]
            operands.append((*kept, *last))
            inputs.append(reshape(x, (*(stack[axis] for axis in kept), *x.shape[-2:])))
        return Contract(tuple(operands), (*range(len(stack)), *rows, *columns)), inputs

    def decompose(self, a: Node, b: Node) -> Node:
        op, inputs = self._contraction(a, b)
        return contract(op.operands, op.output, *inputs)

    def vjp(self, grad: Node, node: Node, wanted: Sequence[int]) -> list[Node]:
        a, b = node.inputs
        if a.shape[:-2] != b.shape[:-2]:
            op, inputs = self._contraction(a, b)
            return [reshape(op.adjoint(grad, inputs, i), node.inputs[i].shape) for i in wanted]
        return [self._by_right(grad, a, b) if i else self._by_left(grad, a, b) for i in wanted]

    def _by_left(self, grad: Node, a: Node, b: Node) -> Node:
        if b.ndim == 1:
            return grad * b if a.ndim == 1 else Outer(grad, b)
        return b @ grad if a.ndim == 1 else grad @ SwapAxes(b, -1, -2)

    def _by_right(self, grad: Node, a: Node, b: Node) -> Node:
        if a.ndim == 1:
            return grad * a if b.ndim == 1 else Outer(a, grad)
        return grad @ a if b.ndim == 1 else SwapAxes(a, -1, -2) @ grad


@record
class OuterOp(Op):
    """The outer product of two vectors."""

    def infer(self, a: Node, b: Node) -> Type:
        return Type((a.size, b.size), promote(a, b), joint_batch(a, b))

    def decompose(self, a: Node, b: Node) -> Node:
        return contract([(0,), (1,)], (0, 1), a, b)

    def vjp(self, grad: Node, node: Node, wanted: Sequence[int]) -> list[Node]:
        a, b = node.inputs
        return [a @ grad if position else grad @ b for position in wanted]


def Matmul(a: NodeLike, b: NodeLike, *, name: str | None = None) -> Node:
    """`a @ b` by NumPy's rules: for matrices, vectors and stacks of matrices."""
    return MatmulOp()(as_node(a), as_node(b), name=name)


def Outer(a: NodeLike, b: NodeLike, *, name: str | None = None) -> Node:
    """The matrix of every `a[i] * b[j]`. Like `np.outer`, it flattens its operands."""
    return OuterOp()(flat(as_node(a)), flat(as_node(b)), name=name)
