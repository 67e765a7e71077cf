"""What layers own, how they start, how training changes them, and what they refuse."""

import numpy as np
import pytest
from scipy import stats

from graphc import graph, nn, optim


def batch(*shape, dtype=None):
    return graph.Placeholder(shape, batched=True, dtype=dtype, name="x")


class Twice(nn.Layer):
    def __init__(self):
        self.scale = graph.Variable(value=1.0)
        self.stages = [nn.Sequential(nn.Dense(2, 2), graph.ReLU, nn.BatchNorm(2, affine=False))]
        self.heads = {"left": nn.Dense(2, 1, bias=False)}
        self.tied = self.heads["left"].weight
        self.heads["left"].owner = self


def test_variables_are_found_once_by_their_path():
    assert list(Twice().variables) == [
        "scale",
        "stages.0.0.weight",
        "stages.0.0.bias",
        "stages.0.2.running_mean",
        "stages.0.2.running_var",
        "heads.left.weight",
    ]


def test_a_slice_of_a_sequence_shares_its_layers(backend):
    model, x = nn.Sequential(nn.Dense(2, 3), graph.Tanh, nn.Dense(3, 1)), np.ones(2)
    expected = np.tanh(x @ model[0].weight.value + model[0].bias.value)
    np.testing.assert_allclose(graph.run(model[:2](x)), expected)


def test_a_name_reaches_the_variables_but_not_their_keys():
    variables = nn.MultiHeadAttention(2, 1, name="attend").variables
    assert variables["query.weight"].name == "attend.query.weight"


def test_starting_values_follow_the_seed():
    def start(seed):
        graph.seed(seed)
        return np.array([nn.Dense(3, 3).weight.value for _ in range(2)])

    first = start(1)
    assert np.array_equal(first, start(1))
    assert not np.array_equal(first, start(2))
    assert not np.array_equal(*first)


@pytest.mark.parametrize(
    ("make", "key", "law"),
    [
        (lambda: nn.Dense(100, 25), "weight", stats.uniform(-0.1, 0.2)),
        (lambda: nn.Conv2d(8, 24, 5, groups=2), "weight", stats.uniform(-0.1, 0.2)),
        (lambda: nn.Bilinear(100, 4, 6), "weight", stats.uniform(-0.1, 0.2)),
        (lambda: nn.GRU(9, 100), "input_weight", stats.uniform(-0.1, 0.2)),
        (lambda: nn.MultiHeadAttention(150, 2), "key.weight", stats.uniform(-0.1, 0.2)),
        (lambda: nn.Embedding(50, 50), "weight", stats.norm()),
    ],
)
def test_starting_distributions(make, key, law):
    graph.seed(0)
    assert stats.kstest(make().variables[key].value.ravel(), law.cdf).pvalue > 1e-3


@pytest.mark.parametrize("shape", [(3,), (2, 2, 3)])
def test_batch_norm_trains_on_the_batch_and_tracks_it(shape, backend):
    layer, x = nn.BatchNorm(3), batch(*shape)
    training = graph.Placeholder((), dtype=bool, default=False)
    step = graph.compile(layer(x, training=training), updates=layer.updates)
    data = np.random.default_rng(0).normal(2, 3, (5, *shape))
    pixels = data.reshape(-1, 3)

    expected = (data - pixels.mean(0)) / np.sqrt(pixels.var(0) + 1e-5)
    np.testing.assert_allclose(step({x: data, training: True}), expected)
    mean, variance = 0.1 * pixels.mean(0), 0.9 + 0.1 * pixels.var(0, ddof=1)
    np.testing.assert_allclose(step({x: data}), (data - mean) / np.sqrt(variance + 1e-5))
    np.testing.assert_allclose(layer.running_mean.value, mean)
    np.testing.assert_allclose(layer.running_var.value, variance)


def test_a_batch_of_one_leaves_the_running_statistics_alone(backend):
    layer, x = nn.BatchNorm(2), batch(2)
    graph.run(layer(x, training=True), {x: [[3.0, 4.0]]}, updates=layer.updates)
    assert layer.running_mean.value.tolist() == [0, 0]
    assert layer.running_var.value.tolist() == [1, 1]


@pytest.mark.parametrize(
    "make", [lambda: nn.LayerNorm(2), lambda: nn.GroupNorm(1, 2), lambda: nn.BatchNorm(2)]
)
def test_half_precision_is_standardised_without_overflow(make, backend):
    with graph.default_dtype("float16"):
        model, x = nn.Sequential(make()), batch(2)
    y = graph.run(model(x, training=True), {x: [[0, 4000], [4000, 0]]}, updates=model.updates)
    assert y.dtype == np.float16
    assert y.tolist() == [[-1, 1], [1, -1]]
    assert all(np.isfinite(state.value).all() for state in model.variables.values())


def test_updates_come_from_training_and_outlast_a_later_evaluation():
    model, x = nn.Sequential(nn.Dense(2, 2), nn.Sequential(nn.BatchNorm(2))), batch(2)
    model(x)
    assert model.updates == {}
    loss = graph.ReduceMean(model(x, training=True))
    model(x)
    assert set(model.updates) == {model[1][0].running_mean, model[1][0].running_var}
    assert not set(model.updates) & set(optim.SGD(0.1).minimize(loss, model.variables))


