"""Every part of nn computes its formula, and has the right derivatives."""

import numpy as np
import pytest

from graphc import graph, nn
from graphc.gradcheck import check_grad
from tests.nn.cases import CASES


def strided(array):
    """The same values, neither contiguous nor in C order."""
    return np.asfortranarray(np.repeat(array, 2, axis=0))[::2]


def prepare(case, dtype="float64"):
    """The case's layer with random weights, its result, and non-contiguous feeds."""
    rng = np.random.default_rng(0)
    with graph.default_dtype(dtype):
        layer = case.make()
    for variable in layer.variables.values():
        variable.value = rng.uniform(-1 if variable.trainable else 0.5, 1, variable.shape)
    feeds = {}
    for given in case.inputs:
        array = rng.normal(size=(3, *given)) if isinstance(given, tuple) else given
        kind = dtype if array.dtype.kind == "f" else array.dtype
        feeds[graph.Placeholder(array.shape[1:], True, kind)] = strided(array)
    return layer, case.apply(layer, *feeds), feeds


def test_every_public_name_has_a_case():
    assert {name.split()[0] for name in CASES} == set(nn.__all__) - {"Layer"}


@pytest.mark.parametrize("name", CASES)
def test_value_matches_the_reference(name, backend):
    layer, y, feeds = prepare(CASES[name])
    weights = {key: variable.value for key, variable in layer.variables.items()}
    expected = [CASES[name].reference(weights, *example) for example in zip(*feeds.values())]
    np.testing.assert_allclose(graph.run(y, feeds), expected, rtol=1e-10, atol=1e-12, strict=True)


@pytest.mark.parametrize("name", CASES)
def test_gradients_of_inputs_and_parameters(name, backend):
    layer, y, feeds = prepare(CASES[name])
    parameters = [variable for variable in layer.variables.values() if variable.trainable]
    check_grad(y, [x for x in feeds if x.dtype.kind == "f"] + parameters, feeds)


@pytest.mark.parametrize("name", CASES)
def test_float32_is_not_widened(name):
    _, y, _ = prepare(CASES[name], "float32")
    assert y.dtype == np.float32


@pytest.mark.parametrize(
    "make",
    [lambda: nn.BatchNorm(3), lambda: nn.Dropout(0.3), lambda: nn.MultiHeadAttention(3, 1, 0.3)],
)
def test_gradients_in_training(make, backend):
    graph.seed(0)
    x = graph.Placeholder((2, 3), batched=True)
    feed = strided(np.random.default_rng(0).normal(size=(4, 2, 3)))
    check_grad(make()(x, training=True), feeds={x: feed})
