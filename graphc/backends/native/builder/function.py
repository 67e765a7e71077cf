"""The body of a function: constants, operations that have no operator, counted loops and calls."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, overload

import numpy as np
from numpy.typing import DTypeLike

from graphc.backends.native.builder import special
from graphc.backends.native.builder.control import ControlFlow
from graphc.backends.native.builder.pointers import Pointer
from graphc.backends.native.builder.types import (
    FLOAT32,
    FLOAT64,
    INT32,
    INT64,
    POINTER,
    DType,
    Number,
    Type,
    fit,
    spell,
)
from graphc.backends.native.builder.values import Operand, Register, Value

if TYPE_CHECKING:
    from graphc.backends.native.builder.module import Module, Symbol


class Function(ControlFlow):
    """Writes the instructions of one function. `params` holds its Values and Pointers."""

    def __init__(self, module: Module, symbol: Symbol) -> None:
        super().__init__()
        self.module = module
        self.symbol = symbol
        self.target = module.target
        self.has_fma = self.target.has_fma
        self.shortcuts = special.Avx512() if self.target.has_masks else None
        self.params = [
            self._register(f"%arg{position}", dtype, symbol.lanes)
            for position, dtype in enumerate(symbol.params)
        ]
        self.allocations: list[str] = []

    def _register(self, ref: str, dtype: DType, lanes: int) -> Any:
        return (Pointer if dtype == POINTER else Value)(self, ref, dtype, lanes)

    def value(self, instruction: str, dtype: DType, lanes: int) -> Value:
        """Appends an instruction, and gives its result."""
        return Value(self, self.emit(instruction), dtype, lanes)

    # Constants and operands

    def const(self, value: Number, dtype: DType = INT64, lanes: int = 1) -> Value:
        """One number in every lane."""
        number, text = fit(value, dtype)
        ref = text if lanes == 1 else f"splat ({spell(dtype)} {text})"
        return Value(self, ref, dtype, lanes, number)

    def vector(self, numbers: Sequence[Number], dtype: DType) -> Value:
        """A constant with its own number in each lane."""
        if len(numbers) == 1:
            return self.const(numbers[0], dtype)
        element = spell(dtype)
        elements = ", ".join(f"{element} {fit(number, dtype)[1]}" for number in numbers)
        return Value(self, f"<{elements}>", dtype, len(numbers))

    def iota(self, dtype: DType, lanes: int) -> Value:
        """The position of each lane."""
        return self.vector(range(lanes), dtype)

    def null(self) -> Pointer:
        """The address zero."""
        return Pointer(self, "null", POINTER)

    def address(self, symbol: Symbol) -> Pointer:
        """Where a function or global lies."""
        return Pointer(self, symbol.ref, POINTER)

    def alloca(self, nbytes: int) -> Pointer:
        """Stack memory, aligned to 64 bytes, that lasts until the function returns."""
        ref = f"%stack{len(self.allocations)}"
        self.allocations.append(f"  {ref} = alloca [{nbytes} x i8], align 64\n")
        return Pointer(self, ref, POINTER)

    def coerce(self, operand: Register | Number, dtype: DType, lanes: int = 1) -> Any:
        """The operand in each of `lanes`. A number adapts; a register must have `dtype` already."""
        if not isinstance(operand, Register):
            return self.const(operand, dtype, lanes)
        if operand.dtype != dtype:
            raise TypeError(f"Expected {dtype}, but got {operand}")
        return operand if operand.lanes == lanes else operand.splat(lanes)

    def index(self, operand: Value | int) -> Value:
        """Any integer as an int64."""
        if not isinstance(operand, Value):
            return self.const(operand, INT64)
        if operand.dtype.kind == "f":
            raise TypeError(f"An index is an integer, not {operand!r}")
        return operand.astype(INT64)

    def unify(self, *operands: Operand, lanes: int = 1) -> list[Value]:
        """The operands with one dtype and one number of lanes. Numbers alone are int64."""
        dtype = INT64
        for operand in operands:
            if isinstance(operand, Register):
                dtype, lanes = operand.dtype, operand.lanes if lanes == 1 else lanes
        return [self.coerce(operand, dtype, lanes) for operand in operands]

    # Operations

    @overload
    def select(self, condition: Value, yes: Operand, no: Operand) -> Value: ...
    @overload
    def select(self, condition: Value, yes: Pointer, no: Pointer) -> Pointer: ...
    def select(self, condition: Value, yes: Any, no: Any) -> Any:
        """In each lane, `yes` if the condition holds and `no` if not."""
        yes, no = self.unify(yes, no, lanes=condition.lanes)
        if condition.constant is not None:
            return yes if condition.constant else no
        return yes.renamed(self.emit(f"select {condition.splat(yes.lanes)}, {yes}, {no}"))

    def fma(self, a: Operand, b: Operand, c: Operand) -> Value:
        """`a * b + c`, rounded once where the target can."""
        a, b, c = self.unify(a, b, c)
        if a.dtype in (FLOAT32, FLOAT64) and self.has_fma:
            return self.intrinsic("fma", a, b, c)
        return a * b + c

    def abreast(self, x: Value) -> Value:
        """A float itself. If it spans several registers, all are computed before any is used."""
        return special.abreast(x)

    def minimum(self, a: Operand, b: Operand) -> Value:
        """`a if a < b else b`: of floats, `b` if either is NaN."""
        a, b = self.unify(a, b)
        return self.select(a < b, a, b)

    def maximum(self, a: Operand, b: Operand) -> Value:
        """`a if a > b else b`: of floats, `b` if either is NaN."""
        a, b = self.unify(a, b)
        return self.select(a > b, a, b)

    def shuffle(self, a: Value, b: Value | None, indices: Sequence[int | None]) -> Value:
        """Picks two or more lanes from the vector `a` followed by its like `b`. None is any."""
        picks = ", ".join("i32 poison" if i is None else f"i32 {i}" for i in indices)
        second = f"{a.type} poison" if b is None else b
        text = f"shufflevector {a}, {second}, {spell(INT32, len(indices))} <{picks}>"
        return self.value(text, a.dtype, len(indices))

    def concatenate(self, parts: Sequence[Value]) -> Value:
        """The lanes of all the vectors, in order."""
        if len(parts) == 1:
            return parts[0]
        middle = (len(parts) + 1) // 2
        a, b = self.concatenate(parts[:middle]), self.concatenate(parts[middle:])
        width = max(a.lanes, b.lanes)
        indices = [*range(a.lanes), *range(width, width + b.lanes)]
        return self.shuffle(a.part(0, width), b.part(0, width), indices)

    def sqrt(self, x: Value) -> Value:
        """The square root of a float32 or float64."""
        return self.intrinsic("sqrt", x)

    def copysign(self, size: Operand, sign: Value) -> Value:
        """The size of one float32 or float64 with the sign of another."""
        return self.intrinsic("copysign", *self.unify(size, sign))

    def round(self, x: Value, direction: special.Direction = "roundeven") -> Value:
        """A float32 or float64 as a whole number: "floor", "ceil" or "roundeven"."""
        return special.round_whole(x, direction)

    def lookup(self, table: Sequence[float], dtype: DTypeLike, index: Value) -> Value:
        """`table[index % len(table)]`, for a constant table whose length is a power of two."""
        return special.lookup(table, np.dtype(dtype), index)

    def intrinsic(self, name: str, first: Value, *others: Value | str) -> Value:
        """One of LLVM's intrinsics, whose result has the type of its first operand.

        LLVM's parser declares it, and finds the overload from the types.
        """
        arguments = ", ".join(map(str, (first, *others)))
        return first.renamed(self.emit(f"call {first.type} @llvm.{name}({arguments})"))

    def pause(self) -> None:
        """Tells the processor that this thread is waiting in a loop."""
        if self.target.architecture == "x86_64":
            self.do("call void @llvm.x86.sse2.pause()")
        elif self.target.architecture == "aarch64":
            self.do("call void @llvm.aarch64.isb(i32 15)")

    # Control

    @contextmanager
    def loop(self, start: Value | int, stop: Value | int, step: Value | int = 1) -> Iterator[Value]:
        """Counts as `range` does, in int64. A step that is not a constant must be positive."""
        start, stop, step = self.index(start), self.index(stop), self.index(step)

        def within(position: Value) -> Value:
            return position > stop if (step.constant or 0) < 0 else position < stop

        def advance() -> Value:
            counter.set(self.value(f"add nsw {position}, {step.ref}", INT64, 1))
            return within(counter.get())

        enter = within(start)
        if enter.constant and step.constant and not within(start + step).constant:
            yield start
            return
        counter = self.var(start)
        with self._repeat(enter, advance):
            position = counter.get()
            yield self.opaque(position)
        del self.bindings[counter]

    @contextmanager
    def to_zero(self, start: Value, step: Value) -> Iterator[Value]:
        """A hot loop of `n` turns from `start`, which must be `-n * step`. The step is not zero.

        Its addition is also its test.
        """
        counter = self.var(start)

        def advance() -> Value:
            counter.set(counter.get() + step)
            return counter.get() != 0

        with self._repeat(start != 0, advance, is_hot=True):
            yield self.opaque(counter.get())
        del self.bindings[counter]

    def opaque(self, index: Value) -> Value:
        """Hides an int64's origin from LLVM's strength reduction, at the cost of no instruction.

        That pass takes a third of the compile time if it may look at every loop.
        """
        return index if index.constant is not None else index.view(FLOAT64).view(INT64)

    def ret(self, result: Operand | Pointer | None = None) -> None:
        """Returns from the function, from anywhere in it."""
        returns, lanes = self.symbol.returns, self.symbol.lanes
        if result is not None and returns is not None:
            self.do(f"ret {self.coerce(result, returns, lanes)}")
        elif result is None and returns is None:
            self.do("ret void")
        else:
            raise TypeError(f"{self.symbol.ref} returns {spell(returns)}")
        self._open(*self._labels("unreached"))

    # Calls

    def call(self, callee: Symbol | Pointer, *arguments: Any, returns: Type | None = None) -> Any:
        """Calls a function. One behind a Pointer takes ints as int64, and needs `returns`."""
        if isinstance(callee, Pointer):
            typed, lanes = [self.index(a) if isinstance(a, int) else a for a in arguments], 1
        else:
            returns, lanes = callee.returns, callee.lanes
            pairs = zip(arguments, callee.params, strict=True)
            typed = [self.coerce(argument, dtype, lanes) for argument, dtype in pairs]
        text = f"call {spell(returns, lanes)} {callee.ref}({', '.join(map(str, typed))})"
        return self.do(text) if returns is None else self._register(self.emit(text), returns, lanes)

    def outline(self, name: str, body: Callable[..., Value], *operands: Value) -> Value:
        """`body(*operands)`, of their common type, as a call of a function written once."""
        arguments = self.unify(*operands)
        dtype, lanes = arguments[0].dtype, arguments[0].lanes
        name = f"{name}.{dtype.kind}{8 * dtype.itemsize}x{lanes}"
        if name not in self.module.symbols:
            params = [dtype] * len(arguments)
            with self.module.function(name, params, dtype, internal=True, lanes=lanes) as fn:
                fn.ret(body(*fn.params))
        result: Value = self.call(self.module.symbols[name], *arguments)
        return result
