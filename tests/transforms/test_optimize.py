"""The optimiser: each rewrite alone, and the work that it must save."""

import numpy as np
import pytest

from graphc import graph as g
from graphc.ops.primitives import Contract, ScatterOp
from graphc.transforms.lower import lower
from graphc.transforms.lower.rounds import Readers
from graphc.transforms.optimize import optimize
from graphc.transforms.optimize.algebra import ALGEBRA, FINISHING
from tests.transforms.lowered import (
    assert_optimized,
    closed,
    everything,
    loops,
    plain,
    values,
    words,
)


def each(*shape, dtype=None):
    return g.Placeholder(shape, True, dtype)


def shared(*shape, dtype=None):
    return g.Placeholder(shape, False, dtype)


def optimized(*outputs, n=5):
    """The optimised computation, once it is known to give the values of the plain one."""
    computation = closed(*outputs)
    result = optimize(lower(computation))
    assert_optimized(result)
    for got, wanted in zip(values(result, n=n), values(plain(computation), n=n), strict=True):
        tolerance = 1e-2 if got.dtype == np.float16 else 1e-9
        np.testing.assert_allclose(got, wanted, tolerance, tolerance, strict=True)
    return result


def largest_per_example(computation):
    return max((node.size for node in everything(computation) if node.batched), default=0)


def rows_gradient(table, *indices):
    return g.Grad([g.Sin(g.Gather(table, index)) for index in indices], table)


a, b, c, s = each(20), each(30), each(20), each()
w, cube, table = shared(20, 30), each(3, 4, 5), shared(50, 4)
label, tokens = each(dtype="int64"), each(2, 3, dtype="int64")
rows = rows_gradient(table, tokens)
per_example_rows = g.Grad(g.Sin(g.Gather(table, tokens)), table, per_example=True)
stack = g.Stack([g.Einsum("abc,cd->abd", cube, shared(5, 6)) for _ in range(2)])
tables = g.Jacobian(g.Sin(g.Gather(table, [1, 2, 1])).sum(1), table)


def padded(x, before, after):
    return g.Pad(x, [(before, after)])


# The rewrite, a graph whose root it applies to, and how the optimised graph ends.
CASES = [
    ("like_terms", padded(a, 1, 2) - padded(c, 1, 2), "subtract Pad"),
    ("like_terms", padded(a, 0, 50) + padded(c, 50, 0) + padded(b, 20, 20), "Concatenate"),
    ("like_terms", padded(a, 1, 23) + padded(c, 21, 3), "Concatenate Pad"),
    ("like_terms", a @ w + b - c @ w, "subtract Contract add"),
    ("like_terms", rows + rows_gradient(table, label), "Concatenate Scatter"),
    ("sum_of_negated", g.ReduceSum(-cube, 1), "Reduce negative"),
    ("transposed_contraction", (cube @ shared(5, 6)).T, "Contract"),
    ("transposed_contraction", g.Transpose(stack, (2, 0, 3, 1)), "Reshape Concatenate"),
    ("sliced_contraction", (a @ w)[3:9], "Slice Contract"),
    ("scaled_scatter", rows * shared(), "multiply Scatter"),
    ("scaled_scatter", per_example_rows / s, "divide Scatter"),
    ("summed_scatter", g.ReduceSum(tables, 0), "Scatter"),
    ("summed_scatter", g.ReduceSum(per_example_rows, 0), "cos Reshape Reduce"),
    ("sum_before_reshape", g.ReduceSum(tables.reshape(3, 200), 0), "Scatter Reshape"),
    ("subtracted_scatter", table - rows, "negative Scatter add"),
    ("one_hot_scatter", g.Grad(a[label], a), "equal where"),
]


@pytest.mark.parametrize(("name", "root", "ending"), CASES, ids=[case[0] for case in CASES])
def test_a_rewrite_applies_and_keeps_the_value(name, root, ending):
    rewrite = next(rewrite for rewrite in (*ALGEBRA, *FINISHING) if rewrite.__name__ == name)
    before = lower(closed(root))
    after = rewrite(*before.outputs, Readers(before.nodes(), before.roots))
    assert after is not None
    np.testing.assert_allclose(values(before.with_roots([after])), values(before), atol=1e-12)
    assert words(optimized(root)).endswith(ending)


def test_every_rewrite_has_a_case():
    assert {rewrite.__name__ for rewrite in (*ALGEBRA, *FINISHING)} == {case[0] for case in CASES}


