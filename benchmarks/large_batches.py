"""Jobs for batches past memory and past one process. Each runs in a process of its own."""

import tempfile
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np

from benchmarks.timing import MemoryWatch, time_calls
from graphc import graph

FEATURES = 16


class Endless:
    """A lazy feed of any length that takes no room: it repeats a block of rows."""

    def __init__(self, count: int) -> None:
        self.shape = (count, FEATURES)
        self._rows = _rows(1024)

    def __getitem__(self, span: slice) -> Any:
        return np.resize(self._rows, (span.stop - span.start, FEATURES))


def _rows(count: int) -> Any:
    return np.random.default_rng(0).standard_normal((count, FEATURES), np.float32)


def _network(width: int) -> tuple[Any, Any]:
    """The input of a tanh network with two hidden layers, and its score for each example."""
    rng = np.random.default_rng(1)
    hidden = x = graph.Placeholder((FEATURES,), batched=True, dtype="float32")
    for _ in range(2):
        weights = rng.standard_normal((hidden.size, width), np.float32) / hidden.size**0.5
        hidden = graph.Tanh(hidden @ graph.Variable(value=weights))
    return x, hidden.sum()


def working_memory(count: int) -> int:
    """The peak bytes for a mean and a variance, which takes two passes, over `count` examples."""
    x, score = _network(32)
    fetches = graph.BatchMean(score), graph.BatchVariance(score)
    graph.run(fetches, {x: Endless(4)}, batch_size=2)
    memory = MemoryWatch()
    graph.run(fetches, {x: Endless(count)}, progress=False)
    return memory.peak_bytes()


def memory_and_memmap_times(count: int) -> tuple[float, float]:
    """The seconds to score rows in memory, and the same rows in a cached file, mapped anew."""
    x, score = _network(64)
    program, rows = graph.compile(score, [x]), _rows(count)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "rows.npy"
        np.save(path, rows)
        in_memory = time_calls(program, [rows], window=3)
        mapped = time_calls(lambda: program(np.load(path, "r"), progress=False), window=3)
    return in_memory.median, mapped.median


def cluster_time(workers: int, count: int) -> float:
    """The seconds that single-threaded Dask workers take for a compute-bound mean."""
    import dask.array as da
    from distributed import Client, LocalCluster

    import graphc.dask

    x, score = _network(512)
    rows = da.random.default_rng(0).random((count, FEATURES), np.float32, chunks=(count // 16, -1))
    mean = graph.BatchMean(score)
    cluster = LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0", "dashboard": False},
    )
    with cluster, Client(cluster):
        times = []
        for _ in range(3):  # The first includes compiling.
            start = perf_counter()
            graphc.dask.run(mean, {x: rows}).compute()
            times.append(perf_counter() - start)
    return min(times)
