"""The emitter of matrix products, convolutions included.

A band of the right factor is taken through all the rows, a tile of registers at a time. Tiles
leave their sums in scratch memory, so that the epilogue is written once for tiles of every height.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from graphc.backends.native.builder import BOOL, Pointer, Value
from graphc.backends.native.kernels import factors
from graphc.backends.native.kernels.blocking import ROWS_WORTH_PACKING, Blocking
from graphc.backends.native.kernels.body import Body
from graphc.backends.native.kernels.factors import Band, Panel, Source
from graphc.backends.native.kernels.loops import UNROLLED, Counter, Loops, units
from graphc.backends.native.kernels.tiles import Tiles, tiles_function

_MANY_ROWS = 64


def emit_product(loops: Loops) -> None:
    """Writes the body of a kernel's function."""
    _Product(loops).emit()


class _Product:
    def __init__(self, loops: Loops) -> None:
        self.loops, self.fn, self.kernel = loops, loops.fn, loops.kernel
        self.plan = plan = Blocking(self.kernel, self.fn.target)
        loops.lanes = plan.lanes
        self.sums: Pointer = loops.scratch

    def emit(self) -> None:
        """Takes this part's run of (product, band, tile), with the tile varying fastest."""
        fn, loops, plan = self.fn, self.loops, self.plan
        rows, columns = loops.extent(*plan.rows), loops.extent(plan.lane)
        tiles, count = units(rows, plan.height), units(columns, plan.band)
        items = loops.extent(*plan.groups) * count
        first, last = loops.share(items * tiles)
        own = (fn.const(0), items)
        if self.kernel.is_divisible:
            each = fn.maximum(tiles, 1)
            own = (first // each, (last + each - 1) // each)
        with fn.loop(*own) as item:
            start, stop = fn.const(0), rows
            if self.kernel.is_divisible:
                start = fn.maximum(first - item * tiles, 0) * plan.height
                stop = fn.minimum((last - item * tiles) * plan.height, rows)
            group = item // count if plan.groups else fn.const(0)
            column = (item - group * count) * plan.band
            counters = (Counter(plan.groups, group), Counter((plan.lane,), column))
            for width in self._widths(columns - column):
                self._band(Band(counters, {}, width), start, stop)

    def _widths(self, left: Value) -> Iterator[Value]:
        """The columns that a band has, each case in its own branch: all, or those that are left."""
        fn, band = self.fn, self.plan.band
        size, _, is_batched = self.kernel.axes[self.plan.lane]
        if is_batched:
            yield fn.minimum(left, band)
            return
        rest = size % band
        for count in [band] * (size >= band) + [rest] * (rest > 0):
            with ExitStack() as stack:
                if size > band and rest:
                    stack.enter_context(fn.if_(left == rest if count == rest else left != rest))
                yield fn.const(count)

    def _band(self, whole: Band, start: Value, stop: Value) -> None:
        fn, plan = self.fn, self.plan
        packs = fn.const(True, BOOL) if plan.must_pack else stop - start >= ROWS_WORTH_PACKING
        blocks = self._block_count()
        is_deep = blocks > 1
        with self._stretches(start, stop, is_deep) as (top, bottom):  # noqa: SIM117
            with fn.loop(0, fn.maximum(blocks, 1)) as block:
                band = self._depth_block(whole, block, blocks)
                right = factors.right_factor(self.loops, plan, band, packs)
                with fn.loop(top, bottom, plan.group) as first:
                    last = fn.minimum(first + plan.group, bottom)
                    kept = fn.select(is_deep, first - top, 0)
                    sums = self.sums.offset(kept * plan.band, plan.dtype)
                    self._tiles(band, right, sums, first, last, block)
                    with fn.if_(block + 1 >= blocks):
                        self._epilogue(whole, sums, first, last)

    def _block_count(self) -> Value:
        loops, plan = self.loops, self.plan
        if plan.block is None:
            return self.fn.const(1)
        return loops.extent(*plan.outside) * units(loops.extent(plan.inside[0]), plan.block)

    @contextmanager
    def _stretches(
        self, start: Value, stop: Value, is_deep: Value
    ) -> Iterator[tuple[Value, Value]]:
        """As many rows as there is room to keep sums for; all, if the depth is one block."""
        if is_deep.constant is False:
            yield start, stop
            return
        fn, stretch = self.fn, self.plan.stretch
        tiles = units(stop - start, self.plan.height)
        pieces = fn.select(is_deep, fn.maximum(units(stop - start, stretch), 1), 1)
        step = fn.maximum((tiles + pieces - 1) // pieces, 1) * self.plan.height
        with fn.loop(start, stop, step) as top:
            yield top, fn.minimum(top + step, stop)

    def _depth_block(self, band: Band, block: Value, blocks: Value) -> Band:
        """A depth of nothing is one empty block, so that the sums are written."""
        fn, plan = self.fn, self.plan
        if plan.block is None:
            return band
        extent = self.loops.extent(plan.inside[0])
        each = fn.maximum(units(extent, plan.block), 1)
        outer = block // each if plan.outside else fn.const(0)
        start = (block - outer * each) * plan.block
        length = fn.select(blocks == 0, 0, fn.minimum(extent - start, plan.block))
        counters = (Counter(plan.outside, outer), Counter((plan.inside[0],), start))
        ranges = {plan.inside[0]: (fn.const(0), length)}
        return band._replace(counters=band.counters + counters, ranges=ranges)

    def _form(self, panel: Panel) -> Tiles:
        loops, plan = self.loops, self.plan
        rows = loops.extent(*plan.rows).constant
        axes = tuple((self.kernel.axes[n].size, plan.left[n]) for n in plan.rows)
        return Tiles(
            plan.dtype,
            plan.height,
            vectors=len(panel.masks),
            masked=sum(mask is not None for mask in panel.masks),
            width=plan.band,
            depth=len(plan.inside),
            rows=axes if len(axes) > 1 else None,
            rest=None if rows is None or rows >= _MANY_ROWS else int(rows) % plan.height,
        )

    def _tiles(
        self, band: Band, right: Source, sums: Pointer, first: Value, last: Value, block: Value
    ) -> None:
        loops, plan = self.loops, self.plan
        left = factors.left_factor(loops, plan, band, first, last)
        depth: list[Value] = []
        for axis in plan.inside:
            length = band.ranges[axis][1] if axis in band.ranges else loops.extent(axis)
            depth += [length, left.strides[axis], right.strides[axis]]
        for panel in factors.panels(plan, band.columns):
            own = right.start.offset(panel.start * right.across, plan.dtype)
            places = (left.start, own, sums.offset(panel.start, plan.dtype))
            numbers = (first, last, left.across, panel.columns, block, *depth)
            self.fn.call(tiles_function(self.fn.module, self._form(panel)), *places, *numbers)

    def _epilogue(self, band: Band, sums: Pointer, first: Value, last: Value) -> None:
        loops, plan, terms = self.loops, self.plan, self.kernel.outer_terms()
        is_short = loops.is_short(terms)
        is_unrolled = (is_short or loops.is_chain(terms)) and band.columns.constant
        lanes = plan.lanes * (UNROLLED if is_unrolled else 1)
        with self.fn.loop(first, last) as row:
            line = sums.offset((row - first) * plan.band, plan.dtype)
            counters = (*band.counters, Counter(plan.rows, row))
            for block in loops.blocks(plan.lane, band.columns, lanes, is_short):
                assert block.start is not None
                cell = line.offset(block.start, plan.dtype)
                known = {self.kernel.reductions[0]: cell.load(plan.dtype, block.lanes, block.mask)}
                Body(loops, counters, block, known).run(terms, outer=True)
