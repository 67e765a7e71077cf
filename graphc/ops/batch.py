"""The primitives that know about the batch itself. Batch reductions stand with the others."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from graphc.errors import BatchError, ShapeError
from graphc.ir import Array, Batch, Node, NodeLike, Op, Output, Type, as_batch, as_node, label
from graphc.ir.dtypes import INT64
from graphc.ir.fields import Size
from graphc.ir.record import record
from graphc.ops.axes import whole
from graphc.ops.scan import loop_steps
from graphc.ops.views import BroadcastOp, transpose

__all__ = ["AxisToBatch", "BatchIndex", "BatchSize", "BatchToAxis"]


@record
class OfBatch(Op):
    """Before lowering, these have a last input `like`. It is never read: it ties them to a feed."""

    batch: Batch

    def differentiable(self, node: Node) -> Sequence[int]:
        return ()

    def vectorize(self, node: Node, inputs: Sequence[Node], mapped: Sequence[bool]) -> Node:
        size = inputs[list(mapped).index(True)].shape[0]
        return BroadcastOp((size, *node.shape))(self(*inputs))


class BatchSizeOp(OfBatch):
    """The number of examples."""

    def infer(self, *like: Node) -> Type:
        return Type((), INT64, None, weak=bool(like))


class BatchIndexOp(OfBatch):
    """Each example's position."""

    def infer(self, *like: Node) -> Type:
        return Type((), INT64, self.batch)


class BatchBroadcastOp(OfBatch):
    """An unbatched value, once for each example."""

    def infer(self, x: Node, *like: Node) -> Type:
        if x.batched:
            raise BatchError(f"BatchBroadcast needs an unbatched node, but got {label(x)}")
        return Type(x.shape, x.dtype, self.batch)

    def differentiable(self, node: Node) -> Sequence[int]:
        return (0,)

    def vjp(self, grad: Node, node: Node, wanted: Sequence[int]) -> list[Node]:
        return [grad]

    def vectorize(self, node: Node, inputs: Sequence[Node], mapped: Sequence[bool]) -> Node:
        return self(*inputs) if mapped[0] else super().vectorize(node, inputs, mapped)


@record
class BatchToAxisOp(Op):
    """The batch as a first axis."""

    size: Size

    def infer(self, x: Node) -> Type:
        batch_of(x, self.name)
        return Type((self.size, *x.shape), x.dtype)

    def evaluate(self, xp: Any, node: Node, x: Array) -> Array:
        return x[None]

    def vjp(self, grad: Node, node: Node, wanted: Sequence[int]) -> list[Node]:
        return [AxisToBatchOp(batch_of(node.inputs[0], self.name))(grad)]

    def vectorize(self, node: Node, inputs: Sequence[Node], mapped: Sequence[bool]) -> Node:
        return _swap_first_two(self(*inputs))


@record
class AxisToBatchOp(Op):
    """The first axis as a batch."""

    batch: Batch

    def infer(self, x: Node) -> Type:
        if x.batched:
            raise BatchError(f"AxisToBatch needs an unbatched node, but {label(x)} is batched")
        if not x.shape:
            raise ShapeError(f"AxisToBatch needs an axis, but {label(x)} has none")
        return Type(x.shape[1:], x.dtype, self.batch)

    def evaluate(self, xp: Any, node: Node, x: Array) -> Array:
        return x[0]

    def vjp(self, grad: Node, node: Node, wanted: Sequence[int]) -> list[Node]:
        return [BatchToAxisOp(node.inputs[0].shape[0])(batched_like(grad, node))]

    def vectorize(self, node: Node, inputs: Sequence[Node], mapped: Sequence[bool]) -> Node:
        return self(_swap_first_two(*inputs))


def _swap_first_two(x: Node) -> Node:
    return transpose(x, (1, 0, *range(2, x.ndim)))


def batch_of(x: Node, who: str) -> Batch:
    """The batch of `x`, which `who` needs."""
    if x.batch is None:
        fix = "Is batched=True missing from a Placeholder?"
        if loop_steps():
            fix += " For a carry, give Scan a batched init, such as ZerosLike of a batched node"
        raise BatchError(
            f"{who} needs a batched node, but {label(x)} is the same for every example. {fix}"
        )
    return x.batch


def batched_like(x: Node, like: Node) -> Node:
    """`x`, repeated for each example if only `like` is batched."""
    return x if x.batched or like.batch is None else BatchBroadcastOp(like.batch)(x, like)


def BatchSize(x: NodeLike, *, name: str | None = None) -> Node:
    """The number of examples in the batch of `x`. It is unbatched, and adapts like a Python int."""
    x = as_node(x)
    return BatchSizeOp(batch_of(x, "BatchSize"))(x, name=name)


def BatchIndex(x: NodeLike, *, name: str | None = None) -> Node:
    """Each example's position in the batch of `x`, from 0."""
    x = as_node(x)
    return BatchIndexOp(batch_of(x, "BatchIndex"))(x, name=name)


def BatchToAxis(x: NodeLike, size: int, *, name: str | None = None) -> Node:
    """The whole batch as one unbatched node of shape `(size, *x.shape)`. `n` must equal `size`."""
    return BatchToAxisOp(whole(size, "The size of BatchToAxis", least=0))(as_node(x), name=name)


def AxisToBatch(x: NodeLike, batched: bool | str = True, *, name: str | None = None) -> Node:
    """The first axis of an unbatched node as the examples of a batch: `BatchToAxis` undone."""
    batch = as_batch(batched)
    if batch is None:
        raise BatchError("AxisToBatch needs batched=True, or the name of a batch")
    return AxisToBatchOp(batch)(as_node(x), name=name)


def combines_examples(node: Node) -> bool:
    """Whether the node makes one value out of all the examples of a batch.

    That is a question about one node: of a loop, ask it of each node `within`.
    """
    if node.batched or node.type.parts or isinstance(node.op, Output | BatchSizeOp):
        return False
    return any(x.batched for x in node.inputs)
