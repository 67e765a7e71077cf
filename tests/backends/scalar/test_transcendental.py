"""The functions that must be within 4 ulp of the truth."""

import functools
import zlib

import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

from graphc.backends.native import target
from graphc.backends.scalar import apply
from tests.backends.harness import called, map_arrays, map_module, runnable

SAMPLES = {np.float16: 1000, np.float32: 20_000, np.float64: 60}  # Of each of four kinds.


def loggamma(x):
    """SciPy's, which overflows on denormals, where the function is -log(x)."""
    return np.where(abs(x) < 1e-300, -np.log(abs(x)), special.gammaln(x))


def polygamma(order):
    def precise(x):
        return mp.psi(order, x) if x < 1e30 else mp.diff(mp.log, x, order, h=x / 2**40)

    return functools.partial(special.polygamma, order), precise, 0, 30


# For each function: NumPy's or SciPy's, mpmath's, and where it is most interesting.
FUNCTIONS = {
    "exp": (np.exp, mp.exp, -750, 715),
    "expm1": (np.expm1, mp.expm1, -50, 715),
    "log": (np.log, mp.log, 0, 4),
    "log1p": (np.log1p, mp.log1p, -1, 4),
    "sigmoid": (special.expit, mp.sigmoid, -750, 40),
    "softplus": (lambda x: np.logaddexp(0, x), lambda x: mp.log1p(mp.exp(x)), -750, 40),
    "tanh": (np.tanh, mp.tanh, -21, 21),
    "sinh": (np.sinh, mp.sinh, -715, 715),
    "cosh": (np.cosh, mp.cosh, -715, 715),
    "sin": (np.sin, mp.sin, -1e5, 1e5),
    "cos": (np.cos, mp.cos, -1e5, 1e5),
    "tan": (np.tan, mp.tan, -1e5, 1e5),
    "arcsin": (np.arcsin, mp.asin, -1, 1),
    "arccos": (np.arccos, mp.acos, -1, 1),
    "arctan": (np.arctan, mp.atan, -9, 9),
    "erf": (special.erf, mp.erf, -7, 7),
    "erfc": (special.erfc, lambda x: mp.erfc(min(max(x, -40), 40)), -7, 28),
    "loggamma": (loggamma, mp.loggamma, 0, 30),
    **{f"polygamma {order}": polygamma(order) for order in (0, 1, 2, 7)},
}
BINARY = {"power": np.power, "arctan2": np.arctan2, "logaddexp": np.logaddexp}
FLOATS = pytest.mark.parametrize("dtype", [np.float32, np.float64])


def call(name, *operands):
    function, *params = name.split()
    return apply(function, operands, tuple(map(int, params)))


@pytest.fixture(autouse=True)
def quiet():
    with np.errstate(all="ignore"), mp.workprec(130):
        yield


@pytest.fixture(params=[("host", 16), ("avx2", 4), ("sse2", 1)], ids=str)
def run(request):
    cpu, lanes = request.param
    chosen = runnable(cpu)

    def evaluate(name, *arrays):
        return map_arrays(lambda *xs: {0: call(name, *xs)}, arrays, lanes, chosen)[0]

    return evaluate


def corners(dtype):
    info = np.finfo(dtype)
    sizes = [0, info.smallest_subnormal, info.tiny, 0.5, 1, 2, 3, 1000, 1e22, info.max, np.inf]
    return np.array([*sizes, *np.negative(sizes), np.nan]).astype(dtype)


def samples(name, dtype, low, high):
    rng, count = np.random.default_rng(zlib.crc32(name.encode())), SAMPLES[dtype]
    anywhere = np.frombuffer(rng.bytes(count * np.dtype(dtype).itemsize), dtype)
    spread = rng.choice([-1, 1], count) * 2 ** rng.uniform(-12, 7, count)
    kinds = [anywhere, spread, rng.uniform(low, high, count), rng.uniform(-3, 3, count)]
    return np.concatenate(kinds).astype(dtype)


