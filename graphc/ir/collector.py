"""Puts off Python's full garbage collections during a pass over a graph.

Such a pass keeps nearly all that it makes. Collections would walk it again and again, and take a
fifth of the time on a large graph. Those of young objects still run.
"""

from __future__ import annotations

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager

_NEVER = 2**31 - 1

_usual = gc.get_threshold()[2]


@contextmanager
def growing() -> Iterator[None]:
    """Of blocks that overlap, in one thread or several, the first to start ends the pause."""
    global _usual
    young, middle, old = gc.get_threshold()
    if old == _NEVER:
        yield
        return
    _usual = old
    try:
        gc.set_threshold(young, middle, _NEVER)
        yield
    finally:
        _resume()


def _resume() -> None:
    young, middle, old = gc.get_threshold()
    if old == _NEVER:
        gc.set_threshold(young, middle, _usual)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_resume)
