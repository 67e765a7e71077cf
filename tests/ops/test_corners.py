"""Derivatives at zeros, ties and infinities. The expected values are worked out by hand."""

import itertools
import math

import numpy as np
import pytest
from numpy import inf, nan

import graphc as graph


def derivatives(function, at, order=1, dtype=None):
    """The value and the gradients of the sum, up to `order`."""
    x = graph.Placeholder(np.shape(at), dtype=dtype)
    nodes = [function(x)]
    for _ in range(order):
        nodes.append(graph.Grad(nodes[-1], x))
    return graph.run(nodes, {x: at})


def assert_close(got, expected):
    for actual, wanted in zip(got, expected, strict=True):
        np.testing.assert_allclose(actual, wanted, rtol=1e-14, atol=1e-15)


@pytest.mark.parametrize("power", [0, 1, 2, 3.0])
@pytest.mark.parametrize("wrap", [lambda n: n, lambda n: graph.Variable(value=n)])
def test_whole_powers_at_zero_to_any_order(backend, power, wrap):
    expected = [math.factorial(k) * (k == power) for k in range(5)]
    assert derivatives(lambda x: x ** wrap(power), 0.0, 4) == expected


def test_a_power_of_zero_is_flat_in_its_exponent(backend):
    assert derivatives(lambda y: 0**y, 2.0, 2) == [0, 0, 0]


@pytest.mark.parametrize("power", [0, 1, 2])
def test_mixed_derivatives_against_a_constant_exponent(backend, power):
    x, y = graph.Constant(3), graph.Constant(power)
    mixed = [graph.Grad(graph.Grad(x**y, a), b) for a, b in ((x, y), (y, x))]
    assert_close(graph.run(mixed), [3.0 ** (power - 1) * (1 + power * math.log(3))] * 2)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_small_powers_keep_the_special_values_and_the_accuracy_of_pow(backend, dtype):
    values = np.array([0.0, -0.0, inf, -inf, nan, -1.7, 0.3, 1e-20, 1e19, 123.456], dtype)
    powers = [-3, -2, -1.5, -1, -0.5, 1, 1.5, 2, 2.5, 3, 4, 4.5, 5, 12]
    x = graph.Placeholder(values.shape, dtype=dtype)
    for power, got in zip(powers, graph.run([x**power for power in powers], {x: values})):
        with np.errstate(all="ignore"):
            expected = (values.astype(np.longdouble) ** np.full(10, power)).astype(dtype)
        limits = np.finfo(dtype)
        np.testing.assert_allclose(got, expected, 2 * limits.eps, 4 * limits.smallest_subnormal)
        np.testing.assert_array_equal(np.signbit(got[:2]), np.signbit(expected[:2]))


@pytest.mark.parametrize(
    "norm",
    [
        graph.Norm,
        graph.Std,
        lambda x: graph.Norm(x, p=1),
        lambda x: graph.Norm(x, p=1.5),
        lambda x: graph.Norm(x, p=3),
        lambda x: graph.Norm(x, p=inf),
        lambda x: graph.Sqrt(graph.Norm(x)),
    ],
)
def test_a_norm_is_flat_at_zero(backend, norm):
    assert_close(derivatives(norm, [0.0, 0.0], 2), [0, [0, 0], [0, 0]])


@pytest.mark.parametrize("batched", [False, True])
def test_products_with_zeros_to_the_fourth_order(backend, batched):
    x = graph.Placeholder(() if batched else (5,), batched)
    nodes = [graph.ReduceProd(x)]
    for _ in range(3 if batched else 4):
        nodes.append(graph.Grad(nodes[-1], x))
    for factors in (
        [2, 3, 5, 7, 4],
        [2, 0, 5, 7, 4],
        [0, 3, 0, 7, 4],
        [0, 0, 5, 0, 4],
        [0, 0, 0, 0, 4],
    ):
        for order, got in enumerate(graph.run(nodes[1:], {x: factors})):
            # Each derivative removes one more factor, in every possible order.
            expected = [
                math.factorial(order)
                * sum(map(math.prod, itertools.combinations(np.delete(factors, i), 4 - order)))
                for i in range(5)
            ]
            np.testing.assert_allclose(got, expected, atol=1e-9)


@pytest.mark.parametrize(
    ("function", "at", "slope"),
    [
        (graph.ReduceMax, [3, 3, 1], [0.5, 0.5, 0]),
        (graph.ReduceMin, [inf, inf], [0.5, 0.5]),
        (graph.ReduceMax, [1, nan, 2], [0, 1, 0]),
        (lambda x: graph.Maximum(x, x), [2, -inf], [1, 1]),
        (lambda x: graph.Minimum(x, 1), [0, 1, 2], [1, 0.5, 0]),
        (lambda x: graph.Clip(x, 0, 1), [-1, 0, 0.5, 1, 2], [0, 1, 1, 1, 0]),
        (lambda x: graph.Clip(x, None, 1), [-inf, 1, 2], [1, 1, 0]),
        (lambda x: graph.Clip([-1, 0, 5], x, 2), [0, 0, 3], [1, 0, 0]),
        (graph.ReLU, [-1, 0, 1], [0, 1, 1]),
        (lambda x: graph.ReLU(x, 0.1), [-1, 0, 1], [0.1, 1, 1]),
        (abs, [-1, 0, 1], [-1, 0, 1]),
        (lambda x: graph.Sqrt(graph.ReLU(x)), [-1, 4], [0, 0.25]),
        (lambda x: graph.Maximum(graph.Log(x), 0), [0, 2], [0, 0.5]),
        (lambda x: graph.ReduceMax(graph.Log(x)), [0, 2], [0, 0.5]),
        (lambda x: graph.Where(x > 0, 1.0, 0.0), [1, -1], [0, 0]),
        (lambda x: graph.Cast(x, int) + graph.Floor(x) + graph.ArgMax(x), [1.5], [0]),
        (lambda x: graph.StraightThrough(graph.Floor(x), x) ** 2, [1.5], [2]),
        (lambda x: 1e200 / x, [1e200], [-1e-200]),
        (graph.Expm1, [-50], [math.exp(-50)]),
        (lambda x: graph.Arctan2(x, 1e-200), [1e-200], [0.5e200]),
    ],
)
def test_slopes_at_kinks_and_extremes(backend, function, at, slope):
    np.testing.assert_allclose(derivatives(function, at)[1], slope, rtol=1e-14)


