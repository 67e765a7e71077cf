"""Shares one arena among the temporaries, by lifetime."""

from __future__ import annotations

import bisect
from collections.abc import Callable, Mapping

from graphc.schedule.plan import Buffer

CACHE_LINE = 64


def aligned(nbytes: int) -> int:
    """The next multiple of a cache line."""
    return -(-nbytes // CACHE_LINE) * CACHE_LINE


def pack(
    spans: Mapping[Buffer, tuple[int, int]], size: Callable[[Buffer], int]
) -> tuple[dict[Buffer, int], int]:
    """An offset for each buffer, such that two that live at once lie apart; and the total size."""
    heap = _Heap()
    offsets: dict[Buffer, int] = {}
    for buffer, has_ended in _events(spans):
        if has_ended:
            heap.free(offsets[buffer], size(buffer))
        else:
            offsets[buffer] = heap.take(size(buffer))
    return offsets, heap.top


def take_turns(spans: Mapping[Buffer, tuple[int, int]]) -> dict[Buffer, Buffer]:
    """For each buffer, the first of its size and kind whose array it can take over."""
    free: dict[tuple[object, ...], list[Buffer]] = {}
    firsts: dict[Buffer, Buffer] = {}
    for buffer, has_ended in _events(spans):
        alike = free.setdefault((buffer.batch, buffer.dtype, buffer.example_bytes), [])
        if has_ended:
            alike.append(firsts[buffer])
        else:
            firsts[buffer] = alike.pop() if alike else buffer
    return firsts


def _events(spans: Mapping[Buffer, tuple[int, int]]) -> list[tuple[Buffer, bool]]:
    """The buffers as they start, and again as they have ended, in the order of time."""
    events = [(first, False, n, x) for n, (x, (first, _)) in enumerate(spans.items())]
    events += [(last, True, n, x) for n, (x, (_, last)) in enumerate(spans.items())]
    return [(x, has_ended) for _, has_ended, _, x in sorted(events, key=lambda event: event[:3])]


class _Heap:
    """First fit among a bounded number of gaps, which keeps planning linear."""

    _MOST_TRIED = 64

    def __init__(self) -> None:
        self.top = 0
        self._gaps: list[tuple[int, int]] = []

    def take(self, nbytes: int) -> int:
        for number, (start, stop) in enumerate(self._gaps[: self._MOST_TRIED]):
            if stop - start >= nbytes or stop == self.top:
                self._gaps[number : number + 1] = [(start + nbytes, stop)] * (stop - start > nbytes)
                self.top = max(self.top, start + nbytes)
                return start
        self.top += nbytes
        return self.top - nbytes

    def free(self, start: int, nbytes: int) -> None:
        stop = start + nbytes
        first = last = bisect.bisect(self._gaps, (start, stop))
        if first and self._gaps[first - 1][1] == start:
            first -= 1
            start = self._gaps[first][0]
        if last < len(self._gaps) and self._gaps[last][0] == stop:
            stop = self._gaps[last][1]
            last += 1
        if nbytes:
            self._gaps[first:last] = [(start, stop)]
