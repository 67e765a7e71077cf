"""The table of scalar functions, by name."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeVar, cast

import numpy as np

from graphc.backends.scalar import arithmetic
from graphc.backends.scalar.protocol import Value

AnyValue = TypeVar("AnyValue", bound=Value)
Function = Callable[..., Value]


def _rounding(direction: Literal["floor", "ceil", "roundeven"]) -> Function:
    return lambda x: x.fn.round(x, direction) if x.dtype.kind == "f" else x


# A function takes its operands, and then its parameters.
FUNCTIONS: dict[str, Function] = {
    "add": arithmetic.add,
    "subtract": operator.sub,
    "multiply": arithmetic.multiply,
    "divide": operator.truediv,
    "floor_divide": arithmetic.floor_divide,
    "mod": arithmetic.mod,
    "negative": operator.neg,
    "square": lambda x: arithmetic.multiply(x, x),
    "sqrt": lambda x: x.fn.sqrt(x),
    "abs": abs,
    "sign": arithmetic.sign,
    "maximum": arithmetic.maximum,
    "minimum": arithmetic.minimum,
    "floor": _rounding("floor"),
    "ceil": _rounding("ceil"),
    "round": _rounding("roundeven"),
    "equal": operator.eq,
    "not_equal": operator.ne,
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "less": operator.lt,
    "less_equal": operator.le,
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "invert": operator.invert,
    "left_shift": arithmetic.left_shift,
    "right_shift": arithmetic.right_shift,
    "isnan": lambda x: x != x,
    "isfinite": arithmetic.isfinite,
    "where": lambda condition, a, b: a.fn.select(condition.astype(np.bool_), a, b),
    "cast": lambda x, dtype: x.astype(dtype),
}


def apply(name: str, operands: Sequence[AnyValue], params: Sequence[Any] = ()) -> AnyValue:
    """Emits a function with NumPy's meaning. Its operands share a dtype, but for a condition."""
    function = FUNCTIONS[name]
    if operands[-1].dtype != np.float16 or name in ("where", "cast"):
        return cast(AnyValue, function(*operands, *params))
    result = function(*(operand.astype(np.float32) for operand in operands), *params)
    return cast(AnyValue, result if result.dtype == np.bool_ else result.astype(np.float16))
