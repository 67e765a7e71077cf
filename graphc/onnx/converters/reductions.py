"""Operators that work along axes: reductions and running sums."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from graphc import ops
from graphc.ir import DType, Node
from graphc.onnx.table import Ints, Site, converts
from graphc.onnx.values import Value, position, sliced


class Axes:
    """Some axes of a value, perhaps with the batch among them, to reduce over."""

    def __init__(self, x: Value, axes: Sequence[int], keep: bool, site: Site) -> None:
        self.x, self.keep, self.site = x, keep, site
        self.axes = sorted({position(axis, x.rank) for axis in axes})
        self.over_batch = x.batch_axis in self.axes
        kept = [axis for axis in range(x.rank) if axis != x.hidden]
        self.own = tuple(kept.index(axis) for axis in self.axes if axis != x.hidden)

    def reduce(self, function: Callable[..., Node], node: Node) -> Node:
        """One of the `Reduce*` constructors on a node that is shaped like the value's."""
        node = self.site.spread(node) if self.over_batch else node
        return function(node, self.own, self.over_batch, keepdims=self.keep)

    def result(self, node: Node) -> Value:
        x = self.x
        if not self.over_batch:
            return x.like(node) if self.keep else x.without(node, self.axes)
        return Value(ops.ExpandDims(node, x.hidden) if self.keep and x.hidden is not None else node)


Reducer: TypeAlias = Callable[[Axes, Node], Node]


def _extreme(function: Callable[..., Node], largest: bool) -> Reducer:
    """ONNX gives an empty maximum or minimum the value that would lose to any other."""

    def reduce(over: Axes, x: Node) -> Node:
        if any(x.shape[axis] == 0 for axis in over.own):
            x = ops.Pad(
                x, [(0, int(a in over.own)) for a in range(x.ndim)], limit(x.dtype, not largest)
            )
        return over.reduce(function, x)

    return reduce


def limit(dtype: DType, highest: bool) -> Any:
    """The dtype's highest or lowest value."""
    if dtype.kind in "iu":
        return np.iinfo(dtype).max if highest else np.iinfo(dtype).min
    return highest if dtype.kind == "b" else (np.inf if highest else -np.inf)


def _log_sum_exp(over: Axes, x: Node) -> Node:
    if over.over_batch or x.size == 0:
        return ops.Log(over.reduce(ops.ReduceSum, ops.Exp(x)))  # The compiler stabilises this.
    return ops.LogSumExp(x, over.own, keepdims=over.keep)


def _length(over: Axes, x: Node) -> Node:
    if over.over_batch:
        return ops.Sqrt(over.reduce(ops.ReduceSum, x * x))
    return ops.Norm(x, over.own, keepdims=over.keep)


_REDUCERS: dict[str, Reducer] = {
    "ReduceL1": lambda over, x: over.reduce(ops.ReduceSum, abs(x)),
    "ReduceL2": _length,
    "ReduceLogSumExp": _log_sum_exp,
    "ReduceMax": _extreme(ops.ReduceMax, True),
    "ReduceMean": lambda over, x: over.reduce(ops.ReduceMean, x),
    "ReduceMin": _extreme(ops.ReduceMin, False),
    "ReduceProd": lambda over, x: over.reduce(ops.ReduceProd, x),
    "ReduceSum": lambda over, x: over.reduce(ops.ReduceSum, x),
    "ReduceSumSquare": lambda over, x: over.reduce(ops.ReduceSum, x * x),
    "ReduceLogSum": lambda over, x: ops.Log(over.reduce(ops.ReduceSum, x)),
}


def _reduction(reducer: Reducer) -> Callable[..., Value]:
    def convert(
        x: Value,
        axes: Ints | None = None,
        *,
        keepdims: int,
        site: Site,
        noop_with_empty_axes: int = 0,
    ) -> Value:
        chosen = axes or ([] if noop_with_empty_axes else range(x.rank))
        over = Axes(x, chosen, bool(keepdims), site)
        return over.result(reducer(over, x.node))

    return convert


for _name, _reducer in _REDUCERS.items():
    converts(_name)(_reduction(_reducer))


def _arg_extreme(function: Callable[[Node, int], Node]) -> Callable[..., Value]:
    def convert(x: Value, *, axis: int, keepdims: int, select_last_index: int = 0) -> Value:
        own = x.axis(axis)
        if select_last_index:
            index = x.shape[axis] - 1 - function(ops.Flip(x.node, own), own)
        else:
            index = function(x.node, own)
        return x.like(ops.ExpandDims(index, own)) if keepdims else x.without(index, [axis])

    return convert


converts("ArgMax")(_arg_extreme(ops.ArgMax))
converts("ArgMin")(_arg_extreme(ops.ArgMin))


def _cumulative(function: Callable[[Node, int], Node], neutral: int) -> Callable[..., Value]:
    def convert(x: Value, axis: int, *, exclusive: int, reverse: int) -> Value:
        axis = x.axis(axis)
        node = ops.Flip(x.node, axis) if reverse else x.node
        if exclusive:
            widths = [(int(other == axis), 0) for other in range(node.ndim)]
            node = sliced(ops.Pad(node, widths, neutral), axis, slice(-1))
        node = function(node, axis)
        return x.like(ops.Flip(node, axis) if reverse else node)

    return convert


def _running_product(x: Node, axis: int) -> Node:
    """Doubles the reach of each partial product in turn."""
    reach = 1
    while reach < x.shape[axis]:
        widths = [(reach * (other == axis), 0) for other in range(x.ndim)]
        x, reach = x * sliced(ops.Pad(x, widths, 1), axis, slice(-reach)), 2 * reach
    return x


converts("CumSum")(_cumulative(ops.CumSum, 0))
converts("CumProd")(_cumulative(_running_product, 1))
