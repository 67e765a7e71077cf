"""Runs each system on each workload, one process at a time, and checks their results."""

import importlib.util
import pickle
import sys
import tempfile
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from time import perf_counter

import numpy as np

from benchmarks.compare import dissenters
from benchmarks.process import ProcessFailed, isolated
from benchmarks.systems import SYSTEMS
from benchmarks.timing import seconds
from benchmarks.worker import Measurement, measure_cases, time_first_call
from benchmarks.workload import Case


@dataclass(frozen=True)
class Settings:
    """`timeout` is the seconds that one system may spend on one case."""

    threads: int
    device: str = "cpu"
    window: float = 0.5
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
    rows = [Row(case, {}) for case in cases]
    with tempfile.TemporaryDirectory() as scratch:
        for name in systems:
            system = SYSTEMS[name]
            if settings.device not in system.devices:
                continue
            if not hasattr(cases[0].module, f"on_{system.package}"):
                continue
            folder = Path(scratch, name)
            folder.mkdir()
            cache = folder / "cache" if name == "graphc" else peer_caches / name
            start = perf_counter()
            for row, measurement in zip(rows, _measure(name, cases, settings, folder, cache)):
                row.systems[name] = measurement
            _show_progress(name, rows, perf_counter() - start)
        for index, row in enumerate(rows):
            _check(row, {name: Path(scratch, name, f"{index}.npz") for name in row.seconds})
    return rows


def _measure(
    name: str, cases: list[Case], settings: Settings, folder: Path, cache: Path
) -> list[Measurement]:
    if importlib.util.find_spec(SYSTEMS[name].package) is None:
        return [Measurement("not installed") for _ in cases]
    threads, timeout = settings.threads, settings.timeout * len(cases)
    environment = SYSTEMS[name].environment(str(cache))
    unfinished = Measurement("failed")
    try:
        job = (name, settings.device, cases, settings.window, folder)
        isolated(measure_cases, *job, threads=threads, timeout=timeout, environment=environment)
    except ProcessFailed as error:
        unfinished = Measurement("timed out" if error.timed_out else "failed", str(error))
    files = [folder / f"{index}.pickle" for index in range(len(cases))]
    found = [pickle.loads(file.read_bytes()) if file.exists() else unfinished for file in files]

    # Only a group's first case met a fresh process, so only its first call is a true one.
    for later in found[1:]:
        later.first_call = None
    if name == "graphc" and found[0].status == "ok":
        try:
            found[0].cached_first_call = isolated(
                time_first_call,
                *(name, settings.device, cases[0]),
                threads=threads,
                timeout=timeout,
                environment=environment,
            )
        except ProcessFailed as error:
            found[0].status, found[0].detail = "failed", f"with a warm cache: {error}"
    return found


def _show_progress(name: str, rows: list[Row], elapsed: float) -> None:
    found = [row.systems[name] for row in rows]
    calls = ", ".join(seconds(m.call.median) if m.call else m.status for m in found)
    print(f"{rows[0].case.workload}, {name}: {calls} (took {elapsed:.0f} s)", file=sys.stderr)


def _check(row: Row, files: dict[str, Path]) -> None:
    with ExitStack() as stack:
        results = {name: stack.enter_context(np.load(file)) for name, file in files.items()}
        for name, fault in dissenters(results).items():
            row.systems[name].status, row.systems[name].detail = "disagrees", fault
