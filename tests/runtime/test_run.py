"""Fetches, feeds, results and state."""

import collections
import gc
import weakref

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from graphc import backends, graph

pytestmark = pytest.mark.usefixtures("backend")
Pair = collections.namedtuple("Pair", "first second")
ROWS = np.arange(12.0).reshape(4, 3)


def twice(function):
    """A first run checks its feeds in Python, and a later one may do so in generated code."""
    return [function(), function()]


@pytest.fixture
def x():
    return graph.Placeholder((3,), batched=True, name="x")


@pytest.fixture
def compiles(monkeypatch):
    """The back end of each compile."""
    names, original = [], backends.compile_with

    def counting(name, lowered):
        names.append(name)
        return original(name, lowered)

    monkeypatch.setattr(backends, "compile_with", counting)
    return names


def test_results_have_the_form_of_the_fetches():
    a, b = graph.Placeholder(), graph.Placeholder()
    y = a * a
    fetches = {"a'\n}": [y, (a,), ()], 2: Pair(graph.Grad(y, [a, b]), None)}
    for result in twice(lambda: graph.run(fetches, {a: 3.0})):
        assert result == {"a'\n}": [9, (3,), ()], 2: ([6, None], None)}
        assert type(result[2]) is Pair
        assert type(result[2].first[0]) is np.float64


def test_equal_looking_forms_are_kept_apart():
    a = graph.Placeholder()
    for make in (tuple, list, Pair._make, lambda items: dict(enumerate(items))):
        assert type(graph.run([make([a, a])], {a: 1.0})[0]) is type(make([1, 1]))


def test_a_list_of_fetches_may_change_between_runs():
    a = graph.Placeholder()
    fetches = [a + 1]
    assert graph.run(fetches, {a: 1.0}) == [2]
    fetches.append(a + 2)
    assert graph.run(fetches, {a: 1.0}) == [2, 3]


@pytest.mark.parametrize("fetch", [3.0, "loss", np.ones(2), [{"a": {1}}]])
def test_only_nodes_are_fetched(fetch):
    with pytest.raises(graph.GraphError, match="Fetches must be nodes"):
        graph.run(fetch)


def test_every_layout_gives_the_result_of_a_clean_array(x):
    unaligned = np.ndarray(ROWS.shape, np.float64, np.zeros(ROWS.nbytes + 1, np.uint8), offset=1)
    unaligned[...] = ROWS
    read_only = ROWS.copy()
    read_only.flags.writeable = False
    y = x * 2
    for feed in (
        ROWS,
        np.asfortranarray(ROWS),
        ROWS[::-1, ::-1],
        np.broadcast_to(ROWS[1], (4, 3)),
        ROWS.astype(">f8"),
        ROWS.astype(np.int8),
        unaligned,
        read_only,
        ROWS.tolist(),
        pd.DataFrame(ROWS, index=[3, 2, 1, 0]).astype({1: int}),
    ):
        result = graph.run(y, {x: feed})
        assert_array_equal(result, np.array(feed) * 2.0, strict=True)
        assert result.flags.owndata and result.flags.writeable


def test_conversions_may_round_but_not_lose():
    single = graph.Placeholder(dtype="float32")
    assert graph.run(single, {single: np.array(0.1)}) == np.float32(0.1)
    small = graph.Placeholder((2,), dtype="int8", name="small")
    y = small + 1
    assert_array_equal(graph.run(y, {small: [1.0, 2.0]}), np.int8([2, 3]), strict=True)
    masked = np.ma.array(np.int8([1, 2]), mask=[0, 1])
    for bad in ([1.5, 0], [300, 0], [1j, 0], ["a", "b"], [[1], [1, 2]], [None, 1], masked, y):
        with pytest.raises((graph.FeedError, graph.DTypeError), match="small"):
            graph.run(y, {small: bad})


