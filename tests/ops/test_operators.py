"""Python's operators and NumPy's methods on nodes."""

import operator

import numpy as np
import pytest

import graphc as graph

BINARY = "add sub mul truediv floordiv mod pow matmul and_ or_ xor lshift rshift lt le gt ge eq ne"


def test_an_array_or_a_number_may_stand_on_either_side(backend):
    a, b = np.array([[1, 2], [3, 4]]), np.array([[4, 2], [1, 3]])
    x, nodes, expected = graph.Placeholder((2, 2), dtype=int), [], []
    for function in (getattr(operator, name) for name in BINARY.split()):
        for other in [b, b.tolist()] + [3, np.int64(3)] * (function is not operator.matmul):
            nodes += [function(x, other), function(other, x)]
            expected += [function(a, other), function(other, a)]
    np.testing.assert_equal(graph.run(nodes, {x: a}), expected)


def test_methods_do_to_each_example_what_they_do_to_an_array(backend):
    def methods(x):
        return [
            *(-x, +x, abs(x), ~(x > 0), x.T, x.mT, x.astype("i4"), x.clip(-1, 1), x.flatten()),
            *(x.reshape(3, -1), x.reshape((6,)), x.transpose(1, 0), x[:1].squeeze(), *x),
            *(x.sum(), x.mean(0), x.max(-1, keepdims=True), x.min(), x.prod(1), x.any(), x.all(0)),
            *(x.var(), x.std(1, ddof=1), x.argmax(), x.argmin(0)),
        ]

    data = np.random.default_rng(0).normal(size=(4, 2, 3))
    x = graph.Placeholder((2, 3), batched=True)
    for got, expected in zip(graph.run(methods(x), {x: data}), zip(*map(methods, data))):
        np.testing.assert_allclose(got, np.array(expected), rtol=1e-12, strict=True)


def test_containers_find_nodes_by_identity():
    nodes = [graph.Placeholder(shape, batch) for shape in (2, 2, 3) for batch in (True, "other")]
    assert [nodes.index(node) for node in nodes] == list(range(6))
    assert graph.Placeholder(2) not in nodes
    assert nodes[0] in [None, "x", nodes[0]]
    assert {node: index for index, node in enumerate(nodes)}[nodes[3]] == 3
    assert nodes[0] != nodes[2] and nodes[0] != nodes[4] and not nodes[0] != nodes[0]  # noqa: SIM202


def test_an_equality_that_does_not_broadcast_raises_when_it_is_used():
    a, b = graph.Placeholder(2, name="a"), graph.Placeholder(3, name="b")
    for use in graph.ReduceAll, operator.invert, lambda c: c * 2, lambda c: c.shape:
        with pytest.raises(graph.ShapeError, match=r"a \(2,\) and b \(3,\)"):
            use(a == b)


def test_a_node_has_no_truth():
    x = graph.Placeholder()
    for condition in x, x > 0, x == 0, x != 1.0, x < x:
        with pytest.raises(TypeError, match="Where"):
            bool(condition)


def test_a_node_has_no_value():
    for convert in float, int, np.asarray:
        with pytest.raises(graph.DTypeError, match="run"):
            convert(graph.Placeholder())


@pytest.mark.parametrize(
    ("reduce", "instead"),
    [
        (lambda x: x.sum(), "BatchSum"),
        (lambda x: x.mean(), "BatchMean"),
        (lambda x: x.max(), "BatchMax"),
        (graph.Variance, "BatchVariance"),
        (graph.Std, "BatchVariance"),
    ],
)
def test_reducing_a_batched_scalar_within_the_example_warns(reduce, instead):
    with pytest.warns(UserWarning, match=instead) as caught:
        assert reduce(graph.Placeholder(batched=True)).batched
    assert caught[0].filename == __file__


def test_a_series_or_a_frame_may_stand_on_the_left():
    pandas = pytest.importorskip("pandas")
    a, x = np.array([[1.0, 2], [3, 4]]), graph.Placeholder(2, default=[5, 7])
    nodes = [pandas.Series(a[0]) - x, pandas.DataFrame(a) / x]
    np.testing.assert_equal(graph.run(nodes), [a[0] - [5, 7], a / [5, 7]])


def test_a_type_that_opts_out_of_ufuncs_gets_its_reflected_operator():
    class Doubling:
        __array_ufunc__ = None

        def __rmatmul__(self, x):
            return 2 * x

    assert graph.run(graph.Constant(3.0) @ Doubling()) == 6


def test_a_list_that_holds_nodes_is_their_stack(backend):
    t = graph.Placeholder((), True, "float32")
    c, s = graph.Cos(t), graph.Sin(t)
    turned = graph.Matmul([[c, -s, 0], [s, c, 0], [0, 0, 1]], np.float32([1, 0, 2]))
    mixed = graph.Stack([turned[:2], [t, 1]])
    results = graph.run((turned, graph.Grad(turned[1], t), mixed), {t: [0, np.pi / 2]})
    expected = [[1, 0, 2], [0, 1, 2]], [1, 0], [[[1, 0], [0, 1]], [[0, 1], [np.pi / 2, 1]]]
    for result, values in zip(results, expected):
        np.testing.assert_allclose(result, np.float32(values), atol=1e-6, strict=True)
    with pytest.raises(graph.ShapeError):
        graph.Exp([[c, s], [c]])
