"""NumPy's two protocols, by which its ufuncs and functions build nodes when they are given one."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from graphc.errors import DTypeError
from graphc.ir import Node, as_node, label
from graphc.ir.dtypes import BOOL, as_dtype
from graphc.ops.activations import LogSumExp
from graphc.ops.counterparts import FUNCTIONS, vecdot
from graphc.ops.einsum import Einsum
from graphc.ops.elementwise import TABLE, apply, floating
from graphc.ops.functions import Polygamma
from graphc.ops.logic import Cast, LogicalAnd, LogicalNot, LogicalOr
from graphc.ops.products import Matmul
from graphc.ops.reshape import reshape

# A ufunc that is not here is the row of the elementwise table that has its name, if there is one.
_UFUNCS: dict[str, Callable[..., Any]] = {
    "absolute": partial(apply, "abs"),
    "fabs": lambda x: abs(floating(x)),
    "remainder": partial(apply, "mod"),
    "rint": partial(apply, "round"),
    "divmod": lambda a, b: (apply("floor_divide", a, b), apply("mod", a, b)),
    "positive": lambda x: x,
    "reciprocal": lambda x: (1 / x).astype(x.dtype),
    "exp2": lambda x: 2.0**x,
    "log2": lambda x: apply("log", x) / math.log(2),
    "log10": lambda x: apply("log", x) / math.log(10),
    "isinf": lambda x: abs(x) == math.inf,
    "logical_and": LogicalAnd,
    "logical_or": LogicalOr,
    "logical_not": LogicalNot,
    "logical_xor": lambda a, b: LogicalNot(a) ^ LogicalNot(b),
    "matmul": Matmul,
    "vecdot": vecdot,
    "matvec": partial(Einsum, "...ij,...j->...i"),
    "vecmat": partial(Einsum, "...i,...ij->...j"),
    # From scipy.special
    "expit": partial(apply, "sigmoid"),
    "log_expit": lambda x: -apply("softplus", -x),
    "gammaln": partial(apply, "loggamma"),
    "psi": partial(Polygamma, 0),
}
_REDUCTIONS: dict[str, Callable[..., Any]] = {
    "add": FUNCTIONS["sum"],
    "multiply": FUNCTIONS["prod"],
    "maximum": FUNCTIONS["max"],
    "minimum": FUNCTIONS["min"],
    "logical_and": FUNCTIONS["all"],
    "logical_or": FUNCTIONS["any"],
    "logaddexp": LogSumExp,
}


def array_ufunc(self: Node, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
    """`Node.__array_ufunc__`."""
    name = ufunc.__name__
    function = _UFUNCS.get(name, partial(apply, name) if name in TABLE else None)
    counterpart: Callable[..., Any] | None = None
    if function and method == "__call__":
        if not kwargs:
            return function(*inputs)
        counterpart = partial(_in_dtype, function)
    elif function and method == "outer":
        counterpart = partial(_outer, function)
    elif method == "reduce":
        counterpart, kwargs = _REDUCTIONS.get(name), {"axis": 0} | kwargs
    elif (name, method) == ("add", "accumulate"):
        counterpart, kwargs = FUNCTIONS["cumsum"], {"axis": 0} | kwargs
    who = f"np.{name}" if getattr(np, name, None) is ufunc else name
    return _call(f"{who}.{method}".removesuffix(".__call__"), counterpart, inputs, kwargs)


def array_function(
    self: Node, function: Any, types: object, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Any:
    """`Node.__array_function__`."""
    name = f"{function.__module__}.{function.__name__}".removeprefix("numpy.")
    if not args:  # The constructors have names of their own for the first parameter.
        kwargs = dict(kwargs)
        args = [kwargs.pop(next(iter(inspect.signature(function).parameters)))]
    return _call(f"np.{name}", FUNCTIONS.get(name), args, kwargs)


def _in_dtype(function: Callable[..., Any], *operands: Any, dtype: Any = None) -> Any:
    """NumPy computes in `dtype`, so the operands are converted first, within their kind."""
    if dtype is None:
        return function(*operands)
    nodes, dtype = list(map(as_node, operands)), as_dtype(dtype)
    result = function(*nodes)
    if isinstance(result, Node) and result.dtype == dtype == BOOL:
        return result  # A test gives bools of any operands.
    for x in nodes:
        adapts = x.weak and x.dtype.kind == "i" and dtype.kind == "u"
        if not (adapts or np.can_cast(x.dtype, dtype, "same_kind")):
            raise DTypeError(f"{label(x)} is {x.dtype}, and cannot be computed in {dtype}: Cast it")
    result = function(*(Cast(x, dtype) for x in nodes))
    if isinstance(result, Node) and result.dtype != dtype:
        raise DTypeError(f"{label(result)} cannot be computed in {dtype}: Cast its result")
    return result


def _outer(function: Callable[..., Any], a: Any, b: Any) -> Any:
    a, b = as_node(a), as_node(b)
    return function(reshape(a, a.shape + (1,) * b.ndim), b)


def _call(
    who: str, counterpart: Callable[..., Any] | None, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Any:
    if counterpart is None:
        raise DTypeError(
            f"{who} has no counterpart that takes nodes. "
            "Build it from other operations, or wrap it in a CustomOp"
        )
    if kwargs.get("out") is not None:
        raise DTypeError(f"{who} cannot write a node into an array. Write a = a + x, not a += x")
    kwargs = {k: v for k, v in kwargs.items() if v is not None or k not in ("out", "dtype")}
    try:
        inspect.signature(counterpart).bind(*args, **kwargs)
    except TypeError as error:
        raise DTypeError(f"{who} cannot take nodes with these arguments: {error}") from None
    return counterpart(*args, **kwargs)
