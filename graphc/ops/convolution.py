"""Convolution and its two adjoints. Each is one contraction, and they derive from each other."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from graphc.errors import ShapeError
from graphc.ir import Node, NodeLike, Op, Shape, Type, as_node, joint_batch, label, promote
from graphc.ir.fields import Positive, Size
from graphc.ir.record import record
from graphc.ops.axes import whole
from graphc.ops.contracting import Labels
from graphc.ops.elementwise import cast
from graphc.ops.products import contract
from graphc.ops.reshape import reshape
from graphc.ops.scan import stand_in
from graphc.ops.sliding import OverlapAddOp, WindowOp
from graphc.ops.views import flip, pad, transpose
from graphc.ops.windows import IMAGE_AXES, Padding, Pair, Windows, crop, need_image

__all__ = ["Convolution"]

_Y, _X, _ROW, _COLUMN, _GROUP, _IN, _OUT, _ROW_RESIDUE, _COLUMN_RESIDUE = range(9)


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
    """How the image's gradient is computed along one axis.

    Tap `t * period + r` of window `y` reads the padded cell `q * step + r * dilation`, where
    `q = y + t * gap`. So each residue `r` is a convolution of step 1 that has its own taps, and
    writes its own cells: no step turns into zeros to multiply by.
    """

    residues: int
    taps: int
    gap: int
    blocks: range
    """The values of `q` that reach the image."""

    @classmethod
    def along(cls, axis: int, windows: Windows, length: int) -> _Residues:
        size, step, dilation = windows.sizes[axis], windows.steps[axis], windows.dilations[axis]
        common, (before, _) = math.gcd(step, dilation), windows.padding[axis]
        residues = min(step // common, size)
        first = -(((residues - 1) * dilation - before) // step)
        blocks = range(max(first, 0), max(before + length - 1, first * step, 0) // step + 1)
        return cls(residues, -(-size // residues), dilation // common, blocks)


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
        axes = [_Residues.along(axis, self.windows, self.lengths[axis]) for axis in IMAGE_AXES]
        windows = self._reaching(self.grouped(cast(grad, promote(grad, filters))), axes)
        weights = self._by_residue(self.grouped(filters), axes)
        operands = [
            (_Y, _X, *self.group, _OUT, _ROW, _COLUMN),
            (_ROW, _ROW_RESIDUE, _COLUMN, _COLUMN_RESIDUE, _IN, *self.group, _OUT),
        ]
        output = (_Y, _ROW_RESIDUE, _X, _COLUMN_RESIDUE, *self.group, _IN)
        return self._interleaved(self.ungrouped(contract(operands, output, windows, weights)), axes)

    def _reaching(self, grad: Node, axes: Sequence[_Residues]) -> Node:
        """For each block, the window of `grad` that reaches it."""
        _, taps, gaps, blocks = zip(*axes)
        reaches = [(count - 1) * gap for count, gap in zip(taps, gaps)]
        corner = [block.start - reach for block, reach in zip(blocks, reaches)]
        shape = tuple(len(block) + reach for block, reach in zip(blocks, reaches))
        return WindowOp(IMAGE_AXES, taps, (1, 1), gaps)(crop(grad, corner, shape))

    def _by_residue(self, filters: Node, axes: Sequence[_Residues]) -> Node:
        """Each of the first two axes as (tap, residue), with the taps backwards."""
        rows, columns = axes
        widths = {axis: (0, -filters.shape[axis] % axes[axis].residues) for axis in IMAGE_AXES}
        shape = (rows.taps, rows.residues, columns.taps, columns.residues, *filters.shape[2:])
        return flip(reshape(pad(filters, widths), shape), (0, 2))

    def _interleaved(self, cells: Node, axes: Sequence[_Residues]) -> Node:
        """The image, from `(block, residue, block, residue, channels)`."""
        steps, padding = self.windows.steps, self.windows.padding
        places = WindowOp(IMAGE_AXES, cells.shape[1:4:2], steps, self.windows.dilations)
        lengths = tuple(
            (len(axis.blocks) - 1) * step + span
            for axis, step, span in zip(axes, steps, places.spans)
        )
        if lengths == (math.prod(cells.shape[:2]), math.prod(cells.shape[2:4])) and all(
            axis.residues == 1 or gap == 1 for axis, gap in zip(axes, places.dilations)
        ):
            image = reshape(cells, (*lengths, cells.shape[-1]))
        else:  # Some cells are never read. No two residues meet, so this only leaves gaps.
            image = OverlapAddOp(places, lengths)(transpose(cells, (0, 2, 4, 1, 3)))
        corner = [
            before - axis.blocks.start * step
            for axis, step, (before, _) in zip(axes, steps, padding)
        ]
        return crop(image, corner, self.lengths)

    def vjp(self, grad: Node, node: Node, wanted: Sequence[int]) -> list[Node]:
        result, filters = node.inputs
        return [
            self.filter_grad(grad, result) if position else self.result(grad, filters)
            for position in wanted
        ]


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
