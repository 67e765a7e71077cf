"""Scan against Python loops, and its derivatives against those of the unrolled graph."""

import itertools
from collections import namedtuple

import numpy as np
import pytest

from graphc import graph as g
from graphc.gradcheck import check_grad
from graphc.ops.batch import combines_examples
from graphc.ops.scan import within
from graphc.transforms.lower import lower
from tests.transforms.lowered import closed, everything

N = 3


class Feeds(dict):
    def __init__(self):
        self.rng = np.random.default_rng(0)

    def new(self, *shape, batched=False):
        node = g.Placeholder(shape, batched)
        self[node] = self.rng.standard_normal((N,) * bool(batched) + shape) / 2
        return node


def unrolled(step, carry, xs, reverse=False):
    ys = {}
    for t in range(xs.shape[0])[:: -1 if reverse else 1]:
        carry, ys[t] = step(carry, xs[t])
    return carry, g.Stack([ys[t] for t in sorted(ys)])


def scanned(step, carry, xs, reverse=False):
    return g.Scan(step, carry, xs, reverse=reverse)


def assert_like_unrolled(build, feeds):
    """`build(loop)` gives the same values with a Scan as with a Python loop."""
    got = g.run(list(build(scanned)), feeds)
    wanted = g.run(list(build(unrolled)), feeds, backend="numpy")
    for a, b in zip(got, wanted, strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-9, atol=1e-12, strict=True)


def recurrent(w):
    return lambda h, x: (g.Tanh(h @ w + x), g.Sin(h) * x)


@pytest.mark.parametrize("reverse", [False, True])
def test_a_scan_is_a_python_loop(backend, reverse):
    feeds = Feeds()
    init, xs, w = feeds.new(4), feeds.new(5, 4, batched=True), feeds.new(4, 4)
    last, ys = g.run(g.Scan(recurrent(w), init, xs, reverse=reverse), feeds)
    h = feeds[init]
    for t in range(5)[:: -1 if reverse else 1]:
        np.testing.assert_allclose(ys[:, t], np.sin(h) * feeds[xs][:, t])
        h = np.tanh(h @ feeds[w] + feeds[xs][:, t])
    np.testing.assert_allclose(last, h)


@pytest.mark.parametrize("mix", list(itertools.product([False, True], repeat=3)))
def test_values_and_gradients_for_every_mix_of_batches(backend, mix):
    feeds = Feeds()
    leaves = [feeds.new(*shape, batched=b) for shape, b in zip([(4,), (3, 4), (4, 4)], mix)]
    init, xs, w = leaves

    def build(loop):
        start = init + g.ZerosLike(xs[0] @ w) if loop is unrolled else init
        last, ys = loop(recurrent(w), start, xs, reverse=mix[0])
        return last, ys, *g.Grad(last.sum() + (ys * ys).sum(), leaves)

    assert_like_unrolled(build, feeds)


def test_gradients_per_example(backend):
    feeds = Feeds()
    init, xs, w = feeds.new(4), feeds.new(3, 4, batched=True), feeds.new(4, 4)

    def build(loop):
        return g.Grad(loop(recurrent(w), init, xs)[0].sum(), [init, xs, w], per_example=True)

    assert_like_unrolled(build, feeds)


def test_batched_and_unbatched_results_both_pass_gradients_back(backend):
    feeds = Feeds()
    xs, w = feeds.new(3, 2, batched=True), feeds.new(2)

    def step(carry, x):
        scale, total = carry
        return (g.Sin(scale) * w, total + scale * x), scale

    def build(loop):
        (scale, total), scales = loop(step, (w, xs[0]), xs)
        gradients = g.Grad([g.Cos(scale), g.Cos(total), scales**2], [w, xs])
        scans = filter(is_loop, lower(closed(*gradients)).nodes())
        assert not any(combines_examples(node) for scan in scans for node in within(scan))
        return scale, scales, *gradients

    assert_like_unrolled(build, feeds)


def is_loop(node):
    return node.op.name == "Scan"


def test_a_step_may_combine_examples(backend):
    feeds = Feeds()
    xs, w = feeds.new(3, 2, batched=True), feeds.new(2)

    def step(h, x):
        z = h * w + x
        return g.Tanh(z - g.BatchMean(z)), g.BatchSum(z * z)

    def build(loop):
        last, ys = loop(step, w, xs)
        return last, ys, *g.Grad([g.Sin(last), ys], [w, xs])

    assert_like_unrolled(build, feeds)
    with pytest.raises(g.BatchError, match="combines examples"):
        g.Grad(g.Scan(step, w, xs)[0], w, per_example=True)


