"""A graph without a batch goes through its kernels a few rows at a time."""

import itertools
import random

import numpy as np
import pytest

from graphc import graph, optim
from graphc.schedule import rows, tiling
from graphc.schedule.plan import Launch, Sweep
from graphc.transforms.optimize import optimize
from tests import random_graphs
from tests.backends.native import guarded
from tests.schedule.test_plans import lowered, plan_of, steps_of, weights


def matrix(*shape):
    return graph.Placeholder(shape, dtype="float32")


def swept(*outputs, updates=None):
    return [sweep.rows for sweep in steps_of(plan_of(outputs, updates), Sweep)]


def test_training_on_a_tall_matrix_is_one_sweep_that_holds_no_whole_layer():
    hidden = graph.Tanh(matrix(100_000, 16) @ weights(16, 64))
    loss = graph.LogSumExp(hidden @ weights(64, 4), -1).mean()
    plan = plan_of([loss], optim.SGD(0.1).minimize(loss))
    assert [sweep.rows for sweep in steps_of(plan, Sweep)] == [100_000]
    assert plan.shared_bytes + plan.private_bytes < 1 << 20


def test_the_rows_are_the_axis_that_takes_the_fewest_passes():
    centres, x = weights(64, 4), matrix(50_000, 4)
    loss = graph.LogSumExp(-((x[:, None] - centres) ** 2).sum(-1), -1).mean()
    assert swept(loss, graph.Grad(loss, centres)) == [50_000]
    assert swept(graph.Softmax(matrix(1000, 3000))) == [1000]
    assert swept(x.T @ x) == [50_000]


def test_a_matrix_of_all_pairs_is_never_held():
    x = matrix(4000, 3)
    plan = plan_of([graph.Softmax(-((x[:, None] - x) ** 2).sum(-1)) @ x])
    assert plan.shared_bytes + plan.private_bytes < 4000 * 4000 * 4 / 20


def test_a_matrix_that_each_tile_reads_all_of_makes_the_tiles_tall():
    x = matrix(4000, 256)
    (sweep,) = steps_of(plan_of([graph.Softmax(x @ x.T) @ x]), Sweep)
    assert sweep.tile >= 48


def test_numbers_that_wait_for_the_next_sweep_lie_side_by_side():
    x = matrix(1_000_000, 2)
    plan = plan_of([graph.Softmax(x @ weights(2)) @ x])
    assert steps_of(plan, Sweep) and plan.shared_bytes < 3 * 4 * 1_000_000


def test_many_readers_of_one_matrix_share_their_code():
    h = x = matrix(2000, 32)
    for _ in range(100):
        h = graph.Softmax(h) + x
    assert len({launch.kernel for launch in steps_of(plan_of([h]), Launch)}) < 20


def test_a_graph_that_tiles_would_not_help_is_left_whole():
    x = matrix(2000, 2000)
    assert not swept(graph.Tanh(x).sum(-1))  # One kernel.
    assert not swept(graph.Softmax(x, 0))  # A tile would be some columns.
    assert not swept(graph.Softmax(matrix(40, 50)))
    assert not swept(graph.Softmax(matrix(64, 2000) @ weights(2000, 2000)))
    assert not swept(graph.Softmax(matrix(5, 100_000)))  # Four threads cannot share five rows.


def test_a_graph_with_a_batch_keeps_to_that():
    y, x = graph.Softmax(matrix(1000, 300)), graph.Placeholder(batched=True, dtype="float32")
    assert swept(y * x) == [None]
    assert not swept(y, graph.BatchSize(x))


def test_rows_are_kept_from_one_sweep_to_the_next(backend):
    numbers = np.random.default_rng(0)
    data, w = numbers.standard_normal((5003, 7)), numbers.standard_normal((7, 20))
    x = graph.Placeholder(data.shape)
    hidden = graph.Tanh(x @ w)
    program = graph.compile(graph.Softmax(hidden / (hidden**2).mean(0)), [x])
    wanted = np.tanh(data @ w)
    wanted = np.exp(wanted / (wanted**2).mean(0))
    np.testing.assert_allclose(program(data), wanted / wanted.sum(1, keepdims=True), rtol=1e-11)
    if backend == "native":
        assert program.explain().count("sweep over n = 5003 rows") == 2
        assert "sweep over n = 5003 rows" in program.profile(data)


def test_a_bad_index_in_a_late_row_changes_no_variable(backend):
    labels, w = graph.Placeholder((20_000, 1), dtype="int64"), graph.Variable((2, 10), 1.0)
    scores = graph.LogSoftmax(np.ones((20_000, 2)) @ w)
    loss = graph.TakeAlongAxis(scores, labels, 1).sum()
    step = graph.compile(loss, [labels], updates=optim.SGD(0.1).minimize(loss))
    assert backend != "native" or "20000 rows" in step.explain()
    given = np.zeros(labels.shape, int)
    given[-1] = 10
    with pytest.raises(graph.BoundsError, match="index 10"):
        step(given)
    assert (w.value == 1).all()


def test_random_graphs_can_be_cut_along_any_axis(effort, monkeypatch):
    pytest.importorskip("llvmlite")
    for name in ("_FEWEST_ELEMENTS", "_ROWS_PER_THREAD", "_MARGIN"):
        monkeypatch.setattr(rows, name, 0)
    monkeypatch.setattr(rows, "_gain", lambda _: random.Random(next(draws)).random())
    draws = itertools.count()

    def is_cut(seed):
        if random_graphs.Draw(seed).batches != [None]:
            return False
        case = random_graphs.generate(seed)
        return rows.rows_as_batch(optimize(lowered(case.outputs, case.updates)), 1)[1] is not None

    for seed in itertools.islice(filter(is_cut, itertools.count()), 12 * effort):
        monkeypatch.setattr(tiling, "_TILES", (1, random.Random(seed).choice([2, 3, 16, 48])))
        with guarded.varied(seed):
            random_graphs.check(seed, random_graphs.on_backend("native"))
