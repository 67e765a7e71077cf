"""Convolution and its two adjoints. They contract windows, and derive from each other."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from graphc.errors import ShapeError
from graphc.ir import Node, NodeLike, Op, Shape, Type, as_node, joint_batch, label, promote
from graphc.ir.fields import Positive, Size
from graphc.ir.record import record
from graphc.ops.axes import whole
from graphc.ops.batch import batched_like
from graphc.ops.contracting import Labels
from graphc.ops.creation import Full
from graphc.ops.elementwise import cast
from graphc.ops.products import contract
from graphc.ops.reshape import reshape
from graphc.ops.scan import stand_in
from graphc.ops.shape import ConcatenateOp
from graphc.ops.sliding import WindowOp
from graphc.ops.views import pad, select
from graphc.ops.windows import IMAGE_AXES, Padding, Pair, Windows, crop, need_image

__all__ = ["Convolution"]

_Y, _X, _ROW, _COLUMN, _GROUP, _IN, _OUT, _ROW_CELL, _COLUMN_CELL = range(9)

_FEW_CHANNELS = 8  # With fewer in a group, joining pieces costs more than multiplying by zeros.


@record
class Convolving(Op):
    """One of image, filters and result, from the other two."""

    windows: Windows
    groups: Positive

    @property
    def group(self) -> Labels:
        """The label of the groups, if there are several."""
        return (_GROUP,) * (self.groups > 1)

    @property
    def labels(self) -> tuple[Labels, Labels, Labels]:
        """Those of the image's windows, the filters and the result."""
        return (
            (_Y, _X, *self.group, _IN, _ROW, _COLUMN),
            (_ROW, _COLUMN, _IN, *self.group, _OUT),
            (_Y, _X, *self.group, _OUT),
        )

    def grouped(self, x: Node) -> Node:
        """`x` with its last axis as groups of channels."""
        if self.groups == 1:
            return x
        return reshape(x, (*x.shape[:-1], self.groups, x.shape[-1] // self.groups))

    def ungrouped(self, x: Node) -> Node:
        """The inverse of `grouped`."""
        if self.groups == 1:
            return x
        return reshape(x, (*x.shape[:-2], self.groups * x.shape[-1]))

    def result(self, x: Node, filters: Node) -> Node:
        """The convolution itself."""
        return ConvolutionOp(self.windows, self.groups)(x, filters)

    def input_grad(self, grad: Node, filters: Node, shape: Shape) -> Node:
        """The gradient of an image of `shape`."""
        return ConvolutionInputGradOp(self.windows, self.groups, (shape[0], shape[1]))(
            grad, filters
        )

    def filter_grad(self, x: Node, grad: Node) -> Node:
        """The gradient of the filters."""
        return ConvolutionFilterGradOp(self.windows, self.groups)(x, grad)

    def check_grad_shape(self, x: Node, filters: Node, grad: Node) -> None:
        """Refuses a `grad` that is not that of the convolution of `x` with `filters`."""
        shape = ConvolutionOp(self.windows, self.groups).infer(x, filters).shape
        if grad.shape != shape:
            raise ShapeError(f"{self} needs a gradient of shape {shape}, but got {label(grad)}")


class ConvolutionOp(Convolving):
    """The cross-correlation of an image with filters."""

    def infer(self, x: Node, filters: Node) -> Type:
        positions = self.windows.positions(x, self)
        if x.shape[2] % self.groups:
            raise ShapeError(
                f"{self} cannot make {self.groups} groups of the channels of {label(x)}"
            )
        expected = (*self.windows.sizes, x.shape[2] // self.groups)
        if filters.shape[:-1] != expected or filters.shape[-1] % self.groups:
            out = "out_channels" if self.groups == 1 else f"a multiple of {self.groups}"
            raise ShapeError(
                f"{self} of {label(x)} needs filters of shape ({str(expected)[1:-1]}, {out}), "
                f"but got {label(filters)}"
            )
        return Type((*positions, filters.shape[-1]), promote(x, filters), joint_batch(x, filters))

    def decompose(self, x: Node, filters: Node) -> Node:
        image, weights, result = self.labels
        windows = self.windows.of(self.grouped(cast(x, promote(x, filters))))
        return self.ungrouped(contract([image, weights], result, windows, self.grouped(filters)))

    def vjp(self, grad: Node, node: Node, wanted: Sequence[int]) -> list[Node]:
        x, filters = node.inputs
        return [
            self.filter_grad(x, grad) if position else self.input_grad(grad, filters, x.shape)
            for position in wanted
        ]


class ConvolutionFilterGradOp(Convolving):
    """The filters' gradient, from the image and the result's gradient."""

    def infer(self, x: Node, grad: Node) -> Type:
        need_image(x, self)
        shape = (*self.windows.sizes, x.shape[2] // self.groups, *grad.shape[2:])
        filters = Type(shape, promote(x, grad), joint_batch(x, grad))
        self.check_grad_shape(x, stand_in(filters), grad)
        return filters

    def decompose(self, x: Node, grad: Node) -> Node:
        image, weights, result = self.labels
        windows = self.windows.of(self.grouped(cast(x, promote(x, grad))))
        return self.ungrouped(contract([image, result], weights, windows, self.grouped(grad)))

    def vjp(self, grad: Node, node: Node, wanted: Sequence[int]) -> list[Node]:
        x, result = node.inputs
        return [
            self.result(x, grad) if position else self.input_grad(result, grad, x.shape)
            for position in wanted
        ]


class _Residues(NamedTuple):
    """Some neighbouring cells of each block of an image, along an axis. A block is one step long.

    Their gradient is a convolution of step 1 with their own taps, so that no step turns into zeros
    to multiply by. In block `q`, the first cell is read by tap `taps[i]` of the window at
    `q + windows[i]`, and each further cell by the tap after.
    """

    cells: range
    taps: range
    windows: range

    @classmethod
    def along(
        cls, axis: int, windows: Windows, size: int, shift: int, length: int
    ) -> list[_Residues]:
        """Those that one of `size` taps reads, of `length` cells from `shift` before the image."""
        step, dilation = windows.steps[axis], windows.dilations[axis]
        common, before = math.gcd(step, dilation), windows.padding[axis][0] - shift
        period, gap = step // common, dilation // common
        firsts = {(tap * dilation - before) % step: tap for tap in range(min(period, size))}
        runs: list[_Residues] = []
        for cell in sorted(cell for cell in firsts if cell < length):
            taps = range(firsts[cell], size, period)[::-1]
            first = (cell + before - taps[0] * dilation) // step
            own = cls(range(cell, cell + 1), taps, range(first, first + len(taps) * gap, gap))
            if runs and runs[-1].goes_on_with(own):
                runs[-1] = runs[-1]._replace(cells=range(runs[-1].cells.start, cell + 1))
            else:
                runs.append(own)
        return runs

    def goes_on_with(self, other: _Residues) -> bool:
        """Whether that is the next cell, and is read by the same windows with the next taps."""
        is_next = other.cells.start == self.cells.stop and other.windows == self.windows
        return is_next and other.taps[0] == self.taps[0] + len(self.cells)


@record
class ConvolutionInputGradOp(Convolving):
    """The gradient of an image of height and width `lengths`, from the result's and the filters."""

    lengths: tuple[Size, Size]

    def infer(self, grad: Node, filters: Node) -> Type:
        shape = (*self.lengths, math.prod(filters.shape[2:3]) * self.groups)
        image = Type(shape, promote(grad, filters), joint_batch(grad, filters))
        self.check_grad_shape(stand_in(image), filters, grad)
        return image

    def decompose(self, grad: Node, filters: Node) -> Node:
        image, steps = self.infer(grad, filters), self.windows.steps
        shifts, zeros = zip(*(self._filling(axis, filters.shape[2]) for axis in IMAGE_AXES))
        filters = pad(filters, {axis: (0, zeros[axis]) for axis in IMAGE_AXES})
        lengths = [length + shift for length, shift in zip(self.lengths, shifts)]
        rows, columns = (
            _Residues.along(axis, self.windows, filters.shape[axis], shifts[axis], lengths[axis])
            for axis in IMAGE_AXES
        )
        if not (rows and columns and all(self.lengths)):
            return batched_like(batched_like(Full(image.shape, 0, image.dtype), grad), filters)
        blocks = [-(-length // step) for length, step in zip(lengths, steps)]
        reached = [[x for run in runs for x in run.windows] for runs in (rows, columns)]
        corner = [min(own) for own in reached]
        shape = tuple(count + max(own) - min(own) for count, own in zip(blocks, reached))
        grad = crop(self.grouped(cast(grad, image.dtype)), corner, shape)

        def piece(*runs: _Residues) -> Node:
            read = {
                axis: range(run.windows[0] - corner[axis], run.windows[-1] - corner[axis] + count)
                for axis, run, count in zip(IMAGE_AXES, runs, blocks)
            }
            return self._cells(select(grad, read), self.grouped(filters), *runs)

        height, width = map(min, steps, lengths)
        lines = {y.cells: _joined({x.cells: piece(y, x) for x in columns}, 3, width) for y in rows}
        shape = (blocks[0] * height, blocks[1] * width, image.shape[-1])
        return crop(reshape(_joined(lines, 1, height), shape), shifts, self.lengths)

    def _filling(self, axis: int, channels: int) -> tuple[int, int]:
        """The cells before the image, and the taps of zero, with which a block is one piece."""
        size, step = self.windows.sizes[axis], self.windows.steps[axis]
        if channels >= _FEW_CHANNELS or self.windows.dilations[axis] > 1 or size <= step:
            return 0, 0
        return self.windows.padding[axis][0] % step, -size % step

    def _cells(self, grad: Node, filters: Node, *runs: _Residues) -> Node:
        """`(block, cell, block, cell, channels)`, from the part of `grad` that reaches them."""
        cells, taps, windows = zip(*runs)
        gaps = tuple(own.step for own in windows)
        reaching = WindowOp(IMAGE_AXES, tuple(map(len, taps)), (1, 1), gaps)(grad)
        by_cell = WindowOp(IMAGE_AXES, tuple(map(len, cells)), (1, 1), (1, 1))(filters)
        weights = select(by_cell, dict(enumerate(taps)))
        operands = [
            (_Y, _X, *self.group, _OUT, _ROW, _COLUMN),
            (_ROW, _COLUMN, _IN, *self.group, _OUT, _ROW_CELL, _COLUMN_CELL),
        ]
        output = (_Y, _ROW_CELL, _X, _COLUMN_CELL, *self.group, _IN)
        return self.ungrouped(contract(operands, output, reaching, weights))

    def vjp(self, grad: Node, node: Node, wanted: Sequence[int]) -> list[Node]:
        result, filters = node.inputs
        return [
            self.filter_grad(grad, result) if position else self.result(grad, filters)
            for position in wanted
        ]


def _joined(pieces: Mapping[range, Node], axis: int, size: int) -> Node:
    """The pieces at their ranges of an axis, with zeros between."""
    ends = [*(own.start for own in pieces), size][1:]
    padded = [pad(x, {axis: (0, end - own.stop)}) for (own, x), end in zip(pieces.items(), ends)]
    joined = ConcatenateOp(axis)(*padded) if padded[1:] else padded[0]
    return pad(joined, {axis: (size - joined.shape[axis], 0)})


def Convolution(
    x: NodeLike,
    filters: NodeLike,
    step: Pair = 1,
    padding: Padding = "VALID",
    dilation: Pair = 1,
    groups: int = 1,
    *,
    name: str | None = None,
) -> Node:
    """The cross-correlation of `(height, width, channels)` with `(kh, kw, channels / groups, out)`.

    `padding` is "VALID", "SAME", a number, or for each axis a number or a pair (before, after).
    """
    x, filters = as_node(x), as_node(filters)
    if filters.ndim != 4:
        raise ShapeError(
            "Convolution needs filters of shape (kh, kw, in_channels / groups, out_channels), "
            f"but got {label(filters)}"
        )
    groups = whole(groups, "The groups of Convolution", least=1)
    windows = Windows.on(x, "Convolution", filters.shape[:2], step, padding, dilation)
    return ConvolutionOp(windows, groups)(x, filters, name=name)
