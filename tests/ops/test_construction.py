"""Mistakes are refused where the node is built, in the user's words."""

import re

import numpy as np
import pytest

import graphc as graph
from graphc import BatchError, BoundsError, DTypeError, ShapeError

x = graph.Placeholder((2, 3), batched=True, name="x")
v = graph.Placeholder((4,), name="v")
i = graph.Placeholder((5,), dtype="i4", name="i")
edge = graph.Placeholder((3,), batched="boundary", name="edge")

MISTAKES = [
    (lambda: x + v, ShapeError, "Sum cannot broadcast x (2, 3) and v (4,)"),
    (lambda: x @ v, ShapeError, "last axis of x (2, 3) to match the first axis of v (4,)"),
    (lambda: x @ 2, ShapeError, "Use *"),
    (lambda: np.ones((3, 1, 4)) @ graph.Full((2, 4, 1), 1), ShapeError, "stacks"),
    (lambda: x * edge, BatchError, "edge (3,) is in the batch 'boundary'"),
    (lambda: x & 1, DTypeError, "x (2, 3) of float64"),
    (lambda: -(x > 0), DTypeError, "Negative cannot take"),
    (lambda: graph.Sum(x), graph.GraphError, "use ReduceSum"),
    (lambda: x + "1", DTypeError, "text"),
    (lambda: graph.Clip(x, v, 1), ShapeError, "Clip cannot broadcast"),
    (lambda: graph.MultiplyByScalar(v, v), ShapeError, "needs a scalar"),
    (lambda: graph.Polygamma(-1, v), ShapeError, "negative"),
    (lambda: graph.Cast(v, "U3"), DTypeError, "not a supported dtype"),
    (lambda: graph.ReduceSum(x, 2), ShapeError, "ReduceSum got axis 2"),
    (lambda: graph.ReduceSum(x, (0, -2)), ShapeError, "twice"),
    (lambda: graph.ReduceSum(x, 0, 1), BatchError, "reduce_batching"),
    (lambda: graph.ReduceSum(x, True), ShapeError, "whole number"),
    (lambda: graph.ReduceMax(x[:0], 0), ShapeError, "at least one element"),
    (lambda: graph.Softmax(x, 5), ShapeError, "the batch has none"),
    (lambda: graph.Norm(v, p="fro"), DTypeError, "must be a number"),
    (lambda: graph.BatchMean(v), BatchError, "BatchMean needs a batched node, but v (4,)"),
    (lambda: graph.BatchSize(v), BatchError, "batched=True"),
    (lambda: graph.AxisToBatch(x), BatchError, "unbatched"),
    (lambda: graph.Reshape(x, (-1, 4)), ShapeError, "6 elements of x (2, 3) into (-1, 4)"),
    (lambda: graph.Reshape(x, (-1, -1)), ShapeError, "at most one -1"),
    (lambda: graph.Transpose(x, (0,)), ShapeError, "each axis"),
    (lambda: graph.Squeeze(x, 0), ShapeError, "size 1"),
    (lambda: graph.BroadcastTo(x, (3,)), ShapeError, "cannot stretch"),
    (lambda: graph.Slice(x, (0, 0), (2, 4)), ShapeError, "cannot take (0, 0) to (2, 4)"),
    (lambda: graph.Slice(x, (0,), (1,)), ShapeError, "for each axis"),
    (lambda: graph.Pad(x, -1), ShapeError, "0 or more"),
    (lambda: graph.Pad(x, [(1, 1)] * 3), ShapeError, "a pair for each axis"),
    (lambda: graph.Pad(i, 1, 0.5), DTypeError, "cannot hold 0.5"),
    (lambda: graph.Concatenate([x, v]), ShapeError, "x (2, 3) and v (4,)"),
    (lambda: graph.Concatenate(v, v), DTypeError, "list of nodes"),
    (lambda: graph.Stack([]), ShapeError, "at least one"),
    (lambda: graph.Stack([v, i]), ShapeError, "Stack needs one shape"),
    (lambda: graph.Split(v, 3), ShapeError, "3 equal parts"),
    (lambda: graph.Tril(v), ShapeError, "needs a matrix"),
    (lambda: graph.Trace(v), ShapeError, "Trace got axis 1"),
    (lambda: v[4], BoundsError, "index 4 is out of range for axis 0 of v (4,)"),
    (lambda: x[:, 0, 0], BoundsError, "the batch has no axis"),
    (lambda: x[..., ...], BoundsError, "only one"),
    (lambda: v[1.0], DTypeError, "must be an integer"),
    (lambda: v[v], DTypeError, "v (4,) is float64"),
    (lambda: v[v > 0], DTypeError, "use Where"),
    (lambda: v[i[0] :], DTypeError, "shapes are fixed"),
    (lambda: v[::0], ShapeError, "step"),
    (lambda: x[i, [0, 1]], ShapeError, "cannot broadcast"),
    (lambda: graph.TakeAlongAxis(x, i), ShapeError, "axes of x (2, 3)"),
    (lambda: graph.ScatterAdd(v, i, v), ShapeError, "broadcast to (5,)"),
    (lambda: graph.Einsum("ij,j", x, v), ShapeError, "'j' the sizes 3 and 4"),
    (lambda: graph.Einsum("bij->b", x), ShapeError, "batch takes no letter"),
    (lambda: graph.Einsum("i->ii", v), ShapeError, "twice"),
    (lambda: graph.Einsum("i->j", v), ShapeError, "in no operand"),
    (lambda: graph.Einsum("i,i", v), ShapeError, "2 operands"),
    (lambda: graph.Einsum("i1", x), ShapeError, "letters"),
    (lambda: graph.StraightThrough(x, v), ShapeError, "one shape"),
]


@pytest.mark.parametrize(("build", "error", "words"), MISTAKES, ids=[row[2] for row in MISTAKES])
def test_a_mistake_is_refused_with_the_users_line(build, error, words):
    with pytest.raises(error, match=re.escape(words)) as caught:
        build()
    assert f"test_construction.py:{build.__code__.co_firstlineno} " in str(caught.value)
