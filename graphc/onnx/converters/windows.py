"""Convolutions and pools, over any number of spatial axes.

ONNX has the channels first. For an image, they move last and back through Transpose views, around
the core's own Convolution and pools; the scheduler picks what lies where in memory.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from string import ascii_uppercase
from typing import Any, Literal, TypeAlias

import numpy as np

from graphc import ops
from graphc.errors import GraphError, ShapeError
from graphc.ir import Node, Shape
from graphc.onnx.converters.layers import per_channel
from graphc.onnx.converters.reductions import limit
from graphc.onnx.converters.shapes import cropped
from graphc.onnx.folding import arange
from graphc.onnx.table import Ints, Site, converts
from graphc.onnx.values import MixesExamples, Value, reshaped, sliced
from graphc.ops.primitives import Iota, WindowOp

AutoPad: TypeAlias = Literal["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"]
Pairs: TypeAlias = list[tuple[int, int]]


@dataclass(frozen=True)
class Grid:
    """Where the windows lie on the last axes of a node."""

    sizes: Shape
    steps: Shape
    dilations: Shape
    padding: Pairs

    @classmethod
    def of(
        cls,
        x: Value,
        sizes: Sequence[int],
        auto_pad: AutoPad,
        strides: Ints | None,
        dilations: Ints | None,
        pads: Ints | None,
    ) -> Grid:
        x.axes(range(1, x.rank))
        count = x.rank - 2
        pads = pads if pads and auto_pad == "NOTSET" else [0] * 2 * count
        steps, gaps = tuple(strides or [1] * count), tuple(dilations or [1] * count)
        grid = cls(tuple(sizes), steps, gaps, list(zip(pads[:count], pads[count:], strict=True)))
        if {len(sizes), len(steps), len(gaps)} != {count} or min(*sizes, *steps, *gaps) < 1:
            raise ShapeError(f"windows of {grid.sizes} with steps of {steps} do not fit {x.shape}")
        if auto_pad in ("NOTSET", "VALID"):
            return grid
        spare = [
            max((-(-length // step) - 1) * step + span - length, 0)
            for length, step, span in zip(x.shape[2:], steps, grid.spans)
        ]
        return replace(grid, padding=[_halves(total, auto_pad) for total in spare])

    @property
    def spans(self) -> Shape:
        return tuple((size - 1) * gap + 1 for size, gap in zip(self.sizes, self.dilations))

    @property
    def cells(self) -> tuple[int, ...]:
        """The axes within each window, in what `windows` gives."""
        return tuple(range(-len(self.sizes), 0))

    def covering(self, lengths: Shape) -> Grid:
        """With a last, partial window on each axis, unless it would start in the padding."""
        padding = []
        for length, step, span, (before, after) in zip(
            lengths, self.steps, self.spans, self.padding
        ):
            last = -((span - before - length - after) // step) * step
            last -= step * (last >= before + length)
            padding.append((before, max(after, last + span - before - length)))
        return replace(self, padding=padding)

    def windows(self, x: Node, fill: Any) -> Node:
        first = x.ndim - len(self.sizes)
        padded = ops.Pad(x, [(0, 0)] * first + self.padding, fill)
        return WindowOp(tuple(range(first, x.ndim)), self.sizes, self.steps, self.dilations)(padded)


def _halves(total: int, auto_pad: AutoPad) -> tuple[int, int]:
    small, large = total // 2, total - total // 2
    return (small, large) if auto_pad == "SAME_UPPER" else (large, small)


def _is_one_image(x: Node, grid: Grid) -> bool:
    return len(grid.sizes) == 2 and math.prod(x.shape[:-3]) == 1


def _channels_last(function: Callable[[Node], Node], x: Node) -> Node:
    image = ops.Transpose(reshaped(x, x.shape[-3:]), (1, 2, 0))
    result = ops.Transpose(function(image), (2, 0, 1))
    return reshaped(result, (*x.shape[:-3], *result.shape))


def _convolved(x: Node, filters: Node, grid: Grid, groups: int) -> Node:
    """`filters` is `(out, in / groups, *window)`."""
    if _is_one_image(x, grid):
        kernel = ops.Transpose(filters, (2, 3, 1, 0))
        options = grid.steps, grid.padding, grid.dilations, groups
        return _channels_last(lambda image: ops.Convolution(image, kernel, *options), x)
    count = len(grid.sizes)
    leading, (channels, *lengths) = x.shape[: -count - 1], x.shape[-count - 1 :]
    windows = grid.windows(reshaped(x, (*leading, groups, channels // groups, *lengths)), 0)
    kernel = reshaped(filters, (groups, filters.shape[0] // groups, *filters.shape[1:]))
    places, cells = ascii_uppercase[:count], ascii_uppercase[count : 2 * count]
    result = ops.Einsum(f"...gi{places}{cells},goi{cells}->...go{places}", windows, kernel)
    return reshaped(result, (*leading, filters.shape[0], *result.shape[-count:]))


def _shared(filters: Value, kernel_shape: Ints | None) -> Node:
    if filters.place:
        raise MixesExamples("its filters have the batch axis")
    if kernel_shape and tuple(kernel_shape) != filters.shape[2:]:
        raise ShapeError(f"kernel_shape is {kernel_shape}, but the filters are {filters.shape}")
    return filters.node


def _biased(y: Value, bias: Value | None) -> Value:
    return y if bias is None else y.like(y.node + per_channel(y, bias)[0])


@converts("Conv")
def convolution(
    x: Value,
    filters: Value,
    bias: Value | None = None,
    *,
    auto_pad: AutoPad,
    group: int,
    kernel_shape: Ints | None = None,
    strides: Ints | None = None,
    dilations: Ints | None = None,
    pads: Ints | None = None,
) -> Value:
    grid = Grid.of(x, filters.shape[2:], auto_pad, strides, dilations, pads)
    return _biased(x.like(_convolved(x.node, _shared(filters, kernel_shape), grid, group)), bias)


@converts("ConvTranspose")
def transposed_convolution(
    x: Value,
    filters: Value,
    bias: Value | None = None,
    *,
    auto_pad: AutoPad,
    group: int,
    kernel_shape: Ints | None = None,
    strides: Ints | None = None,
    dilations: Ints | None = None,
    pads: Ints | None = None,
    output_padding: Ints | None = None,
    output_shape: Ints | None = None,
) -> Value:
    """A convolution with the flipped filters, over `x` with zeros between its elements."""
    grid = Grid.of(x, filters.shape[2:], "NOTSET", strides, dilations, pads)
    count, node = len(grid.sizes), x.node
    widths = [(0, 0)] * (node.ndim - count)
    for axis, length in enumerate(x.shape[2:]):
        step, reach = grid.steps[axis], grid.spans[axis] - 1
        extra = output_padding[axis] if output_padding else 0
        before, after = grid.padding[axis]
        if output_shape or auto_pad.startswith("SAME"):
            wanted = output_shape[axis - count] if output_shape else length * step
            spare = (length - 1) * step + 1 + reach + extra - wanted
            before, after = _halves(spare, auto_pad) if spare > 0 else (0, spare)
        node = _spaced(node, axis - count, step)
        widths.append((reach - before, reach - after + extra - (step - 1)))
    padding = [(max(before, 0), max(after, 0)) for before, after in widths[-count:]]

    ins, outs, *window = filters.shape
    kernel = reshaped(_shared(filters, kernel_shape), (group, ins // group, outs, *window))
    kernel = reshaped(ops.SwapAxes(kernel, 1, 2), (group * outs, ins // group, *window))
    dense = Grid(grid.sizes, (1,) * count, grid.dilations, padding)
    result = _convolved(cropped(node, widths), ops.Flip(kernel, grid.cells), dense, group)
    return _biased(x.like(result), bias)


def _spaced(x: Node, axis: int, step: int) -> Node:
    """`x` with `step - 1` zeros after each element along `axis`."""
    if step == 1:
        return x
    axis %= x.ndim
    widths = [(0, (step - 1) * (other == axis + 1)) for other in range(x.ndim + 1)]
    padded = ops.Pad(ops.ExpandDims(x, axis + 1), widths)
    return reshaped(padded, (*x.shape[:axis], x.shape[axis] * step, *x.shape[axis + 1 :]))


@converts("MaxPool")
def max_pool(
    x: Value,
    *,
    auto_pad: AutoPad,
    kernel_shape: Ints,
    site: Site,
    strides: Ints | None = None,
    dilations: Ints | None = None,
    pads: Ints | None = None,
    ceil_mode: int = 0,
    storage_order: int = 0,
) -> list[Value]:
    grid = Grid.of(x, kernel_shape, auto_pad, strides, dilations, pads)
    grid = grid.covering(x.shape[2:]) if ceil_mode else grid
    windows = grid.windows(x.node, limit(x.dtype, highest=False))
    if _is_one_image(x.node, grid) and grid.dilations == (1, 1):
        options = grid.sizes, grid.steps, grid.padding
        pooled = _channels_last(lambda image: ops.MaxPooling2d(image, *options), x.node)
    else:
        pooled = ops.ReduceMax(windows, grid.cells)
    if site.outputs == 1:
        return [x.like(pooled)]

    lengths = x.shape[2:]
    numbers = reshaped(Iota(x.node.size)(), x.node.shape)
    if storage_order:
        plane = arange(math.prod(lengths))
        numbers = numbers + (plane.reshape(lengths, order="F") - plane.reshape(lengths))
    if x.place and site.folder.batch_size is not None:
        if x.place.outer != 1:
            raise MixesExamples
        numbers = numbers + ops.BatchIndex(site.spread(x.node)) * x.node.size
    flat = (*pooled.shape, math.prod(grid.sizes))
    candidates = reshaped(grid.windows(numbers, -1), flat)
    wins = (reshaped(windows, flat) == ops.ExpandDims(pooled, -1)) & (candidates >= 0)
    first = ops.ExpandDims(ops.ArgMax(wins, -1), -1)
    return [x.like(pooled), x.like(sliced(ops.TakeAlongAxis(candidates, first, -1), -1, 0))]


@converts("AveragePool")
def average_pool(
    x: Value,
    *,
    auto_pad: AutoPad,
    kernel_shape: Ints,
    strides: Ints | None = None,
    dilations: Ints | None = None,
    pads: Ints | None = None,
    ceil_mode: int = 0,
    count_include_pad: int = 0,
) -> Value:
    stated = Grid.of(x, kernel_shape, auto_pad, strides, dilations, pads)
    grid = stated.covering(x.shape[2:]) if ceil_mode else stated
    if count_include_pad and grid != stated and max(grid.dilations) > 1:
        raise GraphError(
            "ceil_mode with dilations and count_include_pad is not supported: ONNX's reference "
            "and ONNX Runtime divide the last window differently"
        )
    total = ops.ReduceSum(grid.windows(x.node, 0), grid.cells)
    counts = np.ones((), np.int64)
    for axis, length in enumerate(x.shape[2:]):
        before, after = stated.padding[axis]
        low, high = (0, before + length + after) if count_include_pad else (before, before + length)
        starts = arange(total.shape[axis - len(grid.sizes)]) * grid.steps[axis]
        # The number of a window's cells that lie before each bound.
        under = [
            np.clip(-((starts - bound) // grid.dilations[axis]), 0, grid.sizes[axis])
            for bound in (low, high)
        ]
        inside = under[1] - under[0]
        counts = np.multiply.outer(counts, inside[:1] if np.all(inside == inside[:1]) else inside)
    return x.like(total / counts.astype(x.dtype))


@converts("LpPool")
def lp_pool(
    x: Value,
    *,
    auto_pad: AutoPad,
    kernel_shape: Ints,
    p: float,
    strides: Ints | None = None,
    dilations: Ints | None = None,
    pads: Ints | None = None,
    ceil_mode: int = 0,
) -> Value:
    grid = Grid.of(x, kernel_shape, auto_pad, strides, dilations, pads)
    grid = grid.covering(x.shape[2:]) if ceil_mode else grid
    return x.like(ops.Norm(grid.windows(x.node, 0), grid.cells, p))


@converts("GlobalAveragePool")
def global_average_pool(x: Value) -> Value:
    return x.like(ops.ReduceMean(x.node, x.axes(range(2, x.rank)), keepdims=True))


@converts("GlobalMaxPool")
def global_max_pool(x: Value) -> Value:
    return x.like(ops.ReduceMax(x.node, x.axes(range(2, x.rank)), keepdims=True))


@converts("GlobalLpPool")
def global_lp_pool(x: Value, *, p: float) -> Value:
    return x.like(ops.Norm(x.node, x.axes(range(2, x.rank)), p, keepdims=True))
