"""The nodes and the leaves of any fetches, and the fetches with some nodes replaced."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from graphc.errors import BatchError, DTypeError, GraphError, ShapeError
from graphc.ir import (
    Constant,
    Node,
    NodeLike,
    Placeholder,
    Variable,
    describe_batch,
    label,
    rebuild,
    topological,
)
from graphc.runtime.forms import Form, signature

Fetches = TypeVar("Fetches")


def nodes_in(fetches: Any) -> list[Node]:
    """The nodes in any nesting, less the gradients that run as None."""
    return Form(signature(fetches)).outputs


def with_nodes(fetches: Fetches, change: Callable[[list[Node]], Sequence[Node]]) -> Fetches:
    """The fetches in the same form, with their nodes changed. What runs as None becomes None."""
    form = Form(signature(fetches))
    changed: Fetches = form.rebuild(change(form.outputs))
    return changed


def variables(fetches: Any) -> list[Variable]:
    """The Variables that the fetches read, in the order in which they were built."""
    return [node for node in _oldest_first(fetches) if isinstance(node, Variable)]


def placeholders(fetches: Any) -> list[Placeholder]:
    """The Placeholders that the fetches read, in the order in which they were built."""
    return [node for node in _oldest_first(fetches) if isinstance(node, Placeholder)]


def _oldest_first(fetches: Any) -> list[Node]:
    leaves = (node for node in topological(nodes_in(fetches)) if not node.inputs)
    return sorted(leaves, key=lambda node: node.serial)


def replace(fetches: Fetches, replacements: Mapping[Any, NodeLike]) -> Fetches:
    """The fetches, rebuilt with each new node in the place of its old one.

    The replacements are made at once, so a new node may use the old one, and two nodes may swap.
    A new node needs the shape, dtype and batch of the old. Numbers and arrays become Constants.
    """
    if not isinstance(replacements, Mapping):
        raise GraphError(f"replace needs a dict of {{old: new}}, not {replacements!r:.60}")
    fitted = {old: _fitting(old, new) for old, new in replacements.items()}
    return with_nodes(fetches, lambda nodes: rebuild(nodes, replacements=fitted))


def _fitting(old: object, new: NodeLike) -> Node:
    if not isinstance(old, Node):
        raise GraphError(f"replace needs nodes as keys, not {old!r:.60}")
    if isinstance(new, Constant) and new.weak:
        new = new.value.item()
    if not isinstance(new, Node):
        constant = Constant(new, old.dtype)
        new = Constant(constant.value.item()) if old.weak and not constant.shape else constant
    what = f"Cannot replace {label(old)} with {label(new)}"
    if new.shape != old.shape:
        raise ShapeError(f"{what}: the shapes differ", old.source)
    if new.dtype != old.dtype:
        raise DTypeError(f"{what}: it is {new.dtype}, not {old.dtype}. Cast it first", old.source)
    if new.batch != old.batch:
        raise BatchError(f"{what}: it is {_batch(new)}, but should be {_batch(old)}", old.source)
    return new


def _batch(node: Node) -> str:
    return "unbatched" if node.batch is None else f"in {describe_batch(node.batch)}"
