"""A short program learns whether to use the threads. The times here are made up."""

import numpy as np
import pytest

pytest.importorskip("llvmlite")

from graphc.backends.native import trials
from graphc.backends.native.builder import INT64, POINTER, Module
from graphc.backends.native.records import State
from tests.backends.harness import link


@pytest.fixture
def share_alone():
    """Plays runs that take so many microseconds together and alone, within a fifth."""
    module = Module()
    judge = trials.define(module)
    with module.function("main", [POINTER, INT64, INT64], INT64) as fn:
        fn.call(judge, *fn.params)
        fn.ret(0)
    main, state, rng = link(module), np.zeros(State.SIZES, np.int64), np.random.default_rng(0)

    def share_alone(together, alone, runs=5000, interrupted=0.0):
        count = 0
        for _ in range(runs):
            count += state[State.ALONE]
            taken = (alone if state[State.ALONE] else together) * rng.uniform(0.8, 1.2)
            taken += 5000 * (rng.random() < interrupted)
            main(state, int(1000 * taken), 400_000)
        return count / runs

    return share_alone


def test_a_program_starts_with_the_threads(share_alone):
    assert share_alone(together=300, alone=100, runs=50) == 0


@pytest.mark.parametrize("interrupted", [0, 0.02])
def test_the_quicker_way_takes_nearly_all_runs_as_the_machine_changes(share_alone, interrupted):
    assert share_alone(together=55, alone=100, interrupted=interrupted) < 0.08
    assert share_alone(together=300, alone=100, interrupted=interrupted) > 0.9
    share_alone(together=55, alone=100, runs=1500)  # The longest pause may have just begun.
    assert share_alone(together=55, alone=100, interrupted=interrupted) < 0.08


def test_a_pause_ends_once_the_other_way_would_be_quicker(share_alone):
    share_alone(together=50, alone=100, runs=200)
    assert share_alone(together=400, alone=100, runs=200) > 0.7


def test_runs_too_short_for_the_clock_divide_by_no_zero(share_alone):
    assert 0 < share_alone(together=0, alone=0) < 0.5
