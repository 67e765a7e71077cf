"""Expressions that are written naively still give the right values and slopes."""

import numpy as np
import pytest

from graphc import graph
from graphc.graph import Constant, Exp, Grad, Log, Log1p, Placeholder, Sigmoid, Softmax, run
from graphc.transforms.stabilize import stabilize
from tests.transforms.test_corners import derivatives

LOG2, LOG3 = np.log(2), np.log(3)

# Each is written once, for arrays and for nodes. Then come the input, the value and the gradient.
NAIVE = {
    "log sigmoid": (lambda x: np.log(sigmoid(x)), -800, -800, 1),
    "log quotient": (lambda x: np.log(1 / (1 + np.exp(-x))), -800, -800, 1),
    "log other quotient": (lambda x: np.log(np.exp(x) / (np.exp(x) + 1)), 800, 0, 0),
    "log 1 - sigmoid": (lambda x: np.log(1 - sigmoid(x)), 800, -800, -1),
    "log -sigmoid + 1": (lambda x: np.log(-sigmoid(x) + 1), 800, -800, -1),
    "log 1 - quotient": (lambda x: np.log(1 - 1 / (1 + np.exp(-x))), 800, -800, -1),
    "log1p -sigmoid": (lambda x: np.log1p(-sigmoid(x)), 800, -800, -1),
    "quotient": (lambda x: 1 / (1 + np.exp(-x)), -800, 0, 0),
    "power": (lambda x: (1 + np.exp(x)) ** -1, 800, 0, 0),
    "log 1 + exp": (lambda x: np.log(1 + np.exp(x)), 800, 800, 1),
    "log exp + 1": (lambda x: np.log(np.exp(x) + 1), 800, 800, 1),
    "log 3 + exp": (lambda x: np.log(3 + np.exp(x)), 800, 800, 1),
    "log1p exp": (lambda x: np.log1p(np.exp(x)), 800, 800, 1),
    "log exp": (lambda x: np.log(np.exp(x)), -800, -800, 1),
    "log exp - 1": (lambda x: np.log(np.exp(x) - 1), 800, 800, 1),
    "log expm1": (lambda x: np.log(np.expm1(x)), 800, 800, 1),
    "log 1 - exp": (lambda x: np.log(1 - np.exp(-x)), 1e-30, np.log(1e-30), 1e30),
    "log cosh": (lambda x: np.log(np.cosh(x)), -800, 800 - LOG2, -1),
    "log added": (
        lambda x: np.log(sum_of(np.exp(x[i]) for i in range(3))),
        [800] * 3,
        800 + LOG3,
        [1 / 3] * 3,
    ),
    "log sum": (lambda x: np.log(np.exp(x).sum()), [1000, 1000], 1000 + LOG2, [0.5, 0.5]),
    "log mean": (lambda x: np.log(np.exp(x).mean()), [1000, 1000], 1000, [0.5, 0.5]),
    "log softmax": (lambda x: np.log(softmax(x)), [1000, 0], [0, -1000], [-1, 1]),
    "log indexed": (lambda x: np.log(softmax(x)[1]), [1000, 0], -1000, [-1, 1]),
    "log gathered": (lambda x: np.log(softmax(x)[[1, 1]]), [1000, 0], [-1000] * 2, [-2, 2]),
    "shares": (lambda x: np.exp(x) / np.exp(x).sum(), [1000, 0], [1, 0], [0, 0]),
    "log shares": (lambda x: np.log(np.exp(x) / np.exp(x).sum()), [1000, 0], [0, -1000], [-1, 1]),
}


def sigmoid(x):
    return Sigmoid(x) if isinstance(x, graph.Node) else 1 / (1 + np.exp(-x))


def softmax(x):
    return Softmax(x) if isinstance(x, graph.Node) else np.exp(x) / np.exp(x).sum()


def sum_of(terms):
    first, *rest = terms
    return sum(rest, first)


