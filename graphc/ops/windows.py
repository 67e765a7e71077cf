"""Where the windows of a convolution or a pool lie on an image."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self, TypeAlias

from graphc.errors import ShapeError
from graphc.ir import Node, Op, Shape, Type, label
from graphc.ir.fields import Positive, Size
from graphc.ir.record import record
from graphc.ops.axes import wholes
from graphc.ops.sliding import OverlapAddOp, WindowOp
from graphc.ops.views import pad, select

Pair: TypeAlias = int | Sequence[int]
"""One number for both axes of an image, or one for each."""
Padding: TypeAlias = str | int | Sequence[Pair]
""""VALID", "SAME", a number, or for each axis a number or a pair (before, after)."""

Border: TypeAlias = tuple[tuple[Size, Size], tuple[Size, Size]]
"""The cells before and after each axis of an image."""

IMAGE_AXES = (0, 1)


@record
class Windows(Op):
    """The windows of a padded image: `(height, width, ...)` to `(y, x, ..., row, column)`."""

    sizes: tuple[Positive, Positive]
    steps: tuple[Positive, Positive]
    dilations: tuple[Positive, Positive]
    padding: Border

    @classmethod
    def on(
        cls, x: Node, who: str, window: Pair, step: Pair, padding: Padding, dilation: Pair = 1
    ) -> Self:
        """The windows that the arguments of the constructor `who` ask for."""
        need_image(x, who)
        given = {"window": window, "step": step, "dilation": dilation}
        sizes, steps, dilations = (_pair(v, f"The {what} of {who}", 1) for what, v in given.items())
        windows = cls(sizes, steps, dilations, ((0, 0), (0, 0)))
        return replace(windows, padding=windows._widths(x, padding, f"The padding of {who}"))

    def _widths(self, x: Node, padding: Any, what: str) -> Border:
        if not isinstance(padding, str):
            per_axis = getattr(padding, "ndim", isinstance(padding, Sequence))
            each = padding if per_axis else [padding] * 2
            if len(each) == 2:
                return _pair(each[0], what, 0), _pair(each[1], what, 0)
        elif padding == "VALID":
            return self.padding
        elif padding == "SAME":
            axes = zip(x.shape, self.steps, self.view.spans)
            rows, columns = (max(span - 1 - (size - 1) % step, 0) for size, step, span in axes)
            return (rows // 2, rows - rows // 2), (columns // 2, columns - columns // 2)
        raise ShapeError(
            f'{what} must be "VALID", "SAME", a number, or a pair for each of two axes, '
            f"not {padding!r:.60}"
        )

    @property
    def view(self) -> WindowOp:
        """The same windows, of an image that is padded already."""
        return WindowOp(IMAGE_AXES, self.sizes, self.steps, self.dilations)

    def padded(self, shape: Shape) -> Shape:
        """The height and width of an image of `shape`, with its padding."""
        return tuple(size + sum(widths) for size, widths in zip(shape, self.padding))

    def positions(self, x: Node, who: object) -> Shape:
        """The number of windows along each axis of `x`."""
        need_image(x, who)
        axes = list(zip(self.padded(x.shape), self.view.spans, self.steps))
        if any(span > size for size, span, _ in axes):
            raise ShapeError(
                f"{who} needs its window, which spans {self.view.spans}, to fit the height and "
                f"width of {label(x)}, which with the padding are {self.padded(x.shape)}"
            )
        return tuple((size - span) // step + 1 for size, span, step in axes)

    def infer(self, x: Node) -> Type:
        return x.type.with_shape((*self.positions(x, self), *x.shape[2:], *self.sizes))

    def decompose(self, x: Node) -> Node:
        return self.of(x)

    def of(self, x: Node, fill: float = 0) -> Node:
        """The windows of `x`, which read `fill` in the padding."""
        return self.view(pad(x, dict(enumerate(self.padding)), fill))

    def add_up(self, cells: Node, shape: Shape) -> Node:
        """The adjoint of `of`: the image of `shape` to which each window's cells are added."""
        padded = OverlapAddOp(self.view, self.padded(shape))(cells)
        return crop(padded, [before for before, _ in self.padding], shape)


def crop(x: Node, corner: Sequence[int], shape: Shape) -> Node:
    """The rows and columns of `shape` from `corner` on. Those that `x` lacks are zeros."""
    kept, widths = {}, {}
    for axis, start, size in zip(IMAGE_AXES, corner, shape):
        kept[axis] = range(max(start, 0), min(start + size, x.shape[axis]))
        before = min(max(-start, 0), size)
        widths[axis] = (before, size - before - len(kept[axis]))
    return pad(select(x, kept), widths)


def need_image(x: Node, who: object) -> None:
    """Refuses what is not `(height, width, channels)`."""
    if x.ndim != 3:
        hints = {2: ". Add a channel with x[..., None]", 4: ". Leave out the batch axis"}
        raise ShapeError(
            f"{who} needs an example of shape (height, width, channels), but got {label(x)}"
            + hints.get(x.ndim, "")
        )


def _pair(value: Pair, what: str, least: int) -> tuple[int, int]:
    numbers = wholes(value, what)
    if len(numbers) not in (1, 2) or min(numbers) < least:
        raise ShapeError(
            f"{what} must be a number or a pair, of {least} or more, not {value!r:.60}"
        )
    return numbers[0], numbers[-1]
