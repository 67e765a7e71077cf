"""Positions past 2**31 and 2**32. These take minutes and 8 GB, and so need `--effort 10`."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from graphc import graph

SIZE = 2**31 + 2**20
MARKS = [5, 2**31 - 1, 2**31 + 7, SIZE - 1]


@pytest.fixture(autouse=True)
def only_with_effort(backend, effort):
    if effort < 10:
        pytest.skip("needs --effort 10")
    if backend == "numpy":
        pytest.skip("the positions are NumPy's own, and it would hold 16 GB of them")


@pytest.fixture
def data():
    """Pages that are only read take no memory."""
    array = np.zeros(SIZE, np.int8)
    array[MARKS] = 1, 2, 4, 3
    return array


def assert_marked(result, marks=MARKS, values=(1, 2, 4, 3)):
    assert result.size == SIZE and np.count_nonzero(result) == len(marks)
    assert_array_equal(result.reshape(-1)[marks], values)


def test_one_array_is_written_moved_and_searched(data):
    x = graph.Placeholder((SIZE,), dtype="int8")
    assert_marked(graph.run(-x, {x: data}), values=[-1, -2, -4, -3])
    rolled = graph.Concatenate([x[1:], x[:1]])[::-1]
    assert_marked(graph.run(rolled, {x: data}), [SIZE - mark for mark in MARKS])
    assert graph.run(graph.ArgMax(x), {x: data}) == 2**31 + 7


def test_a_variable_is_scattered_into(data):
    v, i = graph.Variable(value=data, dtype="int8"), graph.Placeholder((2,), dtype="int64")
    graph.run([], {i: [2**31 + 7, -1]}, updates={v: graph.ScatterAdd(v, i, np.int8([10, 20]))})
    assert_marked(v.value, values=[1, 2, 14, 23])


@pytest.mark.parametrize("width", [1, 1024])
def test_a_batch_of_many_examples_or_many_elements(data, width):
    x = graph.Placeholder((width,), batched=True, dtype="int8")
    place = graph.BatchIndex(x) * width + np.arange(width)
    fetches = [-x, graph.ReduceSum(place * x), graph.BatchSize(x)]
    negated, weighted, n = graph.run(fetches, {x: data.reshape(-1, width)}, progress=False)
    assert_marked(negated, values=[-1, -2, -4, -3])
    assert (weighted, n) == (np.dot(MARKS, [1, 2, 4, 3]), SIZE // width)


def test_a_product_and_a_loop_read_a_huge_matrix(data):
    x = graph.Placeholder((SIZE // 1024, 1024), dtype="int8")
    weights = np.arange(1, 2049, dtype=np.float32).reshape(1024, 2)
    feeds = {x: data.reshape(x.shape)}
    total, _ = graph.Scan(lambda carry, row: (carry + row, None), np.zeros(1024, np.int8), x)
    assert_array_equal(graph.run(total, feeds), feeds[x].sum(0, np.int8))
    product, rows = graph.run(x @ weights, feeds), np.floor_divide(MARKS, 1024)
    assert_allclose(product[rows], feeds[x][rows] @ weights)
    assert np.count_nonzero(product) == 2 * len(rows)


def test_draws_do_not_repeat_after_2_to_the_32_elements():
    draws = graph.RandomUniform((2**20,), batched=True)[:2]
    assert len(np.unique(graph.run(draws, n=2**12 + 2, progress=False))) == 2 * (2**12 + 2)
