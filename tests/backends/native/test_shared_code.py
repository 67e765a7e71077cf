"""In a large program, kernels that differ only in their numbers are compiled once."""

import re

import numpy as np
import pytest

pytest.importorskip("llvmlite")

from graphc import graph
from graphc.backends.native import code


@pytest.fixture(autouse=True)
def every_program_is_large(monkeypatch):
    monkeypatch.setattr(code, "_MANY_TERMS", 0)


def functions_of(program):
    return len(re.findall(r"^define .*kernel\d", program.source(), re.MULTILINE))


def apart(function, numbers, dtype):
    """`function(x, number)` for each number, in a kernel of its own, and the count of functions."""
    xs = [graph.Placeholder((301,), dtype=dtype) for _ in numbers]
    program = graph.compile(list(map(function, xs, numbers)), xs, backend="native")
    return program, functions_of(program)


@pytest.mark.parametrize(
    ("dtype", "numbers"),
    [
        ("float64", [0.1, -2.5e300, -np.inf, np.nan, -0.0]),
        ("float32", [0.1, -2.5e30, np.inf]),
        ("float16", [0.1, -7.0]),
        ("int64", [-(2**63), 2**63 - 1, 4]),
        ("uint64", [2**64 - 1, 4]),
        ("int8", [-128, 5]),
    ],
)
def test_each_launch_gets_its_own_numbers(dtype, numbers):
    program, functions = apart(lambda x, n: graph.Where(x > 7, x * 3, n), numbers, dtype)
    data = (np.arange(301) % 20).astype(dtype)
    for result, number in zip(program(*[data] * len(numbers)), numbers):
        expected = np.where(data > 7, data * 3, np.array(number, dtype))
        assert result.tobytes() == expected.tobytes()
    assert functions == 1


def test_a_known_exponent_stays_known():
    program, functions = apart(lambda x, n: x**n, [0.5, 2.5], "float64")
    data = np.linspace(0, 9, 301)
    roots, powers = program(data, data)
    np.testing.assert_array_equal(roots, np.sqrt(data))
    np.testing.assert_allclose(powers, data**2.5, rtol=1e-14)
    assert functions == 2


def test_the_epilogues_of_products_take_numbers():
    rng = np.random.default_rng(0)
    y = x = graph.Placeholder((70,), batched=True)
    expected = data = rng.standard_normal((100, 70))
    for scale in (0.11, 0.12, 0.13, 0.14):
        w = rng.standard_normal((70, 70))
        y, expected = graph.Tanh(y @ w * scale), np.tanh(expected @ w * scale)
    program = graph.compile(y, [x], backend="native")
    np.testing.assert_allclose(program(data), expected, atol=1e-12)
    assert 0 < functions_of(program) < 4
