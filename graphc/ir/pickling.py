"""Pickles nodes without recursion, however deep their graph, and keeps what they share.

A node is preceded by those of its ancestors that the pickler has not met, in topological order, so
each finds its inputs in the pickler's memo.
"""

from __future__ import annotations

import contextlib
import functools
import threading
import weakref
from typing import Any

from graphc.ir.dtypes import as_dtype
from graphc.ir.leaves import Variable, frozen
from graphc.ir.node import Node, serials
from graphc.ir.traversal import topological
from graphc.ir.types import Type

_LOCAL = ("__weakref__", "memo", "serial")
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
    fields = dict(getattr(node, "__dict__", {}))
    for name, slot in _slots(type(node)).items():  # type: ignore[arg-type]
        with contextlib.suppress(AttributeError):  # An unconnected gradient has no type.
            fields[name] = slot.__get__(node)
    if isinstance(node, Variable):
        fields["cell"] = [node.value]  # It may be on a GPU, which the reader may not have.
    return _restore, (ancestors, type(node), fields)


def _restore(ancestors: object, cls: type[Node], fields: dict[str, Any]) -> Node:
    node = object.__new__(cls)
    fields = fields | {"memo": None, "serial": next(serials)}
    for name, value in fields.items():
        if name in _READ_ONLY and value is not None:
            value = frozen(value)
        object.__setattr__(node, name, _canonical(value) if name == "type" else value)
    if isinstance(node, Variable):
        [value] = node.cell
        object.__setattr__(node, "cell", [None])
        if value is not None:
            node.value = value
    return node


@functools.cache
def _slots(cls: type) -> dict[str, Any]:
    return {
        name: vars(base)[name]
        for base in cls.__mro__
        for name in vars(base).get("__slots__", ())
        if name not in _LOCAL
    }


def _canonical(kind: Type) -> Type:
    """An unpickled dtype equals NumPy's own, but is another object."""
    return kind._replace(dtype=as_dtype(kind.dtype), parts=tuple(map(_canonical, kind.parts)))


Node.__reduce__ = _reduce  # type: ignore[method-assign, assignment]
