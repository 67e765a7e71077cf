"""`run_chunks` and `batches`."""

import sqlite3

import h5py
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from graphc import graph
from tests.runtime.cases import Restarting, assert_all_close, random_graph, random_lengths, split

DATA = np.random.default_rng(0).standard_normal((10, 3))


@pytest.fixture
def x():
    return graph.Placeholder((3,), batched=True, name="x")


@pytest.fixture
def chunks(x):
    return split({x: DATA}, [0, 4, 1, 0, 5])


def test_random_graphs_on_streams_of_unknown_length(backend, effort):
    for seed in range(100, 100 + 5 * effort):
        rng = np.random.default_rng(seed)
        fetches, feeds = random_graph(rng)
        stream = Restarting(split(feeds, random_lengths(rng, len(next(iter(feeds.values()))))))
        whole = graph.run(fetches, feeds, seed=seed, backend="numpy")
        assert_all_close(graph.run_chunks(fetches, stream, seed=seed), whole)


def test_the_gradient_of_a_mean_takes_one_pass_over_a_generator(backend, x, chunks):
    w = graph.Variable(value=[1.0, -2.0, 3.0])
    each = graph.ReLU(x @ w) ** 2
    loss = graph.ReduceMean(each) + w @ w
    results = graph.run_chunks((each, loss, graph.Grad(loss, w)), iter(chunks))
    active = np.maximum(DATA @ w.value, 0)
    slope = 2 * active @ DATA / 10 + 2 * w.value
    assert_all_close(results, (active**2, np.mean(active**2) + 14, slope))


def test_a_generator_cannot_serve_two_passes(backend, x, chunks):
    stream = iter(chunks)
    with pytest.raises(graph.FeedError, match=r"2 times.*read only once: pass a list"):
        graph.run_chunks(x - graph.BatchMean(x), stream)
    assert len(list(stream)) == len(chunks) - 1

    total = graph.BatchSum(graph.Sin(x / graph.BatchSize(x)))
    with pytest.raises(graph.FeedError, match=r"number of examples first.*that number as n"):
        graph.run_chunks(total, iter(chunks))
    assert_allclose(graph.run_chunks(total, iter(chunks), n=10), np.sin(DATA / 10).sum(0))
    stream = Restarting(chunks)
    assert_allclose(graph.run_chunks(total, stream), np.sin(DATA / 10).sum(0))
    assert stream.started == 2


def test_a_stream_must_keep_its_length(backend, x, chunks):
    y = x - graph.BatchMean(x)
    for stream in (Restarting(chunks, chunks[:3]), Restarting(chunks[:3], chunks)):
        with pytest.raises(graph.FeedError, match="earlier pass"):
            graph.run_chunks(y, stream)
    with pytest.raises(graph.FeedError, match=r"at least 10 examples.*has 7"):
        graph.run_chunks(x, iter(chunks), out={x: np.empty((7, 3))})


@pytest.mark.parametrize("wrap", [list, iter])
def test_a_bad_chunk_is_named(backend, x, chunks, wrap):
    v = graph.Variable((3,), 0.0)
    updates = {v: graph.BatchSum(x)}
    for bad, message in [
        ({x: DATA[:, :2]}, r"x \(3,\) needs a feed of shape \(n, 3\), but got \(10, 2\)"),
        ({x: DATA * 1j}, "complex"),
        ({}, "in chunk 0, but not here"),
        (DATA, "must be a dict"),
    ]:
        with pytest.raises(graph.GraphError, match=f"In chunk 5: .*{message}"):
            graph.run_chunks([], wrap([*chunks, bad]), updates=updates)
    assert not v.value.any()


def test_feeds_beside_the_chunks(backend, x, chunks):
    scale, weight = graph.Placeholder(name="scale"), graph.Placeholder((), batched=True, default=1)
    y = x * scale * weight
    assert_allclose(graph.run_chunks(y, iter(chunks), {scale: 2}), DATA * 2)
    both = {scale: 2, weight: DATA[:, 0]}
    assert_allclose(graph.run_chunks(y, iter(chunks), both), DATA * 2 * DATA[:, :1])
    assert_allclose(graph.run_chunks(y, graph.batches({x: DATA, scale: 2}, 4)), DATA * 2)
    with pytest.raises(graph.FeedError, match=r"In chunk 1: scale .* cannot differ"):
        graph.run_chunks(y, [{x: DATA, scale: k} for k in (1, 2)])
    with pytest.raises(graph.FeedError, match="both in feeds and in the chunks"):
        graph.run_chunks(y, chunks, {x: DATA, scale: 2})
    with pytest.raises(graph.FeedError, match="iterable of feed dicts"):
        graph.run_chunks(y, {x: DATA})
    with pytest.raises(graph.FeedError, match="no batched Placeholder"):
        graph.run_chunks(y, [{}, {x: DATA}], {scale: 2})


def test_no_examples_are_an_empty_batch(backend, x):
    w = graph.Variable((3,), 1.0)
    mean = graph.ReduceMean(x @ w)
    for stream in ([], [{x: DATA[:0]}] * 2):
        each, value, slope = graph.run_chunks((x, mean, graph.Grad(mean, w)), iter(stream))
        assert each.shape == (0, 3) and np.isnan(value) and not slope.any()
        with pytest.raises(graph.BatchError, match="at least one example"):
            graph.run_chunks(graph.BatchMax(x), iter(stream))


def test_a_reader_keeps_its_thread_and_may_reuse_its_buffer(backend, x):
    database = sqlite3.connect(":memory:")
    buffer = np.empty((1000, 3))

    def read():
        for k in range(20):
            buffer[:] = database.execute("select ?", [k]).fetchone()[0]
            yield {"x": buffer}

    assert graph.run_chunks(graph.ReduceSum(x), read()) == 3000 * sum(range(20))
    database.close()


def test_minibatches(x):
    scale = graph.Placeholder((10,))
    feeds = {x: DATA, "label": list(range(10)), scale: DATA[:, 0], "rate": 0.5}
    parts = graph.batches(feeds, 4)
    assert len(parts) == 3 and len(graph.batches(feeds, 4, drop_last=True)) == 2
    assert [part["label"].tolist() for part in parts] == [[0, 1, 2, 3], [4, 5, 6, 7], [8, 9]]
    assert all(part[scale] is feeds[scale] and part["rate"] == 0.5 for part in parts)


def test_shuffling_keeps_examples_together_on_disk_too(x, tmp_path):
    file = h5py.File(tmp_path / "rows.h5", "w")
    file["x"] = DATA

    def order(**options):
        parts = list(graph.batches({x: file["x"], "i": np.arange(10)}, 4, shuffle=True, **options))
        for part in parts:
            assert_array_equal(part[x], DATA[part["i"]])
        return np.concatenate([part["i"] for part in parts]).tolist()

    assert order(seed=1) == order(seed=1) != sorted(order(seed=1)) == list(range(10))
    graph.seed(0)
    epochs = [order(), order()]
    graph.seed(0)
    assert epochs[0] == order() != epochs[1]


def test_bad_minibatches_are_refused_at_once(x):
    for feeds, size, message in [
        ({x: DATA, "t": DATA[:9]}, 2, r"x \(3,\) has 10, 't' has 9"),
        ({x: DATA, graph.Placeholder((3,), "b"): DATA}, 2, "cuts one batch"),
        ({x: DATA}, 0, "whole number"),
        ({"rate": 1}, 2, "nothing to cut"),
        (DATA, 2, "feed dict"),
    ]:
        with pytest.raises(graph.FeedError, match=message):
            graph.batches(feeds, size)
