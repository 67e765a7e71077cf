"""The emitter of elementwise work and reductions.

If the lanes run along a parallel axis, each has a reduction of its own. If they run along a reduced
one, a vector's worth of rows is reduced at a time, so that the epilogue works on vectors too.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from graphc.backends.native.builder import BOOL, FLOAT32, FLOAT64, Value, Variable
from graphc.backends.native.kernels.body import Body, holds_throughout, reduce
from graphc.backends.native.kernels.loops import (
    SCALAR,
    UNROLLED,
    Block,
    Counter,
    Counters,
    Loops,
    Ranges,
    Span,
    units,
)
from graphc.backends.native.kernels.slabs import Slabs, slabs
from graphc.backends.native.kernels.transposing import transposer
from graphc.backends.reducers import identity
from graphc.schedule.kernel import LONGEST_FLOAT32_DOT, Term

_ENOUGH_UNITS = 16
_POINTS_PER_UNIT = 1 << 26  # An interrupt waits for the end of a unit.
_FEWEST_ROWS = 4
_LONG_ROW = 1024
_STEPS_PER_EDGE = 8
_USUAL_EXAMPLES = 8
_STRIP, _FEWEST_STRIPS = 64, 4
_SUMS_IN_FLIGHT = 8  # A core starts two multiply-adds a cycle, and each takes four.


def emit_map(loops: Loops) -> None:
    """Writes the body of a kernel's function."""
    _Map(loops).emit()


