"""Grad: exact values, the forms of its result, batches, and what it refuses."""

import numpy as np
import pytest

from graphc import graph
from graphc.graph import Constant, Grad, Placeholder, Variable, run
from graphc.ir import topological
from graphc.ops.primitives import BatchSizeOp


class Leaves:
    """Makes leaves of one kind, and runs with the feeds that they need."""

    def __init__(self, fed):
        self.fed, self.feeds = fed, {}

    def __call__(self, value, batched=False):
        if not (self.fed or batched):
            return Constant(value)
        node = Placeholder(np.shape(value)[batched:], batched)
        self.feeds[node] = value
        return node

    def run(self, fetches):
        return run(fetches, self.feeds)

    def check(self, fetches, expected):
        for result, value in zip(self.run(fetches), expected, strict=True):
            assert np.shape(result) == np.shape(value)
            np.testing.assert_array_equal(result, value)


@pytest.fixture(params=["constants", "placeholders"])
def leaf(request, backend):
    return Leaves(fed=request.param == "placeholders")


def counting(*shape):
    return np.arange(1.0, 1 + np.prod(shape)).reshape(shape)


def test_sum_times_scalar(leaf):
    a, b, c = leaf(1), leaf(2), leaf(4)
    leaf.check(Grad(graph.MultiplyByScalar(graph.Sum(a, b), c), [a, b, c]), [4, 4, 3])
    leaf.check(Grad(graph.MultiplyByScalar(graph.Sum(a, b), graph.Sum(b, c)), [a, b, c]), [6, 9, 3])


def test_each_kind_of_leaf(backend):
    a, b, c = Constant(1), Placeholder(), Variable(shape=())
    grads = Grad(graph.MultiplyByScalar(graph.Sum(a, b), c), [a, b, c])
    c.value = 4
    assert run(grads, {b: 2}) == [4, 4, 3]


def test_relu(leaf):
    x = leaf([[1, 2, -3, 4], [-1, 2, -3, 0]])
    leaf.check(
        [Grad(graph.ReLU(x), x), Grad(graph.ReLU(x, 0.1), x)],
        [[[1, 1, 0, 1], [0, 1, 0, 1]], [[1, 1, 0.1, 1], [0.1, 1, 0.1, 1]]],
    )


def test_divide(leaf):
    a, b = leaf([1, 2, 3, 4]), leaf([4, 3, 2, 1])
    expected = [[1 / 4, 1 / 3, 1 / 2, 1], [-1 / 16, -2 / 9, -3 / 4, -4]]
    leaf.check(Grad(graph.Divide(a, b), [a, b]), expected)


def test_multiply_that_broadcasts(leaf):
    a, b = leaf([[1], [2], [3], [4]]), leaf([[1, -1], [2, -2], [3, -3], [4, -4]])
    expected = [[[0], [0], [0], [0]], [[1, 1], [2, 2], [3, 3], [4, 4]]]
    leaf.check(Grad(graph.Multiply(a, b), [a, b]), expected)


def test_vector_times_matrix(leaf):
    a, b = leaf([1, 2, 3]), leaf([[1, 2], [1, 3], [2, 4]])
    leaf.check(Grad(graph.Matmul(a, b), [a, b]), [[3, 4, 6], [[1, 1], [2, 2], [3, 3]]])


def test_matrix_times_matrix(leaf):
    left, right, ones = counting(3, 2), counting(2, 4), np.ones((3, 4))
    x, y = leaf(left), leaf(right)
    m = graph.Matmul(x, y)
    value, (gx, gy) = leaf.run((m, Grad(m, [x, y])))
    np.testing.assert_array_equal(value, left @ right)
    np.testing.assert_array_equal(gx, ones @ right.T)
    np.testing.assert_array_equal(gy, left.T @ ones)


def test_slice(leaf):
    xs, one = [leaf(counting(2, 3)), leaf(counting(4, 2, 3), batched=True)], [[0, 1, 0], [0, 1, 0]]
    leaf.check([Grad(graph.Slice(x, (0, 1), (2, 2)), x) for x in xs], [one, [one] * 4])


def test_reduce_sum(leaf):
    x, many = leaf(counting(3, 2, 1)), leaf(counting(4, 3, 2, 1), batched=True)
    grads = [Grad(graph.ReduceSum(x, axis), x) for axis in (None, 0, (1, -1))]
    grads += [Grad(graph.ReduceSum(many, (0, 2), batch), many) for batch in (True, False)]
    leaf.check(grads, [np.ones((3, 2, 1))] * 3 + [np.ones((4, 3, 2, 1))] * 2)


def test_concatenate(leaf):
    a, b = leaf(counting(2, 3)), leaf(counting(2, 2))
    leaf.check(Grad(graph.Concatenate((a, b), axis=1), [a, b]), [np.ones((2, 3)), np.ones((2, 2))])


