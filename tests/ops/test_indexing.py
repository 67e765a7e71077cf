"""`x[...]` against NumPy, with random keys."""

import numpy as np
import pytest

import graphc as graph


def random_item(rng):
    def bound():
        return None if rng.random() < 0.4 else int(rng.integers(-5, 6))

    return [
        lambda: int(rng.integers(-3, 3)),
        lambda: slice(bound(), bound(), rng.choice([None, 1, 2, 3, -1, -2])),
        lambda: slice(None),
        lambda: rng.integers(-2, 2, [(2,), (2, 1), (1,), (), (0,)][rng.integers(5)]),
        lambda: rng.integers(-2, 2, 2).tolist(),
        lambda: rng.random((3,) * rng.integers(1, 3)) < 0.6,
        lambda: None,
        lambda: ...,
    ][rng.integers(8)]()


def random_cases(rng, count):
    """Arrays with keys that NumPy accepts."""
    while count:
        array = rng.normal(size=rng.choice([0, 1, 2, 3, 3, 3, 4], rng.integers(5)))
        key = tuple(random_item(rng) for _ in range(rng.integers(5)))
        try:
            array[key]
        except IndexError:
            continue
        count -= 1
        yield array, key


def test_shapes_are_numpys(effort):
    for array, key in random_cases(np.random.default_rng(0), 1500 * effort):
        try:
            shape = graph.Placeholder(array.shape)[key].shape
        except graph.BoundsError:
            assert array[key].size == 0  # NumPy skips its checks there.
        else:
            assert shape == array[key].shape, (array.shape, key)


def test_values_and_gradients_are_numpys(backend, effort):
    rng = np.random.default_rng(1)
    cases = [case for case in random_cases(rng, 70 * effort) if case[0][case[1]].size]
    for array, key in cases:
        weights, slope = rng.normal(size=array[key].shape), np.zeros_like(array)
        cells = np.arange(array.size).reshape(array.shape)[key]
        np.add.at(slope.reshape(-1), cells, weights)
        x = graph.Placeholder(array.shape, batched=True)
        y = x[key]
        value, gradient = graph.run((y, graph.Grad(y * weights, x)), {x: [array, 2 * array]})
        np.testing.assert_array_equal(value, [array[key], 2 * array[key]], str(key))
        np.testing.assert_allclose(gradient, [slope, slope], atol=1e-12, err_msg=str(key))


def test_each_example_may_have_its_own_indices(backend):
    table = np.arange(24.0).reshape(2, 3, 4)
    rows, columns = np.array([0, -1, 1]), np.array([[3, 0], [1, 1], [-4, 2]])
    i, j = graph.Placeholder((), True, "i1"), graph.Placeholder((2,), True, "i4")
    got = graph.run(graph.Constant(table)[i, :, j], {i: rows, j: columns})
    np.testing.assert_array_equal(got, [table[a, :, b] for a, b in zip(rows, columns)])


def test_repeated_indices_add_their_gradients(backend):
    x = graph.Placeholder(3)
    assert graph.run(graph.Grad(x[[0, 0, 2]], x), {x: np.ones(3)}).tolist() == [2, 0, 1]


@pytest.mark.parametrize(
    ("build", "dtype", "bad"),
    [
        (lambda x, i: x[i], "i8", 3),
        (lambda x, i: x[i], "i1", -4),
        (lambda x, i: x[i], "u8", 2**64 - 1),
        (lambda x, i: x[[0], i], "i8", 3),  # The flat position would still be in range.
        (lambda x, i: graph.ScatterAdd(x, i, 1.0), "i8", 3),
        (lambda x, i: graph.OneHot(i, 3), "i8", -1),
    ],
)
def test_an_index_out_of_range_is_an_error_at_run_time(backend, build, dtype, bad):
    x, i = graph.Variable((3, 3), 0.0), graph.Placeholder((), True, dtype)
    with pytest.raises(graph.BoundsError, match=f"index {bad},.* size 3") as caught:
        graph.run(build(x, i), {i: np.array([0, bad, 1], dtype)})
    assert "test_indexing.py" in str(caught.value)
