"""Sums, means, products and extremes, over axes of the example and over the batch."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar, Literal, Protocol, Self

import numpy as np

from graphc.errors import BatchError, ShapeError
from graphc.ir import Array, DType, Node, NodeLike, Shape, Type, as_node, label
from graphc.ir.dtypes import BOOL, FLOAT64, INT64, UINT64
from graphc.ir.fields import SortedAxes
from graphc.ir.record import record
from graphc.ops import cofactors
from graphc.ops.axes import AlongAxes, Axes, shifted, sorted_axes
from graphc.ops.batch import BatchSize, batch_of, batched_like
from graphc.ops.elementwise import cast, float_dtype, floating, widened
from graphc.ops.logic import IsNan, Where
from graphc.ops.reshape import reshape
from graphc.ops.views import broadcast_to

__all__ = [
    "BatchMax",
    "BatchMean",
    "BatchMin",
    "BatchSum",
    "ReduceAll",
    "ReduceAny",
    "ReduceMax",
    "ReduceMean",
    "ReduceMin",
    "ReduceProd",
    "ReduceSum",
]


@record
class Reduce(AlongAxes):
    """The primitive: the sum, prod, max or min over sorted axes, in the input's dtype."""

    kind: Literal["sum", "prod", "max", "min"]
    axes: SortedAxes
    over_batch: bool = False

    @property
    def name(self) -> str:
        return self.composite().name

    def composite(self) -> Reduction:
        """The same reduction as users write it."""
        return _COMPOSITES[self.kind](self.axes, self.over_batch)

    def infer(self, x: Node) -> Type:
        if self.over_batch:
            batch_of(x, self.name)
        shape = tuple(size for axis, size in enumerate(x.shape) if axis not in self.axes)
        return Type(shape, x.dtype, None if self.over_batch else x.batch)

    def evaluate(self, xp: Any, node: Node, x: Array) -> Array:
        axes = (0,) * self.over_batch + shifted(self.axes)
        if x.dtype == BOOL:
            result = x.any(axes) if self.kind in ("sum", "max") else x.all(axes)
        elif self.kind == "sum":
            # NumPy adds pairwise only along the last axis, so long sums need the wider type.
            result = x.sum(axes, FLOAT64 if x.dtype.kind == "f" else None)
        elif self.over_batch and self.kind != "prod" and not len(x):
            raise BatchError(f"{label(node)} needs at least one example", node.source)
        else:
            result = getattr(x, self.kind)(axes)
        examples = 1 if self.over_batch else len(x)
        return xp.asarray(result).astype(x.dtype).reshape(examples, *node.shape)

    def vjp(self, grad: Node, node: Node, wanted: Sequence[int]) -> Sequence[Node | None]:
        return self.composite().vjp(grad, node, wanted)


