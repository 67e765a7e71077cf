"""Threads take over each other's parts, and no result shows who took what."""

import ctypes
import threading

import numpy as np
import pytest

pytest.importorskip("llvmlite")

from graphc import graph
from graphc.backends.native import balancing, loaded, records, support
from graphc.backends.native.builder import INT64, POINTER, Module
from graphc.backends.native.records import State
from graphc.schedule import cost
from tests.backends.harness import link

TASK = ctypes.CFUNCTYPE(None, ctypes.c_void_p, *[ctypes.c_int64] * 3)


@pytest.fixture
def allow(monkeypatch):
    """Sets the number of threads, for the pool and for programs that are compiled later."""
    with monkeypatch.context() as patch:

        def allow(count):
            patch.setenv("GRAPHC_THREADS", str(count))
            return support.library()

        yield allow
    support.library()


@pytest.mark.parametrize("slow", [0, 2])
def test_others_take_the_parts_of_a_thread_that_is_held_up(allow, slow):
    module = Module()
    module.declare(records.PARALLEL, [POINTER, POINTER, INT64])
    balance = balancing.define(module)
    with module.function("main", [POINTER], INT64) as fn:
        fn.call(balance, fn.params[0], fn.null(), 3, 5)
        fn.ret(0)
    main = link(module, symbols={records.PARALLEL: allow(3).address(records.PARALLEL)})
    taken, begun, rest_done = [], threading.Event(), threading.Semaphore(0)

    def task(_, thread, stretch, part):
        taken.append((stretch, part, thread))
        if (stretch, part) == (slow, 0):
            begun.set()
            for _ in range(4):
                rest_done.acquire(timeout=10)
        elif begun.wait(10) and stretch == slow:
            rest_done.release()

    callback = TASK(task)
    main(ctypes.cast(callback, ctypes.c_void_p).value)
    assert sorted(x[:2] for x in taken) == [(s, p) for s in range(3) for p in range(5)]
    assert [part for stretch, part, thread in taken if stretch == thread == slow] == [0]


def batch_totals(rng, size):
    x = graph.Placeholder((5,), batched=True)
    rows = graph.Placeholder((), batched=True, dtype="int64")
    table = graph.Variable(value=np.zeros((7, 5)))
    xs, picks = rng.standard_normal((size * 40, 5)), rng.integers(7, size=size * 40)
    scattered = graph.Grad(graph.BatchSum((table[rows] * x).sum()), table)
    fetches = [graph.BatchSum(x[:, None] * x), graph.BatchMax(x), scattered, x * 2]
    expected = [xs.T @ xs, xs.max(0), np.eye(7)[picks].T @ xs, xs * 2]
    return fetches, {x: xs, rows: picks}, expected


def long_reductions(rng, size):
    xs = rng.standard_normal(size * 200)
    x = graph.Placeholder(xs.shape)
    return [(x * x).sum(), graph.Sin(x)], {x: xs}, [(xs * xs).sum(), np.sin(xs)]


def tall_and_wide_products(rng, size):
    arrays = rng.standard_normal((size, 33)), rng.standard_normal((33, 45))
    a, b = (graph.Placeholder(x.shape) for x in arrays)
    product = arrays[0] @ arrays[1]
    fetches = [a @ b, graph.Tanh(a[:50] @ a.T)]
    return fetches, dict(zip((a, b), arrays)), [product, np.tanh(arrays[0][:50] @ arrays[0].T)]


@pytest.mark.parametrize("build", [batch_totals, long_reductions, tall_and_wide_products])
def test_results_have_the_same_bits_when_one_thread_takes_every_part(allow, monkeypatch, build):
    monkeypatch.setattr(cost, "FORK", 10.0)
    fetches, feeds, expected = build(np.random.default_rng(0), 1009)
    allow(3)
    program = graph.compile(fetches, list(feeds), backend="native")
    shared = program(*feeds.values())
    allow(1)
    for result, alone, right in zip(shared, program(*feeds.values()), expected, strict=True):
        np.testing.assert_allclose(result, right, rtol=1e-9, atol=1e-11)
        np.testing.assert_array_equal(result, alone)


@pytest.mark.parametrize("build", [batch_totals, long_reductions, tall_and_wide_products])
def test_results_have_the_same_bits_when_a_program_runs_alone(allow, monkeypatch, build):
    arenas, make = [], loaded._Arena
    monkeypatch.setattr(loaded, "_Arena", lambda *args: arenas.append(make(*args)) or arenas[-1])
    monkeypatch.setattr(cost, "FORK", 10.0)
    fetches, feeds, expected = build(np.random.default_rng(0), 211)
    allow(3)
    program = graph.compile(fetches, list(feeds), backend="native")
    shared = program(*feeds.values())
    state = arenas[-1].words
    state[State.ALONE] = 1
    for result, alone, right in zip(shared, program(*feeds.values()), expected, strict=True):
        np.testing.assert_allclose(result, right, rtol=1e-9, atol=1e-11)
        np.testing.assert_array_equal(result, alone)
    assert state[State.RUNS] == 1, "the second run was to be judged"
