"""Computes one chunk while the next is read."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

import numpy as np

T = TypeVar("T")
R = TypeVar("R")


def overlapped(function: Callable[[T], R], items: Iterable[T], xp: Any) -> Iterator[R]:
    """`map(function, items)`, with `function`, which works in `xp`, on another thread.

    It is the reading that stays on the caller's, as a database cursor, say, belongs to its thread.
    """
    from concurrent.futures import ThreadPoolExecutor

    work = function if xp is np else _on_this_stream(function, xp.cuda)
    pool = ThreadPoolExecutor(1, "graphc")
    try:
        running = None
        for item in items:
            finished, running = running, pool.submit(work, item)
            if finished is not None:
                yield finished.result()
        if running is not None:
            yield running.result()
    finally:
        # A chunk that is still running changes nothing, and Ctrl-C should not wait for it.
        pool.shutdown(wait=False, cancel_futures=True)


def _on_this_stream(function: Callable[[T], R], cuda: Any) -> Callable[[T], R]:
    """`function`, such that any thread runs it on this one's current device and stream."""
    number, stream = cuda.runtime.getDevice(), cuda.get_current_stream()
    stream.synchronize()  # One stream may stand for another in each thread, so none is left busy.

    def moved(argument: T) -> R:
        with cuda.Device(number), stream:
            result = function(argument)
            stream.synchronize()
            return result

    return moved
