"""Writes CUDA C++. `Function` and `Value` are the builder that the scalar functions ask for."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Literal, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from graphc.ir import DType
from graphc.ir.dtypes import BOOL, FLOAT32

Definitions: TypeAlias = dict[str, str]
"""The text of a translation unit by name, each part after those that it uses."""

_ROUNDINGS = {"floor": "floor", "ceil": "ceil", "trunc": "trunc", "roundeven": "rint"}


def _operator(symbol: str, is_reflected: bool = False) -> Callable[[Value, Value | float], Value]:
    def apply(self: Value, other: Value | float) -> Value:
        a, b = self.fn.unify(other, self) if is_reflected else self.fn.unify(self, other)
        dtype = self.dtype
        if symbol in ("<", "<=", ">", ">=", "==", "!="):
            return self.fn.let(BOOL, f"{a} {symbol} {b}")
        # Signed overflow is undefined in C++, and narrow types are promoted to a signed one.
        may_overflow = dtype.kind == "i" or (dtype.kind == "u" and dtype.itemsize < 4)
        if may_overflow and symbol in ("+", "-", "*", "<<"):
            unsigned = "uint64" if dtype.itemsize == 8 else "uint32"
            return self.fn.let(dtype, f"{unsigned}({a}) {symbol} {unsigned}({b})")
        return self.fn.let(dtype, f"{a} {symbol} {b}")

    return apply


class Value:
    """A number: the name of a local, or a literal. Every dtype has NumPy's name in C++ too."""

    def __init__(
        self, fn: Function, text: str, dtype: DType, constant: float | None = None
    ) -> None:
        self.fn, self.text, self.dtype, self.constant = fn, text, dtype, constant

    def __str__(self) -> str:
        return self.text

    def like(self, number: float) -> Value:
        return self.fn.const(number, self.dtype)

    def astype(self, dtype: DTypeLike) -> Value:
        fn, target = self.fn, np.dtype(dtype)
        if target == self.dtype:
            return self
        if self.dtype == np.float16:
            return fn.let(FLOAT32, f"widen({self})").astype(target)
        if target == np.float16:
            wide = self if self.dtype.kind == "f" else self.astype(np.float32)
            return fn.let(target, f"narrow({wide})")
        if self.dtype.kind == "f" and target.kind == "u" and target.itemsize < 8:
            return self.astype(np.int64).astype(target)  # A negative one wraps, as on the host.
        return fn.let(target, f"{target}({self})")

    def view(self, dtype: DTypeLike) -> Value:
        return self.fn.let(np.dtype(dtype), f"bit_cast<{np.dtype(dtype)}>({self})")

    def any(self) -> Value:
        return self

    __add__, __radd__ = _operator("+"), _operator("+", True)
    __sub__, __rsub__ = _operator("-"), _operator("-", True)
    __mul__, __rmul__ = _operator("*"), _operator("*", True)
    __truediv__, __rtruediv__ = _operator("/"), _operator("/", True)
    __floordiv__, __mod__ = _operator("/"), _operator("%")
    __and__, __or__, __xor__ = _operator("&"), _operator("|"), _operator("^")
    __lshift__, __rshift__ = _operator("<<"), _operator(">>")
    __lt__, __le__, __gt__, __ge__ = map(_operator, ("<", "<=", ">", ">="))
    __eq__, __ne__ = _operator("=="), _operator("!=")  # type: ignore[assignment]

    def __neg__(self) -> Value:
        return self.fn.let(self.dtype, f"-{self}") if self.dtype.kind == "f" else 0 - self

    def __abs__(self) -> Value:
        if self.dtype.kind == "f":
            return self.fn.builtin("fabs", self)
        return self.fn.select(self < 0, -self, self) if self.dtype.kind == "i" else self

    def __invert__(self) -> Value:
        return self.fn.let(self.dtype, f"!{self}" if self.dtype == BOOL else f"~{self}")


class Variable:
    """A local that loops and branches may replace."""

    def __init__(self, initial: Value) -> None:
        self.fn, self.dtype, self.name = initial.fn, initial.dtype, initial.fn.fresh("total")
        self.fn.line(f"{self.dtype} {self.name} = {initial};")

    def get(self) -> Value:
        return self.fn.let(self.dtype, self.name)

    def set(self, value: Value, /) -> None:
        self.fn.line(f"{self.name} = {value};")


