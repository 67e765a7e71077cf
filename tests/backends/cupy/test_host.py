"""What the host does around the kernels: arrays, Variables, streams and errors."""

import itertools
import pickle
import re
import sys
import threading

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from graphc import gradcheck, graph
from graphc.backends import choice
from graphc.backends.cupy import loops
from tests import test_docs

DATA = np.arange(24.0).reshape(8, 3)


def counter(repeats=0):
    """A program of several kernels, that adds the chosen column's sum to a Variable."""
    x, i = graph.Placeholder((3,), True, name="x"), graph.Placeholder((), True, "int64", name="i")
    v = graph.Variable((2,), 0.0, name="v")
    each = x[i]
    for _ in range(repeats):  # Each batch statistic takes kernels of its own.
        each = graph.Minimum(each, graph.BatchMax(each))
    total = graph.BatchSum(each)
    return graph.compile([total, x - graph.BatchMax(x)], [x, i], updates={v: v + total}), v


def zeros(xp):
    return xp.asarray(np.zeros(8, np.int64))


def test_results_are_on_the_device_if_any_feed_is(cupy):
    program, _ = counter()
    for x, i, kind in [(np, np, np), (cupy, np, cupy), (np, cupy, cupy), (cupy, cupy, cupy)]:
        total, centred = program(x.asarray(DATA), zeros(i))
        assert type(centred) is kind.ndarray
        assert type(total) is (np.float64 if kind is np else cupy.ndarray)
        assert float(total) == DATA[:, 0].sum()
        assert_array_equal(cupy.asnumpy(centred), DATA - DATA[-1])


def test_a_cupy_feed_chooses_the_back_end(cupy, monkeypatch):
    monkeypatch.setenv("GRAPHC_BACKEND", "numpy")
    x = graph.Placeholder((3,), True, name="x")
    y = x + 1
    for _ in range(2):
        assert_array_equal(graph.run(y, {x: cupy.asarray(DATA)}).get(), DATA + 1)
        assert type(graph.run(y, {x: DATA})) is np.ndarray
    with pytest.raises(graph.BackendError, match=r"x \(3,\) was fed a CuPy array"):
        graph.run(y, {x: cupy.asarray(DATA)}, backend="numpy")


def test_feeds_of_any_layout_are_read_and_never_written(cupy, as_if_large):
    x = graph.Placeholder((4,), True, "float32")
    program, host = graph.compile([x, x * 2], [x]), np.arange(25, dtype="float32")
    for view in (
        lambda a: a[:24].reshape(6, 4),
        lambda a: a[1:].reshape(6, 4),  # Not on the boundary of a Pack.
        lambda a: a[:24].reshape(4, 6).T,
        lambda a: a[:24].reshape(6, 4)[::-1].astype("int16"),
        lambda a: a[:0].reshape(0, 4),
    ):
        feed = view(cupy.asarray(host))
        same, twice = program(feed)
        same += 1
        assert_array_equal([feed.get(), same.get() - 1, twice.get() / 2], [view(host)] * 3)
    with pytest.raises(graph.FeedError, match=r"\(n, 4\).*\(4,\)"):
        program(cupy.asarray(host[:4]))


def test_repeated_runs_follow_their_arrays(cupy):
    program, v = counter(repeats=12)
    feeds, i, kept = [cupy.asarray(DATA + k) for k in range(12)], zeros(cupy), []
    for k in [0] * 4 + [*range(12)] * 2:
        kept.append((k, program(feeds[k], i)[0]))
    totals = [DATA[:, 0].sum() + 8 * k for k, _ in kept]
    assert [float(result) for _, result in kept] == totals
    assert_array_equal(v.value, sum(totals))


def test_a_repeated_run_is_replayed_and_moves_no_variable(emulated):
    program, v = counter()
    for _ in range(3):
        program(DATA, zeros(np))
    emulated.gpu.calls.clear()
    program(DATA, zeros(np))
    assert emulated.gpu.calls["graph"] and not emulated.gpu.calls["upload"]
    assert type(v.cell[0]) is emulated.ndarray


