import os
import pickle
import signal
import weakref

import numpy as np
import pytest
from numpy.testing import assert_allclose

from graphc import backends, graph
from graphc.backends.base import single_threaded
from tests.runtime.cases import Reader, assert_all_close, random_graph, random_lengths

da = pytest.importorskip("dask.array")
import dask  # noqa: E402

from graphc.dask import run  # noqa: E402
from graphc.dask.shipping import Portable  # noqa: E402

DATA = np.random.default_rng(0).standard_normal((40, 3))


@pytest.fixture
def x():
    return graph.Placeholder((3,), batched=True, name="x")


def test_random_graphs_in_random_chunks_give_the_whole_batchs_result(backend, effort):
    for seed in range(200, 200 + 4 * effort):
        rng = np.random.default_rng(seed)
        fetches, feeds = random_graph(rng)
        lazy = {
            node: da.from_array(value, (tuple(random_lengths(rng, len(value))), *[2] * node.ndim))
            for node, value in feeds.items()
        }
        whole = graph.run(fetches, feeds, seed=seed, backend="numpy")
        assert_all_close(dask.compute(*run(fetches, lazy, seed=seed)), whole)


def test_results_are_lazy_and_use_the_values_at_the_call(backend, x, monkeypatch):
    compiles, original = [], backends.compile_with
    monkeypatch.setattr(backends, "compile_with", lambda *a: compiles.append(a) or original(*a))
    w, shift = graph.Variable(value=[1.0, 2.0, 3.0]), graph.Placeholder((3,))
    each, offset = (x + shift) @ w, np.ones(3)
    lazy = run(
        {"each": each, "sum": graph.BatchSum(each)}, {"x": da.from_array(DATA, 2), shift: offset}
    )
    assert not compiles and lazy["each"].chunks == ((2,) * 20,) and lazy["sum"].shape == ()
    w.value[:] = offset[:] = 0
    expected = (DATA + 1) @ [1, 2, 3]
    assert_allclose(lazy["each"][5:].compute(), expected[5:])
    assert_allclose((lazy["sum"] + 1).compute(), expected.sum() + 1)
    assert len(compiles) == 1


def test_draws_without_feeds_and_batches_as_axes(backend, x):
    draws = graph.RandomNormal((), batched=True)
    assert_allclose(run(draws, n=9, batch_size=4, seed=5).compute(), graph.run(draws, n=9, seed=5))
    unseeded = run(draws, n=9)
    assert_allclose(unseeded.compute(), unseeded.compute())
    flipped = graph.AxisToBatch(graph.BatchToAxis(x, 40)[::-1]) - x
    assert_allclose(run(flipped, {x: DATA}, batch_size=7).compute(), DATA[::-1] - DATA)
    empty = dask.compute(*run((x, graph.BatchSum(x)), {x: da.from_array(DATA[:0])}))
    assert_all_close(empty, (DATA[:0], np.zeros(3)))


def test_a_result_can_be_fed_in_its_turn(x):
    centred = run(x - graph.BatchMean(x), {x: da.from_array(DATA, 9)}, backend="numpy")
    scaled = run(x / graph.BatchMax(x), {x: centred}, backend="numpy")
    scaled.dask.validate()
    assert_allclose(scaled.compute(), (DATA - DATA.mean(0)) / (DATA - DATA.mean(0)).max(0))


def test_bad_feeds_are_refused_at_the_call(x):
    rows, t = da.from_array(DATA, 10), graph.Placeholder((), batched=True)
    for feed, message in [
        (rows[rows[:, 0] > 0], "compute_chunk_sizes"),
        (rows[:, :2], r"shape \(n, 3\)"),
        (rows[:30], "as many"),
        (rows * 1j, "complex"),
    ]:
        with pytest.raises(graph.GraphError, match=message):
            run(x * t, {x: feed, t: rows[:, 0]})