@record
class Reduction(AlongAxes):
    """A reduction as users write it: with NumPy's result dtype, and with `keepdims`."""

    axes: SortedAxes
    over_batch: bool | None = False
    """None: only because the input is not batched. A loop's carry may yet become so."""
    keepdims: bool = False

    kind: ClassVar[str]
    needs_elements: ClassVar[bool] = False

    @classmethod
    def over(cls, x: Node, axis: Axes, over_batch: bool | None, keepdims: bool, *more: Any) -> Self:
        """The op for a constructor's arguments."""
        axes = sorted_axes(axis, x, cls.__name__.removesuffix("Op"))
        return cls(axes, over_batch, bool(keepdims), *more)

    @property
    def name(self) -> str:
        name = super().name
        has_batch_form = name.endswith(("Sum", "Mean", "Max", "Min", "Variance"))
        if has_batch_form and self.over_batch and not self.axes:
            return "Batch" + name.removeprefix("Reduce")
        return name

    def __call__(self, *inputs: Node, name: str | None = None) -> Node:
        if self.over_batch is None and inputs[0].batched:
            return replace(self, over_batch=True)(*inputs, name=name)
        return super().__call__(*inputs, name=name)

    def dtype(self, x: Node) -> DType:
        """The dtype of the result."""
        return x.dtype

    def infer(self, x: Node) -> Type:
        if self.over_batch:
            batch_of(x, self.name)
        if self.needs_elements and not self.count(x):
            raise ShapeError(f"{self} needs at least one element along {self.axes} of {label(x)}")
        batch = None if self.over_batch else x.batch
        return Type(self.shape(x, self.keepdims), self.dtype(x), batch)

    def shape(self, x: Node, keepdims: bool) -> Shape:
        """The shape of `x` with the reduced axes at size 1, or without them."""
        if keepdims:
            return tuple(1 if axis in self.axes else size for axis, size in enumerate(x.shape))
        return tuple(size for axis, size in enumerate(x.shape) if axis not in self.axes)

    def decompose(self, x: Node) -> Node:
        return cast(reshape(self.reduce(x), self.shape(x, self.keepdims)), self.dtype(x))

    def reduce(self, x: Node) -> Node:
        """The value, with or without the reduced axes, and in any dtype that holds it."""
        return self.fold(self.kind, cast(x, self.dtype(x)))

    def fold(self, kind: Any, x: Node) -> Node:
        """The primitive over this op's axes."""
        over_batch = bool(self.over_batch)
        return Reduce(kind, self.axes, over_batch)(x) if self.axes or over_batch else x

    def count(self, x: Node) -> int:
        """The number of one example's elements that go into each result."""
        return math.prod(x.shape[axis] for axis in self.axes)

    def total_count(self, x: Node) -> Node | int:
        """The number of elements that go into each result, of all examples."""
        count = self.count(x)
        if not self.over_batch:
            return count
        return BatchSize(x) if count == 1 else BatchSize(x) * count

    def against(self, result: Node, x: Node) -> Node:
        """Something with one element for each result, in a shape that broadcasts against `x`."""
        leading = self.axes == tuple(range(len(self.axes)))
        return result if leading else reshape(result, self.shape(x, keepdims=True))

    def spread(self, grad: Node, x: Node) -> Node:
        """The gradient of each result at each of its elements."""
        return batched_like(broadcast_to(self.against(grad, x), x.shape), x)


class Accumulation(Reduction):
    """Sums and products of integers are taken in 64 bits."""

    def dtype(self, x: Node) -> DType:
        return {"f": x.dtype, "u": UINT64}.get(x.dtype.kind, INT64)

    def reduce(self, x: Node) -> Node:
        return self.fold(self.kind, widened(cast(x, self.dtype(x))))


class Statistic(Reduction):
    """A reduction that makes float64 of integers."""

    def dtype(self, x: Node) -> DType:
        return float_dtype(x)


class ReduceSumOp(Accumulation):
    kind = "sum"

    def vjp(self, grad: Node, node: Node, wanted: Sequence[int]) -> list[Node]:
        return [self.spread(grad, *node.inputs)]


class ReduceMeanOp(Statistic):
    def reduce(self, x: Node) -> Node:
        return self.fold("sum", widened(floating(x))) / self.total_count(x)

    def vjp(self, grad: Node, node: Node, wanted: Sequence[int]) -> list[Node]:
        (x,) = node.inputs
        return [self.spread(widened(grad) / self.total_count(x), x)]


class ReduceProdOp(Accumulation):
    kind = "prod"

    def vjp(self, grad: Node, node: Node, wanted: Sequence[int]) -> list[Node]:
        x = cast(node.inputs[0], grad.dtype)
        grad = reshape(grad, self.shape(x, keepdims=False))
        if self.over_batch:
            each = ReduceProdOp(self.axes)(x)
            grad = grad * cofactors.across_batch(each, BatchSum, ReduceProdOp((), True))
        return [batched_like(cofactors.within_example(x, self.axes, grad), x)]


