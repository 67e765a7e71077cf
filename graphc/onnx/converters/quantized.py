"""Quantisation to graphc's integer types, and products of such integers."""

from __future__ import annotations

import numpy as np

from graphc import ops
from graphc.ir import Node, as_dtype
from graphc.onnx.converters.products import matmul
from graphc.onnx.converters.shapes import unsqueeze
from graphc.onnx.folding import arange
from graphc.onnx.table import Site, converts
from graphc.onnx.tensors import dtype_of
from graphc.onnx.values import Value, aligned, position
from graphc.ops.elementwise import cast

_INT32 = as_dtype(np.int32)


def _with_parameters(x: Value, axis: int, block_size: int, *parameters: Value) -> list[Node]:
    """Scales or zero points for the tensor, an axis or blocks, shaped to broadcast against `x`."""

    def spread(parameter: Value) -> Value:
        if block_size:
            blocks = arange(x.shape[axis]) // block_size
            return parameter.like(ops.Gather(parameter.node, blocks, parameter.axis(axis)))
        if parameter.node.size == 1:
            return parameter.like(ops.Reshape(parameter.node, ()))
        return unsqueeze(parameter, list(range(1, x.rank - position(axis, x.rank))))

    return aligned([x, *map(spread, parameters)])[0]


@converts("QuantizeLinear", ignore=("saturate",))
def quantize(
    x: Value,
    scale: Value,
    zero: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Value:
    dtype = zero.dtype if zero else dtype_of(output_dtype) if output_dtype else as_dtype(np.uint8)
    node, step, *offset = _with_parameters(x, axis, block_size, scale, *([zero] if zero else []))
    levels = cast(ops.Round(node / step), as_dtype(np.float32))
    levels = levels + cast(offset[0], levels.dtype) if offset else levels
    return x.like(cast(ops.Clip(levels, np.iinfo(dtype).min, np.iinfo(dtype).max), dtype))


@converts("DequantizeLinear")
def dequantize(
    x: Value,
    scale: Value,
    zero: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Value:
    dtype = dtype_of(output_dtype) if output_dtype else scale.dtype
    node, step, *offset = _with_parameters(x, axis, block_size, scale, *([zero] if zero else []))
    levels = cast(node, _INT32) - cast(offset[0], _INT32) if offset else node
    return x.like(cast(cast(levels, as_dtype(np.float32)) * step, dtype))


@converts("MatMulInteger")
def matmul_integer(
    a: Value, b: Value, a_zero: Value | None = None, b_zero: Value | None = None, *, site: Site
) -> Value:
    if a_zero and a_zero.rank == 1:  # One for each row.
        a_zero = unsqueeze(a_zero, [1])
    return matmul(_centred(a, a_zero), _centred(b, b_zero), site=site)


def _centred(x: Value, zero: Value | None) -> Value:
    if zero is None:
        return x.like(cast(x.node, _INT32))
    (node, offset), place = aligned([x, zero])
    return Value(cast(node, _INT32) - cast(offset, _INT32), place)