def test_a_task_keeps_to_its_own_thread(backend, x):
    class Alone(graph.CustomOp):
        def infer(self, x):
            return [((), bool)]

        def evaluate(self, xp, row):
            return single_threaded.get()

    assert run(Alone()(x), {x: da.from_array(DATA, 20)}).compute().all()


@pytest.mark.parametrize(
    "change",
    [lambda a: a, lambda a: a[::-1], lambda a: a.rechunk((2, 3)), lambda a: a.T[[0, 1, 2]].T],
    ids=["plain", "slice", "rechunk", "take"],
)
def test_chunks_are_not_held_from_one_pass_to_the_next(x, change):
    alive, most = weakref.WeakValueDictionary(), []

    def load(block):
        rows = block.copy()
        alive[id(rows)] = rows
        most.append(len(alive))
        return rows

    feed = change(da.from_array(DATA, (1, 3)).map_blocks(load, meta=DATA[:0]))
    variance = run(graph.BatchVariance(x), {x: feed}, backend="numpy")
    variance.dask.validate()
    assert_allclose(variance.compute(scheduler="sync"), DATA.var(0))
    assert len(most) == 80 and max(most) < 20


def test_a_feed_that_is_not_dasks_is_read_by_the_tasks(x, tmp_path):
    np.save(tmp_path / "rows.npy", np.zeros_like(DATA))
    mapped = np.load(tmp_path / "rows.npy", "r+")
    reader = Reader(mapped)
    lazy = [run(graph.BatchVariance(x), {x: feed}, batch_size=30) for feed in (mapped, reader)]
    mapped[:] = DATA
    assert not reader.reads
    assert_allclose(dask.compute(*lazy), [DATA.var(0)] * 2)
    assert sorted(reader.reads) == [10, 10, 30, 30]


def test_variables_are_sent_once(x):
    w = graph.Variable(value=np.ones((3, 50_000)))
    loss = graph.ReduceMean(graph.Tanh((x - graph.BatchMean(x)) @ w))
    tasks = dict(run(graph.Grad(loss, w), {x: da.from_array(DATA, 5)}).dask)
    assert w.value.nbytes < len(pickle.dumps(tasks)) < 1.2 * w.value.nbytes
    stage = next(value for value in tasks.values() if isinstance(value, Portable))
    assert pickle.loads(pickle.dumps(stage)) is pickle.loads(pickle.dumps(stage))


def test_a_cluster_survives_the_loss_of_a_worker(x, tmp_path):
    distributed = pytest.importorskip("distributed")
    marker = tmp_path / "ended"

    def load(block, block_id=None):
        """The first worker to reach this block ends, with the results that it holds."""
        if block_id[0] == 11 and not marker.exists():
            marker.touch()
            assert os.getpid() != tester
            os.kill(os.getpid(), signal.SIGKILL)
        return block

    tester = os.getpid()
    w = graph.Variable(value=[1.0, 2.0, 3.0])
    each = (x - graph.BatchMean(x)) @ w
    feed = da.from_array(DATA, (2, 3)).map_blocks(load, meta=DATA[:0])
    lazy = run((each, graph.Grad(graph.ReduceMean(each**2), w)), {x: feed})
    with (
        dask.config.set({"distributed.comm.timeouts.connect": "8s"}),  # To give up on the lost one.
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            local_directory=tmp_path,
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0", "dashboard": False},
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        results = dask.compute(*lazy)
        rows = da.from_array(DATA, (10, 3))
        for feed in (
            (rows + 1).persist(),
            rows.map_blocks(np.add, client.scatter(DATA[0]), dtype=float),
            rows.rechunk((40, 1)).rechunk((10, 3), method="p2p"),
        ):
            variance = run(graph.BatchVariance(x), {x: feed}, backend="numpy")
            assert_allclose(variance.compute(), DATA.var(0))
    centred = DATA - DATA.mean(0)
    assert_all_close(results, (centred @ w.value, 2 * centred.T @ centred @ w.value / 40))
    assert marker.exists()