class Extreme(Reduction):
    """The elements that tie for an extreme share its gradient equally. NaN wins."""

    needs_elements = True

    def winners(self, x: Node, extreme: Node) -> Node:
        """Which elements of `x` are its `extreme`."""
        wins = x == self.against(extreme, x)
        return wins | IsNan(x) if x.dtype.kind == "f" else wins

    def vjp(self, grad: Node, node: Node, wanted: Sequence[int]) -> Sequence[Node | None]:
        (x,) = node.inputs
        wins, grad = self.winners(x, node), widened(grad)
        ties = ReduceSumOp(self.axes, self.over_batch, self.keepdims)(cast(wins, grad.dtype))
        return [Where(wins, self.against(grad / ties, x), 0)]


class ReduceMaxOp(Extreme):
    kind = "max"


class ReduceMinOp(Extreme):
    kind = "min"


class Quantifier(Reduction):
    """A reduction of truth values."""

    def dtype(self, x: Node) -> DType:
        return BOOL

    def vjp(self, grad: Node, node: Node, wanted: Sequence[int]) -> list[None]:
        return [None]


class ReduceAnyOp(Quantifier):
    kind = "max"


class ReduceAllOp(Quantifier):
    kind = "min"


_COMPOSITES: dict[str, type[Reduction]] = {
    op.kind: op for op in (ReduceSumOp, ReduceProdOp, ReduceMaxOp, ReduceMinOp)
}


class Reducer(Protocol):
    """The signature of the `Reduce*` constructors."""

    def __call__(
        self,
        x: NodeLike,
        axis: Axes = None,
        reduce_batching: bool | None = None,
        *,
        keepdims: bool = False,
        name: str | None = None,
    ) -> Node: ...


def _reducer(op: type[Reduction], what: str) -> Reducer:
    def build(
        x: NodeLike,
        axis: Axes = None,
        reduce_batching: bool | None = None,
        *,
        keepdims: bool = False,
        name: str | None = None,
    ) -> Node:
        x = as_node(x)
        if not isinstance(reduce_batching, bool | np.bool_ | None):
            raise BatchError(
                f"The third argument of {build.__name__} is reduce_batching, True or False, "
                f"not {reduce_batching!r:.60}. Give several axes as a tuple"
            )
        wanted = axis is None if reduce_batching is None else bool(reduce_batching)
        return op.over(x, axis, None if wanted else False, keepdims)(x, name=name)

    build.__name__ = build.__qualname__ = op.__name__.removesuffix("Op")
    build.__doc__ = (
        f"{what}\n\nIt runs over `axis`, or over all axes, and over the batch too if "
        "`reduce_batching`,\nwhich by default is true only when `axis` is None."
    )
    return build


ReduceSum = _reducer(ReduceSumOp, "The sum.")
ReduceMean = _reducer(ReduceMeanOp, "The mean; NaN of no elements.")
ReduceProd = _reducer(ReduceProdOp, "The product. Its gradient is right where factors are 0.")
ReduceMax = _reducer(ReduceMaxOp, "The largest element, or NaN. Ties share the gradient.")
ReduceMin = _reducer(ReduceMinOp, "The smallest element, or NaN. Ties share the gradient.")
ReduceAny = _reducer(ReduceAnyOp, "Whether any element is non-zero.")
ReduceAll = _reducer(ReduceAllOp, "Whether every element is non-zero.")


def BatchSum(x: NodeLike, *, name: str | None = None) -> Node:
    """The sum over the examples, unbatched and of an example's shape."""
    return ReduceSumOp((), True)(as_node(x), name=name)


def BatchMean(x: NodeLike, *, name: str | None = None) -> Node:
    """The mean over the examples, unbatched and of an example's shape."""
    return ReduceMeanOp((), True)(as_node(x), name=name)


def BatchMax(x: NodeLike, *, name: str | None = None) -> Node:
    """The maximum over the examples, unbatched and of an example's shape."""
    return ReduceMaxOp((), True)(as_node(x), name=name)


def BatchMin(x: NodeLike, *, name: str | None = None) -> Node:
    """The minimum over the examples, unbatched and of an example's shape."""
    return ReduceMinOp((), True)(as_node(x), name=name)