@pytest.mark.parametrize("step", [1, 2])
def test_convolution(leaf, step):
    image, filters = counting(5, 5, 2), counting(2, 2, 2, 3)
    by_image, by_filters = np.zeros_like(image), np.zeros_like(filters)
    for row in range(0, 4, step):
        for column in range(0, 4, step):
            by_image[row : row + 2, column : column + 2] += filters.sum(-1)
            by_filters += image[row : row + 2, column : column + 2, :, None]
    x, many, f = leaf(image), leaf([image, 2 * image, 3 * image], batched=True), leaf(filters)
    grads = [g for v in (x, many) for g in Grad(graph.Convolution(v, f, step=step), [v, f])]
    leaf.check(grads, [by_image, by_filters, [by_image] * 3, 6 * by_filters])


def test_shared_nodes(leaf):
    x = leaf(2)
    h = x + x
    leaf.check([Grad(y, x) for y in (x, x + x, h + h, x * (x + 3))], [1, 2, 4, 7])


def test_several_outputs(leaf):
    x0, x1 = leaf(3), leaf(5)
    leaf.check(Grad([x0 + x1, x0 * x1], [x0, x1]), [6, 4])
    leaf.check(Grad([x0 + x1, x0 * x1], [x0, x1], grad_y=[10, None]), [15, 13])


def test_weights_and_second_order(leaf):
    x0, x1 = leaf(2), leaf(3)
    leaf.check([Grad(x0 * x1, x0, grad_y=2), Grad(x0 * Grad(x0 * (x0 + x1), x0), x1)], [6, 2])


def test_intermediates(leaf):
    x0, x1 = leaf(2), leaf(3)
    a = 2 * x0
    b = a + x1
    leaf.check(Grad(a + b, [x0, a, b]), [4, 2, 1])


def test_a_constant_that_an_operation_could_fold_keeps_its_gradient(backend):
    x, power, rate = Constant(3.0), Constant(2.0), Constant(0.0)
    mixed = Grad(Grad(x**power, x), power)
    assert run([mixed, Grad(graph.Dropout(x, rate), rate)]) == pytest.approx([3 + 6 * np.log(3), 3])


def test_one_gradient_is_a_node_and_several_are_a_sequence():
    x, w = Placeholder((3,), batched=True), Variable((3, 2), 1.0)
    one, several = Grad(x @ w, w, name="slope"), Grad(x @ w, (x, w))
    assert isinstance(one, Grad) and isinstance(one, graph.Node)
    assert (one.shape, one.batched, one.name) == ((3, 2), False, "slope")
    assert one.inputs[0] is one.expression
    assert isinstance(several, Grad) and not isinstance(several, graph.Node)
    gx, gw = several
    assert len(several) == 2 and several[0] is gx and several[-1] is gw
    assert (gx.shape, gx.batched) == ((3,), True)


@pytest.mark.parametrize(
    ("dtype", "expected"),
    [("int8", "float64"), ("bool", "float64"), ("float16", "float16"), ("float32", "float32")],
)
def test_dtype_of_a_gradient(backend, dtype, expected):
    x = Placeholder((2,), dtype=dtype)
    result = run(Grad(x * np.array([2.5, -1.0]), x), {x: [1, 0]})
    assert result.dtype == expected
    assert result.tolist() == [2.5, -1]


def test_a_float32_graph_has_no_float64_in_its_gradient():
    with graph.default_dtype("float32"):
        x, w = Placeholder((3,), batched=True), Variable((3, 2), 1.0)
    y = graph.ReduceMean(graph.Where(x @ w > 0, graph.Log(graph.Sigmoid(x @ w)) ** 2, 0))
    assert all(node.weak or node.dtype != np.float64 for node in topological([Grad(y, w)]))


def test_gradient_nodes_know_both_of_their_lines():
    x = Placeholder()
    y = graph.Sin(x)
    root = Grad(y, x).expression
    assert root.provenance.origin is y
    assert "Grad(y, x)" in root.source.text


def test_feeds_resolve_through_a_gradient_that_no_longer_uses_them(backend):
    x = Placeholder((2,), batched=True, name="x")
    assert run(Grad(2 * x, x), {"x": np.zeros((3, 2))}).tolist() == [[2, 2]] * 3


def test_the_gradient_of_a_batch_mean_needs_only_the_batch_size():
    x, w = Placeholder((3,), batched=True), Variable((3,), 1.0)
    loss = graph.BatchMean((x @ w) ** 2)
    nodes = set(topological([Grad(loss, w)]))
    assert loss not in nodes
    assert any(isinstance(node.op, BatchSizeOp) for node in nodes)


def test_per_example_gradients_are_those_of_single_examples(backend):
    rng = np.random.default_rng(0)
    data, weights = rng.normal(size=(4, 3)), rng.normal(size=(3, 2))
    x, w = Placeholder((3,), batched=True), Variable(value=weights)
    each = graph.Tanh(x @ (w * w)) + graph.ReduceSum(w)
    parts, whole = run([Grad(each, w, per_example=True), Grad(each, w)], {x: data})
    slopes = 1 - np.tanh(data @ weights**2) ** 2
    expected = 2 * weights * data[:, :, None] * slopes[:, None, :] + 2
    np.testing.assert_allclose(parts, expected, 1e-12)
    np.testing.assert_allclose(whole, expected.sum(0), 1e-12)