def truth(ordinary, precise, *arrays):
    """The results as two float64s to add: float32 needs only one, float64 needs mpmath."""
    head = ordinary(*(array.astype(np.float64) for array in arrays))
    tail = np.zeros_like(head)
    if arrays[0].dtype == np.float64:
        usual = np.all([np.isfinite(a) & (a != 0) for a in arrays], axis=0) & np.isfinite(head)
        for k in np.flatnonzero(usual):
            exact = mp.re(precise(*(mp.mpf(array[k]) for array in arrays)))
            head[k] = float(exact) if exact > 0 or exact < 0 else head[k]
            tail[k] = float(exact - head[k])
    return head, tail


@functools.cache
def case(name, dtype):
    ordinary, precise, low, high = FUNCTIONS[name]
    x = np.concatenate([samples(name, dtype, low, high), corners(dtype)])
    if "gamma" in name:
        x = x[~(x < 0)]
    if name in ("sin", "cos", "tan"):
        # The last is the float64 that is nearest to a multiple of pi / 2.
        multiples = [*np.pi / 2 * np.array([1, 2, 3, 4, 29, 40001, 10**8]), 5.319372648326541e255]
        x = np.append(x, np.array(multiples).astype(dtype))
    return x, truth(ordinary, precise, x)


def ulps(got, head, tail):
    """The errors. A NaN, an infinity or the sign of a zero in the wrong place is infinite."""
    rounded, info = head.astype(got.dtype), np.finfo(got.dtype)
    unit = np.spacing(np.minimum(abs(rounded), info.max / 2 + info.max / 4)).astype(np.float64)
    errors = np.nan_to_num(abs(got - head - tail) / unit, nan=np.inf, posinf=np.inf)
    errors[(got == rounded) & np.isinf(got) | np.isnan(got) & np.isnan(head)] = 0
    errors[(head == 0) & (got == 0) & (np.signbit(got) != np.signbit(head))] = np.inf
    return errors


def assert_accurate(got, want, *arrays):
    errors = ulps(got, *want)
    k = errors.argmax()
    assert errors[k] <= 4, f"{errors[k]} ulp at {[a[k] for a in arrays]}: {got[k]}, {want[0][k]}"


@FLOATS
@pytest.mark.parametrize("name", FUNCTIONS)
def test_functions_are_accurate_everywhere(run, name, dtype):
    x, want = case(name, dtype)
    assert_accurate(run(name, x), want, x)


def with_corners(a, b):
    grids = np.meshgrid(corners(a.dtype), corners(a.dtype))
    return [np.append(array, grid) for array, grid in zip((a, b), grids)]


@FLOATS
def test_power_is_accurate_everywhere(run, dtype):
    x = samples("x", dtype, 0.5, 1.6)
    reach = np.random.default_rng(0).uniform(-1.05, 1.05, len(x)) * np.finfo(dtype).maxexp
    y = (reach / np.log2(abs(x))).astype(dtype)
    x, y = with_corners(x, np.where(x < 0, np.round(y), y))
    assert_accurate(run("power", x, y), truth(np.power, mp.power, x, y), x, y)


@pytest.mark.parametrize("exponent", [0, 1, 2, 3, 4, 5, -1, 0.5, 1.5])
def test_powers_with_a_constant_exponent(exponent):
    x = np.append(samples("x", np.float32, -9, 9), corners(np.float32))

    def body(x):
        return {0: apply("power", [x, x.fn.const(exponent, x.dtype)])}

    got = map_arrays(body, [x], 8, target.host())[0]
    assert_accurate(got, (x.astype(np.float64) ** exponent, 0), x)


@FLOATS
def test_arctan2_is_accurate_everywhere(run, dtype):
    y, x = with_corners(samples("y", dtype, -1, 1), samples("x", dtype, -1, 1))
    assert_accurate(run("arctan2", y, x), truth(np.arctan2, mp.atan2, y, x), y, x)