def test_a_variables_value_reads_and_writes_between_runs(cupy):
    v = graph.Variable((2,), 1.0)
    double = graph.compile(v, [], updates={v: v * 2})
    double()
    v.value[0] = 5
    assert_array_equal(double(), [5, 2])
    v.value = cupy.asarray(np.array([1.0, 3.0]))
    assert_array_equal(double(), [1, 3])
    assert_array_equal(graph.run(v + 1, backend="numpy"), [3, 7])


def test_a_variable_on_the_device_is_pickled_as_a_host_array(cupy):
    v = graph.Variable((2,), 1.0)
    graph.run([], updates={v: v * 2})
    pickled = pickle.dumps(v, protocol=2)
    assert b"\nndarray\n" in pickled and b"ccupy" not in pickled  # It imports only NumPy's.
    assert_array_equal(pickle.loads(pickled).value, 2)


@pytest.mark.parametrize("part", [slice(None), slice(1, None)])
def test_an_array_that_the_user_holds_stays_live(cupy, part):
    v = graph.Variable((2,), 1.0)
    double = graph.compile(v, [], updates={v: v * 2})
    held = v.value if part == slice(None) else v.value[part]
    double()
    assert held[-1] == 2
    held[-1] = 7
    assert_array_equal(double(), [2, 7])
    del held
    double()
    assert type(v.cell[0]) is cupy.ndarray
    assert_array_equal(v.value, [8, 28])


def test_a_bad_index_is_an_error_and_changes_nothing(cupy):
    program, v = counter()
    x, i = cupy.asarray(DATA), zeros(cupy)
    for _ in range(4):
        program(x, i)
    i[5] = 3
    with pytest.raises(graph.BoundsError, match="3"):
        program(x, i)
    i[5] = -3
    program(x, i)
    assert_array_equal(v.value, 5 * DATA[:, 0].sum())


def test_batch_size_streams_host_data(cupy):
    x, v = graph.Placeholder((3,), True), graph.Variable((3,), 1.0)
    centred = x * v - graph.BatchMean(x)
    graph.run(centred, {x: DATA})
    result = graph.run(centred, {x: DATA}, updates={v: graph.BatchMax(x)}, batch_size=3)
    assert type(result) is np.ndarray
    assert_allclose(result, DATA - DATA.mean(0))
    assert_array_equal(v.value, DATA[-1])
    assert type(graph.run(centred, {x: cupy.asarray(DATA)}, batch_size=3)) is cupy.ndarray


@pytest.mark.parametrize("options", [{"batch_size": 3}, {"check_finite": True}])
def test_variables_stay_on_the_device_when_updates_come_last(emulated, options):
    x, v = graph.Placeholder((3,), True), graph.Variable((3,), 1.0)
    step = graph.compile([], [x], updates={v: v + graph.BatchSum(x * v)})
    step(DATA, **options)
    assert type(v.cell[0]) is emulated.ndarray
    held = v.value
    step(DATA, **options)
    assert_array_equal(held, (1 + DATA.sum(0)) ** 2)


def test_a_custom_op_gets_cupy_and_cannot_spoil_a_feed(cupy):
    class Successor(graph.CustomOp):
        vectorized = True

        def infer(self, x):
            return [(x.shape, x.dtype)]

        def evaluate(self, xp, x):
            assert xp is cupy and type(x) is cupy.ndarray
            x += 1
            return x

    x, feed = graph.Placeholder((3,), True), cupy.asarray(DATA)
    assert_array_equal(graph.run(Successor()(x * 2) * 3, {x: feed}).get(), (DATA * 2 + 1) * 3)
    assert_array_equal([graph.run(Successor()(x), {x: feed}).get() - 1, feed.get()], [DATA] * 2)


def test_gradcheck_takes_cupy_arrays(cupy):
    x, feed = graph.Placeholder((3,), True), cupy.asarray(DATA / 10)
    gradcheck.check_grad(x * x, x, {x: feed})
    (slope,) = gradcheck.numerical_grad(lambda: (feed * feed,), [feed], [1.0])
    gradcheck.assert_allclose(slope, feed * 2)


def test_a_scan_never_waits_for_the_device(emulated, monkeypatch):
    monkeypatch.setattr(loops, "MOST_POINTS", 0)
    x = graph.Placeholder((50,))
    total = graph.Scan(lambda total, each: (total * 2 + each, None), 0.0, x)[0]
    result = graph.run(total, {x: emulated.asarray(np.ones(50))})
    assert emulated.gpu.calls["kernel"] >= 50 and not emulated.gpu.calls["synchronize"]
    assert float(result) == 2**50 - 1


