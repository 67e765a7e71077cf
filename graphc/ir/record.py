"""Frozen dataclasses that are cheap to define.

`dataclass` compiles six methods for each class, which for all the ops would double the time of
`import graphc`. These classes share theirs.
"""

from __future__ import annotations

import dataclasses
import operator
from collections.abc import Callable
from typing import Any, TypeVar, dataclass_transform

_Class = TypeVar("_Class", bound=type)


@dataclass_transform(frozen_default=True)
def record(cls: _Class) -> _Class:
    """As `dataclass(frozen=True)`. A class that defines `__eq__` keeps it, and its `__hash__`."""
    cls.__doc__ = cls.__doc__ or cls.__name__  # Or `dataclass` takes its time to write one.
    fields = dataclasses.fields(dataclasses.dataclass(cls, init=False, repr=False, eq=False))
    names = tuple(field.name for field in fields)
    defaults = {x.name: x.default for x in fields if x.default is not dataclasses.MISSING}
    key = operator.attrgetter("__class__", *names)

    def initialise(self: object, /, *given: object, **named: object) -> None:
        if named or len(given) != len(names):
            rest, known = names[len(given) :], defaults | named
            if len(given) > len(names) or not named.keys() <= set(rest) <= known.keys():
                raise TypeError(f"{cls.__name__} takes each of ({', '.join(names)}) once")
            given += tuple(known[name] for name in rest)
        vars(self).update(zip(names, given))

    def equal(self: object, other: object) -> Any:
        return key(self) == key(other) if type(other) is type(self) else NotImplemented

    def describe(self: object) -> str:
        shown = (f"{name}={getattr(self, name)!r}" for name in names)
        return f"{type(self).__qualname__}({', '.join(shown)})"

    methods: dict[str, Callable[..., Any]] = {
        "__init__": initialise,
        "__eq__": equal,
        "__hash__": lambda self: hash(key(self)),
        "__repr__": describe,
        "__setattr__": _refuse,
        "__delattr__": _refuse,
    }
    for name in methods.keys() - vars(cls).keys():
        setattr(cls, name, methods[name])
    return cls


def _refuse(self: object, name: str, *_: object) -> None:
    raise dataclasses.FrozenInstanceError(f"cannot assign to field {name!r}")
