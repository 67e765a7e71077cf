"""Measures graphc against its own targets. Each figure compares two measurements of one run."""

import argparse
import contextlib
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from math import prod
from time import perf_counter
from typing import Any, TypeVar

import numpy as np

from benchmarks import growth, large_batches
from benchmarks.peak import peak_flops
from benchmarks.process import ProcessFailed, cores, exit_on_termination, isolated
from benchmarks.report import table
from benchmarks.systems import SYSTEMS
from benchmarks.timing import TURNS, megabytes, seconds, time_calls
from benchmarks.workload import Case
from graphc import graph, optim

T = TypeVar("T")

TIMEOUT = 300
LARGE_WORKLOADS = ("logreg", "elementwise", "mlp", "cnn", "pinn", "transformer", "batch_eval")
# Ten times the job may cost this much more: a little over ten, for caches and noise.
GROWTH_ALLOWED = 13
# Memory below this is the allocator's noise, and a ratio of it would mean nothing.
MEMORY_FLOOR = 4_000_000


@dataclass(frozen=True)
class Finding:
    what: str
    measured: str
    target: str
    met: bool


def fresh(function: Callable[..., T], *args: Any) -> T:
    """`function(*args)` in a new process with an empty code cache."""
    with tempfile.TemporaryDirectory() as cache:
        variables = {"GRAPHC_CACHE_DIR": cache}
        threads = len(cores())
        return isolated(function, *args, threads=threads, timeout=TIMEOUT, environment=variables)


def products() -> Iterator[Finding]:
    """Large matrix products against the peak rate of fused multiply-adds."""
    for dtype in ("float32", "float64"):
        yield from _against_peak(f"2048 x 1024 x 1024 product, {dtype}", dtype, convolve=False)


def convolutions() -> Iterator[Finding]:
    """Large convolutions against the same peak."""
    for dtype in ("float32", "float64"):
        what = f"3x3 convolution of 16 x 56 x 56 x 128, {dtype}"
        yield from _against_peak(what, dtype, convolve=True)


def _against_peak(what: str, dtype: str, convolve: bool) -> Iterator[Finding]:
    for part, (rate, peak) in fresh(_contraction_rates, dtype, convolve).items():
        measured = f"{rate / peak:.0%} ({rate / 1e9:.0f} of {peak / 1e9:.0f} GFLOP/s)"
        yield Finding(f"{what}, {part}", measured, "85% of the peak", rate >= 0.85 * peak)


def _contraction_rates(dtype: str, convolve: bool) -> dict[str, tuple[float, float]]:
    rng = np.random.default_rng(0)
    batch, shape, weight_shape = (
        (16, (56, 56, 128), (3, 3, 128, 128)) if convolve else (2048, (1024,), (1024, 1024))
    )
    x = graph.Placeholder(shape, batched=True, dtype=dtype)
    w = graph.Variable(value=rng.standard_normal(weight_shape).astype(dtype))
    y = graph.Convolution(x, w, padding="SAME") if convolve else x @ w
    grad_y = graph.Placeholder(y.shape, batched=True, dtype=dtype)
    grad_x, grad_w = graph.Grad(y, [x, w], grad_y=grad_y)
    feeds = {node: rng.standard_normal((batch, *node.shape)).astype(dtype) for node in (x, grad_y)}
    flops = 2 * batch * prod(shape[:-1]) * prod(weight_shape)

    rates = {}
    for part, node in {"forward": y, "input gradient": grad_x, "weight gradient": grad_w}.items():
        call = partial(_median_call, graph.compile(node), feeds)
        taken, at_peak = _best_in_turns([call, lambda: flops / peak_flops(dtype)])
        rates[part] = flops / taken, flops / at_peak
    return rates


def import_time() -> Iterator[Finding]:
    """`import graphc` in a process that already has NumPy."""
    script = (
        "from time import perf_counter as now; start = now(); import numpy; middle = now(); "
        "from graphc import graph; print(now() - middle, middle - start)"
    )
    outputs = [subprocess.check_output([sys.executable, "-c", script]) for _ in range(7)]
    own, numpy = np.median([[float(word) for word in text.split()] for text in outputs], axis=0)
    measured = f"{seconds(own)} ({own / numpy:.2f} of NumPy's {seconds(numpy)})"
    yield Finding("Import, after NumPy", measured, "under 100 ms", own < 0.1)


