"""Computes one chunk while the next is read, and shows how far that has got."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

T = TypeVar("T")
R = TypeVar("R")


def overlapped(function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """`map(function, items)`, with `function` on another thread.

    It is the reading that stays on the caller's, as a database cursor, say, belongs to its thread.
    """
    from concurrent.futures import ThreadPoolExecutor

    pool = ThreadPoolExecutor(1, "graphc")
    try:
        running = None
        for item in items:
            finished, running = running, pool.submit(function, item)
            if finished is not None:
                yield finished.result()
        if running is not None:
            yield running.result()
    finally:
        # A chunk that is still running changes nothing, and Ctrl-C should not wait for it.
        pool.shutdown(wait=False, cancel_futures=True)


@contextlib.contextmanager
def progress_bar(
    wanted: bool | None, title: str | None, total: int | None
) -> Iterator[Callable[[int], Any]]:
    """A function that counts examples. Unasked, the bar shows on a terminal after a second."""
    if wanted or (wanted is None and sys.stderr is not None and sys.stderr.isatty()):
        from tqdm.auto import tqdm

        delay = 0 if wanted else 1
        with tqdm(desc=title, total=total, unit=" examples", unit_scale=True, delay=delay) as bar:
            yield bar.update
    else:
        yield lambda count: None
