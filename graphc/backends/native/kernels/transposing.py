"""Turns a square of numbers round in registers, which is several times quicker than gathering."""

from __future__ import annotations

from graphc.backends.native.builder import INT64, POINTER, Module, Symbol, Type
from graphc.backends.native.kernels.loops import first_lanes
from graphc.ir import DType

_PARAMS: list[Type] = [POINTER, INT64, INT64, INT64, POINTER, INT64]


def transposer(module: Module, dtype: DType) -> Symbol:
    """`turn(source, stride, rows, columns, target, stride)`, for one vector of rows."""
    name, lanes = f"turn.{dtype}", module.target.vector_bytes // dtype.itemsize
    if name in module.symbols:
        return module.symbols[name]
    half = lanes // 2
    low, high = (
        [start + lane // 2 + lane % 2 * lanes for lane in range(lanes)] for start in (0, half)
    )
    with module.function(name, _PARAMS, internal=True) as fn:
        source, stride, rows, columns, target, target_stride = fn.params
        starts = [source.offset(fn.minimum(row, rows - 1) * stride, dtype) for row in range(lanes)]
        with fn.loop(0, columns, lanes) as column:
            mask = first_lanes(fn.minimum(columns - column, lanes), lanes)
            vectors = [start.offset(column, dtype).load(dtype, lanes, mask) for start in starts]
            for _ in range(half.bit_length()):
                pairs = zip(vectors[:half], vectors[half:])
                vectors = [fn.shuffle(a, b, picks) for a, b in pairs for picks in (low, high)]
            places = [target.offset((column + row) * target_stride, dtype) for row in range(lanes)]
            with fn.if_((rows >= lanes) & (columns - column >= lanes), likely=True):
                for place, vector in zip(places, vectors):
                    place.store(vector)
            with fn.else_():
                present = first_lanes(fn.minimum(rows, lanes), lanes)
                for row, (place, vector) in enumerate(zip(places, vectors)):
                    with fn.if_(column + row < columns):
                        place.store(vector, present)
    return fn.symbol
