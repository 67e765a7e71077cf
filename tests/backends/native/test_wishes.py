"""A prefetch changes no result, so these look at the stack of wishes itself."""

import numpy as np
import pytest

from graphc.backends.native.builder import INT64, POINTER, Module
from graphc.backends.native.kernels.wishes import WISHES_BYTES, Wishes
from tests.backends.harness import link

WORDS = WISHES_BYTES // 8


def stack_after(emit):
    """The addresses that `emit(fn, wishes, null)` leaves, the most urgent first."""
    module, memory = Module(), np.full(WORDS + 1, -1)
    with module.function("main", [POINTER]) as fn:
        (start,) = fn.params
        wishes = Wishes(start)
        wishes.clear()
        emit(fn, wishes, start.offset(-memory.ctypes.data))
    link(module)(memory)
    assert memory[WORDS] == -1
    return memory[1 : 1 + memory[0]][::-1].tolist()


@pytest.mark.parametrize(
    ("start", "nbytes", "wanted"),
    [(64, 0, []), (64, 256, [64]), (64, 257, [64, 320]), (80, 240, [80]), (80, 256, [80, 336])],
)
def test_wishes_cover_every_cache_line_of_a_run(start, nbytes, wanted):
    assert stack_after(lambda fn, x, zero: x.add(zero.offset(start), fn.const(nbytes))) == wanted


def test_too_many_wishes_stay_inside_the_stack():
    wishes = stack_after(lambda fn, x, zero: x.add(zero, fn.const(1 << 24)))
    assert len(wishes) > WORDS // 2
    assert wishes == list(range(0, 256 * len(wishes), 256))


@pytest.mark.parametrize(
    ("steps", "wanted"), [(0, [0, 256]), (13, [0, 256]), (37, [256]), (99, [])]
)
def test_the_newest_wishes_are_granted_first_and_expire(steps, wanted):
    taken = np.zeros(1, np.int64)

    def emit(fn, wishes, zero):
        total = zero.offset(taken.ctypes.data)
        wishes.add(zero, fn.const(512))
        with wishes.expiring():
            wishes.add(zero.offset(4096), fn.const(768))
            with wishes.granting(fn.const(steps)) as few:
                total.store(total.load(INT64) + few)

    assert stack_after(emit) == wanted
    assert taken[0] == steps
