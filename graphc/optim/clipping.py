"""Gradient clipping."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping
from typing import Any, TypeVar, overload

import numpy as np

from graphc import graph
from graphc.errors import GraphError
from graphc.ir import Node, as_node
from graphc.optim.base import cast, is_unconnected, setting

_Key = TypeVar("_Key")


@overload
def clip_by_norm(gradients: Node, max_norm: float | Node) -> Node: ...  # type: ignore[overload-overlap]
@overload
def clip_by_norm(gradients: Mapping[_Key, Node], max_norm: float | Node) -> dict[_Key, Node]: ...  # type: ignore[overload-overlap]
@overload
def clip_by_norm(gradients: Iterable[Node], max_norm: float | Node) -> list[Node]: ...
def clip_by_norm(gradients: Any, max_norm: float | Node) -> Any:
    """Scales a node, or a list or dict of them, down to a joint norm of at most `max_norm`.

    Batched gradients are clipped example by example. The norm is taken in float64.
    """
    if isinstance(gradients, Node | np.ndarray):
        return clip_by_norm([as_node(gradients)], max_norm)[0]
    if isinstance(gradients, Mapping):
        return dict(zip(gradients, clip_by_norm(list(gradients.values()), max_norm)))
    if not isinstance(max_norm, Node) and not (max_norm := setting("max_norm", max_norm)):
        raise GraphError("max_norm must be above 0")

    given = list(gradients)
    present = {i: as_node(g) for i, g in enumerate(given) if not (g is None or is_unconnected(g))}
    if not present:
        return given
    squared_norm = functools.reduce(graph.Sum, map(_sum_of_squares, present.values()))
    # With the maximum under the root, a zero gradient still has a finite derivative.
    scale = max_norm / graph.Sqrt(graph.Maximum(squared_norm, max_norm * max_norm))
    for index, grad in present.items():
        given[index] = _scaled(grad, scale)
    return given


def _sum_of_squares(grad: Node) -> Node:
    """An exploding float32 gradient overflows when it is squared, but not in float64."""
    return graph.ReduceSum(graph.Square(cast(grad, np.float64)), None, False)


def _scaled(grad: Node, scale: Node) -> Node:
    """The scale itself may be too small for float16."""
    dtype = grad.dtype if grad.dtype.kind == "f" else np.float64
    wide = np.promote_types(dtype, np.float32)
    return cast(cast(grad, wide) * cast(scale, wide), dtype)
