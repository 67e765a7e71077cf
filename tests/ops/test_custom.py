"""Operations that users write themselves."""

import numpy as np
import pytest

from graphc import graph
from graphc.gradcheck import check_grad


class Polar(graph.CustomOp):
    """`scale * sin(angle)` and `scale * cos(angle)`. Its gradient uses the op itself."""

    def __init__(self, vectorized=False):
        self.vectorized, self.shapes, self.asked = vectorized, [], []

    def infer(self, angle, scale):
        return [(angle.shape, angle.dtype)] * 2

    def evaluate(self, xp, angle, scale):
        self.shapes.append((angle.shape, scale.shape))
        return scale[..., None] * xp.sin(angle), scale[..., None] * xp.cos(angle)

    def gradient(self, inputs, outputs, grad_outputs, wanted):
        self.asked.append(([grad is None for grad in grad_outputs], wanted))
        first, second = (0 if grad is None else grad for grad in grad_outputs)
        sin, cos = self(inputs[0] + 0 * (first + second), 1.0)
        slopes = first * outputs[1] - second * outputs[0], (first * sin + second * cos).sum()
        return [slopes[position] for position in wanted]


class Faulty(graph.CustomOp):
    """The identity, but for the methods that are given."""

    def __init__(self, **methods):
        vars(self).update(methods)

    def infer(self, x):
        return [(x.shape, x.dtype)]

    def evaluate(self, xp, x):
        return x


ANGLES = np.arange(12.0).reshape(4, 3) / 7
both_ways = pytest.mark.parametrize("vectorized", [False, True])


@both_ways
def test_values_with_a_batched_and_an_unbatched_input(backend, vectorized):
    op, x = Polar(vectorized), graph.Placeholder(3, True)
    outputs = op(x, 2.0)
    np.testing.assert_allclose(
        graph.run(outputs, {x: ANGLES}), [2 * np.sin(ANGLES), 2 * np.cos(ANGLES)]
    )
    assert op.shapes == ([((4, 3), (4,))] if vectorized else [((3,), ())] * 4)
    assert np.shape(graph.run(outputs, {x: ANGLES[:0]})) == (2, 0, 3)


@both_ways
def test_derivatives_to_second_order(backend, vectorized):
    x, scale = graph.Placeholder(3, True), graph.Variable(value=1.5)
    sin, cos = Polar(vectorized)(x, scale)
    check_grad(sin * cos + sin, feeds={x: ANGLES}, order=2)


def test_gradient_is_told_what_is_unused_and_what_is_wanted():
    op, x, scale = Polar(), graph.Placeholder(3), graph.Placeholder()
    graph.Grad(op(x, scale)[1], scale)
    assert op.asked == [([True, False], (1,))]


@both_ways
def test_jacobian_and_its_gradient_map_the_op(backend, vectorized):
    x = graph.Placeholder(3, True)
    sin, _ = Polar(vectorized)(x, 2.0)
    jacobian = graph.Jacobian(sin, x)
    value, slope = graph.run((jacobian, graph.Grad(jacobian, x)), {x: ANGLES})
    np.testing.assert_allclose(value, 2 * np.cos(ANGLES)[..., None] * np.eye(3), atol=1e-14)
    np.testing.assert_allclose(slope, -2 * np.sin(ANGLES), atol=1e-14)


def test_jacobian_of_a_linear_op_that_is_its_own_adjoint(backend):
    op = Faulty(evaluate=lambda xp, x: x[::-1], gradient=lambda xs, ys, gs, wanted: [op(gs[0])])
    x = graph.Placeholder(3)
    jacobian = graph.run(graph.Jacobian(op(x * x), x), {x: [1, 2, 3]})
    np.testing.assert_array_equal(jacobian, np.diag([2, 4, 6])[::-1])


@pytest.mark.parametrize("result", [2, 2.0, np.float32(2), (np.float32(2),), [2.0]])
def test_one_output_may_be_a_number_or_be_wrapped(backend, result):
    x = graph.Placeholder((), dtype="float32")
    assert graph.run(Faulty(evaluate=lambda xp, x: result)(x), {x: 0}) == 2


def overwrite(xp, x):
    x[...] = 0
    return x


@pytest.mark.parametrize(
    ("evaluate", "error", "message"),
    [
        (lambda xp, x: 1 / 0, graph.GraphError, "ZeroDivisionError"),
        (overwrite, graph.GraphError, "read-only"),
        (lambda xp, x: x[:1], graph.ShapeError, r"\(3,\), but has \(1,\)"),
        (lambda xp, x: x.astype("float32"), graph.DTypeError, "float64.*float32"),
        (lambda xp, x: None, graph.DTypeError, "None"),
        (lambda xp, x: (x, x), graph.GraphError, "must give 1.*gave 2"),
    ],
)
def test_a_faulty_evaluate_is_named_and_changes_no_variable(backend, evaluate, error, message):
    if backend == "cupy" and evaluate is overwrite:
        pytest.skip("CuPy has no read-only arrays, so evaluate gets copies")
    v, count = graph.Variable(value=[1.0, 2, 3]), graph.Variable(value=0.0)
    y = Faulty(evaluate=evaluate)(v)
    with pytest.raises(error, match=rf"(?s)Faulty\.evaluate.*{message}.*built at test_custom"):
        graph.run(y, updates={count: count + 1, v: v + 1})
    assert (v.value.tolist(), count.value) == ([1, 2, 3], 0)


@pytest.mark.parametrize(
    ("methods", "message"),
    [
        ({"infer": lambda x: (x.shape, x.dtype)}, "infer must give a list"),
        ({"infer": lambda x: x}, "infer must give a list"),
        ({"infer": lambda x: [((-1,), x.dtype)]}, "infer cannot have a negative"),
        ({"infer": lambda x, y: []}, "infer raised TypeError"),
        ({}, "gradient.*not defined"),
        ({"gradient": lambda *_: []}, "gradient must give 1"),
        ({"gradient": lambda *_: [np.ones(2)]}, "gradient must give input 0"),
    ],
)
def test_faulty_rules_are_named_when_the_graph_is_built(methods, message):
    x = graph.Placeholder(3)
    with pytest.raises(graph.GraphError, match=rf"Faulty\.{message}"):
        graph.Grad(Faulty(**methods)(x), x)
