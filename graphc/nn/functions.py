"""Activations and rearrangements that own no Variables."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable
from typing import Literal

import numpy as np

from graphc import graph
from graphc.errors import GraphError, ShapeError
from graphc.ir import Node, NodeLike, label
from graphc.nn.checks import check_sizes, check_switches, real, shaped


def gelu(x: NodeLike, approximate: bool = False) -> Node:
    """`x` times the normal distribution function of `x`, or GPT-2's tanh form if `approximate`."""
    check_switches("gelu", approximate=approximate)
    x = real(x)
    if approximate:
        return 0.5 * x * (1 + graph.Tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))
    return 0.5 * x * graph.Erfc(x * -math.sqrt(0.5))


def crelu(x: NodeLike, axis: int = -1) -> Node:
    """The positive and the negative part of `x`, joined along `axis` (Shang et al. 2016)."""
    x = real(x)
    return graph.Concatenate([graph.ReLU(x), graph.ReLU(-x)], axis)


def hard_tanh(x: NodeLike) -> Node:
    """`x` clipped to the range from -1 to 1."""
    return graph.Clip(x, -1, 1)


def normalize(
    x: NodeLike, p: float = 2, axis: int | tuple[int, ...] | None = None, eps: float = 1e-12
) -> Node:
    """`x / max(norm, eps)`, with the `p`-norm along `axis`, or of the whole example.

    Where the norm is 0, the result is 0 and so is its gradient, as for `Norm` itself. PyTorch's
    slope there is `1 / eps`.
    """
    norm = graph.Norm(x, axis, p, keepdims=True)
    # A zero vector has no direction. A slope of 1 / eps there would wreck a training step.
    return graph.Where(norm == 0, 0, x / graph.Maximum(norm, eps))


def local_response_norm(
    x: NodeLike, size: int = 5, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0
) -> Node:
    """`x / (k + alpha * m) ** beta`, where `m` is the mean square of `size` nearby channels."""
    check_sizes("local_response_norm", size=size)
    x = real(shaped("local_response_norm", x, ..., "channels"))
    widths = [(0, 0)] * (x.ndim - 1) + [(size // 2, (size - 1) // 2)]
    squares = graph.Pad(graph.Square(x.astype(np.promote_types(x.dtype, np.float32))), widths)
    shifted = (squares[..., shift : shift + x.shape[-1]] for shift in range(size))
    total = functools.reduce(graph.Sum, shifted)
    return (x / (k + alpha / size * total) ** beta).astype(x.dtype)


def spatial_pyramid_pooling(
    x: NodeLike, levels: int | Iterable[int] = (1, 2, 4), mode: Literal["max", "mean"] = "max"
) -> Node:
    """A vector whose length does not depend on the size of the image (He et al. 2014).

    Each level `n` pools an `n` by `n` grid; a number of levels means 1, 2, 4 and so on. The result
    runs over levels, rows, columns and channels.
    """
    who = "spatial_pyramid_pooling"
    image = shaped(who, x, "height", "width", "channels")
    if mode not in ("max", "mean"):
        raise GraphError(f'{who} needs the mode "max" or "mean", not {mode!r:.60}')
    grids = list(levels) if isinstance(levels, Iterable) else [2**i for i in range(levels)]
    check_sizes(who, levels=len(grids), **{f"levels[{i}]": n for i, n in enumerate(grids)})
    reduce = graph.ReduceMax if mode == "max" else graph.ReduceMean
    cells = [
        reduce(image[rows, columns], (0, 1))
        for n in grids
        for rows in _bins(image.shape[0], n)
        for columns in _bins(image.shape[1], n)
    ]
    return graph.Concatenate(cells)


def depth_to_space(x: NodeLike, block: int, order: Literal["DCR", "CRD"] = "DCR") -> Node:
    """Spreads the channels of each pixel over a `block` by `block` square.

    In the order "DCR" the channels run over (row, column, depth), as in ONNX and TensorFlow; in
    "CRD" over (depth, row, column), as in PyTorch's `pixel_shuffle`.
    """
    image = _image("depth_to_space", x, block, order)
    height, width, channels = image.shape
    depth, rest = divmod(channels, block * block)
    if rest:
        raise ShapeError(
            f"depth_to_space needs a multiple of {block * block} channels, but got {label(image)}"
        )
    if order == "DCR":
        tiles = image.reshape(height, width, block, block, depth).transpose(0, 2, 1, 3, 4)
    else:
        tiles = image.reshape(height, width, depth, block, block).transpose(0, 3, 1, 4, 2)
    return tiles.reshape((height * block, width * block, depth))


def space_to_depth(x: NodeLike, block: int, order: Literal["DCR", "CRD"] = "DCR") -> Node:
    """The inverse of `depth_to_space`."""
    image = _image("space_to_depth", x, block, order)
    height, width, depth = image.shape
    if height % block or width % block:
        raise ShapeError(
            f"space_to_depth needs sides that are multiples of {block}, but got {label(image)}"
        )
    tiles = image.reshape((height // block, block, width // block, block, depth))
    pixels = graph.Transpose(tiles, (0, 2, 1, 3, 4) if order == "DCR" else (0, 2, 4, 1, 3))
    return pixels.reshape((height // block, width // block, block * block * depth))


def _bins(size: int, count: int) -> list[slice]:
    """Bins that cover `size` cells, rounded outwards, so that none is empty."""
    return [slice(i * size // count, math.ceil((i + 1) * size / count)) for i in range(count)]


def _image(who: str, x: NodeLike, block: int, order: str) -> Node:
    check_sizes(who, block=block)
    if order not in ("DCR", "CRD"):
        raise GraphError(f'{who} needs the order "DCR" or "CRD", not {order!r:.60}')
    return shaped(who, x, "height", "width", "channels")
