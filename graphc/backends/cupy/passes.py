"""Turns each of a plan's kernels into passes over the GPU.

Most take one. A reduction that many blocks share, or that cuBLAS does, leaves its sums in scratch
memory, and a second pass adds them up in a fixed order and does the epilogue.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from graphc.backends.cupy import blas
from graphc.backends.cupy.blas import Gemm
from graphc.backends.cupy.kernels import Routine
from graphc.backends.cupy.kernels.body import PART
from graphc.backends.cupy.kernels.mapping import Mapping
from graphc.backends.cupy.kernels.nest import WIDEST_PACK, Nest
from graphc.backends.cupy.kernels.product import Contraction, Product
from graphc.backends.cupy.kernels.scatter import Scatter
from graphc.ir.dtypes import INT64
from graphc.schedule.affine import row_major
from graphc.schedule.kernel import Access, Axis, Kernel, Store, Term, needed
from graphc.schedule.plan import Buffer, Operand

NARROW = 1 << 30
"""Up to this reach, offsets are computed in 32 bits."""

SMALLEST_PRODUCT = 1 << 20
"""One of fewer multiply-adds is as quick as a plain reduction, which is quicker to compile."""

# Kernels are tuned for the nearest of these numbers of examples, and are right for any.
_USUAL_EXAMPLES = tuple(4 << 3 * power for power in range(8))


class Scratch(Buffer):
    """Memory between the passes of one kernel."""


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


def passes(kernel: Kernel, operands: Sequence[Operand], examples: int, tile: int) -> list[Pass]:
    """The passes that suit about so many `examples`. There are never more than `tile`."""
    nest = nest_of(kernel, operands, tile)
    if any(store.mode == "scatter" for store in kernel.stores):
        return [Pass(Scatter.of(nest, examples), operands)]
    axes = Contraction.of(nest)
    routine: Mapping | Product
    if axes is None or nest.points(range(len(kernel.axes)), examples) < SMALLEST_PRODUCT:
        routine = Mapping.of(nest, examples)
        order = routine.parallel
    else:
        groups = sorted([axes.stack, axes.rows, axes.columns], key=nest.is_batched, reverse=True)
        order = tuple(axis for group in groups for axis in group)
        if blas.is_large(nest, axes, examples):
            if gemm := Gemm.of(nest, axes, tile):
                return [Pass(gemm, operands)]
            first, second = _halves(kernel, operands, order, 1)
            if gemm := Gemm.of(nest_of(*first, tile), axes, tile):
                return [Pass(gemm, first[1]), *passes(*_pruned(*second), examples, tile)]
        routine = Product.of(nest, axes, examples)
    if routine.parts == 1:
        return [Pass(routine, operands)]
    first, second = _halves(kernel, operands, order, routine.parts)
    divided = routine._replace(nest=nest_of(*first, tile))
    return [Pass(divided, first[1]), *passes(*_pruned(*second), examples, tile)]


def _halves(
    kernel: Kernel, operands: Sequence[Operand], order: Sequence[int], parts: int
) -> tuple[tuple[Kernel, list[Operand]], tuple[Kernel, list[Operand]]]:
    """A kernel that stores each part's reductions, and one that goes on from there.

    `order` is that of the parallel axes in scratch memory, with the batch first.
    """
    is_batched = any(kernel.axes[axis].batched for axis in order)
    places: list[int | None] = [*order[:is_batched], None, *order[is_batched:]]
    shape = tuple(parts if axis is None else kernel.axes[axis].size for axis in places)
    strides = dict(zip(places, row_major(shape)))
    access = Access(tuple(strides.get(axis, 0) for axis in range(len(kernel.axes))), strides[None])
    reductions = dict(enumerate(kernel.reductions, len(operands)))
    dtypes = [kernel.terms[number].dtype for number in reductions.values()]
    extended = [*operands, *(Operand(Scratch(shape, x, is_batched or None)) for x in dtypes)]
    accesses = (*kernel.accesses, *[access] * len(reductions))

    stores = [store for store in kernel.stores if not store.outer]
    stores += [Store("set", x, total, True, len(kernel.terms)) for x, total in reductions.items()]
    first = Kernel(kernel.axes, accesses, (*kernel.terms, Term(PART, INT64)), tuple(stores))

    # The loads of the parts come first, so every other term moves up.
    terms = [Term("load", dtype, operand=x) for x, dtype in zip(reductions, dtypes)]
    loads = {total: number for number, total in enumerate(reductions.values())}
    for number, term in enumerate(kernel.terms):
        args = [loads[number]] if number in loads else [arg + len(loads) for arg in term.args]
        terms.append(term._replace(args=tuple(args)))
    moved = {number: number + len(loads) for number in range(len(kernel.terms))}
    second = Kernel(
        (*(kernel.axes[axis] for axis in order), Axis(parts, "reduced")),
        tuple(
            Access((*(x.strides[axis] for axis in order), x.index_stride), 0)
            if number in reductions
            else Access((*(x.strides[axis] for axis in order), 0), x.index_stride)
            for number, x in enumerate(accesses)
        ),
        tuple(terms),
        tuple(_renumbered(store, moved) for store in kernel.stores if store.outer),
    )
    return (first, extended), (second, extended)


def _pruned(kernel: Kernel, operands: Sequence[Operand]) -> tuple[Kernel, list[Operand]]:
    """Without the terms and the operands that no store needs."""
    live = needed(kernel.terms, (term for store in kernel.stores for term in store.terms))
    used = {kernel.terms[number].operand for number in live} | {x.operand for x in kernel.stores}
    places = {old: new for new, old in enumerate(sorted(used - {-1}))}
    numbers = {old: new for new, old in enumerate(live)}
    terms = (
        x._replace(args=tuple(numbers[arg] for arg in x.args), operand=places.get(x.operand, -1))
        for x in map(kernel.terms.__getitem__, live)
    )
    stores = (_renumbered(x, numbers)._replace(operand=places[x.operand]) for x in kernel.stores)
    accesses = tuple(kernel.accesses[old] for old in places)
    return Kernel(kernel.axes, accesses, tuple(terms), tuple(stores)), [operands[x] for x in places]


def _renumbered(store: Store, numbers: dict[int, int]) -> Store:
    return store._replace(value=numbers[store.value], index=numbers.get(store.index, -1))
