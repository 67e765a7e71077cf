"""The chunked ways of running, on graphs over all operations. Cutting is the same everywhere."""

import numpy as np
import pytest

from graphc import graph
from tests.random_graphs import RUN_SEED, check, on_backend
from tests.runtime.cases import Restarting, random_lengths, split


def settings(case):
    return {"backend": "numpy", "seed": RUN_SEED}, [*case.outputs, *case.updates.values()]


def cast_like(case, results):
    dtypes = [node.dtype for node in (*case.outputs, *case.updates)]
    return [np.asarray(result, dtype) for result, dtype in zip(results, dtypes)]


def streamed(case):
    counter = graph.Placeholder((), batched=True)
    feeds = {node: value for node, value in case.feeds.items() if node.batch is not True}
    rows = {node: value for node, value in case.feeds.items() if node.batch is True}
    lengths = random_lengths(np.random.default_rng(case.n), case.n)
    chunks = Restarting(split(rows | {counter: np.zeros(case.n)}, lengths))
    options, fetches = settings(case)
    return cast_like(case, graph.run_chunks(fetches, chunks, feeds, n={"other": case.n}, **options))


def on_dask(case):
    dask, ours = pytest.importorskip("dask"), pytest.importorskip("graphc.dask")
    options, fetches = settings(case)
    lazy = ours.run(fetches, case.feeds, n=case.sizes, batch_size=1 + case.n // 3, **options)
    return cast_like(case, dask.compute(*lazy, scheduler="synchronous"))


def sliced(case):
    return on_backend("numpy", batch_size=1 + case.n // 3)(case)


@pytest.mark.parametrize(("run", "first"), [(sliced, 0), (streamed, 10**6), (on_dask, 2 * 10**6)])
def test_the_result_does_not_depend_on_the_cut(run, first, effort):
    for seed in range(first, first + 20 * effort):
        check(seed, run)
