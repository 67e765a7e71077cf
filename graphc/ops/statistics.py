"""Variances, norms and the positions of extremes."""

from __future__ import annotations

import math
import numbers
import warnings
from collections.abc import Sequence
from typing import Any, Literal

from graphc.errors import DTypeError
from graphc.ir import DType, Node, NodeLike, as_node, label
from graphc.ir.dtypes import INT64
from graphc.ir.fields import Finite
from graphc.ir.record import record
from graphc.ops.arithmetic import Maximum, Sign
from graphc.ops.axes import Axes
from graphc.ops.creation import Iota
from graphc.ops.elementwise import cast, floating, widened
from graphc.ops.logic import Where
from graphc.ops.powers import Sqrt, Square
from graphc.ops.reductions import (
    Extreme,
    ReduceMaxOp,
    ReduceMeanOp,
    ReduceMinOp,
    ReduceSumOp,
    Statistic,
)
from graphc.ops.reshape import reshape
from graphc.source import caller

__all__ = ["ArgMax", "ArgMin", "BatchVariance", "Norm", "Std", "Variance"]


@record
class VarianceOp(Statistic):
    """Takes the mean first: the mean of the squares would cancel against the squared mean."""

    ddof: float = 0

    def deviations(self, x: Node) -> Node:
        x = widened(floating(x))
        return x - self.against(ReduceMeanOp(self.axes, self.over_batch)(x), x)

    def freedom(self, x: Node) -> Node | float:
        """The divisor."""
        count = self.total_count(x)
        if isinstance(count, int):
            return max(count - self.ddof, 0)
        return Maximum(count - self.ddof, 0) if self.ddof else count

    def reduce(self, x: Node) -> Node:
        return self.fold("sum", Square(self.deviations(x))) / self.freedom(x)

    def vjp(self, grad: Node, node: Node, wanted: Sequence[int]) -> list[Node]:
        (x,) = node.inputs
        return [self.against(2 * widened(grad) / self.freedom(x), x) * self.deviations(x)]


class StdOp(VarianceOp):
    """A norm of the deviations, and so of slope 0 at 0."""

    def reduce(self, x: Node) -> Node:
        return Sqrt(super().reduce(x))

    def vjp(self, grad: Node, node: Node, wanted: Sequence[int]) -> list[Node]:
        (x,) = node.inputs
        scale = _per_length(widened(grad), node) / self.freedom(x)
        return [self.against(scale, x) * self.deviations(x)]


@record
class NormOp(Statistic):
    """The p-norm, for a finite `p` other than 0."""

    p: Finite = 2

    def reduce(self, x: Node) -> Node:
        x = widened(floating(x))
        if self.p == 2:
            return Sqrt(self.fold("sum", Square(x)))
        return self.fold("sum", abs(x) ** self.p) ** (1 / self.p)

    def vjp(self, grad: Node, node: Node, wanted: Sequence[int]) -> list[Node]:
        x = floating(node.inputs[0])
        if self.p == 2:
            return [self.against(_per_length(widened(grad), node), x) * x]
        slope = Sign(x)
        if self.p != 1:
            slope = slope * Where(x == 0, 1, abs(x) / self.against(node, x)) ** (self.p - 1)
        return [Where(x == 0, 0, self.against(grad, x) * slope)]


def _per_length(grad: Node, length: Node) -> Node:
    """`grad / length`, but 0 at the tip of the cone."""
    return Where(length == 0, 0, grad / length)


class ArgExtreme(Extreme):
    """The first position of an extreme, counted through the reduced axes in row-major order."""

    over_batch: Literal[False]

    def dtype(self, x: Node) -> DType:
        return INT64

    def reduce(self, x: Node) -> Node:
        count = self.count(x)
        shape = (size if axis in self.axes else 1 for axis, size in enumerate(x.shape))
        wins = self.winners(x, self.fold(self.kind, x))
        return self.fold("min", Where(wins, reshape(Iota(count)(), shape), count))

    def vjp(self, grad: Node, node: Node, wanted: Sequence[int]) -> list[None]:
        return [None]


class ArgMaxOp(ArgExtreme):
    kind = "max"


class ArgMinOp(ArgExtreme):
    kind = "min"


def warn_if_batched_scalar(x: Node, who: str, instead: str) -> None:
    """A reduction within the example has nothing to reduce there, so it is nearly always a slip."""
    if x.batched and not x.shape:
        file, line = caller() or ("<unknown>", 0)
        message = (
            f"{who} stays within the example, and {label(x)} is one number for each. "
            f"To combine the examples, use {instead}"
        )
        warnings.warn_explicit(message, UserWarning, file, line)


def real_number(value: Any, what: str) -> float:
    """A parameter that is fixed when the node is built."""
    if not isinstance(value, numbers.Real) or math.isnan(value):
        raise DTypeError(f"{what} must be a number, not {value!r:.60}")
    return int(value) if isinstance(value, numbers.Integral) else float(value)


def Variance(
    x: NodeLike,
    axis: Axes = None,
    ddof: float = 0,
    *,
    keepdims: bool = False,
    name: str | None = None,
) -> Node:
    """The variance within the example. The divisor is the number of elements less `ddof`."""
    x = as_node(x)
    warn_if_batched_scalar(x, "Variance", "BatchVariance")
    return VarianceOp.over(x, axis, False, keepdims, real_number(ddof, "ddof"))(x, name=name)


def Std(
    x: NodeLike,
    axis: Axes = None,
    ddof: float = 0,
    *,
    keepdims: bool = False,
    name: str | None = None,
) -> Node:
    """The standard deviation within the example. Where it is 0, so is its gradient."""
    x = as_node(x)
    warn_if_batched_scalar(x, "Std", "Sqrt(BatchVariance(x))")
    return StdOp.over(x, axis, False, keepdims, real_number(ddof, "ddof"))(x, name=name)


def BatchVariance(x: NodeLike, ddof: float = 0, *, name: str | None = None) -> Node:
    """The variance over the examples, unbatched and of an example's shape."""
    return VarianceOp((), True, False, real_number(ddof, "ddof"))(as_node(x), name=name)


def Norm(
    x: NodeLike, axis: Axes = None, p: float = 2, *, keepdims: bool = False, name: str | None = None
) -> Node:
    """The p-norm of the elements along `axis`, taken as one vector. Its gradient at 0 is 0."""
    x = as_node(x)
    op = NormOp.over(x, axis, False, keepdims, real_number(p, "The p of Norm"))
    if op.p == 0:
        return ReduceSumOp(op.axes, False, op.keepdims)(cast(x != 0, op.dtype(x)), name=name)
    if math.isinf(op.p):
        extreme = ReduceMaxOp if op.p > 0 else ReduceMinOp
        return extreme(op.axes, False, op.keepdims)(abs(floating(x)), name=name)
    return op(x, name=name)


def ArgMax(
    x: NodeLike, axis: int | None = -1, *, keepdims: bool = False, name: str | None = None
) -> Node:
    """The position of the first maximum or NaN along `axis`; in the flat example for None."""
    x = as_node(x)
    return ArgMaxOp.over(x, axis, False, keepdims)(x, name=name)


def ArgMin(
    x: NodeLike, axis: int | None = -1, *, keepdims: bool = False, name: str | None = None
) -> Node:
    """The position of the first minimum or NaN along `axis`; in the flat example for None."""
    x = as_node(x)
    return ArgMinOp.over(x, axis, False, keepdims)(x, name=name)
