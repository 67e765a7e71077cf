"""Puts the chunks' results together: reductions are combined, and batched results joined."""

from __future__ import annotations

from typing import Any

import numpy as np

from graphc.backends import memory
from graphc.backends.reducers import REDUCERS
from graphc.ir import Array, Batch, Node
from graphc.ir.devices import module_of, to_host
from graphc.ops.primitives import Reduce
from graphc.runtime.sizes import Sizes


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
            self._value = getattr(xp, REDUCERS[self._kind])(before, part)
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


class Joined:
    """Joins parts in `target`, or else in a new array of `xp`. A stream may hide their number."""

    def __init__(self, batch: Batch, sizes: Sizes, xp: Any, target: Any = None) -> None:
        self._batch, self._sizes, self._target = batch, sizes, target
        self._xp = xp if target is None else module_of(target)
        self._parts: list[Array] = []
        self._filled = 0

    def add(self, part: Array) -> None:
        part = to_host(part) if self._xp is np else self._xp.asarray(part)
        if self._target is None:
            if self._parts or self._batch not in self._sizes:
                self._parts.append(part)
                return
            length = self._sizes[self._batch]
            if self._xp is np:
                memory.require(length * part[:1].nbytes, "A result without `out`")
            self._target = self._xp.empty((length, *part.shape[1:]), part.dtype)
        start, self._filled = self._filled, self._filled + len(part)
        if len(part):
            self._target[start : self._filled] = part

    def result(self) -> Any:
        return self._xp.concatenate(self._parts) if self._target is None else self._target
