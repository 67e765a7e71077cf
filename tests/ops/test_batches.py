"""What combines examples, and what does not."""

import numpy as np
import pytest

import graphc as graph

DATA = np.random.default_rng(0).normal(size=(5, 2, 3))


def test_reduce_batching_defaults_to_whether_all_axes_are_reduced(backend):
    x = graph.Placeholder((2, 3), batched=True)
    cases = {(): None, (1,): 2, (None, False): (1, 2), (0, True): (0, 1), ((), True): 0}
    got = graph.run([graph.ReduceMean(x, *arguments) for arguments in cases], {x: DATA})
    for value, axes in zip(got, cases.values()):
        np.testing.assert_allclose(value, DATA.mean(axes), strict=True)


def test_reduce_batching_does_nothing_until_the_input_is_batched(backend):
    w, x = graph.Placeholder((2, 3)), graph.Placeholder((2, 3), batched=True)
    total = graph.ReduceSum(w, 0, True)
    got = graph.run([total, total.op(x)], {w: DATA[0], x: DATA})
    np.testing.assert_allclose(got, [DATA[0].sum(0), DATA.sum((0, 1))])


def test_a_batched_scalar_scales_its_own_example(backend):
    s, x = graph.Placeholder((), batched=True), graph.Placeholder((2, 3), batched=True)
    got = graph.run(s * x, {s: np.arange(5), x: DATA})
    np.testing.assert_array_equal(got, [k * example for k, example in enumerate(DATA)])


def test_named_batches_have_their_own_lengths_and_meet_after_a_reduction(backend):
    w = graph.Variable(value=2.0)
    x, edge = graph.Placeholder((), True), graph.Placeholder((), "boundary")
    assert ((x * w).batch, (edge * w).batch, w.batch) == (True, "boundary", None)
    loss = graph.BatchMean(w * x) + graph.BatchSum(w * edge)
    fetches = [loss, graph.Grad(loss, w), graph.BatchSize(edge), graph.BatchIndex(edge)]
    got = graph.run([*fetches, x - graph.BatchMax(edge)], {x: [1, 2, 6], edge: [10, 20]})
    np.testing.assert_allclose(got[:3], [66, 33, 2])
    np.testing.assert_equal(got[3:], [[0, 1], [-19, -18, -14]])


def test_the_batch_becomes_an_axis_and_back(backend):
    x = graph.Placeholder((3,), batched=True)
    everyone, data = graph.BatchToAxis(x, 5), DATA[:, 0]
    similarity = graph.AxisToBatch(everyone @ everyone.T)
    value, slope = graph.run([similarity, graph.Grad(similarity, x)], {x: data})
    np.testing.assert_allclose(value, data @ data.T)
    np.testing.assert_allclose(slope, np.tile(2 * data.sum(0), (5, 1)))


def test_batch_variance_survives_a_large_mean(backend):
    x = graph.Placeholder((), True, "f4")
    variances = [graph.BatchVariance(x), graph.BatchVariance(x, ddof=1)]
    np.testing.assert_allclose(graph.run(variances, {x: 1e6 + np.arange(3)}), [2 / 3, 1], 1e-6)


def test_long_sums_over_the_batch_stay_accurate(backend):
    x = graph.Placeholder((2,), True, "f4")
    sums = [graph.BatchSum(x), graph.BatchSum(x @ np.eye(2, dtype="f4"))]
    np.testing.assert_allclose(graph.run(sums, {x: np.full((10**6, 2), 0.1, "f4")}), 1e5, 1e-6)


def test_a_half_precision_mean_does_not_overflow(backend):
    x = graph.Placeholder((), True, "f2")
    mean = graph.BatchMean(x)
    value, slope = graph.run([mean, graph.Grad(mean, x)], {x: np.full(2**17, 3)})
    assert value == 3 and value.dtype == "f2" and (slope == 2.0**-17).all()


def test_an_empty_batch(backend):
    x = graph.Placeholder((2,), batched=True)
    fetches = [graph.Softmax(x), graph.BatchSum(x), graph.BatchMean(x), graph.ReduceProd(x)]
    fetches += [graph.ReduceAny(x), graph.ReduceAll(x)]
    expected = [np.empty((0, 2)), [0, 0], [np.nan] * 2, 1, False, True]
    np.testing.assert_equal(graph.run(fetches, {x: np.empty((0, 2))}), expected)
    with pytest.raises(graph.GraphError, match="BatchMax"):
        graph.run(graph.BatchMax(x), {x: np.empty((0, 2))})
