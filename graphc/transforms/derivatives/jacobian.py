"""Jacobians, Hessians and directional derivatives, all built from the backward sweep."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from graphc.errors import GraphError
from graphc.ir import Node, NodeLike, Placeholder
from graphc.ops import Concatenate, Equal, Reshape, Where
from graphc.ops.primitives import Iota
from graphc.transforms.derivatives.arguments import (
    as_direction,
    as_outputs,
    as_targets,
    is_node_list,
    one_each,
)
from graphc.transforms.derivatives.backward import backpropagate
from graphc.transforms.derivatives.cotangents import uniform_gradient
from graphc.transforms.derivatives.grad import Grad, GradNode, require_in_graph
from graphc.transforms.vectorize import vectorize


def Jacobian(
    y: NodeLike | Sequence[Node], x: Node | Sequence[Node], *, name: str | None = None
) -> Node:
    """The derivative of each element of `y` by each element of `x`: `y.shape + x.shape`.

    There is one for each example if `y` or `x` is batched. A list counts as one flattened vector.
    """
    ys, xs = _checked(y, x, "Jacobian")
    output = _as_vector(ys, "Jacobian") if is_node_list(y) else ys[0]
    return GradNode(_jacobian(output, xs, isinstance(x, Node)), (*ys, *xs), "Jacobian", name)


def Hessian(
    y: NodeLike | Sequence[Node], x: Node | Sequence[Node], *, name: str | None = None
) -> Node:
    """`Jacobian(Grad(y, x), x)`, and so summed over the batch for an unbatched `x`.

    A list `x` counts as one flattened vector.
    """
    ys, xs = _checked(y, x, "Hessian")
    slopes = Grad(ys, xs, unconnected="zeros")
    slope = slopes[0] if isinstance(x, Node) else _as_vector(slopes, "Hessian")
    return GradNode(_jacobian(slope, xs, isinstance(x, Node)), (*ys, *xs), "Hessian", name)


def Jvp(
    y: NodeLike | Sequence[Node], x: Node | Sequence[Node], v: Any, *, name: str | None = None
) -> Any:
    """The derivative of `y` along the direction `v` of `x`: a node of `y`'s shape.

    `x` and `v` may be lists. A list `y` gives a list.
    """
    ys, xs = _checked(y, x, "Jvp")
    given = [v] if isinstance(x, Node) else one_each(v, xs, "v")
    if any(direction is None for direction in given):
        raise GraphError("Jvp needs a direction v for each x, but got None")
    directions = [as_direction(direction, target, "v") for direction, target in zip(given, xs)]

    # A gradient is linear in its seed, so its derivative by the seed is the transposed map.
    # Ones, unlike zeros, make no NaN where they meet an infinite slope.
    seeds = [uniform_gradient(1, output, output) for output in ys]
    gradients = backpropagate(ys, seeds, xs)
    pairs = [(g, direction) for g, direction in zip(gradients, directions) if g is not None]
    tangents = backpropagate([g for g, _ in pairs], [direction for _, direction in pairs], seeds)
    of = (*ys, *directions, *xs)
    results = [
        GradNode(
            uniform_gradient(0, output, output) if tangent is None else tangent, of, "Jvp", name
        )
        for output, tangent in zip(ys, tangents)
    ]
    return results if is_node_list(y) else results[0]


def _checked(y: Any, x: Any, title: str) -> tuple[list[Node], list[Node]]:
    ys, xs = as_outputs(y), as_targets(x, title)
    require_in_graph(xs, ys, title)
    return ys, xs


def _jacobian(y: Node, xs: Sequence[Node], keep_shape: bool) -> Node:
    """Differentiates one element of `y`, and maps that over the choice of the element."""
    chosen = Placeholder(y.shape, dtype=bool)
    # A Where, not a product, so that an infinite slope stays in its own row.
    element = Where(chosen, y, 0)
    gradients = backpropagate([element], [uniform_gradient(1, element, element)], xs, y.batch)
    rows = [
        uniform_gradient(0, x, y if y.batched else x) if gradient is None else gradient
        for x, gradient in zip(xs, gradients)
    ]
    row = rows[0] if keep_shape else _as_vector(rows, "Jacobian")
    positions = Iota(y.size)()
    identity = Reshape(Equal(Reshape(positions, (y.size, 1)), positions), (y.size, *y.shape))
    (matrix,) = vectorize([row], {chosen: identity}, y.size)
    return Reshape(matrix, y.shape + row.shape)


def _as_vector(nodes: Sequence[Node], title: str) -> Node:
    if not nodes:
        raise GraphError(f"{title} got an empty list")
    return Concatenate([Reshape(node, (node.size,)) for node in nodes])
