"""The branch that a Where does not take adds an exact 0, and that costs few selections."""

import numpy as np
import pytest

from graphc import graph
from graphc.graph import Grad, Log, Placeholder, Sqrt, Variable, Where, run
from graphc.ir import topological
from tests.ops.table import ROWS
from tests.transforms.test_corners import derivatives

NAN = np.nan


def test_through_a_chain_at_any_order(backend):
    results = derivatives(lambda x: Where(x > 0, Sqrt(x), 0), [-1, 0, 4], 3)
    assert results[1:] == [[0, 0, 1 / 4], [0, 0, -1 / 32], [0, 0, 3 / 256]]
    results = derivatives(lambda x: Where(x <= 0, 0, x * Log(x)), [0, 1], 3)
    assert results[1:] == [[0, 1], [0, 1], [0, -1]]


def test_a_nan_in_the_taken_branch_still_shows(backend):
    slope = derivatives(lambda x: Where(x < 2, Sqrt(x), 0), [-1, 1, 4])[1]
    np.testing.assert_array_equal(slope, [NAN, 0.5, 0])


def test_missing_data(backend):
    for batched in (False, True):
        obs, pred = Placeholder(() if batched else (2,), batched), Variable((), 3.0)
        slope = Grad(Where(graph.IsNan(obs), 0, (pred - obs) ** 2), pred)
        assert run([slope, Grad(slope, pred)], {obs: [1, NAN]}) == [4, 2]


def test_nested_branches_and_a_node_that_several_share(backend):
    def nested(x):
        return Where(x > -2, Where(x > 0, Sqrt(x), x), Sqrt(-x))

    def shared(x):
        root = Sqrt(x)
        return Where(x > 1, root, 0) + Where(x > 5, 2 * root, 0)

    assert derivatives(nested, [-4, -1, 0, 4])[1] == [-0.25, 1, 1, 0.25]
    assert derivatives(shared, [-1, 0, 4, 16])[1] == [0, 0, 0.25, 0.375]


def test_other_selections_shield_a_chain_too(backend):
    for floor in (graph.ReLU, lambda h: graph.Maximum(h, 0), lambda h: graph.Clip(h, 0, 9)):
        assert derivatives(lambda x, f=floor: f(Log(x)), [0, 2])[1] == [0, 0.5]
    assert derivatives(lambda x: graph.ReduceMax(Log(x)), [0, 2])[1] == [0, 0.5]


def test_through_a_broadcast_that_no_element_takes(backend):
    x, w = Placeholder((2,), batched=True), Variable(value=[0.0, 4.0])
    slope = Grad(Where(x > 0, x * Sqrt(w), 0), w)
    assert run(slope, {x: [[-1, 2], [0, 6]]}).tolist() == [0, 2]
    assert run(slope, {x: np.ones((0, 2))}).tolist() == [0, 0]


MOVES = {
    "reshape": lambda h: h.reshape(3, 2),
    "transpose": lambda h: h.T,
    "flip": lambda h: h[::-1, ::-1],
    "tile": lambda h: graph.Tile(h, (2, 1)),
    "pad": lambda h: graph.Pad(h, 1, 1.0),
    "concatenate": lambda h: graph.Concatenate([h[:, ::2], h[:, 1::2], h], 1),
    "gather": lambda h: h[:, [0, 2, 2, 1]],
    "broadcast": lambda h: graph.BroadcastTo(h, (2, 2, 3)),
    "diagonal": lambda h: graph.Diagonal(h),
    "triangle": lambda h: graph.Triu(h),
    "scatter": lambda h: graph.ScatterAdd(np.zeros((3, 3)), [2, 0], h),
    "cast": lambda h: h.astype("float32"),
}


@pytest.mark.parametrize("move", MOVES.values(), ids=MOVES)
def test_through_whatever_moves_elements(backend, move):
    values = np.array([[[4.0, -1, 16], [0, 1, NAN]], [[-1, 1, 0], [4, 0, 1]]])
    x = Placeholder((2, 3), batched=True)
    masked = Grad(Where(move(x) > 0, move(Sqrt(x)), 0), x)
    first, second, uses = run([masked, Grad(masked, x), Grad(move(x), x)], {x: values})
    safe = np.where(values > 0, values, np.inf)
    np.testing.assert_array_equal(first, uses * 0.5 * safe**-0.5)
    np.testing.assert_array_equal(second, uses * -0.25 * safe**-1.5)


