"""The primitives that only choose which element to read, by affine coordinates."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

from graphc.errors import ShapeError
from graphc.ir import Array, Node, Op, Shape, Type, label
from graphc.ir.fields import DistinctAxes, Size
from graphc.ir.record import record
from graphc.ops.axes import broadcast, replaced, shifted, stacked_shape
from graphc.ops.reshape import reshape

Coordinate: TypeAlias = tuple[int, tuple[int, ...]]
"""An offset, and a coefficient for each axis of the output."""


class View(Op):
    """Each element is one of the input's, at coordinates that are affine in its own."""

    def coordinates(self, x: Node) -> tuple[Coordinate, ...]:
        """The coordinate along each axis of `x`."""
        raise NotImplementedError


def affine(rank: int, coefficients: Mapping[int, int], offset: int = 0) -> Coordinate:
    """A coordinate from the coefficients that are not 0."""
    return offset, tuple(coefficients.get(axis, 0) for axis in range(rank))


@record
class TransposeOp(View):
    """Reorders the example's axes. Its adjoint is the inverse order."""

    axes: DistinctAxes

    def infer(self, x: Node) -> Type:
        if sorted(self.axes) != list(range(x.ndim)):
            raise ShapeError(f"Transpose needs each axis of {label(x)} once, but got {self.axes}")
        return x.type.with_shape(x.shape[axis] for axis in self.axes)

    def coordinates(self, x: Node) -> tuple[Coordinate, ...]:
        return tuple(affine(x.ndim, {self.axes.index(axis): 1}) for axis in range(x.ndim))

    def evaluate(self, xp: Any, node: Node, x: Array) -> Array:
        return x.transpose(0, *shifted(self.axes))

    def vjp(self, grad: Node, node: Node, wanted: Sequence[int]) -> list[Node]:
        return [untranspose(grad, self.axes)]

    def vectorize(self, node: Node, inputs: Sequence[Node], mapped: Sequence[bool]) -> Node:
        return transpose(inputs[0], (0, *shifted(self.axes)))


@record
class BroadcastOp(View):
    """Repeats the input along new leading axes, and along those of size 1."""

    shape: Shape

    @property
    def name(self) -> str:
        return "BroadcastTo"

    def infer(self, x: Node) -> Type:
        if broadcast(x.shape, self.shape) != self.shape:
            raise ShapeError(f"BroadcastTo cannot stretch {label(x)} to {self.shape}")
        return x.type.with_shape(self.shape)

    def coordinates(self, x: Node) -> tuple[Coordinate, ...]:
        rank = len(self.shape)
        return tuple(
            affine(rank, {axis: int(size == self.shape[axis])})
            for axis, size in enumerate(x.shape, rank - x.ndim)
        )

    def evaluate(self, xp: Any, node: Node, x: Array) -> Array:
        return xp.broadcast_to(x.reshape(stacked_shape(x.shape, node.ndim)), (len(x), *self.shape))

    def vjp(self, grad: Node, node: Node, wanted: Sequence[int]) -> list[Node]:
        return [grad]

    def vectorize(self, node: Node, inputs: Sequence[Node], mapped: Sequence[bool]) -> Node:
        (x,) = inputs
        return broadcast_to(
            reshape(x, stacked_shape(x.shape, node.ndim)), (x.shape[0], *self.shape)
        )


@record
class SliceOp(View):
    """Along each axis, `shape` elements from `starts` on, `steps` apart."""

    starts: tuple[Size, ...]
    steps: tuple[int, ...]
    shape: Shape

    @classmethod
    def of(cls, ranges: Iterable[range]) -> SliceOp:
        """The slice that takes a range along each axis."""
        ranges = list(ranges)
        starts = tuple(taken.start if taken else 0 for taken in ranges)
        steps = tuple(taken.step if len(taken) > 1 else 1 for taken in ranges)
        return cls(starts, steps, tuple(map(len, ranges)))

    @property
    def ranges(self) -> list[range]:
        """The positions that are taken along each axis."""
        axes = zip(self.starts, self.steps, self.shape)
        return [range(start, start + step * count, step) for start, step, count in axes]

    def infer(self, x: Node) -> Type:
        ranks = {x.ndim, len(self.starts), len(self.steps), len(self.shape)}
        ends = [(r[end], size) for r, size in zip(self.ranges, x.shape) if r for end in (0, -1)]
        if len(ranks) > 1 or not all(0 <= end < size for end, size in ends):
            raise ShapeError(f"Slice cannot take {self.ranges} of {label(x)}")
        return x.type.with_shape(self.shape)

    def coordinates(self, x: Node) -> tuple[Coordinate, ...]:
        return tuple(
            affine(x.ndim, {axis: step}, start)
            for axis, (start, step) in enumerate(zip(self.starts, self.steps))
        )

    def evaluate(self, xp: Any, node: Node, x: Array) -> Array:
        slices = (slice(r.start, r.stop if r.stop >= 0 else None, r.step) for r in self.ranges)
        return x[:, *slices]

    def vjp(self, grad: Node, node: Node, wanted: Sequence[int]) -> list[Node]:
        grad = flip(grad, [axis for axis, step in enumerate(self.steps) if step < 0])
        for axis, step in enumerate(self.steps):
            grad = dilate(grad, axis, abs(step))
        firsts = [min(taken[0], taken[-1]) if taken else 0 for taken in self.ranges]
        return [place(grad, firsts, node.inputs[0].shape)]

    def vectorize(self, node: Node, inputs: Sequence[Node], mapped: Sequence[bool]) -> Node:
        return SliceOp.of([range(inputs[0].shape[0]), *self.ranges])(*inputs)


