"""Kept from decomposing: operations that runtimes have fast kernels for, and empty ones."""

from __future__ import annotations

from typing import Any

from graphc import ops
from graphc.ir import Node, Op
from graphc.ir.dtypes import FLOAT32
from graphc.onnx.writing.operators import direct, pointwise
from graphc.ops.activations import LogSoftmaxOp, ReLUOp, SoftmaxOp
from graphc.ops.convolution import ConvolutionOp
from graphc.ops.elementwise import cast
from graphc.ops.pooling import AveragePooling2dOp, MaxPooling2dOp
from graphc.ops.primitives import BatchBroadcastOp, BroadcastOp
from graphc.ops.windows import Windows
from graphc.transforms.rewriting import Rewrites

DIRECT = Rewrites()


def _has_kernel(node: Node) -> bool:
    """Runtimes agree only on float32, and on tensors that are not empty."""
    return node.dtype == FLOAT32 and all(x.size for x in (node, *node.inputs))


@DIRECT.on(Op)
def empty(node: Node) -> Node | None:
    """Runtimes refuse, or crash on, sorts and loops of nothing."""
    if node.size or not node.inputs or isinstance(node.op, BatchBroadcastOp | BroadcastOp):
        return None
    nothing = ops.Full(node.shape, 0, node.dtype)
    return nothing if node.batch is None else BatchBroadcastOp(node.batch)(nothing)


@DIRECT.on(ReLUOp)
def rectifier(node: Node) -> Node | None:
    assert isinstance(node.op, ReLUOp)
    if not _has_kernel(node):
        return None
    x, alpha = cast(node.inputs[0], node.dtype), float(node.op.alpha)
    return pointwise("LeakyRelu", x, alpha=alpha) if alpha else pointwise("Relu", x)


@DIRECT.on(SoftmaxOp, LogSoftmaxOp)
def softmax(node: Node) -> Node | None:
    op, x = node.op, cast(node.inputs[0], node.dtype)
    assert isinstance(op, SoftmaxOp | LogSoftmaxOp)
    if not _has_kernel(node) or len(op.axes) != 1:
        return None
    result = pointwise(op.name, x, axis=op.axes[0] - x.ndim)
    # Where a row is masked whole, ONNX gives NaN.
    masked = ops.ReduceAll(x == -float("inf"), op.axes, keepdims=True)
    return ops.Where(masked, 0 if isinstance(op, SoftmaxOp) else x, result)


@DIRECT.on(ConvolutionOp)
def convolution(node: Node) -> Node | None:
    op, (_, filters) = node.op, node.inputs
    assert isinstance(op, ConvolutionOp)
    if not _has_kernel(node) or filters.batched:
        return None
    kernel = ops.Transpose(cast(filters, node.dtype), (3, 2, 0, 1))
    return _on_image(
        "Conv", node, op.windows, kernel, group=op.groups, dilations=op.windows.dilations
    )


@DIRECT.on(MaxPooling2dOp, AveragePooling2dOp)
def pool(node: Node) -> Node | None:
    op = node.op
    assert isinstance(op, MaxPooling2dOp | AveragePooling2dOp)
    too_wide = any(max(pair) >= size for pair, size in zip(op.windows.padding, op.windows.sizes))
    if not _has_kernel(node) or too_wide:
        return None
    if isinstance(op, MaxPooling2dOp):
        return _on_image("MaxPool", node, op.windows)
    return _on_image("AveragePool", node, op.windows, count_include_pad=1)


def _on_image(
    operator: str, node: Node, windows: Windows, *shared: Node, **attributes: Any
) -> Node:
    height, width, channels = node.shape
    before, after = zip(*windows.padding)
    image = ops.Transpose(cast(node.inputs[0], node.dtype), (2, 0, 1))
    attributes |= {"kernel_shape": windows.sizes, "strides": windows.steps, "pads": before + after}
    result = direct(operator, (channels, height, width), image, *shared, **attributes)
    return ops.Transpose(result, (1, 2, 0))
