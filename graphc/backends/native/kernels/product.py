"""The emitter of matrix products, convolutions included.

A band of the right factor is taken through all the rows, a tile of registers at a time. Tiles
leave their sums in scratch memory, so that the epilogue is written once for tiles of every height.
A product with no epilogue has them go straight home.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from graphc.backends.native.builder import BOOL, INT64, Pointer, Value
from graphc.backends.native.kernels import factors
from graphc.backends.native.kernels.blocking import ROWS_WORTH_PACKING, SUMS, Blocking, blockings
from graphc.backends.native.kernels.body import Body
from graphc.backends.native.kernels.factors import Band, Columns, Panel, Rows
from graphc.backends.native.kernels.joining import joining
from graphc.backends.native.kernels.lookahead import Lookahead
from graphc.backends.native.kernels.loops import UNROLLED, Counter, Loops, Span, units
from graphc.backends.native.kernels.pieces import Piece, for_each_piece
from graphc.backends.native.kernels.tiles import Tiles, tiles_function

_MANY_ROWS = 64


class _Sums(NamedTuple):
    """Where the sums of some rows of a band lie, and the elements from row to row."""

    start: Pointer
    pitch: Value


def emit_product(loops: Loops) -> None:
    """Writes the body of a kernel's function."""
    usual, thin = blockings(loops.kernel, loops.fn.target)
    has_few_rows = loops.extent(*usual.rows) < ROWS_WORTH_PACKING
    if thin is None or has_few_rows.constant is not None:
        _emit(loops, thin or usual)
        return
    with loops.fn.if_(has_few_rows):
        _emit(loops, thin)
    with loops.fn.else_():
        _emit(loops, usual)


def _emit(loops: Loops, plan: Blocking) -> None:
    for_each_piece(loops, plan, lambda own, piece: _Product(own, plan).emit(piece))


