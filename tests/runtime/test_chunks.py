"""`batch_size`, `out`, `progress` and lazy feeds."""

import threading
import tracemalloc
import types

import h5py
import numpy as np
import pandas as pd
import pytest
import zarr
from numpy.testing import assert_allclose, assert_array_equal

from graphc import graph
from graphc.runtime.chunks import lengths, totals
from tests.runtime.cases import Reader, assert_all_close, random_graph, random_lengths, split

pytestmark = pytest.mark.usefixtures("backend")
DATA = np.random.default_rng(0).standard_normal((10, 3))


@pytest.fixture
def x():
    return graph.Placeholder((3,), batched=True, name="x")


def test_random_graphs_cut_at_random_give_the_whole_batchs_result(effort):
    for seed in range(8 * effort):
        rng = np.random.default_rng(seed)
        fetches, feeds = random_graph(rng)
        n = len(next(iter(feeds.values())))
        whole = graph.run(fetches, feeds, seed=seed, backend="numpy")
        for size in (1, rng.integers(1, n)):
            assert_all_close(graph.run(fetches, feeds, seed=seed, batch_size=size), whole)
        chunks = split(feeds, random_lengths(rng, n))
        assert_all_close(graph.run_chunks(fetches, chunks, seed=seed), whole)


def test_statistics_match_numpy_and_take_the_passes_that_they_need(x):
    mean, variance = graph.BatchMean(x), graph.BatchVariance(x)
    feed = Reader(DATA)
    results = graph.run((mean, graph.BatchMax(x), (x - mean) / variance), {x: feed}, batch_size=4)
    assert_all_close(results, (DATA.mean(0), DATA.max(0), (DATA - DATA.mean(0)) / DATA.var(0)))
    assert feed.reads == [4, 4, 2] * 3


def test_a_training_step_is_one_pass(x):
    w = graph.Variable(value=[1.0, 2.0, 3.0])
    loss = graph.ReduceMean((x @ w) ** 2)
    feed, before = Reader(DATA), w.value.copy()
    old = graph.run(w, {x: feed}, updates={w: w - graph.Grad(loss, w)}, batch_size=3)
    assert_all_close((old, w.value), (before, before - 2 * DATA.T @ DATA @ before / 10))
    assert feed.reads == [3, 3, 3, 1]


def test_named_batches_are_cut_each_by_itself(x):
    b = graph.Placeholder((3,), batched="b")
    y = b * graph.BatchMean(x) + graph.BatchIndex(b)
    result = graph.run(y, {x: DATA, b: DATA[:7]}, batch_size=3)
    assert_allclose(result, DATA[:7] * DATA.mean(0) + np.arange(7)[:, None])


def test_a_batch_as_an_axis(x):
    whole = graph.BatchToAxis(x * 2, 10)
    y = graph.AxisToBatch(whole @ whole.T) + x[0]
    assert_allclose(graph.run(y, {x: DATA}, batch_size=3), 4 * DATA @ DATA.T + DATA[:, :1])


def test_an_index_that_nothing_reads_is_still_checked(x):
    i = graph.Placeholder((), batched=True, dtype="int64")
    with pytest.raises(graph.BoundsError):
        graph.run(
            graph.ZerosLike(x[i]) + x[i][None][:0].sum(), {x: DATA, i: range(10)}, batch_size=2
        )


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_sums_of_many_parts_stay_accurate(dtype):
    total, part = totals.Total("sum"), np.array([0.1, np.inf], dtype)
    for _ in range(4096):
        total.add(part)
    assert_array_equal(total.result(), part * 4096, strict=True)


def stores(folder):
    """Ways to make an array on disk."""
    file = h5py.File(folder / "data.h5", "w")
    return [
        lambda name: np.lib.format.open_memmap(folder / name, "w+", float, DATA.shape),
        lambda name: file.create_dataset(name, DATA.shape, float, chunks=(4, 3)),
        lambda name: zarr.open(folder / f"{name}.z", mode="w", shape=DATA.shape, dtype=float),
    ]


def test_feeds_and_outputs_on_disk(x, tmp_path):
    y = x - graph.BatchMean(x)
    for make in stores(tmp_path):
        source, target = make("source"), make("target")
        source[:] = DATA
        for size in (None, 3):
            target[:] = 0
            assert graph.run(y, {x: source}, out={y: target}, batch_size=size) is target
            assert_allclose(target[:], DATA - DATA.mean(0))
        assert_allclose(graph.run(y, {x: source}), DATA - DATA.mean(0))


def test_a_group_of_arrays_on_disk_is_a_feed_dict(x, tmp_path):
    program = graph.compile(-x)
    for group in (h5py.File(tmp_path / "rows.h5", "w"), zarr.open_group(tmp_path / "rows.z")):
        group["x"] = DATA
        parts = [program(part) for part in graph.batches(group, 4)]
        assert_array_equal([program(group), np.concatenate(parts)], [-DATA] * 2)
    assert_array_equal(program(pd.DataFrame(DATA)), -DATA)


