"""Expressions as syntax: what is printed as Python and as LaTeX."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import numpy as np

from graphc.errors import GraphError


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
    | dict | | keys and values in turn |
    | loop | | the initial carries, then the captures |
    | result | | the loop, and the symbol in which it leaves the result |
    """

    __slots__ = ("__weakref__", "inputs", "kind", "loop", "ndim", "text")

    def __init__(
        self,
        kind: str,
        text: str = "",
        inputs: tuple[Code, ...] = (),
        ndim: int = 0,
        loop: Loop | None = None,
    ) -> None:
        self.kind = kind
        self.text = text
        self.inputs = inputs
        self.ndim = ndim
        self.loop = loop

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
    steps: Code
    carries: tuple[Code, ...]
    captures: tuple[Code, ...]
    next_carries: tuple[Code, ...]
    lists: tuple[Code, ...]
    """The symbols of the lists that collect each step's `ys`."""
    ys: tuple[Code, ...]
    length: int


_made: WeakValueDictionary[Hashable, Code] = WeakValueDictionary()


def make(kind: str, text: str, inputs: tuple[Code, ...] = (), ndim: int | None = None) -> Code:
    """The one Code with these fields. By default it has as many axes as its largest operand."""
    if ndim is None:
        ndim = max((x.ndim for x in inputs), default=0)
    key = (kind, text, ndim, *map(id, inputs))
    return _made.setdefault(key, Code(kind, text, inputs, ndim))


def symbol(name: str = "", ndim: int = 0) -> Code:
    """A new variable. Without a name it is a temporary; a name that ends in `#` is numbered."""
    return Code("symbol", name or "t#", (), ndim)


def word(name: str) -> Code:
    """One of NumPy's names."""
    return make("word", name)


def literal(text: str) -> Code:
    """Python that is printed as it is."""
    return make("literal", text)


def code_of(value: Any) -> Code:
    """Code as it is; numbers, strings, slices, dtypes and sequences of them as Code."""
    if isinstance(value, Code):
        return value
    if isinstance(value, tuple | list):
        return make("list" if isinstance(value, list) else "tuple", "", tuple(map(code_of, value)))
    if isinstance(value, dict):
        return make("dict", "", tuple(code_of(x) for item in value.items() for x in item))
    if isinstance(value, slice):
        ends = ("" if end is None else str(end) for end in (value.start, value.stop))
        return literal(":".join(ends) + ("" if value.step in (None, 1) else f":{value.step}"))
    if isinstance(value, np.dtype):
        return word(value.name)
    if isinstance(value, float) and math.isnan(value):
        return word("nan")
    if type(value) in (int, float) and repr(value).startswith("-"):
        return unary("-", -value)
    if isinstance(value, float) and math.isinf(value):
        return word("inf")
    if not (value is None or value is ... or type(value) in (bool, int, float, str)):
        raise GraphError(f"Only numbers, strings and tuples can be written out, not {value!r:.60}")
    return literal("..." if value is Ellipsis else repr(value))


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
    while items and items[-1] == slice(None):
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


def one_or_all(items: Iterable[int]) -> int | tuple[int, ...]:
    """Axes or sizes as NumPy's users write them: a single one without brackets."""
    numbers = tuple(items)
    return numbers[0] if len(numbers) == 1 else numbers