class _Product:
    def __init__(self, loops: Loops, plan: Blocking) -> None:
        self.loops, self.fn, self.kernel, self.plan = loops, loops.fn, loops.kernel, plan
        loops.lanes = plan.lanes
        self.ahead = Lookahead(loops, plan)
        self.blocks = self.fn.const(1)
        if plan.block is not None:
            each = units(loops.extent(plan.inside[0]), plan.block)
            self.blocks = loops.extent(*plan.outside) * each
        self.is_home, self.has_total = self.fn.const(plan.home is not None, BOOL), self.fn.const(0)
        if plan.home is not None and plan.home.mode == "accumulate":
            # A running total takes each tile of examples in one addition, to keep its error small.
            self.is_home = loops.is_first | (self.blocks <= 1)
            self.has_total = (self.is_home & ~loops.is_first).astype(INT64)

    def emit(self, piece: Piece) -> None:
        fn, loops, plan, (start, stop) = self.fn, self.loops, self.plan, piece.rows
        whole = Band((Counter(plan.groups, piece.product),), {}, piece.columns)
        is_away = ~self.is_home
        keeps = (self.blocks > 1) & is_away
        with (
            self._stretches(start, stop, keeps) as (top, bottom),
            fn.loop(0, fn.maximum(self.blocks, 1)) as block,
        ):
            band = self._depth_block(whole, block)
            right = factors.right_factor(loops, plan, band, stop - start)
            self._wish_for_block(whole, block + 1, (top, bottom))
            with fn.loop(top, bottom, plan.group) as row:
                rows = (row, fn.minimum(row + plan.group, bottom))
                left = factors.left_factor(loops, plan, band, rows)
                sums = self._sums(whole, row, fn.select(keeps, row - top, 0))
                with self._wishing_for_group(band, rows[1], bottom):
                    self._tiles(band, left, right, sums, rows, block + self.has_total)
                if is_away.constant is not False:
                    with fn.if_((block + 1 >= self.blocks) & is_away):
                        self._epilogue(whole, sums, rows)

    def _wish_for_block(self, whole: Band, block: Value, rows: Span) -> None:
        if self.plan.looks_ahead:
            self.ahead.wishes.clear()
            if self.plan.block is not None:
                with self.fn.if_(block < self.blocks):
                    self.ahead.block(self._depth_block(whole, block), rows)

    @contextmanager
    def _wishing_for_group(self, band: Band, row: Value, end: Value) -> Iterator[None]:
        """For the one from `row` on, if there is any."""
        fn, plan = self.fn, self.plan
        if not plan.looks_ahead:
            yield
            return
        with self.ahead.wishes.expiring():
            with fn.if_(row < end):
                self.ahead.group(band, (row, fn.minimum(row + plan.group, end)))
            yield

    @contextmanager
    def _stretches(self, start: Value, stop: Value, keeps: Value) -> Iterator[Span]:
        """As many rows as scratch memory has room for, if it `keeps` their sums; or else all."""
        if keeps.constant is False:
            yield start, stop
            return
        fn, stretch = self.fn, self.plan.stretch
        tiles = units(stop - start, self.plan.height)
        count = fn.select(keeps, fn.maximum(units(stop - start, stretch), 1), 1)
        step = fn.maximum(units(tiles, count), 1) * self.plan.height
        with fn.loop(start, stop, step) as top:
            yield top, fn.minimum(top + step, stop)

    def _depth_block(self, band: Band, block: Value) -> Band:
        """A depth of nothing is one empty block, so that the sums are written."""
        fn, plan = self.fn, self.plan
        if plan.block is None:
            return band
        extent = self.loops.extent(plan.inside[0])
        each = fn.maximum(units(extent, plan.block), 1)
        outer = block // each if plan.outside else fn.const(0)
        start = (block - outer * each) * plan.block
        length = fn.select(self.blocks == 0, 0, fn.minimum(extent - start, plan.block))
        counters = (Counter(plan.outside, outer), Counter((plan.inside[0],), start))
        ranges = {plan.inside[0]: (fn.const(0), length)}
        return band._replace(counters=band.counters + counters, ranges=ranges)

    def _sums(self, band: Band, row: Value, kept: Value) -> _Sums:
        """Those from `row` on, which in scratch memory follow the `kept` rows."""
        fn, loops, plan = self.fn, self.loops, self.plan
        scratch = loops.scratch.offset(SUMS).offset(kept * plan.band, plan.dtype)
        if plan.home is None:
            return _Sums(scratch, fn.const(plan.band))
        strides = self.kernel.accesses[plan.home.operand].strides
        corner = (*band.counters, Counter(plan.rows, row), Counter((plan.lane,), band.columns[0]))
        home = loops.pointer(plan.home.operand).offset(loops.offset(strides, corner), plan.dtype)
        pitch = fn.select(self.is_home, strides[plan.rows[-1]], fn.const(plan.band))
        return _Sums(fn.select(self.is_home, home, scratch), pitch)

    def _form(self, panel: Panel) -> Tiles:
        loops, plan = self.loops, self.plan
        rows, joins = loops.extent(*plan.rows).constant, joining(plan)
        # Tiles for any number of rows are more code, which pays only if other products share it.
        is_shared = rows is not None and rows >= _MANY_ROWS and joins is None
        masked = sum(mask is not None for mask in panel.masks)
        return Tiles(
            plan.dtype,
            plan.height,
            vectors=len(panel.masks),
            masked=masked,
            last=loops.fitted(panel.columns - (len(panel.masks) - 1) * plan.lanes),
            # Where masks are cheap, all products take them, and so share their tiles.
            masks_sums=masked > 0 and (plan.home is not None or self.fn.target.has_masks),
            depth=len(plan.inside),
            rest=None if rows is None or is_shared else int(rows) % plan.height,
            prefetches=plan.has_large_sums and not plan.looks_ahead,
            grants=plan.looks_ahead,
            leads=plan.is_large and plan.is_apart and not plan.packs_left,
            joining=joins,
        )

    def _tiles(
        self, band: Band, left: Rows, right: Columns, sums: _Sums, rows: Span, resumes: Value
    ) -> None:
        loops, plan = self.loops, self.plan
        depth: list[Value] = []
        for axis in plan.inside:
            depth += [band.length(loops, axis), left.strides[axis], right.strides[axis]]
        for panel in factors.panels(loops, plan, band.columns):
            own = right.start.offset(panel.start * right.across, plan.dtype)
            places = (left.start, left.offsets, own, sums.start.offset(panel.start, plan.dtype))
            sizes = (rows[1] - rows[0], sums.pitch, panel.columns)
            tiles = tiles_function(self.fn.module, self._form(panel))
            self.fn.call(tiles, *places, self.ahead.wishes.start, *sizes, resumes, *depth)

    def _epilogue(self, band: Band, sums: _Sums, rows: Span) -> None:
        loops, plan, terms = self.loops, self.plan, self.kernel.outer_terms()
        extent, is_short, lanes = loops.extent(plan.lane), loops.is_short(terms), plan.lanes
        within = None if plan.is_one_panel else band.columns
        if (is_short or loops.is_chain(terms)) and extent.constant:
            lanes *= UNROLLED if plan.is_one_panel else math.gcd(UNROLLED, plan.step)
        with self.fn.loop(*rows) as row:
            line = sums.start.offset((row - rows[0]) * sums.pitch - band.columns[0], plan.dtype)
            counters = (*band.counters, Counter(plan.rows, row))
            for block in loops.blocks(plan.lane, extent, lanes, is_short, within):
                assert block.start is not None
                cell = line.offset(block.start, plan.dtype)
                known = {self.kernel.reductions[0]: cell.load(plan.dtype, block.lanes, block.mask)}
                Body(loops, counters, block, known).run(terms, outer=True)
