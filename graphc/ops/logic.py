"""Comparisons, logic, selection and casts."""

from __future__ import annotations

import numpy as np
from numpy.typing import DTypeLike

from graphc.ir import DType, Node, NodeLike, as_dtype, as_node, promote
from graphc.ir.dtypes import BOOL, INT64, UINT64
from graphc.ops.elementwise import Elementwise, apply, cast, define, holds, number

__all__ = [
    "Cast",
    "Equal",
    "Greater",
    "GreaterEqual",
    "IsFinite",
    "IsNan",
    "Less",
    "LessEqual",
    "LogicalAnd",
    "LogicalNot",
    "LogicalOr",
    "NotEqual",
    "Where",
]


def _compared(a: Node, b: Node) -> tuple[DType, ...]:
    """Integers compare exactly, whatever their types. Only uint64 and int64 have no common one."""
    common = promote(a, b)
    if a.dtype.kind in "iu" and b.dtype.kind in "iu":
        adapts = all(not x.weak or (number(x) is not None and holds(common, x)) for x in (a, b))
        if not adapts:
            common = np.promote_types(a.dtype, b.dtype)
        if common.kind == "f":
            return (INT64, UINT64, BOOL) if a.dtype.kind == "i" else (UINT64, INT64, BOOL)
    return common, common, BOOL


def _define_comparison(function: str, name: str) -> None:
    def across_signs(a: Node, b: Node) -> Node | None:
        left, right, _ = _compared(a, b)
        if left == right:
            return None
        signed, order = (a, (-1, 0)) if left == INT64 else (b, (0, -1))
        unsigned = apply(function, cast(a, UINT64), cast(b, UINT64))
        return Where(signed < 0, bool(getattr(np, function)(*order)), unsigned)

    define(function, name, None, None, typing=_compared, decompose=across_signs)


_define_comparison("equal", "Equal")
_define_comparison("not_equal", "NotEqual")
_define_comparison("greater", "Greater")
_define_comparison("greater_equal", "GreaterEqual")
_define_comparison("less", "Less")
_define_comparison("less_equal", "LessEqual")
define("bitwise_and", "And", None, None)
define("bitwise_or", "Or", None, None)
define("bitwise_xor", "Xor", None, None)
define("invert", "Not", None)
define("left_shift", "LeftShift", None, None)
define("right_shift", "RightShift", None, None)
define("isnan", "IsNan", None, typing=lambda x: (x.dtype, BOOL))
define("isfinite", "IsFinite", None, typing=lambda x: (x.dtype, BOOL))
define(
    "where",
    "Where",
    None,
    lambda g, y, condition, a, b: Where(condition, g, 0),
    lambda g, y, condition, a, b: Where(condition, 0, g),
    typing=lambda condition, a, b: (BOOL, *[promote(a, b)] * 3),
)


def _truth(x: NodeLike) -> Node:
    return cast(as_node(x), BOOL)


def Equal(a: NodeLike, b: NodeLike, *, name: str | None = None) -> Node:
    """`a == b` for each element."""
    return apply("equal", a, b, name=name)


def NotEqual(a: NodeLike, b: NodeLike, *, name: str | None = None) -> Node:
    """`a != b` for each element."""
    return apply("not_equal", a, b, name=name)


def Greater(a: NodeLike, b: NodeLike, *, name: str | None = None) -> Node:
    """`a > b` for each element."""
    return apply("greater", a, b, name=name)


def GreaterEqual(a: NodeLike, b: NodeLike, *, name: str | None = None) -> Node:
    """`a >= b` for each element."""
    return apply("greater_equal", a, b, name=name)


def Less(a: NodeLike, b: NodeLike, *, name: str | None = None) -> Node:
    """`a < b` for each element."""
    return apply("less", a, b, name=name)


def LessEqual(a: NodeLike, b: NodeLike, *, name: str | None = None) -> Node:
    """`a <= b` for each element."""
    return apply("less_equal", a, b, name=name)


def LogicalAnd(a: NodeLike, b: NodeLike, *, name: str | None = None) -> Node:
    """Whether both are non-zero."""
    return apply("bitwise_and", _truth(a), _truth(b), name=name)


def LogicalOr(a: NodeLike, b: NodeLike, *, name: str | None = None) -> Node:
    """Whether either is non-zero."""
    return apply("bitwise_or", _truth(a), _truth(b), name=name)


def LogicalNot(x: NodeLike, *, name: str | None = None) -> Node:
    """Whether `x` is zero."""
    return apply("invert", _truth(x), name=name)


def IsNan(x: NodeLike, *, name: str | None = None) -> Node:
    """Whether `x` is NaN."""
    return apply("isnan", x, name=name)


def IsFinite(x: NodeLike, *, name: str | None = None) -> Node:
    """Whether `x` is neither NaN nor infinite."""
    return apply("isfinite", x, name=name)


def Where(condition: NodeLike, a: NodeLike, b: NodeLike, *, name: str | None = None) -> Node:
    """`a` where `condition` holds, else `b`. The branch not taken adds an exact 0 to gradients."""
    return apply("where", condition, a, b, name=name)


def Cast(x: NodeLike, dtype: DTypeLike, *, name: str | None = None) -> Node:
    """`x` in another dtype, as `astype` gives it. A cast that drops the fraction has slope 0."""
    return Elementwise("cast", (as_dtype(dtype),))(as_node(x), name=name)
