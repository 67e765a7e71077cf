"""Divides a kernel into several, which hand partial results on through scratch memory.

Any buffer that is not the plan's is scratch, and lasts for the pieces of one kernel.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from graphc.backends.cupy.kernels.body import PART
from graphc.ir.dtypes import INT64
from graphc.schedule.affine import row_major
from graphc.schedule.kernel import Access, Axis, Kernel, Store, Term, needed
from graphc.schedule.plan import Buffer, Operand, Register


class Piece(NamedTuple):
    """A kernel on its operands."""

    kernel: Kernel
    operands: Sequence[Operand]


def reduction(piece: Piece, order: Sequence[int], parts: int) -> tuple[Piece, Piece]:
    """A kernel that stores each part's reductions, and one that goes on from there.

    `order` is that of the parallel axes in scratch memory, with the batch first.
    """
    kernel, operands = piece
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
    return Piece(first, extended), _pruned(second, extended)


def scatter(piece: Piece, number: int, parts: int) -> tuple[Piece, Piece, Piece]:
    """Kernels that clear a table for each part, scatter into those, and add them to the target.

    The target is the operand `number`. Each table is a copy of its whole buffer, and they are
    interleaved, so that the way to the first is the old one with every stride times `parts`.
    """
    kernel, operands, accesses = piece.kernel, list(piece.operands), list(piece.kernel.accesses)
    (buffer, offset, moves), old = operands[number], accesses[number]
    assert buffer is not None
    size, dtype, is_batched = math.prod(buffer.shape), buffer.dtype, buffer.batch is not None
    tables = Buffer((size, parts), dtype, buffer.batch)
    in_loops = tuple((x, stride * parts) for x, stride in moves if x != Register.START)
    operands[number] = Operand(tables, offset * parts, in_loops)
    accesses[number] = Access(tuple(x * parts for x in old.strides), old.index_stride * parts)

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
    return (
        Piece(clear, [Operand(tables)]),
        Piece(kernel._replace(accesses=tuple(accesses)), operands),
        Piece(add_up, [Operand(tables), whole]),
    )


def _pruned(kernel: Kernel, operands: Sequence[Operand]) -> Piece:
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
    pruned = Kernel(kernel.axes, accesses, tuple(terms), tuple(stores))
    return Piece(pruned, [operands[x] for x in places])


def _renumbered(store: Store, numbers: dict[int, int]) -> Store:
    return store._replace(value=numbers[store.value], index=numbers.get(store.index, -1))
