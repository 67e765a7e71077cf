"""Runs each system on each workload, in turns, and checks their results."""

import importlib.util
import itertools
import sys
import tempfile
from collections.abc import Generator
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.compare import dissenters
from benchmarks.process import ProcessFailed, isolated, stepwise
from benchmarks.systems import SYSTEMS
from benchmarks.timing import seconds
from benchmarks.worker import STEPS, Measurement, measure_cases, time_first_call
from benchmarks.workload import Case


@dataclass(frozen=True)
class Settings:
    """`window` is the seconds of one turn at timing; `timeout` limits it, and a first call."""

    threads: int
    device: str = "cpu"
    window: float = 0.2
    timeout: float = 90
    peer_caches: Path | None = None


@dataclass(frozen=True)
class Row:
    """Every system's measurement of one case."""

    case: Case
    systems: dict[str, Measurement]

    @property
    def seconds(self) -> dict[str, float]:
        """The median call of each system that gave the right results."""
        found = self.systems.items()
        return {name: m.call.median for name, m in found if m.call and m.status == "ok"}

    @property
    def fastest_peer(self) -> str | None:
        peers = [name for name in self.seconds if name != "graphc"]
        return min(peers, key=self.seconds.__getitem__, default=None)

    @property
    def ratio(self) -> float | None:
        """Fastest peer / graphc."""
        if self.fastest_peer is None or "graphc" not in self.seconds:
            return None
        return self.seconds[self.fastest_peer] / self.seconds["graphc"]


def run(groups: list[list[Case]], systems: list[str], settings: Settings) -> list[Row]:
    """Measures groups of cases; those of a group are sizes of one workload, and share a process.

    graphc starts each group with an empty cache. A peer's is empty only at the start of the run,
    which favours its first calls but saves it minutes of compiling its own runtime again.
    """
    with tempfile.TemporaryDirectory() as caches:
        peer_caches = settings.peer_caches or Path(caches)
        return [
            row
            for cases in groups
            if cases
            for row in _run_group(cases, systems, settings, peer_caches)
        ]


def _run_group(
    cases: list[Case], systems: list[str], settings: Settings, peer_caches: Path
) -> list[Row]:
    names = [
        name
        for name in systems
        if settings.device in SYSTEMS[name].devices
        and hasattr(cases[0].module, f"on_{SYSTEMS[name].package}")
    ]
    rows = [Row(case, {}) for case in cases]
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
        folders = {name: Path(scratch, name) for name in names}
        caches = {name: peer_caches / name for name in names} | {"graphc": Path(scratch, "cache")}
        steps = {
            name: stack.enter_context(closing(_steps(name, cases, settings, folder, caches[name])))
            for name, folder in folders.items()
        }
        for index, row in enumerate(rows):
            for _, name in itertools.product(range(STEPS), names):
                row.systems[name] = next(steps[name])
            _check(row, {name: folders[name] / f"{index}.npz" for name in row.seconds})
            _show_progress(row)
        stack.close()
        if "graphc" in rows[0].seconds:
            _time_warm_start(rows[0], settings, caches["graphc"])

    # Only a group's first case met a fresh process, so only its first call is a true one.
    for row in rows[1:]:
        for measurement in row.systems.values():
            measurement.first_call = None
    return rows


def _steps(
    name: str, cases: list[Case], settings: Settings, folder: Path, cache: Path
) -> Generator[Measurement, None, None]:
    """The steps of `measure_cases`. If its process fails, each remaining one says why."""
    fault = Measurement("not installed")
    if importlib.util.find_spec(SYSTEMS[name].package) is not None:
        folder.mkdir()
        job = (name, settings.device, cases, settings.window, folder)
        try:
            yield from stepwise(measure_cases, *job, **_limits(name, settings, cache))
        except ProcessFailed as error:
            fault = Measurement("timed out" if error.timed_out else "failed", str(error))
    yield from itertools.repeat(fault)


def _time_warm_start(row: Row, settings: Settings, cache: Path) -> None:
    found, job = row.systems["graphc"], ("graphc", settings.device, row.case)
    try:
        limits = _limits("graphc", settings, cache)
        found.cached_first_call = isolated(time_first_call, *job, **limits)
    except ProcessFailed as error:
        found.status, found.detail = "failed", f"with a warm cache: {error}"


def _limits(name: str, settings: Settings, cache: Path) -> dict[str, Any]:
    environment = SYSTEMS[name].environment(str(cache))
    return {"threads": settings.threads, "timeout": settings.timeout, "environment": environment}


def _show_progress(row: Row) -> None:
    found = row.systems.items()
    calls = (f"{name} {seconds(m.call.median) if m.call else m.status}" for name, m in found)
    print(f"{row.case.label}: {', '.join(calls)}", file=sys.stderr)


def _check(row: Row, files: dict[str, Path]) -> None:
    with ExitStack() as stack:
        results = {name: stack.enter_context(np.load(file)) for name, file in files.items()}
        for name, fault in dissenters(results).items():
            row.systems[name].status, row.systems[name].detail = "disagrees", fault
