"""Which rows and columns of a product each thread computes.

The rows are cut into slabs, so that a thread's share is about as tall as it is wide, and it reads
the least of both factors. The slabs' panels are laid end to end, and each part takes an equal run.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from graphc.backends.native.builder import FLOAT64, INT64, Value
from graphc.backends.native.kernels.blocking import Blocking
from graphc.backends.native.kernels.loops import Loops, Span, divided, units


class Piece(NamedTuple):
    """Whole tiles in one band of one of a kernel's products."""

    product: Value
    rows: Span
    columns: Span


@contextmanager
def pieces(loops: Loops, plan: Blocking) -> Iterator[Piece]:
    """The loops over this part's pieces."""
    fn = loops.fn
    products, rows, columns = (loops.extent(*x) for x in (plan.groups, plan.rows, [plan.lane]))
    if not loops.kernel.is_divisible:
        with fn.loop(0, products) as product, fn.loop(0, columns, plan.band) as left:
            right = fn.minimum(left + plan.band, columns)
            yield Piece(product, (fn.const(0), rows), (left, right))
        return
    slabs = _slabs(loops.parts, rows, products * columns)
    tiles, vectors = (units(rows, plan.height) + slabs - 1) // slabs, units(columns, plan.lanes)
    first, last = loops.share(products * slabs * tiles * vectors)
    each = fn.maximum(tiles * vectors, 1)
    with fn.loop(first // each, (last + each - 1) // each) as slab:
        run = (fn.maximum(first - slab * each, 0), fn.minimum(last - slab * each, each))
        product = slab // slabs if plan.groups else fn.const(0)
        above = (slab - product * slabs) * tiles
        with _bands(plan, run, tiles, vectors) as (own, panels):
            top, bottom = (fn.minimum((above + x) * plan.height, rows) for x in own)
            left, right = (fn.minimum(x * plan.width, columns) for x in panels)
            if plan.is_one_panel:
                left, right = fn.const(0), columns
            with fn.if_(top < bottom):
                yield Piece(product, (top, bottom), (left, right))


def _slabs(parts: Value, rows: Value, columns: Value) -> Value:
    fn = parts.fn
    ratio = (parts * rows).astype(FLOAT64) / fn.maximum(columns, 1).astype(FLOAT64)
    return fn.minimum(fn.maximum((fn.sqrt(ratio) + 0.5).astype(INT64), 1), parts)


@contextmanager
def _bands(plan: Blocking, run: Span, tiles: Value, vectors: Value) -> Iterator[tuple[Span, Span]]:
    """The tiles and the panels of each band in a run. A tile counts as many as it has vectors.

    A panel that is shared with another part is a band by itself.
    """
    fn, (first, last) = tiles.fn, run
    if plan.is_one_panel:
        yield (
            (divided(first, plan.vectors), divided(last, plan.vectors)),
            (fn.const(0), fn.const(1)),
        )
        return
    each = tiles * plan.vectors
    end = fn.select(last == tiles * vectors, units(vectors, plan.vectors), last // each)
    cursor = fn.var(first // each)
    with fn.while_(lambda: cursor.get() * each < last):
        panel = cursor.get()
        weight = fn.minimum(vectors - panel * plan.vectors, plan.vectors)
        start = fn.maximum(first - panel * each, 0) // weight
        stop = fn.minimum((last - panel * each) // weight, tiles)
        whole = fn.select(start > 0, 1, fn.maximum(end - panel, 1))
        cursor.set(panel + whole // units(whole, plan.band // plan.width))
        yield (start, stop), (panel, cursor.get())
