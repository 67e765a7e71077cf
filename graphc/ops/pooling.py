"""The maximum and the average of each window of an image."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from graphc.errors import ShapeError
from graphc.ir import DType, Node, NodeLike, Op, Type, as_node, joint_batch, label
from graphc.ir.record import record
from graphc.ops.axes import listed
from graphc.ops.creation import Full, Iota
from graphc.ops.elementwise import cast, float_dtype
from graphc.ops.logic import Where
from graphc.ops.reductions import Reduce, ReduceMaxOp, ReduceMeanOp
from graphc.ops.reshape import reshape
from graphc.ops.windows import IMAGE_AXES, Padding, Pair, Windows

__all__ = ["AveragePooling2d", "MaxPooling2d"]

_WITHIN = (3, 4)


@record
class MaxPooling2dOp(Op):
    """Padding reads the dtype's lowest value, and every window holds a cell of the image."""

    windows: Windows

    def infer(self, x: Node) -> Type:
        positions = self.windows.positions(x, self)
        for axis in IMAGE_AXES:
            first = -self.windows.padding[axis][0]
            last = first + (positions[axis] - 1) * self.windows.steps[axis]
            if not x.shape[axis] or first + self.windows.sizes[axis] <= 0 or last >= x.shape[axis]:
                raise ShapeError(
                    f"{self} of {label(x)} would have a window of nothing but padding: "
                    f"the window is {self.windows.sizes}, and the padding {self.windows.padding}"
                )
        return x.type.with_shape((*positions, x.shape[2]))

    def decompose(self, x: Node) -> Node:
        return Reduce("max", _WITHIN)(self.windows.of(x, _lowest(x.dtype)))

    def vjp(self, grad: Node, node: Node, wanted: Sequence[int]) -> list[Node]:
        return [MaxPooling2dGradOp(self.windows)(grad, *node.inputs, node)]


@record
class MaxPooling2dGradOp(Op):
    """Gives each window's gradient to its first maximum, or its first NaN."""

    windows: Windows

    def infer(self, grad: Node, x: Node, maxima: Node) -> Type:
        shape = MaxPooling2dOp(self.windows).infer(x).shape
        if not grad.shape == maxima.shape == shape:
            raise ShapeError(f"{self} needs the shape {shape}, but got {listed((grad, maxima))}")
        return Type(x.shape, grad.dtype, joint_batch(grad, x, maxima))

    def decompose(self, grad: Node, x: Node, maxima: Node) -> Node:
        count, pool = math.prod(self.windows.sizes), ReduceMaxOp(_WITHIN)
        cells = self.windows.of(x, _lowest(x.dtype))
        order = reshape(cast(Iota(count)(), np.dtype(np.int32)), self.windows.sizes)
        wins = pool.winners(cells, maxima)
        if any(map(any, self.windows.padding)):  # Padding may tie with the image, at -inf.
            wins = wins & self.windows.of(Full((*x.shape[:2], 1), True), False)
        first = Reduce("min", _WITHIN)(Where(wins, order, count))
        chosen = Where(order == pool.against(first, cells), pool.against(grad, cells), 0)
        return self.windows.add_up(chosen, x.shape)


@record
class AveragePooling2dOp(Op):
    """Padding counts as zero."""

    windows: Windows

    def infer(self, x: Node) -> Type:
        shape = (*self.windows.positions(x, self), x.shape[2])
        return Type(shape, float_dtype(x), x.batch)

    def decompose(self, x: Node) -> Node:
        return ReduceMeanOp(_WITHIN)(self.windows(x))


def _lowest(dtype: DType) -> float:
    if dtype.kind in "iu":
        return int(np.iinfo(dtype).min)
    return -math.inf if dtype.kind == "f" else False


def _covering(windows: Windows, x: Node) -> Windows:
    """More padding at the end, for one more window, unless that would start beyond the image."""
    padding = []
    for axis, padded in enumerate(windows.padded(x.shape)):
        size, (before, after) = windows.sizes[axis], windows.padding[axis]
        more = (size - padded) % windows.steps[axis]
        starts_inside = padded + more - size < before + x.shape[axis]
        padding.append((before, after + more * starts_inside))
    return replace(windows, padding=(padding[0], padding[1]))


def MaxPooling2d(
    x: NodeLike,
    window: Pair,
    step: Pair | None = None,
    padding: Padding = "VALID",
    cover_all: bool = False,
    *,
    name: str | None = None,
) -> Node:
    """The maximum of each window of `(height, width, channels)`. Padding never wins.

    `step` defaults to `window`. `cover_all` adds a last, partial window where cells would be left
    out. A window's gradient goes all to its first maximum.
    """
    x = as_node(x)
    windows = Windows.on(x, "MaxPooling2d", window, window if step is None else step, padding)
    return MaxPooling2dOp(_covering(windows, x) if cover_all else windows)(x, name=name)


def AveragePooling2d(
    x: NodeLike,
    window: Pair,
    step: Pair | None = None,
    padding: Padding = "VALID",
    *,
    name: str | None = None,
) -> Node:
    """The mean of each window of `(height, width, channels)`. Padding counts as zero."""
    x = as_node(x)
    windows = Windows.on(x, "AveragePooling2d", window, window if step is None else step, padding)
    return AveragePooling2dOp(windows)(x, name=name)
