"""Times graphc and its peers on the same inputs and cores, and checks that they agree."""

import argparse
import os
import sys
from dataclasses import replace
from pathlib import Path

from benchmarks import harness, report, workload
from benchmarks.process import cores, exit_on_termination
from benchmarks.systems import SYSTEMS, Graphc
from benchmarks.workload import Case


def parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    add, defaults = parser.add_argument, harness.Settings(threads=len(cores()))
    add("workloads", nargs="*", help=f"default: the first twelve of {', '.join(workload.names())}")
    add("--systems", nargs="+", choices=SYSTEMS, default=list(SYSTEMS), help="default: all")
    add("--sweep", action="store_true", help="run each workload at its other sizes")
    add("--size", nargs="+", type=size, default=[], metavar="NAME=N", help="as in batch=17")
    add("--device", choices=["cpu", "cuda"], default=defaults.device)
    add("--threads", type=int, default=defaults.threads, help="cores for every system")
    add("--window", type=float, default=defaults.window, help="seconds of each turn at timing")
    add("--timeout", type=float, default=defaults.timeout, help="seconds for a first call")
    add("--keep-caches", type=Path, metavar="DIR", help="keep the peers' compiled code here")
    add("--json", type=Path, metavar="FILE", help="write every measurement")
    add("--plot", type=Path, metavar="FILE", help="draw the ratios, as .svg or .png")
    add("--explain", action="store_true", help="only print graphc's program.explain()")
    add("--profile", action="store_true", help="only print graphc's program.profile(...)")
    return parser


def size(text: str) -> tuple[str, int]:
    name, _, number = text.partition("=")
    return name, int(number)


def check(options: argparse.Namespace) -> str | None:
    """What is wrong with the options: better said now than after minutes of measuring."""
    for name in options.workloads:
        if name not in workload.names():
            return f"no workload {name!r}; there are {', '.join(workload.names())}"
        sizes = Case(name).size
        if unknown := [key for key, _ in options.size if key not in sizes]:
            return f"{name} has no size {unknown[0]!r}; it has {', '.join(sizes) or 'none'}"
    if not 1 <= options.threads <= len(cores()):
        return f"--threads must be from 1 to {len(cores())}, the cores available"
    for path in (options.json, options.plot):
        if path and not path.parent.is_dir():
            return f"there is no folder {path.parent}"
    return None


def inspect(case: Case, options: argparse.Namespace) -> None:
    system = Graphc(options.device)
    call = system.build(case, system.place(case.data()))
    print(f"# {case.label}")
    if options.explain:
        print(call.function.explain())  # type: ignore[attr-defined]
    if options.profile:
        print(call.function.profile(*call.args))  # type: ignore[attr-defined]


def main() -> int:
    """Returns 1 if graphc failed anywhere, or any system's results disagreed."""
    options = parser().parse_args()
    options.workloads = options.workloads or workload.SUITE
    if fault := check(options):
        parser().error(fault)
    groups = [
        [
            replace(case, changes=case.changes | dict(options.size))
            for case in workload.cases(name, options.sweep, options.device)
        ]
        for name in options.workloads
    ]
    if options.explain or options.profile:
        os.environ["GRAPHC_THREADS"] = str(options.threads)
        for cases in groups:
            for case in cases:
                inspect(case, options)
        return 0

    caches = options.keep_caches and options.keep_caches.resolve()
    settings = harness.Settings(
        options.threads, options.device, options.window, options.timeout, caches
    )
    rows = harness.run(groups, list(dict.fromkeys(options.systems)), settings)
    print(report.markdown(rows, settings))
    if options.json:
        report.write_json(rows, settings, options.json)
    if options.plot and rows:
        report.plot(rows, options.plot)
    return any(
        found.status == "disagrees" or (name == "graphc" and found.status != "ok")
        for row in rows
        for name, found in row.systems.items()
    )


if __name__ == "__main__":
    exit_on_termination()
    sys.exit(main())
