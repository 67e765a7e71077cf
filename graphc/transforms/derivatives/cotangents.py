"""A gradient on its way back through the graph, and the mask outside which it is zero.

`Where(x > 0, Sqrt(x), 0)` sends `Sqrt` a gradient of 0 at `x = -1`, and `0 * nan` is NaN. So the
selection is put off: the mask travels with the gradient, and is applied once, as late as it can be.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from graphc.ir import Batch, Constant, DType, Node, Shape
from graphc.ir.dtypes import BOOL, FLOAT32, FLOAT64
from graphc.ops import Where
from graphc.ops.axes import broadcast
from graphc.ops.batch import BatchBroadcastOp, batched_like
from graphc.ops.elementwise import cast
from graphc.ops.reductions import ReduceSumOp
from graphc.ops.reshape import reshape
from graphc.ops.views import broadcast_to

# How far out a search for a wider mask goes, which keeps the sweep linear.
_NESTING = 8


class Mask:
    """The elements, within `parent`, at which `condition` has the value `taken`.

    A mask that a Where made is `firm`, and goes as far as it can. Others, such as ReLU's, go only
    as far as is free: through elementwise rules.
    """

    __slots__ = ("condition", "firm", "node", "parent", "taken", "whole")

    def __init__(
        self, condition: Node, taken: bool = True, parent: Mask | None = None, firm: bool = True
    ) -> None:
        self.condition, self.taken, self.parent = condition, taken, parent
        self.firm: bool = firm or (parent is not None and parent.firm)
        own = cast(condition, BOOL) if taken else ~cast(condition, BOOL)
        self.node: Node = own if parent is None else parent.node & own
        self.whole: Mask | None = None if parent is None else parent.whole
        """A mask of whole examples around this one. It need not be among the parents."""
        if firm and parent is not None and parent.node.shape and not condition.shape:
            self.whole = Mask(condition, taken, self.whole)

    @property
    def key(self) -> object:
        """Equal for masks that are known to be the same."""
        return id(self.condition), self.taken, id(self.parent)

    def outward(self) -> Iterator[Mask]:
        """This mask and the next few around it. A wider one may fit where this one does not."""
        mask: Mask | None = self
        for _ in range(_NESTING):
            if mask is None or not mask.firm:
                break
            yield mask
            mask = mask.parent
        if self.whole is not None:
            yield self.whole

    def select(self, value: Node) -> Node:
        """`value` inside the mask, and 0 outside."""
        if self.parent is None and not self.taken:
            return Where(self.condition, 0, value)
        return Where(self.node, value, 0)


class Cotangent(NamedTuple):
    """The gradient is `value` inside `mask`, and 0 outside."""

    value: Node
    mask: Mask | None = None
    pending: bool = False
    """Whether `value` may hold anything outside the mask, rather than zeros."""

    def settled(self) -> Cotangent:
        """The same, with the mask applied."""
        if self.mask is None or not self.pending:
            return self
        return Cotangent(self.mask.select(self.value), self.mask)


def total(parts: Sequence[Cotangent]) -> Cotangent:
    """The sum. Parts under one mask are added first, and share one selection."""
    if len(parts) == 1:
        return parts[0]
    groups: dict[object, Cotangent] = {}
    for part in parts:
        mask = part.mask
        key = None if mask is None else mask.key
        if (held := groups.get(key)) is not None:
            part = Cotangent(held.value + part.value, mask, held.pending or part.pending)
        groups[key] = part
    if len(groups) == 1:
        return next(iter(groups.values()))
    value = functools.reduce(Node.__add__, (part.settled().value for part in groups.values()))
    return Cotangent(value, functools.reduce(_union, (part.mask for part in groups.values())))


def _union(a: Mask | None, b: Mask | None) -> Mask | None:
    if a is None or b is None:
        return None
    if a.parent is b.parent and a.condition is b.condition:
        return a if a.taken == b.taken else a.parent
    if not (a.firm and b.firm):
        return None
    around_a = {mask.key for mask in a.outward()}
    common = next((mask for mask in b.outward() if mask.key in around_a), None)
    if common is not None and common.key in (a.key, b.key):
        return common
    return Mask(a.node | b.node, parent=common)


def fitted(cotangent: Cotangent, x: Node, per_example: Batch | None) -> Cotangent:
    """What a rule gave for `x`, with broadcast axes and the batch summed away, in `x`'s dtype."""
    value, mask, pending = cotangent
    if value.type == x.type and value.dtype.kind == "f" and mask is None and not value.weak:
        return cotangent
    over_batch = per_example is None and value.batched and not x.batched

    def fits(mask: Mask) -> bool:
        return broadcasts_to(mask.node.shape, x.shape) and not (over_batch and mask.node.batched)

    if mask is not None and not fits(mask):
        value, pending = cotangent.settled().value, False
        wider = next(filter(fits, mask.outward()), None)
        mask = used(counted(mask, value), x, over_batch, wider) if mask.firm else None
    return Cotangent(as_gradient(summed(value, x, over_batch), x), mask, pending)


def counted(mask: Mask, like: Node) -> Node:
    """Ones inside the mask, in the shape and batch of `like`, for a linear rule to add up."""
    return batched_like(broadcast_to(cast(mask.node, FLOAT32), like.shape), like)


def used(counts: Node, x: Node, over_batch: bool, parent: Mask | None) -> Mask:
    """The elements of `x` that have a use inside a mask."""
    return Mask(summed(counts, x, over_batch) > 0, parent=parent)


def summed(value: Node, x: Node, over_batch: bool) -> Node:
    """The sum over the axes along which `x` was broadcast to `value`."""
    extra = max(value.ndim - x.ndim, 0)
    sizes = ((1,) * extra + x.shape)[x.ndim + extra - value.ndim :]
    axes = tuple(axis for axis, size in enumerate(value.shape) if sizes[axis] == 1 != size)
    if not axes and not over_batch:
        return reshape(value, value.shape[extra:])
    leading = axes == tuple(range(extra))
    result = ReduceSumOp(axes, over_batch, bool(axes) and not leading)(value)
    return reshape(result, result.shape[max(result.ndim - x.ndim, 0) :])


def as_gradient(value: Node, x: Node) -> Node:
    """`value` with the dtype, the shape and at least the batch of `x`'s gradient."""
    return batched_like(broadcast_to(cast(value, gradient_dtype(x.dtype)), x.shape), x)


def uniform_gradient(number: int, x: Node, like: Node) -> Node:
    """A gradient of `x` that is `number` everywhere, in the batch of `like`."""
    value = broadcast_to(Constant(np.array(number, gradient_dtype(x.dtype))), x.shape)
    return batched_like(value, like)


def in_batch(value: Node, batch: Batch | None) -> Node:
    """`value`, repeated for each example if need be, where no node of the batch is at hand."""
    return value if batch is None or value.batched else BatchBroadcastOp(batch)(value)


def gradient_dtype(dtype: DType) -> DType:
    """Integers are treated as real numbers."""
    return dtype if dtype.kind == "f" else FLOAT64


def broadcasts_to(shape: Shape, target: Shape) -> bool:
    """Whether `shape` stretches to `target`."""
    return shape == target or broadcast(shape, target) == target