class _Map:
    def __init__(self, loops: Loops) -> None:
        self.loops, self.fn, self.kernel = loops, loops.fn, loops.kernel
        kernel = self.kernel
        self.inner, self.outer = kernel.inner_terms(), kernel.outer_terms()
        self.reduced = kernel.axes_of("reduced")
        self.length = math.prod(kernel.axes[axis].size for axis in self.reduced)
        self.reductions = {n: self._widened(kernel.terms[n]) for n in kernel.reductions}
        self.others = [n for n in range(len(kernel.axes)) if n not in self.reduced]
        self.is_short = loops.is_short(self.inner)
        self.bounds = self._bounds()
        self.width = loops.lanes * self._unrolling()
        self.has_long_rows = self.length >= _LONG_ROW
        """If so, the epilogue hardly counts, and threads share out single rows."""
        is_chain = self._is_chain(self.outer, self._rows()) and not self.has_long_rows
        self.height = loops.lanes * (UNROLLED if is_chain else 1)
        """The rows that share an epilogue, when the lanes run along a reduced axis."""
        self.ranges: Ranges = {}

    def _widened(self, term: Term) -> Term:
        """A long product that got no tile of registers is not summed in blocks: it needs digits."""
        is_long = len(term.args) == 2 and self.length > LONGEST_FLOAT32_DOT
        return term._replace(dtype=FLOAT64) if is_long and term.dtype == FLOAT32 else term

    def _bounds(self) -> list[int]:
        """The tests of padding, if a second copy of the body that skips them is worth its code."""
        if self.loops.is_frugal or self.loops.is_chain(self.inner) or not self._has_interior(1):
            return []
        return list(filter(self.kernel.is_bound, self.inner))

    def _has_interior(self, registers: int) -> bool:
        """Whether most steps of so many registers lie away from the ends of the lanes' axis."""
        lane, least = self.kernel.lane, _STEPS_PER_EDGE * registers * self.loops.lanes
        return lane is not None and self.kernel.axes[lane].size >= least

    def _unrolling(self) -> int:
        """Several registers at a time hide the latency of a running total, or of a function."""
        lane = self.kernel.lane
        if lane is None:
            return 1
        if self._is_chain(self.inner, lane) or any(x.op == "factor" for x in self.kernel.terms):
            return UNROLLED
        axis = self.kernel.axes[lane]
        if self.bounds and self.is_short and self._has_interior(UNROLLED):
            return UNROLLED
        if axis.batched or not self.reduced or not self.is_short or len(self.reductions) > 2:
            return 1
        has_light_end = axis.kind == "parallel" and self.loops.is_short(self.outer)
        # Wider steps would leave the threads fewer to share.
        may_be_shared = self.kernel.is_divisible and not self.kernel.shares_reduction
        fits = axis.size % (_SUMS_IN_FLIGHT * self.loops.lanes) == 0
        if has_light_end and len(self.reductions) == 1 and fits and not may_be_shared:
            return _SUMS_IN_FLIGHT
        is_long = axis.size >= UNROLLED * self.loops.lanes
        return UNROLLED if is_long or has_light_end else 1

    def _is_chain(self, terms: Sequence[int], number: int | None) -> bool:
        """Whether the terms wait for each other, on an axis that fills several registers."""
        if number is None:
            return False
        axis = self.kernel.axes[number]
        is_long = axis.batched or axis.size > (UNROLLED - 1) * self.loops.lanes
        return is_long and self.loops.is_chain(terms)

    def emit(self) -> None:
        lane = self.kernel.lane
        with ExitStack() as stack:
            if self.kernel.is_divisible and not self._divide():
                stack.enter_context(self.fn.if_(self.loops.share.start == 0))
            if (turned := self.kernel.turned_axis()) is not None:
                self._turn(turned)
                return
            if lane in self.reduced:
                self._across_lanes()
                return
            outer = [n for n in self.others if n not in (lane, self.kernel.fold)]
            if (cut := slabs(self.kernel, self.fn.target)) is not None:
                with self.loops.nest([n for n in outer if n not in cut.inside], self.ranges) as at:
                    self._by_slabs(at, cut)
                return
            with (
                self.loops.nest(outer[:-1], self.ranges) as counters,
                self._strips(outer[-1:]),
                self.loops.nest(outer[-1:], self.ranges) as more,
            ):
                for block in self._blocks(lane, self.width):
                    self._within_lanes(counters + more, block)

    @contextmanager
    def _strips(self, rows: Sequence[int]) -> Iterator[None]:
        """Takes the lanes' axis a strip at a time, if an operand lies transposed.

        Each lane then has a cache line of its own, which has to stay there for the next `rows`.
        """
        fn, lane, strip = self.fn, self.kernel.lane, math.lcm(_STRIP, self.width)
        is_long = lane is not None and self.kernel.axes[lane].size >= _FEWEST_STRIPS * strip
        if lane is None or not (is_long and self._has_transposed(lane, rows)):
            yield
            return
        start, stop = self._range(lane)
        with fn.loop(start, stop, strip) as first:
            self.ranges[lane] = (first, fn.minimum(first + strip, stop))
            yield

    def _has_transposed(self, lane: int, rows: Sequence[int]) -> bool:
        far = [x for x in self.kernel.accesses if abs(x.strides[lane]) >= self.loops.lanes]
        return any(abs(x.strides[n]) == 1 for x in far for n in rows)

    def _divide(self) -> bool:
        """Narrows one axis to this part's range, if any can be divided."""
        kernel = self.kernel
        axes = kernel.axes_of("reduced" if kernel.shares_reduction else "parallel")
        if kernel.fold is not None:
            axes = [axis for axis in axes if axis != kernel.lane]

        def unit(axis: int) -> int:
            if axis == kernel.lane:
                return self.width
            is_grouped = axis in (self._rows(), kernel.turned_axis()) and not self.has_long_rows
            return self.height if is_grouped else 1

        def count(axis: int) -> float:
            examples = _USUAL_EXAMPLES if kernel.axes[axis].batched else 1
            return min(kernel.axes[axis].size * examples / unit(axis), enough)

        points = math.prod(axis.size for axis in kernel.axes)
        enough = max(_ENOUGH_UNITS, points // _POINTS_PER_UNIT)
        if axes:
            axis = max(axes, key=count)
            extent = self.loops.extent(axis)
            own = self.loops.share.of(units(extent, unit(axis)))
            start, stop = (x * unit(axis) for x in own)
            self.ranges[axis] = (start, self.fn.minimum(stop, extent))
        return bool(axes)

    def _turn(self, across: int) -> None:
        """A copy that transposes."""
        fn, loops, kernel, lane = self.fn, self.loops, self.kernel, self.kernel.lane
        assert lane is not None
        dtype = kernel.terms[0].dtype
        operands = (kernel.terms[0].operand, kernel.stores[0].operand)
        read, written = (kernel.accesses[operand].strides for operand in operands)
        (top, bottom), (left, right) = self._range(lane), self._range(across)
        with (
            loops.nest(
                [n for n in self.others if n not in (lane, across)], self.ranges
            ) as counters,
            fn.loop(top, bottom, loops.lanes) as row,
        ):
            corner = (*counters, Counter((lane,), row), Counter((across,), left))
            source, target = (
                loops.pointer(operand).offset(loops.offset(strides, corner), dtype)
                for operand, strides in zip(operands, (read, written))
            )
            block = (source, read[lane], bottom - row, right - left)
            fn.call(transposer(fn.module, dtype), *block, target, written[across])

    def _range(self, axis: int) -> Span:
        """What this part of the work takes of an axis."""
        return self.ranges.get(axis, (self.fn.const(0), self.loops.extent(axis)))

    def _rows(self) -> int | None:
        """The axis of the epilogue's lanes, when the inner loop's run along a reduced one."""
        if self.kernel.lane not in self.reduced or not self.others:
            return None
        axis = self.kernel.axes[self.others[-1]]
        return self.others[-1] if axis.batched or axis.size >= _FEWEST_ROWS else None

    def _blocks(self, axis: int | None, lanes: int) -> Iterator[Block]:
        if axis is None:
            return iter([SCALAR])
        if (fold := self.kernel.fold) is not None:
            return self.loops.folded(fold, axis, self.ranges.get(fold))
        extent = self.loops.extent(axis)
        return self.loops.blocks(axis, extent, lanes, self.is_short, self.ranges.get(axis))

    def _totals(self, lanes: int) -> dict[int, Variable[Value]]:
        return {number: self.fn.var(self._identity(number, lanes)) for number in self.reductions}

    def _identity(self, number: int, lanes: int) -> Value:
        term = self.reductions[number]
        return self.fn.const(identity(term.params[0], term.dtype), term.dtype, lanes)

    def _step(self, counters: Counters, block: Block, totals: dict[int, Variable[Value]]) -> None:
        """One turn of the innermost loop. Away from a padding's edges it needs no masks."""
        if not self.bounds or block.lanes == 1 or block.mask is not None:
            self._points(Body(self.loops, counters, block), totals)
            return
        inside = dict.fromkeys(self.bounds, self.fn.const(True, BOOL))
        with self.fn.if_(holds_throughout(self.loops, counters, block, self.bounds), likely=True):
            self._points(Body(self.loops, counters, block, inside), totals)
        with self.fn.else_():
            self._points(Body(self.loops, counters, block), totals)

    def _points(self, body: Body, totals: dict[int, Variable[Value]]) -> None:
        block = body.block
        body.run(self.inner, outer=False)
        for number, term in self.reductions.items():
            total = totals[number].get()
            factors = [body.values[arg].astype(term.dtype) for arg in term.args]
            if len(factors) == 2:
                new = self.fn.fma(factors[0], factors[1], total)
            else:
                new = reduce(term.params[0], total, factors[0])
            if block.mask is not None and block.axis in self.reduced:
                new = self.fn.select(block.mask, new, total)
            totals[number].set(new)

    def _finish(self, counters: Counters, block: Block, totals: dict[int, Value]) -> None:
        totals = {n: x.astype(self.kernel.terms[n].dtype) for n, x in totals.items()}
        Body(self.loops, counters, block, totals).run(self.outer, outer=True)

    def _within_lanes(self, counters: Counters, block: Block) -> None:
        totals = self._totals(block.lanes)
        with self.loops.nest(self.reduced, self.ranges) as more:
            self._step(counters + more, block, totals)
        self._finish(counters, block, {number: x.get() for number, x in totals.items()})

    def _by_slabs(self, counters: Counters, cut: Slabs) -> None:
        """An empty reduction is one empty slab, so that its results are written."""
        fn, loops = self.fn, self.loops
        start, stop = self._range(cut.axis)
        with fn.loop(start, fn.maximum(stop, start + 1), cut.steps) as first:
            slab = {**self.ranges, cut.axis: (first, fn.minimum(first + cut.steps, stop))}
            cursor = fn.var(loops.scratch)
            with loops.nest(cut.inside, self.ranges) as inside:
                for block in self._blocks(self.kernel.lane, self.width):
                    totals, places = self._totals(block.lanes), {}
                    for number, term in self.reductions.items():
                        places[number] = cursor.get()
                        cursor.set(places[number].offset(block.lanes, term.dtype))
                    with fn.if_(first > start):
                        for number, term in self.reductions.items():
                            totals[number].set(places[number].load(term.dtype, block.lanes))
                    with loops.nest(self.reduced, slab) as more:
                        self._step(counters + inside + more, block, totals)
                    values = {number: x.get() for number, x in totals.items()}
                    for number, place in places.items():
                        place.store(values[number])
                    with fn.if_(first + cut.steps >= stop):
                        self._finish(counters + inside, block, values)

    def _across_lanes(self) -> None:
        fn, loops, rows = self.fn, self.loops, self._rows()
        with loops.nest([n for n in self.others if n != rows], self.ranges) as counters:
            if rows is None:
                totals = self._row(counters)
                scalars = {n: x.reduce(self._reducer(n)) for n, x in totals.items()}
                self._finish(counters, SCALAR, scalars)
                return
            lanes = loops.lanes
            sizes = {n: lanes * term.dtype.itemsize for n, term in self.reductions.items()}
            stacks = {n: fn.alloca(self.height * size) for n, size in sizes.items()}
            for block in self._row_blocks(rows):
                assert block.start is not None
                with fn.loop(0, block.lanes if block.length is None else block.length) as row:
                    for n, x in self._row((*counters, Counter((rows,), block.start + row))).items():
                        stacks[n].offset(row * sizes[n]).store(x)
                totals = {}
                for n, term in self.reductions.items():
                    places = [stacks[n].offset(row * sizes[n]) for row in range(block.lanes)]
                    totals[n] = self._tree(n, [x.load(term.dtype, lanes) for x in places])
                self._finish(counters, block, totals)

    def _row_blocks(self, rows: int) -> Iterator[Block]:
        loops = self.loops
        if self.has_long_rows:
            return loops.masked(rows, *self._range(rows), self.height)
        return loops.blocks(rows, loops.extent(rows), self.height, False, self.ranges.get(rows))

    def _row(self, counters: Counters) -> dict[int, Value]:
        """The reductions of one result, still spread over the lanes of one register."""
        lane, lanes = self.kernel.lane, self.loops.lanes
        widths = [lanes // 2 << shift for shift in range((2 * self.width // lanes).bit_length())]
        totals = {width: self._totals(width) for width in widths}
        used = {}
        with self.loops.nest([n for n in self.reduced if n != lane], self.ranges) as more:
            for block in self._blocks(lane, self.width):
                self._step(counters + more, block, totals[block.lanes])
                used[block.lanes] = totals[block.lanes]
        results = {}
        for number in self.reductions:
            wide = [own[number].get() for own in (used or totals).values()]
            idle = self._identity(number, lanes // 2)
            wide = [self.fn.concatenate([x, idle]) if x.lanes < lanes else x for x in wide]
            parts = [x.part(start, lanes) for x in wide for start in range(0, x.lanes, lanes)]
            results[number] = functools.reduce(self._reducer(number), parts)
        return results

    def _reducer(self, number: int) -> functools.partial[Value]:
        return functools.partial(reduce, self.reductions[number].params[0])

    def _tree(self, number: int, rows: list[Value]) -> Value:
        """Lane i of the result is the reduction of `rows[i]`."""
        count, lanes = len(rows), rows[0].lanes
        even, odd = (range(start, 2 * lanes, 2) for start in (0, 1))
        for _ in range(lanes.bit_length() - 1):
            rows = [
                self._reducer(number)(self.fn.shuffle(a, b, even), self.fn.shuffle(a, b, odd))
                for a, b in zip(rows[::2], rows[1::2] or rows)
            ]
        return self.fn.concatenate(rows).part(0, count)
