"""Checks the arguments of `Grad`, `Jacobian`, `Hessian` and `Jvp`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from graphc.errors import BatchError, DTypeError, GraphError, ShapeError
from graphc.ir import Batch, Node, as_node, describe_batch, joint_batch, label
from graphc.transforms.derivatives.cotangents import as_gradient, broadcasts_to, uniform_gradient


def is_node_list(y: object) -> bool:
    """Whether `y` is several outputs. A list of numbers alone is one Constant."""
    return isinstance(y, Sequence) and (not y or any(isinstance(item, Node) for item in y))


def as_outputs(y: Any) -> list[Node]:
    """The nodes to differentiate."""
    if y is None or callable(y) or isinstance(y, Mapping):
        fix = ". Call the function on nodes, and pass its result" if callable(y) else ""
        raise DTypeError(f"y must be a node or a list of nodes, not {y!r:.60}{fix}")
    return [as_node(item) for item in y] if is_node_list(y) else [as_node(y)]


def as_targets(x: object, title: str) -> list[Node]:
    """The nodes to differentiate against. Numbers will not do: no graph holds a new Constant."""
    several = (
        isinstance(x, Iterable)
        and not isinstance(x, Node | str | Mapping)
        and not hasattr(x, "shape")
    )
    items: list[Any] = list(x) if several else [x]  # type: ignore[call-overload]
    for item in items:
        if not isinstance(item, Node):
            fix = "Build y from a Constant, Placeholder or Variable, and pass that node"
            if isinstance(item, Mapping):
                fix = "Pass the dict's .values()"
            raise DTypeError(
                f"{title} needs x to be a node or a flat list of nodes, but got a "
                f"{type(item).__name__}. {fix}"
            )
        joint_batch(item)  # An unconnected gradient raises.
    return items


def one_each(values: Any, nodes: Sequence[Node], what: str) -> Sequence[Any]:
    """The list that goes with a list of nodes."""
    if values is None:
        return [None] * len(nodes)
    if isinstance(values, Sequence) and len(values) == len(nodes):
        return values
    came = f"{len(values)}" if isinstance(values, Sequence) else f"a {type(values).__name__}"
    raise GraphError(f"{what} must be a list of {len(nodes)}, one for each node, but got {came}")


def as_direction(value: Any, node: Node, what: str) -> Node:
    """`value`, or ones for None, with the shape, batch and dtype of `node`'s gradient."""
    if value is None:
        return uniform_gradient(1, node, node)
    direction = as_node(value)
    if direction.batch not in (None, node.batch):
        raise BatchError(
            f"{what}, {label(direction)}, is in {describe_batch(direction.batch or True)}, "
            f"but {label(node)} is not"
        )
    if not broadcasts_to(direction.shape, node.shape):
        fix = ". For one per example, feed a batched Placeholder" if node.batched else ""
        raise ShapeError(
            f"{what} needs the shape of {label(node)}, or one that broadcasts to it, "
            f"but got {direction.shape}{fix}"
        )
    return as_gradient(direction, node)


def shared_batch(ys: Sequence[Node]) -> Batch | None:
    """The batch whose examples each get a gradient."""
    for y in ys:
        if not y.batched:
            raise BatchError(
                f"per_example=True needs a y with a value for each example, but {label(y)} is not "
                "batched. Pass the loss from before its batch reduction"
            )
    return joint_batch(*ys)
