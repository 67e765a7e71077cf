"""What the user asks for: fetches and updates, checked, the leaves to feed, and the keywords."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from graphc import ops
from graphc.errors import BatchError, DTypeError, FeedError, GraphError, ShapeError
from graphc.ir import (
    Array,
    Computation,
    Constant,
    Node,
    NodeLike,
    Placeholder,
    Variable,
    as_array,
    label,
    topological,
)
from graphc.ir.devices import to_host
from graphc.runtime.forms import Form
from graphc.runtime.sizes import Count
from graphc.transforms.derivatives.grad import with_origins

Feeds: TypeAlias = Mapping[Any, Any]
"""Arrays by Placeholder, Variable or name."""
Updates: TypeAlias = Mapping[Variable, NodeLike]


class Settings(NamedTuple):
    """The keywords of one run."""

    seed: int | None = None
    n: Count = None
    batch_size: int | None = None
    out: Mapping[Node, Any] | None = None
    progress: bool | None = None
    check_finite: bool = False


class Request:
    """The user's graph, closed."""

    def __init__(self, signature: Hashable, updates: Updates | None, inputs: Any = None) -> None:
        self.form = Form(signature)
        if not isinstance(updates, Mapping | None):
            raise GraphError(
                f"updates must be a dict from Variables to their next values, not {updates!r:.60}"
            )
        self.updates = {v: _next_value(v, value) for v, value in (updates or {}).items()}
        roots = [*self.form.outputs, *self.updates.values()]
        self.leaves = dict.fromkeys(filter(_is_feedable, topological(roots)))
        """The Placeholders and Variables that the graph has, as an ordered set."""

        # A derivative may not need a leaf of its function, and yet that name is no mistake.
        self._names: dict[str, list[Node]] = {}
        declared = _as_list(inputs)
        known = [*roots, *self.form.unconnected, *self.updates, *filter(_is_feedable, declared)]
        for leaf in filter(_is_feedable, with_origins(known)):
            if leaf.name is not None:
                self._names.setdefault(leaf.name, []).append(leaf)
        self.inputs = None if inputs is None else tuple(self.resolve(declared))

    def computation(self, variables: frozenset[Node]) -> Computation:
        """The graph as a function of its Placeholders and of the fed `variables`."""
        order = dict.fromkeys([*(self.inputs or ()), *self.leaves])
        used = (leaf for leaf in order if leaf in self.leaves)
        inputs = tuple(leaf for leaf in used if isinstance(leaf, Placeholder) or leaf in variables)
        return Computation(inputs, tuple(self.form.outputs), tuple(self.updates.items()))

    def by_node(self, feeds: Feeds | None, what: str = "feeds") -> dict[Node, Any]:
        """The feeds, with leaves in the place of names."""
        feeds = as_feeds(feeds, what)
        return dict(zip(self.resolve(feeds), feeds.values()))

    def resolve(self, keys: Any) -> list[Node]:
        """The leaf that each key means."""
        leaves: dict[Node, None] = {}
        for leaf in map(self._leaf, keys):
            if leaf in leaves:
                raise FeedError(f"{label(leaf)} is given twice", leaf.source)
            leaves[leaf] = None
        return list(leaves)

    def _leaf(self, key: Any) -> Node:
        if _is_feedable(key):
            leaf: Node = key
            return leaf
        if not isinstance(key, str):
            fix = ": use graph.replace to put a Placeholder there" if isinstance(key, Node) else ""
            raise FeedError(f"Only Placeholders and Variables can be fed, not {key!r:.60}{fix}")
        named = self._names.get(key, [])
        named = [leaf for leaf in named if isinstance(leaf, Placeholder)] or named
        if not named:
            known = ", ".join(map(repr, sorted(self._names))) or "none"
            raise FeedError(f"Nothing in this graph is named {key!r}; the names are: {known:.200}")
        if len(named) > 1:
            places = " and ".join(leaf.source.place for leaf in named[:2] if leaf.source)
            raise FeedError(
                f"The name {key!r} matches {len(named)} {named[0].op.name}s ({places}): "
                "feed each by its node"
            )
        return named[0]


def as_feeds(feeds: Feeds | None, what: str = "feeds") -> dict[Any, Any]:
    """A new dict of whatever has keys, such as a file of arrays."""
    if feeds is None:
        return {}
    if not hasattr(feeds, "keys"):
        raise FeedError(
            f"{what} must be a dict from Placeholders, or their names, to arrays, "
            f"not a {type(feeds).__name__}"
        )
    return dict(feeds)


def next_array(variable: Variable, value: Any) -> Array:
    """A number or an array in `updates`, in the Variable's dtype and shape."""
    what = f"The update of {label(variable)}"
    array = as_array(to_host(value), variable.dtype, what)
    if array.ndim and array.shape != variable.shape:
        raise ShapeError(f"{what} must have its shape, but has {array.shape}")
    return array if array.ndim else np.full(variable.shape, array)


def _as_list(inputs: Any) -> list[Any]:
    if isinstance(inputs, Mapping):
        raise FeedError("inputs must be a list of Placeholders: pass the feeds to the Program")
    if isinstance(inputs, Iterable) and not isinstance(inputs, Node | str):
        return list(inputs)
    return [] if inputs is None else [inputs]


def _is_feedable(node: object) -> bool:
    return isinstance(node, Placeholder | Variable)


def _next_value(variable: Variable, value: NodeLike) -> Node:
    if not isinstance(variable, Variable):
        raise GraphError(f"Only Variables can be updated, not {variable!r:.60}")
    what = f"The update of {label(variable)}"
    if not isinstance(value, Node):
        value = Constant(next_array(variable, value))
    if value.batched:
        fix = "reduce it first, with BatchMean say"
        if variable.ndim and variable.shape[1:] == value.shape:
            fix = f"to keep a row for each example, use BatchToAxis(value, {variable.shape[0]})"
        raise BatchError(f"{what} is {label(value)}, which is batched: {fix}", value.source)
    if value.shape != variable.shape:
        raise ShapeError(f"{what} must have its shape, but is {label(value)}", value.source)
    if value.dtype == variable.dtype:
        return value
    if not np.can_cast(value.dtype, variable.dtype, "same_kind"):
        raise DTypeError(
            f"{what} must be {variable.dtype}, but is {value.dtype}: Cast it", value.source
        )
    return ops.Cast(value, variable.dtype)
