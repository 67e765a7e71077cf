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
    BOOL,
    FLOAT32,
    FLOAT64,
    INT32,
    INT64,
    DType,
    Number,
    Opaque,
    Type,
    Vector,
    as_vector,
    fit,
    literal,
    mangle,
    spell,
    spell_type,
)
from graphc.backends.native.builder.values import Operand, Value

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
        self.params: list[Any] = [
            self._typed(f"%arg{position}", kind) for position, kind in enumerate(symbol.params)
        ]
        self.allocations: list[str] = []

    def _typed(self, ref: str, kind: Type) -> Value | Pointer:
        if isinstance(kind, Opaque):
            return Pointer(self, ref)
        return Value(self, ref, *as_vector(kind))

    def value(self, instruction: str, dtype: DType, lanes: int) -> Value:
        """Appends an instruction, and gives its result."""
        return Value(self, self.emit(instruction), dtype, lanes)

    # Constants and operands

    def const(self, value: Number, dtype: DTypeLike = INT64, lanes: int = 1) -> Value:
        """One number in every lane."""
        dtype = np.dtype(dtype)
        number = fit(value, dtype)
        text = literal(number, dtype)
        ref = text if lanes == 1 else f"splat ({spell(dtype)} {text})"
        return Value(self, ref, dtype, lanes, number)

    def vector(self, numbers: Sequence[Number], dtype: DTypeLike) -> Value:
        """A constant with its own number in each lane."""
        dtype = np.dtype(dtype)
        if len(numbers) == 1:
            return self.const(numbers[0], dtype)
        elements = ", ".join(str(self.const(number, dtype)) for number in numbers)
        return Value(self, f"<{elements}>", dtype, len(numbers))

    def iota(self, dtype: DTypeLike, lanes: int) -> Value:
        """The position of each lane."""
        return self.vector(range(lanes), dtype)

    def null(self) -> Pointer:
        """The address zero."""
        return Pointer(self, "null")

    def address(self, symbol: Symbol) -> Pointer:
        """Where a function or global lies."""
        return Pointer(self, symbol.ref)

    def alloca(self, nbytes: int) -> Pointer:
        """Stack memory, aligned to 64 bytes, that lasts until the function returns."""
        ref = f"%stack{len(self.allocations)}"
        self.allocations.append(f"  {ref} = alloca [{nbytes} x i8], align 64\n")
        return Pointer(self, ref)

    def coerce(self, operand: Operand, dtype: DType) -> Value:
        """A number as a constant of `dtype`; a Value must have that dtype already."""
        if not isinstance(operand, Value):
            return self.const(operand, dtype)
        if operand.dtype != dtype:
            raise TypeError(f"Expected {dtype}, but got {operand!r}")
        return operand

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
            if isinstance(operand, Value):
                dtype, lanes = operand.dtype, max(lanes, operand.lanes)
        return [self.coerce(operand, dtype).splat(lanes) for operand in operands]

    # Operations

    @overload
    def select(self, condition: Value | bool, yes: Operand, no: Operand) -> Value: ...
    @overload
    def select(self, condition: Value | bool, yes: Pointer, no: Pointer) -> Pointer: ...
    def select(self, condition: Value | bool, yes: Any, no: Any) -> Any:
        """In each lane, `yes` if the condition holds and `no` if not."""
        condition = self.coerce(condition, BOOL)
        if not isinstance(yes, Pointer):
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

    def minimum(self, a: Operand, b: Operand) -> Value:
        """`a if a < b else b`: of floats, `b` if either is NaN."""
        a, b = self.unify(a, b)
        return self.select(a < b, a, b)

    def maximum(self, a: Operand, b: Operand) -> Value:
        """`a if a > b else b`: of floats, `b` if either is NaN."""
        a, b = self.unify(a, b)
        return self.select(a > b, a, b)

    def shuffle(self, a: Value, b: Value | None, indices: Sequence[int | None]) -> Value:
        """Picks lanes from `a` followed by `b`, its equal in type. None is any number."""
        if b is not None and b.type != a.type:
            raise TypeError(f"Cannot shuffle {a!r} with {b!r}")
        if a.lanes == 1:
            pair = a.splat(2)
            return self.shuffle(pair if b is None else pair.insert(1, b), None, indices)
        if len(indices) == 1:
            source, lane = divmod(indices[0] or 0, a.lanes)
            return (b if source and b is not None else a).extract(lane)
        picks = ", ".join("i32 poison" if i is None else f"i32 {i}" for i in indices)
        second = f"{a.type} poison" if b is None else b
        text = f"shufflevector {a}, {second}, {spell(INT32, len(indices))} <{picks}>"
        return self.value(text, a.dtype, len(indices))

    def concatenate(self, parts: Sequence[Value]) -> Value:
        """The lanes of all the parts, in order."""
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
        """A float32 or float64 as a whole number: "floor", "ceil", "trunc" or "roundeven"."""
        return special.round_whole(x, direction)

    def lookup(self, table: Sequence[float], dtype: DTypeLike, index: Value) -> Value:
        """`table[index % len(table)]`, for a constant table whose length is a power of two."""
        return special.lookup(table, np.dtype(dtype), index)

    def pause(self) -> None:
        """Tells the processor that this thread is waiting in a loop."""
        if self.target.architecture == "x86_64":
            self.call_intrinsic("llvm.x86.sse2.pause", "void")
        elif self.target.architecture == "aarch64":
            self.call_intrinsic("llvm.aarch64.isb", "void", "i32 15")

    # Control

    @contextmanager
    def loop(
        self, start: Value | int, stop: Value | int, step: Value | int = 1, is_hot: bool = False
    ) -> Iterator[Value]:
        """Counts as `range` does, in int64. A step that is not a constant must be positive.

        Only in a loop that `is_hot` are the addresses worth simplifying.
        """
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
            # LLVM's strength reduction takes a third of the compile time if it may look at every
            # loop. It cannot see through two casts, which cost no instruction.
            yield position if is_hot else position.view(FLOAT64).view(INT64)
        del self.bindings[counter]

    def ret(self, result: Operand | Pointer | None = None) -> None:
        """Returns from the function, from anywhere in it."""
        returns = self.symbol.returns
        if (result is None) != (returns is None):
            raise TypeError(f"{self.symbol.name} returns {spell_type(returns)}")
        self.do("ret void" if result is None else f"ret {self._argument(result, returns)}")
        self._open(*self._labels("unreached"))

    # Calls

    def call(self, callee: Symbol | Pointer, *arguments: Any, returns: Type | None = None) -> Any:
        """Calls a function. One behind a Pointer takes ints as int64, and needs `returns`."""
        if isinstance(callee, Pointer):
            typed = [self.index(a) if isinstance(a, int) else a for a in arguments]
        else:
            pairs = zip(arguments, callee.params, strict=True)
            typed, returns = [self._argument(a, kind) for a, kind in pairs], callee.returns
        text = f"call {spell_type(returns)} {callee.ref}({', '.join(map(str, typed))})"
        if returns is None:
            return self.do(text)
        return self._typed(self.emit(text), returns)

    def _argument(self, argument: Operand | Pointer, kind: Type | None) -> Value | Pointer:
        if isinstance(argument, Pointer) and isinstance(kind, Opaque):
            return argument
        if isinstance(argument, Pointer) or isinstance(kind, Opaque) or kind is None:
            raise TypeError(f"Expected {spell_type(kind)}, but got {argument}")
        dtype, lanes = as_vector(kind)
        return self.coerce(argument, dtype).splat(lanes)

    def outline(self, name: str, body: Callable[..., Value], *operands: Value) -> Value:
        """`body(*operands)`, of their common type, as a call of a function written once."""
        arguments = self.unify(*operands)
        kind = Vector(arguments[0].dtype, arguments[0].lanes)
        name = f"{name}.{arguments[0].dtype}x{kind.lanes}"
        if name not in self.module.symbols:
            with self.module.function(name, [kind] * len(arguments), kind, internal=True) as fn:
                fn.ret(body(*fn.params))
        result: Value = self.call(self.module.symbols[name], *arguments)
        return result

    def intrinsic(self, name: str, first: Value, *others: Value) -> Value:
        """One of LLVM's generic intrinsics, whose result has the type of its first operand."""
        full_name = f"llvm.{name}.{mangle(first.dtype, first.lanes)}"
        arguments = map(str, (first, *others))
        return first.renamed(self.call_intrinsic(full_name, first.type, *arguments))

    def call_intrinsic(self, name: str, returns: str, *arguments: str) -> str:
        """Calls any intrinsic on arguments as text, and gives the name of its result."""
        self.module.declare_intrinsic(name, returns, arguments)
        text = f"call {returns} @{name}({', '.join(arguments)})"
        if returns != "void":
            return self.emit(text)
        self.do(text)
        return ""
