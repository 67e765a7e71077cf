"""Central differences, the detection of kinks, and the helpers for arrays."""

import numpy as np
import pytest

from graphc import graph
from graphc.gradcheck import NondifferentiableError, assert_allclose, avoid, numerical_grad


@pytest.fixture(params=["numpy", "cupy"])
def xp(request):
    module = pytest.importorskip(request.param)
    if request.param == "cupy" and not module.is_available():
        pytest.skip("no GPU")
    return module


def test_weighted_outputs_of_several_inputs(xp):
    a, b = xp.asarray([1.0, 2.0]), xp.asarray(3.0, "float32")
    weights = (xp.asarray([1.0, 10.0]), 2, None)
    ga, gb = numerical_grad(lambda: (a * a * b, b, None), (a, b), weights)
    assert (type(ga), ga.dtype, gb.dtype) == (type(a), "float64", "float32")
    assert_allclose(ga, [6, 120], 0, 1e-9)
    assert_allclose(gb, 43, 0, 1e-6)


def test_a_strided_input_that_is_also_the_output(xp):
    whole = xp.arange(12.0).reshape(3, 4) / 7
    before, view = whole.copy(), whole.T[::2]
    weights = xp.arange(6.0).reshape(2, 3)
    assert_allclose(numerical_grad(lambda: (view,), [view], [weights])[0], weights, 1e-9, 0)
    assert_allclose(whole, before, 0, 0)


def test_inputs_are_restored_when_f_raises(xp):
    x = xp.asarray([0.1])

    def f():
        if x[0] != 0.1:
            raise KeyboardInterrupt
        return (x,)

    with pytest.raises(KeyboardInterrupt):
        numerical_grad(f, [x], [1])
    assert x[0] == 0.1


def test_the_step_is_the_one_that_the_dtype_takes():
    x = np.array([3000.1], "float32")
    assert numerical_grad(lambda: (x,), [x], [1])[0] == 1


def detect(f, value, dtype):
    x = np.array([value], dtype)
    with np.errstate(all="ignore"):
        return numerical_grad(lambda: (f(x),), [x], [1], detect_nondifferentiable=True)


ROUGH = {
    "kink": np.abs,
    "jump": lambda t: (t > 0).astype(t.dtype),
    "floor": np.floor,
    "pole": lambda t: 1 / t,
    "even pole": lambda t: 1 / t**2,
    "cusp": lambda t: np.sqrt(np.abs(t)),
    "edge": np.sqrt,
    "kink on a curve": lambda t: np.maximum(t, 0) + np.sin(5 * t),
}


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("f", ROUGH.values(), ids=ROUGH)
def test_a_kink_jump_or_pole_raises_only_within_eps(f, dtype):
    for centre in (0, 1):
        for distance in (0, 1e-7, -1.3e-4, 3e-4, 5e-4, -7.7e-4, 9e-4):
            with pytest.raises(NondifferentiableError, match=r"element \(0,\) of input 0"):
                detect(lambda x, c=centre: f(x - c), centre + distance, dtype)
        for distance in (2e-3, 0.01, 0.5):
            detect(lambda x, c=centre: f(x - c), centre + distance, dtype)


SMOOTH = {
    "zero": np.zeros_like,
    "line": lambda t: 1e6 * t,
    "parabola": lambda t: 1e6 * t * t + 2,
    "cubic": lambda t: -3 * t**3 + 2 * t**2 + 1,
    "high power": lambda t: t**7,
    "exp": lambda t: np.exp(t / 2),
    "steep": lambda t: np.tanh(1e6 * t),
    "sharp": lambda t: np.logaddexp(0, 1e5 * t) / 1e5,
    "rounded kink": lambda t: np.sqrt(t * t + 1e-12),
    "wave": lambda t: np.sin(300 * t),
    "peak": lambda t: np.exp(-1e8 * t * t),
    "cancelling": lambda t: 1 - np.cos(t),
    "once differentiable": lambda t: t * np.abs(t),
    "nan": lambda t: t * np.nan,
}


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("f", SMOOTH.values(), ids=SMOOTH)
def test_a_smooth_function_never_raises(f, dtype, effort):
    rng = np.random.default_rng(0)
    scattered = rng.normal(size=12 * effort) * 10.0 ** rng.integers(-6, 2, 12 * effort)
    for value in (0, 1, -100, 100, np.nan, np.inf, *scattered):
        assert detect(f, value, dtype)[0].shape == (1,)


def test_a_small_kink_beside_a_large_output_is_found():
    x = np.array([0.0002])
    with pytest.raises(NondifferentiableError):
        numerical_grad(lambda: (1e9 * x**3, 1e-6 * abs(x)), [x], [1, 1], 1e-3, True)


@pytest.mark.parametrize(
    ("x", "weights", "eps", "message"),
    [
        (np.arange(2), [1], 1e-3, "must hold floats"),
        ([1.0], [1], 1e-3, "must be a NumPy or CuPy array"),
        (np.broadcast_to(1.0, 2), [1], 1e-3, "read-only"),
        (np.ones(2), [1, 1], 1e-3, "1 outputs, but grad_outputs has 2"),
        (np.ones(2), [np.ones(3)], 1e-3, "shape of its output"),
        (np.ones(2), [1], 0, "positive eps"),
        (np.full(2, 100, "float16"), [1], 1e-3, "too small"),
    ],
)
def test_bad_arguments(x, weights, eps, message):
    with pytest.raises(graph.GraphError, match=message):
        numerical_grad(lambda: (x,), [x], weights, eps)


def test_assert_allclose_names_the_worst_element(xp):
    assert_allclose(xp.asarray([1.00005, np.nan, np.inf]), [1, np.nan, np.inf])
    with pytest.raises(AssertionError, match=r"2 of 3 .* at \(2,\): 5.0 against 3"):
        assert_allclose(xp.asarray([1.001, 2, 5]), xp.asarray([1, 2, 3]))
    with pytest.raises(AssertionError, match="nan against 1"):
        assert_allclose(xp.asarray([9, np.nan]), 1)
    with pytest.raises(AssertionError, match="shapes differ"):
        assert_allclose(xp.ones((2, 1)), xp.ones(2))


def test_avoid_moves_only_what_is_inside(xp):
    x = xp.asarray([-1, -0.1, 0.2, 0.69, 2], "float32")
    assert avoid(x, -0.7, 0.7) is x
    assert_allclose(x, [-1, -0.7, 0.7, 0.7, 2], 1e-7, 0)
    assert (abs(x.astype("float64")) >= 0.7).all()
