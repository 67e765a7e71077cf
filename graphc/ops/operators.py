"""The operators and methods of a node. Binding them here is the one knot between the layers."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NoReturn

import numpy as np

from graphc.errors import DTypeError, GraphError
from graphc.ir import Node, NodeLike, label
from graphc.ops.arithmetic import Abs, Negative
from graphc.ops.counterparts import FUNCTIONS
from graphc.ops.dispatch import array_function, array_ufunc, call
from graphc.ops.elementwise import apply
from graphc.ops.indexing import getitem
from graphc.ops.products import Matmul
from graphc.ops.shape import Reshape, SwapAxes, Transpose

_ARITHMETIC = {
    "add": "add",
    "sub": "subtract",
    "mul": "multiply",
    "truediv": "divide",
    "floordiv": "floor_divide",
    "mod": "mod",
    "pow": "power",
    "and": "bitwise_and",
    "or": "bitwise_or",
    "xor": "bitwise_xor",
    "lshift": "left_shift",
    "rshift": "right_shift",
}
_ORDER = {"lt": "less", "le": "less_equal", "gt": "greater", "ge": "greater_equal"}
_AS_IN_NUMPY = """all any argmax argmin argsort astype clip copy cumsum diagonal dot max mean min
    prod ravel repeat round squeeze std sum swapaxes take trace var"""
_NUMBERS = (Node, int, float, list, tuple, np.ndarray, np.generic)
_TRUTH = "truth"
"""In the memo of `a == b` on two nodes: what `bool` gives."""


class Incomparable:
    """`a == b` of two nodes that do not broadcast.

    `in` and `list.index` need only its truth. Any other use raises the error that was put off.
    """

    def __init__(self, truth: bool, error: GraphError) -> None:
        self._truth, self._error = truth, error

    def __bool__(self) -> bool:
        return self._truth

    def __repr__(self) -> str:
        return f"<no node: {self._error.args[0]}>"

    def _fail(self, *_: object, **__: object) -> NoReturn:
        raise self._error

    __getattr__ = __array__ = __getitem__ = __invert__ = _fail


def _forward(function: Callable[..., Node]) -> Callable[[Node, Any], Any]:
    def operate(self: Node, other: Any) -> Any:
        # This is how a type tells arrays that it has a reflected operator of its own for them.
        declines = getattr(type(other), "__array_ufunc__", True) is None
        return NotImplemented if declines else function(self, other)

    return operate


def _reflected(function: Callable[..., Node]) -> Callable[[Node, NodeLike], Node]:
    return lambda self, other: function(other, self)


def _equality(function: str) -> Callable[[Node, Any], Any]:
    def compare(self: Node, other: Any) -> Any:
        if not isinstance(other, _NUMBERS):
            return NotImplemented
        if not isinstance(other, Node):
            return apply(function, self, other)
        truth = (self is other) == (function == "equal")
        try:
            result = apply(function, self, other)
        except GraphError as error:
            return Incomparable(truth, error)
        result.memo = {_TRUTH: truth}
        return result

    return compare


def _truth(self: Node) -> bool:
    if self.memo is not None and _TRUTH in self.memo:
        return bool(self.memo[_TRUTH])
    raise DTypeError(
        f"{label(self)} has no value until the graph runs, so it cannot steer `if`, `and` or `or`. "
        "Use Where(condition, a, b), or & and |"
    )


def _no_value(self: Node, *_: object, **__: object) -> NoReturn:
    raise DTypeError(
        f"{label(self)} is a node, and has no value until the graph runs. "
        "Use run to compute it, or Stack to make one node of several"
    )


def _length(self: Node) -> int:
    if not self.shape:
        hint = ". For the number of examples, use BatchSize" if self.batched else ""
        raise DTypeError(f"{label(self)} has no axis to count or iterate over{hint}")
    return self.shape[0]


def _rows(self: Node) -> Iterator[Node]:
    return (self[index] for index in range(len(self)))


def _no_assignment(self: Node, *_: object) -> NoReturn:
    raise DTypeError(f"{label(self)} is immutable. Build a new node with Where or ScatterAdd")


def _method(name: str) -> Callable[..., Any]:
    def method(*args: Any, **kwargs: Any) -> Any:
        return call(f"Node.{name}", FUNCTIONS[name], args, kwargs)

    method.__name__, method.__doc__ = name, f"`np.{name}`, within the example."
    return method


def _spread(sizes: tuple[Any, ...]) -> Any:
    """NumPy's methods take a tuple, or its items."""
    return sizes[0] if len(sizes) == 1 else sizes


_BINARY: dict[str, Callable[..., Node]] = {
    **{name: partial(apply, function) for name, function in _ARITHMETIC.items()},
    "matmul": Matmul,
}
_METHODS: dict[str, Any] = {
    **{f"__{name}__": _forward(function) for name, function in _BINARY.items()},
    **{f"__r{name}__": _reflected(function) for name, function in _BINARY.items()},
    **{f"__{name}__": _forward(partial(apply, function)) for name, function in _ORDER.items()},
    "__eq__": _equality("equal"),
    "__ne__": _equality("not_equal"),
    "__neg__": Negative,
    "__pos__": lambda self: self,
    "__abs__": Abs,
    "__invert__": lambda self: apply("invert", self),
    "__bool__": _truth,
    "__float__": _no_value,
    "__int__": _no_value,
    "__array__": _no_value,
    "__len__": _length,
    "__iter__": _rows,
    "__getitem__": getitem,
    "__setitem__": _no_assignment,
    "__array_ufunc__": array_ufunc,
    "__array_function__": array_function,
    "__pandas_priority__": 5000,  # Above a DataFrame's, so that it leaves its operators to a node.
    "T": property(Transpose),
    "mT": property(lambda self: SwapAxes(self, -1, -2)),
    "__divmod__": lambda self, other: (self // other, self % other),
    "__rdivmod__": lambda self, other: (other // self, other % self),
    "__round__": lambda self, ndigits=0: self.round(ndigits),
    **{name: _method(name) for name in _AS_IN_NUMPY.split()},
    "flatten": _method("ravel"),
    "reshape": lambda self, *shape: Reshape(self, _spread(shape)),
    "transpose": lambda self, *axes: Transpose(self, _spread(axes) if axes else None),
}

for _name, _method in _METHODS.items():
    setattr(Node, _name, _method)
    if _name[2:-2].removeprefix("r") in _BINARY:
        setattr(Incomparable, _name, Incomparable._fail)