def run_overhead() -> Iterator[Finding]:
    """`graph.run` in a loop against calling the Program."""
    run, call = fresh(_run_and_call_times)
    measured = f"{(run - call) * 1e6:.1f} µs ({seconds(run)} against {seconds(call)})"
    yield Finding("graph.run over a Program call", measured, "at most 3 µs", run - call <= 3e-6)


def _run_and_call_times() -> list[float]:
    a, b = graph.Placeholder((4,)), graph.Placeholder((4,))
    y = graph.Tanh(a * b + a)
    fetches, feeds = (y, graph.Grad(y, a)), {a: np.ones(4), b: np.ones(4)}
    call = partial(_median_call, graph.compile(fetches, [a, b]), *feeds.values())
    return _best_in_turns([partial(_median_call, graph.run, fetches, feeds), call])


def embedding() -> Iterator[Finding]:
    """An SGD step that touches 256 rows of a small table, and of a large one."""
    small, large = fresh(_embedding_step_times)
    measured = f"{large / small:.2f} ({seconds(large)} against {seconds(small)})"
    what = "Embedding step, a million rows / 10,000"
    yield Finding(what, measured, "1, within noise (1.25)", large <= 1.25 * small)


def _embedding_step_times() -> list[float]:
    return _best_in_turns([_embedding_timer(rows) for rows in (10_000, 1_000_000)])


def _embedding_timer(rows: int) -> Callable[[], float]:
    rng = np.random.default_rng(0)
    vectors = graph.Variable(value=rng.standard_normal((rows, 64), np.float32))
    index = graph.Placeholder((), batched=True, dtype="int64")
    loss = graph.ReduceMean((graph.Gather(vectors, index) - 1) ** 2)
    step = graph.compile(loss, [index], updates=optim.SGD(0.01).minimize(loss))
    feed = rng.integers(rows, size=256)
    step(feed)
    return partial(_median_call, step, feed)


def threads() -> Iterator[Finding]:
    """Two threads against one, on the large workloads."""
    if len(cores()) < 2:
        raise ProcessFailed("needs two cores")
    for name in LARGE_WORKLOADS:
        one, two = fresh(_times_by_threads, name)
        measured = f"{one / two:.2f} ({seconds(one)} against {seconds(two)})"
        yield Finding(f"{name}, one thread / two", measured, "at least 1.8", one >= 1.8 * two)


def _times_by_threads(name: str) -> list[float]:
    system, case = SYSTEMS["graphc"]("cpu"), Case(name)
    data, timers = system.place(case.data()), []
    for count in (1, 2):
        os.environ["GRAPHC_THREADS"] = str(count)
        call = system.build(case, data)
        timers.append(partial(_median_call, call.function, *call.args))
    return _best_in_turns(timers)


def _median_call(function: Callable[..., Any], *args: Any) -> float:
    return time_calls(function, args, window=0.15).median


def _best_in_turns(timers: Sequence[Callable[[], float]]) -> list[float]:
    """The least result of each, as they take turns."""
    return [min(own) for own in zip(*([timer() for timer in timers] for _ in range(TURNS)))]


def interrupt() -> Iterator[Finding]:
    """How long Ctrl-C waits, in runs of several kinds that would take hours."""
    worst = fresh(_longest_wait)
    yield Finding("The longest wait for Ctrl-C", seconds(worst), "under 1 s", worst < 1)


def _longest_wait() -> float:
    x = graph.Placeholder((1_000_000,), batched=True, default=1.0)
    pairs, square = graph.Sin(x[:, None] - x), graph.Sin(x[:2000, None] - x[:2000])
    runs = [
        (graph.BatchMean(graph.RandomNormal((), batched=True)), 10**13),
        (graph.Scan(lambda c, _: (graph.Cos(c), None), x[0], length=10**12)[0], 1),
        (graph.Scan(lambda c, _: (graph.Tanh(c @ square), None), square, length=10**4)[0], 1),
        (pairs.sum(), 1),
        (pairs.max(-1), 1),
    ]
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    waits = []
    for node, n in runs:
        program, sent = graph.compile(node), perf_counter() + 0.5
        signal.setitimer(signal.ITIMER_REAL, 0.5)
        with contextlib.suppress(KeyboardInterrupt):
            program(n=n)
        waits.append(perf_counter() - sent)
    return max(waits)


