"""The emitter of matrix products, convolutions included.

The right factor runs along the lanes. The left one alone has the rows, which are counted as one
axis however many they are. Other parallel axes make separate products, and the reduced ones are
the depth. A panel of a few vectors is taken through all the rows, a tile of registers at a time.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from graphc.backends.native.builder import BOOL, Pointer, Value
from graphc.backends.native.kernels.body import Body
from graphc.backends.native.kernels.loops import (
    Counter,
    Counters,
    Loops,
    divided,
    first_lanes,
    units,
)
from graphc.backends.native.kernels.transposing import transposer

_TALLEST_TILE = 8
_DEEPEST_BLOCK = 1024
_TILES_PER_EPILOGUE = 2
_TILES_PER_DEPTH_BLOCK = 48
# With fewer rows than this, a panel is not read often enough to be worth copying.
_ROWS_WORTH_PACKING = 32


class _Panel(NamedTuple):
    """Some columns of one product."""

    counters: Counters
    columns: Value
    masks: list[Value | None]
    """One for each vector."""


class _Source(NamedTuple):
    """Where the tiles find the right factor, for a range of the depth."""

    start: Pointer
    strides: dict[int, Value]


def emit_product(loops: Loops) -> None:
    """Writes the body of a kernel's function."""
    _Product(loops).emit()


