"""Turns each of a plan's kernels into passes over the GPU.

Most take one. A reduction or a scatter that many blocks share, or a product that cuBLAS does,
leaves its sums in scratch memory, and a further pass adds them up in a fixed order and does the
epilogue. Any buffer that is not the plan's is scratch, and lasts for the passes of one kernel.
"""

from __future__ import annotations

import itertools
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
from graphc.schedule.plan import Buffer, Operand, Register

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


def passes(kernel: Kernel, operands: Sequence[Operand], length: int, tile: int) -> list[Pass]:
    """The passes for tiles of up to `length` examples. No batch has longer ones than `tile`."""
    nest, examples = nest_of(kernel, operands, tile), usual(length)
    if any(store.mode == "scatter" for store in kernel.stores):
        return _scatter(nest, operands, length, tile)
    axes = Contraction.of(nest)
    routine: Mapping | Product
    if axes is None or nest.points(range(len(kernel.axes)), examples) < SMALLEST_PRODUCT:
        routine = Mapping.of(nest, examples)
        order = routine.parallel
    elif length and blas.is_large(nest, axes, examples):
        return _by_cublas(nest, axes, operands, length, tile)
    else:
        routine, order = Product.of(nest, axes, examples), _results(nest, axes)
    if routine.parts == 1:
        return [Pass(routine, operands)]
    first, second = _halves(kernel, operands, order, routine.parts)
    divided = routine._replace(nest=nest_of(*first, tile))
    return [Pass(divided, first[1]), *passes(*_pruned(*second), length, tile)]


def _results(nest: Nest, axes: Contraction) -> tuple[int, ...]:
    """A product's parallel axes, the batch first."""
    groups = sorted([axes.stack, axes.rows, axes.columns], key=nest.is_batched, reverse=True)
    return tuple(axis for group in groups for axis in group)


def _by_cublas(
    nest: Nest, axes: Contraction, operands: Sequence[Operand], length: int, tile: int
) -> list[Pass]:
    epilogue = []
    if not blas.can_store(nest, axes, tile):
        # Scratch memory has the batch outermost, where columns cannot be.
        axes = axes.transposed() if nest.is_batched(axes.columns) else axes
        (kernel, operands), second = _halves(nest.kernel, operands, _results(nest, axes), 1)
        nest, epilogue = nest_of(kernel, operands, tile), passes(*_pruned(*second), length, tile)
    calls = blas.calls(nest, axes, operands, length, usual(length))
    return [*itertools.starmap(Pass, calls), *epilogue]


def _scatter(nest: Nest, operands: Sequence[Operand], length: int, tile: int) -> list[Pass]:
    """If it has parts: clears a copy of the target's buffer for each, scatters, and adds up."""
    kernel, examples = nest.kernel, usual(length)
    (number,) = (store.operand for store in kernel.stores if store.mode == "scatter")
    buffer, offset, moves = operands[number]
    assert buffer is not None
    size, dtype, is_batched = math.prod(buffer.shape), buffer.dtype, buffer.batch is not None
    routine = Scatter.of(nest, examples, size * (examples if is_batched else 1))
    parts = routine.parts
    if parts == 1:
        return [Pass(routine, operands)]

    tables = Operand(Buffer((size, parts), dtype, buffer.batch))
    in_loops = tuple((x, stride * parts) for x, stride in moves if x != Register.START)
    target, old = Operand(tables.buffer, offset * parts, in_loops), kernel.accesses[number]
    access = Access(tuple(stride * parts for stride in old.strides), old.index_stride * parts)
    redirected = [target if n == number else x for n, x in enumerate(operands)]
    accesses = tuple(access if n == number else x for n, x in enumerate(kernel.accesses))
    divided = routine._replace(nest=nest_of(kernel._replace(accesses=accesses), redirected, tile))

    clear = Kernel(
        (Axis(size * parts, "parallel", is_batched),),
        (Access((1,)),),
        (Term("literal", dtype, params=(bytes(dtype.itemsize),)),),
        (Store("set", 0, 0),),
    )
    add_up = Kernel(
        (Axis(size, "parallel", is_batched), Axis(parts, "reduced")),
        (Access((parts, 1)), Access((1, 0))),
        (
            Term("load", dtype, operand=0),
            Term("reduce", dtype, (0,), params=("sum",)),
            Term("load", dtype, operand=1),
            Term("add", dtype, (1, 2)),
        ),
        (Store("set", 1, 3, outer=True),),
    )
    whole = Operand(buffer, 0, tuple(move for move in moves if move[0] == Register.START))
    return [
        *passes(clear, [tables], length, tile),
        Pass(divided, redirected),
        *passes(add_up, [tables, whole], length, tile),
    ]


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
    extended = [*operands, *(Operand(Buffer(shape, x, is_batched or None)) for x in dtypes)]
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
