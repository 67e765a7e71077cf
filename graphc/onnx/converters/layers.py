"""Layers with a weight or a statistic for each channel."""

from __future__ import annotations

from typing import Literal

from graphc import ops
from graphc.ir import DType, Node
from graphc.onnx.converters.reductions import Axes
from graphc.onnx.converters.shapes import unsqueeze
from graphc.onnx.table import Site, converts
from graphc.onnx.values import Value, aligned, position
from graphc.ops.elementwise import cast, widened
from graphc.ops.primitives import WindowOp


def per_channel(x: Value, *vectors: Value) -> list[Node]:
    """Vectors with a number for each channel, shaped to broadcast against `x.node`."""
    x.axis(1)
    columns = [unsqueeze(v, list(range(v.rank, x.rank - 1))) for v in vectors]
    return aligned([x, *columns])[0][1:]


def _standardised(x: Node, axes: tuple[int, ...], epsilon: float) -> tuple[Node, Node, Node]:
    """`x` with mean 0 and variance 1, its mean, and one over its deviation."""
    mean = ops.ReduceMean(x, axes, keepdims=True)
    centred = x - mean
    inverse = 1 / ops.Sqrt(ops.ReduceMean(centred * centred, axes, keepdims=True) + epsilon)
    return centred * inverse, mean, inverse


@converts("LayerNormalization")
def layer_norm(
    x: Value,
    scale: Value,
    bias: Value | None = None,
    *,
    axis: int,
    epsilon: float,
    stash_type: DType,
) -> list[Value]:
    axes = x.axes(range(position(axis, x.rank), x.rank))
    standard, mean, inverse = _standardised(cast(x.node, stash_type), axes, epsilon)
    (node, factor, *shift), place = aligned([x.like(standard), scale, *([bias] if bias else [])])
    scaled = cast(node, x.dtype) * factor
    return [Value(scaled + shift[0] if shift else scaled, place), x.like(mean), x.like(inverse)]


@converts("InstanceNormalization")
def instance_norm(x: Value, scale: Value, bias: Value, *, epsilon: float) -> Value:
    factor, shift = per_channel(x, scale, bias)
    return x.like(
        _standardised(widened(x.node), x.axes(range(2, x.rank)), epsilon)[0] * factor + shift
    )


@converts("BatchNormalization", ignore=("is_test",))
def batch_norm(
    x: Value,
    scale: Value,
    bias: Value,
    mean: Value,
    variance: Value,
    *,
    epsilon: float,
    momentum: float,
    site: Site,
    training_mode: int = 0,
) -> list[Value]:
    running = []
    if training_mode:
        over = Axes(x, [0, *range(2, x.rank)], False, site)
        seen_mean = over.result(over.reduce(ops.ReduceMean, x.node))
        centred = x.node - per_channel(x, seen_mean)[0]
        seen_variance = over.result(over.reduce(ops.ReduceMean, centred * centred))
        for old, new in ((mean, seen_mean), (variance, seen_variance)):
            running.append(old.like(momentum * old.node + (1 - momentum) * new.node))
        mean, variance = seen_mean, seen_variance
    factor = scale.like(scale.node / ops.Sqrt(variance.node + epsilon))
    centre, gain, shift = per_channel(x, mean, factor, bias)
    return [x.like((x.node - centre) * gain + shift), *running]


@converts("PRelu")
def parametric_relu(x: Value, slope: Value, *, site: Site) -> Value:
    if site.version < 7 and slope.rank == 1:  # Later opsets broadcast from the last axis.
        slope = unsqueeze(slope, list(range(1, x.rank - 1)))
    (node, factor), place = aligned([x, slope])
    return Value(ops.Where(node < 0, factor * node, node), place)


@converts("LpNormalization")
def lp_norm(x: Value, *, axis: int, p: Literal[1, 2]) -> Value:
    length = ops.Norm(x.node, x.axis(axis), p, keepdims=True)
    return x.like(ops.Where(length == 0, 0, x.node / length))


@converts("LRN")
def local_response_norm(x: Value, *, alpha: float, beta: float, bias: float, size: int) -> Value:
    axis = x.axis(1)
    widths = [((size - 1) // 2, size // 2) if a == axis else (0, 0) for a in range(x.node.ndim)]
    neighbours = WindowOp((axis,), (size,), (1,), (1,))(
        ops.Pad(ops.Square(widened(x.node)), widths)
    )
    return x.like(x.node / (bias + alpha / size * ops.ReduceSum(neighbours, -1)) ** beta)
