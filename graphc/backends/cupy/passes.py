"""Turns each of a plan's kernels into passes over the GPU.

Most take one. A reduction or a scatter that many blocks share, or a product that cuBLAS does,
leaves its sums in scratch memory, and a further pass adds them up in a fixed order and does the
epilogue.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from graphc.backends.cupy import blas, dividing
from graphc.backends.cupy.blas import Gemm
from graphc.backends.cupy.dividing import Piece
from graphc.backends.cupy.kernels import Routine
from graphc.backends.cupy.kernels.mapping import Mapping
from graphc.backends.cupy.kernels.nest import WIDEST_PACK, Nest
from graphc.backends.cupy.kernels.product import Contraction, Product
from graphc.backends.cupy.kernels.scatter import Scatter
from graphc.schedule.kernel import Kernel
from graphc.schedule.plan import Operand

NARROW = 1 << 30
"""Up to this reach, offsets are computed in 32 bits."""

SMALLEST_PRODUCT = 1 << 20
"""One of fewer multiply-adds is as quick as a plain reduction, which is quicker to compile."""

# Kernels are tuned for the nearest of these numbers of examples, and are right for any.
_USUAL_EXAMPLES = tuple(4 << 3 * power for power in range(8))


class Pass(NamedTuple):
    """A launch on the GPU."""

    routine: Routine | Gemm
    operands: Sequence[Operand]


def usual(examples: int) -> int:
    """The number of examples that a tile's kernels are tuned for."""
    return min(_USUAL_EXAMPLES, key=lambda usual: abs(math.log(usual / max(examples, 1))))


def _reach(kernel: Kernel, examples: int) -> int:
    """The largest offset or position that a kernel computes, but for loaded indices."""
    sizes = [axis.size * (examples if axis.batched else 1) for axis in kernel.axes]
    kinds = ("parallel", "reduced", "serial")
    counts = [math.prod(sizes[axis] for axis in kernel.axes_of(kind)) for kind in kinds]
    spans = (sum(abs(a) * b for a, b in zip(access.strides, sizes)) for access in kernel.accesses)
    return max(*counts, *spans)


def nest_of(kernel: Kernel, operands: Sequence[Operand], tile: int) -> Nest:
    """Every buffer starts on a multiple of the widest Pack."""
    return Nest(
        Kernel(kernel.axes, kernel.accesses, kernel.terms, kernel.stores),
        tuple(x.buffer.dtype if x.buffer else None for x in operands),
        tuple(math.gcd(WIDEST_PACK, x.offset, *(step for _, step in x.moves)) for x in operands),
        _reach(kernel, tile) > NARROW,
    )


def passes(piece: Piece, length: int, tile: int) -> list[Pass]:
    """The passes for tiles of up to `length` examples. No batch has longer ones than `tile`."""
    nest, examples = nest_of(*piece, tile), usual(length)
    if any(store.mode == "scatter" for store in piece.kernel.stores):
        return _scatter(piece, length, tile)
    axes = Contraction.of(nest)
    routine: Mapping | Product
    if axes is None or nest.points(range(len(nest.kernel.axes)), examples) < SMALLEST_PRODUCT:
        routine = Mapping.of(nest, examples)
        order = routine.parallel
    elif length and blas.is_large(nest, axes, examples):
        return _by_cublas(piece, axes, length, tile)
    else:
        routine, order = Product.of(nest, axes, examples), _results(nest, axes)
    if routine.parts == 1:
        return [Pass(routine, piece.operands)]
    first, second = dividing.reduction(piece, order, routine.parts)
    return [_moved(routine, first, tile), *passes(second, length, tile)]


def _by_cublas(piece: Piece, axes: Contraction, length: int, tile: int) -> list[Pass]:
    nest, epilogue = nest_of(*piece, tile), []
    if not blas.can_store(nest, axes, tile):
        # Scratch memory has the batch outermost, where columns cannot be.
        axes = axes.transposed() if nest.is_batched(axes.columns) else axes
        piece, second = dividing.reduction(piece, _results(nest, axes), 1)
        nest, epilogue = nest_of(*piece, tile), passes(second, length, tile)
    calls = blas.calls(nest, axes, piece.operands, length, usual(length))
    return [*itertools.starmap(Pass, calls), *epilogue]


def _scatter(piece: Piece, length: int, tile: int) -> list[Pass]:
    (number,) = (store.operand for store in piece.kernel.stores if store.mode == "scatter")
    target, examples = piece.operands[number].buffer, usual(length)
    assert target is not None
    size = math.prod(target.shape) * (examples if target.batch else 1)
    routine = Scatter.of(nest_of(*piece, tile), examples, size)
    if routine.parts == 1:
        return [Pass(routine, piece.operands)]
    clear, fill, add_up = dividing.scatter(piece, number, routine.parts)
    before, after = (passes(x, length, tile) for x in (clear, add_up))
    return [*before, _moved(routine, fill, tile), *after]


def _results(nest: Nest, axes: Contraction) -> tuple[int, ...]:
    """A product's parallel axes, the batch first."""
    groups = sorted([axes.stack, axes.rows, axes.columns], key=nest.is_batched, reverse=True)
    return tuple(axis for group in groups for axis in group)


def _moved(routine: Mapping | Product | Scatter, piece: Piece, tile: int) -> Pass:
    """A routine that was chosen for a whole kernel, on the piece that does its work."""
    return Pass(routine._replace(nest=nest_of(*piece, tile)), piece.operands)