class Function:
    """The statements of one function."""

    has_fma = True
    shortcuts = None

    def __init__(self, definitions: Definitions) -> None:
        self.definitions = definitions
        self._lines: list[str] = []
        self._depth = 1
        self._names = 0

    def define(self, name: str, header: str) -> None:
        """Ends the function, and adds it to the unit."""
        self.definitions[name] = "\n".join([f"{header} {{", *self._lines, "}"])

    def line(self, text: str) -> None:
        self._lines.append("  " * self._depth + text)

    @contextmanager
    def block(self, header: str, end: str = "}") -> Iterator[None]:
        self.line(f"{header} {{")
        self._depth += 1
        yield
        self._depth -= 1
        self.line(end)

    def fresh(self, stem: str) -> str:
        self._names += 1
        return f"{stem}{self._names}"

    def let(self, dtype: DType, expression: str) -> Value:
        name = self.fresh("v")
        self.line(f"const {dtype} {name} = {expression};")
        return Value(self, name, dtype)

    def const(self, number: float, dtype: DType) -> Value:
        if dtype.kind in "iu":
            number = np.array(int(number) % 2**64, np.uint64).astype(dtype).item()
        else:
            with np.errstate(over="ignore"):
                number = dtype.type(number).item()
        return Value(self, _literal(number, dtype), dtype, number)

    def unify(self, *operands: Value | float) -> list[Value]:
        """Python's numbers take the dtype of the Values beside them."""
        dtype = next(x.dtype for x in operands if isinstance(x, Value))
        return [x if isinstance(x, Value) else self.const(x, dtype) for x in operands]

    def builtin(self, name: str, *operands: Value | float) -> Value:
        """An exact function of CUDA's, by its name for float64."""
        values = self.unify(*operands)
        suffix = "f" * (values[0].dtype == FLOAT32)
        return self.let(values[0].dtype, f"{name}{suffix}({', '.join(map(str, values))})")

    def select(self, condition: Value, yes: Value | float, no: Value | float) -> Value:
        yes, no = self.unify(yes, no)
        return self.let(yes.dtype, f"{condition} ? {yes} : {no}")

    def minimum(self, a: Value | float, b: Value | float) -> Value:
        a, b = self.unify(a, b)
        return self.select(a < b, a, b)

    def maximum(self, a: Value | float, b: Value | float) -> Value:
        a, b = self.unify(a, b)
        return self.select(a > b, a, b)

    def fma(self, a: Value | float, b: Value | float, c: Value | float) -> Value:
        return self.builtin("fma", a, b, c)

    def abreast(self, x: Value) -> Value:
        return x

    def sqrt(self, x: Value) -> Value:
        return self.builtin("sqrt", x)

    def copysign(self, size: Value | float, sign: Value) -> Value:
        return self.builtin("copysign", size, sign)

    def round(self, x: Value, direction: Literal["floor", "ceil", "trunc", "roundeven"]) -> Value:
        return self.builtin(_ROUNDINGS[direction], x)

    def lookup(self, table: Sequence[float], dtype: DTypeLike, index: Value) -> Value:
        kind, name = np.dtype(dtype), self.fresh("table")
        entries = ", ".join(str(self.const(entry, kind)) for entry in table)
        self.line(f"static const {kind} {name}[] = {{{entries}}};")
        return self.let(kind, f"{name}[{index & len(table) - 1}]")

    def var(self, initial: Value) -> Variable:
        return Variable(initial)

    def if_(self, condition: Value, likely: bool | None = None) -> AbstractContextManager[None]:
        return self.block(f"if ({condition})")

    @contextmanager
    def while_(self, condition: Callable[[], Value]) -> Iterator[None]:
        with self.block("while (true)"):
            self.line(f"if (!{condition()}) break;")
            yield

    def outline(self, name: str, body: Callable[..., Value], *operands: Value) -> Value:
        return self.call(name, body, operands, "__device__ __noinline__")

    def call(
        self, name: str, body: Callable[..., Value], operands: Sequence[Value], how: str = "INLINE"
    ) -> Value:
        """`body(*operands)`, all of one dtype, by a function of its own."""
        dtype = operands[0].dtype
        symbol = self.helper(name, body, dtype, len(operands), how)
        return self.let(dtype, f"{symbol}({', '.join(map(str, operands))})")

    def helper(
        self, name: str, body: Callable[..., Value], dtype: DType, arity: int, how: str = "INLINE"
    ) -> str:
        """The name of a function that computes `body`. It is written once for each dtype."""
        symbol = f"{name}_{dtype}" if how == "INLINE" else f"long_{name}_{dtype}"
        if symbol not in self.definitions:
            fn = Function(self.definitions)
            params = [Value(fn, f"x{number}", dtype) for number in range(arity)]
            fn.line(f"return {body(*params)};")
            listed = ", ".join(f"{dtype} {param}" for param in params)
            fn.define(symbol, f"{how} {dtype} {symbol}({listed})")
        return symbol


def _literal(number: float, dtype: DType) -> str:
    if dtype.kind == "b":
        return str(number).lower()
    if dtype.kind in "iu":
        digits = str(number) if abs(number) < 2**31 else f"{int(number) % 2**64:#x}ull"
        return f"{dtype}({digits})"
    if dtype == np.float16 or not math.isfinite(number):
        unsigned = np.dtype(f"u{dtype.itemsize}")
        return f"bit_cast<{dtype}>({unsigned}({np.array(number, dtype).view(unsigned):#x}))"
    digits = f"{number!r}f" if dtype == FLOAT32 else repr(number)
    return f"({digits})" if digits.startswith("-") else digits
