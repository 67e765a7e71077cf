"""Shows how far a pass over the examples has got."""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator
from typing import Any


@contextlib.contextmanager
def progress_bar(
    wanted: bool | None, title: str | None, total: int | None
) -> Iterator[Callable[[int], Any]]:
    """A function that counts examples. Unasked, the bar shows on a terminal after a second."""
    if sys.stderr is not None and (_is_terminal(sys.stderr) if wanted is None else wanted):
        delay = 0 if wanted else 1
        with _bar()(desc=title, total=total, unit=" examples", unit_scale=True, delay=delay) as bar:
            yield bar.update
    else:
        yield lambda count: None


def _is_terminal(stream: Any) -> bool:
    try:
        return bool(stream.isatty())
    except (AttributeError, ValueError):  # A logger's stand-in, or a closed file.
        return False


@functools.cache
def _bar() -> Any:
    """tqdm's, less what it does to the whole process.

    Its default lock fixes the start method of `multiprocessing`, and its monitor is a thread that
    never ends.
    """
    from tqdm.auto import tqdm
    from tqdm.std import TqdmDefaultWriteLock

    bar: Any = type("Bar", (tqdm,), {"monitor_interval": 0})
    bar.set_lock(TqdmDefaultWriteLock.th_lock)
    return bar
