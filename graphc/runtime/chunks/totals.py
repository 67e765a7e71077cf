"""Puts the chunks' results together: reductions are combined, and batched results joined."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from graphc.backends import memory
from graphc.ir import Array, Node
from graphc.ir.devices import module_of, on_device, to_host
from graphc.ops.primitives import Reduce

_FUNCTIONS = {"sum": "add", "prod": "multiply", "max": "maximum", "min": "minimum"}


def reducer(node: Node) -> str:
    """How the parts of a batch reduction combine. Products and scatters add."""
    return node.op.kind if isinstance(node.op, Reduce) else "sum"


class Total:
    """Combines parts in order, in constant memory. A sum stays accurate however many there are."""

    def __init__(self, kind: str) -> None:
        self._kind = kind
        self._value: Array = None
        self._lost: Array = 0.0

    def add(self, part: Array) -> None:
        xp = module_of(part)
        if self._value is None:
            self._dtype = part.dtype
            self._value = part.astype(np.float64) if part.dtype.kind == "f" else part
            return
        with np.errstate(all="ignore"):
            before = self._value
            self._value = getattr(xp, _FUNCTIONS[self._kind])(before, part)
            if self._kind == "sum" and part.dtype == np.float64:
                # No wider type is at hand, so keep what rounding took (Knuth's two-sum).
                added = self._value - before
                self._lost = self._lost + ((before - (self._value - added)) + (part - added))

    def result(self) -> Array:
        value, xp = self._value, module_of(self._value)
        with np.errstate(all="ignore"):
            if self._kind == "sum" and self._dtype == np.float64:
                value = xp.where(xp.isfinite(value), value + self._lost, value)
            return xp.asarray(value).astype(self._dtype)


def combine(kinds: Sequence[str], *chunks: Sequence[Array]) -> list[Array]:
    """The total of each reduction, from a part of each for each chunk."""
    totals = [Total(kind) for kind in kinds]
    for parts in chunks:
        for total, part in zip(totals, parts):
            total.add(part)
    return [total.result() for total in totals]


class Joined:
    """Joins parts, in `target` if there is one. `length` is None while a stream hides it."""

    def __init__(self, length: int | None, target: Any = None) -> None:
        self._length, self._target = length, target
        self._parts: list[Array] = []
        self._filled = 0

    def add(self, part: Array) -> None:
        if self._target is None:
            if self._length is None:
                self._parts.append(part)
                return
            if not on_device(part):
                memory.require(self._length * part[:1].nbytes, "A result without `out`")
            self._target = module_of(part).empty((self._length, *part.shape[1:]), part.dtype)
        start, self._filled = self._filled, self._filled + len(part)
        write(self._target, start, part)

    def result(self) -> Any:
        if self._target is None:
            return module_of(self._parts[0]).concatenate(self._parts)
        return self._target


def write(target: Any, start: int, part: Array) -> None:
    """Stores examples from `start` on, wherever `target` lies."""
    if len(part):
        part = module_of(target).asarray(part) if on_device(target) else to_host(part)
        target[start : start + len(part)] = part
