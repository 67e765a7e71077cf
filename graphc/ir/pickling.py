"""Pickles nodes without recursion, however deep their graph, and keeps what they share.

A node is preceded by those of its ancestors that the pickler has not met, in topological order, so
each finds its inputs in the pickler's memo.
"""

from __future__ import annotations

import functools
import threading
import weakref
from typing import Any

from graphc.ir.dtypes import as_dtype
from graphc.ir.leaves import Variable, frozen
from graphc.ir.node import Node, building
from graphc.ir.traversal import topological
from graphc.ir.types import Type

_READ_ONLY = ("_value", "default")


class _Ancestors(list[Node]):
    """Only the pickler's memo refers to this list, so it lives for just as long."""


class _Met(threading.local):
    """The nodes that this thread's pickler has met."""

    def __init__(self) -> None:
        self.lists: weakref.WeakValueDictionary[int, _Ancestors] = weakref.WeakValueDictionary()

    def __contains__(self, node: object) -> bool:
        return id(node) in self.lists


_met = _Met()


def _reduce(node: Node) -> tuple[Any, ...]:
    ancestors = _met.lists[id(node)] = _Ancestors(topological(node.inputs, _met))
    fields = {name: getattr(node, name) for name in _own_slots(type(node)) if hasattr(node, name)}
    # A subclass may hide its type behind an error, and so the slot itself is read.
    kind = vars(Node)["type"].__get__(node)
    parts = node.op, node.inputs, kind, node.name, node.provenance
    return _restore, (ancestors, type(node), *parts, fields | getattr(node, "__dict__", {}))


def _restore(
    ancestors: object,
    cls: type[Node],
    op: Any,
    inputs: tuple[Node, ...],
    kind: Type,
    name: str | None,
    provenance: Any,
    fields: dict[str, Any],
) -> Node:
    node = object.__new__(cls)
    with building(provenance):
        Node.__init__(node, op, inputs, _canonical(kind), name)
    for field, value in fields.items():
        is_frozen = field in _READ_ONLY and value is not None
        object.__setattr__(node, field, frozen(value) if is_frozen else value)
    if isinstance(node, Variable):
        [value] = node.cell
        object.__setattr__(node, "cell", [None])
        if value is not None:
            node.value = value
    return node


@functools.cache
def _own_slots(cls: type) -> list[str]:
    subclasses = cls.__mro__[: cls.__mro__.index(Node)]
    return [name for base in subclasses for name in vars(base).get("__slots__", ())]


def _canonical(kind: Type) -> Type:
    """An unpickled dtype equals NumPy's own, but is another object."""
    return kind._replace(dtype=as_dtype(kind.dtype), parts=tuple(map(_canonical, kind.parts)))


Node.__reduce__ = _reduce  # type: ignore[method-assign, assignment]
