"""Which rows and columns of a product each thread computes.

The rows are cut into slabs, so that a thread's share is about as tall as it is wide, and it reads
the least of both factors. The slabs' panels are laid end to end, and each stretch is an equal run.
A part of a stretch is some of its panels, or, if the slabs are tall, some of its rows.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from graphc.backends.native.builder import FLOAT64, INT64, POINTER, Function, Symbol, Type, Value
from graphc.backends.native.kernels.blocking import Blocking
from graphc.backends.native.kernels.loops import PARAMS, Loops, Share, Span, units
from graphc.backends.native.records import SLICES

_TILES_PER_SLAB = 8  # With fewer, slabs are too unequal.


class Piece(NamedTuple):
    """Whole tiles in one band of one of a kernel's products."""

    product: Value
    rows: Span
    columns: Span


def for_each_piece(loops: Loops, plan: Blocking, emit: Callable[[Loops, Piece], None]) -> None:
    """Runs the code that `emit` writes on each piece of the kernel's share."""
    fn = loops.fn
    products, rows, columns = (loops.extent(*x) for x in (plan.groups, plan.rows, [plan.lane]))
    if not loops.kernel.is_divisible:
        with fn.loop(0, products) as product, fn.loop(0, columns, plan.band) as left:
            right = fn.minimum(left + plan.band, columns)
            emit(loops, Piece(product, (fn.const(0), rows), (left, right)))
        return
    kinds: list[Type] = [*PARAMS, *[INT64] * 5]
    with fn.module.function(f"piece.{len(fn.module.symbols)}", kinds, internal=True) as inner:
        own = Loops(inner, loops.kernel, loops.is_frugal)
        product, top, bottom, left, right = inner.params[len(PARAMS) :]
        if plan.is_one_panel:
            left, right = inner.const(0), own.extent(plan.lane)
        emit(own, Piece(product, (top, bottom), (left, right)))
    shape = (products, rows, columns, plan.height, plan.step, plan.band // plan.lanes // plan.step)
    slant = _slant(loops, plan)
    fn.call(_divider(fn, plan.lanes), *fn.params, fn.address(inner.symbol), *shape, slant)


def _slant(loops: Loops, plan: Blocking) -> Value:
    """How many times over the rows count, in the choice of slabs.

    A total over a few examples is larger than its factors, and the map that reads it next is
    divided by rows. With the same cut, each thread finds its part in its own cache.
    """
    fn, kernel = loops.fn, loops.kernel
    if all(store.mode != "accumulate" for store in kernel.stores):
        return fn.const(1)
    depth = fn.maximum(loops.extent(*kernel.axes_of("reduced")), 1)
    is_tall = loops.extent(*plan.rows) >= loops.share.stretches * (_TILES_PER_SLAB * plan.height)
    return fn.select(is_tall, loops.extent(plan.lane) // (2 * depth) + 1, 1)


def _divider(caller: Function, lanes: int) -> Symbol:
    """`divide(*arguments, piece, products, rows, columns, height, vectors, panels, slant)`.

    It calls `piece(*arguments, product, top, bottom, left, right)`, where the `arguments` are a
    kernel's. It shares out tiles of `height` rows by `vectors`, the plan's step, and takes a column
    of those for a panel. A band has at most so many `panels`.
    """
    module, name = caller.module, f"divide.{lanes}"
    if name in module.symbols:
        return module.symbols[name]
    kinds: list[Type] = [*PARAMS, POINTER, *[INT64] * 7]
    with module.function(name, kinds, internal=True) as fn:
        *arguments, piece, products, rows, columns, height, vectors, panels, slant = fn.params
        share = Share(*arguments[-4:-1])
        slabs = _slabs(share.stretches, rows * slant, products * columns)
        tiles, across = units(rows, height * slabs), units(columns, lanes)
        # A part that is narrower than a band reads the left factor again; a lower one, the right.
        is_tall = (across <= vectors * panels) & (tiles * height > columns)
        of_panels, of_rows = _directed(share, is_tall)
        first, last = of_panels.of(products * slabs * tiles * across)
        each = fn.maximum(tiles * across, 1)
        with fn.loop(first // each, units(last, each)) as slab:
            run = (fn.maximum(first - slab * each, 0), fn.minimum(last - slab * each, each))
            product = slab // slabs
            above = (slab - product * slabs) * tiles
            with _bands(run, tiles, across, vectors, panels) as (down, along):
                own = of_rows.of(down[1] - down[0])
                top, bottom = (fn.minimum((above + down[0] + x) * height, rows) for x in own)
                left, right = (fn.minimum(x * vectors * lanes, columns) for x in along)
                with fn.if_(top < bottom):
                    fn.call(piece, *arguments, product, top, bottom, left, right)
    return fn.symbol


def _directed(share: Share, cuts_rows: Value) -> tuple[Share, Share]:
    """A part's share of all the panels, and its share of the rows of those."""
    fn, stretch = cuts_rows.fn, share.start & -SLICES
    start = fn.select(cuts_rows, stretch, share.start)
    stop = fn.select(cuts_rows, stretch + SLICES, share.stop)
    bottom = fn.select(cuts_rows, share.stop - stretch, SLICES)
    return Share(start, stop, share.stretches), Share(share.start - start, bottom, fn.const(1))


def _slabs(stretches: Value, rows: Value, columns: Value) -> Value:
    fn = stretches.fn
    ratio = (stretches * rows).astype(FLOAT64) / fn.maximum(columns, 1).astype(FLOAT64)
    return fn.minimum(fn.maximum((fn.sqrt(ratio) + 0.5).astype(INT64), 1), stretches)


@contextmanager
def _bands(
    run: Span, tiles: Value, across: Value, vectors: Value, panels: Value
) -> Iterator[tuple[Span, Span]]:
    """The tiles and the panels of each band in a run, where a tile counts as its vectors do.

    A panel that is shared with another run is a band by itself.
    """
    fn, (first, last), each = tiles.fn, run, tiles * vectors
    end = fn.select(last == tiles * across, units(across, vectors), last // each)
    cursor = fn.var(first // each)
    with fn.while_(lambda: cursor.get() * each < last):
        panel = cursor.get()
        weight = fn.minimum(across - panel * vectors, vectors)
        start = fn.maximum(first - panel * each, 0) // weight
        stop = fn.minimum((last - panel * each) // weight, tiles)
        whole = fn.select(start > 0, 1, fn.maximum(end - panel, 1))
        cursor.set(panel + whole // units(whole, panels))
        yield (start, stop), (panel, cursor.get())
