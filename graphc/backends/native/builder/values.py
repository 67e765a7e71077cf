"""Scalars and vectors in registers, with Python's operators."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from graphc.backends.native.builder import conversions
from graphc.backends.native.builder.types import (
    BOOL,
    FLOAT16,
    FLOAT32,
    INT32,
    DType,
    Number,
    mangle,
    spell,
)

if TYPE_CHECKING:
    from graphc.backends.native.builder.function import Function

Operand: TypeAlias = "Value | Number"


def _truncated_quotient(a: int, b: int) -> int:
    # Division by zero is undefined, but may be written in a branch that never runs.
    magnitude = abs(a) // abs(b) if b else 0
    return magnitude if (a < 0) == (b < 0) else -magnitude


class _Operator:
    """A binary operator: its instruction for each kind of dtype, and how its integers fold."""

    def __init__(
        self,
        fold: Callable[[Any, Any], Number],
        *,
        neutral: int | None = None,
        absorbing: int | None = None,
        commutes: bool = False,
        **instructions: str,
    ) -> None:
        self.fold = fold
        self.neutral = neutral
        self.absorbing = absorbing
        self.commutes = commutes
        self.instructions = {kind: text for kinds, text in instructions.items() for kind in kinds}
        self.compares = "cmp" in self.instructions["f" if "f" in self.instructions else "i"]

    def __call__(self, fn: Function, left: Operand, right: Operand) -> Value:
        a, b = fn.unify(left, right)
        kind = a.dtype.kind
        if kind not in self.instructions:
            raise TypeError(f"There is no {'/'.join(self.instructions.values())} for {a.dtype}")
        dtype = BOOL if self.compares else a.dtype
        if kind != "f":
            if a.constant is not None and b.constant is not None:
                return fn.const(self.fold(a.constant, b.constant), dtype, a.lanes)
            if self.commutes and a.constant is not None:
                a, b = b, a
            if _is_constant(b, self.neutral):
                return a
            if _is_constant(b, self.absorbing):
                return b
        elif a.dtype == FLOAT16:
            return self(fn, a.astype(FLOAT32), b.astype(FLOAT32)).astype(dtype)
        return fn.value(f"{self.instructions[kind]} {a.type} {a.ref}, {b.ref}", dtype, a.lanes)


def _is_constant(value: Value, number: int | None) -> bool:
    if number is None or value.constant is None:
        return False
    return value.constant == (bool(number) if value.dtype.kind == "b" else number)


def _ordering(fold: Callable[[Any, Any], bool], name: str) -> _Operator:
    return _Operator(fold, i=f"icmp s{name}", ub=f"icmp u{name}", f=f"fcmp o{name}")


_ADD = _Operator(operator.add, neutral=0, commutes=True, iu="add", f="fadd")
_SUBTRACT = _Operator(operator.sub, neutral=0, iu="sub", f="fsub")
_MULTIPLY = _Operator(operator.mul, neutral=1, absorbing=0, commutes=True, iu="mul", f="fmul")
_DIVIDE = _Operator(operator.truediv, f="fdiv")
_QUOTIENT = _Operator(_truncated_quotient, neutral=1, i="sdiv", u="udiv")
_REMAINDER = _Operator(lambda a, b: a - b * _truncated_quotient(a, b), i="srem", u="urem")
_AND = _Operator(operator.and_, neutral=-1, absorbing=0, commutes=True, iub="and")
_OR = _Operator(operator.or_, neutral=0, absorbing=-1, commutes=True, iub="or")
_XOR = _Operator(operator.xor, neutral=0, commutes=True, iub="xor")
_LEFT = _Operator(lambda a, b: a << (b & 63), neutral=0, iu="shl")
_RIGHT = _Operator(lambda a, b: a >> (b & 63), neutral=0, i="ashr", u="lshr")
_EQUAL = _Operator(operator.eq, iub="icmp eq", f="fcmp oeq")
_UNEQUAL = _Operator(operator.ne, iub="icmp ne", f="fcmp une")


def _forward(apply: _Operator) -> Callable[[Value, Operand], Value]:
    return lambda self, other: apply(self.fn, self, other)


def _reflected(apply: _Operator) -> Callable[[Value, Operand], Value]:
    return lambda self, other: apply(self.fn, other, self)


class Value:
    """A scalar (`lanes == 1`) or a vector of any length.

    Both operands of an operator have one dtype; a Python number adapts, and a scalar that meets a
    vector is repeated. Integers behave as in C: `//` and `%` truncate, and neither a zero divisor
    nor a shift by the whole width is defined. `constant` is the number in every lane, if known.
    """

    __slots__ = ("constant", "dtype", "fn", "lanes", "ref", "type")
    __array_ufunc__ = None  # NumPy's scalars then leave operators to this class.

    def __init__(
        self, fn: Function, ref: str, dtype: DType, lanes: int, constant: Number | None = None
    ) -> None:
        self.fn = fn
        self.ref = ref
        self.dtype = dtype
        self.lanes = lanes
        self.constant = constant
        self.type = spell(dtype, lanes)

    def __str__(self) -> str:
        return f"{self.type} {self.ref}"

    def __repr__(self) -> str:
        return f"<Value {self.ref}: {self.lanes} x {self.dtype}>"

    def __bool__(self) -> bool:
        raise TypeError("A Value is not known while code is generated: use fn.if_ or fn.select")

    def renamed(self, ref: str) -> Value:
        """Another register of this type."""
        return Value(self.fn, ref, self.dtype, self.lanes)

    def like(self, number: Number) -> Value:
        """A constant of this type."""
        return self.fn.const(number, self.dtype, self.lanes)

    __add__, __radd__ = _forward(_ADD), _reflected(_ADD)
    __sub__, __rsub__ = _forward(_SUBTRACT), _reflected(_SUBTRACT)
    __mul__, __rmul__ = _forward(_MULTIPLY), _reflected(_MULTIPLY)
    __truediv__, __rtruediv__ = _forward(_DIVIDE), _reflected(_DIVIDE)
    __floordiv__, __rfloordiv__ = _forward(_QUOTIENT), _reflected(_QUOTIENT)
    __mod__, __rmod__ = _forward(_REMAINDER), _reflected(_REMAINDER)
    __and__, __rand__ = _forward(_AND), _reflected(_AND)
    __or__, __ror__ = _forward(_OR), _reflected(_OR)
    __xor__, __rxor__ = _forward(_XOR), _reflected(_XOR)
    __lshift__, __rlshift__ = _forward(_LEFT), _reflected(_LEFT)
    __rshift__, __rrshift__ = _forward(_RIGHT), _reflected(_RIGHT)
    __lt__ = _forward(_ordering(operator.lt, "lt"))
    __le__ = _forward(_ordering(operator.le, "le"))
    __gt__ = _forward(_ordering(operator.gt, "gt"))
    __ge__ = _forward(_ordering(operator.ge, "ge"))
    __hash__ = object.__hash__

    def __eq__(self, other: Operand) -> Value:  # type: ignore[override]
        return _EQUAL(self.fn, self, other)

    def __ne__(self, other: Operand) -> Value:  # type: ignore[override]
        return _UNEQUAL(self.fn, self, other)

    def __invert__(self) -> Value:
        return self ^ -1

    def __neg__(self) -> Value:
        if self.dtype.kind != "f":
            return 0 - self
        if self.dtype == FLOAT16:
            return (self.view(np.uint16) ^ 0x8000).view(FLOAT16)
        return self.fn.value(f"fneg {self}", self.dtype, self.lanes)

    def __abs__(self) -> Value:
        if self.dtype.kind in "ub":
            return self
        if self.dtype.kind == "i":
            return self.fn.intrinsic("abs", self, self.fn.const(False, BOOL))
        if self.dtype == FLOAT16:
            return (self.view(np.uint16) & 0x7FFF).view(FLOAT16)
        return self.fn.intrinsic("fabs", self)

    def astype(self, dtype: DTypeLike) -> Value:
        """The numbers as another dtype. A float that an integer cannot hold gives any integer."""
        return conversions.convert(self, np.dtype(dtype))

    def view(self, dtype: DTypeLike) -> Value:
        """The bits as another dtype; the lanes change with its size. A bool is one bit."""
        dtype = np.dtype(dtype)
        if dtype == self.dtype:
            return self
        old_bits, new_bits = (1 if d == BOOL else 8 * d.itemsize for d in (self.dtype, dtype))
        lanes, spare = divmod(self.lanes * old_bits, new_bits)
        if spare:
            raise TypeError(f"{self!r} is not a whole number of {dtype}")
        return self.fn.value(f"bitcast {self} to {spell(dtype, lanes)}", dtype, lanes)

    def splat(self, lanes: int) -> Value:
        """This scalar in each of `lanes`; a vector of that length stays as it is."""
        if lanes == self.lanes:
            return self
        if self.lanes != 1:
            raise TypeError(f"{self!r} cannot meet a value of {lanes} lanes")
        if self.constant is not None:
            return self.fn.const(self.constant, self.dtype, lanes)
        vector = spell(self.dtype, lanes)
        first = self.fn.emit(f"insertelement {vector} poison, {self}, i32 0")
        everywhere = f"{spell(INT32, lanes)} zeroinitializer"
        text = f"shufflevector {vector} {first}, {vector} poison, {everywhere}"
        return self.fn.value(text, self.dtype, lanes)

    def extract(self, lane: Value | int) -> Value:
        """The scalar in one lane."""
        if self.lanes == 1:
            return self
        return self.fn.value(f"extractelement {self}, {self.fn.index(lane)}", self.dtype, 1)

    def insert(self, lane: Value | int, scalar: Operand) -> Value:
        """A copy with one lane replaced."""
        scalar = self.fn.coerce(scalar, self.dtype)
        if self.lanes == 1:
            return scalar
        text = f"insertelement {self}, {scalar}, {self.fn.index(lane)}"
        return self.fn.value(text, self.dtype, self.lanes)

    def part(self, start: int, lanes: int) -> Value:
        """Consecutive lanes. Those past the end are unspecified."""
        if lanes == self.lanes and start == 0:
            return self
        if self.lanes == 1:
            return self.splat(lanes)
        wanted = range(start, start + lanes)
        return self.fn.shuffle(self, None, [i if i < self.lanes else None for i in wanted])

    def reduce(self, combine: Callable[[Value, Value], Value]) -> Value:
        """Combines all lanes into a scalar, in a fixed tree of halves."""
        if self.lanes == 1:
            return self
        half = self.lanes // 2
        result = combine(self.part(0, half), self.part(half, half)).reduce(combine)
        return combine(result, self.extract(self.lanes - 1)) if self.lanes % 2 else result

    def any(self) -> Value:
        """Whether some lane is true."""
        return self._reduce_bool("or")

    def all(self) -> Value:
        """Whether every lane is true."""
        return self._reduce_bool("and")

    def _reduce_bool(self, name: str) -> Value:
        truth = self.astype(BOOL)
        if truth.constant is not None:
            return self.fn.const(truth.constant, BOOL)
        if truth.lanes == 1:
            return truth
        intrinsic = f"llvm.vector.reduce.{name}.{mangle(BOOL, truth.lanes)}"
        return Value(self.fn, self.fn.call_intrinsic(intrinsic, "i1", str(truth)), BOOL, 1)
