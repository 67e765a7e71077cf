"""Resize: along each axis in turn, a weighted sum of a few neighbours, from tables made at load."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from graphc import ops
from graphc.errors import ShapeError
from graphc.ir import Node
from graphc.onnx.folding import arange
from graphc.onnx.table import Floats, Ints, Site, converts
from graphc.onnx.values import Dims, MixesExamples, Value, along, position

Table: TypeAlias = NDArray[Any]
Coordinates: TypeAlias = Literal[
    "align_corners",
    "asymmetric",
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "tf_crop_and_resize",
    "tf_half_pixel_for_nn",
]
Rounding: TypeAlias = Literal["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]

_ROUNDINGS: dict[str, Callable[[Table], Table]] = {
    "round_prefer_floor": lambda x: np.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: np.floor(x + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


@converts("Resize", "Upsample")
def resize(
    x: Value,
    roi: Floats | None = None,
    scales: Floats | None = None,
    sizes: Dims | None = None,
    *,
    site: Site,
    mode: Literal["nearest", "linear", "cubic"],
    # These defaults are the meaning up to opset 10. Later opsets bring their own.
    coordinate_transformation_mode: Coordinates = "asymmetric",
    nearest_mode: Rounding | None = None,
    keep_aspect_ratio_policy: Literal["stretch", "not_larger", "not_smaller"] = "stretch",
    axes: Ints | None = None,
    antialias: int = 0,
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
) -> Value:
    if site.version <= 10:
        roi, scales = None, scales or roi
    chosen = list(range(x.rank)) if axes is None else [position(axis, x.rank) for axis in axes]
    crops = coordinate_transformation_mode == "tf_crop_and_resize"
    bounds = roi if roi and crops else [0.0] * len(chosen) + [1.0] * len(chosen)
    targets = _targets(x, chosen, scales, sizes, keep_aspect_ratio_policy)
    node = x.node
    for index, (axis, (scale, size)) in enumerate(zip(chosen, targets)):
        length, region = x.shape[axis], (bounds[index], bounds[index + len(chosen)])
        if (scale, size, region) == (1, length, (0, 1)):
            continue
        own = x.axis(axis)
        sources = _sources(coordinate_transformation_mode, length, size, scale, region)
        if mode == "nearest":
            nearest = _ROUNDINGS[nearest_mode or ("floor" if scale >= 1 else "ceil")](sources)
            node = ops.Gather(node, nearest.clip(0, length - 1).astype(np.int64), own)
        else:
            kernel, radius = (
                (_linear, 1) if mode == "linear" else (partial(_cubic, cubic_coeff_a), 2)
            )
            stretch = max(1 / scale, 1) if antialias else 1
            reach = math.ceil(radius * stretch)
            taps = arange(2 * reach * size).reshape(size, 2 * reach) % (2 * reach) + 1 - reach
            taps += np.floor(sources).astype(np.int64)[:, None]
            weights = kernel(abs(taps - sources[:, None]) / stretch)
            if exclude_outside:
                weights = weights * ((taps >= 0) & (taps < length))
            node = _blended(node, own, taps.clip(0, length - 1), weights)
        if crops:
            outside = ops.Cast((sources < 0) | (sources > length - 1), bool)
            node = ops.Where(along(outside, own, node.ndim), extrapolation_value, node)
    rounds = x.dtype.kind != "f" and mode != "nearest"
    return x.like(
        ops.Clip(ops.Round(node), np.iinfo(x.dtype).min, np.iinfo(x.dtype).max) if rounds else node
    )


def _targets(
    x: Value, axes: Ints, scales: Floats | None, sizes: Dims | None, policy: str
) -> list[tuple[float, int]]:
    """The scale and the new size of each axis."""
    lengths = [x.shape[axis] for axis in axes]
    if scales:
        return [
            (scale, math.floor(scale * length))
            for scale, length in zip(scales, lengths, strict=True)
        ]
    if sizes is None:
        raise ShapeError("it has neither scales nor sizes")
    expected = axes.index(x.batch_axis) if x.batch_axis in axes else None
    if sizes.batch_axis != expected:
        raise MixesExamples
    scales = [size / length for size, length in zip(sizes.sizes, lengths, strict=True)]
    if policy == "stretch":
        return list(zip(scales, sizes.sizes))
    scale = min(scales) if policy == "not_larger" else max(scales)
    return [(scale, math.floor(scale * length + 0.5)) for length in lengths]


def _sources(
    mode: Coordinates, length: int, size: int, scale: float, region: tuple[float, float]
) -> Table:
    """Where each new element lies among the old ones."""
    new: Table = arange(size).astype(float)
    centred: Table = (new + 0.5) / scale - 0.5
    if mode == "asymmetric":
        return new / scale
    if mode == "tf_half_pixel_for_nn":
        return centred + 0.5
    if mode == "half_pixel_symmetric":
        return centred + length / 2 * (1 - size / (scale * length))
    if mode == "half_pixel" or (mode == "pytorch_half_pixel" and size > 1):
        return centred
    start, end = region
    if size == 1:
        return new + (start + end) / 2 * (length - 1) * (mode == "tf_crop_and_resize")
    return start * (length - 1) + new * (end - start) * (length - 1) / (size - 1)


def _linear(distance: Table) -> Table:
    return np.where(distance < 1, 1 - distance, 0)


def _cubic(a: float, distance: Table) -> Table:
    near = ((a + 2) * distance - (a + 3)) * distance**2 + 1
    far = ((a * distance - 5 * a) * distance + 8 * a) * distance - 4 * a
    return np.where(distance <= 1, near, np.where(distance < 2, far, 0))


def _blended(x: Node, axis: int, taps: Table, weights: Table) -> Node:
    total = weights.sum(1, keepdims=True)
    weights = (weights / np.where(total == 0, 1, total)).astype(np.result_type(x.dtype, np.float32))
    spread = weights.reshape(*weights.shape, *[1] * (x.ndim - 1 - axis))
    return ops.ReduceSum(ops.Gather(x, taps, axis) * spread, axis + 1)
