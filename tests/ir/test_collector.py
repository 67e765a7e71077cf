"""A pass over a graph leaves Python's garbage collector as it found it."""

import gc
import os

import pytest

from graphc import graph
from graphc.ir import growing


@pytest.fixture
def thresholds():
    usual = gc.get_threshold()
    gc.set_threshold(500, 7, 3)
    yield gc.get_threshold()
    gc.set_threshold(*usual)


def test_the_users_thresholds_are_back_after_a_run(thresholds, backend):
    x = graph.Placeholder()
    assert graph.run(graph.Grad(x * x, x), {x: 3.0}, backend=backend) == 6
    assert gc.get_threshold() == thresholds


def test_they_are_back_after_an_error_and_after_passes_that_overlap(thresholds):
    first, second = growing(), growing()
    first.__enter__()
    second.__enter__()
    assert gc.get_threshold() != thresholds
    first.__exit__(None, None, None)
    second.__exit__(None, None, None)
    with pytest.raises(KeyboardInterrupt), growing():
        raise KeyboardInterrupt
    assert gc.get_threshold() == thresholds


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_they_are_back_in_a_child_that_is_forked_meanwhile(thresholds):
    with growing():
        child = os.fork()
        if child == 0:
            os._exit(gc.get_threshold() != thresholds)
    assert os.waitpid(child, 0)[1] == 0
