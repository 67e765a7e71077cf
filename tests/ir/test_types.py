"""Result dtypes, against what NumPy gives for arrays."""

import itertools
import operator

import numpy as np
import pytest

import graphc as graph

DTYPES = ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8"]
NUMBERS = [True, 2, 2.0]


def dtype_or_none(function, *operands):
    try:
        return function(*operands).dtype
    except TypeError:
        return None


def both(kind):
    if isinstance(kind, str):
        return graph.Placeholder((2,), dtype=kind), np.ones(2, kind)
    return kind, kind


@pytest.mark.parametrize(
    ("ours", "numpys"),
    [
        (operator.add, np.add),
        (operator.sub, np.subtract),
        (operator.mul, np.multiply),
        (operator.truediv, np.divide),
        (operator.floordiv, np.floor_divide),
        (operator.mod, np.mod),
        (operator.pow, np.power),
        (operator.and_, np.bitwise_and),
        (operator.lshift, np.left_shift),
        (operator.lt, np.less),
        (graph.Maximum, np.maximum),
        (graph.Arctan2, np.arctan2),
        (graph.LogicalOr, np.logical_or),
        (lambda a, b: graph.Where([True, False], a, b), lambda a, b: np.where([True, False], a, b)),
    ],
)
def test_two_operands_promote_as_in_numpy(ours, numpys):
    pairs = [*itertools.product(DTYPES, DTYPES + NUMBERS), *itertools.product(NUMBERS, DTYPES)]
    for pair in pairs:
        nodes, arrays = zip(*map(both, pair))
        assert str(dtype_or_none(ours, *nodes)) == str(dtype_or_none(numpys, *arrays)), pair


@pytest.mark.parametrize(
    ("ours", "numpys"),
    [
        (operator.neg, np.negative),
        (operator.invert, np.invert),
        (abs, np.abs),
        (graph.Sign, np.sign),
        (graph.Square, np.square),
        (graph.Exp, np.exp),
        (graph.ReduceSum, np.sum),
        (graph.ReduceProd, np.prod),
        (graph.ReduceMean, np.mean),
        (graph.ReduceMax, np.max),
        (graph.ReduceAny, np.any),
        (graph.Variance, np.var),
        (graph.Norm, np.linalg.norm),
        (graph.ArgMax, np.argmax),
        (lambda x: x @ x, lambda x: x @ x),
    ],
)
def test_one_operand_gives_numpys_dtype(ours, numpys):
    for kind in DTYPES:
        node, array = both(kind)
        assert str(dtype_or_none(ours, node)) == str(dtype_or_none(numpys, array)), kind


def test_python_numbers_adapt_and_numpy_scalars_do_not():
    x = graph.Placeholder((2,), True, "f4")
    for weak in graph.Constant(2.0), graph.Sqrt(2) / 3, graph.BatchSize(x), 1 / graph.BatchSize(x):
        assert (x * weak).dtype == "f4"
    for strong in np.float64(2), graph.Constant(2.0, "f8"), graph.Cast(2.0, "f8"):
        assert (x * strong).dtype == "f8"


def test_a_composite_of_python_numbers_still_adapts_when_it_runs(backend):
    x = graph.Placeholder((), dtype="f4")
    numbers = [graph.Constant(2) ** 2, graph.ReLU(4.0), graph.Clip(9, 0, 4), graph.StopGradient(4)]
    got = graph.run([x * number for number in numbers], {x: 0.5})
    np.testing.assert_array_equal(got, np.full(4, 2, "f4"), strict=True)


def test_a_python_int_out_of_range_is_refused():
    x = graph.Placeholder((), dtype="u1")
    for build in lambda: x + 300, lambda: x * -1, lambda: graph.Stack([x, 256]):
        with pytest.raises(graph.DTypeError, match=r"uint8.*cannot hold"):
            build()


def test_integers_compare_exactly_across_types(backend):
    signed = np.array([-1, 2**63 - 1, 2**53 + 1, 5])
    unsigned = np.array([2**64 - 1, 2**63, 2**53, 5], "u8")
    small = np.array([0, 44, 255, 5], "u1")
    a, b, c = (graph.Placeholder((4,), dtype=x.dtype) for x in (signed, unsigned, small))

    def comparisons(a, b, c):
        pairs = [(a, b), (b, a), (c, 300), (c, -1), (b, -1), (a, 2**63), (b, 2**63)]
        return [f(*pair) for f in (operator.lt, operator.ge, operator.eq) for pair in pairs]

    got = graph.run(comparisons(a, b, c), {a: signed, b: unsigned, c: small})
    np.testing.assert_array_equal(got, comparisons(signed, unsigned, small))


def test_a_batch_size_compares_beyond_a_narrow_type(backend):
    x = graph.Placeholder((), True, "i1")
    assert graph.run(x < graph.BatchSize(x), {x: np.full(256, 100)}).all()


def test_integer_powers(backend):
    x, n = graph.Placeholder((4,), dtype="i8"), graph.Placeholder((), dtype="i8")
    values = np.array([-1, 1, 2, 3])
    cube, wrapped, truncated = graph.run([x**3, x**41, x**n], {x: values, n: -3})
    np.testing.assert_array_equal([cube, wrapped], [values**3, values**41])
    assert truncated.tolist() == [-1, 1, 0, 0]
    with pytest.raises(graph.DTypeError, match="negative power"):
        x**-1