def test_per_example_refuses_to_go_through_what_combines_examples(backend):
    x, w = Placeholder(batched=True), Variable((), 2.0)
    h = x * w
    with pytest.raises(graph.BatchError, match="not batched"):
        Grad(graph.BatchSum(h), w, per_example=True)
    for target in (x, w):
        with pytest.raises(graph.BatchError, match="BatchMean"):
            Grad(h - graph.BatchMean(h), target, per_example=True)
    with pytest.raises(graph.BatchError, match="AxisToBatch"):
        Grad(graph.AxisToBatch(w * np.ones(3)), w, per_example=True)
    held = h * graph.StopGradient(graph.BatchMean(h)) + graph.BatchMean(x) / graph.BatchSize(h)
    assert run(Grad(held, w, per_example=True), {x: [1, 3]}).tolist() == [4, 12]


def test_two_batches_each_add_their_sum(backend):
    x, z, w = Placeholder(batched=True), Placeholder(batched="edge"), Variable((), 1.0)
    assert run(Grad([x * w, z * w + w], w), {x: [1, 2], z: [10, 20, 30]}) == 66


def test_an_unconnected_gradient_runs_as_none(backend):
    x, unused, index = Placeholder((3,)), Placeholder(), Placeholder(dtype="int64")
    stopped, label = Placeholder(), Constant(1)
    y = x[index] * graph.StopGradient(stopped) + graph.OneHot(label, 3)
    grads = Grad(y, [unused, index, stopped, label, x])
    *nothing, slope = run(grads, {index: 0, stopped: 2, x: [0, 0, 0]})
    assert nothing == [None] * 4
    assert slope.tolist() == [6, 0, 0]
    assert [grad.connected for grad in grads] == [False] * 4 + [True]


@pytest.mark.parametrize(
    "use",
    [
        lambda g: g + 1,
        lambda g: np.ones(2) * g,
        lambda g: g[0],
        lambda g: g.reshape(2),
        lambda g: graph.Stack([g, g]),
        lambda g: graph.ReduceSum(g),
        lambda g: graph.StopGradient(g),
        lambda g: Grad(g, Placeholder()),
        lambda g: Grad(Placeholder(), g),
    ],
)
def test_using_an_unconnected_gradient_names_x(use):
    grad = Grad(Placeholder() * 2, Placeholder((2,), name="forgotten"))
    assert (grad.shape, grad.ndim, grad.size) == ((2,), 1, 2) and "forgotten" in repr(grad)
    with pytest.raises(graph.GraphError, match="forgotten"):
        use(grad)


def test_unconnected_can_give_zeros_or_raise(backend):
    x, w = Placeholder(batched=True), Variable((2,), 1.0, name="w")
    grads = [Grad(2 * x, w, per_example=each, unconnected="zeros") for each in (False, True)]
    assert [g.tolist() for g in run(grads, {x: [1, 2, 3]})] == [[0, 0], [[0, 0]] * 3]
    with pytest.raises(graph.GraphError, match=r"no gradient for w \(2,\)"):
        Grad(2 * x, w, unconnected="raise")


def test_an_intermediate_outside_the_graph_is_a_slip(backend):
    p = Constant([1.0, 2.0])
    with pytest.raises(graph.GraphError, match="written twice"):
        Grad(p[0] ** 2, p[0])
    assert run(Grad(p[0] ** 2, p[0], unconnected="zeros")) == 0


def test_a_derivative_that_is_merely_zero_gives_zeros(backend):
    x = Placeholder()
    h = x + 1
    flat = [graph.Floor(x), x > 0, graph.Where(x > 0, 1.0, 2.0), graph.Cast(x, "int32")]
    flat += [Grad(graph.ReLU(x), x), Grad(2 * x, x), Grad(Grad(2 * x, x), x)]
    grads = [Grad(y, x, unconnected="raise") for y in flat] + [Grad(Grad(2 * h, h), h)]
    assert run(grads, {x: 1.5}) == [0] * 8


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: Grad(graph.Sin, x), graph.DTypeError, "Call the function on nodes"),
        (lambda x: Grad(x, np.ones(2)), graph.DTypeError, "got a ndarray"),
        (lambda x: Grad(x, [x, 2.0]), graph.DTypeError, "got a float"),
        (lambda x: Grad(x, {"x": x}), graph.DTypeError, r"\.values\(\)"),
        (lambda x: Grad(x, x, np.ones(3)), graph.ShapeError, r"grad_y needs the shape of x \(2,\)"),
        (lambda x: Grad([x, x], x, [1]), graph.GraphError, "list of 2"),
        (lambda x: Grad(x, x, Placeholder(batched=True)), graph.BatchError, "default batch"),
        (lambda x: Grad(x, x, unconnected="zero"), graph.GraphError, "unconnected must be"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call(Placeholder((2,), name="x"))
