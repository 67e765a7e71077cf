"""Operations that leave a value as it is, and change only where its gradient goes."""

from __future__ import annotations

from collections.abc import Sequence

from graphc.errors import ShapeError
from graphc.ir import Node, NodeLike, Op, Type, as_node, joint_batch
from graphc.ir.record import record
from graphc.ops.axes import listed
from graphc.ops.batch import batched_like
from graphc.ops.elementwise import Pointwise
from graphc.ops.views import all_mapped

__all__ = ["StopGradient", "StraightThrough"]


@record
class StopGradientOp(Pointwise):
    """Its input, as a constant to every derivative."""

    def decompose(self, x: Node) -> Node:
        return x

    def differentiable(self, node: Node) -> Sequence[int]:
        return ()


@record
class StraightThroughOp(Op):
    """The value of its first input, with the derivative of its second."""

    elementwise = True

    def infer(self, y: Node, x: Node) -> Type:
        if y.shape != x.shape:
            raise ShapeError(f"StraightThrough needs one shape, but got {listed((y, x))}")
        return Type(y.shape, y.dtype, joint_batch(y, x), y.weak and not x.batched)

    def decompose(self, y: Node, x: Node) -> Node:
        return batched_like(y, x)

    def differentiable(self, node: Node) -> Sequence[int]:
        return (1,)

    def vjp(self, grad: Node, node: Node, wanted: Sequence[int]) -> list[Node]:
        return [grad]

    def vectorize(self, node: Node, inputs: Sequence[Node], mapped: Sequence[bool]) -> Node:
        return self(*all_mapped(inputs, mapped, stretch=True))


def StopGradient(x: NodeLike, *, name: str | None = None) -> Node:
    """The value of `x`, with no gradient."""
    return StopGradientOp()(as_node(x), name=name)


def StraightThrough(y: NodeLike, x: NodeLike, *, name: str | None = None) -> Node:
    """The value of `y`, with its gradient passed unchanged to `x`."""
    return StraightThroughOp()(as_node(y), as_node(x), name=name)
