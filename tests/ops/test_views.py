"""The views' coordinates, which generated code reads by, and their adjoints."""

import numpy as np
import pytest

import graphc as graph
from graphc.ops.primitives import BroadcastOp, DiagonalOp, PadOp, SliceOp, TransposeOp, WindowOp

SHAPE = (7, 1, 6)
VIEWS = [
    TransposeOp((2, 0, 1)),
    BroadcastOp((2, 7, 3, 6)),
    SliceOp((5, 0, 1), (-2, 1, 3), (3, 1, 2)),
    PadOp(((1, 0), (0, 2), (1, 1)), 0),
    DiagonalOp(2, 0, 2),
    DiagonalOp(-1, 2, 0),
    WindowOp((0, 2), (2, 2), (2, 3), (1, 1)),
    WindowOp((0, 2), (3, 3), (1, 1), (1, 2)),
    WindowOp((2, 0), (3, 2), (2, 3), (1, 1)),
    WindowOp((0,), (3,), (3,), (2,)),
]


def cells_read(op, x):
    """The flat position in `x` of each element of the view; -1 for padding."""
    shape = op(x).shape
    at = [start + np.tensordot(steps, np.indices(shape), 1) for start, steps in op.coordinates(x)]
    inside = np.all([(index >= 0) & (index < size) for index, size in zip(at, x.shape)], 0)
    return np.where(inside, np.ravel_multi_index(at, x.shape, mode="clip"), -1)


@pytest.mark.parametrize("op", VIEWS, ids=repr)
def test_a_view_reads_at_its_coordinates_and_its_gradient_adds_there(backend, op):
    rng, x = np.random.default_rng(0), graph.Placeholder(SHAPE)
    y, cells, data = op(x), cells_read(op, x), rng.normal(size=SHAPE)
    g, weights = graph.Placeholder(y.shape), rng.normal(size=y.shape)
    slope = graph.Grad(y, x, grad_y=g)
    fetches = [y, slope, graph.Grad(slope, g, grad_y=x)]
    value, gradient, again = graph.run(fetches, {x: data, g: weights})
    np.testing.assert_array_equal([value, again], [np.append(data, 0)[cells]] * 2)
    sums = np.bincount(cells.ravel() + 1, weights.ravel(), data.size + 1)[1:]
    np.testing.assert_allclose(gradient, sums.reshape(SHAPE), atol=1e-12)


def test_the_jacobian_of_each_view_marks_the_cells_that_it_reads(backend):
    x = graph.Placeholder(SHAPE)
    got = graph.run([graph.Jacobian(op(x), x) for op in VIEWS], {x: np.ones(SHAPE)})
    for op, jacobian in zip(VIEWS, got):
        expected = cells_read(op, x)[..., None] == np.arange(x.size)
        np.testing.assert_array_equal(jacobian.reshape(expected.shape), expected)


def test_padding_with_the_two_zeros_is_kept_apart(backend):
    x = graph.Placeholder(1)
    got = graph.run([graph.Pad(x, (1, 0), zero) for zero in (0.0, -0.0)], {x: [1]})
    assert np.signbit(got).tolist() == [[False, False], [True, False]]