def test_a_step_may_descend_a_gradient_over_two_batches(backend):
    feeds = Feeds()
    a, b, w = feeds.new(2, batched=True), feeds.new(2, batched="other"), feeds.new(2)

    def step(v, rate):
        loss = g.BatchMean(g.Sin(a @ v)) + g.BatchMean((b @ v) ** 2)
        return v - rate * g.Grad(loss, v), loss

    def build(loop):
        last, losses = loop(step, w, g.Constant([0.1, 0.2, 0.3]))
        return last, losses, g.Grad(last, w)

    assert_like_unrolled(build, feeds)


def test_a_gradient_in_the_step_is_per_example_once_the_carry_is_batched(backend):
    xs = g.Placeholder((2,), True)
    last, _ = g.Scan(lambda v, x: (v + x - g.Grad(v * x, v) / 2, None), 0.0, xs)
    np.testing.assert_array_equal(g.run(last, {xs: [[1, 2], [10, 20]]}), [1.5, 15])


def test_nested_scans(backend):
    feeds = Feeds()
    xs, w = feeds.new(2, 3, 2, batched=True), feeds.new(2, 2)

    def build(loop):
        def outer(h, rows):
            inner, ys = loop(lambda k, x: (g.Tanh(k @ w + x * h), k * x), h, rows, reverse=True)
            return inner, ys.sum(0)

        last, ys = loop(outer, g.Constant([0.5, -1.0]), xs)
        first = g.Grad(last.sum() + g.Sin(ys).sum(), [w, xs])
        return last, ys, *first, g.Grad(first[0] ** 2, w)

    assert_like_unrolled(build, feeds)


def test_jacobians_hessians_and_directional_derivatives(backend):
    feeds = Feeds()
    init, xs, w = feeds.new(2), feeds.new(3, 2, batched=True), feeds.new(2, 2)

    def build(loop):
        last, ys = loop(recurrent(w), init, xs)
        return g.Jacobian(ys, w), g.Jacobian(last, xs), g.Hessian(last.sum(), init), g.Jvp(ys, w, w)

    assert_like_unrolled(build, feeds)


def test_third_derivatives_with_dropout_match_differences(backend):
    feeds = Feeds()
    xs, w = feeds.new(3, 2, batched=True), feeds.new(2)
    last, _ = g.Scan(lambda h, x: (g.Dropout(g.Sin(h * w + x), 0.3), None), w, xs)
    check_grad(last, [w], feeds, order=3)


def test_a_random_node_is_drawn_at_each_step_only_if_the_step_builds_it(backend):
    outside = g.RandomUniform(())

    def outer(carry, _):
        return carry, g.Scan(lambda c, _: (c, (g.RandomUniform(()), outside)), None, length=3)[1]

    fresh, same = g.run(g.Scan(outer, None, length=4)[1], seed=1)
    assert len(set(fresh.flat)) == 12
    assert set(same.flat) == {g.run(outside, seed=1)}


def test_the_branch_not_taken_adds_no_nan(backend):
    xs, w = g.Placeholder((2,)), g.Placeholder(())
    last, _ = g.Scan(lambda h, x: (h + g.Where(x > 0, g.Sqrt(w), x * w), None), 0.0, xs)
    assert g.run(g.Grad(last, w), {xs: [-1, -2], w: 0}) == -3


def test_gradients_reach_constants_and_nothing_unconnected(backend):
    factor, steps = g.Constant(3), g.Placeholder((2,), dtype="int64")
    last, _ = g.Scan(lambda h, i: (h * factor + g.Gather([1.0, 2.0], i), None), 1.0, steps)
    assert g.run(g.Grad(last, [factor, steps]), {steps: [1, 0]}) == [2 * 3 + 2, None]


def test_no_steps(backend):
    feeds = Feeds()
    init, xs, w = feeds.new(4), feeds.new(0, 4, batched=True), feeds.new(4, 4)
    last, ys = g.Scan(recurrent(w), init, xs)
    last, ys, by_init, by_w = g.run([last, ys, *g.Grad(last, [init, w])], feeds)
    np.testing.assert_array_equal(last, [feeds[init]] * N)
    assert ys.shape == (N, 0, 4)
    assert (by_init == N).all() and not by_w.any()


def test_the_graph_does_not_grow_with_the_length():
    def size(length):
        xs, w = g.Placeholder((length, 4), True), g.Placeholder((4, 4))
        last, _ = g.Scan(recurrent(w), np.ones(4), xs)
        return len(list(everything(lower(closed(g.Grad(g.Grad(last, w) ** 2, w))))))

    assert size(2) == size(10**6)


