"""The table of scalar functions, by name."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeVar, cast

import numpy as np

from graphc.backends.scalar import arithmetic, exponential, logarithm, special, trigonometry
from graphc.backends.scalar.protocol import Value

AnyValue = TypeVar("AnyValue", bound=Value)
Function = Callable[..., Value]


def _rounding(direction: Literal["floor", "ceil", "roundeven"]) -> Function:
    return lambda x: x.fn.round(x, direction) if x.dtype.kind == "f" else x


def _in_float64(name: str, function: Function) -> Function:
    """A long and rare function is written for float64 alone, and only once in each module."""

    def body(*operands: Value) -> Value:
        return function(*(x.astype(np.float64) for x in operands)).astype(operands[0].dtype)

    return lambda *operands: operands[0].fn.outline(name, body, *operands)


def _polygamma(x: Value, order: int) -> Value:
    return _in_float64(f"polygamma{order}", lambda x: special.polygamma(x, order))(x)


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
    "power": logarithm.power,
    "exp": exponential.exp,
    "expm1": exponential.expm1,
    "sigmoid": exponential.sigmoid,
    "tanh": exponential.tanh,
    "sinh": _in_float64("sinh", exponential.sinh),
    "cosh": _in_float64("cosh", exponential.cosh),
    "log": logarithm.log,
    "log1p": logarithm.log1p,
    "logaddexp": logarithm.logaddexp,
    "softplus": logarithm.softplus,
    "sin": trigonometry.sin,
    "cos": trigonometry.cos,
    "tan": _in_float64("tan", trigonometry.tan),
    "arcsin": _in_float64("arcsin", trigonometry.arcsin),
    "arccos": _in_float64("arccos", trigonometry.arccos),
    "arctan": _in_float64("arctan", trigonometry.arctan),
    "arctan2": _in_float64("arctan2", trigonometry.arctan2),
    "erf": special.erf,
    "erfc": _in_float64("erfc", special.erfc),
    "loggamma": _in_float64("loggamma", special.loggamma),
    "polygamma": _polygamma,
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
