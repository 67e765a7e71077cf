"""Whole runs: interrupts, host calls, long sums, and programs that are very wide."""

import contextlib
import gc
import signal
import threading

import numpy as np
import pytest

pytest.importorskip("llvmlite")

from graphc import graph
from graphc.backends.native import driver

needs_timer = pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="no interval timer")


@contextlib.contextmanager
def interrupted():
    """Ctrl-C comes once the process has computed for a moment."""
    before = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.02)
    try:
        with pytest.raises(KeyboardInterrupt):
            yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)


def pair_sum(x):
    return graph.Exp(-((x[:, None] - x) ** 2)).sum()


def many_products(x):
    h = x = graph.Sin(x[:900, None] + x[:900])
    for _ in range(60):
        h = graph.Tanh(h @ x)
    return h


def host_calls_between_products(x):
    x = graph.Sin(x[:400, None] + x[:400])

    def step(h, _):
        return graph.Tanh(h @ x) + graph.Sort(h[0, :3])[0], None

    return graph.Scan(step, x, length=1000)[0]


@needs_timer
@pytest.mark.parametrize("build", [pair_sum, many_products, host_calls_between_products])
def test_an_interrupt_comes_before_a_step_counter_is_written(build):
    x, count = graph.Placeholder((100_000,)), graph.Variable(value=0.0)
    program = graph.compile(build(x), [x], updates={count: count + 1}, backend="native")
    with interrupted():
        program(np.ones(x.shape))
    assert count.value == 0


@needs_timer
@pytest.mark.parametrize("finish", [lambda y: y, graph.BatchSum])
@pytest.mark.parametrize("reduce", [lambda d: graph.Sin(d).max(), lambda d: (d * d * d).sum()])
def test_an_interrupt_does_not_wait_for_the_end_of_an_example(reduce, finish):
    x = graph.Placeholder((4_000_000,), batched=True)  # Its pairs would take hours.
    program = graph.compile(finish(reduce(x[:, None] - x)), [x], backend="native")
    with interrupted():
        program(np.ones((1, *x.shape)))


def test_very_long_reductions_keep_their_other_axes_in_order():
    x, y = graph.Placeholder((2, 3000, 1, 1), batched=True), graph.Placeholder((3, 6000))
    xs, ys = np.arange(12_000.0).reshape(2, *x.shape) % 7, np.arange(18_000.0).reshape(3, -1) % 11
    pairs = graph.Maximum(x, y)
    fetches = pairs.sum((1, 3)), graph.ReduceMin(pairs + y, (1, 3), True), (pairs * y).sum((1, 3))
    sums, least, products = graph.run(fetches, {x: xs, y: ys}, backend="native")
    counts = (xs[..., 0] == np.arange(7)).sum(2)
    table = np.maximum(np.arange(7)[:, None, None], ys)
    np.testing.assert_array_equal(sums, counts @ table.sum(-1))
    np.testing.assert_array_equal(products, counts @ (table * ys).sum(-1))
    np.testing.assert_array_equal(least, np.zeros((2, 3)))


@pytest.mark.parametrize("threads", ["1", "3"])
def test_a_reduction_that_is_taken_in_waves_counts_every_term_once(monkeypatch, threads):
    monkeypatch.setenv("GRAPHC_THREADS", threads)
    x = graph.Placeholder((12_000,))
    pairs = (x[:, None] - x) % 4
    program = graph.compile(pairs.sum(), [x], backend="native")
    assert program._executable.compilation.plan.steps[0].cycles > 2**driver._WAVE_SHIFT
    for _ in range(2):
        assert program(np.arange(12_000.0)) == 12_000**2 * 1.5


def test_a_custom_op_may_keep_the_arrays_that_it_is_given():
    kept = []

    class Recorder(graph.CustomOp):
        def infer(self, x):
            return [(x.shape, x.dtype)]

        def evaluate(self, xp, x):
            kept.append(x)
            return x

    x = graph.Placeholder((3,))
    program = graph.compile(Recorder()(Recorder()(x) * 2), [x], backend="native")
    program([1, 2, 3])
    program([4, 5, 6])
    del program
    gc.collect()
    np.testing.assert_array_equal(kept, [[1, 2, 3], [2, 4, 6], [4, 5, 6], [8, 10, 12]])


@pytest.mark.parametrize("columns", [2, 20])
def test_a_float32_product_over_a_million_rows_keeps_its_digits(columns):
    x, y = (graph.Placeholder((10**6, columns), dtype="float32") for _ in range(2))
    feeds = {x: np.full(x.shape, 0.1, np.float32), y: np.ones(y.shape, np.float32)}
    np.testing.assert_allclose(graph.run(x.T @ y, feeds, backend="native"), 1e5, rtol=5e-5)


def test_one_scalar_may_be_written_to_thousands_of_places():
    x = graph.Placeholder()
    copies = graph.run(graph.Stack([x] * 2000), {x: 2.0}, backend="native")
    np.testing.assert_array_equal(copies, np.full(2000, 2.0))


def test_every_run_of_a_profile_starts_from_the_variables_values():
    table, position = graph.Placeholder((1,)), graph.Variable(value=0, dtype="int64")
    updates = {position: position + 1}
    program = graph.compile(table[position], [table], updates=updates, backend="native")
    assert "in all" in program.profile(np.ones(1))
    assert position.value == 0


@pytest.mark.parametrize("is_table", [True, False])
def test_many_threads_do_not_each_get_a_large_gradient(monkeypatch, is_table):
    monkeypatch.setenv("GRAPHC_THREADS", "64")
    weights = graph.Placeholder((4096, 4096), dtype="float32")
    x = graph.Placeholder((4096,), batched=True, dtype="int64" if is_table else "float32")
    loss = graph.BatchSum(graph.Tanh(weights[x[:3]] if is_table else x @ weights).sum())
    program = graph.compile(graph.Grad(loss, weights), [weights, x], backend="native")
    assert program._executable.compilation.image.arena.size < 8 * 4 * weights.size


def test_a_large_product_runs_on_a_thread_with_a_small_stack():
    a, b = (graph.Placeholder((600, 2000), dtype="float32") for _ in range(2))
    program, results = graph.compile(a @ b.T, [a, b], backend="native"), []
    ones = np.ones(a.shape, np.float32)
    before = threading.stack_size(128 << 10)
    try:
        thread = threading.Thread(target=lambda: results.append(program(ones, ones)))
        thread.start()
    finally:
        threading.stack_size(before)
    thread.join()
    np.testing.assert_array_equal(results[0], np.full((600, 600), 2000))
