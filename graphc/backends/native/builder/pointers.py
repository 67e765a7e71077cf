"""Addresses, and access to memory. Data needs only its elements' alignment; a bool is a byte."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from graphc.backends.native.builder.types import (
    BOOL,
    INT32,
    INT64,
    UINT8,
    DType,
    mangle,
    shaped,
    spell,
)
from graphc.backends.native.builder.values import Operand, Value

if TYPE_CHECKING:
    from graphc.backends.native.builder.function import Function

Ordering: TypeAlias = Literal["monotonic", "acquire", "release", "acq_rel", "seq_cst"]


class Pointer:
    """An address, or one for each of `lanes`. A lane that is masked off touches no memory."""

    __slots__ = ("fn", "lanes", "ref", "type")

    def __init__(self, fn: Function, ref: str, lanes: int = 1) -> None:
        self.fn = fn
        self.ref = ref
        self.lanes = lanes
        self.type = shaped("ptr", lanes)

    def __str__(self) -> str:
        return f"{self.type} {self.ref}"

    def renamed(self, ref: str) -> Pointer:
        """Another register of this type."""
        return Pointer(self.fn, ref, self.lanes)

    def offset(self, index: Value | int, dtype: DTypeLike = UINT8) -> Pointer:
        """The address `index` elements further on; a vector of indices gives one per lane."""
        if not isinstance(index, Value) or index.dtype != INT32:  # Gathers are quicker on int32.
            index = self.fn.index(index)
        if index.constant == 0 and index.lanes == 1:
            return self
        ref = self.fn.emit(f"getelementptr {spell(_stored(dtype))}, {self}, {index}")
        return Pointer(self.fn, ref, max(self.lanes, index.lanes))

    def load(
        self, dtype: DTypeLike, lanes: int = 1, mask: Value | None = None, fill: Operand = 0
    ) -> Value:
        """Consecutive elements, or one from each address; `fill` where `mask` is false."""
        fn, dtype = self.fn, np.dtype(dtype)
        lanes = max(lanes, self.lanes)
        if dtype == BOOL:
            return self.load(UINT8, lanes, mask, fn.coerce(fill, BOOL).astype(UINT8)) != 0
        text, align = spell(dtype, lanes), dtype.itemsize
        if self.lanes == 1 and (mask is None or mask.constant):
            return fn.value(f"load {text}, {self}, align {align}", dtype, lanes)
        fill = fn.coerce(fill, dtype).splat(lanes)
        if lanes == 1 and mask is not None:
            result = fn.var(fill)
            with fn.if_(mask):
                result.set(self.load(dtype))
            return result.get()
        name = self._masked("load", "gather", dtype, lanes)
        arguments = (str(self), f"i32 {align}", self._mask(mask, lanes), str(fill))
        return Value(fn, fn.call_intrinsic(name, text, *arguments), dtype, lanes)

    def store(self, value: Value | Pointer, mask: Value | None = None) -> None:
        """Writes consecutive elements, or one to each address, where `mask` is true."""
        fn = self.fn
        if isinstance(value, Pointer):
            with fn.if_(True if mask is None else mask):
                fn.do(f"store {value}, {self}, align 8")
            return
        lanes = max(value.lanes, self.lanes, 1 if mask is None else mask.lanes)
        value = value.astype(_stored(value.dtype)).splat(lanes)
        align = value.dtype.itemsize
        if self.lanes == 1 and (mask is None or mask.constant):
            fn.do(f"store {value}, {self}, align {align}")
        elif lanes == 1 and mask is not None:
            with fn.if_(mask):
                self.store(value)
        else:
            name = self._masked("store", "scatter", value.dtype, lanes)
            arguments = (str(value), str(self), f"i32 {align}", self._mask(mask, lanes))
            fn.call_intrinsic(name, "void", *arguments)

    def gather(
        self, dtype: DTypeLike, offsets: Value, mask: Value | None = None, fill: Operand = 0
    ) -> Value:
        """The element at each of `offsets`."""
        return self.offset(offsets, dtype).load(dtype, offsets.lanes, mask, fill)

    def scatter(self, value: Value, offsets: Value, mask: Value | None = None) -> None:
        """Writes each lane at its offset. Of lanes with equal offsets, the last wins."""
        self.offset(offsets, value.dtype).store(value.splat(offsets.lanes), mask)

    def _masked(self, consecutive: str, scattered: str, dtype: DType, lanes: int) -> str:
        if self.lanes == 1:
            return f"llvm.masked.{consecutive}.{mangle(dtype, lanes)}.p0"
        return f"llvm.masked.{scattered}.{mangle(dtype, lanes)}.v{lanes}p0"

    def _mask(self, mask: Value | None, lanes: int) -> str:
        return str(self.fn.coerce(True if mask is None else mask, BOOL).splat(lanes))

    def load_pointer(self, index: Value | int = 0) -> Pointer:
        """Entry `index` of a table of addresses."""
        return Pointer(self.fn, self.fn.emit(f"load ptr, {self.offset(index, INT64)}, align 8"))

    def store_pointer(self, pointer: Pointer, index: Value | int = 0) -> None:
        """Sets entry `index` of a table of addresses."""
        self.offset(index, INT64).store(pointer)

    def is_null(self) -> Value:
        """Whether the address is zero."""
        return self.address() == 0

    def address(self) -> Value:
        """The address as an int64, for comparisons and tests of alignment."""
        return self.fn.value(f"ptrtoint {self} to {spell(INT64, self.lanes)}", INT64, self.lanes)

    def prefetch(self, write: bool = False, locality: int = 3) -> None:
        """Asks for the cache line, from locality 0 (used once) to 3 (keep it nearest)."""
        hints = (f"i32 {int(write)}", f"i32 {locality}", "i32 1")
        self.fn.call_intrinsic("llvm.prefetch.p0", "void", str(self), *hints)

    def atomic_load(self, dtype: DTypeLike, ordering: Ordering = "seq_cst") -> Value:
        """Reads an integer that other threads may write."""
        dtype = np.dtype(dtype)
        text = f"load atomic {spell(dtype)}, {self} {ordering}, align {dtype.itemsize}"
        return self.fn.value(text, dtype, 1)

    def atomic_store(self, value: Value, ordering: Ordering = "seq_cst") -> None:
        """Writes an integer that other threads may read."""
        self.fn.do(f"store atomic {value}, {self} {ordering}, align {value.dtype.itemsize}")

    def atomic(self, operation: str, value: Value, ordering: Ordering = "seq_cst") -> Value:
        """Applies "add", "sub", "xchg", "or", "min" or the like in place; gives the old value."""
        return value.renamed(self.fn.emit(f"atomicrmw {operation} {self}, {value} {ordering}"))

    def compare_exchange(self, expected: Operand, new: Operand) -> Value:
        """Atomically replaces `expected` by `new`; gives whether it was there."""
        expected, new = self.fn.unify(expected, new)
        pair = self.fn.emit(f"cmpxchg {self}, {expected}, {new} seq_cst seq_cst")
        return self.fn.value(f"extractvalue {{{new.type}, i1}} {pair}, 1", BOOL, 1)


def _stored(dtype: DTypeLike) -> DType:
    dtype = np.dtype(dtype)
    return UINT8 if dtype == BOOL else dtype