def tenfold(job: Callable[[int], growth.Work]) -> Iterator[Finding]:
    """The cost of a job at ten times its usual size."""
    count = growth.JOBS[job]
    time, memory = fresh(growth.cost, job, count)
    if job is growth.nodes:
        yield Finding(f"A chain of {count:,} operations", seconds(time), "about 5 s", time <= 6)
    more_time, more_memory = fresh(growth.cost, job, 10 * count)
    what = f"{10 * count:,} / {count:,} {job.__name__.replace('_', ' ')}"

    ratio = more_time / time
    measured = f"{ratio:.1f} ({seconds(more_time)} against {seconds(time)})"
    yield Finding(f"{what}, time", measured, f"at most {GROWTH_ALLOWED}", ratio <= GROWTH_ALLOWED)

    # Examples go through in tiles, so working memory should not grow with them at all.
    allowed = 1.5 if job in (growth.examples, growth.chunks) else GROWTH_ALLOWED
    ratio = max(more_memory, MEMORY_FLOOR) / max(memory, MEMORY_FLOOR)
    measured = f"{ratio:.1f} ({megabytes(more_memory)} against {megabytes(memory)})"
    yield Finding(f"{what}, memory", measured, f"at most {allowed}", ratio <= allowed)


def level_memory() -> Iterator[Finding]:
    """Working memory for a lazy feed of 100 million examples, and of a million."""
    few, many = (fresh(large_batches.working_memory, count) for count in (10**6, 10**8))
    ratio = max(many, MEMORY_FLOOR) / max(few, MEMORY_FLOOR)
    measured = f"{ratio:.2f} ({megabytes(many)} against {megabytes(few)})"
    yield Finding("Memory, 100 million examples / a million", measured, "at most 1.1", ratio <= 1.1)


def memmap() -> Iterator[Finding]:
    """Reading from a cached file against reading from memory."""
    memory, mapped = fresh(large_batches.memory_and_memmap_times, 4_000_000)
    measured = f"{memory / mapped:.0%} ({seconds(mapped)} against {seconds(memory)})"
    yield Finding("Speed from a cached memmap", measured, "80% of memory's", memory >= 0.8 * mapped)


def cluster() -> Iterator[Finding]:
    """Two single-threaded Dask workers against one."""
    if len(cores()) < 2:
        raise ProcessFailed("needs two cores")
    one, two = (fresh(large_batches.cluster_time, workers, 1_000_000) for workers in (1, 2))
    measured = f"{one / two:.2f} ({seconds(one)} against {seconds(two)})"
    yield Finding("One Dask worker / two", measured, "at least 1.6", one >= 1.6 * two)


CHECKS: dict[str, Callable[[], Iterator[Finding]]] = {
    "products": products,
    "convolutions": convolutions,
    "import": import_time,
    "run": run_overhead,
    "embedding": embedding,
    "threads": threads,
    "interrupt": interrupt,
    "memory": level_memory,
    "memmap": memmap,
    "dask": cluster,
    **{job.__name__: partial(tenfold, job) for job in growth.JOBS},
}


def main() -> int:
    """Returns 1 if a check could not be measured; a missed target only shows in the table."""
    parser = argparse.ArgumentParser("python -m benchmarks.targets", description=__doc__)
    parser.add_argument("checks", nargs="*", help=f"default: all of {', '.join(CHECKS)}")
    names = parser.parse_args().checks or list(CHECKS)
    if unknown := [name for name in names if name not in CHECKS]:
        parser.error(f"no check {unknown[0]!r}; there are {', '.join(CHECKS)}")

    lines, failed = [], False
    for name in names:
        print(f"{name} ...", file=sys.stderr)
        try:
            for found in CHECKS[name]():
                lines.append(
                    [found.what, found.measured, found.target, "yes" if found.met else "no"]
                )
        except ProcessFailed as error:
            print(error, file=sys.stderr)
            lines.append([name, "timed out" if error.timed_out else "failed", "", "no"])
            failed = True
    print(table(["What", "Measured", "Target", "Met"], lines))
    return failed


if __name__ == "__main__":
    exit_on_termination()
    sys.exit(main())
