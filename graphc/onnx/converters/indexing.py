"""Operators that read or write at computed positions."""

from __future__ import annotations

import math
from typing import Literal, TypeAlias

from graphc import ops
from graphc.errors import BoundsError, ShapeError
from graphc.ir import Constant, Node
from graphc.ir.dtypes import INT64
from graphc.onnx.converters.shapes import unsqueeze
from graphc.onnx.table import Site, converts
from graphc.onnx.values import (
    MixesExamples,
    Value,
    aligned,
    along,
    common_place,
    position,
    reshaped,
    sliced,
)
from graphc.ops.elementwise import cast
from graphc.ops.primitives import CheckIndex, Iota, ScatterOp

Reduction: TypeAlias = Literal["none", "add", "mean", "mul", "max", "min"]


@converts("Gather")
def gather(x: Value, indices: Value, *, axis: int) -> Value:
    axis, own = position(axis, x.rank), x.axis(axis)
    if isinstance(indices.node, Constant) and indices.rank == 0:
        return x.without(sliced(x.node, own, int(indices.node.value)), [axis])
    node = ops.Gather(x.node, indices.node, own)
    if indices.place is None:
        return x.shifted(node, axis, indices.rank - 1)
    if x.place:
        raise MixesExamples("it looks up each example's indices in every example")
    return Value(node, indices.place.at(axis + indices.place.axis))


@converts("GatherElements")
def gather_elements(x: Value, indices: Value, *, axis: int) -> Value:
    place, axis = common_place([x, indices]), x.axis(axis)
    key = [slice(None if own == axis else size) for own, size in enumerate(indices.node.shape)]
    return Value(ops.TakeAlongAxis(x.node[tuple(key)], indices.node, axis), place)


@converts("GatherND")
def gather_nd(x: Value, indices: Value, *, batch_dims: int = 0) -> Value:
    indices.axis(-1)
    end = batch_dims + indices.shape[-1]
    x.axes(range(batch_dims, end))
    if x.place is None or x.place.axis >= end:
        if indices.place and (x.place or indices.place.axis < batch_dims):
            raise MixesExamples("its inputs do not have the batch in the same axis")
        place = indices.place or (x.place and x.place.at(x.place.axis - end + indices.rank - 1))
    else:
        place = common_place([x, indices])
    shared, rest = x.shape[:batch_dims], x.shape[end:]
    rows = reshaped(x.whole, (*shared, math.prod(x.shape[batch_dims:end]), math.prod(rest)))
    flat = _flat_index(indices.whole, x.shape[batch_dims:end])
    flat = reshaped(flat, (*indices.shape[:batch_dims], math.prod(indices.shape[batch_dims:-1]), 1))
    picked = ops.TakeAlongAxis(rows, flat, batch_dims)
    return Value.from_whole(reshaped(picked, (*indices.shape[:-1], *rest)), place)


def _flat_index(coordinates: Node, sizes: tuple[int, ...]) -> Node:
    """Positions in the flattened axes, from coordinates along the last axis. Each is checked."""
    flat = ops.Full(coordinates.shape[:-1], 0, INT64)
    for axis, size in enumerate(sizes):
        flat = flat * size + CheckIndex(size)(coordinates[..., axis])
    return flat


@converts("ScatterElements", "Scatter")
def scatter_elements(
    x: Value,
    indices: Value,
    updates: Value,
    *,
    axis: int,
    site: Site,
    reduction: Reduction = "none",
) -> Value:
    place = common_place([indices, updates])
    if indices.shape != updates.shape or indices.rank != x.rank:
        raise ShapeError(
            f"the indices {indices.shape} and updates {updates.shape} do not fit {x.shape}"
        )
    if place and not x.place and place.axis == position(axis, x.rank) and reduction == "add":
        positions = CheckIndex(x.shape[axis])(site.spread(indices.whole))
        total = ScatterOp(place.axis, x.shape[axis], True)(positions, site.spread(updates.whole))
        return Value(x.node + _grown(total, x.node))
    common_place([x, indices])
    axis = x.axis(axis)
    positions = CheckIndex(x.node.shape[axis])(indices.node)
    return x.like(_scattered(x.node, positions, updates.node, axis, reduction))


