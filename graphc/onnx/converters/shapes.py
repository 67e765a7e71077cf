"""Operators that rearrange elements. All are views, so the scheduler can read through them."""

from __future__ import annotations

import math
from itertools import accumulate, pairwise
from typing import Literal

import numpy as np

from graphc import ops
from graphc.errors import ShapeError
from graphc.ir import Constant, Node, Shape
from graphc.onnx.converters.sources import filled
from graphc.onnx.folding import arange
from graphc.onnx.table import Ints, Site, converts
from graphc.onnx.values import (
    Dims,
    MixesExamples,
    Place,
    Value,
    aligned,
    common_place,
    position,
    reshaped,
    sliced,
)

_TO_THE_END = 2**31 - 1
"""Exporters write an open end as the largest int32 or int64."""


@converts("Reshape")
def reshape(x: Value, shape: Dims, *, site: Site, allowzero: int = 0) -> Value:
    sizes, batch_axis = list(shape.sizes), shape.batch_axis
    for axis, size in enumerate(sizes):
        if size == 0 and not allowzero:
            sizes[axis] = x.shape[axis]
            batch_axis = axis if axis == x.batch_axis else batch_axis
    if -1 in sizes:
        unknown = sizes.index(-1)
        rest = math.prod(sizes[:unknown] + sizes[unknown + 1 :])
        if x.place and batch_axis is None:
            batch_axis = unknown
        if rest <= 0 or x.node.size % rest or (batch_axis is not None and not x.place):
            raise (MixesExamples if x.place else ShapeError)(
                f"{x.shape} does not fit {shape.sizes}"
            )
        sizes[unknown] = x.node.size // rest
    if x.place and batch_axis is None:
        return _batch_to_axis(x, sizes, site)
    if batch_axis is not None and not x.place:
        return _axis_to_batch(x, sizes, batch_axis)
    return regrouped(x, tuple(sizes), batch_axis)