def test_a_scan_that_sorts_and_indexes_waits_only_at_its_end(emulated):
    i = graph.Placeholder((50,), dtype="int64")
    last = graph.Scan(lambda x, k: (graph.Sort(-x[(x + k) % 2]), None), np.arange(2), i)[0]
    graph.run(last, {i: emulated.asarray(np.ones(50, np.int64))})
    assert emulated.gpu.calls["synchronize"] == 1


def test_a_bad_index_is_reported_past_a_sort_and_before_a_custom_op(cupy):
    class Unreached(graph.CustomOp):
        def infer(self, x):
            return [(x.shape, x.dtype)]

        def evaluate(self, xp, x):
            pytest.fail("It was given values from after a bad index")

    x, i = graph.Placeholder((3,)), graph.Placeholder((2,), dtype="int64")
    for y in (graph.Sort(x[i]), Unreached()(graph.Sort(x[i]))):
        with pytest.raises(graph.BoundsError, match="7"):
            graph.run(y, {x: DATA[0], i: [0, 7]})


def test_work_goes_on_the_current_stream(cupy):
    program, v = counter()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        for _ in range(4):
            program(DATA, zeros(np))
        assert_array_equal(v.value, 4 * DATA[:, 0].sum())
    assert not hasattr(cupy, "gpu") or cupy.gpu.streams == {stream.ptr}


@pytest.mark.parametrize("reader", ["value", "run", "chunks", "same stream"])
def test_an_update_on_one_stream_is_seen_from_another(cupy, reader):
    x, v = graph.Placeholder((3,), True), graph.Variable((3,), 0.0)
    step, total = graph.compile([], [x], updates={v: v + graph.BatchSum(x)}), graph.BatchSum(x) + v
    feed, stream = cupy.asarray(DATA, blocking=True), cupy.cuda.Stream(non_blocking=True)
    with stream:
        step(feed)
    if reader == "value":
        seen = v.value + DATA.sum(0)
    elif reader == "same stream":
        with stream:
            seen = graph.run(total, {x: feed}).get()
    else:
        seen = graph.run(total, {x: feed}, batch_size=3 if reader == "chunks" else None).get()
    assert_array_equal(seen, 2 * DATA.sum(0))
    if hasattr(cupy, "gpu"):  # The stand-in does all work at once, but notes what is waited for.
        assert (stream.ptr in cupy.gpu.awaited) == (reader != "same stream")


