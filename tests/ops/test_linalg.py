"""Linear algebra and sorting in the corners that the table of operations does not reach."""

import numpy as np
import pytest

from graphc import graph
from graphc.gradcheck import check_grad

GOOD = np.array([[4.0, 1], [1, 3]])
B = np.array([1.0, 2])
OPERATIONS = {
    "Cholesky": (graph.Cholesky, np.linalg.cholesky(GOOD)),
    "Solve": (lambda a: graph.Solve(a, B), np.linalg.solve(GOOD, B)),
    "SolveTriangular": (lambda a: graph.SolveTriangular(a, B), np.linalg.solve(np.tril(GOOD), B)),
    "Inverse": (graph.Inverse, np.linalg.inv(GOOD)),
    "LogDet": (graph.LogDet, np.log(11)),
}


@pytest.mark.parametrize("name", OPERATIONS)
@pytest.mark.parametrize("bad", [[[1, 0], [0, 0]], [[np.nan, 1], [1, 1]]], ids=["singular", "nan"])
def test_a_bad_matrix_gives_nan_for_its_example_alone(backend, name, bad):
    build, expected = OPERATIONS[name]
    a = graph.Placeholder((2, 2), True)
    fetches = build(a), graph.Grad(build(a), a)
    values, slopes = graph.run(fetches, {a: [GOOD, bad, GOOD, GOOD, bad]})
    np.testing.assert_allclose(values[[0, 2, 3]], [expected] * 3)
    assert np.isnan(values[[1, 4]]).all()
    assert np.isfinite(slopes).all((1, 2)).tolist() == [True, False, True, True, False]
    assert np.isnan(graph.run(fetches, {a: [bad]})[0]).all()
    assert len(graph.run(fetches, {a: np.empty((0, 2, 2))})[0]) == 0


def test_an_indefinite_matrix_has_no_cholesky_factor_but_a_determinant(backend):
    a = graph.Placeholder((2, 2))
    factor, logarithm = graph.run((graph.Cholesky(a), graph.LogDet(a)), {a: [[1, 2], [2, 1]]})
    assert np.isnan(factor).all()
    assert logarithm == pytest.approx(np.log(3))


@pytest.mark.parametrize("name", ["Cholesky", "SolveTriangular"])
def test_the_other_triangle_is_not_read(backend, name):
    build, expected = OPERATIONS[name]
    a = graph.Placeholder((2, 2))
    value, slope = graph.run((build(a), graph.Grad(build(a), a)), {a: [[4, np.nan], [1, 3]]})
    np.testing.assert_allclose(value, expected)
    assert slope[0, 1] == 0 and np.isfinite(slope).all()


@pytest.mark.parametrize("name", OPERATIONS)
def test_integers_count_as_float64(name):
    build, expected = OPERATIONS[name]
    np.testing.assert_allclose(graph.run(build(GOOD.astype(np.int8))), expected, strict=True)


@pytest.mark.parametrize("name", OPERATIONS)
def test_third_derivatives(name):
    a = graph.Variable(value=GOOD + np.eye(2, k=1) / 2)
    check_grad(graph.Sin(OPERATIONS[name][0](a)), order=3, backend="numpy")


@pytest.mark.parametrize("stack", [(), (2,)])
def test_hessian_of_a_solve_by_both_its_operands(stack):
    rng = np.random.default_rng(0)
    a, b = graph.Variable(value=GOOD + rng.random((*stack, 2, 2))), graph.Variable(value=B)
    y = (graph.Solve(a, b) ** 2).sum()
    slope = graph.Concatenate(map(graph.Flatten, graph.Grad(y, [a, b])))
    rows = [graph.Concatenate(map(graph.Flatten, graph.Grad(each, [a, b]))) for each in slope]
    hessian, expected = graph.run((graph.Hessian(y, [a, b]), rows), backend="numpy")
    np.testing.assert_allclose(hessian, expected, atol=1e-12)


@pytest.mark.parametrize(
    "build",
    [
        lambda: graph.Cholesky(np.ones((2, 3))),
        lambda: graph.Inverse(B),
        lambda: graph.LogDet(1.0),
        lambda: graph.Solve(GOOD, np.ones(3)),
        lambda: graph.Solve(GOOD, 1.0),
        lambda: graph.SolveTriangular(np.ones((3, 2, 2)), np.ones((4, 2, 1))),
        lambda: graph.Sort(1.0),
    ],
)
def test_wrong_shapes_are_refused(build):
    with pytest.raises(graph.ShapeError):
        build()


def test_sorting_is_stable_and_puts_nan_last(backend):
    x = graph.Placeholder(5)
    y = graph.Sort(x)
    fetches = y, graph.ArgSort(x), graph.Grad(y, x, [10.0, 20, 30, 40, 50])
    values, order, slope = graph.run(fetches, {x: [2, np.nan, 1, 2, -np.inf]})
    np.testing.assert_array_equal(values, [-np.inf, 1, 2, 2, np.nan])
    assert order.tolist() == [4, 2, 0, 3, 1]
    assert slope.tolist() == [30, 50, 20, 40, 10]
