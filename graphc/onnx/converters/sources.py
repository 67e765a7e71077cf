"""Operators that make a tensor: constants, shapes, ranges and random draws."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from graphc import ops
from graphc.errors import ShapeError
from graphc.ir import Constant, DType, Node, default_dtype
from graphc.ir.dtypes import FLOAT32, INT64
from graphc.onnx.table import Floats, Ints, Known, Site, converts
from graphc.onnx.values import Dims, Place, Value
from graphc.ops.elementwise import cast
from graphc.ops.primitives import Iota


@converts("Constant")
def constant(
    *,
    value: Known | None = None,
    value_float: float | None = None,
    value_floats: Floats | None = None,
    value_int: int | None = None,
    value_ints: Ints | None = None,
) -> Value:
    floats = [np.array(x, FLOAT32) for x in (value_float, value_floats) if x is not None]
    ints = [np.array(x, INT64) for x in (value_int, value_ints) if x is not None]
    (array,) = [*floats, *ints, *([] if value is None else [value])]
    return Value(Constant(array))


@converts("ConstantOfShape")
def constant_of_shape(shape: Dims, *, value: Known | None = None) -> Value:
    fill = np.zeros((), FLOAT32) if value is None else value.reshape(())
    return filled(Constant(fill), shape)


def filled(x: Node, shape: Dims) -> Value:
    """The scalar `x` in a shape that may hold the batch."""
    sizes, axis = shape
    if axis is None:
        return Value(ops.BroadcastTo(x, sizes))
    place = Place(axis, 1, sizes[axis])
    return Value(
        ops.BroadcastTo(x, sizes if place.merged else sizes[:axis] + sizes[axis + 1 :]), place
    )


@converts("Shape")
def shape_of(x: Value, *, site: Site, start: int = 0, end: int | None = None) -> Value:
    sizes = np.array(x.shape, INT64)[start:end]
    in_batch = np.array([axis == x.batch_axis for axis in range(x.rank)], bool)[start:end]
    n = site.folder.batch_size
    if n is None or not in_batch.any():
        return Value(Constant(sizes))
    return Value(ops.Where(in_batch, n * sizes, sizes))


@converts("Size")
def size_of(x: Value, *, site: Site) -> Value:
    size, n = Constant(x.node.size, INT64), site.folder.batch_size
    return Value(size if n is None or x.place is None else n * size)


@converts("Range", ignore=("stash_type",))
def range_of(start: Value, limit: Value, delta: Value, *, site: Site) -> Value:
    first, step = (site.folder.array(x).item() for x in (start, delta))
    counts = (first, step) == (0, 1) and start.dtype.kind == "i"
    if counts and site.folder.dims(limit) == Dims((1,), 0):
        return Value(ops.BatchIndex(site.batch_size().inputs[-1]), Place(0))
    span = site.folder.array(limit).item() - first
    count = math.ceil(span / step) if start.dtype.kind == "f" else -(-span // step)
    return Value(first + Iota(max(count, 0))() * step)


@converts("EyeLike")
def eye_like(x: Value, *, k: int, dtype: DType | None = None) -> Value:
    rows, columns = (x.node.shape[axis] for axis in x.axes(range(x.rank)))
    on_diagonal = ops.ExpandDims(Iota(rows)(), 1) + k == Iota(columns)()
    return Value(cast(on_diagonal, dtype or x.dtype))


def _draw(kind: Any, shape: Any, batched: bool, dtype: DType) -> Node:
    with default_dtype(dtype):
        draw: Node = kind(shape, batched)
    return draw


@converts("RandomUniform", ignore=("seed",))
def uniform(*, shape: Ints, dtype: DType, low: float, high: float) -> Value:
    return Value(low + (high - low) * _draw(ops.RandomUniform, shape, False, dtype))


@converts("RandomNormal", ignore=("seed",))
def normal(*, shape: Ints, dtype: DType, mean: float, scale: float) -> Value:
    return Value(mean + scale * _draw(ops.RandomNormal, shape, False, dtype))


@converts("RandomUniformLike", ignore=("seed",))
def uniform_like(x: Value, *, low: float, high: float, dtype: DType | None = None) -> Value:
    draw = _draw(ops.RandomUniform, x.node.shape, bool(x.place), dtype or x.dtype)
    return x.like(low + (high - low) * draw)


@converts("RandomNormalLike", ignore=("seed",))
def normal_like(x: Value, *, mean: float, scale: float, dtype: DType | None = None) -> Value:
    draw = _draw(ops.RandomNormal, x.node.shape, bool(x.place), dtype or x.dtype)
    return x.like(mean + scale * draw)


@converts("Dropout", ignore=("seed",))
def dropout(
    x: Value, ratio: float = 0.5, training_mode: int = 0, *, is_test: int = 1
) -> list[Value]:
    """Up to opset 6, `is_test` says what `training_mode` does from opset 12."""
    if (is_test and not training_mode) or ratio == 0:
        return [x, x.like(cast(ops.OnesLike(x.node), np.dtype(bool)))]
    if not 0 < ratio < 1:
        raise ShapeError(f"its ratio is {ratio}, which is not between 0 and 1")
    kept = _draw(ops.RandomUniform, x.node.shape, bool(x.place), FLOAT32) >= ratio
    return [x.like(ops.Where(kept, x.node / (1 - ratio), 0)), x.like(kept)]
