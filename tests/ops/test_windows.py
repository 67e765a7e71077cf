"""Convolution and pooling against plain loops, and the form that they lower to."""

import numpy as np
import pytest

from graphc import graph
from graphc.ir import Computation
from graphc.ops.primitives import Contract, Reduce, WindowOp
from graphc.transforms.lower import lower
from graphc.transforms.optimize import optimize
from tests.ops import references


def fed(*arrays):
    nodes = [graph.Placeholder(array.shape, dtype=array.dtype) for array in arrays]
    return nodes, dict(zip(nodes, arrays))


def pair(rng, low, high):
    return tuple(rng.integers(low, high, 2, endpoint=True).tolist())


def whole_numbers(rng, shape):
    """Sums of their products are exact, in any order."""
    return rng.integers(-9, 9, shape).astype(float)


def test_convolution_and_its_adjoints_for_any_geometry(backend, effort):
    rng = np.random.default_rng(0)
    for _ in range((150 if backend == "numpy" else 25) * effort):
        groups, (n_in, n_out) = pair(rng, 1, 3)[0], pair(rng, 1, 2)
        n_in += rng.choice([0, 8])  # An image with few channels has its own gradient.
        padding = ["VALID", "SAME", (pair(rng, 0, 5), pair(rng, 0, 5))][rng.integers(3)]
        options = {"step": pair(rng, 1, 4), "dilation": pair(rng, 1, 4), "padding": padding}
        window = pair(rng, 1, 4)
        spans = (np.array(window) - 1) * options["dilation"] + 1
        room = (
            {"VALID": 0, "SAME": spans}.get(padding)
            if isinstance(padding, str)
            else np.sum(padding, 1)
        )
        lengths = np.maximum(spans - room, 1) + pair(rng, 0, 5)
        image, other_image = whole_numbers(rng, (2, *lengths, groups * n_in))
        filters, other_filters = whole_numbers(rng, (2, *window, n_in, groups * n_out))

        def convolve(x, f, options=options, groups=groups):
            return references.convolution(x, f, groups=groups, **options)

        expected = convolve(image, filters)
        weights = whole_numbers(rng, expected.shape)
        (x, f, g), feeds = fed(image, filters, weights)
        y = graph.Convolution(x, f, groups=groups, **options)
        value, (dx, df) = graph.run((y, graph.Grad(y, [x, f], g)), feeds)
        np.testing.assert_array_equal(value, expected, str(y.op))
        assert np.vdot(dx, other_image) == np.vdot(weights, convolve(other_image, filters)), y.op
        assert np.vdot(df, other_filters) == np.vdot(weights, convolve(image, other_filters)), y.op


def test_an_image_that_every_window_steps_over_has_no_gradient(backend):
    x, f = graph.Placeholder((1, 1, 2), batched=True), np.ones((1, 1, 2, 3))
    y = graph.Convolution(x, f, step=2, padding=1)
    got = graph.run(graph.Grad(y, x, graph.Exp(y)), {x: np.ones((4, 1, 1, 2))})
    np.testing.assert_array_equal(got, np.zeros((4, 1, 1, 2)), strict=True)


def test_max_pooling_gives_all_to_the_first_maximum_for_any_geometry(backend, effort):
    rng = np.random.default_rng(1)
    for _ in range((100 if backend == "numpy" else 20) * effort):
        window = pair(rng, 1, 4)
        widths = tuple(pair(rng, 0, size - 1) for size in window)
        padding = ["VALID", "SAME", widths][rng.integers(3)]
        options = (window, pair(rng, 1, 4), padding, bool(rng.integers(2)))
        values, odds = [-np.inf, 0, 1, np.inf, np.nan], [0.6, 0.2, 0.1, 0.05, 0.05]
        image = rng.choice(values, (*np.add(window, pair(rng, 0, 5)), 2), p=odds)
        expected = references.max_pooling(image, *options)
        weights = whole_numbers(rng, expected.shape)
        (x, g), feeds = fed(image, weights)
        y = graph.MaxPooling2d(x, *options)
        value, dx = graph.run((y, graph.Grad(y, x, g)), feeds)
        np.testing.assert_array_equal(value, expected, repr(options))
        slopes = references.max_pooling_gradient(image, weights, *options)
        np.testing.assert_array_equal(dx, slopes, repr(options))


def test_an_infinite_gradient_stays_with_the_maximum(backend):
    (x, g), feeds = fed(np.arange(4.0).reshape(2, 2, 1), np.full((1, 1, 1), np.inf))
    dx = graph.run(graph.Grad(graph.MaxPooling2d(x, 2), x, g), feeds)
    assert dx.ravel().tolist() == [0, 0, 0, np.inf]


