"""What is known of a node before it runs: shape, dtype and batch."""

from __future__ import annotations

import operator
import re
from collections.abc import Iterable
from typing import Any, Literal, NamedTuple, TypeAlias

from graphc.errors import BatchError, ShapeError
from graphc.ir.dtypes import BOOL, DType
from graphc.ir.fields import Size

Shape: TypeAlias = tuple[Size, ...]
Batch: TypeAlias = Literal[True] | str
"""True is the default batch; a string names another."""

MAX_RANK = 32


class Type(NamedTuple):
    """One example's shape and dtype. A weak type adapts to the other operand, as a number does.

    A node with several results has them in `parts`, and is read only through `Output`.
    """

    shape: Shape
    dtype: DType
    batch: Batch | None = None
    weak: bool = False
    parts: tuple[Type, ...] = ()

    @classmethod
    def several(cls, parts: Iterable[Type], batch: Batch | None) -> Type:
        """The type of a node with several results, which runs over `batch`."""
        return cls((), BOOL, batch, False, tuple(parts))

    def with_shape(self, shape: Iterable[int]) -> Type:
        """The same dtype and batch in another shape."""
        return Type(tuple(shape), self.dtype, self.batch)


def as_shape(shape: Any, what: str = "A shape") -> Shape:
    """A whole number or a sequence of them, checked."""
    try:
        several = isinstance(shape, Iterable) and getattr(shape, "ndim", 1) > 0
        sizes = tuple(map(operator.index, shape if several else (shape,)))
    except TypeError:
        hint = ""
        if isinstance(shape, tuple | list) and None in shape:
            hint = ". Give the shape of one example, and batched=True"
        came = f"an array of shape {shape.shape}" if getattr(shape, "ndim", 0) else repr(shape)
        raise ShapeError(f"{what} must be whole numbers, not {came:.80}{hint}") from None
    if any(size < 0 for size in sizes):
        raise ShapeError(f"{what} cannot have a negative size: {sizes}")
    return sizes


def as_batch(batched: object) -> Batch | None:
    """The batch that a `batched=` argument asks for."""
    if isinstance(batched, str) and batched:
        if re.fullmatch(r"bool|(float|u?int)(8|16|32|64)?", batched):
            raise BatchError(f"batched got the name of a dtype: write dtype={batched!r}")
        return str.__str__(batched)  # A subclass, such as an Enum, may not pickle.
    if batched is None or (not isinstance(batched, Iterable) and batched in (True, False)):
        return True if batched else None
    raise BatchError(f"batched must be True, False or the name of a batch, not {batched!r}")


def describe_batch(batch: Batch) -> str:
    """A batch in the words of a message."""
    return "the default batch" if batch is True else f"the batch {batch!r}"