@pytest.mark.parametrize(
    ("shape", "batched", "fed", "message"),
    [
        ((3,), True, (3,), r"\(n, 3\), but got \(3,\).*value\[None\]"),
        ((), True, (), r"\(n,\), but got \(\).*value\[None\]"),
        ((1,), True, (5,), r"\(n, 1\), but got \(5,\).*reshape\(-1, 1\)"),
        ((3,), False, (4, 3), r"\(3,\), but got \(4, 3\).*batched=True"),
        ((3,), False, (), r"\(3,\), but got \(\)"),
        ((3,), True, (4, 1), r"\(n, 3\), but got \(4, 1\)"),
    ],
)
def test_a_feed_is_never_broadcast(shape, batched, fed, message):
    p = graph.Placeholder(shape, batched, name="p")
    program = graph.compile(p + 1, [p])
    with pytest.raises(graph.FeedError, match=f"(?s)p .*{message}.*built at test_run.py"):
        program(np.ones(fed))


def test_feeds_of_one_batch_have_one_length(x):
    t = graph.Placeholder((), batched=True, name="t")
    with pytest.raises(graph.FeedError, match=r"x .*\(4, 3\).*t .*\(1,\)"):
        graph.compile(x * t, [x, t])(ROWS, np.ones(1))


def test_feeds_by_name(x):
    y = x + 1
    for result in twice(lambda: graph.run(y, {"x": ROWS})):
        assert_array_equal(result, ROWS + 1)
    with pytest.raises(graph.FeedError, match=r"named 'z'.*'x'"):
        graph.run(y, {"x": ROWS, "z": 1})
    with pytest.raises(graph.FeedError, match="twice"):
        graph.run(y, {"x": ROWS, x: ROWS})
    with pytest.raises(graph.FeedError, match="matches 2 Placeholders"):
        graph.run(y + graph.Placeholder(name="x"), {"x": ROWS})
    with pytest.raises(graph.FeedError, match="Only Placeholders and Variables"):
        graph.run(y, {y: ROWS})
    with pytest.raises(graph.FeedError, match=r"x \(3,\) needs a feed"):
        graph.run(y)
    with pytest.raises(graph.FeedError, match="must be a dict"):
        graph.run(y, ROWS)


def test_a_gradient_takes_the_feeds_of_its_function(x):
    slope = graph.Grad(2 * x, x)
    assert_array_equal(graph.run(slope, {"x": ROWS}), np.full((4, 3), 2.0))
    assert_array_equal(graph.run(slope, n=2), np.full((2, 3), 2.0))


def test_feeds_are_matched_in_any_order_and_unneeded_ones_ignored(x):
    a, other = graph.Placeholder((3,)), graph.Placeholder((3,), batched=True)
    y = x - a
    for feeds in (
        {x: ROWS, a: ROWS[1]},
        {a: ROWS[1], x: ROWS},
        {other: "junk", a: ROWS[1], x: ROWS},
    ):
        for _ in range(2):
            assert_array_equal(graph.run(y, feeds), ROWS - ROWS[1])


def test_defaults(x):
    scale = graph.Placeholder(default=2.0)
    shift = graph.Placeholder((3,), batched=True, default=[1, 0, 0])
    y, z = x * scale, x + shift
    assert_array_equal(twice(lambda: graph.run(y, {x: ROWS})), [ROWS * 2] * 2)
    assert_array_equal(twice(lambda: graph.run(y, {x: ROWS, scale: 3.0})), [ROWS * 3] * 2)
    assert_array_equal(twice(lambda: graph.run(z, {x: ROWS})), [ROWS + np.eye(3)[0]] * 2)


def test_an_empty_batch(x):
    empty = {x: np.empty((0, 3))}
    each, total, mean = graph.run((x + 1, graph.BatchSum(x), graph.BatchMean(x)), empty)
    assert each.shape == (0, 3) and (total == 0).all() and np.isnan(mean).all()
    assert not graph.run(graph.ReduceAny(x > 0), empty)
    with pytest.raises(graph.BatchError, match="at least one example"):
        graph.compile(graph.BatchMax(x), [x])(empty[x])


def test_no_warnings_come_from_numpy(recwarn):
    a = graph.Placeholder()
    assert graph.run((1 / a, graph.Log(a)), {a: 0.0}) == (np.inf, -np.inf)
    assert not recwarn


def test_a_long_sum_is_accurate():
    a = graph.Placeholder((2,), batched=True, dtype="float32")
    total = graph.run(graph.BatchSum(a), {a: np.full((1_000_000, 2), 0.1, np.float32)})
    assert_allclose(total, 100_000, atol=0.1)


