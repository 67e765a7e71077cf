"""The machine's peak, which a profile compares each kernel with."""

import itertools

import pytest

pytest.importorskip("llvmlite")

from graphc.backends.native import peak


def test_the_peak_waits_out_a_spell_in_which_threads_share_a_core():
    times = itertools.chain([0.002] * 200, itertools.repeat(0.001))
    assert peak._best(times.__next__, expected=0.0015) == 0.001


def test_threads_that_always_share_cores_have_the_peak_that_they_reach():
    times = iter([0.003, 0.002] * 1000)
    assert peak._best(times.__next__, expected=0.0015) == 0.002