def test_dropout_acts_only_in_training(backend):
    x, training = batch(50), graph.Placeholder((), dtype=bool)
    program = graph.compile(nn.Sequential(nn.Dropout(0.75))(x, training=training), [x, training])
    ones = np.ones((100, 50))
    assert np.array_equal(program(ones, False), ones)
    dropped = program(ones, True, seed=0)
    assert set(dropped.flat) == {0, 4}
    assert abs(dropped.mean() - 1) < 0.1


@pytest.mark.parametrize("make", [nn.GRU, nn.LSTM])
def test_padding_reaches_neither_outputs_nor_gradients(make, backend):
    layer, xs, length = make(1, 2), batch(3, 1), batch(dtype=int)
    outputs, _ = layer(xs, length=length)
    program = graph.compile([outputs, graph.Grad(outputs, layer.input_weight)], [xs, length])
    clean, dirty = (program([[[1], [2], [fill]]], [2]) for fill in (0, np.nan))
    assert all(np.array_equal(a, b) for a, b in zip(clean, dirty))
    for wrong in (-1, 4):
        with pytest.raises(graph.BoundsError, match="length"):
            program(np.ones((1, 3, 1)), [wrong])


def test_noise_words_follow_the_powered_counts(backend):
    counts = np.array([0, 16, 1, 0, 81, 0])
    words = graph.run(nn.NegativeSampling(2, counts).sample(batched=True), n=4000, seed=0)
    seen = np.bincount(words.ravel(), minlength=6)
    assert seen[counts == 0].tolist() == [0, 0, 0]
    assert stats.chisquare(seen[counts > 0], np.array([8, 1, 27]) / 36 * words.size).pvalue > 1e-3


def test_each_example_draws_its_own_noise(backend):
    layer, x, label = nn.NegativeSampling(1, np.ones(50)), batch(1), batch(dtype=int)
    layer.weight.value = np.linspace(-2, 2, 50)[:, None]
    losses = graph.run(layer(x, label), {x: np.ones((8, 1)), label: [0] * 8}, seed=0)
    assert len(set(losses)) == 8


@pytest.mark.parametrize("index", [-1, 3])
def test_an_embedding_refuses_an_index_out_of_range(index, backend):
    x = batch(dtype=int)
    with pytest.raises(graph.BoundsError, match=f"(?s)(?=.*Embedding).*{index}"):
        graph.run(nn.Embedding(3, 2)(x), {x: [0, index]})


@pytest.mark.parametrize(
    ("mistake", "error", "words"),
    [
        (lambda: nn.Dense(0, 3), graph.ShapeError, "positive whole number for n_in"),
        (lambda: nn.Dense(4, 2, name="top")(batch(3)), graph.ShapeError, r"'top'.*4\).*x \(3,\)"),
        (lambda: nn.Conv2d(3, 4, 3)(batch(3, 8, 8)), graph.ShapeError, r"\(height, width, 3\)"),
        (lambda: nn.Dense(4, 2, graph.ReLU), graph.DTypeError, "True or False for bias"),
        (lambda: nn.LSTM(4, 2, 2), graph.DTypeError, "True or False for bias"),
        (
            lambda: nn.Sequential(nn.LSTM(2, 2), nn.Dense(2, 1))(batch(3, 2)),
            graph.DTypeError,
            r"\(outputs, state\)",
        ),
        (lambda: nn.Conv2d(3, 4, 3, groups=2), graph.ShapeError, "2 groups"),
        (lambda: nn.Embedding(3, 2)(batch()), graph.DTypeError, "must be integers"),
        (lambda: nn.GroupNorm(2, 5), graph.ShapeError, "5 channels in 2 groups"),
        (lambda: nn.BatchNorm(1)([1.0], training=True), graph.BatchError, "needs a batch"),
        (lambda: nn.Dropout(1.5), graph.GraphError, "rate from 0 to 1"),
        (lambda: nn.Dropout()(batch(), training="no"), graph.DTypeError, "bool"),
        (lambda: nn.GRU(2, 2)(batch(2)), graph.ShapeError, r"\(time, 2\)"),
        (lambda: nn.LSTM(2, 2)(batch(3, 2), batch(2)), graph.ShapeError, r"pair \(h, c\)"),
        (lambda: nn.MultiHeadAttention(4, 3), graph.ShapeError, "3 heads"),
        (
            lambda: nn.MultiHeadAttention(2, 1)(batch(3, 2), mask=[True] * 2),
            graph.ShapeError,
            "mask",
        ),
        (lambda: nn.MultiHeadAttention(2, 1)(batch(1, 2), mask=[1]), graph.DTypeError, "bool"),
        (lambda: nn.NegativeSampling(2, [0, 0]), graph.GraphError, "not all 0"),
        (lambda: nn.Sequential([nn.Dense(1, 1)]), graph.DTypeError, "separate arguments"),
        (lambda: nn.depth_to_space(batch(2, 2, 6), 2), graph.ShapeError, "multiple of 4"),
        (lambda: nn.space_to_depth(batch(3, 2, 1), 2), graph.ShapeError, "multiples of 2"),
    ],
)
def test_mistakes_are_refused_at_the_users_line(mistake, error, words):
    with pytest.raises(error, match=words) as caught:
        mistake()
    assert caught.value.source.file == __file__
