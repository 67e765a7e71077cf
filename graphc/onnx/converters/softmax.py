"""Softmax and its relatives."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from graphc import ops
from graphc.ir import Node
from graphc.onnx.table import Site, converts
from graphc.onnx.values import Value, along, position, reshaped
from graphc.ops.elementwise import cast, widened
from graphc.ops.primitives import Elementwise, Iota
from graphc.ops.reductions import ReduceSumOp


def _normalising(function: Callable[[Node, int], Node]) -> Callable[..., Value]:
    def convert(x: Value, *, axis: int, site: Site) -> Value:
        if site.version >= 13 or position(axis, x.rank) == x.rank - 1:
            return x.like(function(x.node, x.axis(axis)))
        # Older opsets take all the axes from `axis` on as one.
        first, *_ = x.axes(range(position(axis, x.rank), x.rank))
        rows = reshaped(x.node, (*x.node.shape[:first], math.prod(x.node.shape[first:])))
        return x.like(reshaped(function(rows, first), x.node.shape))

    return convert


def _hardmax(x: Node, axis: int) -> Node:
    winner = ops.ExpandDims(ops.ArgMax(x, axis), axis)
    return cast(winner == along(Iota(x.shape[axis])(), axis, x.ndim), x.dtype)


def _softmax(x: Node, axis: int) -> Node:
    if x.dtype != np.float16 or not x.size:
        return ops.Softmax(x, axis)
    # ONNX's definition rounds each step to float16, where the core rounds once.
    terms = ops.Exp(x - ops.ReduceMax(x, axis, keepdims=True))
    return terms / cast(ops.ReduceSum(widened(terms), axis, keepdims=True), x.dtype)


def _log_softmax(x: Node, axis: int) -> Node:
    if not x.size:
        return x
    scores = x - _peak(x, (axis,))
    return scores - _log_of_total(scores, (axis,))


@converts("Log")
def log(x: Node) -> Node:
    """A sum of exponentials, which is how older opsets spell LogSoftmax, gets the same care."""
    if not isinstance(x.op, ReduceSumOp) or x.op.over_batch:
        return ops.Log(x)
    (terms,) = x.inputs
    if terms.op != Elementwise("exp") or not terms.size:
        return ops.Log(x)
    (scores,) = terms.inputs
    peak = _peak(scores, x.op.axes)
    return reshaped(peak + _log_of_total(scores - peak, x.op.axes), x.shape)


def _peak(x: Node, axes: tuple[int, ...]) -> Node:
    largest = float(np.finfo(x.dtype).max)
    return ops.StopGradient(ops.Clip(ops.ReduceMax(x, axes, keepdims=True), -largest, largest))


def _log_of_total(scores: Node, axes: tuple[int, ...]) -> Node:
    """`log(sum(exp(scores)))` for a peak of 0. ONNX asks that small terms survive beside its 1."""
    peaks = cast(scores == 0, scores.dtype)
    rest = ops.ReduceSum(ops.Exp(scores) - peaks, axes, keepdims=True)
    return ops.Log1p(rest + (ops.ReduceSum(peaks, axes, keepdims=True) - 1))


converts("Softmax")(_normalising(_softmax))
converts("LogSoftmax")(_normalising(_log_softmax))
converts("Hardmax")(_normalising(_hardmax))