@FLOATS
def test_logaddexp_matches_numpy(run, dtype):
    a, b = with_corners(samples("a", dtype, -99, 99), samples("b", dtype, -99, 99))
    tolerance = 4 * np.finfo(dtype).eps  # Absolute too, since the result cancels around zero.
    want = np.logaddexp(a.astype(np.float64), b.astype(np.float64))
    assert_allclose(run("logaddexp", a, b), want, tolerance, tolerance)


@pytest.mark.parametrize("name", [name for name in FUNCTIONS if "gamma" in name])
def test_gamma_functions_below_zero(run, name):
    ordinary, precise, *_ = FUNCTIONS[name]
    x = np.append(np.random.default_rng(0).uniform(-25, 0, 12), [-1e-20, -3 + 1e-12, -0.5])
    poles = np.array([-0.0, -1, -2, -1e22])
    got = run(name, np.append(x, poles))
    assert_allclose(got[: len(x)], truth(ordinary, precise, x)[0], rtol=1e-14, atol=1e-14)
    assert_array_equal(got[len(x) :], ordinary(poles))


def test_polygamma_of_a_vast_order_ends():
    def body(x):
        return {order: call(f"polygamma {order}", x) for order in (2**62, 2**62 + 1)}

    even, odd = map_arrays(body, [np.array([0.5, 1.0])], 1, target.host()).values()
    assert (even.tolist(), odd.tolist()) == ([-np.inf] * 2, [np.inf] * 2)


@FLOATS
@pytest.mark.parametrize("name", ["tanh", "sigmoid", "erf", "sin", "cos"])
def test_bounded_functions_keep_their_bounds(run, name, dtype):
    got = run(name, np.linspace(-50, 50, 400_001).astype(dtype))
    assert 0.999 < abs(got).max() <= 1


@FLOATS
def test_the_plain_values_are_exact(run, dtype):
    plain = {
        "exp": {0: 1, -1000: 0},
        "log": {1: 0},
        "cos": {0: 1},
        "cosh": {0: 1},
        "tanh": {1000: 1, -1000: -1, 2.0**-40: 2.0**-40},
        "sigmoid": {0: 0.5, 1000: 1, -1000: 0},
        "softplus": {800: 800},
        "erf": {9: 1},
        "erfc": {0: 1, -9: 2},
        "loggamma": {1: 0, 2: 0},
    }
    for name, values in plain.items():
        assert run(name, np.array(list(values), dtype)).tolist() == list(values.values()), name


@FLOATS
def test_whole_powers_are_exact(run, dtype):
    x, y = (grid.ravel() for grid in np.meshgrid(np.arange(-12, 13), np.arange(7)))
    assert_array_equal(run("power", x.astype(dtype), y.astype(dtype)), x**y)


def test_float16_is_computed_in_float32(run):
    x, (want, _) = case("tanh", np.float16)
    assert ulps(run("tanh", x), want, 0).max() < 0.501


@FLOATS
def test_results_do_not_depend_on_the_lanes(dtype):
    x = samples("x", dtype, -9, 9)[::7]

    def body(x):
        return {name: call(name, x) for name in ("exp", "log1p", "tanh", "sin", "erf")}

    first, *others = (map_arrays(body, [x], lanes, target.host()) for lanes in (1, 3, 8, 40))
    for other in others:
        for name in first:
            assert_array_equal(other[name], first[name], name)


@FLOATS
@pytest.mark.parametrize("cpu", ["aarch64", "sse2", "avx2", "host"])
def test_the_code_calls_no_library(cpu, dtype):
    def body(x, y):
        return {n: call(n, x) for n in FUNCTIONS} | {n: call(n, x, y) for n in BINARY}

    module, _ = map_module(body, [dtype] * 2, 2, target.named(cpu))
    assert set() < called(module) <= set(module.symbols)
