"""Derivatives at zeros, ties and infinities, and of graphs that are very deep or much shared."""

import numpy as np

from graphc import graph
from graphc.graph import Grad, Placeholder, run
from graphc.ir import topological

INF = np.inf


def derivatives(f, value, order=1):
    """The value of `f`, and of its derivatives up to `order`, at a fed input."""
    x = Placeholder(np.shape(value))
    nodes = [f(x)]
    for _ in range(order):
        nodes.append(Grad(nodes[-1], x))
    return [result.tolist() for result in run(nodes, {x: value})]


def test_masked_scores(backend):
    assert derivatives(graph.LogSumExp, [-INF, 0, 0])[1] == [0, 0.5, 0.5]
    assert derivatives(graph.LogSumExp, [-INF, -INF], 2) == [-INF, [0, 0], [0, 0]]
    value, slope = derivatives(lambda x: graph.Softmax(x) * [1, 2, 4], [-INF, 0, 0])
    assert (value, slope) == ([0, 1, 2], [0, -0.5, 0.5])
    assert derivatives(lambda x: graph.LogSoftmax(x)[1], [-INF, 0, 0])[1] == [0, 0.5, -0.5]
    assert derivatives(lambda x: graph.LogAddExp(x[0], x[1]), [-INF, -INF]) == [-INF, [0, 0]]


def test_powers_at_zero(backend):
    assert derivatives(lambda x: x**2, 0, 3) == [0, 0, 2, 0]
    assert derivatives(lambda x: x**3.0, 0, 5) == [0, 0, 0, 6, 0, 0]
    assert derivatives(lambda x: x**0, 0) == [1, 0]
    assert derivatives(lambda y: 0**y, 2, 2) == [0, 0, 0]
    assert derivatives(lambda x: x ** Placeholder(default=2), 0, 4) == [0, 0, 2, 0, 0]


def test_norms_at_zero(backend):
    for f in (graph.Norm, graph.Std, lambda x: graph.Norm(x, p=3), lambda x: graph.Norm(x, p=1)):
        assert derivatives(f, [0, 0], 2) == [0, [0, 0], [0, 0]]
    assert derivatives(lambda x: graph.Exp(-graph.Norm(x - 1)), [1, 1]) == [1, [0, 0]]


def test_a_squared_norm_is_smooth_at_zero(backend):
    for square in (graph.Square, lambda r: r**2, lambda r: r * r):
        assert derivatives(lambda x, f=square: f(graph.Norm(x)), [0, 0], 2)[2] == [2, 2]
    x = Placeholder((2,))
    hessian = run(graph.Hessian(graph.Std(x) ** 2, x), {x: [1, 1]})
    assert hessian.tolist() == [[0.5, -0.5], [-0.5, 0.5]]


def test_products_with_zeros(backend):
    x = Placeholder((3,))
    y = graph.ReduceProd(x)
    slope, hessian = run([Grad(y, x), graph.Hessian(y, x)], {x: [2, 0, 5]})
    assert slope.tolist() == [0, 10, 0]
    assert hessian.tolist() == [[0, 5, 0], [5, 0, 2], [0, 2, 0]]
    assert derivatives(graph.ReduceProd, [0, 0, 0], 3)[1:] == [[0] * 3, [0] * 3, [2] * 3]


def test_ties_and_kinks(backend):
    assert derivatives(graph.ReduceMax, [3, 3, 1])[1] == [0.5, 0.5, 0]
    assert derivatives(graph.ReduceMin, [1, 1, 1, 1])[1] == [0.25] * 4
    assert derivatives(lambda x: graph.Maximum(x, x), 2)[1] == 1
    assert derivatives(lambda x: graph.Minimum(x, 2), [1, 2, 3])[1] == [1, 0.5, 0]
    assert derivatives(lambda x: graph.Clip(x, 0, 1), [-1, 0, 1, 2])[1] == [0, 1, 1, 0]
    assert derivatives(abs, [-1, 0, 1])[1] == [-1, 0, 1]
    pooled = derivatives(lambda x: graph.MaxPooling2d(x.reshape(2, 2, 1), 2), [1, 3, 3, 3])
    assert pooled[1] == [0, 1, 0, 0]


def test_saturation(backend):
    ends = [-1000, 1000]
    assert derivatives(graph.Tanh, ends, 2) == [[-1, 1], [0, 0], [0, 0]]
    assert derivatives(graph.Sigmoid, ends, 2) == [[0, 1], [0, 0], [0, 0]]
    assert derivatives(graph.Softplus, ends, 2) == [[0, 1000], [0, 1], [0, 0]]


def test_repeated_indices(backend):
    assert derivatives(lambda x: x[[0, 0, 2]], [1, 2, 3])[1] == [2, 0, 1]
    assert derivatives(lambda x: x[[0, -3, 2]] ** 2, [1, 2, 3], 2)[2] == [4, 0, 2]


def test_depth(backend):
    x = y = Placeholder()
    for _ in range(2000):
        y = graph.Sin(y)
    expected = [0.038662301280887656, 4.415885002312244e-05]
    np.testing.assert_allclose(run([y, Grad(y, x)], {x: 1.0}), expected, 1e-11)


def test_sharing(backend):
    x = h = Placeholder(name="x")
    for _ in range(100):
        h = h + h
    assert run(Grad(h, x), {x: 1.0}) == 2.0**100
    assert len(graph.formula(Grad(h, x))) < 10_000


def test_a_gradient_grows_no_faster_than_a_chain_of_branches():
    def size(depth):
        x = h = Placeholder()
        for _ in range(depth):
            h = graph.Where(h > 1, graph.Log(h), graph.Where(h < 0, h * h, h))
        return len(topological([Grad(h, x)]))

    assert size(400) <= 10.5 * size(40)