class _Product:
    def __init__(self, loops: Loops) -> None:
        self.loops, self.fn, self.kernel = loops, loops.fn, loops.kernel
        kernel = self.kernel
        assert kernel.lane is not None
        self.lane = kernel.lane
        (self.total,) = kernel.reductions
        self.dtype = kernel.terms[self.total].dtype
        self.lanes = self.fn.target.vector_bytes // self.dtype.itemsize
        loops.lanes = self.lanes
        self.left, self.right = kernel.factors()
        left, right = self.strides = [kernel.accesses[x].strides for x in kernel.factors()]

        # Only the outermost of several axes that are counted as one may vary in length.
        parallel = sorted(kernel.axes_of("parallel"), key=lambda n: not kernel.axes[n].batched)
        self.rows = tuple(n for n in parallel if left[n] and not right[n])
        self.groups = tuple(n for n in parallel if n != self.lane and n not in self.rows)
        self.depth = sorted(kernel.axes_of("reduced"), key=lambda n: right[n] == 1)

        self.vectors, self.height = self._tile_shape()
        self.width = self.vectors * self.lanes
        self.must_pack = right[self.lane] != 1
        self.may_pack = self.must_pack or self._is_scattered()
        self.cut, self.block = self._depth_blocking()
        tiles = _TILES_PER_EPILOGUE if self.cut is None else _TILES_PER_DEPTH_BLOCK
        self.stretch = tiles * self.height
        self.sums = self.fn.alloca(self.stretch * self.width * self.dtype.itemsize)

    def _tile_shape(self) -> tuple[int, int]:
        """The vectors and the rows of a tile. It leaves registers for one step's factors."""
        registers, axis = self.fn.target.registers, self.kernel.axes[self.lane]
        widest = registers // 8
        needed = 2 if axis.batched else -(-axis.size // self.lanes)
        vectors = -(-needed // -(-needed // widest))
        height = min((registers - vectors - 2) // vectors, _TALLEST_TILE)
        rows = self.loops.extent(*self.rows).constant
        if rows is not None and rows < 4 * height:
            height = -(-int(rows) // -(-int(rows) // height))
        return vectors, height

    def _is_scattered(self) -> bool:
        """Whether a panel's rows lie so far apart that the caches cannot keep them."""
        stride = abs(self.strides[1][self.depth[-1]]) * self.dtype.itemsize
        rows = self.loops.extent(*self.rows).constant
        return stride >= 1024 and stride % 512 == 0 and (rows or math.inf) >= _ROWS_WORTH_PACKING

    def _depth_blocking(self) -> tuple[int | None, int]:
        """The depth axis that is cut into blocks so that a panel stays in cache, and their size."""
        room = self.fn.target.l2_bytes // 8 // (self.width * self.dtype.itemsize)
        room = min(room, _DEEPEST_BLOCK)
        for axis in reversed(self.depth):
            size, _, is_batched = self.kernel.axes[axis]
            if size > room or (is_batched and self.may_pack):
                return axis, room if is_batched else -(-size // -(-size // room))
            room //= max(size, 1)
        return None, 0

    def emit(self) -> None:
        """Takes this part's run of (product, panel, tile), with the tile varying fastest."""
        fn, loops = self.fn, self.loops
        rows, columns = loops.extent(*self.rows), loops.extent(self.lane)
        tiles, panels = units(rows, self.height), units(columns, self.width)
        items = loops.extent(*self.groups) * panels
        first, last = loops.share(items * tiles)
        own = (fn.const(0), items)
        if self.kernel.is_divisible:
            each = fn.maximum(tiles, 1)
            own = (first // each, (last + each - 1) // each)
        with fn.loop(*own) as item:
            start, stop = fn.const(0), rows
            if self.kernel.is_divisible:
                start = fn.maximum(first - item * tiles, 0) * self.height
                stop = fn.minimum((last - item * tiles) * self.height, rows)
            group = item // panels if self.groups else fn.const(0)
            column = (item - group * panels) * self.width
            counters = (Counter(self.groups, group), Counter((self.lane,), column))
            for panel in self._panels(counters, columns - column, columns):
                self._panel(panel, start, stop)

    def _panels(self, counters: Counters, left: Value, columns: Value) -> Iterator[_Panel]:
        """The forms that a panel takes, each in its own branch: whole, or the last one."""
        fn, size = self.fn, columns.constant

        def panel(count: Value, vectors: int) -> _Panel:
            counts = [count - vector * self.lanes for vector in range(vectors)]
            masks = [
                None if (x.constant or 0) >= self.lanes else first_lanes(x, self.lanes)
                for x in counts
            ]
            return _Panel(counters, count, masks)

        if size is None:
            yield panel(fn.minimum(left, self.width), self.vectors)
            return
        rest = int(size) % self.width
        for count in ([self.width] if size >= self.width else []) + ([rest] if rest else []):
            with ExitStack() as stack:
                if size > self.width and rest:
                    stack.enter_context(fn.if_((left == rest) == (count == rest)))
                yield panel(fn.const(count), -(-count // self.lanes))

    def _panel(self, panel: _Panel, start: Value, stop: Value) -> None:
        fn = self.fn
        packs = fn.const(True, BOOL) if self.must_pack else stop - start >= _ROWS_WORTH_PACKING
        if self.cut is None:
            source = self._source(panel, (), {}, packs)
        with fn.loop(start, stop, self.stretch) as first:
            last = fn.minimum(first + self.stretch, stop)
            if self.cut is None:
                self._tiles(panel, source, (), {}, first, last, None)
            else:
                self._clear(last - first)
                with self._depth_blocks() as (outer, ranges):
                    source = self._source(panel, outer, ranges, packs)
                    self._tiles(panel, source, outer, ranges, first, last, self.sums)
            self._epilogue(panel, first, last)

    def _clear(self, rows: Value) -> None:
        with self.fn.loop(0, rows * self.width, self.lanes) as position:
            self.sums.offset(position, self.dtype).store(self.fn.const(0, self.dtype, self.lanes))

    @contextmanager
    def _depth_blocks(self) -> Iterator[tuple[Counters, dict[int, tuple[Value, Value]]]]:
        assert self.cut is not None
        fn, extent = self.fn, self.loops.extent(self.cut)
        outside = self.depth[: self.depth.index(self.cut)]
        with self.loops.nest(outside, {}) as outer, fn.loop(0, extent, self.block) as start:
            counters = (*outer, Counter((self.cut,), start))
            yield counters, {self.cut: (fn.const(0), fn.minimum(extent - start, self.block))}

    @property
    def _inner_depth(self) -> list[int]:
        return self.depth[0 if self.cut is None else self.depth.index(self.cut) :]

    def _source(
        self, panel: _Panel, outer: Counters, ranges: dict[int, tuple[Value, Value]], packs: Value
    ) -> _Source:
        """The right factor where it lies, or a dense copy of it."""
        fn, loops, dtype, strides = self.fn, self.loops, self.dtype, self.strides[1]
        start = loops.pointer(self.right).offset(
            loops.offset(strides, panel.counters + outer), dtype
        )
        own = {axis: fn.const(strides[axis]) for axis in self._inner_depth}
        if not self.may_pack:
            return _Source(start, own)
        dense, size = [0] * len(strides), self.width
        for axis in reversed(self._inner_depth):
            dense[axis] = size
            size *= self.block if axis == self.cut else self.kernel.axes[axis].size
        copy = fn.alloca(size * dtype.itemsize)
        with fn.if_(packs):
            self._pack(panel, start, copy, dense, ranges)
        chosen = {axis: fn.select(packs, dense[axis], own[axis]) for axis in own}
        return _Source(fn.select(packs, copy, start), chosen)

    def _pack(
        self,
        panel: _Panel,
        source: Pointer,
        target: Pointer,
        dense: list[int],
        ranges: dict[int, tuple[Value, Value]],
    ) -> None:
        fn, loops, dtype, strides = self.fn, self.loops, self.dtype, self.strides[1]
        *outer, last = self._inner_depth
        stride = strides[self.lane]
        turns = stride != 1 and strides[last] == 1
        with loops.nest(outer if turns else [*outer, last], ranges) as counters:
            source = source.offset(loops.offset(strides, counters), dtype)
            target = target.offset(loops.offset(dense, counters), dtype)
            if turns:
                length = ranges[last][1] if last in ranges else loops.extent(last)
                with fn.loop(0, panel.columns, self.lanes) as column:
                    block = (source.offset(column * stride, dtype), stride, panel.columns - column)
                    place = (target.offset(column, dtype), self.width)
                    fn.call(transposer(fn.module, dtype), *block, length, *place)
                return
            for vector, mask in enumerate(panel.masks):
                start = source.offset(vector * self.lanes * stride, dtype)
                if stride != 1:
                    start = start.offset(fn.iota("i8", self.lanes) * stride, dtype)
                target.offset(vector * self.lanes, dtype).store(start.load(dtype, self.lanes, mask))

    def _tiles(
        self,
        panel: _Panel,
        source: _Source,
        outer: Counters,
        ranges: dict[int, tuple[Value, Value]],
        first: Value,
        last: Value,
        earlier: Pointer | None,
    ) -> None:
        """Leaves the sums of the rows from `first` to `last`, in whole tiles, then lower ones."""
        fn, rows = self.fn, self.loops.extent(*self.rows).constant

        def tile(row: Value, height: int) -> None:
            sums = self.sums.offset((row - first) * self.width, self.dtype)
            self._tile(panel, source, outer, ranges, row, height, sums, earlier is not None)

        whole = first + divided(last - first, self.height) * self.height
        with fn.loop(first, whole, self.height) as row:
            tile(row, self.height)
        if rows is not None:
            if rest := int(rows) % self.height:
                with fn.if_(whole < last):
                    tile(whole, rest)
            return
        left = last - whole
        for bit in reversed(range((self.height - 1).bit_length())):
            with fn.if_((left & 1 << bit) != 0):
                tile(whole + (left & -(2 << bit)), 1 << bit)

    def _tile(
        self,
        panel: _Panel,
        source: _Source,
        outer: Counters,
        ranges: dict[int, tuple[Value, Value]],
        row: Value,
        height: int,
        sums: Pointer,
        resumes: bool,
    ) -> None:
        fn, loops, dtype, lanes = self.fn, self.loops, self.dtype, self.lanes
        strides = self.strides[0]
        left = loops.pointer(self.left).offset(loops.offset(strides, panel.counters + outer), dtype)
        if len(self.rows) == 1:
            left = left.offset(row * strides[self.rows[0]], dtype)
            offsets = [fn.const(n * strides[self.rows[0]]) for n in range(height)]
        else:
            offsets = [loops.offset(strides, (Counter(self.rows, row + n),)) for n in range(height)]
        cells = [
            [
                sums.offset(n * self.width + vector * lanes, dtype)
                for vector in range(len(panel.masks))
            ]
            for n in range(height)
        ]
        zero = fn.const(0, dtype, lanes)
        totals = [[fn.var(zero) for _ in line] for line in cells]
        with loops.nest(self._inner_depth, ranges, is_hot=True) as counters:
            left = left.offset(loops.offset(strides, counters), dtype)
            right = source.start
            for (axis,), position in counters:
                right = right.offset(position * source.strides[axis], dtype)
            vectors = [
                right.offset(vector * lanes, dtype).load(dtype, lanes, mask)
                for vector, mask in enumerate(panel.masks)
            ]
            for offset, line in zip(offsets, totals):
                factor = left.offset(offset, dtype).load(dtype).splat(lanes)
                for vector, total in zip(vectors, line):
                    total.set(fn.fma(factor, vector, total.get()))
        for places, line in zip(cells, totals):
            for cell, total in zip(places, line):
                # Summing each block from zero keeps the rounding errors of a long product small.
                cell.store(total.get() + cell.load(dtype, lanes) if resumes else total.get())

    def _epilogue(self, panel: _Panel, first: Value, last: Value) -> None:
        loops, terms = self.loops, self.kernel.outer_terms()
        is_short = loops.is_short(terms)
        lanes = self.lanes * (4 if is_short and panel.columns.constant else 1)
        with self.fn.loop(first, last) as row:
            sums = self.sums.offset((row - first) * self.width, self.dtype)
            counters = (*panel.counters, Counter(self.rows, row))
            for block in loops.blocks(self.lane, panel.columns, lanes, is_short):
                assert block.start is not None
                total = sums.offset(block.start, self.dtype).load(
                    self.dtype, block.lanes, block.mask
                )
                Body(loops, counters, block, {self.total: total}).run(terms, outer=True)