def test_n_counts_batches_without_feeds(x):
    draws, others = graph.RandomNormal((), batched=True), graph.RandomNormal((), batched="b")
    assert graph.run(draws, n=5).shape == (5,)
    assert graph.run((x, others), {x: ROWS}, n=2)[1].shape == (2,)
    assert list(map(len, graph.run((draws, others), n={True: 1, "b": 3}))) == [1, 3]
    with pytest.raises(graph.FeedError, match=r"n=\{'b': 1000\}"):
        graph.run((draws, others), n=4)
    with pytest.raises(graph.FeedError, match="n is 5, but"):
        graph.run(x, {x: ROWS}, n=5)
    for bad in (-1, 2.5, "3"):
        with pytest.raises(graph.FeedError, match="whole number"):
            graph.run(draws, n=bad)


def test_batch_to_axis_needs_its_size(x):
    program = graph.compile(graph.BatchToAxis(x, 4).T, [x])
    assert_array_equal(program(ROWS), ROWS.T)
    with pytest.raises(graph.BatchError, match=r"exactly 4 examples.*has 3"):
        program(ROWS[:3])
    with pytest.raises(graph.BatchError, match=r"exactly 4 examples.*has 3"):
        graph.compile(graph.AxisToBatch(ROWS) + x, [x])(ROWS[:3])


def test_each_run_takes_one_seed_however_it_is_fed(x):
    program = graph.compile(x + graph.RandomNormal((3,), batched=True), [x])
    graph.seed(1)
    first = [program(ROWS) for _ in range(4)]
    graph.seed(1)
    again = [program(ROWS), program(ROWS.tolist()), program({"x": ROWS}), program(ROWS, n=4)]
    assert_array_equal(first, again)
    assert (first[0] != first[1]).all()
    assert_array_equal(program(ROWS, seed=2**64 - 1), program(ROWS.tolist(), seed=2**64 - 1))


def test_results_share_memory_with_nothing(x):
    v, c, y = graph.Variable(value=[1.0, 2.0]), graph.Constant([3.0]), x + 0
    feed = ROWS.copy()
    for results in twice(lambda: graph.run((x, v, c, y, y), {x: feed})):
        for result in results[:4]:
            result[...] = -1
        assert_array_equal([feed, results[4]], [ROWS, ROWS])
        assert v.value.tolist() == [1, 2]


def test_updates_see_the_old_values():
    a, b = graph.Variable(value=[1.0]), graph.Variable(value=[2.0])
    live, swap = a.value, {a: b, b: a}
    assert [graph.run(a, updates=swap)[0] for _ in range(3)] == [1, 2, 1]
    assert (a.value, b.value) == ([2], [1])
    assert a.value is live


@pytest.mark.parametrize("options", [{}, {"n": 1}, {"check_finite": True}])
def test_a_feed_may_be_a_variable_that_the_run_updates(options):
    """The sizes differ, so that each is written by a kernel of its own."""
    vs = [graph.Variable(value=np.arange(size, dtype=float)) for size in (9, 7, 5, 3)]
    ps = [graph.Placeholder(v.shape) for v in vs]
    step = graph.compile([], ps, updates={v: v + p for v, p in zip(vs, ps)})
    feeds = [np.ones(9), *(v.value[2:] for v in vs[:-1])]
    expected = [v.value + feed for v, feed in zip(vs, feeds)]
    step(*feeds, **options)
    np.testing.assert_equal([v.value for v in vs], expected)


def test_the_next_run_sees_a_new_value():
    v = graph.Variable((2,), name="v")
    program = graph.compile(v * 2)
    with pytest.raises(graph.GraphError, match=r"v \(2,\) has no value"):
        program()
    v.value = 1
    assert program().tolist() == [2, 2]
    v.value[0] = 5
    assert program().tolist() == [10, 2]


def test_a_variable_is_fed_for_one_run():
    v = graph.Variable(value=1.0, name="v")
    y = v * 2
    assert twice(lambda: graph.run(y, {"v": 4.0})) == [8, 8]
    assert graph.run(y) == 2
    graph.run([], {v: 10.0}, updates={v: y})
    assert v.value == 20


