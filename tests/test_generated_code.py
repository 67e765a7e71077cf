"""What rewrites and code generation tend to get wrong, in every lane of a vector and its tail."""

import numpy as np
import pytest
from scipy import special

from graphc import graph as g

LANES = 37
FLOATS = pytest.mark.parametrize("dtype", ["float32", "float64"])


def assert_same(got, wanted):
    np.testing.assert_array_equal(got, wanted, strict=True)
    assert (np.signbit(got) == np.signbit(wanted))[got == got].all()


@FLOATS
def test_no_nan_is_simplified_away(backend, dtype):
    def formulas(x):
        return [
            x * 0,
            0 * x,
            x - x,
            x / x,
            x + -x,
            0 / x,
            x * (1 / x),
            (x * 0).sum(-1),
            x[..., :1] * 0,
        ]

    x = g.Placeholder((2,), True, dtype)
    value = np.resize(np.array([np.inf, -np.inf, np.nan, 0, 1], dtype), (LANES, 2))
    with np.errstate(all="ignore"):
        for got, wanted in zip(g.run(formulas(x), {x: value}), formulas(value)):
            np.testing.assert_array_equal(got, wanted, strict=True)


def test_constants_that_compare_equal_are_kept_apart(backend):
    def formulas(flag, x, pad):
        ones = [flag + 1, flag + 1.0, flag + True]
        return [*ones, x + 0.0, x + -0.0, x * 0.0, x * -0.0, pad(x, 0.0), pad(x, -0.0)]

    flag, x = g.Placeholder((LANES,), dtype=bool), g.Placeholder((LANES,))
    flags, value = np.arange(LANES) % 2 == 0, np.resize([0.0, -0.0, 1.0], LANES)
    got = g.run(formulas(flag, x, lambda x, v: g.Pad(x, 1, v)), {flag: flags, x: value})
    for a, b in zip(got, formulas(flags, value, lambda x, v: np.pad(x, 1, constant_values=v))):
        assert_same(a, b)


@FLOATS
def test_one_nan_anywhere_wins_a_maximum(backend, dtype):
    x = g.Placeholder((36,), True, dtype)
    value = np.where(np.eye(36), np.nan, np.arange(36) - 18).astype(dtype)
    each = [g.ReLU(x), g.ReLU(x, 0.1), g.Maximum(x, 1), g.Minimum(1, x), g.Clip(x, -1, 1)]
    pooled = g.Flatten(g.MaxPooling2d(x.reshape(6, 6, 1), 2))
    whole = [g.ReduceMax(x, 0), g.ReduceMin(x, 0), g.BatchMax(x), g.BatchMin(x)]
    each, pooled, whole = g.run([each, pooled, whole], {x: value})
    assert all((np.isnan(result) == np.eye(36)).all() for result in each)
    windows = np.eye(36).reshape(36, 3, 2, 3, 2).any((2, 4)).reshape(36, 9)
    np.testing.assert_array_equal(np.isnan(pooled), windows)
    assert np.isnan(whole).all()


@FLOATS
def test_functions_are_accurate_in_their_tails(backend, dtype):
    references = {g.Exp: np.exp, g.Expm1: np.expm1, g.Log: np.log, g.Log1p: np.log1p}
    references |= {g.Tanh: np.tanh, g.Sin: np.sin, g.Cos: np.cos, g.Tan: np.tan, g.Sqrt: np.sqrt}
    references |= {g.Sinh: np.sinh, g.Arctan: np.arctan, g.Erf: special.erf}
    info = np.finfo(dtype)
    sizes = np.array([0, info.smallest_subnormal, info.tiny / 3, 1e-20, 1, 88, 1e22, np.inf], dtype)
    value = np.resize(np.r_[sizes, -sizes, np.nan].astype(dtype), LANES)
    x = g.Placeholder((LANES,), dtype=dtype)
    results = g.run([function(x) for function in references], {x: value})
    for got, reference in zip(results, references.values()):
        with np.errstate(all="ignore"):
            wanted = reference(value.astype(float)).astype(dtype)
        ordinary = np.isfinite(wanted) & (wanted != 0)
        assert_same(got[~ordinary], wanted[~ordinary])
        np.testing.assert_array_max_ulp(got[ordinary], wanted[ordinary], 4)


@pytest.mark.parametrize("dtype", ["int8", "int64", "uint32"])
def test_integers_divide_and_overflow_as_in_numpy(backend, dtype):
    def formulas(a, b):
        return [a // b, a % b, a * b, a + b, a - b, -a, abs(a), a // 4, a % 4, a // 0, a % 0]

    info = np.iinfo(dtype)
    numbers = np.array([info.min, info.max, 0, 1, -1, 7, -7, 2]).astype(dtype)
    left, right = (array.ravel() for array in np.meshgrid(numbers, numbers))
    a, b = g.Placeholder((), True, dtype), g.Placeholder((), True, dtype)
    fed = g.run(formulas(a, b), {a: left, b: right})
    folded = g.run(formulas(g.Constant(left), g.Constant(right)))
    with np.errstate(all="ignore"):
        for *got, wanted in zip(fed, folded, formulas(left, right)):
            np.testing.assert_array_equal(got, [wanted, wanted], strict=True)


def test_random_nodes_never_merge_and_each_is_one_draw(backend):
    a, b = g.RandomNormal(()), g.RandomNormal(())
    apart, same = g.run([a - b, (a + 1) - (1 + a)])
    assert apart != 0 and same == 0


def test_long_sums_stay_accurate(backend):
    x, whole = g.Placeholder((), True, "float32"), g.Placeholder((10**6,), dtype="float32")
    value = np.full(10**6, 0.1, "float32")
    sums = g.run([g.BatchSum(x), g.ReduceSum(whole)], {x: value, whole: value})
    np.testing.assert_allclose(sums, 100000.0, rtol=0, atol=0.1)


def test_a_run_repeats_to_the_bit(backend):
    rng = np.random.default_rng(0)
    x, w = g.Placeholder((50,), True, "float32"), g.Variable(value=rng.random((50, 30), "float32"))
    loss = g.ReduceMean(g.Sin(x @ w))
    program = g.compile([loss, g.Grad(loss, w)], [x])
    value = rng.random((20_011, 50), "float32")
    assert len({b"".join(y.tobytes() for y in program(value)) for _ in range(4)}) == 1