def test_the_step_is_called_once_and_may_make_variables(backend):
    made = []

    def step(h, x):
        made.append(g.Variable(value=2.0))
        return h * made[-1] + x, None

    xs = g.Placeholder((2,), True)
    last, nothing = g.Scan(step, 1, xs)
    assert nothing is None and len(made) == 1 and last.batched
    assert g.run(g.Grad(last, made[0]), {xs: [[3, 0]]}) == 2 * 2 + 3


def test_nestings_keep_their_form(backend):
    pair = namedtuple("pair", "a b")

    def step(carry, x):
        (a, b), count = carry["fibonacci"], carry["count"]
        return {"count": count + x[1][0], "fibonacci": pair(b, a + b)}, (a, (x[0], None))

    init = {"fibonacci": pair(0, 1), "count": 0}
    last, (numbers, (same, nothing)) = g.Scan(step, init, (np.arange(5), ([1] * 5,)))
    assert nothing is None
    assert g.run([last["fibonacci"].b, last["count"]]) == [8, 5]
    np.testing.assert_array_equal(g.run([numbers, same]), [[0, 1, 1, 2, 3], range(5)])


def test_a_list_of_pairs_of_nodes_is_a_nesting(backend):
    def step(layers, x):
        return [(a + b, b * x) for a, b in layers], None

    one = g.Constant(1.0)
    last, _ = g.Scan(step, [(one, one), (one, 2 * one)], [2.0, 3.0])
    assert g.run(last) == [(4, 6), (7, 12)]


def test_numbers_adapt_to_the_step(backend):
    xs = g.Placeholder((3,), dtype="float32")
    (total, _), _ = g.Scan(lambda c, x: ((c[0] + c[1] * x, c[1] + 1), None), (0, 1), xs)
    assert total.dtype == np.float32
    assert g.run(total, {xs: [1, 10, 100]}) == 321


def test_an_index_out_of_range_in_a_step_raises(backend):
    steps = g.Placeholder((3,), True, "int64")
    last, _ = g.Scan(lambda h, i: (h + g.Gather([1.0, 2.0], i), None), 0.0, steps)
    with pytest.raises(g.BoundsError, match="index 2"):
        g.run(last, {steps: [[0, 1, 1], [0, 2, 1]]})


ROWS, OTHER = g.Placeholder((3, 2), True, name="rows"), g.Placeholder((), "other")


def keep(carry, x):
    return carry, None


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ((keep, 0), g.ShapeError, "xs or a length"),
        ((keep, 0, None, -1), g.ShapeError, "0 or more"),
        ((keep, 0, None, 2.5), g.ShapeError, "whole number"),
        ((keep, 0, ROWS, 4), g.ShapeError, r"4 steps \(the length given\), but got rows"),
        ((keep, 0, (ROWS, [1, 2])), g.ShapeError, "3 steps"),
        ((keep, 0, OTHER), g.ShapeError, "The batch axis is not"),
        ((0, keep, ROWS), g.GraphError, "needs a function"),
        ((lambda c, x: c, 0, ROWS), g.GraphError, r"return \(new_carry, None\)"),
        ((lambda c, x: ((c, c), None), 0, ROWS), g.ShapeError, r"has \(node, node\)"),
        ((lambda c, x: (c + x, None), 0, ROWS), g.ShapeError, r"makes it \(2,\)"),
        ((lambda c, x: (c + x, None), np.zeros(2, "float32"), ROWS), g.DTypeError, "it float64"),
        ((lambda c, x: (x[0], None), OTHER, ROWS), g.BatchError, "moves it to the default"),
    ],
)
def test_an_impossible_loop_is_refused_where_it_is_built(arguments, error, message):
    with pytest.raises(error, match=message):
        g.Scan(*arguments)


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint8", "float32"])
def test_cumsum_is_numpys(backend, dtype):
    value = np.random.default_rng(0).integers(0, 100, (N, 4, 5)).astype(dtype)
    x = g.Placeholder((4, 5), True, dtype)
    first, last, flat = g.run([g.CumSum(x, 0), g.CumSum(x, -1), g.CumSum(x)], {x: value})
    np.testing.assert_array_equal(first, value.cumsum(1), strict=True)
    np.testing.assert_array_equal(last, value.cumsum(2), strict=True)
    np.testing.assert_array_equal(flat, value.reshape(N, -1).cumsum(1), strict=True)


def test_cumsums_derivatives(backend):
    x = g.Placeholder((3,))
    sums = g.CumSum(x, 0)
    jacobian, hessian = g.run([g.Jacobian(sums, x), g.Hessian((sums**2).sum(), x)], {x: [1, 2, 3]})
    np.testing.assert_array_equal(jacobian, np.tri(3))
    np.testing.assert_array_equal(hessian, 2 * np.tri(3).T @ np.tri(3))
