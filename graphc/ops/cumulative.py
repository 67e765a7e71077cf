"""Running sums."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from graphc.ir import Computation, Constant, Node, NodeLike, Output, Type, as_node
from graphc.ir.fields import Axis
from graphc.ir.record import record
from graphc.ops.axes import AlongAxes
from graphc.ops.batch import batched_like
from graphc.ops.elementwise import apply, cast, widened
from graphc.ops.reductions import ReduceSumOp
from graphc.ops.reshape import along
from graphc.ops.scan import ScanOp, stand_in
from graphc.ops.views import broadcast_to, transpose, untranspose

__all__ = ["CumSum"]


@record
class CumSumOp(AlongAxes):
    """Running sums along an axis. Its adjoint runs the other way."""

    axis: Axis
    reverse: bool = False

    def infer(self, x: Node) -> Type:
        return Type(x.shape, ReduceSumOp(()).dtype(x), x.batch)

    def decompose(self, x: Node) -> Node:
        dtype = self.infer(x).dtype
        order = [self.axis, *(axis for axis in range(x.ndim) if axis != self.axis)]
        rows = transpose(widened(cast(x, dtype)), order)
        total, row = (stand_in(rows.type.with_shape(rows.shape[1:])) for _ in range(2))
        running = apply("add", total, row)
        body = Computation((total, row), (running, running))
        loop = ScanOp(body, 1, 1, x.shape[self.axis], self.reverse)
        # Of the two zeros, only this one leaves every first element as it is.
        zeros = broadcast_to(Constant(np.array(-0.0).astype(rows.dtype)), row.shape)
        sums = Output(1)(loop(batched_like(zeros, x), rows))
        return cast(untranspose(sums, order), dtype)

    def vjp(self, grad: Node, node: Node, wanted: Sequence[int]) -> list[Node]:
        return [CumSumOp(self.axis, not self.reverse)(grad)]


def CumSum(x: NodeLike, axis: int | None = None, *, name: str | None = None) -> Node:
    """The running sum along `axis`, like `np.cumsum`. Without one, of the flattened example."""
    x, axis = along(as_node(x), axis, "CumSum")
    return CumSumOp(axis)(x, name=name)
