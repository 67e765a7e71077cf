"""Losses at their edges."""

import numpy as np
import pytest

from graphc import graph, nn
from graphc.gradcheck import check_grad
from tests.nn import references


def fed(*arrays):
    """A batched Placeholder for each array, and the feeds."""
    arrays = [np.asarray(array) for array in arrays]
    feeds = {graph.Placeholder(array.shape[1:], True, array.dtype): array for array in arrays}
    return *feeds, feeds


def test_extreme_logits_stay_exact(backend):
    z, k, s, t, feeds = fed([[1000.0, 0, -np.inf]], [1], [[800.0, -800, 50]], [[0, 0, 1]])
    by_number, by_row = (nn.softmax_cross_entropy(z, labels) for labels in (k, [0, 1, 0]))
    binary = nn.sigmoid_cross_entropy(s, t, reduce=None)
    results = graph.run([by_number, by_row, graph.Grad([by_number, by_row], z), binary], feeds)
    assert [result.tolist() for result in results[:3]] == [[1000], [1000], [[2, -2, 0]]]
    np.testing.assert_allclose(results[3], [[800, 0, np.exp(-50)]])


@pytest.mark.parametrize(
    ("loss", "shape", "good", "wrong"),
    [
        (nn.softmax_cross_entropy, (3,), 2, [-1, 3]),
        (nn.sigmoid_cross_entropy, (), 1, [-1, 2]),
        (nn.ctc, (2, 3), [2], [[-1], [0], [3]]),
    ],
)
def test_labels_out_of_range_fail_the_loss_and_its_gradient(loss, shape, good, wrong, backend):
    logits, labels, feeds = fed(np.zeros((1, *shape)), [good])
    for fetch in (loss(logits, labels), graph.Grad(loss(logits, labels), logits)):
        assert np.isfinite(graph.run(fetch, feeds)).all()
        for label in wrong:
            with pytest.raises(graph.BoundsError, match="labels"):
                graph.run(fetch, feeds | {labels: [label]})


def test_an_impossible_alignment_is_infinite_and_spoils_no_gradient(backend):
    scores = np.random.default_rng(0).normal(size=(4, 3, 3))
    scores[2, 2] = np.nan
    z, k, time, n, feeds = fed(scores, [[1, 1]] * 2 + [[1, 2]] * 2, [2, 0, 2, 0], [2, 1, 2, 0])
    loss = nn.ctc(z, k, time, n)
    losses, grads = graph.run((loss, graph.Grad(loss, z)), feeds)
    np.testing.assert_allclose(losses, [np.inf, np.inf, references.ctc(scores[2, :2], [1, 2]), 0])
    assert not grads[[0, 1, 3]].any()
    assert np.isfinite(grads).all()


def test_ctc_does_not_underflow_on_long_sequences(backend):
    # With even chances, one label has T (T + 1) / 2 alignments.
    z, k, feeds = fed(np.zeros((1, 500, 20), np.float32), [[7]])
    expected = 500 * np.log(20) - np.log(500 * 501 / 2)
    np.testing.assert_allclose(graph.run(nn.ctc(z, k), feeds), [expected], rtol=1e-4)


def test_ctc_has_second_derivatives(backend):
    z, k, feeds = fed(np.random.default_rng(0).normal(size=(1, 3, 2)), [[1, 1]])
    check_grad(nn.ctc(z, k), feeds=feeds, order=2)


@pytest.mark.parametrize(("dtype", "far"), [("float16", 2.0**8), ("float32", 2.0**64)])
def test_contrastive_is_finite_where_the_squared_distance_is_not(backend, dtype, far):
    a, same, feeds = fed(np.array([[far, 0]] * 2, dtype), [True, False])
    loss = nn.contrastive(a, 0, same)
    value, grad = graph.run((loss, graph.Grad(loss, a)), feeds)
    assert value.dtype == dtype
    assert value.tolist() == [far**2 / 2, 0]
    assert grad.tolist() == [[far, 0], [0, 0]]


def test_gradients_are_finite_at_distance_zero(backend):
    a, b, same, feeds = fed(np.zeros((2, 3)), np.zeros((2, 3)), [True, False])
    loss = nn.contrastive(a, b, same)
    value, grad, unit = graph.run(
        (loss, graph.Grad(loss, a), graph.Grad(nn.normalize(a), a)), feeds
    )
    assert value.tolist() == [0, 0.5]
    assert not grad.any()
    assert not unit.any()


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_a_zero_row_is_normalized_to_zero_with_no_slope(backend, dtype):
    x, feeds = fed(np.array([[[0, 0], [3, 4]]], dtype))
    unit = nn.normalize(x, axis=-1)
    value, slope = graph.run((unit, graph.Grad(unit[:, 0], x)), feeds)
    assert value.dtype == dtype
    np.testing.assert_allclose(value, [[[0, 0], [0.6, 0.8]]], rtol=2e-3)
    np.testing.assert_allclose(slope, [[[0, 0], [16 / 125, -12 / 125]]], rtol=5e-3)


def test_unsigned_errors_do_not_wrap(backend):
    a, b, feeds = fed(np.uint8([1]), np.uint8([201]))
    assert graph.run(nn.squared_error(a, b), feeds).tolist() == [40000]


@pytest.mark.parametrize(
    ("dtype", "function", "expected"),
    [
        ("uint8", nn.crelu, [200, 0]),
        ("uint8", lambda x: nn.sigmoid_cross_entropy(x, 1), np.exp(-200)),
        ("uint8", lambda x: nn.local_response_norm(x, 1, 1, 0.5, 0), [1]),
        ("float16", lambda x: nn.local_response_norm(2 * x, 1, 1, 0.5, 0), [1]),
    ],
)
def test_narrow_inputs_neither_wrap_nor_overflow(dtype, function, expected, backend):
    x, feeds = fed(np.array([[200]], dtype))
    np.testing.assert_allclose(graph.run(function(x), feeds), [expected])


def test_the_delta_of_huber_may_be_a_node_or_an_array(backend):
    assert graph.run(nn.huber(5.0, 0.0, np.array(2.0))) == 2 * (5 - 2 / 2)
    delta = graph.Placeholder()
    assert graph.run(nn.huber(5.0, 0.0, delta), {delta: 2}) == 2 * (5 - 2 / 2)


@pytest.mark.parametrize(
    ("mistake", "error", "words"),
    [
        (lambda: nn.squared_error(np.ones((3, 1)), np.ones(3)), graph.ShapeError, "equal shapes"),
        (lambda: nn.softmax_cross_entropy(np.ones(3), [1]), graph.ShapeError, "one-hot"),
        (lambda: nn.softmax_cross_entropy(np.ones(3), 1.0), graph.DTypeError, "integers"),
        (lambda: nn.huber(1.0, 2.0, delta=0), graph.GraphError, "delta"),
        (lambda: nn.huber(1.0, 2.0, reduce="max"), graph.GraphError, "reduce must be"),
        (lambda: nn.ctc(np.ones(3), [1]), graph.ShapeError, r"\(time, classes\)"),
        (lambda: nn.ctc(np.ones((2, 3)), [1], blank=3), graph.BoundsError, "blank"),
    ],
)
def test_mistakes_are_refused(mistake, error, words):
    with pytest.raises(error, match=words):
        mistake()
