"""The time of a call, and the memory of a process."""

import contextlib
import gc
import resource
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import repeat
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np

# A loop of calls this long hides the timer, yet is seldom hit by another process.
LOOP_SECONDS = 1e-3
FEWEST_LOOPS = 3
# A shared machine is slow for seconds at a time, so rivals are timed in this many turns.
TURNS = 8


@dataclass(frozen=True)
class Timing:
    """Seconds per call. `spread` is the interquartile range over the median."""

    median: float
    fastest: float
    spread: float

    @classmethod
    def of(cls, samples: Sequence[float]) -> "Timing":
        low, median, high = np.quantile(samples, [0.25, 0.5, 0.75]).tolist()
        return cls(median, min(samples), (high - low) / median)


def time_calls(
    function: Callable[..., Any],
    args: Sequence[Any] = (),
    window: float = 0.5,
    wait: Callable[[Any], object] = lambda result: None,
) -> Timing:
    """Times loops of calls for about `window` seconds; `wait` ends each loop."""

    def loop(calls: int) -> float:
        start = perf_counter()
        for _ in repeat(None, calls):
            result = function(*args)
        wait(result)
        return (perf_counter() - start) / calls

    # Warm up, and size the loop by the fastest call so that one stall cannot shrink it.
    calls, fastest = 1, float("inf")
    warm = perf_counter() + window / 4
    while perf_counter() < warm:
        fastest = min(fastest, loop(calls))
        calls = max(1, min(4 * calls, round(LOOP_SECONDS / fastest)))

    samples: list[float] = []
    end = perf_counter() + window
    gc.disable()
    try:
        while perf_counter() < end or len(samples) < FEWEST_LOOPS:
            samples.append(loop(calls))
    finally:
        gc.enable()
    return Timing.of(samples)


class MemoryWatch:
    """How far the resident memory of this process has risen since the watch was made."""

    def __init__(self) -> None:
        # Linux can forget the peak so far; elsewhere only a rise above it shows.
        with contextlib.suppress(OSError):
            Path("/proc/self/clear_refs").write_text("5")
        self._start = _peak_resident_bytes()

    def peak_bytes(self) -> int:
        return max(0, _peak_resident_bytes() - self._start)


def _peak_resident_bytes() -> int:
    # Linux's getrusage inherits the parent's peak, so prefer the figure of this process alone.
    with contextlib.suppress(OSError):
        for line in Path("/proc/self/status").read_text().splitlines():
            if line.startswith("VmHWM:"):
                return int(line.split()[1]) * 1024
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


def seconds(value: float | None) -> str:
    if value is None:
        return "-"
    unit, scale = ("s", 1.0) if value >= 1 else ("ms", 1e3) if value >= 1e-3 else ("µs", 1e6)
    return f"{float(f'{value * scale:.3g}'):g} {unit}"


def megabytes(value: int | None) -> str:
    return "-" if value is None else f"{value / 1e6:.0f} MB"