@converts("ScatterND")
def scatter_nd(x: Value, indices: Value, updates: Value, *, reduction: Reduction = "none") -> Value:
    depth, count = indices.shape[-1], math.prod(indices.shape[:-1])
    x.axes(range(depth))
    if updates.shape != (*indices.shape[:-1], *x.shape[depth:]):
        raise ShapeError(
            f"the indices {indices.shape} and updates {updates.shape} do not fit {x.shape}"
        )
    if indices.place or updates.place != (
        x.place and x.place.at(x.place.axis + updates.rank - x.rank)
    ):
        raise MixesExamples
    width = math.prod(x.shape[depth:])
    rows = reshaped(x.node, (math.prod(x.shape[:depth]), width))
    positions = reshaped(_flat_index(indices.node, x.shape[:depth]), (count, 1))
    result = _scattered(rows, positions, reshaped(updates.node, (count, width)), 0, reduction)
    return x.like(reshaped(result, x.node.shape))


def _scattered(x: Node, positions: Node, updates: Node, axis: int, reduction: Reduction) -> Node:
    if reduction in ("mul", "max", "min"):
        return _scattered_by_comparing(x, positions, updates, axis, reduction)
    scatter = ScatterOp(axis, x.shape[axis], False)
    # A sum of narrow integers could overflow where their mean does not.
    dtype = x.dtype if x.dtype.kind == "f" or x.dtype.itemsize == 8 else INT64
    total = _grown(scatter(positions, cast(updates, dtype)), x)
    if reduction == "add":
        return x + total
    count = _grown(scatter(positions, ops.Full(updates.shape, 1, dtype)), x)
    divide = ops.Divide if dtype.kind == "f" else ops.FloorDivide
    if reduction == "mean":
        return divide(x + total, count + 1)
    # ONNX forbids writing one position twice. Dividing serves models that write one value twice.
    return ops.Where(count > 0, divide(total, ops.Maximum(count, 1)), x)


def _scattered_by_comparing(
    x: Node, positions: Node, updates: Node, axis: int, reduction: str
) -> Node:
    """Compares every position with every index, since the core's scatter only adds."""
    targets = along(Iota(x.shape[axis])(), axis, x.ndim + 1)
    hits = ops.ExpandDims(ops.BroadcastTo(positions, updates.shape), axis) == targets
    room = [(0, 0 if a == axis else x.shape[a] - updates.shape[a]) for a in range(x.ndim)]
    room.insert(axis, (0, 0))
    hits, offered = ops.Pad(hits, room), ops.Pad(ops.ExpandDims(updates, axis), room)
    own = ops.ExpandDims(x, axis + 1)
    candidates = ops.Where(hits, offered, ops.OnesLike(own) if reduction == "mul" else own)
    reduce = {"mul": ops.ReduceProd, "max": ops.ReduceMax, "min": ops.ReduceMin}[reduction]
    return reduce(ops.Concatenate([own, candidates], axis + 1), axis + 1)


def _grown(x: Node, like: Node) -> Node:
    """`x` with zeros after it, to the shape of `like`."""
    if x.shape == like.shape:
        return x
    return ops.Pad(x, [(0, full - size) for size, full in zip(x.shape, like.shape)])


@converts("OneHot")
def one_hot(indices: Value, depth: int, values: Value, *, axis: int) -> Value:
    if depth < 0:
        raise ShapeError(f"its depth is {depth}")
    axis = position(axis, indices.rank + 1)
    spaced = unsqueeze(indices.like(cast(indices.node, INT64)), [axis])
    classes = along(Iota(depth)(), spaced.axis(axis), spaced.node.ndim)
    hot = (spaced.node == classes) | (spaced.node == classes - depth)
    off, on = (sliced(values.node, values.axis(0), index) for index in (0, 1))
    return spaced.like(ops.Where(hot, on, off))


@converts("TopK", ignore=("sorted",))
def top_k(x: Value, k: int, *, axis: int, largest: int = 1) -> list[Value]:
    axis = x.axis(axis)
    size = x.node.shape[axis]
    if not 0 <= k <= size:
        raise BoundsError(f"it asks for {k} of {size} elements")
    if largest:  # Sorting the flipped axis, and flipping back, keeps the first of equals first.
        order = size - 1 - ops.Flip(ops.ArgSort(ops.Flip(x.node, axis), axis), axis)
    else:
        order = ops.ArgSort(x.node, axis)
    order = sliced(order, axis, slice(k))
    return [x.like(ops.TakeAlongAxis(x.node, order, axis)), x.like(order)]


@converts("ReverseSequence")
def reverse_sequence(x: Value, lengths: Value, *, batch_axis: int, time_axis: int) -> Value:
    axis = x.axis(time_axis)
    others = [other for other in range(x.rank) if other != position(batch_axis, x.rank)]
    (node, length), place = aligned([x, unsqueeze(lengths, others)])
    steps = along(Iota(node.shape[axis])(), axis, node.ndim)
    return Value(
        ops.TakeAlongAxis(node, ops.Where(steps < length, length - 1 - steps, steps), axis), place
    )