@pytest.mark.parametrize(
    ("length", "window", "step", "padding", "count"),
    [(5, 2, 2, 0, 3), (4, 2, 2, 0, 2), (4, 3, 2, 1, 3), (5, 1, 3, 0, 2), (1, 2, 2, 0, 1)],
)
def test_cover_all_adds_a_window_that_starts_on_the_image(length, window, step, padding, count):
    x = graph.Placeholder((length, length, 1))
    assert graph.MaxPooling2d(x, window, step, padding, cover_all=True).shape == (count, count, 1)


def test_same_padding_puts_the_odd_cell_after_and_an_average_counts_it(backend):
    (x,), feeds = fed(np.array([2.0, 4, 8]).reshape(1, 3, 1))
    y = graph.AveragePooling2d(x, (1, 2), padding="SAME")
    assert graph.run(y, feeds).ravel().tolist() == [3, 4]


@pytest.mark.parametrize("step", [1, 2, 3])
@pytest.mark.parametrize("groups", [1, 2])
def test_with_many_channels_no_gradient_multiplies_by_zeros(step, groups):
    def products(node):
        operands = zip(node.op.operands, node.inputs)
        sizes = {label: size for own, x in operands for label, size in zip(own, x.shape)}
        return np.prod(list(sizes.values()))

    x, f = graph.Placeholder((12, 12, 16), True), graph.Placeholder((3, 2 * step, 16 // groups, 6))
    y = graph.Convolution(x, f, step, "SAME", groups=groups)
    g = graph.Placeholder(y.shape, True)
    for root in (y, *graph.Grad(y, [x, f], g)):
        nodes = optimize(lower(Computation((x, f, g), (root,)))).nodes()
        assert any(isinstance(node.op, WindowOp) for node in nodes)
        sums = [node for node in nodes if isinstance(node.op, Contract | Reduce)]
        assert len(sums) <= 4
        assert sum(map(products, sums)) == y.size * f.size / 6


@pytest.mark.parametrize("step", [1, 2, 3])
@pytest.mark.parametrize("groups", [1, 2])
def test_each_gradient_is_one_contraction_of_windows_with_no_more_products(step, groups):
    x, f = graph.Placeholder((12, 12, 4), True), graph.Placeholder((step, 2 * step, 4 // groups, 6))
    y = graph.Convolution(x, f, step, "SAME", groups=groups)
    g = graph.Placeholder(y.shape, True)
    for root in (y, *graph.Grad(y, [x, f], g)):
        nodes = optimize(lower(Computation((x, f, g), (root,)))).nodes()
        (product,) = [node for node in nodes if isinstance(node.op, Contract | Reduce)]
        assert any(isinstance(node.op, WindowOp) for node in nodes)
        sizes = {}
        for labels, operand in zip(product.op.operands, product.inputs):
            sizes.update(zip(labels, operand.shape))
        assert np.prod(list(sizes.values())) <= 1.25 * y.size * f.size / 6


IMAGE, FILTERS = graph.Placeholder((5, 5, 4), True, name="image"), np.ones((3, 3, 4, 2))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: graph.Convolution(IMAGE[..., 0], FILTERS), r"x\[\.\.\., None\]"),
        (lambda: graph.Convolution(IMAGE[None], FILTERS), "Leave out the batch"),
        (lambda: graph.Convolution(IMAGE, FILTERS[0]), "filters of shape"),
        (lambda: graph.Convolution(IMAGE, FILTERS[:, :, :3]), r"\(3, 3, 4, out_channels\)"),
        (lambda: graph.Convolution(IMAGE, FILTERS, groups=3), "3 groups"),
        (lambda: graph.Convolution(IMAGE, FILTERS, groups=0), "1 group or more"),
        (lambda: graph.Convolution(IMAGE, FILTERS[:, :, :1], groups=4), "a multiple of 4"),
        (lambda: graph.Convolution(IMAGE, FILTERS, dilation=3), r"spans \(7, 7\).*image"),
        (lambda: graph.Convolution(IMAGE, FILTERS, step=0), "step of Convolution"),
        (lambda: graph.Convolution(IMAGE, FILTERS, step=1.5), "whole number"),
        (lambda: graph.Convolution(IMAGE, FILTERS, step=(1, 1, 1)), "a pair"),
        (lambda: graph.Convolution(IMAGE, FILTERS, padding="same"), '"SAME"'),
        (lambda: graph.Convolution(IMAGE, FILTERS, padding=-1), "0 or more"),
        (lambda: graph.Convolution(IMAGE, FILTERS, padding=(1, 1, 1, 1)), "two axes"),
        (lambda: graph.MaxPooling2d(IMAGE, 2, padding=2), "nothing but padding"),
        (lambda: graph.AveragePooling2d(IMAGE, 6), "to fit"),
    ],
)
def test_impossible_windows_are_refused_where_they_are_built(build, message):
    with pytest.raises(graph.ShapeError, match=message):
        build()