@record
class PadOp(View):
    """Adds cells before and after each axis. Coordinates outside the input read `value`."""

    widths: tuple[tuple[Size, Size], ...]
    value: float = 0

    # The two zeros differ, and NaN equals itself.
    def __eq__(self, other: object) -> bool:
        return isinstance(other, PadOp) and repr(self) == repr(other)

    def __hash__(self) -> int:
        return hash(self.widths)

    def infer(self, x: Node) -> Type:
        if len(self.widths) != x.ndim or any(min(pair) < 0 for pair in self.widths):
            raise ShapeError(
                f"Pad needs two widths of 0 or more for each axis of {label(x)}, "
                f"but got {self.widths}"
            )
        return x.type.with_shape(size + sum(pair) for size, pair in zip(x.shape, self.widths))

    def coordinates(self, x: Node) -> tuple[Coordinate, ...]:
        return tuple(
            affine(x.ndim, {axis: 1}, -before) for axis, (before, _) in enumerate(self.widths)
        )

    def _inside(self, x: Node) -> list[range]:
        return [range(before, before + size) for size, (before, _) in zip(x.shape, self.widths)]

    def evaluate(self, xp: Any, node: Node, x: Array) -> Array:
        result = xp.full((len(x), *node.shape), self.value, x.dtype)
        result[:, *(slice(r.start, r.stop) for r in self._inside(*node.inputs))] = x
        return result

    def vjp(self, grad: Node, node: Node, wanted: Sequence[int]) -> list[Node]:
        return [SliceOp.of(self._inside(*node.inputs))(grad)]

    def vectorize(self, node: Node, inputs: Sequence[Node], mapped: Sequence[bool]) -> Node:
        return PadOp(((0, 0), *self.widths), self.value)(*inputs)


# What rules are written in. Unlike the constructors, these give `x` itself if nothing changes.


def transpose(x: Node, axes: Iterable[int]) -> Node:
    """`x` with its axes in the given order."""
    axes = tuple(axes)
    return x if axes == tuple(range(x.ndim)) else TransposeOp(axes)(x)


def untranspose(x: Node, axes: Sequence[int]) -> Node:
    """Undoes `transpose` with the same `axes`."""
    return transpose(x, map(axes.index, range(x.ndim)))


def broadcast_to(x: Node, shape: Shape) -> Node:
    """`x` stretched to `shape`."""
    return x if x.shape == shape else BroadcastOp(shape)(x)


def select(x: Node, ranges: Mapping[int, range]) -> Node:
    """The given range along some axes, and the whole of the others."""
    taken = [ranges.get(axis, range(size)) for axis, size in enumerate(x.shape)]
    return x if taken == list(map(range, x.shape)) else SliceOp.of(taken)(x)


def flip(x: Node, axes: Iterable[int]) -> Node:
    """`x` backwards along `axes`."""
    return select(x, {axis: range(x.shape[axis])[::-1] for axis in axes})


def pad(x: Node, widths: Mapping[int, tuple[int, int]], value: float = 0) -> Node:
    """`x` with more cells along some axes."""
    pairs = tuple(widths.get(axis, (0, 0)) for axis in range(x.ndim))
    return PadOp(pairs, value)(x) if any(map(any, pairs)) else x


def place(x: Node, starts: Sequence[int], shape: Shape) -> Node:
    """Zeros of `shape` with `x` at `starts`. What does not fit is cut off."""
    room = [size - start for size, start in zip(shape, starts)]
    x = select(x, {axis: range(min(size, room[axis])) for axis, size in enumerate(x.shape)})
    return pad(x, {axis: (starts[axis], room[axis] - size) for axis, size in enumerate(x.shape)})


def dilate(x: Node, axis: int, step: int) -> Node:
    """`x` with `step - 1` zeros after each element along `axis`."""
    if step == 1:
        return x
    size = x.shape[axis]
    spaced = pad(reshape(x, replaced(x.shape, axis, size, 1)), {axis + 1: (0, step - 1)})
    return reshape(spaced, replaced(x.shape, axis, size * step))


def all_mapped(inputs: Sequence[Node], mapped: Sequence[bool], stretch: bool) -> list[Node]:
    """Gives the mapped axis to the inputs that lack it: in full if `stretch`, else of size 1."""
    size = inputs[list(mapped).index(True)].shape[0] if stretch else 1
    return [x if has else broadcast_to(x, (size, *x.shape)) for x, has in zip(inputs, mapped)]