def classifier_loss(x, w):
    return -graph.LogSoftmax(graph.ReLU(graph.Tanh(x @ w) + w[0]) @ w.T)[
        Placeholder(dtype="int64", default=1)
    ]


def convolution_loss(x, w):
    image = graph.Convolution(x.reshape(3, 1, 1), w.reshape(2, 1, 1, 3))
    return graph.Norm(graph.MaxPooling2d(image, (2, 1)))


def solver_loss(x, w):
    return graph.Solve(w @ w.T + np.eye(3), x) @ x


def recurrent_loss(x, w):
    def step(carry, v):
        h, scale = carry
        return (graph.Tanh(h @ w[1:] + v * w[0] * scale), graph.Sin(scale)), h * v

    (last, _), ys = graph.Scan(step, (w[0], w[1]), x)
    return last.sum() + graph.Sin(ys).sum()


@pytest.mark.parametrize("loss", [classifier_loss, convolution_loss, solver_loss, recurrent_loss])
def test_a_skipped_example_adds_nothing_to_the_weights(backend, loss):
    rng = np.random.default_rng(0)
    x, w = Placeholder((3,), batched=True), Variable(value=rng.normal(size=(3, 2)))
    data = rng.normal(size=(4, 3))
    data[1, 0] = NAN
    each = loss(x, w)
    guarded = Where(graph.ReduceAny(graph.IsNan(x), 0), 0, each)
    total, parts = run([Grad(guarded, w), Grad(guarded, w, per_example=True)], {x: data})
    expected = run(Grad(each, w), {x: data[[0, 2, 3]]})
    np.testing.assert_allclose([total, parts.sum(0)], [expected] * 2, 1e-10)
    assert not parts[1].any()


def test_a_skipped_example_adds_nothing_to_the_curvature_of_a_loops_weights(backend):
    x, w = Placeholder((2,), batched=True), Variable((), 3.0)
    last, _ = graph.Scan(lambda h, v: (h * w * v, None), 1.0, x)
    slope = Grad(Where(graph.IsNan(last), 0, last), w)
    # The one example that counts gives 10 * w**2.
    assert run([slope, Grad(slope, w)], {x: [[2, 5], [NAN, 1]]}) == [60, 20]


def test_a_skipped_row_adds_nothing_to_the_weights(backend):
    rng = np.random.default_rng(0)
    data, w = rng.normal(size=(4, 3)), Variable(value=rng.normal(size=(3, 2)))
    data[1] = NAN

    def losses(rows):
        scores = graph.LogSoftmax(graph.Einsum("ti,ij->tj", rows, w) + rows @ w)
        return graph.TakeAlongAxis(scores, np.zeros((len(rows), 1), int), 1)[:, 0]

    guarded = Where([True, False, True, True], losses(data), 0)
    np.testing.assert_allclose(*run([Grad(guarded, w), Grad(losses(data[[0, 2, 3]]), w)]), 1e-12)


def test_through_a_custom_gradient(backend):
    root = graph.custom_gradient(lambda x: (Sqrt(x), lambda grad: grad / (2 * Sqrt(x))))
    assert derivatives(lambda x: Where(x > 0, root(x), 0), [-1, 0, 4])[1] == [0, 0, 0.25]


def test_a_users_rule_that_sums_over_the_batch_sees_zeros_for_skipped_examples(backend):
    class Scale(graph.CustomOp):
        def infer(self, x, w):
            return [(x.shape, x.dtype)]

        def evaluate(self, xp, x, w):
            return x * w

        def gradient(self, inputs, outputs, grad_outputs, wanted):
            return [graph.BatchSum(grad_outputs[0] * inputs[0])]

    scale = graph.custom_gradient(lambda x, w: (x * w, lambda g: (None, graph.BatchSum(g * x))))
    x, w = Placeholder(batched=True), Variable((), 1.0)
    grads = [Grad(Where(x > 0, f(x, w), 0), w) for f in (Scale(), scale)]
    assert run(grads, {x: [2, -10, 3]}) == [5, 5]


