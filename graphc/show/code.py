"""Expressions as syntax: what is printed as Python and as LaTeX."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import numpy as np

from graphc.errors import GraphError

ALL = slice(None)


@dataclass(eq=False, repr=False, slots=True, weakref_slot=True)
class Code:
    """An expression. Equal ones are one object, so that identity tells what is shared.

    | `kind` | `text` | `inputs` |
    |---|---|---|
    | symbol | the name that it would like, if any | |
    | literal, word | as written; a word is one of NumPy's | |
    | call | the function | the arguments |
    | keyword | its name | its value |
    | binary, unary | the operator | the operands |
    | real | a binary operator on real numbers, which may be regrouped | the operands |
    | attribute | its name | the owner |
    | method | its name | the owner, then the arguments |
    | index | | the array, then one index for each axis |
    | tuple, list | | the items |
    | dict | | a tuple for each key and its value |
    | loop | | the initial carries, then the captures |
    | result | | the loop, and the symbol in which it leaves the result |
    """

    kind: str
    text: str = ""
    inputs: tuple[Code, ...] = ()
    ndim: int = 0
    is_bare: bool = False
    """Whether it may be one of Python's own numbers, which lack NumPy's methods."""
    loop: Loop | None = None

    def is_a(self, kind: str, *texts: str) -> bool:
        """Whether this is of that kind, with one of those texts."""
        return self.kind == kind and self.text in texts

    def with_inputs(self, inputs: Iterable[Code]) -> Code:
        """The same expression of other operands."""
        return make(self.kind, self.text, tuple(inputs), self.ndim) if self.inputs else self

    def with_ndim(self, ndim: int) -> Code:
        """The same expression, known to have `ndim` axes."""
        return make(self.kind, self.text, self.inputs, ndim) if self.inputs else self


class Loop(NamedTuple):
    """A `for` statement. Its body speaks only of its own symbols."""

    counter: Code
    length: int
    reverse: bool
    carries: dict[Code, Code]
    """The symbol of each carry, and its next value."""
    captures: list[Code]
    ys: dict[Code, Code]
    """The symbol of each list of results, and what a step puts in it."""


_OF_BARE_NUMBERS = {"literal", "word", "unary", "binary", "real"}
_made: WeakValueDictionary[Hashable, Code] = WeakValueDictionary()


def make(kind: str, text: str, inputs: tuple[Code, ...] = (), ndim: int | None = None) -> Code:
    """The one Code with these fields. By default it has as many axes as its largest operand."""
    if ndim is None:
        ndim = max((x.ndim for x in inputs), default=0)
    key = (kind, text, ndim, *map(id, inputs))
    is_bare = kind in _OF_BARE_NUMBERS and all(x.is_bare for x in inputs)
    return _made.setdefault(key, Code(kind, text, inputs, ndim, is_bare))


def symbol(name: str = "", ndim: int = 0, is_bare: bool = False) -> Code:
    """A new variable. Without a name it is a temporary; a name that ends in `#` is numbered."""
    return Code("symbol", name or "t#", (), ndim, is_bare)


def code_of(value: Any) -> Code:
    """Code as it is; numbers, strings, slices, dtypes and sequences of them as Code."""
    if isinstance(value, Code):
        return value
    if isinstance(value, tuple | list):
        return make("list" if isinstance(value, list) else "tuple", "", tuple(map(code_of, value)))
    if isinstance(value, dict):
        return make("dict", "", tuple(map(code_of, value.items())))
    if isinstance(value, slice):
        ends = ("" if end is None else str(end) for end in (value.start, value.stop))
        return make(
            "literal", ":".join(ends) + ("" if value.step in (None, 1) else f":{value.step}")
        )
    if isinstance(value, np.dtype):
        return make("word", value.name)
    if type(value) in (int, float) and repr(value).startswith("-"):
        return unary("-", -value)
    if isinstance(value, float) and not math.isfinite(value):
        return make("word", repr(value))
    if not (value is None or value is ... or type(value) in (bool, int, float, str)):
        raise GraphError(f"Only numbers, strings and tuples can be written out, not {value!r:.60}")
    return make("literal", "..." if value is Ellipsis else repr(value))


def call(function: str, *arguments: Any, **keywords: Any) -> Code:
    """`function(...)`, without the keywords that are None."""
    named = (make("keyword", k, (code_of(v),)) for k, v in keywords.items() if v is not None)
    return make("call", function, (*map(code_of, arguments), *named))


def method(owner: Code, name: str, *arguments: Any) -> Code:
    """`owner.name(...)`."""
    return make("method", name, (owner, *map(code_of, arguments)))


def binary(left: Any, operator: str, right: Any) -> Code:
    """An operator that is applied exactly as written."""
    return make("binary", operator, (code_of(left), code_of(right)))


def real(left: Any, operator: str, right: Any) -> Code:
    """One of `+ - * / @` on real numbers."""
    a, b = code_of(left), code_of(right)
    ndim = max(a.ndim, b.ndim)
    if operator == "@" and 1 in (a.ndim, b.ndim):
        ndim -= 1
    return make("real", operator, (a, b), ndim)


def unary(operator: str, operand: Any) -> Code:
    """`-operand` or `~operand`."""
    return make("unary", operator, (code_of(operand),))


def index(array: Code, indices: Iterable[Any]) -> Code:
    """`array[indices]`, less the full slices at the end."""
    items = list(indices)
    ndim = array.ndim + sum((item is None) - isinstance(item, int) for item in items)
    while items and items[-1] == ALL:
        items.pop()
    return make("index", "", (array, *map(code_of, items)), ndim) if items else array


def transposed(array: Code, axes: Iterable[int]) -> Code:
    """`array` with its axes in another order."""
    order = tuple(axes)
    same = tuple(range(len(order)))
    if order == same:
        return array
    if order == (1, 0):
        return array.inputs[0] if array.is_a("attribute", "T") else make("attribute", "T", (array,))
    return call("transpose", array, order)
