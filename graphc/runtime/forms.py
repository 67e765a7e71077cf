"""Nested fetches: the nodes in them, and results in the same form."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Hashable, Mapping, Sequence, ValuesView
from types import NoneType
from typing import Any, TypeAlias

from graphc.errors import GraphError
from graphc.ir import Array, Node
from graphc.transforms.derivatives.grad import Unconnected

Fetches: TypeAlias = Any
"""A node, or any nesting of lists, tuples and dicts of nodes."""
Rebuild: TypeAlias = Callable[[Sequence[Array]], Any]

MAX_DEPTH = 100


def signature(fetches: Fetches, depth: int = 0) -> Hashable:
    """A snapshot of the fetches: a node, None, or `(kind, keys, *items)` for a container."""
    kind = _kind(type(fetches))  # type: ignore[arg-type]
    keys = None
    if kind is Node:
        leaf: Node | None = fetches
        return leaf
    if kind is dict:
        keys, fetches = tuple(fetches), fetches.values()
    elif kind is None:
        raise GraphError(
            "Fetches must be nodes, or lists, tuples and dicts of them, "
            f"not the {type(fetches).__name__} {fetches!r:.60}"
        )
    if depth == MAX_DEPTH:
        raise GraphError(f"The fetches are nested deeper than the limit of {MAX_DEPTH}")
    items: list[Hashable] = [kind, keys]
    for item in fetches:
        items.append(item if isinstance(item, Node) else signature(item, depth + 1))
    return tuple(items)


@functools.lru_cache(maxsize=256)
def _kind(cls: type) -> type | None:
    """The container that results take for fetches of this class; Node for a leaf."""
    if issubclass(cls, Node | NoneType):
        return Node
    if issubclass(cls, Mapping):
        return dict
    if issubclass(cls, tuple):
        return cls if hasattr(cls, "_make") else tuple
    is_list = issubclass(cls, Sequence | ValuesView) and not issubclass(cls, str | bytes)
    return list if is_list else None


class Form:
    """The nodes of a `signature`, and the function that puts their values in its form.

    That function takes exactly one value for each output. It is a builtin or one generated
    expression, since it runs on every call of a program. The user's keys and classes reach it by
    name, never as text.
    """

    def __init__(self, signature: Hashable) -> None:
        self.outputs: list[Node] = []
        self.unconnected: list[Node] = []
        self._names: dict[str, Any] = {}
        expression = self._expression(signature)
        self.rebuild: Rebuild = _builtin(signature, self.outputs) or eval(
            f"lambda values: {expression}", self._names
        )

    def _expression(self, part: Any) -> str:
        if part is None:
            return "None"
        if isinstance(part, Unconnected):
            self.unconnected.append(part)
            return "None"
        if isinstance(part, Node):
            self.outputs.append(part)
            return f"values[{len(self.outputs) - 1}]"
        kind, keys, *items = part
        texts = [f"{self._expression(item)}," for item in items]
        if kind is dict:
            return "{" + "".join(f"{self._name(k)}: {text}" for k, text in zip(keys, texts)) + "}"
        if kind is list:
            return f"[{''.join(texts)}]"
        return f"{'' if kind is tuple else self._name(kind)}({''.join(texts)})"

    def _name(self, value: object) -> str:
        name = f"name{len(self._names)}"
        self._names[name] = value
        return name


def _builtin(signature: Any, outputs: list[Node]) -> Rebuild | None:
    """What rebuilds one node, or a flat list or tuple of them, without a frame of Python."""
    if not isinstance(signature, tuple):
        return operator.itemgetter(0) if outputs else None
    kind, _, *items = signature
    is_flat = list(map(id, items)) == list(map(id, outputs))
    return kind if kind in (list, tuple) and is_flat else None
