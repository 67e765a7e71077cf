"""Builds a saved node, with the checks that its constructor would have made.

Generated code does not check what construction has. Without these, a file could make it read or
write outside its buffers.
"""

from __future__ import annotations

from collections.abc import Sequence

from graphc.ir import Node, Op, Output, as_array
from graphc.ops.batch import OfBatch
from graphc.ops.convolution import ConvolutionFilterGradOp, ConvolutionInputGradOp
from graphc.ops.elementwise import TABLE
from graphc.ops.indexing import IndexOp
from graphc.ops.pooling import MaxPooling2dGradOp
from graphc.ops.primitives import (
    BatchBroadcastOp,
    BroadcastOp,
    CheckIndex,
    ConcatenateOp,
    Contract,
    DiagonalOp,
    Elementwise,
    GatherOp,
    PadOp,
    Reduce,
    ReshapeOp,
    ScanOp,
    ScatterOp,
    WindowOp,
)
from graphc.ops.products import OuterOp
from graphc.ops.random import DropoutOp, RandomCategoricalOp, RandomOp
from graphc.ops.sliding import OverlapAddOp
from graphc.ops.statistics import NormOp
from graphc.storage.parameters import LARGEST, Invalid, require
from graphc.transforms.derivatives.custom_gradient import CustomGradientOp


def build(op: Op, inputs: Sequence[Node], name: str | None) -> Node:
    """The node of `op` on `inputs`."""
    if any(bool(x.type.parts) != isinstance(op, Output) for x in inputs):
        raise Invalid("a loop's results are read through Output, and nothing else is")
    if isinstance(op, Elementwise):
        count = len(TABLE[op.function].derivatives)
        require(len(inputs) == count, f"{count} inputs", len(inputs))
    elif isinstance(op, GatherOp):
        x, indices = inputs
        inputs = x, _in_range(indices, x.shape[op.axis])
    elif isinstance(op, ScatterOp):
        indices, values = inputs
        inputs = _in_range(indices, op.size), values
    node = op(*inputs, name=name)
    require(node.size <= LARGEST, "a shape that an array can have", node.shape)
    if not _is_sound(node):
        raise Invalid(f"{op} with these parameters cannot take {list(inputs)}")
    return node


def _in_range(indices: Node, size: int) -> Node:
    """The indices with a check at run time, unless they plainly have one."""
    source = indices
    for _ in range(2):
        if isinstance(source.op, ReshapeOp | BroadcastOp):
            source = source.inputs[0]
    if isinstance(source.op, CheckIndex) and source.op.size == size:
        return indices
    return CheckIndex(size, wraps=False)(indices)


def _is_sound(node: Node) -> bool:
    op, inputs = node.op, node.inputs
    match op:
        case Contract():
            return len(set(op.output)) == len(op.output)
        case NormOp():
            return op.p != 0
        case OuterOp():
            return all(x.ndim == 1 for x in inputs)
        case ConcatenateOp():
            return all(x.dtype == node.dtype for x in inputs)
        case DiagonalOp():
            return op.axis1 != op.axis2
        case IndexOp():
            return sum(item is not None for item in op.key) == inputs[0].ndim
        case PadOp():
            return as_array(op.value, node.dtype, "The value of Pad").ndim == 0
        case Reduce(kind="max" | "min"):
            return node.dtype == bool or all(inputs[0].shape[axis] for axis in op.axes)
        case WindowOp():
            return len(op.axes) == len(op.sizes) == len(op.steps) == len(op.dilations)
        case OverlapAddOp():
            return _is_adjoint(op.window(node), inputs[0]) and len(op.lengths) == len(
                op.window.axes
            )
        case ConvolutionInputGradOp():
            return _is_adjoint(op.result(node, inputs[1]), inputs[0])
        case ConvolutionFilterGradOp():
            return _is_adjoint(op.result(inputs[0], node), inputs[1])
        case MaxPooling2dGradOp():
            grad, x, maxima = inputs
            return grad.shape == maxima.shape == (*op.windows.positions(x, op), x.shape[2])
        case OfBatch():
            like = inputs[isinstance(op, BatchBroadcastOp) :]
            return len(like) <= 1 and all(x.batch == op.batch for x in like)
        case RandomOp():
            operands = {DropoutOp: 2, RandomCategoricalOp: 1}.get(type(op), 0)
            steps = inputs[operands:]
            return all(x.dtype.kind == "i" and not x.shape and not x.batched for x in steps)
        case ScanOp():
            enough_outputs = op.carries <= len(op.body.outputs)
            return enough_outputs and op.carries + op.sequences <= len(inputs)
        case CustomGradientOp():
            return len(inputs) == len(op.backward.inputs) + len(op.backward.outputs)
    return True


def _is_adjoint(forward: Node, grad: Node) -> bool:
    """Whether a gradient fits the forward operation, which makes checks of its own."""
    return _is_sound(forward) and forward.shape == grad.shape
