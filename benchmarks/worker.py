"""What runs in a system's own process."""

import traceback
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np

from benchmarks.compare import CHANGE
from benchmarks.systems import SYSTEMS, System
from benchmarks.timing import TURNS, MemoryWatch, Timing, time_calls
from benchmarks.workload import Call, Case, Data

CHECKED_STEPS = 3
STEPS = 1 + TURNS
"""The first call, and then the turns at timing. Each gives the measurement so far."""
# A system whose calls take seconds skips its remaining turns after this long.
_MOST_SECONDS = 20


@dataclass
class Measurement:
    """One system on one case, in seconds and bytes. Only a status of "ok" enters a ratio."""

    status: str = "ok"
    detail: str = ""
    call: Timing | None = None
    first_call: float | None = None
    cached_first_call: float | None = None
    peak_memory: int | None = None


def measure_cases(
    name: str, device: str, cases: list[Case], window: float, folder: Path
) -> Iterator[Measurement]:
    """Takes `STEPS` steps for each case, and writes the results of case `i` to `i.npz`."""
    system = SYSTEMS[name](device)
    for index, case in enumerate(cases):
        steps = _measure(system, case, window, folder / f"{index}.npz")
        measurement = Measurement("failed")
        for _ in range(STEPS):
            try:
                measurement = next(steps, measurement)
            except Exception:
                measurement = Measurement("failed", traceback.format_exc(limit=-4))
            yield measurement


def time_first_call(name: str, device: str, case: Case) -> float:
    system = SYSTEMS[name](device)
    return _first_call(system, case, system.place(case.data()))[2]


def _first_call(system: System, case: Case, data: Data) -> tuple[Call, Any, float]:
    start = perf_counter()
    call = system.build(case, data)
    outputs = call.function(*call.args)
    system.wait(outputs)
    return call, outputs, perf_counter() - start


def _measure(system: System, case: Case, window: float, results: Path) -> Iterator[Measurement]:
    data = case.data()
    placed = system.place(data)
    initial = {name: np.copy(weight) for name, weight in data.weights.items()}
    memory = MemoryWatch()
    call, outputs, first_call = _first_call(system, case, placed)

    # A step is checked by its loss after a few calls, and by how far each weight has moved.
    for _ in range(CHECKED_STEPS - 1 if call.state() else 0):
        outputs = call.function(*call.args)
    arrays = {f"output {i}": system.to_numpy(x) for i, x in enumerate(flatten(outputs))}
    # No weight stays in a local: graphc keeps a Variable on the host while its array is held.
    arrays |= {CHANGE + key: system.to_numpy(x) - initial[key] for key, x in call.state().items()}
    np.savez(results, allow_pickle=False, **arrays)
    del arrays, outputs
    yield Measurement(first_call=first_call)

    medians, spent = [], 0.0
    while spent < _MOST_SECONDS + TURNS * window:
        start = perf_counter()
        medians.append(time_calls(call.function, call.args, window, system.wait).median)
        spent += perf_counter() - start
        peak = memory.peak_bytes() if system.device == "cpu" else system.peak_device_bytes()
        yield Measurement(call=Timing.of(medians), first_call=first_call, peak_memory=peak)


def flatten(outputs: Any) -> list[Any]:
    """The arrays in nested lists and tuples, in order."""
    if isinstance(outputs, list | tuple):
        return [array for part in outputs for array in flatten(part)]
    return [outputs]