@pytest.mark.parametrize(("f", "extreme", "value", "slope"), NAIVE.values(), ids=NAIVE)
def test_naive_forms(backend, f, extreme, value, slope):
    x = Placeholder(np.shape(extreme))
    y = f(x)
    program = graph.compile([y, Grad(y, x)], [x])
    for result, expected in zip(program(extreme), (value, slope)):
        np.testing.assert_allclose(result, expected, 1e-13)

    # Where nothing overflows, the stable form is the same function. A complex step gives slopes.
    mild = np.linspace(0.3, 1.1, x.size).reshape(x.shape)
    steps = 1e-30j * np.eye(x.size).reshape(x.size, *x.shape)
    slopes = [np.sum(f(mild + step)).imag * 1e30 for step in steps]
    for result, expected in zip(program(mild), (f(mild), np.reshape(slopes, x.shape))):
        np.testing.assert_allclose(result, expected, 1e-12, 1e-15)


def test_whole_numbers_as_constants(backend):
    low, high, both = Constant(-800), Constant(800), Constant([1000, 1000])
    ys = [Log(Sigmoid(low)), Log(1 + Exp(high)), Log(graph.ReduceSum(Exp(both)))]
    assert run(ys) == [-800, 800, 1000 + LOG2]
    assert [g.tolist() for g in run(Grad(ys, [low, high, both]))] == [1, 1, [0.5, 0.5]]
    assert run(Log(Softmax([1000, 0]))).tolist() == [0, -1000]


def test_sums_over_the_batch(backend):
    x = Placeholder(batched=True)
    for y, value in (
        (Log(graph.ReduceSum(Exp(x))), 1000 + LOG2),
        (Log(graph.BatchMean(Exp(x))), 1000),
    ):
        result, slope = run([y, Grad(y, x)], {x: [1000, 1000]})
        assert (result, slope.tolist()) == (pytest.approx(value, 1e-15), [0.5, 0.5])


def test_second_derivatives_are_stable_too(backend):
    assert derivatives(lambda x: Log(Sigmoid(x)), [-800, 0, 800], 2)[2] == [0, -0.25, 0]


def test_no_rewrite_hides_a_node_that_is_differentiated_against(backend):
    x, one = Placeholder(), Constant(1.0)
    p, e = Sigmoid(x), Exp(x)
    grads = [*Grad(Log(p), [p, x]), Grad(Log(one + e), one), Grad(Log1p(e), e)]
    assert run(grads, {x: 0}) == [2, 0.5, 0.5, 0.5]
    assert run(Grad(Log(e + Exp(e)), e), {x: 0}) == pytest.approx(1)


def test_a_stabilised_node_can_itself_be_differentiated_against(backend):
    x = Placeholder()
    h = 1 / (1 + Exp(-x))
    assert run(Grad(3 * h, [h, x]), {x: -800}) == [3, 0]


@pytest.mark.parametrize("dtype", ["float16", "float32", "int8", "uint8", "int64"])
def test_types_stay_as_they_are(dtype):
    x = Placeholder((2,), batched=True, dtype=dtype)
    ys = [Log(Sigmoid(x)), Log(1 + Exp(x)), Log(graph.ReduceMean(Exp(x))), Log(Softmax(x))]
    for y, stable in zip(ys, stabilize(ys)):
        assert stable is not y
        assert stable.type == y.type


def test_lookalikes_are_left_alone():
    x, z = Placeholder((2, 2)), Placeholder((2, 2))
    ys = [
        Log(2 - Sigmoid(x)),
        Log(-1 + Exp(x) + z),
        2 / (1 + Exp(x)),
        Exp(x) / (1 + Exp(z)),
        Exp(x) / graph.ReduceSum(Exp(x), 1),
        graph.Norm(x, p=3) ** 2,
        graph.Norm(x) ** 3,
    ]
    assert all(stable is y for y, stable in zip(ys, stabilize(ys)))
