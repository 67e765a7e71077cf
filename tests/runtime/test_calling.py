"""A Program is called without its method's frame, and must still behave as if it were."""

import gc
import inspect
import sys
import weakref

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from graphc import graph

pytestmark = pytest.mark.usefixtures("backend")


@pytest.fixture
def x():
    return graph.Placeholder((2,), name="x")


def test_call_is_still_a_method(x):
    program, row = graph.compile(2 * x), np.array([1.0, 2.0])
    assert_array_equal(program.__call__(row), [2, 4])
    assert_array_equal(graph.Program.__call__(program, row, seed=1), [2, 4])
    for thing in (program, program.__call__):
        assert list(inspect.signature(thing).parameters) == ["arrays", "options"]


@pytest.mark.parametrize("form", [lambda y: y, lambda y: (y,), lambda y: [y], lambda y: {"y": y}])
def test_no_way_through_a_call_keeps_or_loses_a_reference(x, form):
    program, row, wrong = graph.compile(form(2 * x)), np.ones(2), np.ones(3)

    def every_way():
        for result in (program(row), program(row, seed=1), program({x: row}), program([1, 1])):
            assert repr(result) == repr(form(np.full(2, 2.0)))
        with pytest.raises(graph.FeedError, match="shape"):
            program(wrong)
        with pytest.raises(TypeError, match="no keyword 'self'"):
            program(row, self=1)

    def counts():
        gc.collect(1)
        return [sys.getrefcount(thing) for thing in (row, wrong, None)]

    every_way()
    before = counts()
    for _ in range(100):
        every_way()
    after = counts()
    assert after[:2] == before[:2]
    assert abs(after[2] - before[2]) < 50


def test_a_call_keeps_no_result(x):
    bare, listed = graph.compile(2 * x), graph.compile([2 * x])
    watched = [weakref.ref(bare(np.ones(2))), weakref.ref(listed(np.ones(2))[0])]
    assert all(reference() is None for reference in watched)


def test_a_program_is_freed_without_the_cycle_collector(x):
    gc.disable()
    try:
        program = graph.compile(2 * x)
        call, watched = program.__call__, weakref.ref(program)
        del program
        assert watched() is None
    finally:
        gc.enable()
    assert_array_equal(call(np.ones(2)), [2, 2])
