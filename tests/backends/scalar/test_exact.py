"""The operations whose results must equal NumPy's."""

import contextlib
import itertools

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from graphc.backends.native import target
from graphc.backends.scalar import apply
from tests.backends.harness import called, map_arrays, map_module, runnable

DTYPES = [
    np.dtype(code)
    for code in ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8"]
]
UNARY = [
    "negative",
    "square",
    "sqrt",
    "abs",
    "sign",
    "floor",
    "ceil",
    "round",
    "invert",
    "isnan",
    "isfinite",
]
BINARY = [
    "add",
    "subtract",
    "multiply",
    "divide",
    "floor_divide",
    "mod",
    "maximum",
    "minimum",
    "equal",
    "not_equal",
    "greater",
    "greater_equal",
    "less",
    "less_equal",
    "bitwise_and",
    "bitwise_or",
    "bitwise_xor",
    "left_shift",
    "right_shift",
]


@pytest.fixture(params=[("host", 1), ("host", 16), ("avx2", 8), ("sse2", 3)], ids=str)
def run(request):
    name, lanes = request.param
    chosen = runnable(name)
    with np.errstate(all="ignore"):
        yield lambda body, *arrays: map_arrays(body, arrays, lanes, chosen)


def corners(dtype):
    rng = np.random.default_rng(0)
    noise = np.frombuffer(rng.bytes(24 * dtype.itemsize), dtype)
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind == "f":
        info = np.finfo(dtype)
        whole = 2.0**info.nmant
        sizes = [0, 0.1, 0.5, 1, 1.5, 2.5, 3, 7, 300, whole - 0.5, whole + 1, np.inf, np.nan]
        sizes = np.array([*sizes, info.max, info.tiny, 3 * info.smallest_subnormal], dtype)
        return np.concatenate([sizes, -sizes, noise])
    info = np.iinfo(dtype)
    small = np.array([0, 1, 2, 3, 7, -1, -2, -7, info.bits - 1, info.bits]).astype(dtype)
    return np.concatenate([small, np.array([info.min, info.max], dtype), noise])


def pairs(dtype):
    return [grid.ravel() for grid in np.meshgrid(corners(dtype), corners(dtype))]


def assert_same(got, want, name, signed_zeros=True):
    assert_array_equal(got, want, name, strict=True)
    if signed_zeros and want.dtype.kind == "f":
        assert_array_equal(np.signbit(got[want == 0]), np.signbit(want[want == 0]), name)


def expected_results(a, b):
    """What NumPy gives for each operation that it computes in this dtype."""
    results = {}
    for name in UNARY + BINARY:
        with contextlib.suppress(TypeError), np.errstate(all="ignore"):
            results[name] = getattr(np, name)(*((a,) if name in UNARY else (a, b)))
    return {name: r for name, r in results.items() if r.dtype in (a.dtype, bool)}


def operations(names):
    return lambda a, b: {name: apply(name, [a] if name in UNARY else [a, b]) for name in names}


def casts(x):
    return {dtype: apply("cast", [x], (dtype,)) for dtype in DTYPES}


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_operations_match_numpy(run, dtype):
    a, b = pairs(dtype)
    want = expected_results(a, b)
    got = run(operations(want), a, b)
    for name in want:
        # Which of two zeros is the larger depends on NumPy's build.
        assert_same(got[name], want[name], name, name not in ("maximum", "minimum"))


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_casts_match_numpy(run, dtype):
    x = corners(dtype)
    for to, got in run(casts, x).items():
        defined = np.ones(len(x), bool)
        if dtype.kind == "f" and to.kind in "iu":
            wide = x.astype(np.float64)
            defined = (wide >= np.iinfo(to).min) & (wide < float(np.iinfo(to).max))
        assert_same(got[defined], x.astype(to)[defined], str(to))


def test_float16_is_rounded_once(run):
    every = np.arange(2**16, dtype=np.uint16).view(np.float16)
    widened = run(lambda x: {0: apply("cast", [x], (np.float64,))}, every)[0]
    assert_same(widened, every.astype(np.float64), "widened")
    ties = np.append((widened[1:] + widened[:-1]) / 2, 65520)
    for dtype in (np.float32, np.float64):
        near = np.concatenate([np.nextafter(ties.astype(dtype), to) for to in (0, 1e9, -1e9)])
        x = np.concatenate([ties.astype(dtype), near])
        got = run(lambda x: {0: apply("cast", [x], (np.float16,))}, x)[0]
        assert_same(got, x.astype(np.float16), str(dtype))


def test_a_cast_out_of_range_is_one_definite_number(run):
    def body(x):
        values = (x, x.like(np.nan), x.like(1e300))
        results = [apply("cast", [v], (to,)) for v in values for to in ("i1", "i4", "u8")]
        return {k: (r < 5) | (r >= 5) for k, r in enumerate(results)}

    assert all(got.all() for got in run(body, np.array([np.nan, np.inf, -1e300])).values())


@pytest.mark.parametrize("dtype", [np.dtype(code) for code in ("i1", "u4", "i8")], ids=str)
def test_integer_powers_wrap_and_truncate(run, dtype):
    a, b = pairs(dtype)
    want = np.where(b >= 0, a ** np.maximum(b, 0), np.where(abs(a) == 1, a ** (b & 1), 0))
    assert_same(run(lambda a, b: {0: apply("power", [a, b])}, a, b)[0], want, "power")


@pytest.mark.parametrize("dtype", [np.dtype("i4"), np.dtype("f4")], ids=str)
def test_constant_scalars_meet_vectors(run, dtype):
    x = corners(dtype)
    numbers = [0, -1, 3] + [np.nan] * (dtype.kind == "f")
    cases = list(itertools.product(["maximum", "minimum", "floor_divide", "mod"], numbers, (1, -1)))

    def body(x):
        return {k: apply(n, [x, x.fn.const(c, dtype)][::s]) for k, (n, c, s) in enumerate(cases)}

    for got, (name, number, order) in zip(run(body, x).values(), cases):
        want = getattr(np, name)(*[x, dtype.type(number)][::order])
        assert_same(got, want, f"{name} {number}", signed_zeros=False)


def test_where_passes_values_on_untouched(run):
    x = corners(np.dtype(np.float16))
    condition = np.arange(len(x)) % 3 == 0
    got = run(lambda c, x: {0: apply("where", [c, x, x.fn.const(2, x.dtype)])}, condition, x)[0]
    assert got.tobytes() == np.where(condition, x, 2).tobytes()


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("cpu", ["aarch64", "sse2", "avx2", "host"])
def test_the_code_calls_no_library(cpu, dtype):
    body = operations(expected_results(*pairs(dtype)))
    module, _ = map_module(lambda a, b: body(a, b) | casts(a), [dtype] * 2, 4, target.named(cpu))
    assert called(module) <= set(module.symbols)
