"""What a sweep saves for later ones, and what they compute again."""

import numpy as np

from graphc import graph, nn, optim
from tests.schedule.test_plans import plan_of, rows, weights


def saved(outputs, updates=None):
    """The bytes for each example."""
    return sum(x.example_bytes for x in plan_of(outputs, updates).buffers if x.role == "saved")


def centred(x):
    return x - graph.BatchMean(x)


def test_standardising_an_input_saves_nothing():
    x = centred(rows(100))
    assert saved([x / graph.Sqrt(graph.BatchMean(x * x))]) == 0


def test_a_normalised_layer_saves_only_its_input_its_gradient_and_a_mask():
    h = graph.Placeholder((8, 8, 16), batched=True, dtype="float32")
    with graph.default_dtype("float32"):
        for _ in range(3):
            h = graph.Convolution(h, weights(3, 3, 16, 16), padding="SAME")
            h = graph.ReLU(nn.BatchNorm(16)(h, training=True))
    loss = graph.BatchMean(graph.Sin(h).sum())
    assert saved([loss], optim.SGD(0.1).minimize(loss)) <= 3 * 8 * 8 * 16 * (4 + 4 + 1)


def test_what_is_dear_to_compute_or_to_read_is_saved():
    assert saved([centred(graph.Tanh(rows(100)))]) == 400
    assert saved([centred(rows(100) * rows(100) + rows(100))]) == 400
    assert saved([centred(graph.Abs(rows(8) @ weights(8, 100)))]) == 400


def test_arrays_that_are_saved_at_different_times_share_their_memory(backend):
    data = np.random.default_rng(0).standard_normal((300, 50))
    x = y = graph.Placeholder((50,), batched=True)
    wanted = data
    for _ in range(6):
        y, wanted = centred(graph.Tanh(y)), np.tanh(wanted) - np.tanh(wanted).mean(0)
    np.testing.assert_allclose(graph.run(y, {x: data}), wanted, atol=1e-14)
    assert len(set(plan_of([y]).saved.values())) == 2


def test_a_broadcast_is_saved_as_the_small_array_behind_it():
    assert saved([centred(graph.Tanh(rows(1)) * weights(100))]) == 4


def test_a_formula_that_is_computed_again_reads_the_variables_old_values(backend):
    data = np.random.default_rng(0).standard_normal((1000, 5))
    x, shift = graph.Placeholder((5,), batched=True), graph.Variable((5,), 2.0)
    y = graph.Abs(x + shift)
    mean = graph.BatchMean(y)
    result = graph.run(y / graph.BatchMax(y - mean), {x: data}, updates={shift: mean})
    wanted = abs(data + 2)
    np.testing.assert_allclose(result, wanted / (wanted - wanted.mean(0)).max(0), rtol=1e-12)
    np.testing.assert_allclose(shift.value, wanted.mean(0), rtol=1e-12)
