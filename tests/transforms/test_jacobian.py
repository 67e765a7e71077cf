"""Jacobian, Hessian, Jvp, and the vectorising that they rest on."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from graphc import graph
from graphc.graph import Hessian, Jacobian, Jvp, Placeholder, Variable, run
from graphc.ir import topological
from graphc.transforms.vectorize import vectorize

RNG = np.random.default_rng(0)
DATA, WEIGHTS = RNG.normal(size=(4, 3)), RNG.normal(size=(3, 2))
SLOPES = 1 - np.tanh(DATA @ WEIGHTS) ** 2


def test_jacobians_of_a_layer_are_per_example(backend):
    x, w = Placeholder((3,), batched=True), Variable(value=WEIGHTS)
    y = graph.Tanh(x @ w)
    by_x, by_w, by_both = run([Jacobian(y, x), Jacobian(y, w), Jacobian(y, [x, w])], {x: DATA})
    assert_allclose(by_x, SLOPES[:, :, None] * WEIGHTS.T, 1e-12)
    assert_allclose(by_w, np.einsum("nj,ni,jk->njik", SLOPES, DATA, np.eye(2)), 1e-12)
    assert_allclose(by_both, np.concatenate([by_x, by_w.reshape(4, 2, 6)], -1), 1e-12)


def test_jacobian_of_a_batch_reduction_by_a_batched_input(backend):
    x = Placeholder((3,), batched=True)
    result = run(Jacobian(graph.BatchMean(x * x), x), {x: DATA})
    assert_allclose(result, DATA[:, None] * np.eye(3) / 2, 1e-12)
    with pytest.raises(graph.BatchError, match="combines examples"):
        Jacobian(x - graph.BatchMean(x), x)


def test_a_jacobian_is_one_subgraph_whatever_its_size():
    def nodes(size):
        x = Placeholder((size,))
        return len(topological([Jacobian(graph.Softmax(graph.Sin(x)), x)]))

    assert nodes(500) == nodes(5)


def test_an_infinite_slope_stays_in_its_own_entry(backend):
    x = Placeholder((2,))
    assert run(Jacobian(graph.Sqrt(x), x), {x: [0, 4]}).tolist() == [[np.inf, 0], [0, 0.25]]


def test_unused_and_empty_inputs_give_zeros(backend):
    x, unused, empty = Placeholder((2,)), Placeholder((3,)), Placeholder((0,))
    fetches = [Jacobian(x, [unused, x]), Hessian(2 * x, x), Jvp(x, unused, 1), Jacobian(empty, x)]
    jacobian, hessian, tangent, nothing = run(fetches, {x: [1, 2], empty: []})
    assert jacobian.tolist() == [[0, 0, 0, 1, 0], [0, 0, 0, 0, 1]]
    assert (hessian.tolist(), tangent.tolist()) == ([[0, 0], [0, 0]], [0, 0])
    assert nothing.shape == (0, 2)


def test_hessian_is_summed_for_weights_and_per_example_for_data(backend):
    x, w = Placeholder((3,), batched=True), Variable(value=WEIGHTS[:, 0])
    each = (x @ w) ** 2
    by_w, by_x = run([Hessian(each, w), Hessian(graph.BatchMean(each), x)], {x: DATA})
    assert_allclose(by_w, 2 * DATA.T @ DATA, 1e-12)
    assert_allclose(by_x, [np.outer(w.value, w.value) / 2] * 4, 1e-12)


def test_hessian_of_a_list_and_the_order_after(backend):
    a, b = Placeholder(), Placeholder((2,))
    hessian = Hessian(a**3 * b[0] + b[1] ** 2, [a, b])
    second, third = run([hessian, Jacobian(hessian, a)], {a: 2, b: [5, 7]})
    assert second.tolist() == [[60, 12, 0], [12, 0, 0], [0, 0, 2]]
    assert third.tolist() == [[30, 12, 0], [12, 0, 0], [0, 0, 0]]


def test_through_a_loop(backend):
    x = Placeholder((3,))
    last, products = graph.Scan(lambda carry, item: (carry * item,) * 2, 1.0, x)
    fetches = [Jacobian(products, x), Hessian(last, x), Jvp(products, x, [1, 1, 1])]
    jacobian, hessian, tangent = run(fetches, {x: [2, 3, 5]})
    assert jacobian.tolist() == [[1, 0, 0], [3, 2, 0], [15, 10, 6]]
    assert hessian.tolist() == [[0, 5, 3], [5, 0, 2], [3, 2, 0]]
    assert tangent.tolist() == [1, 5, 31]


def test_jvp_along_data_and_weights(backend):
    x, v = Placeholder((3,), batched=True), Placeholder((3,), batched=True)
    w, change = Variable(value=WEIGHTS), WEIGHTS[::-1]
    y = graph.Tanh(x @ w)
    each, total = run(Jvp([y, graph.BatchSum(y)], [x, w], [v, change]), {x: DATA, v: DATA[::-1]})
    expected = SLOPES * (DATA[::-1] @ WEIGHTS + DATA @ change)
    assert_allclose(each, expected, 1e-12)
    assert_allclose(total, expected.sum(0), 1e-12)


def test_jvp_makes_no_nan_of_its_own(backend):
    x = Placeholder((3,))
    guarded = Jvp(graph.Where(x > 0, graph.Sqrt(x), 0), x, 2)
    fetches = [guarded, graph.Grad(guarded, x)]
    fetches += [Jvp(graph.Log(x + 1), x, 1), Jvp(graph.Norm(x * [0, 1, 0]), x, 1)]
    results = [result.tolist() for result in run(fetches, {x: [-1, 0, 4]})]
    assert results == [[0, 0, 0.5], [0, 0, -1 / 16], [np.inf, 1, 0.2], 0]


def test_bad_arguments():
    p = Placeholder((2,), name="p")
    for call in (Jacobian, Hessian, lambda y, x: Jvp(y, x, 1)):
        with pytest.raises(graph.GraphError, match="written twice"):
            call(p[0] ** 2, p[0])
    with pytest.raises(graph.ShapeError, match=r"v needs the shape of p \(2,\)"):
        Jvp(p, p, [1, 2, 3])
    with pytest.raises(graph.GraphError, match="list of 2"):
        Jvp(p, [p, p], [p])
    with pytest.raises(graph.GraphError, match="empty list"):
        Jacobian(p, [])


def test_vectorize_is_a_loop_over_the_new_axis(backend):
    row, rows, shared = Placeholder((3,)), Placeholder((4, 3)), graph.Sin(WEIGHTS)
    outputs = [graph.Softmax(row @ shared)[::-1], graph.Sort(row), shared]
    scores, ordered, repeated = run(vectorize(outputs, {row: rows}, 4), {rows: DATA})
    powers = np.exp(DATA @ np.sin(WEIGHTS))
    assert_allclose(scores, (powers / powers.sum(1, keepdims=True))[:, ::-1], 1e-12)
    assert_allclose(ordered, np.sort(DATA))
    assert_allclose(repeated, [np.sin(WEIGHTS)] * 4)
