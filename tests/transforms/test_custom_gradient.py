"""Derivatives that the user writes."""

import numpy as np
import pytest

from graphc import graph
from graphc.graph import Grad, Placeholder, Variable, custom_gradient, run


@custom_gradient
def clipped(x, *, limit=1):
    """The identity, with a bounded gradient."""
    return x, lambda grad: graph.Clip(grad, -limit, limit)


@custom_gradient
def product(a, b):
    return a * b, lambda grad: (grad * b, grad * a)


@custom_gradient
def exponential(x):
    y = graph.Exp(x)
    return y, lambda grad: grad * y


def test_backward_replaces_the_derivative(backend):
    x = Placeholder((3,))
    y = clipped(x, limit=2) * [1, 5, -5] + x
    assert [r.tolist() for r in run([y, Grad(y, x)], {x: [1, 1, 1]})] == [[2, 6, -4], [2, 3, -1]]
    assert clipped.__doc__.startswith("The identity")


def test_higher_orders_go_through_backward(backend):
    x = Placeholder()
    slope = Grad(product(x, x) + exponential(2 * x), x)
    assert run([slope, Grad(slope, x), graph.Jvp(product(x, 3), x, 2)], {x: 0}) == [2, 6, 6]


def test_broadcast_axes_and_the_batch_are_summed(backend):
    x, w = Placeholder((2,), batched=True), Variable((), 3.0)
    y = product(x, w)
    total, each = run([Grad(y, w), Grad(y, w, per_example=True)], {x: [[1, 2], [3, 4]]})
    assert (total, each.tolist()) == (10, [3, 7])


def test_none_means_no_gradient_and_other_nodes_keep_theirs(backend):
    x, label, w = Placeholder(), Placeholder(), Variable((), 5.0)
    f = custom_gradient(lambda a, b: (a * b * w, lambda grad: (-grad, None)))
    assert run(Grad(f(x, label), [x, label, w]), {x: 2, label: 3}) == [-1, None, 6]


def test_the_rule_follows_its_node_into_a_loop_and_through_replace(backend):
    x, z = Placeholder((3,)), Placeholder((3,))
    last, _ = graph.Scan(lambda carry, item: (product(carry, item), None), 1.0, x)
    moved = graph.replace(product(x, x), {x: z})
    grads = run([Grad(last, x), Grad(moved, z)], {x: [2, 3, 5], z: [1, 2, 4]})
    assert [g.tolist() for g in grads] == [[15, 10, 6], [2, 4, 8]]


def test_a_rule_for_weights_stays_within_each_example(backend):
    centred = custom_gradient(lambda w: (w, lambda grad: grad - graph.ReduceMean(grad)))
    x, w = Placeholder((2,), batched=True), Variable((2,), 1.0)
    each = run(Grad(x @ centred(w), w, per_example=True), {x: [[1, 3], [10, 30]]})
    assert each.tolist() == [[-1, 1], [-10, 10]]
    with pytest.raises(graph.BatchError, match="combines examples"):
        Grad(centred(x * w), w, per_example=True)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x, r"must return \(y, backward\)"),
        (lambda x: ((x, x), lambda grad: grad), "one node as y"),
        (lambda x: (x, lambda grad: (grad, grad)), "each of its 1 arguments, but returned 2"),
        (lambda x: (x, lambda grad: np.ones(3)), r"shape \(3,\) for argument 0"),
    ],
)
def test_mistakes_are_refused_at_the_call(function, message):
    with pytest.raises(graph.GraphError, match=message):
        custom_gradient(function)(Placeholder((2,)))
