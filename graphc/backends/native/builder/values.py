"""Scalars and vectors in registers."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from graphc.backends.native.builder import conversions
from graphc.backends.native.builder.types import BOOL, FLOAT16, FLOAT32, INT32, DType, Number, spell

if TYPE_CHECKING:
    from graphc.backends.native.builder.function import Function

Operand: TypeAlias = "Value | Number"


def _truncated_quotient(a: int, b: int) -> int:
    # Division by zero is undefined, but may be written in a branch that never runs.
    magnitude = abs(a) // abs(b) if b else 0
    return magnitude if (a < 0) == (b < 0) else -magnitude


def _operator(
    fold: Callable[[Any, Any], Number],
    neutral: int | None = None,
    absorbing: int | None = None,
    commutes: bool = False,
    **by_kinds: str,
) -> Callable[[Value, Operand], Value]:
    """A binary operator: its instruction for each kind of dtype, and how its integers fold."""
    instructions = {kind: text for kinds, text in by_kinds.items() for kind in kinds}
    compares = "cmp" in instructions.get("i", "")

    def apply(left: Value, right: Operand) -> Value:
        fn = left.fn
        a, b = fn.unify(left, right)
        kind, dtype = a.dtype.kind, BOOL if compares else a.dtype
        if kind not in instructions:
            raise TypeError(f"There is no {'/'.join(by_kinds.values())} for {a.dtype}")
        if kind != "f":
            if a.constant is not None and b.constant is not None:
                return fn.const(fold(a.constant, b.constant), dtype, a.lanes)
            if commutes and a.constant is not None:
                a, b = b, a
            if b.constant is not None:
                bits = -b.constant if kind == "b" else b.constant  # True has all its bits set.
                if bits in (neutral, absorbing):
                    return a if bits == neutral else b
        elif a.dtype == FLOAT16:
            return apply(a.astype(FLOAT32), b.astype(FLOAT32)).astype(dtype)
        return fn.value(f"{instructions[kind]} {a.type} {a.ref}, {b.ref}", dtype, a.lanes)

    return apply


def _ordering(fold: Callable[[Any, Any], bool], name: str) -> Callable[[Value, Operand], Value]:
    return _operator(fold, i=f"icmp s{name}", ub=f"icmp u{name}", f=f"fcmp o{name}")


def _reflected(apply: Callable[[Value, Operand], Value]) -> Callable[[Value, Number], Value]:
    return lambda self, number: apply(self.like(number), self)


class Register:
    """What an instruction takes and gives: a scalar (`lanes == 1`) or a vector of any length.

    `constant` is the number in every lane, if that is known.
    """

    __slots__ = ("constant", "dtype", "fn", "lanes", "ref", "type")

    def __init__(
        self, fn: Function, ref: str, dtype: DType, lanes: int = 1, constant: Number | None = None
    ) -> None:
        self.fn = fn
        self.ref = ref
        self.dtype = dtype
        self.lanes = lanes
        self.constant = constant
        self.type = spell(dtype, lanes)

    def __repr__(self) -> str:
        """Its text as an operand."""
        return f"{self.type} {self.ref}"

    def renamed(self, ref: str) -> Self:
        """Another register of this type."""
        return self.__class__(self.fn, ref, self.dtype, self.lanes)

    def splat(self, lanes: int) -> Self:
        """This scalar in each of `lanes`; a vector of that length stays as it is."""
        if lanes == self.lanes:
            return self
        if self.lanes != 1:
            raise TypeError(f"{self} cannot meet a value of {lanes} lanes")
        if self.constant is None:
            vector = spell(self.dtype, lanes)
            first = self.fn.emit(f"insertelement {vector} poison, {self}, i32 0")
            everywhere = f"{spell(INT32, lanes)} zeroinitializer"
            ref = self.fn.emit(f"shufflevector {vector} {first}, {vector} poison, {everywhere}")
        else:
            ref = f"splat ({self})"
        return self.__class__(self.fn, ref, self.dtype, lanes, self.constant)


class Value(Register):
    """Numbers, with Python's operators.

    Both operands of an operator have one dtype; a Python number adapts, and a scalar that meets a
    vector is repeated. Integers behave as in C: `//` and `%` truncate, and neither a zero divisor
    nor a shift by the whole width is defined.
    """

    __slots__ = ()
    __array_ufunc__ = None  # NumPy's scalars then leave operators to this class.

    __add__ = _operator(operator.add, neutral=0, commutes=True, iu="add", f="fadd")
    __sub__ = _operator(operator.sub, neutral=0, iu="sub", f="fsub")
    __mul__ = _operator(operator.mul, neutral=1, absorbing=0, commutes=True, iu="mul", f="fmul")
    __truediv__ = _operator(operator.truediv, f="fdiv")
    __floordiv__ = _operator(_truncated_quotient, neutral=1, i="sdiv", u="udiv")
    __mod__ = _operator(lambda a, b: a - b * _truncated_quotient(a, b), i="srem", u="urem")
    __and__ = _operator(operator.and_, neutral=-1, absorbing=0, commutes=True, iub="and")
    __or__ = _operator(operator.or_, neutral=0, absorbing=-1, commutes=True, iub="or")
    __xor__ = _operator(operator.xor, neutral=0, commutes=True, iub="xor")
    __lshift__ = _operator(lambda a, b: a << (b & 63), neutral=0, iu="shl")
    __rshift__ = _operator(lambda a, b: a >> (b & 63), neutral=0, i="ashr", u="lshr")
    __radd__, __rsub__ = _reflected(__add__), _reflected(__sub__)
    __rmul__, __rtruediv__ = _reflected(__mul__), _reflected(__truediv__)
    __rfloordiv__, __rmod__ = _reflected(__floordiv__), _reflected(__mod__)
    __lt__, __le__ = _ordering(operator.lt, "lt"), _ordering(operator.le, "le")
    __gt__, __ge__ = _ordering(operator.gt, "gt"), _ordering(operator.ge, "ge")
    __eq__ = _operator(operator.eq, iub="icmp eq", f="fcmp oeq")  # type: ignore[assignment]
    __ne__ = _operator(operator.ne, iub="icmp ne", f="fcmp une")  # type: ignore[assignment]
    __hash__ = object.__hash__

    def __bool__(self) -> bool:
        raise TypeError("A Value is not known while code is generated: use fn.if_ or fn.select")

    def __invert__(self) -> Value:
        return self ^ -1

    def __neg__(self) -> Value:
        return self.renamed(self.fn.emit(f"fneg {self}")) if self.dtype.kind == "f" else 0 - self

    def __abs__(self) -> Value:
        if self.dtype.kind == "i":
            return self.fn.intrinsic("abs", self, "i1 false")
        return self.fn.intrinsic("fabs", self) if self.dtype.kind == "f" else self

    def like(self, number: Number) -> Value:
        """A constant of this type."""
        return self.fn.const(number, self.dtype, self.lanes)

    def astype(self, dtype: DTypeLike) -> Value:
        """The numbers as another dtype. A float that an integer cannot hold gives any integer."""
        return conversions.convert(self, np.dtype(dtype))

    def view(self, dtype: DTypeLike) -> Value:
        """The bits as another dtype of the same size."""
        dtype = np.dtype(dtype)
        return self if dtype == self.dtype else self.cast("bitcast", dtype)

    def cast(self, instruction: str, dtype: DType) -> Value:
        """One of LLVM's conversions."""
        text = f"{instruction} {self} to {spell(dtype, self.lanes)}"
        return self.fn.value(text, dtype, self.lanes)

    def extract(self, lane: Value | int) -> Value:
        """The scalar in one lane."""
        if self.lanes == 1:
            return self
        return self.fn.value(f"extractelement {self}, {self.fn.index(lane)}", self.dtype, 1)

    def part(self, start: int, lanes: int) -> Value:
        """Consecutive lanes. Those past the end are unspecified."""
        if lanes == self.lanes and start == 0:
            return self
        if self.lanes == 1:
            return self.splat(lanes)
        if lanes == 1:
            return self.extract(start)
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
        """Whether some lane of these bools is true."""
        if self.constant is not None:
            return self.fn.const(self.constant, BOOL)
        if self.lanes == 1:
            return self
        return self.fn.value(f"call i1 @llvm.vector.reduce.or({self})", BOOL, 1)
