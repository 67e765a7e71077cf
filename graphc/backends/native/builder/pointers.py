"""Addresses, and access to memory. Data needs only its elements' alignment; a bool is a byte."""

from __future__ import annotations

from typing import Literal, TypeAlias

from graphc.backends.native.builder.types import BOOL, INT32, INT64, POINTER, UINT8, DType, spell
from graphc.backends.native.builder.values import Operand, Register, Value

Ordering: TypeAlias = Literal["monotonic", "acquire", "release", "acq_rel", "seq_cst"]


class Pointer(Register):
    """An address, or one for each of `lanes`. A lane that is masked off touches no memory."""

    __slots__ = ()

    def offset(self, index: Value | int, dtype: DType = UINT8) -> Pointer:
        """The address `index` elements further on; a vector of indices gives one per lane."""
        if not isinstance(index, Value) or index.dtype != INT32:  # Gathers are quicker on int32.
            index = self.fn.index(index)
        if index.constant == 0 and index.lanes == 1:
            return self
        element = "i8" if dtype == BOOL else spell(dtype)
        ref = self.fn.emit(f"getelementptr {element}, {self}, {index}")
        return Pointer(self.fn, ref, POINTER, max(self.lanes, index.lanes))

    def load(self, dtype: DType, lanes: int = 1, mask: Value | None = None) -> Value:
        """Consecutive elements, or one from each address; zero where `mask` is false."""
        if dtype == BOOL:
            return self.load(UINT8, lanes, mask) != 0
        fn, lanes = self.fn, max(lanes, self.lanes)
        text, align = spell(dtype, lanes), dtype.itemsize
        if self.lanes == 1 and (mask is None or mask.constant):
            return fn.value(f"load {text}, {self}, align {align}", dtype, lanes)
        zero = fn.const(0, dtype, lanes)
        if lanes == 1 and mask is not None:
            result = fn.var(zero)
            with fn.if_(mask):
                result.set(self.load(dtype))
            return result.get()
        name = "load" if self.lanes == 1 else "gather"
        arguments = f"{self}, i32 {align}, {self._mask(mask, lanes)}, {zero}"
        return fn.value(f"call {text} @llvm.masked.{name}({arguments})", dtype, lanes)

    def store(self, value: Value | Pointer, mask: Value | None = None) -> None:
        """Writes consecutive elements, or one to each address, where `mask` is true.

        Of lanes with equal addresses, the last wins.
        """
        if isinstance(value, Value) and value.dtype == BOOL:
            value = value.astype(UINT8)
        fn, lanes = self.fn, max(value.lanes, self.lanes, 1 if mask is None else mask.lanes)
        value, align = value.splat(lanes), value.dtype.itemsize
        if self.lanes == 1 and (mask is None or mask.constant):
            fn.do(f"store {value}, {self}, align {align}")
        elif lanes == 1 and mask is not None:
            with fn.if_(mask):
                self.store(value)
        else:
            name = "store" if self.lanes == 1 else "scatter"
            arguments = f"{value}, {self}, i32 {align}, {self._mask(mask, lanes)}"
            fn.do(f"call void @llvm.masked.{name}({arguments})")

    def store_first(self, value: Value, count: int) -> None:
        """Writes the first `count` lanes to consecutive elements, in pieces that need no mask."""
        start = 0
        while start < count:
            lanes = 1 << (count - start).bit_length() - 1
            self.offset(start, value.dtype).store(value.part(start, lanes))
            start += lanes

    def _mask(self, mask: Value | None, lanes: int) -> Value:
        return self.fn.const(True, BOOL, lanes) if mask is None else mask.splat(lanes)

    def load_pointer(self, index: Value | int = 0) -> Pointer:
        """Entry `index` of a table of addresses."""
        return self.renamed(self.fn.emit(f"load ptr, {self.offset(index, INT64)}, align 8"))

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
        self.fn.do(f"call void @llvm.prefetch({self}, i32 {int(write)}, i32 {locality}, i32 1)")

    def atomic_load(self, dtype: DType, ordering: Ordering = "seq_cst") -> Value:
        """Reads an integer that other threads may write."""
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
