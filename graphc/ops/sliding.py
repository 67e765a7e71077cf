"""Sliding windows and their adjoint, on which convolution and pooling are built."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from graphc.errors import ShapeError
from graphc.ir import Array, Node, Op, Shape, Type, label
from graphc.ir.fields import DistinctAxes, Positive
from graphc.ir.record import record
from graphc.ops.axes import AlongAxes, shifted
from graphc.ops.matrices import DiagonalOp
from graphc.ops.reductions import ReduceSumOp
from graphc.ops.reshape import reshape
from graphc.ops.views import (
    Coordinate,
    View,
    affine,
    dilate,
    flip,
    pad,
    place,
    select,
    transpose,
)


@record
class WindowOp(AlongAxes, View):
    """Each of `axes` becomes the windows' positions; the axes within a window are appended."""

    axes: DistinctAxes
    sizes: tuple[Positive, ...]
    steps: tuple[Positive, ...]
    dilations: tuple[Positive, ...]

    @property
    def spans(self) -> tuple[int, ...]:
        """The cells from a window's first to its last, along each axis."""
        return tuple((size - 1) * gap + 1 for size, gap in zip(self.sizes, self.dilations))

    def infer(self, x: Node) -> Type:
        return x.type.with_shape(self.result_shape(x.shape, label(x)))

    def result_shape(self, shape: Shape, what: str) -> Shape:
        """The shape of the windows of `what`, which has `shape`."""
        positions = list(shape)
        for axis, span, step in zip(self.axes, self.spans, self.steps):
            if span > shape[axis]:
                raise ShapeError(f"A window of {span} cells does not fit axis {axis} of {what}")
            positions[axis] = (shape[axis] - span) // step + 1
        return (*positions, *self.sizes)

    def coordinates(self, x: Node) -> tuple[Coordinate, ...]:
        terms = [{axis: 1} for axis in range(x.ndim)]
        for index, axis in enumerate(self.axes):
            terms[axis] = {axis: self.steps[index], x.ndim + index: self.dilations[index]}
        return tuple(affine(x.ndim + len(self.axes), coefficients) for coefficients in terms)

    def evaluate(self, xp: Any, node: Node, x: Array) -> Array:
        every = xp.lib.stride_tricks.sliding_window_view(x, self.spans, shifted(self.axes))
        steps = dict(zip(shifted(self.axes), self.steps))
        strides = [*(steps.get(axis, 1) for axis in range(x.ndim)), *self.dilations]
        return every[tuple(slice(None, None, stride) for stride in strides)]

    def vjp(self, grad: Node, node: Node, wanted: Sequence[int]) -> list[Node]:
        lengths = tuple(node.inputs[0].shape[axis] for axis in self.axes)
        return [OverlapAddOp(self, lengths)(grad)]


@record
class OverlapAddOp(Op):
    """Adds each window back where it came from. The windowed axes had `lengths`."""

    window: WindowOp
    lengths: Shape

    def _shape(self, x: Node) -> Shape:
        lengths = dict(zip(self.window.axes, self.lengths))
        return tuple(lengths.get(axis, x.shape[axis]) for axis in range(x.ndim - len(lengths)))

    def infer(self, x: Node) -> Type:
        shape = self._shape(x)
        if self.window.result_shape(shape, str(shape)) != x.shape:
            raise ShapeError(f"OverlapAdd needs the windows of {shape}, but got {label(x)}")
        return x.type.with_shape(shape)

    def decompose(self, x: Node) -> Node:
        """Cuts each axis into blocks of one step, so that every block only gathers."""
        shape, window = self._shape(x), self.window
        rank = len(shape)
        # With a step of 1, a dilation is the distance between blocks; else it is filled with zeros.
        gaps = [gap if step == 1 else 1 for step, gap in zip(window.steps, window.dilations)]
        for index, span in enumerate(window.spans):
            if gaps[index] != window.dilations[index]:
                x = dilate(x, rank + index, window.dilations[index])
                x = select(x, {rank + index: range(span)})
        blocks = self._blocks(x, rank, gaps)
        # Each cell within a block moves to just after its block, and the two axes merge.
        order, merged = [], list(blocks.shape[:rank])
        for axis in range(rank):
            order.append(axis)
            if axis in window.axes:
                order.append(rank + window.axes.index(axis))
                merged[axis] *= blocks.shape[order[-1]]
        return place(reshape(transpose(blocks, order), merged), [0] * rank, shape)

    def _blocks(self, x: Node, rank: int, gaps: Sequence[int]) -> Node:
        """Cell `r` of block `j` is the sum over `q` of cell `q * step + r` of window `j - q`."""
        axes, steps = self.window.axes, self.window.steps
        inner = tuple(range(rank, x.ndim))
        counts = tuple(-(-x.shape[axis] // step) for axis, step in zip(inner, steps))
        widths = {axis: (0, -x.shape[axis] % step) for axis, step in zip(inner, steps)}
        for axis, count, gap in zip(axes, counts, gaps):
            widths[axis] = ((count - 1) * gap,) * 2
        x = pad(x, widths)
        if all(count == 1 for count in counts):
            return x
        ones = (1,) * len(axes)
        # The axes after `rank` become: q, the windows that reach the block, r.
        x = WindowOp(axes + inner, counts + steps, ones + steps, (*gaps, *ones))(x)
        x = flip(x, inner)
        for left in range(len(axes), 0, -1):
            x = DiagonalOp(0, rank, rank + left)(x)
        summed = ReduceSumOp(tuple(range(rank + len(axes), x.ndim)))(x)
        return summed if summed.dtype == x.dtype else summed.astype(x.dtype)

    def vjp(self, grad: Node, node: Node, wanted: Sequence[int]) -> list[Node]:
        return [self.window(grad)]

    def vectorize(self, node: Node, inputs: Sequence[Node], mapped: Sequence[bool]) -> Node:
        window = replace(self.window, axes=shifted(self.window.axes))
        return OverlapAddOp(window, self.lengths)(*inputs)