def test_updates_take_numbers_and_fill_empty_variables():
    a, b, c = graph.Variable((2,)), graph.Variable((2,)), graph.Variable((), dtype="float32")
    p = graph.Placeholder()
    graph.run([], {p: 0.5}, updates={a: 7, b: np.array([1, 2]), c: p})
    assert [a.value.tolist(), b.value.tolist(), c.value] == [[7, 7], [1, 2], 0.5]


def test_bad_updates_are_refused(x):
    v, count = graph.Variable((3,), 0.0, name="v"), graph.Variable((), 0, "int64")
    for updates, error in [
        ({v: x}, graph.BatchError),
        ({v: v[:2]}, graph.ShapeError),
        ({count: count / 2}, graph.DTypeError),
        ({x: x}, graph.GraphError),
        ([(v, v)], graph.GraphError),
    ]:
        with pytest.raises(error, match=r"(?i)update"):
            graph.run([], {x: ROWS}, updates=updates)
    with pytest.raises(graph.BatchError, match=r"BatchToAxis\(value, 4\)"):
        graph.run([], {x: ROWS}, updates={graph.Variable(value=ROWS): x})


def test_a_run_that_raises_changes_no_variable():
    v, w = graph.Variable(value=[1.0, 2.0]), graph.Variable(value=0.0)
    i, d = graph.Placeholder(dtype="int64"), graph.Placeholder()
    step = graph.compile(v[i], [i, d], updates={v: v + 1, w: 1 / d})
    with pytest.raises(graph.BoundsError):
        step(np.array(2), 1.0)
    with pytest.raises(graph.NonFiniteError):
        step(0, 0.0, check_finite=True)
    assert v.value.tolist() == [1, 2] and w.value == 0
    assert step(0, 2.0, check_finite=True) == 1
    assert v.value.tolist() == [2, 3] and w.value == 0.5


def test_run_compiles_once_for_every_batch_size(x, compiles, backend):
    v = graph.Variable(value=0.0, dtype="float32")
    y, following = x * v, v + np.float64(1)
    for n in (4, 1, 0, 3):
        gc.collect()
        graph.run({"y": [y]}, {x: ROWS[:n]}, updates={v: following})
    assert compiles == [backend] and v.value == 4


def test_constants_alone_are_never_compiled(compiles, backend):
    assert graph.run(graph.Sin(graph.Constant(np.zeros(100_000))).sum() + 1) == 1
    assert compiles == ["cupy" if backend == "cupy" else "numpy"]  # Nothing stands in for a GPU.


def test_a_long_lived_node_keeps_no_short_lived_one_alive(x):
    kept, references = x + 1, []
    for k in range(3):
        brief = x * k
        graph.run((kept, brief), {x: ROWS})
        references.append(weakref.ref(brief))
    del brief
    gc.collect()
    assert [reference() for reference in references] == [None] * 3


def test_program_calls(x, backend):
    scale, spare = graph.Placeholder(default=2.0, name="scale"), graph.Placeholder()
    program = graph.compile(x * scale, ["x", scale])
    assert program.inputs == (x, scale) and program.backend == backend
    assert_array_equal([program(ROWS), program(ROWS, 2.0), program({x: ROWS})], [ROWS * 2] * 3)
    assert_array_equal(graph.compile(-x)(ROWS), -ROWS)
    assert_array_equal(graph.compile(-x, [spare, x])(1.0, ROWS), -ROWS)
    for values in ([], [ROWS, 1.0, 1.0]):
        with pytest.raises(graph.FeedError, match="takes 2 arrays"):
            program(*values)
    with pytest.raises(TypeError, match="no keyword 'x'"):
        program(x=ROWS)
    with pytest.raises(graph.FeedError, match="no order"):
        graph.compile(x * spare)(ROWS, 1.0)
    with pytest.raises(graph.FeedError, match="pass the feeds to the Program"):
        graph.compile(x, {x: ROWS})
    with pytest.raises(graph.FeedError, match="not in inputs"):
        graph.compile(x * spare, [x])


def test_reports_are_text_and_change_nothing(x):
    v = graph.Variable(value=1.0)
    program = graph.compile(graph.Tanh(x * v), [x], updates={v: v + 1})
    reports = program.explain(), program.source(), program.profile(ROWS)
    assert all("\n" in repr(report) for report in reports)
    assert "memory" in reports[0].lower() and "test_run.py" in reports[2]
    assert v.value == 1
