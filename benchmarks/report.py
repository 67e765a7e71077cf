"""A run's results as Markdown, JSON and a plot."""

import importlib.metadata
import json
import platform
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from statistics import geometric_mean

from benchmarks.harness import Row, Settings
from benchmarks.systems import SYSTEMS
from benchmarks.timing import megabytes, seconds
from benchmarks.worker import Measurement

# A median is marked where the middle half of its turns spans more than this share of it.
NOISY = 0.2


def table(header: Sequence[str], lines: Iterable[Sequence[str]]) -> str:
    """A Markdown table, padded so that it also reads well in a terminal."""
    body = list(lines)
    widths = [max(map(len, column)) for column in zip(header, *body)]
    rule = ["-" * width for width in widths]
    return "\n".join(
        "| " + " | ".join(cell.ljust(width) for cell, width in zip(line, widths)) + " |"
        for line in [header, rule, *body]
    )


def markdown(rows: list[Row], settings: Settings) -> str:
    names = _systems(rows)
    calls = [
        [row.case.label, *_cells(row, names, _median), f"{row.ratio:.2f}" if row.ratio else "-"]
        for row in rows
    ]
    first_calls = [
        [
            row.case.label,
            *_cells(row, names, lambda m: seconds(m.first_call)),
            *_cells(row, ["graphc"], lambda m: seconds(m.cached_first_call)),
        ]
        for row in rows
        if any(m.first_call for m in row.systems.values())
    ]
    memory = [
        [row.case.label, *_cells(row, names, lambda m: megabytes(m.peak_memory))] for row in rows
    ]
    kept = " (the peers' caches were kept)" if settings.peer_caches else ""
    held = "on the device" if settings.device == "cuda" else "beyond imports and inputs"
    parts = [
        ", ".join(f"{name} {value}" for name, value in _conditions(rows, settings).items()),
        "Median call (~ marks a noisy one):",
        table(["Workload", *names, "Fastest peer / graphc"], calls),
        f"First call, with building and compiling{kept}:",
        table(["Workload", *names, "graphc, warm cache"], first_calls),
        f"Peak memory {held}:",
        table(["Workload", *names], memory),
        "\n".join(f"- {name}: {value:.2f}" for name, value in summary(rows).items()),
        "\n".join(_remarks(rows)),
    ]
    return "\n\n".join(part for part in parts if part)


def summary(rows: list[Row]) -> dict[str, float]:
    """The run's headline ratios. Each says how many cases it covers."""
    pairs = [(row.systems.get("graphc"), row.systems.get("jax")) for row in rows]
    series = {
        "Fastest peer / graphc": [row.ratio for row in rows if row.ratio],
        "First call, JAX / graphc": [
            jax.first_call / own.first_call
            for own, jax in pairs
            if own and jax and own.first_call and jax.first_call
        ],
        "First call, JAX / graphc with a warm cache": [
            jax.first_call / own.cached_first_call
            for own, jax in pairs
            if own and jax and own.cached_first_call and jax.first_call
        ],
        "First call of graphc, empty / warm cache": [
            own.first_call / own.cached_first_call
            for own, _ in pairs
            if own and own.first_call and own.cached_first_call
        ],
    }
    result = {
        f"{name}, geometric mean of {len(ratios)} of {len(rows)}": geometric_mean(ratios)
        for name, ratios in series.items()
        if ratios
    }
    if rated := [(row.ratio, row.case.label) for row in rows if row.ratio]:
        ratio, label = min(rated)
        result[f"Fastest peer / graphc, worst ({label})"] = ratio
    return result


def write_json(rows: list[Row], settings: Settings, path: Path) -> None:
    cases = [
        {
            "workload": row.case.workload,
            "size": row.case.size,
            "fastest_peer": row.fastest_peer,
            "ratio": row.ratio,
            "systems": {name: asdict(measurement) for name, measurement in row.systems.items()},
        }
        for row in rows
    ]
    content = {"conditions": _conditions(rows, settings), "summary": summary(rows), "cases": cases}
    path.write_text(json.dumps(content, indent=1) + "\n")


def plot(rows: list[Row], path: Path) -> None:
    """One bar per case, from 1 to its ratio, on a logarithmic axis."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 1 + 0.3 * len(rows)), layout="constrained")
    axes = figure.subplots()
    ratios = [row.ratio or 1 for row in rows]
    bars = axes.barh(
        [row.case.label for row in rows],
        [ratio - 1 for ratio in ratios],
        left=1,
        color=["#2b6cb0" if ratio >= 1 else "#c05621" for ratio in ratios],
    )
    labels = [f"{row.ratio:.1f} ({row.fastest_peer})" if row.ratio else "no ratio" for row in rows]
    axes.bar_label(bars, labels, padding=4, fontsize=9)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.set_xlim(min(ratios) / 3 if min(ratios) < 1 else 0.9, max(1, *ratios) * 3)
    axes.set_xlabel("Time of the fastest peer / time of graphc (above 1, graphc is faster)")
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=150)


def _systems(rows: list[Row]) -> list[str]:
    return [name for name in SYSTEMS if any(name in row.systems for row in rows)]


def _cells(row: Row, names: list[str], show: Callable[[Measurement], str]) -> list[str]:
    found = [row.systems.get(name) for name in names]
    return ["-" if m is None else show(m) if m.status == "ok" else m.status for m in found]


def _median(measurement: Measurement) -> str:
    assert measurement.call is not None
    return ("~" if measurement.call.spread > NOISY else "") + seconds(measurement.call.median)


def _remarks(rows: list[Row]) -> Iterable[str]:
    if alone := [row.case.label for row in rows if len(row.seconds) == 1]:
        yield f"Not checked, for want of a second system: {', '.join(alone)}."
    for row in rows:
        for name, measurement in row.systems.items():
            if measurement.detail:
                yield f"\n{row.case.label}, {name}: {measurement.status}"
                yield f"```text\n{measurement.detail.strip()}\n```"


def _conditions(rows: list[Row], settings: Settings) -> dict[str, object]:
    conditions: dict[str, object] = {
        "machine": platform.machine(),
        "device": settings.device,
        "threads": settings.threads,
        "python": platform.python_version(),
    }
    for package in ["numpy", "llvmlite", *(SYSTEMS[name].package for name in _systems(rows))]:
        with suppress(importlib.metadata.PackageNotFoundError):
            conditions[package] = importlib.metadata.version(package)
    return conditions
