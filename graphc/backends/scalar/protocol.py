"""What the scalar functions need from a code generator.

A Value stands for one number, or for a vector of them; the functions never ask which. Operands of
one operator share a dtype, and Python numbers adapt. Integers wrap, but are otherwise C's: `//`
and `%` truncate, and are undefined where C's are, as are long shifts. No float operation may be
fused or reordered, or flush denormals. Arithmetic is never asked of a float16, only `astype`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, Literal, Protocol, Self, TypeVar

import numpy as np
from numpy.typing import DTypeLike

V = TypeVar("V")


class Value(Protocol):
    """A number in generated code."""

    @property
    def dtype(self) -> np.dtype[Any]: ...
    @property
    def fn(self) -> Builder[Self]: ...
    @property
    def constant(self) -> float | None:
        """The number, if it is known while the code is generated."""

    def like(self, number: float) -> Self:
        """A constant of this value's type."""

    def astype(self, dtype: DTypeLike) -> Self:
        """Converts as NumPy does. A float that an integer cannot hold gives any integer."""

    def view(self, dtype: DTypeLike) -> Self:
        """The same bits, as a dtype of the same size."""

    def any(self) -> Self:
        """A condition for a branch: whether this bool holds in some lane."""

    def __add__(self, other: Self | float, /) -> Self: ...
    def __radd__(self, other: float, /) -> Self: ...
    def __sub__(self, other: Self | float, /) -> Self: ...
    def __rsub__(self, other: float, /) -> Self: ...
    def __mul__(self, other: Self | float, /) -> Self: ...
    def __rmul__(self, other: float, /) -> Self: ...
    def __truediv__(self, other: Self | float, /) -> Self: ...
    def __rtruediv__(self, other: float, /) -> Self: ...
    def __floordiv__(self, other: Self | int, /) -> Self: ...
    def __mod__(self, other: Self | int, /) -> Self: ...
    def __and__(self, other: Self | int, /) -> Self: ...
    def __or__(self, other: Self | int, /) -> Self: ...
    def __xor__(self, other: Self | int, /) -> Self: ...
    def __lshift__(self, other: Self | int, /) -> Self: ...
    def __rshift__(self, other: Self | int, /) -> Self: ...
    def __lt__(self, other: Self | float, /) -> Self: ...
    def __le__(self, other: Self | float, /) -> Self: ...
    def __gt__(self, other: Self | float, /) -> Self: ...
    def __ge__(self, other: Self | float, /) -> Self: ...
    def __eq__(self, other: Self | float, /) -> Self: ...  # type: ignore[override]
    def __ne__(self, other: Self | float, /) -> Self: ...  # type: ignore[override]
    def __neg__(self) -> Self: ...
    def __abs__(self) -> Self: ...
    def __invert__(self) -> Self: ...


class Variable(Protocol[V]):
    """A value that loops and branches may replace."""

    def get(self) -> V: ...
    def set(self, value: V, /) -> None: ...


class Shortcuts(Protocol[V]):
    """Instructions that some processors have, which make the common functions shorter.

    A target that has them also has a quick `lookup` in tables of up to 128 bytes.
    """

    def scale(self, x: V, exponent: V) -> V:
        """`x * 2 ** floor(exponent)`, rounded once."""

    def mantissa(self, x: V) -> V:
        """`x` scaled by a power of two into [0.75, 1.5); 1 for zero and infinity, NaN below 0."""

    def exponent(self, x: V) -> V:
        """`floor(log2(abs(x)))`, as a float."""


class Builder(Protocol[V]):
    """The function that is being written."""

    @property
    def has_fma(self) -> bool:
        """Whether `fma` rounds only once."""

    @property
    def shortcuts(self) -> Shortcuts[V] | None: ...

    def select(self, condition: V, yes: V | float, no: V | float) -> V:
        """`yes if condition else no`. At least one of the two is a Value."""

    def minimum(self, a: V | float, b: V | float) -> V:
        """`a if a < b else b`, so `b` if either is NaN."""

    def maximum(self, a: V | float, b: V | float) -> V:
        """`a if a > b else b`, so `b` if either is NaN."""

    def fma(self, a: V | float, b: V | float, c: V | float) -> V: ...
    def sqrt(self, x: V) -> V: ...
    def copysign(self, size: V | float, sign: V) -> V: ...
    def round(self, x: V, direction: Literal["floor", "ceil", "roundeven"]) -> V: ...

    def abreast(self, x: V) -> V:
        """`x` itself. If it spans several registers, all are computed before any is used."""

    def lookup(self, table: Sequence[float], dtype: DTypeLike, index: V) -> V:
        """`table[index % len(table)]`, for a length that is a power of two."""

    def var(self, initial: V) -> Variable[V]: ...
    def if_(self, condition: V, likely: bool | None = None) -> AbstractContextManager[None]: ...
    def while_(self, condition: Callable[[], V]) -> AbstractContextManager[None]: ...

    def outline(self, name: str, body: Callable[..., V], *operands: V) -> V:
        """`body(*operands)`, all of one dtype, by a function written once per name and type."""