@pytest.mark.parametrize("dtype", ["float16", "float64", "int8", "bool"])
@pytest.mark.parametrize(
    "spec", ["ab,bc->ca", "a,b->ab", "abc->ca", "ab,ab->a", "ab,cb,ad->d", "ae,eb,a->b", "ab,,b->"]
)
def test_any_contraction_meets_the_schedulers_terms(spec, dtype):
    sizes = {"a": 2, "b": 3, "c": 4, "d": 5, "e": 1}
    shapes = [[sizes[letter] for letter in term] for term in spec.split("->")[0].split(",")]
    product = g.Einsum(
        spec, *[(shared, each)[i % 2 == 0](*x, dtype=dtype) for i, x in enumerate(shapes)]
    )
    optimized(product, g.BatchSum(product))


def test_a_chain_of_products_is_ordered_by_cost():
    u, v = shared(40, 40), shared(40, 40)
    result = optimized(u @ v @ shared(40))
    assert max(node.size for node in everything(result)) == 40


def test_weights_are_multiplied_together_only_if_few_examples_repay_it():
    def unbatched_products(width):
        nodes = everything(optimized(each(100) @ shared(100, 100) @ shared(100, width)))
        return sum(isinstance(node.op, Contract) and not node.batched for node in nodes)

    assert (unbatched_products(100), unbatched_products(1)) == (0, 1)


def test_many_factors_are_ordered_too():
    letters = "abcdefghijk"
    spec = ",".join(letters[i : i + 2] for i in range(10)) + ",k->a"
    result = optimized(g.Einsum(spec, *[shared(3, 3) / 2 for _ in range(10)], shared(3)))
    assert all(node.size == 3 for node in everything(result) if isinstance(node.op, Contract))


def test_a_product_that_is_read_anyway_is_not_computed_twice():
    h = a @ w
    assert words(optimized(g.Tanh(h), h @ shared(30, 30))).count("Contract") == 2


def test_a_product_written_with_broadcasting_becomes_a_contraction():
    assert words(optimized(g.ReduceSum(a[:, None] * w, 0))) == "Contract"


@pytest.mark.parametrize(
    "use",
    [
        g.BatchSum,
        lambda outer: (outer * outer).sum(),
        lambda outer: g.Norm(g.Flatten(outer)),
        lambda outer: g.BatchMean(-outer.T * s),
        lambda outer: g.BatchSum(outer / (abs(s) + 1)),
        lambda outer: g.BatchSum(g.Flatten(outer) * s),
        lambda outer: g.BatchSum(s * (outer - g.Outer(c, g.Sin(b)))),
        lambda outer: outer @ shared(30),
    ],
)
def test_an_outer_product_is_not_built_for_each_example(use):
    assert largest_per_example(optimized(use(g.Outer(a, b)))) <= 30


def test_an_outer_product_is_not_built_to_be_widened():
    outer = g.Outer(each(20, dtype="float32"), each(30, dtype="float32")) / each(dtype="float32")
    computation = closed((outer.astype("float64") ** 2).sum())
    result = optimize(lower(computation))
    assert largest_per_example(result) <= 30
    np.testing.assert_allclose(values(result), values(plain(computation)), rtol=1e-6)


def test_clipped_gradients_are_not_built_for_each_example():
    weights = [w, shared(30), shared(30, 10)]
    loss = -g.LogSoftmax(g.ReLU(a @ weights[0] + weights[1]) @ weights[2])[label]
    grads = g.Grad(loss, weights, per_example=True)
    scale = 1 / g.Maximum(g.Sqrt(g.Sum(*[(grad**2).sum() for grad in grads])), 1)
    assert largest_per_example(optimized(*[g.BatchSum(scale * grad) for grad in grads])) == 30


def test_the_square_of_a_sum_is_not_multiplied_out():
    """`x @ (w @ w.T) @ x` would be cheaper, but it cancels, and may even be negative."""
    assert (
        words(optimized(g.ReduceSum((each(2) @ shared(2, 500)) ** 2, 0)))
        == "Contract square Reduce"
    )


@pytest.mark.parametrize(
    "difference",
    [
        lambda u, v: u[:, None] * u - v[:, None] * v,
        lambda u, v: np.stack([u, v], 1) @ np.stack([u, -v]),
    ],
)
def test_a_product_of_two_small_differences_keeps_its_digits(backend, difference):
    rng = np.random.default_rng(0)
    near = (rng.standard_normal(64) + 1e-4 * rng.standard_normal((3, 64))).astype(np.float32)

    def product(u, v, w):
        return (difference(v, u) * difference(w, u)).sum()

    leaves = [shared(64, dtype="float32") for _ in near]
    got = g.run(product(*leaves), dict(zip(leaves, near)))
    np.testing.assert_allclose(got, product(*near.astype(np.float64)), rtol=1e-2)