def test_a_loop_with_an_unbatched_result_skips_examples_too(backend):
    x, w = graph.Placeholder((3,), batched=True), graph.Variable(value=2.0)
    (own, shared), _ = graph.Scan(lambda c, v: ((c[0] + w * v, c[1] * w), None), (0.0, 1.0), x)
    loss = graph.BatchSum(graph.Where(graph.IsNan(x[0]), 0, own**2)) + shared
    slope = graph.Grad(loss, w)
    # The loss is (6 w)**2 + w**3, or without the first example w**3.
    for first, expected in (([1, 2, 3], [156, 84]), ([np.nan] * 3, [12, 12])):
        assert graph.run([slope, graph.Grad(slope, w)], {x: [first, [np.nan] * 3]}) == expected


def test_inside_and_around_a_loop(backend):
    x = Placeholder((2,), batched=True)
    inside, _ = graph.Scan(lambda sum_, v: (sum_ + Where(v > 0, Sqrt(v), 0), None), 0.0, x)
    around, _ = graph.Scan(lambda sum_, v: (sum_ + Sqrt(v), None), 0.0, x)
    grads = [Grad(inside, x), Grad(Where(x.min() > 0, around, 0), x)]
    results = [grad.tolist() for grad in run(grads, {x: [[1, 4], [-1, 4]]})]
    assert results == [[[0.5, 0.25], [0, 0.25]], [[0.5, 0.25], [0, 0]]]


def selections(y, x):
    forward = set(topological([y]))
    return sum(node.op.name == "Where" for node in topological([Grad(y, x)], forward))


def test_a_chain_has_one_selection():
    x, w = Placeholder((6,)), Placeholder((6, 6))
    assert selections(Where(x > 0, graph.Exp(Sqrt(x) * Log(x)), 0), x) == 1
    assert selections(Where(x > 0, graph.Exp(Sqrt(x).reshape(2, 3).T).reshape(6), 0), x) == 1
    assert selections(graph.ReLU(x @ w + x), w) == 1


def test_two_branches_that_meet_need_no_further_selection():
    x = Placeholder()
    h = graph.Exp(x)
    assert selections(Where(x > 0, Sqrt(h), Log(h)), x) == 2


DIFFERENTIABLE = [row for row in ROWS if row.differentiable and "f" in row.kinds]


@pytest.mark.parametrize("row", DIFFERENTIABLE, ids=[row.name for row in DIFFERENTIABLE])
def test_where_nothing_is_nan_a_mask_is_a_weight_of_0_or_1(row, effort):
    """Masks are settled before a back end sees the graph, so the reference is enough."""
    rng = np.random.default_rng(0)
    mixes = list(row.mixes)
    for mix in mixes if effort > 1 else [mixes[rng.integers(len(mixes))]]:
        case = row.case(mix=mix)
        y, feeds = case.output, dict(case.feeds)
        # With a rule after it that is not linear, the mask that the operation hands on is used.
        xs = [x for x in feeds if x.dtype.kind == "f"]
        y = graph.replace(y, {x: x + 0 * graph.Sin(x) for x in xs})
        examples = np.shape(case.expected())[: y.batched]
        masked, weighted = [], []
        for shape in {(), y.shape, y.shape[-1:], y.shape[:1] + (1,) * (y.ndim - 1)}:
            flags = Placeholder(shape, y.batch, bool)
            feeds[flags] = rng.random(examples + shape) < 0.6
            masked += Grad(Where(flags, y, 0), xs, unconnected="zeros")
            weighted += Grad(y, xs, grad_y=flags, unconnected="zeros")
        for a, b in zip(*run([masked, weighted], feeds, seed=0, backend="numpy")):
            np.testing.assert_allclose(a, b, 1e-12, 1e-14)
