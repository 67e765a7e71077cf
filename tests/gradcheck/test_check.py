"""check_grad passes right rules, and names wrong ones."""

import numpy as np
import pytest

from graphc import graph
from graphc.gradcheck import check_grad
from graphc.graph import Constant, Placeholder, Variable
from graphc.ops import elementwise

DATA = np.random.default_rng(0).normal(size=(3, 2))


def scale_rule(monkeypatch, function, factor):
    row = elementwise.TABLE[function]
    rules = tuple(lambda *args, rule=rule: factor * rule(*args) for rule in row.derivatives)
    monkeypatch.setitem(elementwise.TABLE, function, row._replace(derivatives=rules))


def network(dtype="float64"):
    x = Placeholder((2,), batched=True, dtype=dtype, name="x")
    w = Variable(value=DATA[:2], dtype=dtype, name="w")
    hidden = graph.Dropout(graph.Tanh(x @ w, name="hidden"), 0.25)
    noisy = graph.Sin(hidden) + graph.RandomNormal((2,), dtype=dtype)
    return graph.ReduceMean(graph.LogSoftmax(noisy)[0]), w


def test_a_float32_network_with_random_draws_passes_and_is_unchanged(backend):
    loss, w = network("float32")
    data, before = DATA.copy(), w.value.copy()
    check_grad(loss, feeds={"x": data}, order=2)
    assert (w.value == before).all() and (data == DATA).all()


def test_constants_intermediates_loops_and_weights(backend):
    x = Constant(DATA, "float32")
    h = graph.Sin(x)
    last, steps = graph.Scan(lambda c, row: (graph.Tanh(c * row), c), np.ones(2, "float32"), h)
    check_grad([last, steps], [x, h], grad_y=[2, None])


def test_scales_far_from_one_and_masked_scores():
    x = Placeholder((3,))
    check_grad(graph.Log(x), x, {x: [1e-7, 1, 1e7]})
    check_grad(graph.LogSoftmax(x), x, {x: [-np.inf, 1, 2]})
    check_grad(1e6 + graph.Sin(1e3 * x), x, {x: [0.1, 1, 2]})


@pytest.mark.parametrize("factor", [-1, 1.01])
def test_a_wrong_rule_is_named(backend, monkeypatch, factor):
    scale_rule(monkeypatch, "tanh", factor)
    loss, w = network()
    expected = r"(?s)gradient for w \(2, 2\).*element \(\d, \d\).*rule of Tanh 'hidden'.*x @ w"
    with pytest.raises(AssertionError, match=expected):
        check_grad(loss, w, {"x": DATA})


def test_a_rule_that_only_a_higher_order_uses(monkeypatch):
    scale_rule(monkeypatch, "cos", 1.01)
    x = Variable(value=DATA)
    check_grad(graph.Sin(x))
    with pytest.raises(AssertionError, match=r"(?s)order 2.*rule of Cos.*gradient of Sin"):
        check_grad(graph.Sin(x), order=2)


def test_a_wrong_rule_inside_a_loop(monkeypatch):
    scale_rule(monkeypatch, "sin", 1.01)
    x = Variable(value=DATA)
    last, _ = graph.Scan(lambda carry, row: (graph.Sin(carry) + row, None), np.ones(2), x)
    with pytest.raises(AssertionError, match="rule of Sin"):
        check_grad(last)


def test_users_rules_are_named():
    class Cube(graph.CustomOp):
        def infer(self, x):
            return [(x.shape, x.dtype)] * 2

        def evaluate(self, xp, x):
            return x**3, x

        def gradient(self, inputs, outputs, grad_outputs, wanted):
            return [grad_outputs[0] * 2 * inputs[0] ** 2]

    @graph.custom_gradient
    def double(x):
        return 2 * x, lambda grad: grad

    @graph.custom_gradient
    def triple(x):
        return 3 * x, lambda grad: 3 * grad

    x = Placeholder((2,), batched=True, dtype="float32")
    with pytest.raises(AssertionError, match=r"(?s)example \d, element.*rule of Cube"):
        check_grad(graph.Sin(Cube()(triple(x))[0]), feeds={x: DATA})
    with pytest.raises(AssertionError, match=r"rule of custom_gradient\(double\)"):
        check_grad(graph.Exp(double(triple(x))), feeds={x: DATA})
    with pytest.raises(AssertionError, match="StopGradient"):
        check_grad(x * graph.StopGradient(x), feeds={x: DATA})


def test_dodge_moves_off_kinks_but_hides_no_fault(monkeypatch):
    x = Variable(value=[0.0, 1.0, 0.0])
    y = graph.ReLU(x) + graph.Floor(x) + graph.Sin(x)
    with pytest.raises(AssertionError, match="dodge=True"):
        check_grad(y)
    check_grad(y, dodge=True, order=2)
    scale_rule(monkeypatch, "sin", 1.01)
    with pytest.raises(AssertionError, match="rule of Sin"):
        check_grad(y, dodge=True)


def test_a_nan_never_passes():
    with pytest.raises(AssertionError, match="not finite"):
        check_grad(graph.Log(Variable(value=-1.0)))


def test_bad_arguments():
    x = Placeholder((2,), name="x")
    with pytest.raises(graph.GraphError, match="nothing to check"):
        check_grad(Constant(1.0) * Variable((), 1.0, trainable=False))
    with pytest.raises(graph.FeedError, match="x"):
        check_grad(x * x)
    with pytest.raises(graph.GraphError, match="order of 1 or more"):
        check_grad(x, order=0)
    with pytest.raises(graph.ShapeError, match="grad_y"):
        check_grad(x, x, {x: [1, 2]}, grad_y=np.ones(3))


def test_feeds_in_the_place_of_wrt_are_refused():
    x = graph.Placeholder()
    with pytest.raises(graph.DTypeError, match="feeds="):
        check_grad(x * x, {x: 1.0})
