"""Axes: how constructors check them, how they broadcast, and how a new one moves them."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Sequence
from typing import Any, SupportsIndex, TypeAlias

from graphc.errors import ShapeError
from graphc.ir import Node, Op, Shape, label

Axes: TypeAlias = SupportsIndex | Sequence[SupportsIndex] | None
"""One axis, several, or None for all."""


class AlongAxes(Op):
    """An op of one input that treats alike all the axes which its fields do not name."""

    def vectorize(self, node: Node, inputs: Sequence[Node], mapped: Sequence[bool]) -> Node:
        fields = dict(vars(self))
        for name in fields.keys() & {"axis", "axis1", "axis2"}:
            fields[name] += 1
        if "axes" in fields:
            fields["axes"] = shifted(fields["axes"])
        return type(self)(**fields)(*inputs)


def whole(value: Any, what: str, least: int | None = None) -> int:
    """`value` as a Python int."""
    try:
        if not isinstance(value, bool) and (least is None or operator.index(value) >= least):
            return operator.index(value)
    except TypeError:
        pass
    bound = {None: "", 0: " that is not negative"}.get(least, f" of {least} or more")
    raise ShapeError(f"{what} must be a whole number{bound}, not {value!r:.60}")


def wholes(values: Any, what: str) -> tuple[int, ...]:
    """A whole number or a sequence of them, as a tuple."""
    several = isinstance(values, Iterable) and getattr(values, "ndim", 1) > 0
    return tuple(whole(value, what) for value in (values if several else (values,)))


def as_axis(axis: Any, x: Node, who: str, extra: int = 0) -> int:
    """An axis of `x` counted from the front. The result of `who` may have `extra` more."""
    index, rank = whole(axis, f"An axis of {who}"), x.ndim + extra
    if not -rank <= index < rank:
        hint = ". Axes are those of one example: the batch has none" if x.batched else ""
        raise ShapeError(f"{who} got axis {index}, which is out of range for {label(x)}{hint}")
    return index % rank


def as_axes(axes: Axes, x: Node, who: str, extra: int = 0) -> tuple[int, ...]:
    """Distinct axes of `x` counted from the front, in the order given; all of them for None."""
    if axes is None:
        return tuple(range(x.ndim))
    found = tuple(as_axis(axis, x, who, extra) for axis in wholes(axes, f"An axis of {who}"))
    if len(set(found)) < len(found):
        raise ShapeError(f"{who} got an axis of {label(x)} twice in {axes}")
    return found


def sorted_axes(axes: Axes, x: Node, who: str) -> tuple[int, ...]:
    """As `as_axes`, where their order means nothing."""
    return tuple(sorted(as_axes(axes, x, who)))


def shifted(axes: Iterable[int]) -> tuple[int, ...]:
    """The same axes once a new one stands before them."""
    return tuple(axis + 1 for axis in axes)


def replaced(shape: Shape, axis: int, *sizes: int) -> Shape:
    """`shape` with `sizes` in place of one axis."""
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def with_rank(shape: Shape, rank: int) -> Shape:
    """`shape` with the leading ones that broadcasting gives it."""
    return (1,) * (rank - len(shape)) + shape


def stacked_shape(shape: Shape, rank: int) -> Shape:
    """The shape of a stack of examples, once each example has `rank` axes."""
    return (shape[0], *with_rank(shape[1:], rank))


def broadcast(*shapes: Shape) -> Shape | None:
    """The shape that they all stretch to, if there is one."""
    result = max(shapes, key=len)
    for shape in shapes:
        if shape and shape != result:
            pairs = list(zip(result, with_rank(shape, len(result))))
            if any(a != b and a != 1 and b != 1 for a, b in pairs):
                return None
            result = tuple(b if a == 1 else a for a, b in pairs)
    return result


def joint_shape(who: object, *inputs: Node) -> Shape:
    """The shape that the inputs broadcast to."""
    shape = broadcast(*[x.type.shape for x in inputs])
    if shape is None:
        raise ShapeError(f"{who} cannot broadcast {listed(inputs)} to one shape")
    return shape


def listed(nodes: Iterable[Node]) -> str:
    """Nodes as a message names them."""
    return " and ".join(map(label, nodes))
