"""The runtime's work grows no faster than the feeds, fetches and Variables. Calls are counted."""

import cProfile
import pstats

import numpy as np
import pytest

from graphc import graph

ROWS = np.ones((4, 2))


def in_chunks(count):
    xs = [graph.Placeholder((2,), True, name=f"x{i}") for i in range(count)]
    out = {-x: np.empty_like(ROWS) for x in xs}
    return lambda: graph.run(list(out), {x.name: ROWS for x in xs}, out=out, batch_size=2)


def streamed(count):
    xs = [graph.Placeholder((2,), True) for _ in range(count)]
    totals = list(map(graph.BatchSum, xs))
    return lambda: graph.run_chunks(totals, iter([dict.fromkeys(xs, ROWS)] * 2))


def updated(count):
    steps = {graph.Variable((2,), 1.0): graph.Placeholder((2,)) for _ in range(count)}
    program = graph.compile([], updates={v: v + step for v, step in steps.items()})
    return lambda: program({step: [1, 2] for step in steps.values()})


def calls(run):
    """The number of calls, and the most that any one function got."""
    run()
    profile = cProfile.Profile()
    profile.runcall(run)
    counts = [entry[1] for entry in pstats.Stats(profile).stats.values()]
    return np.array([sum(counts), max(counts)])


@pytest.mark.parametrize("job", [in_chunks, streamed, updated])
def test_ten_times_the_size_takes_at_most_ten_times_the_calls(backend, job):
    assert (calls(job(100)) <= 10.5 * calls(job(10))).all()
