"""The tuples, lists and dicts that a Scan's carries, xs and ys come in."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from graphc.ir import Node, as_node


def leaves(value: Any) -> list[Node]:
    """What the nesting holds, as nodes."""
    found: list[Any] = []
    _mapped(found.append, value)
    return list(map(as_node, found))


def nested_like(like: Any, nodes: Iterator[Node]) -> Any:
    """The nesting of `like` around the next of the nodes."""
    return _mapped(lambda _: next(nodes), like)


def form(value: Any) -> str:
    """A nesting in words, such as `(node, (node, node))`. A list counts as a tuple."""
    if isinstance(value, dict):
        items = (f"{key!r}: {form(value[key])}" for key in sorted(value, key=repr))
        return f"{{{', '.join(items)}}}"
    if _is_sequence(value):
        return f"({', '.join(map(form, value))})"
    return "None" if value is None else "node"


def _mapped(change: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, dict):
        changed = {key: _mapped(change, value[key]) for key in sorted(value, key=repr)}
        return {key: changed[key] for key in value}
    if _is_sequence(value):
        items = [_mapped(change, item) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    return None if value is None else change(value)


def _is_sequence(value: Any) -> bool:
    """A list of numbers is an array, and so a leaf."""
    return isinstance(value, tuple) or (isinstance(value, list) and not _is_array(value))


def _is_array(value: Any) -> bool:
    if isinstance(value, tuple | list):
        return all(map(_is_array, value))
    return not isinstance(value, Node | dict)
