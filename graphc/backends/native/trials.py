"""Finds out whether a short program is quicker on the caller's thread alone.

No model can tell: the cost of moving a cache line between cores, or of waking one, varies widely
with the machine, and on a shared one from second to second. So a program keeps to one way, and now
and then tries the other. Alone, it still takes the same parts, and so gives the same bits.

    void judge(state, int64 nanoseconds, int64 cycles)

is told of each run, and of the estimate of its length. It sets `State.ALONE` for the next.
"""

from __future__ import annotations

from graphc.backends.native.builder import INT64, POINTER, Function, Module, Pointer, Symbol, Value
from graphc.backends.native.records import State

LONGEST_CYCLES = 1_500_000
"""Longer runs always use the threads."""

# A trial lasts until the data has moved, and a sleeping worker has woken.
_TRIAL_RUNS, _TRIAL_CYCLES = 8, 4_000_000
# The pause after one, in trials' lengths. It grows with the lead over the other way.
_SHORTEST_PAUSE, _LONGEST_PAUSE, _PAUSE_PER_LEAD = 4, 64, 64
# The units of a pace. A core that has been idle starts slowly, so the threads get an allowance.
_TOGETHER, _ALONE = 1024, 1152


def define(module: Module) -> Symbol:
    """Adds `judge`."""
    with module.function("judge", [POINTER, INT64, INT64], internal=True) as fn:
        _judge(fn, *fn.params)
    return fn.symbol


def _judge(fn: Function, state: Pointer, nanoseconds: Value, cycles: Value) -> None:
    alone, before = State.ALONE.get(state), State.PACE.get(state)
    last = nanoseconds * fn.select(alone == 0, _TOGETHER, fn.const(_ALONE)) // cycles + 1
    # An average of the last few runs, which one that was interrupted moves only a little.
    pace = fn.select(before == 0, last, (3 * before + fn.minimum(last, 2 * before)) >> 2)
    State.PACE.set(state, pace)

    is_trial, rival = State.IS_TRIAL.get(state) != 0, State.RIVAL.get(state)
    lead = fn.maximum(rival - pace, 0) * _PAUSE_PER_LEAD // pace
    lengths = fn.select(is_trial, 1, fn.minimum(_SHORTEST_PAUSE + lead, _LONGEST_PAUSE))
    State.RUNS.set(state, runs := State.RUNS.get(state) + 1)
    with fn.if_(runs >= lengths * (_TRIAL_CYCLES // cycles + _TRIAL_RUNS)):
        with fn.if_(~is_trial | (pace >= rival)):
            State.ALONE.set(state, 1 - alone)
        with fn.if_(is_trial):
            State.PACE.set(state, fn.minimum(pace, rival))
        # So a way that has just won has no lead, and must soon win again.
        State.RIVAL.set(state, pace)
        State.IS_TRIAL.set(state, (~is_trial).astype(INT64))
        State.RUNS.set(state, 0)
