"""Memory for what a run saves from sweep to sweep, which the next run of any program takes over.

The system would hand a large run fresh pages, and clearing those can take a fifth of its time.
"""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphc.backends import memory
from graphc.ir import DType, Shape
from graphc.ir.leaves import ALIGNMENT, aligned_empty

LEAST_BYTES = 32 << 20
"""The allocator itself keeps less than this."""

_MOST_BYTES, _MOST_SHARE = 1 << 30, 1 / 16

_blocks: list[NDArray[np.uint8]] = []


@contextlib.contextmanager
def arrays(forms: Sequence[tuple[Shape, DType]]) -> Iterator[list[NDArray[Any]]]:
    """Arrays that must not outlive the `with` block."""
    if not forms:
        yield []
        return
    sizes = [math.prod(shape) * dtype.itemsize for shape, dtype in forms]
    *starts, nbytes = itertools.accumulate((n + -n % ALIGNMENT for n in sizes), initial=0)
    block = _take(nbytes)
    try:
        yield [np.ndarray(*form, block, start) for form, start in zip(forms, starts)]
    finally:
        if block.nbytes <= min(_MOST_BYTES, _MOST_SHARE * memory.physical()):
            _blocks[:] = [block]


def _take(nbytes: int) -> NDArray[np.uint8]:
    with contextlib.suppress(IndexError):  # Another thread may have it.
        if (block := _blocks.pop()).nbytes >= nbytes:
            return block
        del block
    return aligned_empty((nbytes,), np.dtype(np.uint8))
