"""The process's random state: a key for each random node, and a seed for each run."""

from __future__ import annotations

import operator
import os
import threading
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

from graphc.errors import GraphError
from graphc.ir.fields import Bits

__all__ = ["random_state", "seed"]

Key: TypeAlias = tuple[Bits, Bits]
"""The stream that a node was built in, and its place there."""

_WORD = 2**64


class RandomState(NamedTuple):
    """Three whole numbers, so that a checkpoint can hold them in any format."""

    stream: int
    nodes: int
    """How many keys of the stream are taken."""
    runs: int
    """The seed of the latest run."""


def digest(*parts: object) -> int:
    """A 64-bit hash of how `parts` print, the same in every process: FNV-1a."""
    value = 0xCBF29CE484222325
    for byte in repr(parts).encode():
        value = (value ^ byte) * 0x100000001B3 % _WORD
    return value


class _Counters:
    """The state, and the lock under which it advances."""

    def __init__(self) -> None:
        # Keys start alike in every process, so that `run(..., seed=k)` alone repeats a draw.
        self.stream, self.nodes, self.runs = 0, 0, 0
        self.seeded = False
        self.start_process()

    def start_process(self) -> None:
        """A forked child must neither inherit a held lock nor, unasked, its parent's draws."""
        self.lock = threading.Lock()
        if not self.seeded:
            self.runs = int.from_bytes(os.urandom(8))


_counters = _Counters()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_counters.start_process)


def seed(state: int | Sequence[int]) -> None:
    """Makes all that follows repeatable. Takes a whole number, or what `random_state` gave."""
    if isinstance(state, Iterable) and getattr(state, "shape", None) != ():
        words = [as_seed(word) for word in state]
        if len(words) != len(RandomState._fields):
            raise GraphError(f"seed needs a whole number or a random_state(), not {state!r:.60}")
    else:
        number = as_seed(state)
        words = [digest("nodes", number), 0, digest("runs", number)]
    with _counters.lock:
        _counters.stream, _counters.nodes, _counters.runs = words
        _counters.seeded = True


def random_state() -> RandomState:
    """Where the random numbers have got to. `seed` resumes from it."""
    with _counters.lock:
        return RandomState(_counters.stream, _counters.nodes, _counters.runs)


def as_seed(value: Any) -> int:
    """A user's seed, checked."""
    try:
        if 0 <= operator.index(value) < _WORD:
            return operator.index(value)
    except TypeError:
        pass
    raise GraphError(f"A seed must be a whole number from 0 to 2**64 - 1, not {value!r:.60}")


def run_seed(fixed: int | None = None) -> int:
    """The value of `Seed` for one run: the user's, or else the next. The graph hashes it."""
    if fixed is not None:
        return as_seed(fixed)
    with _counters.lock:
        _counters.runs = (_counters.runs + 1) % _WORD
        return _counters.runs


def next_key() -> Key:
    """A key that no node has taken since the last `seed`."""
    with _counters.lock:
        _counters.nodes += 1
        return _counters.stream, _counters.nodes - 1


def reserve(key: Key) -> None:
    """Keeps later nodes from taking the key of one that was loaded."""
    stream, place = key
    with _counters.lock:
        if stream == _counters.stream:
            _counters.nodes = max(_counters.nodes, place + 1)