def test_examples_that_tie_share_the_gradient(backend):
    x = graph.Placeholder((2,), batched=True)
    slopes = [graph.Grad(graph.BatchMax(x), x), graph.Grad(graph.ReduceMin(x), x)]
    got = graph.run(slopes, {x: [[3, 1], [3, 2], [1, 1]]})
    assert_close(got, [[[0.5, 0], [0.5, 1], [0, 0]], np.array([[0, 1], [0, 0], [1, 1]]) / 3])


def test_nan_wins_every_maximum(backend):
    x = graph.Placeholder((19,), batched=True)
    data = np.where(np.eye(19), nan, np.arange(19.0) - 9)
    each = [graph.ReLU(x), graph.ReLU(x, 0.1), graph.Minimum(0, x), graph.Clip(x, 0, 1)]
    whole = [graph.ReduceMax(x, 0), graph.ReduceMin(x, 0), graph.BatchMax(x), graph.LogSumExp(x)]
    each, whole, places = graph.run((each, whole, [graph.ArgMax(x), graph.ArgMin(x)]), {x: data})
    assert (np.isnan(each) == np.isnan(data)).all() and np.isnan(whole).all()
    np.testing.assert_array_equal(places, [np.arange(19)] * 2)


def test_masked_scores_have_no_weight_and_no_gradient(backend):
    x = graph.Placeholder((3,), batched=True)
    total, chances, logs = graph.LogSumExp(x), graph.Softmax(x), graph.LogSoftmax(x)
    slopes = [graph.Grad(y, x) for y in (total, chances[1], logs[1])]
    fetches = [total, chances, logs, *slopes, graph.Grad(slopes[0][1], x)]
    halves, bend, half = [[0, 0.5, 0.5], [0] * 3], [[0, 0.25, -0.25], [0] * 3], math.log(0.5)
    expected = [[-half, -inf], halves, [[-inf, half, half], [-inf] * 3]]
    expected += [halves, bend, [[0, 0.5, -0.5], [0, 1, 0]], bend]
    assert_close(graph.run(fetches, {x: [[-inf, 0, 0], [-inf] * 3]}), expected)


def test_log_add_exp_of_masked_scores(backend):
    got = derivatives(lambda x: graph.LogAddExp(x, [-inf, 0, -inf, 1]), [-inf, -inf, 0, 1], 2)
    assert_close(got, [[-inf, 0, 0, 1 + math.log(2)], [0, 0, 1, 0.5], [0, 0, 0, 0.25]])


def test_huge_scores_keep_their_gradient(backend):
    assert_close(derivatives(graph.LogSumExp, [2.0**40] * 2, 1, "f4"), [2.0**40, [0.5, 0.5]])
    assert derivatives(graph.LogSumExp, [inf, 0], 0) == [inf]


@pytest.mark.parametrize(
    ("function", "values", "slopes"),
    [
        (graph.Tanh, [-1, 1], [0, 0]),
        (graph.Sigmoid, [0, 1], [0, 0]),
        (graph.Softplus, [0, 1000], [0, 1]),
        (graph.Erf, [-1, 1], [0, 0]),
    ],
)
def test_saturation_stays_finite(backend, function, values, slopes):
    assert_close(derivatives(function, [-1000, 1000], 3), [values, slopes, [0, 0], [0, 0]])


def test_narrow_integers_are_differentiated_as_real_numbers(backend):
    x = graph.Placeholder((2,), dtype="i1")
    slopes = [graph.Grad(y, x) for y in (x**3, graph.Square(x), graph.ReduceProd(x), x @ x)]
    got = graph.run(slopes, {x: [100, -128]})
    assert_close(got, [[30000, 49152], [200, -256], [-128, 100], [200, -256]])


def test_gamma_functions_where_scipy_is_slow_or_overflows(backend):
    x = graph.Placeholder(2)
    assert graph.run(graph.LogGamma(x), {x: [5e-324, -5e-324]}) == pytest.approx(1074 * np.log(2))
    # By reflection, with the leading terms of the series for a large argument.
    far = np.array([-1e13 - 0.25, -1e6 - 0.25])
    first, second = graph.run([graph.Polygamma(n, x) for n in (1, 2)], {x: far})
    np.testing.assert_allclose(first, 2 * np.pi**2 - 1 / (0.5 - far), rtol=1e-14)
    np.testing.assert_allclose(second, 4 * np.pi**3 - 1 / far**2, rtol=1e-14)
