"""SciPy's methods find known optima, and leave them in the Variables."""

import numpy as np
import pytest

from graphc import graph, optim


@pytest.mark.parametrize("method", ["L-BFGS-B", "Nelder-Mead", "trust-krylov", "trust-exact"])
def test_least_squares(method, backend):
    rng = np.random.default_rng(0)
    data, targets = rng.normal(size=(20, 2)), rng.normal(size=20)
    x, y = graph.Placeholder((2,), True, name="x"), graph.Placeholder((), True, name="y")
    w, b = graph.Variable(value=np.ones((2, 1))), graph.Variable(value=1.0)
    loss = graph.BatchMean(((x @ w)[0] + b - y) ** 2)

    result = optim.scipy_minimize(loss, [w, b], {"x": data, y: targets}, method, tol=1e-7)
    best, residual, *_ = np.linalg.lstsq(np.column_stack([data, np.ones(20)]), targets)
    np.testing.assert_allclose(result.fun, residual[0] / 20, rtol=1e-6)
    np.testing.assert_allclose(result.x, best, atol=1e-3)
    assert [*w.value[:, 0], b.value] == list(result.x)


def test_bounds_and_options_reach_scipy(backend):
    w = graph.Variable(value=[-1.2, 1], dtype="float32")
    loss = 100 * (w[1] - w[0] ** 2) ** 2 + (1 - w[0]) ** 2
    assert optim.scipy_minimize(loss, maxiter=2).nit == 2
    assert optim.scipy_minimize(loss, options={"maxiter": 1}).nit == 1
    optim.scipy_minimize(loss, bounds=[(None, 0.5), (None, None)])
    np.testing.assert_allclose(w.value, [0.5, 0.25], atol=1e-3)


def test_bounds_may_be_given_for_each_variable(backend):
    free, w = graph.Variable(value=0.0), graph.Variable(value=np.zeros((2, 2)))
    loss = (free - 5) ** 2 + ((w - [[3, 3], [-3, 0.5]]) ** 2).sum()
    optim.scipy_minimize(loss, bounds={w: (None, [1, 2])})
    np.testing.assert_allclose([free.value, *w.value.flat], [5, 1, 2, -3, 0.5], atol=1e-5)


@pytest.mark.parametrize(
    ("keywords", "words"),
    [
        (lambda w: {"x0": [1, 2]}, "starts from the Variables"),
        (lambda w: {"bounds": {"w": (0, 1)}}, "not being minimised"),
        (lambda w: {"bounds": {w: 1}}, r"\(low, high\)"),
        (lambda w: {"bounds": {w: (0, [1, 2, 3])}}, r"\(low, high\)"),
    ],
)
def test_mistakes_are_refused(keywords, words):
    w = graph.Variable(value=[1.0, 2.0])
    with pytest.raises(graph.GraphError, match=words):
        optim.scipy_minimize(w @ w, **keywords(w))


def test_a_random_loss_is_one_fixed_function(backend):
    w, noise = graph.Variable(value=5.0), graph.RandomNormal((), batched=True)
    assert optim.scipy_minimize(graph.BatchMean((w - noise) ** 2), n=9, seed=3).success
    np.testing.assert_allclose(w.value, graph.run(noise, n=9, seed=3).mean(), atol=1e-6)


def test_an_interrupted_search_changes_nothing():
    def interrupt(_):
        raise KeyboardInterrupt

    w = graph.Variable(value=3.0)
    with pytest.raises(KeyboardInterrupt):
        optim.scipy_minimize(graph.Cosh(w), callback=interrupt)
    assert w.value == 3
