"""What a large product wishes for: the factors of its next block, and its next group of rows."""

from __future__ import annotations

from graphc.backends.native.builder import Value
from graphc.backends.native.kernels.blocking import WISHES, Blocking
from graphc.backends.native.kernels.factors import Band
from graphc.backends.native.kernels.loops import Counter, Counters, Loops, Span
from graphc.backends.native.kernels.wishes import Wishes
from graphc.ir import DType

_LONGEST_RUN = 2048  # The processor follows a run of more bytes by itself.


class Lookahead:
    """Where windows overlap, as in a convolution, it wishes only for the last: the rest is near."""

    def __init__(self, loops: Loops, plan: Blocking) -> None:
        self.loops, self.fn, self.plan = loops, loops.fn, plan
        self.wishes = Wishes(loops.scratch.offset(WISHES))
        self.left, self.right = loops.kernel.factors()

    def block(self, band: Band, rows: Span) -> None:
        """For a block of the depth that `rows` go through."""
        plan, (left, right), (top, bottom) = self.plan, band.columns, rows
        # A batch may have few rows, and then fetching its weights early only crowds the cache.
        if plan.right[plan.lane] == 1 and (plan.is_large or plan.streams_right):
            self._each_step(self.right, band, Counter((plan.lane,), left), right - left)
        if plan.left[plan.rows[-1]] == 1 and not plan.packs_left:
            count = self.fn.minimum(bottom - top, self.loops.extent(plan.rows[-1]))
            self._each_step(self.left, band, Counter(plan.rows, bottom - count), count)

    def group(self, band: Band, rows: Span) -> None:
        """For a group of rows: its part of the left factor, and of results that go to memory."""
        loops, plan, (top, bottom), last = self.loops, self.plan, rows, self.plan.inside[-1]
        run = min(loops.kernel.axes[last].size, abs(plan.left[plan.rows[-1]]))
        self._results(band, rows)
        if plan.packs_left:
            self._each_step(self.left, band, Counter(plan.rows, top), bottom - top)
        elif plan.left[last] == 1 and run * plan.dtype.itemsize <= _LONGEST_RUN:
            count = self.fn.minimum(band.length(loops, last), run)
            ends = (Counter((n,), band.length(loops, n) - 1) for n in plan.inside)
            corner = (*band.counters, *ends, Counter((last,), 1 - count))
            self._each_row(self.left, corner, rows, count, plan.dtype)

    def _results(self, band: Band, rows: Span) -> None:
        """For the streams that the epilogue writes."""
        kernel, plan, (left, right) = self.loops.kernel, self.plan, band.columns
        corner = (*band.counters, Counter((plan.lane,), left))
        for store in kernel.stores if plan.home is None else ():
            strides, _, stream = kernel.accesses[store.operand]
            if stream and strides[plan.lane] == 1:
                dtype = kernel.terms[store.value].dtype
                self._each_row(store.operand, corner, rows, right - left, dtype)

    def _each_row(
        self, operand: int, corner: Counters, rows: Span, count: Value, dtype: DType
    ) -> None:
        """The first row most urgently. Rows that touch each other are one run."""
        fn, plan, (top, bottom) = self.fn, self.plan, rows
        strides = self.loops.kernel.accesses[operand].strides
        touch = (count == strides[plan.rows[-1]]) & plan.is_matrix(strides)
        last = fn.select(touch, top, bottom - 1)
        count = fn.select(touch, count * (bottom - top), count)
        with fn.loop(last, top - 1, -1) as row:
            self._run(operand, (*corner, Counter(plan.rows, row)), count, dtype)

    def _each_step(self, operand: int, band: Band, first: Counter, count: Value) -> None:
        """The order does not matter here: a copy or a tile reads all the steps at once."""
        with self.loops.nest(self.plan.inside, band.ranges) as step:
            self._run(operand, (*band.counters, *step, first), count, self.plan.dtype)

    def _run(self, operand: int, corner: Counters, count: Value, dtype: DType) -> None:
        loops = self.loops
        offset = loops.offset(loops.kernel.accesses[operand].strides, corner)
        self.wishes.add(loops.pointer(operand).offset(offset, dtype), count * dtype.itemsize)