def test_a_table_is_cut_by_position():
    s = graph.Placeholder((), batched=True)
    series = pd.Series(DATA[:, 0], index=np.arange(10.0)[::-1])
    assert_array_equal(graph.run(-s, {s: series}, batch_size=3), -DATA[:, 0])


def test_equal_fetches_get_arrays_of_their_own(x):
    a, b, c = x + 1, x + 1, x + 1
    first, second = np.empty((10, 3)), np.empty((10, 3), np.float32)
    results = graph.run((a, b, c, c, x), {x: DATA}, out={a: first, b: second}, batch_size=4)
    assert_allclose(results[:4], [DATA + 1] * 4, rtol=1e-6)
    assert len({result.ctypes.data for result in (*results, DATA)}) == 6


def test_a_narrow_out_array_rounds_no_other_result(x):
    start = x / 3
    mixed, _ = graph.Scan(lambda h, _: (h - graph.BatchMean(h), None), start, length=1)
    out = {x: np.empty((10, 3), np.float16), start: np.empty((10, 3), np.float16)}
    results = graph.run([x - graph.BatchMean(x), mixed, *out], {x: DATA}, out=out, batch_size=4)
    assert_all_close(results[:2], [DATA - DATA.mean(0), (DATA - DATA.mean(0)) / 3])
    assert_array_equal(results[2:], np.float16([DATA, DATA / 3]))


def test_a_bad_out_array_is_refused_before_any_work(x, tmp_path):
    y, total = graph.Negative(x, name="y"), graph.BatchSum(x)
    frozen = np.empty((10, 3))
    frozen.flags.writeable = False
    with h5py.File(tmp_path / "closed.h5", "w") as file:
        file["y"] = DATA
    zarr.save(tmp_path / "closed.z", DATA)
    feed = Reader(DATA)
    for out, message in [
        ({y: np.empty((9, 3))}, r"y \(3,\) needs the shape \(10, 3\), but has \(9, 3\)"),
        ({y: np.empty((10, 3), int)}, "cannot hold float64"),
        ({y: np.empty((10, 3), "U40")}, "types for numbers"),
        ({y: frozen}, r"y \(3,\) is read-only"),
        ({y: h5py.File(tmp_path / "closed.h5")["y"]}, "read-only"),
        ({y: zarr.open(tmp_path / "closed.z", mode="r")}, "read-only"),
        ({y: []}, "must have a shape"),
        ({total: np.empty(3)}, "not batched"),
        ({x: np.empty((10, 3))}, "not one of the fetched"),
        (np.empty((10, 3)), "must be a dict"),
    ]:
        with pytest.raises(graph.GraphError, match=message):
            graph.run((y, total), {x: feed}, out=out)
    assert not feed.reads


