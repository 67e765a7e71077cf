"""What a newcomer's script takes for granted."""

import gc
import weakref

import numpy as np
import pytest
import scipy.sparse
import scipy.special
from numpy.testing import assert_allclose, assert_array_equal

from graphc import graph
from graphc.runtime.runner import Runner

ROWS = np.arange(10.0).reshape(5, 2)


def test_next_takes_minibatches_from_the_front(backend):
    x = graph.Placeholder((2,), batched=True)
    parts = graph.batches({x: ROWS}, 2)
    assert_array_equal(next(parts)[x], ROWS[:2])
    assert len(parts) == 2
    # The rest can still be read twice, as a batch statistic needs.
    assert_allclose(graph.run_chunks(x - graph.BatchMean(x), parts), ROWS[2:] - ROWS[2:].mean(0))
    assert [len(next(parts)[x]), len(next(parts)[x]), next(parts, None)] == [2, 1, None]


def test_numbers_and_arrays_in_updates_share_one_program(backend, monkeypatch):
    made = []
    monkeypatch.setattr(
        "graphc.runtime.keeping.Runner", lambda *args: made.append(args) or Runner(*args)
    )
    v = graph.Variable((2,), 1.0, "float32")
    y = 2 * v
    for value in (3, 0.0, -0.0, [4, 5], np.array([6.0, 7.0]), np.float32([8, 9])):
        before = v.value.copy()
        assert_array_equal(graph.run(y, updates={v: value}), 2 * before)
        assert v.value.tobytes() == np.broadcast_to(np.float32(value), 2).tobytes()
        assert not np.shares_memory(v.value, value)
    assert len(made) == 1
    with pytest.raises(graph.ShapeError, match=r"update of Variable \(2,\).*\(3,\)"):
        graph.run(y, updates={v: [1, 2, 3]})


def test_a_variable_that_was_given_a_number_keeps_no_fetch_alive():
    v = graph.Variable((), 0.0)
    y = v + 1
    graph.run(y, updates={v: 1.0}, backend="numpy")
    reference = weakref.ref(y)
    del y
    gc.collect()
    assert reference() is None


def test_large_dropped_graphs_do_not_wait_for_the_collector(monkeypatch):
    monkeypatch.setattr("graphc.runtime.keeping._COLLECT_BYTES", 1 << 20)
    thresholds, references = gc.get_threshold(), []
    gc.set_threshold(10**9)
    try:
        for _ in range(4):
            v = graph.Variable((1 << 18,), 1.0)
            graph.run(v.sum(), backend="numpy")
            references.append(weakref.ref(v))
    finally:
        gc.set_threshold(*thresholds)
    assert [reference() for reference in references[:3]] == [None] * 3


def test_the_values_of_a_dict_are_fetched_as_a_list():
    assert graph.run({"a": graph.Constant(1), "b": graph.Constant(2)}.values()) == [1, 2]


def test_any_node_can_be_looked_for_among_inputs():
    x = graph.Placeholder((3,))
    two, _ = inputs = (2 * x).inputs
    assert (x in inputs, inputs.index(x), two in [x], bool(two != x)) == (True, 1, False, True)
    for comparison in (x == 2, graph.Equal(x, x + 0)):
        with pytest.raises(TypeError, match="Where"):
            bool(comparison)


def test_array_methods_and_dtype_keywords_are_numpys(backend):
    def program(m, i):
        return [
            *(m.dot(m.T), m.cumsum(1), m.copy(), m.round(1), m.diagonal(1), m.trace()),
            *(m.take([2, 0], 1), m.repeat(2, 0), (-m).argsort(), m.clip(min=1), m.clip(max=1)),
            *(m.astype("float32", copy=False), i.sum(dtype="int16"), m.mean(0, "float32")),
            *(*divmod(m, 0.7), *divmod(7, m), round(m[0, 1], 1)),
            np.exp(m, dtype="float32"),
            np.multiply(i, 100, dtype="int32"),
            np.add(i, i, dtype="float32"),
            np.less(m, 1, dtype=bool),
        ]

    m, i = np.array([[0.26, 1.57, 0.9], [2.13, 0.44, 3.0]]), np.int8([100, -7])
    nodes = graph.Placeholder(m.shape), graph.Placeholder(i.shape, dtype=i.dtype)
    results = graph.run(program(*nodes), dict(zip(nodes, (m, i))))
    for result, expected in zip(results, program(m, i), strict=True):
        assert_allclose(result, expected, rtol=1e-6, strict=True)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: graph.Placeholder((3,), "float32"), "dtype='float32'"),
        (lambda: graph.Variable(ROWS), r"array of shape \(5, 2\).*value="),
        (lambda: graph.Variable(0.5), "value="),
        (lambda: graph.Constant(scipy.sparse.csr_matrix(ROWS)), "toarray"),
        (lambda: graph.Slice(ROWS, (0, 0), (9, 2)), r"x\[begin:end\]"),
        (lambda: graph.MultiplyByScalar(x=ROWS, s=ROWS), "Use Multiply"),
        (lambda: graph.Scan(lambda c, _: (graph.BatchSum(c), c), 0, length=2), "batched init"),
        (lambda: np.add(graph.Placeholder(), 1, dtype=int), "Cast it"),
        (lambda: np.exp(graph.Placeholder(dtype=int), dtype=int), "Cast its result"),
    ],
)
def test_a_usual_mistake_is_answered_with_its_fix(mistake, message):
    with pytest.raises(graph.GraphError, match=message):
        mistake()


@pytest.mark.parametrize(
    "update",
    [
        lambda m, y, t: m + np.tanh(y * t - m),
        lambda m, y, t: m + np.linalg.solve(np.diag(t), y - m),
    ],
    ids=["elementwise", "solve"],
)
def test_a_filter_that_skips_missing_observations_has_a_hessian(backend, update):
    data, start = np.array([[1, np.nan, 2], [1, 2, 3]]), np.array([0.5, 0.7])

    def plain(t):
        total = 0
        for row in data:
            m = t * t
            for y in row[~np.isnan(row)]:
                m = update(m, y, t)
            total += m.sum()
        return total

    def curvature(a, b):
        return sum(i * j * plain(start + i * a + j * b) for i in (1, -1) for j in (1, -1)) / 4e-8

    ys, t = graph.Placeholder((3,), batched=True), graph.Variable(value=start)
    last, _ = graph.Scan(lambda m, y: (np.where(np.isnan(y), m, update(m, y, t)), None), t * t, ys)
    steps = 1e-4 * np.eye(2)
    expected = [[curvature(a, b) for b in steps] for a in steps]
    assert_allclose(graph.run(graph.Hessian(last, t), {ys: data}), expected, atol=1e-4)


def test_an_error_inside_scipy_names_the_users_line():
    with pytest.raises(graph.DTypeError) as caught:
        scipy.special.polygamma(1, graph.Placeholder())
    assert caught.value.source.file == __file__


def test_a_node_that_escapes_a_loop_is_called_so():
    kept = []

    def step(carry, _):
        kept.append(carry + 1)
        return carry, None

    graph.Scan(step, 0.0, length=2)
    with pytest.raises(graph.FeedError, match="inside the step of a Scan"):
        graph.run(kept)