def test_a_sum_over_no_examples_stays_zero():
    v = shared(20)
    gradients = g.Grad(g.BatchMean(a @ w + v.sum()), [w, v])
    assert not any(x.any() for x in values(optimized(*gradients, n=0), n=0))


def test_a_histogram_is_not_built_for_each_example():
    assert largest_per_example(optimized(g.BatchSum(g.ScatterAdd(np.zeros(50), label, s)))) == 1


def test_an_update_of_a_table_adds_only_its_rows():
    loss = g.BatchMean(g.Sin(g.Gather(table, tokens)).sum() + g.Gather(table, label).sum())
    result = optimized(table - 0.1 * g.Grad(loss, table))
    assert [node.op.name for node in everything(result) if node.size == 200] == ["Scatter", "Sum"]


def recurrent(xs, weights, length=None):
    def step(h, x):
        return g.Tanh(x @ weights[0] + h @ weights[1].T + weights[2]), h @ weights[3]

    return g.Scan(step, np.zeros(8), xs, length)


@pytest.mark.parametrize("skips", [False, True])
def test_a_recurrent_step_keeps_one_product_each_way(skips):
    weights = [shared(5, 8), shared(8, 8), shared(8), shared(8, 3)]
    last, ys = recurrent(each(6, 5), weights)
    loss = last.sum() + g.Sin(ys).sum()
    loss = g.BatchMean(g.Where(s > 0, loss, 0) if skips else loss)
    result = optimized(loss, *g.Grad(loss, weights))
    assert [(loop.carries, words(loop.body).count("Contract")) for loop in loops(result)] == [
        (1, 1)
    ] * 2
    assert largest_per_example(result) == 6 * 8


def test_a_table_read_in_a_loop_gets_one_scatter():
    last, _ = g.Scan(lambda h, i: (g.Tanh(h + table[i]), None), np.zeros(4), each(6, dtype="int64"))
    result = optimized(g.Grad(last, table))
    assert [x.op.over_batch for x in everything(result) if isinstance(x.op, ScatterOp)] == [True]
    assert largest_per_example(result) == 6 * 4


def test_what_is_the_same_at_every_step_is_computed_once():
    last, _ = g.Scan(lambda h, _: (g.Sin(h) * g.Exp(a), None), c, length=4)
    (loop,) = loops(optimized(last))
    assert words(loop.body) == "sin multiply"


def test_a_loop_that_only_passes_its_sequence_on_vanishes():
    assert words(optimized(g.Scan(lambda _, x: (None, x), None, cube)[1])) == ""


def test_a_half_precision_sum_stays_in_its_loop():
    def step(total, x):
        return total + g.Outer(x, x), None

    last, _ = g.Scan(step, np.zeros((3, 3), "float16"), each(4, 3, dtype="float16"))
    assert loops(optimized(last))[0].carries == 1


def test_a_very_long_loop_stacks_nothing():
    def step(carry, _):
        h, moments, total = carry
        return (g.Sin(h), moments + g.Outer(h, h), total + h), None

    last, _ = g.Scan(step, (a, np.zeros((20, 20)), np.zeros(20)), length=10**7)
    assert largest_per_example(optimize(lower(closed(*last)))) == 400


def test_an_index_that_moves_out_of_a_loop_is_still_checked(backend):
    indices, weights = each(3, dtype="int64"), g.Variable(value=np.ones((4, 4)))

    def step(h, i):
        return g.Sin(h), g.Gather(weights, i) @ weights

    last, _ = g.Scan(step, s, indices)
    with pytest.raises(g.BoundsError, match="index 4"):
        g.run(last, {s: [1.0], indices: [[0, 4, 1]]})


@pytest.mark.parametrize("rows", [2, 5, 9])
def test_a_product_less_itself_stays_exactly_zero_in_a_contraction(backend, rows):
    x, p = g.Placeholder((rows, 2, 2), batched=True), g.Placeholder((3, rows, 8), batched=True)
    rng = np.random.default_rng(0)
    h = x @ g.Variable(value=rng.standard_normal((2, 40)))
    feeds = {leaf: rng.standard_normal((20, *leaf.shape)) for leaf in (x, p)}
    assert not g.run(g.Einsum("abc,dae->", h - h, p), feeds).any()


def test_what_is_made_of_the_mean_of_no_examples_is_nan(backend):
    x, v = g.Placeholder((33, 7), batched=True), g.Placeholder((7,))
    mean, feeds = g.BatchMean(x), {x: np.ones((0, 33, 7)), v: np.full(7, np.inf)}
    for node in (mean.sum(), mean @ np.ones(7), (g.BatchSum(x) @ v).sum()):
        assert np.isnan(g.run(node, feeds)).all()
    assert g.run(g.BatchSum(x * v).sum(), feeds) == 0