def test_many_threads_share_a_program(cupy):
    program, v = counter()
    totals = []

    def work(k):
        totals.extend(program(DATA + k, zeros(np))[0] - 8 * k for _ in range(10))

    threads = [threading.Thread(target=work, args=(k,)) for k in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert totals == [DATA[:, 0].sum()] * 40
    assert_array_equal(v.value, 40 * DATA[:, 0].sum() + 80 * 6)


def test_reading_a_value_from_another_thread_loses_no_update(cupy):
    v = graph.Variable((1000,), 0.0)
    step, stop = graph.compile([], [], updates={v: v + 1}), threading.Event()

    def watch():
        while not stop.wait(1e-4):
            v.value.sum()

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        for _ in range(300):
            step()
    finally:
        stop.set()
        watcher.join()
    assert_array_equal(v.value, 300)


def test_large_weights_do_not_shorten_the_tiles(emulated):
    x, w = graph.Placeholder((4096,), True, "float32"), graph.Placeholder((4096, 4096), dtype="f4")
    explanation = graph.compile(graph.Tanh(x @ w) @ w).explain()
    assert int(re.search(r"tiles of up to (\d+)", explanation)[1]) > 100_000


def test_variables_follow_the_current_device_and_feeds_must(emulated):
    program, v = counter()
    first, narrow = emulated.asarray(DATA), emulated.asarray(DATA, "float32")
    program(first, zeros(emulated))
    with emulated.cuda.Device(1):
        for feed, size in itertools.product([first, narrow, first[::-1]], [None, 3]):
            with pytest.raises(graph.FeedError, match=r"(?=.*x \(3,\) on GPU 0).*i \(\) on GPU 1"):
                program(feed, zeros(emulated), batch_size=size)
        program(emulated.asarray(DATA), zeros(emulated))
    assert_array_equal(v.value, 2 * DATA[:, 0].sum())


def test_running_out_of_memory_points_to_batch_size_and_changes_nothing(cupy):
    x, v = graph.Placeholder((), True), graph.Variable((), 1.0)
    wide = graph.BroadcastTo(x, (10**10,))
    with pytest.raises(graph.BackendError, match=r"out of memory.*batch_size="):
        graph.run(wide, {x: cupy.asarray(np.ones(1000))}, updates={v: v + 1})
    assert v.value == 1


def test_running_out_of_memory_outside_the_kernels_is_the_same_error(emulated):
    x, v = graph.Placeholder((3,), True), graph.Variable((3,), 1.0)
    feed, emulated.gpu.largest_allocation = emulated.asarray(np.ones((1000, 3), "float32")), 5000
    for size in (None, 100):  # The converted feed does not fit, and then the whole result.
        with pytest.raises(graph.BackendError, match=r"out of memory.*batch_size=.*out="):
            graph.run(x * 2, {x: feed}, updates={v: graph.BatchSum(x)}, batch_size=size)
    assert_array_equal(v.value, 1)


@pytest.mark.parametrize("library", ["cuBLAS", "NVRTC"])
def test_a_missing_library_is_named(emulated, by_cublas, library):
    def missing():
        raise ImportError("No such file")

    if library == "cuBLAS":
        emulated.cuda.get_cublas_handle = missing
    else:
        emulated.cuda.nvrtc.getVersion = missing
    x, v = graph.Placeholder((3,), True), graph.Variable(value=DATA.T)
    with pytest.raises(graph.BackendError, match=rf"needs {library}: install"):
        graph.run(x @ v, {x: DATA}, updates={v: v + 1})
    assert_array_equal(v.value, DATA.T)


@pytest.mark.parametrize(
    ("driver", "words"),
    [(0, "no NVIDIA driver: install"), (12040, "install cupy-cuda12x"), (13000, "finds no GPU")],
)
def test_without_a_gpu_it_compiles_but_says_why_it_cannot_run(emulated, driver, words):
    emulated.gpu.driver, emulated.gpu.fault = driver, "cudaErrorNoDevice"
    emulated.cuda.runtime.getDevice = emulated.cuda.runtime.getDeviceCount
    program, v = counter()
    assert "__global__" in program.source() and "sweep over" in program.explain()
    assert "cupy" not in graph.backends()
    for options in ({}, {"batch_size": 3}, {"check_finite": True}):
        with pytest.raises(graph.BackendError, match=words):
            program(DATA, zeros(np), **options)
    assert_array_equal(v.value, 0)


def test_the_real_cupy_without_a_gpu_is_an_error():
    if pytest.importorskip("cupy").is_available():
        pytest.skip("there is a GPU")
    with pytest.raises(graph.BackendError, match="driver"):
        graph.run(graph.Constant(1.0) + 1, backend="cupy")


def test_without_cupy_the_package_is_named(emulated, monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    choice._obstacle.cache_clear()
    assert "cupy" not in graph.backends()
    with pytest.raises(graph.BackendError, match=r"package cupy.*cupy-cuda13x"):
        counter()


def test_a_profile_times_each_kernel_and_changes_no_variable(cupy):
    program, v = counter()
    lines = program.profile(cupy.asarray(DATA), zeros(cupy)).splitlines()
    assert any("BatchMax" in line and "test_host.py" in line and "%" in line for line in lines)
    assert_array_equal(v.value, 0)


def test_the_manuals_training_step_learns(cupy, monkeypatch):
    monkeypatch.delenv("GRAPHC_BACKEND")
    (block,) = test_docs.blocks(test_docs.ROOT / "docs" / "gpu.md", "py")
    names = {"images": np.eye(10, 784, dtype=np.float32), "labels": np.arange(10)}
    exec(block, names)
    feeds = cupy.asarray(names["images"]), cupy.asarray(names["labels"])
    first, second = names["step"](*feeds), names["step"](*feeds)
    assert isinstance(second, cupy.ndarray)
    assert second.get() < first.get()
