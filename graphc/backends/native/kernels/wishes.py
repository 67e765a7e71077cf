"""Fetches what a large product reads next, while its tiles compute.

A burst of prefetches stalls the core as long as the loads would. So the product lists the memory
that it wishes for, and its tiles ask for a little of that every few steps. The list is a stack in
scratch memory: the wishes of an inner loop come last and are the most urgent, so they go first.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from graphc.backends.native.builder import INT64, Pointer, Value
from graphc.backends.native.kernels.loops import units
from graphc.schedule.memory import CACHE_LINE

WISHES_BYTES = 32 * 1024

_STEPS_PER_WISH = 12  # This takes about all that a core can draw from memory.
_WISH_BYTES = 4 * CACHE_LINE
_AT_ONCE = 8
_MOST = WISHES_BYTES // INT64.itemsize - _AT_ONCE


class Wishes:
    """The stack at `start`: its height, and then an address for each wish."""

    def __init__(self, start: Pointer) -> None:
        self.start, self.fn = start, start.fn

    def clear(self) -> None:
        """Empties it."""
        self.start.store(self.fn.const(0))

    def add(self, start: Pointer, nbytes: Value) -> None:
        """Wishes for some bytes, the first most urgently; for as many as the stack has room."""
        fn, height = self.fn, self._height()
        count = units(nbytes + (start.address() & CACHE_LINE - 1), _WISH_BYTES)
        top = fn.minimum(height + count, _MOST)
        with fn.loop(height, top, _AT_ONCE) as below:
            wishes = (top - below - 1 - fn.iota(INT64, _AT_ONCE)) * _WISH_BYTES + start.address()
            self.start.offset(below + 1, INT64).store(wishes)
        self.start.store(top)

    @contextmanager
    def expiring(self) -> Iterator[None]:
        """At the end of the block, drops what it wished for and was not granted."""
        before = self._height()
        yield
        self.start.store(self.fn.minimum(before, self._height()))

    @contextmanager
    def granting(self, steps: Value) -> Iterator[Value]:
        """A loop that takes `steps` a few at a time, and grants a wish before each few."""
        fn, rest = self.fn, self.fn.var(steps)
        with fn.while_(lambda: rest.get() > 0):
            height = self._height()
            with fn.if_(height > 0):
                wish = self.start.load_pointer(height)
                for line in range(0, _WISH_BYTES, CACHE_LINE):
                    wish.offset(line).prefetch(locality=2)
                self.start.store(height - 1)
            few = fn.minimum(rest.get(), _STEPS_PER_WISH)
            rest.set(rest.get() - few)
            yield few

    def _height(self) -> Value:
        return self.start.load(INT64)