def test_an_out_array_may_not_overlap_a_feed(x, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    y, memory = -x, np.ones((20, 3))
    memory.tofile(tmp_path / "rows")
    first, second = (np.memmap(tmp_path / "rows", float, shape=(20, 3)) for _ in range(2))
    file = h5py.File(tmp_path / "rows.h5", "w")
    file["rows"] = DATA
    zarr.save(tmp_path / "rows.z", DATA)
    for feed, target in [
        (memory[:10], memory[9:19]),
        (first[:10], second[9:19]),
        (file["rows"], file["rows"]),
        (zarr.open(tmp_path / "rows.z"), zarr.open("rows.z")),
        (memory[18:8:-1], memory[:10]),
        (pd.DataFrame(memory[:10], copy=False), memory[:10]),
    ]:
        with pytest.raises(graph.FeedError, match="overlaps the feed of x"):
            graph.run(y, {x: feed}, out={y: target})
    for feed, target in [
        (memory[::2], memory[1::2]),
        (first[:10], second[10:]),
        (first[:10].copy(), second[10:]),
        (first[:10:2], first[1:10:2]),
    ]:
        assert (graph.run(y, {x: feed}, out={y: target}) == -1).all()


def test_an_out_array_may_overlap_neither_another_nor_a_variable(x):
    v, memory = graph.Variable((10, 3), 1.0, name="v"), np.empty((19, 3))
    y, z = graph.Negative(x * v[0], name="y"), graph.Exp(x, name="z")
    with pytest.raises(graph.FeedError, match=r"for z .* overlaps the out array for y"):
        graph.run((y, z), {x: DATA}, out={y: memory[:10], z: memory[9:]})
    with pytest.raises(graph.FeedError, match=r"for y .* overlaps the Variable v"):
        graph.run(y, {x: DATA}, out={y: v.value})


@pytest.mark.parametrize("size", [0, -1, 2.5, True])
def test_batch_size_is_a_positive_whole_number(x, size):
    with pytest.raises(graph.FeedError, match="batch_size must be"):
        graph.run(x, {x: DATA}, batch_size=size)


def test_a_reader_that_fails_midway_changes_no_variable(x):
    def fail(start):
        if start == 6:
            raise OSError("the disk has gone")

    v = graph.Variable((3,), 0.0)
    with pytest.raises(OSError, match="disk has gone"):
        graph.run([], {x: Reader(DATA, fail)}, updates={v: graph.BatchSum(x)}, batch_size=3)
    short = Reader(DATA[:7])
    short.shape = DATA.shape
    with pytest.raises(graph.FeedError, match=r"examples 6 to 9.*x \(3,\).*gave \(1, 3\)"):
        graph.run([], {x: short}, updates={v: graph.BatchSum(x)}, batch_size=3)
    assert not v.value.any()


def test_check_finite_counts_examples_from_the_start_of_the_batch(x):
    rows = np.ones((10, 3))
    rows[7, 1] = -1
    with pytest.raises(graph.NonFiniteError, match="example 7"):
        graph.run(graph.BatchSum(graph.Log(x)), {x: rows}, batch_size=3, check_finite=True)


def test_check_finite_sees_a_sum_that_overflows_between_chunks(x):
    v, total = graph.Variable((3,), 0.0), graph.BatchSum(x, name="total")
    options = {"updates": {v: total}, "batch_size": 1, "check_finite": True}
    with pytest.raises(graph.NonFiniteError, match=r"total .* overflowed"):
        graph.run([], {x: np.full((2, 3), 1e308)}, **options)
    assert not v.value.any()
    masked = graph.BatchSum(graph.Where(x > 0, x, -np.inf))
    assert (graph.run(masked, {x: -np.ones((2, 3))}, **options) == -np.inf).all()


def test_the_next_chunk_is_read_while_this_one_is_computed(x):
    meeting = threading.Barrier(2, timeout=20)

    class Meet(graph.CustomOp):
        vectorized = True

        def infer(self, x):
            return [(x.shape, x.dtype)]

        def evaluate(self, xp, rows):
            if len(rows) == 6:
                meeting.wait()
            return rows

    feed = Reader(DATA, lambda start: start == 6 and meeting.wait())
    assert_array_equal(graph.run(Meet()(x), {x: feed}, batch_size=6), DATA)


def test_a_large_lazy_feed_is_cut_unasked_into_whole_blocks(x):
    feed = Reader(np.broadcast_to(1.0, (2_000_000, 3)))
    feed.chunks = (1000, 3)
    assert graph.run(graph.ReduceSum(x), {x: feed}) == 6e6
    assert max(feed.reads) * 24 <= lengths.CHUNK_BYTES
    assert all(count % 1000 == 0 for count in feed.reads)


def test_a_file_that_is_stored_by_columns_is_not_read_whole(x, monkeypatch):
    monkeypatch.setattr(lengths, "_MOST_BLOCK_BYTES", 96)
    feed = Reader(DATA)
    feed.chunks = (10, 1)
    assert_allclose(graph.run(graph.BatchSum(x), {x: feed}, out={}), DATA.sum(0))
    assert feed.reads == [4, 4, 2]


def test_working_memory_is_level_with_a_batch_statistic():
    x = graph.Placeholder((), batched=True)
    wide = graph.Tanh(x * np.linspace(0, 1, 16))
    program = graph.compile(graph.BatchMax((wide - graph.BatchMean(wide)).sum()), [x])
    assert program(np.ones(4)) == 0
    peaks = []
    for n in (400_000, 1_200_000):
        rows = np.ones(n)
        tracemalloc.start()
        assert abs(program(rows)) < 1e-9
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.1 * peaks[0] + 1e6


def test_a_recurrent_gradient_is_taken_chunk_by_chunk(x):
    seen = []

    class Note(graph.CustomOp):
        vectorized = True

        def infer(self, x):
            return [(x.shape, x.dtype)]

        def evaluate(self, xp, rows):
            seen.append(len(rows))
            return rows

    w, bias = graph.Variable(value=np.eye(3) / 2), graph.Variable((3,), 0.1)
    last, _ = graph.Scan(lambda h, _: (graph.Tanh(h @ w + bias), None), Note()(x), length=3)
    fetches, chunks = graph.Grad(graph.ReduceMean(last), [w, bias]), split({x: DATA}, [4, 4, 2])
    results = graph.run_chunks(fetches, iter(chunks))
    assert seen == [4, 4, 2]
    assert_all_close(results, graph.run(fetches, {x: DATA}, backend="numpy"))


def test_progress_shows_only_when_asked_or_on_a_terminal(x, capsys):
    y = x - graph.BatchMean(x)
    graph.run(y, {x: DATA}, batch_size=3)
    assert capsys.readouterr().err == ""
    graph.run(y, {x: DATA}, batch_size=3, progress=True)
    assert "pass 2 of 2: 100%" in capsys.readouterr().err


def test_an_error_stream_need_not_know_what_a_terminal_is(x, monkeypatch):
    monkeypatch.setattr("sys.stderr", types.SimpleNamespace(write=len))
    assert_array_equal(graph.run(-x, {x: DATA}, batch_size=3), -DATA)