def regrouped(x: Value, sizes: Shape, batch_axis: int | None) -> Value:
    """The elements, in ONNX's order, in other axes. The batch is to lie in `batch_axis`."""
    if x.place is None or batch_axis is None:
        return Value(reshaped(x.node, sizes))
    outer = 1
    if x.node.size:
        before_batch = math.prod(x.shape[: x.place.axis]) * x.place.outer
        outer, left_over = divmod(before_batch, math.prod(sizes[:batch_axis]))
        if left_over or sizes[batch_axis] % outer:
            raise MixesExamples("it cuts across the examples")
    place = Place(batch_axis, outer, sizes[batch_axis] // outer)
    own = sizes if place.merged else sizes[:batch_axis] + sizes[batch_axis + 1 :]
    return Value(reshaped(x.node, own), place)


def _batch_to_axis(x: Value, sizes: Ints, site: Site) -> Value:
    """A fixed shape fixes the number of examples."""
    everyone = site.spread(x.node)
    count = math.prod(sizes) // x.node.size
    if x.place != Place(0) or count == 1:
        raise MixesExamples(f"it has the fixed shape {tuple(sizes)}, with no room for the batch")
    return Value(reshaped(ops.BatchToAxis(everyone, count), sizes))


def _axis_to_batch(x: Value, sizes: Ints, batch_axis: int) -> Value:
    if batch_axis != 0 or sizes[0] != 1:
        raise MixesExamples("it makes the batch out of a fixed axis")
    return Value(ops.AxisToBatch(ops.Reshape(x.node, (-1, *sizes[1:]))), Place(0))


@converts("Flatten")
def flatten(x: Value, *, axis: int) -> Value:
    axis = axis if axis == x.rank else position(axis, x.rank)
    sizes = math.prod(x.shape[:axis]), math.prod(x.shape[axis:])
    return regrouped(x, sizes, None if x.place is None else int(x.place.axis >= axis))


@converts("Transpose")
def transpose(x: Value, *, perm: Ints | None = None) -> Value:
    return x.transposed(range(x.rank)[::-1] if perm is None else perm)


@converts("Squeeze")
def squeeze(x: Value, axes: Ints | None = None, *, site: Site) -> Value:
    if axes is None:
        fixed = x.batch_axis if site.folder.batch_size is not None else None
        axes = [axis for axis, size in enumerate(x.shape) if size == 1 and axis != fixed]
    return x.without(ops.Squeeze(x.node, x.axes(axes)), axes)


@converts("Unsqueeze")
def unsqueeze(x: Value, axes: Ints) -> Value:
    for axis in sorted(position(axis, x.rank + len(axes)) for axis in axes):
        own = axis - (x.hidden is not None and x.hidden < axis)
        x = x.shifted(ops.ExpandDims(x.node, own), axis - 1, 1)
    return x


@converts("Expand")
def expand(x: Value, shape: Dims) -> Value:
    (node, target), place = aligned([x, filled(Constant(0), shape)])
    sizes = np.broadcast_shapes(node.shape, target.shape)
    return Value(node if sizes == node.shape else ops.BroadcastTo(node, sizes), place)


@converts("Tile")
def tile(x: Value, repeats: Dims) -> Value:
    counts, axis = repeats
    if len(counts) != x.rank:
        raise ShapeError(f"it has {len(counts)} repeats for {x.rank} axes")
    place = x.place and x.place._replace(outer=x.place.outer * counts[x.place.axis])
    if axis is not None and place:
        raise MixesExamples("it repeats the batch for each example")
    if axis is not None:
        if counts[axis] != 1:
            raise MixesExamples
        place = Place(axis, 1, x.shape[axis])
    return Value.from_whole(ops.Tile(x.whole, counts), place)


@converts("Concat")
def concatenate(*xs: Value, axis: int = 1) -> Value:
    place = common_place(xs)
    return Value(ops.Concatenate([x.node for x in xs], xs[0].axis(axis)), place)


@converts("Split")
def split(
    x: Value, split: Ints | None = None, *, site: Site, axis: int = 0, num_outputs: int = 0
) -> list[Value]:
    axis = x.axis(axis)
    size = x.node.shape[axis]
    if split is None:
        each = -(-size // site.outputs)
        split = [min(each, max(size - each * index, 0)) for index in range(site.outputs)]
    if (num_outputs or len(split)) != site.outputs:
        raise ShapeError(f"it has {site.outputs} outputs, but {num_outputs or len(split)} parts")
    if sum(split) != size or min(split) < 0:
        raise ShapeError(f"the parts {split} do not make up an axis of {size}")
    edges = pairwise(accumulate(split, initial=0))
    return [x.like(sliced(x.node, axis, slice(start, end))) for start, end in edges]


@converts("Slice")
def slice_of(
    x: Value, starts: Ints, ends: Dims, axes: Ints | None = None, steps: Ints | None = None
) -> Value:
    axes = list(range(len(starts))) if axes is None else axes
    parts = zip(axes, starts, ends.sizes, steps or [1] * len(starts), strict=True)
    key = [slice(None)] * x.node.ndim
    for index, (axis, start, end, step) in enumerate(parts):
        counts_examples = index == ends.batch_axis
        along_batch = position(axis, x.rank) == x.batch_axis
        takes_all = (start, step) == (0, 1) and end >= (
            x.shape[axis] if counts_examples else _TO_THE_END
        )
        if along_batch and takes_all:
            continue
        if counts_examples:
            raise MixesExamples("it ends at the batch size")
        # Going backwards, ONNX starts at the first element where Python would give nothing.
        key[x.axis(axis)] = slice(max(start, -x.shape[axis]), end, step)
    return x.like(x.node[tuple(key)])


@converts("Pad")
def pad(
    x: Value,
    pads: Ints,
    value: Value | None = None,
    axes: Ints | None = None,
    *,
    mode: Literal["constant", "edge", "reflect", "wrap"],
    site: Site,
) -> Value:
    axes = list(range(x.rank)) if axes is None else axes
    widths = [(0, 0)] * x.node.ndim
    for axis, before, after in zip(axes, pads[: len(axes)], pads[len(axes) :], strict=True):
        if before or after:
            widths[x.axis(axis)] = before, after
    added = [(max(before, 0), max(after, 0)) for before, after in widths]
    if mode == "constant":
        fill = site.folder.array(value).item() if isinstance(value, Value) else value or 0
        return x.like(cropped(ops.Pad(x.node, added, fill), widths))
    node = cropped(x.node, widths)
    for axis, (before, after) in enumerate(added):
        if before or after:
            size = node.shape[axis]
            sources = arange(before + size + after)[:size]
            node = ops.Gather(node, np.pad(sources, (before, after), mode), axis)
    return x.like(node)


def cropped(x: Node, widths: list[tuple[int, int]]) -> Node:
    """What the negative ones among padding's `widths` leave."""
    if all(min(pair) >= 0 for pair in widths):
        return x
    return x[tuple(slice(max(-before, 0), min(after, 0) or None) for before, after in widths)]


@converts("Trilu")
def triangle(x: Value, k: int = 0, *, upper: int) -> Value:
    rows, columns = (x.node.shape[axis] for axis in x.axes((-2, -1)))
    offset = Constant(arange(columns)) - Constant(arange(rows)[:, None])
    return x.like(ops.Where(offset >= k if upper else offset <= k, x.node, np.zeros((), x.dtype)))


@converts("DepthToSpace")
def depth_to_space(x: Value, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Value:
    channels, height, width = (x.node.shape[axis] for axis in x.axes((1, 2, 3)))
    depth = channels // blocksize**2
    parts = (blocksize, blocksize, depth) if mode == "DCR" else (depth, blocksize, blocksize)
    order = (0, 3, 4, 1, 5, 2) if mode == "DCR" else (0, 1, 4, 2, 5, 3)
    blocks = regrouped(x, (x.shape[0], *parts, height, width), x.batch_axis).transposed(order)
    return regrouped(
        blocks, (x.shape[0], depth, height * blocksize, width * blocksize), x.batch_axis
    )


@converts("SpaceToDepth")
def space_to_depth(x: Value, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Value:
    channels, height, width = (x.node.shape[axis] for axis in x.axes((1, 2, 3)))
    rows, columns = height // blocksize, width // blocksize
    order = (0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4)
    sizes = (x.shape[0], channels, rows, blocksize, columns, blocksize)
    blocks = regrouped(x, sizes, x.batch_axis).transposed(order)
    return regrouped(blocks, (x.shape[0], channels * blocksize**2, rows, columns), x.batch_axis)
