"""NumPy's two protocols, by which its ufuncs and functions build nodes when they are given one."""

from __future__ import annotations

import functools
import inspect
import math
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from graphc.errors import DTypeError
from graphc.ir import Node, as_node, label
from graphc.ir.dtypes import BOOL, FLOAT32, FLOAT64, as_dtype
from graphc.ops.activations import LogSumExp, Sigmoid, Softplus
from graphc.ops.counterparts import FUNCTIONS
from graphc.ops.einsum import Einsum
from graphc.ops.elementwise import TABLE, apply, cast, like
from graphc.ops.functions import Erf, Erfc, Expm1, Log, Log1p, LogGamma, Polygamma
from graphc.ops.logic import Cast, LogicalAnd, LogicalNot, LogicalOr
from graphc.ops.products import Matmul
from graphc.ops.reshape import reshape

Counterpart: TypeAlias = Callable[..., Any]

_signature = functools.cache(inspect.signature)
_floats = like(np.exp)

# These choose memory or an algorithm, and never a value: every sort may be the stable one.
_HINTS = {"copy", "kind", "optimize", "stable", "subok"}


def _in_floats(function: Counterpart) -> Counterpart:
    """A ufunc that has no loop for integers takes the narrowest float that holds them."""
    return lambda x: function(x if x.dtype.kind == "f" else cast(x, _floats(x)[0]))


def _as_in_scipy(function: Counterpart) -> Counterpart:
    """SciPy has no loops for float16, in which the operations would take a small integer."""
    return lambda x: function(x if x.dtype == FLOAT32 else cast(x, FLOAT64))


# A ufunc of NumPy's that is not here is the row of the elementwise table that has its name.
_UFUNCS: dict[str, Counterpart] = {
    "np.absolute": abs,
    "np.fabs": _in_floats(abs),
    "np.remainder": partial(apply, "mod"),
    "np.rint": _in_floats(partial(apply, "round")),
    "np.divmod": lambda a, b: divmod(as_node(a), b),
    "np.positive": lambda x: x,
    "np.reciprocal": lambda x: (1 / x).astype(x.dtype),
    "np.exp2": _in_floats(lambda x: 2.0**x),
    "np.log2": lambda x: Log(x) / math.log(2),
    "np.log10": lambda x: Log(x) / math.log(10),
    "np.isinf": lambda x: abs(x) == math.inf,
    "np.logical_and": LogicalAnd,
    "np.logical_or": LogicalOr,
    "np.logical_not": LogicalNot,
    "np.logical_xor": lambda a, b: LogicalNot(a) ^ LogicalNot(b),
    "np.matmul": Matmul,
    "np.vecdot": FUNCTIONS["linalg.vecdot"],
    "np.matvec": partial(Einsum, "...ij,...j->...i"),
    "np.vecmat": partial(Einsum, "...i,...ij->...j"),
}
_SPECIAL: dict[str, Counterpart] = {
    "erf": Erf,
    "erfc": Erfc,
    "expit": Sigmoid,
    "expm1": Expm1,
    "gammaln": LogGamma,
    "log1p": Log1p,
    "log_expit": lambda x: -Softplus(-x),
    "psi": partial(Polygamma, 0),
}
_UFUNCS |= {f"scipy.special.{name}": _as_in_scipy(f) for name, f in _SPECIAL.items()}
_ALONG_AN_AXIS: dict[str, Counterpart] = {
    "np.add.accumulate": FUNCTIONS["cumsum"],
    "np.add.reduce": FUNCTIONS["sum"],
    "np.multiply.reduce": FUNCTIONS["prod"],
    "np.maximum.reduce": FUNCTIONS["max"],
    "np.minimum.reduce": FUNCTIONS["min"],
    "np.logical_and.reduce": FUNCTIONS["all"],
    "np.logical_or.reduce": FUNCTIONS["any"],
    "np.logaddexp.reduce": LogSumExp,
}


def array_ufunc(self: Node, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
    """`Node.__array_ufunc__`."""
    name, who = ufunc.__name__, _full_name(ufunc)
    is_row = name in TABLE and who.startswith("np.")
    function = _UFUNCS.get(who, partial(apply, name) if is_row else None)
    if method in ("__call__", "outer") and function is not None:
        if method == "outer":
            a, b = map(as_node, inputs)
            inputs = reshape(a, a.shape + (1,) * b.ndim), b
        return call(who, _in_dtype, (function, *inputs), kwargs) if kwargs else function(*inputs)
    who = f"{who}.{method}".removesuffix(".__call__")
    return call(who, _ALONG_AN_AXIS.get(who), inputs, {"axis": 0} | kwargs)


def _full_name(ufunc: np.ufunc) -> str:
    """Anyone can make a ufunc of any name, so only its identity says what it computes."""
    for prefix, module in ("np", np), ("scipy.special", sys.modules.get("scipy.special")):
        if getattr(module, ufunc.__name__, None) is ufunc:
            return f"{prefix}.{ufunc.__name__}"
    return f"The ufunc {ufunc.__name__}"


def _in_dtype(function: Counterpart, *operands: Any, dtype: Any = None) -> Any:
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


def array_function(
    self: Node, function: Any, types: object, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Any:
    """`Node.__array_function__`."""
    name = f"{function.__module__}.{function.__name__}".removeprefix("numpy.")
    if name in FUNCTIONS:
        args, kwargs = _essential(function, args, kwargs)
    return call(f"np.{name}", FUNCTIONS.get(name), args, kwargs)


def _essential(
    function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> tuple[Sequence[Any], Mapping[str, Any]]:
    """The required arguments by position, and by name those that are not NumPy's defaults.

    NumPy hands on a call as it was written, and its signatures change between releases.
    """
    try:
        signature = _signature(function)
    except ValueError:  # Before NumPy 2.4, a function that is written in C has none.
        return args, kwargs
    required: list[Any] = []
    options: dict[str, Any] = {}
    for name, value in signature.bind(*args, **kwargs).arguments.items():
        kind, default = signature.parameters[name].kind, signature.parameters[name].default
        if kind is inspect.Parameter.VAR_POSITIONAL:
            required += value
        elif kind is inspect.Parameter.VAR_KEYWORD:
            options |= value
        elif kind is inspect.Parameter.POSITIONAL_ONLY or default is inspect.Parameter.empty:
            required.append(value)
        elif value is not default and not (isinstance(value, str | int) and value == default):
            options[name] = value
    return required, options


def call(
    who: str, counterpart: Counterpart | None, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Any:
    """Calls the counterpart, or says by NumPy's name what it cannot do."""
    if counterpart is None:
        raise DTypeError(
            f"{who} has no counterpart that takes nodes. "
            "Build it from other operations, or wrap it in a CustomOp"
        )
    signature, options = _signature(counterpart), {}
    for name, value in kwargs.items():
        if name in signature.parameters:
            options[name] = value
        elif name == "out" and value is not None:
            raise DTypeError(
                f"{who} cannot write a node into an array. Write a = a + x, not a += x"
            )
        elif value is not None and name not in _HINTS and (name, value) != ("order", "C"):
            raise DTypeError(f"{who} with {name}={value!r:.40} has no counterpart that takes nodes")
    try:
        signature.bind(*args, **options)
    except TypeError as error:
        raise DTypeError(f"{who} cannot take nodes with these arguments: {error}") from None
    return counterpart(*args, **options)
