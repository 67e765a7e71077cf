"""Jobs of adjustable size, to see that time and memory grow no faster than the job does.

Each job makes its inputs and returns the work to measure: build, differentiate, compile and run.
"""

from collections.abc import Callable
from time import perf_counter

import numpy as np

from benchmarks.timing import MemoryWatch
from graphc import graph, optim

Work = Callable[[], object]


def nodes(count: int) -> Work:
    """A chain of `count` operations and its derivative. No two steps have the same constant."""
    factors = np.random.default_rng(0).uniform(0.9, 1.1, count // 4).tolist()

    def work() -> object:
        y = x = graph.Placeholder((8,))
        for factor in factors:
            y = graph.Tanh(y * factor) * 0.5 + x
        return graph.run((y, graph.Grad(y, x)), {x: np.linspace(-1, 1, 8)})

    return work


def examples(count: int) -> Work:
    rng = np.random.default_rng(0)
    rows = rng.standard_normal((count, 16), np.float32)

    def work() -> object:
        x = graph.Placeholder((16,), batched=True, dtype="float32")
        w = graph.Variable(value=rng.standard_normal((16, 256), np.float32))
        loss = graph.ReduceMean(graph.Tanh(x @ w) ** 2)
        return graph.run((loss, graph.Grad(loss, w)), {x: rows})

    return work


def scan_steps(count: int) -> Work:
    rng = np.random.default_rng(0)
    sequence = rng.standard_normal((count, 32))

    def work() -> object:
        xs = graph.Placeholder((count, 32))
        w = graph.Variable(value=rng.standard_normal((32, 32)) / 8)
        last, _ = graph.Scan(lambda h, x: (graph.Tanh(h @ w + x), None), np.zeros(32), xs)
        return graph.run((last, graph.Grad(last, w)), {xs: sequence})

    return work


def fetches(count: int) -> Work:
    def work() -> object:
        x = graph.Placeholder((8,))
        return graph.run([graph.Sin(x + index) for index in range(count)], {x: np.ones(8)})

    return work


def variables(count: int) -> Work:
    def work() -> object:
        y = x = graph.Placeholder((8,), batched=True)
        for _ in range(count):
            y = graph.Tanh(y + graph.Variable((8,), value=0.5))
        loss = graph.ReduceMean(y)
        return graph.run(loss, {x: np.ones((4, 8))}, updates=optim.Adam(1e-3).minimize(loss))

    return work


def feeds(count: int) -> Work:
    """An optimiser that is fed each gradient by name, as a list, so that every one is checked."""

    def work() -> object:
        slopes = {
            graph.Variable((8,), value=0.5): graph.Placeholder((8,), name=f"slope{index}")
            for index in range(count)
        }
        step = graph.compile([], updates=optim.SGD(0.1).apply(slopes))
        return [step({slope.name: [1.0] * 8 for slope in slopes.values()}) for _ in range(10)]

    return work


def chunks(count: int) -> Work:
    """A variance, which takes two passes, over `count` chunks of one example."""
    rows = np.random.default_rng(0).standard_normal((count, 8))

    def work() -> object:
        x = graph.Placeholder((8,), batched=True)
        return graph.run(graph.BatchVariance(x), {x: rows}, batch_size=1, progress=False)

    return work


# Each job with its usual size.
JOBS: dict[Callable[[int], Work], int] = {
    nodes: 10_000,
    examples: 1_000_000,
    scan_steps: 10_000,
    fetches: 300,
    variables: 100,
    feeds: 300,
    chunks: 2_000,
}


def cost(job: Callable[[int], Work], count: int) -> tuple[float, int]:
    """The seconds and bytes that the job takes, once the compiler itself has been loaded."""
    job(4)()
    work = job(count)
    memory, start = MemoryWatch(), perf_counter()
    work()
    return perf_counter() - start, memory.peak_bytes()
