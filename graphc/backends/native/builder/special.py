"""Operations that are one instruction on some processors, and a few on others."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Literal, TypeAlias

import numpy as np

from graphc.backends.native.builder.types import FLOAT32, FLOAT64, DType, spell
from graphc.backends.native.builder.values import Value

Direction: TypeAlias = Literal["floor", "ceil", "roundeven"]

_REGISTER_BYTES = 64
_SUFFIXES = {FLOAT32: "ps", FLOAT64: "pd"}
_VECTOR_REGISTER = {"x86_64": "v", "aarch64": "w"}  # As a constraint of inline assembly.


def round_whole(x: Value, direction: Direction) -> Value:
    """Rounds floats to whole numbers."""
    fn = x.fn
    if fn.target.has_rounding:
        return fn.intrinsic(direction, x)
    if direction == "ceil":
        return -round_whole(-x, "floor")
    # From this size on floats have no fraction, so adding it rounds.
    whole = 2.0 ** np.finfo(x.dtype).nmant
    nearest = fn.select(abs(x) < whole, fn.copysign(abs(x) + whole - whole, x), x)
    return fn.select(nearest > x, nearest - 1, nearest) if direction == "floor" else nearest


def lookup(table: Sequence[float], dtype: DType, index: Value) -> Value:
    """Entry `index` modulo the table's length, which is a power of two."""
    fn, lanes = index.fn, _REGISTER_BYTES // dtype.itemsize
    in_registers = len(table) == 2 * lanes and index.dtype.itemsize == dtype.itemsize
    if not (fn.target.has_masks and in_registers and dtype in _SUFFIXES):
        data = fn.address(fn.module.constant(np.array(table, dtype)))
        return data.offset(index & len(table) - 1, dtype).load(dtype)
    low, high = fn.vector(table[:lanes], dtype), fn.vector(table[lanes:], dtype)
    name = f"x86.avx512.vpermi2var.{_SUFFIXES[dtype]}.512"
    return _by_register(lambda part: fn.intrinsic(name, low, part, high), lanes, index)


def abreast(x: Value) -> Value:
    """Passes the registers of `x` through one empty statement of assembly.

    LLVM would finish a chain of steps on one register before it starts on the next, and the
    processor does not look far enough ahead to overlap long chains.
    """
    fn, lanes = x.fn, x.fn.target.vector_bytes // x.dtype.itemsize
    count, rest = divmod(x.lanes, lanes)
    kind = _VECTOR_REGISTER.get(fn.target.architecture)
    if kind is None or rest or not 1 < count <= fn.target.registers // 4:
        return x
    parts = [x.part(n * lanes, lanes) for n in range(count)]
    types = "{" + ", ".join(part.type for part in parts) + "}"
    ties = ",".join([f"={kind}"] * count + [str(n) for n in range(count)])
    both = fn.emit(f'call {types} asm "", "{ties}"({", ".join(map(str, parts))})')
    picks = (fn.emit(f"extractvalue {types} {both}, {n}") for n in range(count))
    return fn.concatenate([part.renamed(pick) for part, pick in zip(parts, picks)])


class Avx512:
    """AVX-512's instructions for the parts of a float, on any number of lanes."""

    def scale(self, x: Value, exponent: Value) -> Value:
        return _masked("scalef", x.fn.unify(x, exponent))

    def mantissa(self, x: Value) -> Value:
        # The low bits choose [0.75, 1.5); the high ones NaN for negatives, and no sign otherwise.
        return _masked("getmant", [x], "i32 15")

    def exponent(self, x: Value) -> Value:
        return _masked("getexp", [x])


def _masked(instruction: str, operands: Sequence[Value], *immediates: str) -> Value:
    """Calls an intrinsic that comes only in a masked form, on the narrowest registers that do."""
    fn, dtype = operands[0].fn, operands[0].dtype
    needed = operands[0].lanes * dtype.itemsize
    nbytes = next((size for size in (16, 32) if needed <= size), _REGISTER_BYTES)
    lanes = nbytes // dtype.itemsize
    name = f"x86.avx512.mask.{instruction}.{_SUFFIXES[dtype]}.{8 * nbytes}"
    unmasked = [f"{spell(dtype, lanes)} zeroinitializer", f"i{max(lanes, 8)} -1"]
    rounding = ["i32 4"] if nbytes == _REGISTER_BYTES else []  # The current mode.
    rest = (*immediates, *unmasked, *rounding)
    return _by_register(lambda *parts: fn.intrinsic(name, *parts, *rest), lanes, *operands)


def _by_register(instruction: Callable[..., Value], lanes: int, *operands: Value) -> Value:
    """Applies an instruction that takes exactly `lanes` to operands of any one length."""
    total = operands[0].lanes
    results = [
        instruction(*(operand.part(start, lanes) for operand in operands))
        for start in range(0, total, lanes)
    ]
    return operands[0].fn.concatenate(results).part(0, total)
