"""Chooses each kernel's vector axis, and with it the strides of the buffers that it first writes.

Kernels are taken in the order in which they run. Each tries its axes in turn, and keeps the one
that the cost model likes best, given the layouts that are already settled.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from graphc.ir import Shape
from graphc.schedule import cost
from graphc.schedule.affine import BATCH_AXIS, INDEX, ZERO, along, combine
from graphc.schedule.draft import Draft
from graphc.schedule.hoisting import Hoisting
from graphc.schedule.kernel import Access, Axis, Kernel, Store, Term
from graphc.schedule.memory import CACHE_LINE
from graphc.schedule.plan import Buffer, Launch, Machine, Operand, Place, Reference, Register

_FEW_EXAMPLES, _MANY_EXAMPLES = 32, 256
# Later kernels are likelier to want the usual order, so another has to be this much better.
_UNUSUAL_LAYOUT = 1.3
# Rows that lie a multiple of this many bytes apart compete for the same few lines of the cache.
_CONFLICT_BYTES = 512


class _Choice(NamedTuple):
    cycles: float
    kernel: Kernel
    operands: list[Operand]
    strides: dict[Buffer, tuple[int, ...]]


def lay_out(draft: Draft, tile: int, machine: Machine, hoisting: Hoisting | None) -> Launch:
    """Finishes a kernel that takes at most `tile` examples."""
    references, terms, stores = _compacted(draft)
    kinds = dict(draft.axes)
    if not draft.reduces:
        kinds = {
            n: a._replace(kind="parallel") if a.kind == "reduced" else a for n, a in kinds.items()
        }
    examples = _usual_examples(draft, tile)
    unsettled = [x for x in references if x.buffer is not None and x.buffer.strides is None]

    def choices() -> Iterator[_Choice]:
        lanes = [n for n, axis in kinds.items() if axis.kind != "serial"]
        for lane in lanes[::-1] or [None]:  # type: ignore[list-item]
            strides, unusual = _layouts(unsettled, lane)
            located = [_locate(x, strides) for x in references]
            axes, accesses, position = _simplified(kinds, [x for x, _ in located], lane)
            kernel = Kernel(axes, accesses, terms, stores, position)
            if draft.is_product and _can_tile(kernel):
                kernel = kernel._replace(is_product=True)
            else:
                kernel = kernel._replace(fold=_fold(kernel, machine))
            operands, priced = [x for _, x in located], kernel
            if hoisting is not None and hoisting.is_possible(kernel, operands):
                priced = hoisting.rewritten(kernel)
            cycles = cost.cycles(priced, examples, machine)
            if unusual:  # What outlasts a tile has to be turned back, as a rule.
                lasting = sum(x.step_size for x in unusual if x.role == "shared" and tile > 1)
                cycles = cycles * _UNUSUAL_LAYOUT + lasting * cost.SCATTERED
            yield _Choice(cycles, kernel, operands, strides)

    cycles, kernel, operands, strides = min(choices(), key=lambda choice: choice.cycles)
    for buffer, chosen in strides.items():
        buffer.strides = chosen
    most = cycles / examples * (tile if BATCH_AXIS in kinds else 1) + cost.fixed_cycles(kernel)
    parts = draft.parts if draft.reduces else None
    kernel = kernel._replace(is_divisible=most > 2 * cost.FORK, shares_reduction=parts is not None)
    launch = Launch(kernel, operands, draft.nodes, cycles / examples, draft.once, parts)
    launch.begins, launch.lengths = draft.begins, draft.lengths
    if hoisting is not None and hoisting.is_possible(kernel, operands):
        hoisting.apply(launch)
    return launch


def _usual_examples(draft: Draft, tile: int) -> int:
    """The number of examples that a kernel is tuned for, when its tile may hold more."""
    if BATCH_AXIS not in draft.axes:
        return 1
    # Packing weights looks dear on few rows, but what spares it is far slower on many.
    has_rows = draft.is_product and draft.axes[BATCH_AXIS].kind == "parallel"
    return min(tile, _MANY_EXAMPLES if has_rows else _FEW_EXAMPLES)


def strides_of(buffer: Buffer, inner: int | None = None) -> tuple[int, ...]:
    """A buffer's strides, the batch's first, with the axis `inner` at unit stride."""
    sizes = (buffer.tile, *buffer.shape)
    order = list(range(buffer.batch is None, len(sizes)))
    is_ours = buffer.role in ("shared", "private")
    if is_ours and buffer.batch is not None:  # A loop's step is then one block of memory.
        order.insert(0 if buffer.is_row_major else buffer.leading, order.pop(0))
    if inner is not None:
        order.append(order.pop(order.index(inner)))
    strides, stride = [0] * len(sizes), 1
    line = CACHE_LINE // buffer.dtype.itemsize
    is_common = buffer.role == "shared" and buffer.batch is None
    for axis in reversed(order):
        is_free = is_ours and (not buffer.is_row_major or (axis == 0 and inner is None))
        if is_free and sizes[axis] > 1 and stride * buffer.dtype.itemsize % _CONFLICT_BYTES == 0:
            stride += line
        elif is_free and (stride > 2 * line or (axis == buffer.leading and is_common)):
            stride += -stride % line  # No vector straddles two lines, and no two threads share one.
        strides[axis] = stride
        stride *= max(sizes[axis], 1)
    return tuple(strides)


def _compacted(draft: Draft) -> tuple[list[Reference], tuple[Term, ...], tuple[Store, ...]]:
    """What the stores need, numbered afresh."""
    numbers = {old: new for new, old in enumerate(draft.live_terms())}
    operands: dict[int, int] = {}

    def operand(old: int) -> int:
        return operands.setdefault(old, len(operands)) if old >= 0 else old

    terms = tuple(
        Term(x.op, x.dtype, tuple(numbers[arg] for arg in x.args), operand(x.operand), x.params)
        for x in map(draft.terms.__getitem__, numbers)
    )
    stores = tuple(
        Store(
            x.mode, operand(x.operand), numbers[x.value], x.outer, numbers.get(x.index, -1), x.tag
        )
        for x in draft.stores
    )
    return [draft.references[old] for old in operands], terms, stores


def _layouts(
    references: list[Reference], lane: int | None
) -> tuple[dict[Buffer, tuple[int, ...]], list[Buffer]]:
    """Strides that put the lanes side by side where they can, and the buffers that this upsets."""
    strides, unusual = {}, []
    for buffer, at in references:
        assert buffer is not None
        if buffer in strides:
            continue
        inner = next((n for n, x in enumerate(at) if (lane, 1) in x.factors), None)
        is_last = inner is None or all(size == 1 for size in buffer.shape[inner:])
        if inner == 0:
            # Each element of a row that outlasts its tile would be a stream through memory.
            is_narrow = buffer.role == "shared" and buffer.example_bytes <= CACHE_LINE
            can_move = (buffer.role == "private" or is_narrow) and buffer.tile > 1
            is_last = all(size == 1 for size in buffer.shape[buffer.leading :])
        else:
            can_move = buffer.role in ("shared", "private") and not buffer.is_row_major
            if inner == 1 and buffer.is_sequence:  # A loop would have to gather each step.
                can_move &= buffer.example_bytes <= CACHE_LINE * buffer.shape[0]
        moves = can_move and not is_last
        strides[buffer] = strides_of(buffer, inner if moves else None)
        unusual += [buffer] * moves
    return strides, unusual


def _locate(
    reference: Reference, strides: Mapping[Buffer, tuple[int, ...]]
) -> tuple[dict[int, int], Operand]:
    """A reference's stride along each axis, and the address of its first element."""
    buffer, at = reference
    address = combine(0, (1,) if buffer is None else buffer.strides or strides[buffer], at)
    steps = dict(address.factors)
    moves = [(-2 - axis, stride) for axis, stride in address.factors if axis < INDEX]
    if BATCH_AXIS in steps and not (buffer and buffer.role == "private" and buffer.batch):
        moves.append((Register.START, steps[BATCH_AXIS]))
    return steps, Operand(buffer, address.offset, tuple(moves))


def _simplified(
    axes: Mapping[int, Axis], steps: list[dict[int, int]], lane: int | None
) -> tuple[tuple[Axis, ...], tuple[Access, ...], int | None]:
    """Orders the axes by their strides, and joins those that every operand crosses as one."""
    columns = {n: [x.get(n, 0) for x in steps] for n in axes}
    kept = dict(axes)
    order = sorted(axes, key=lambda n: (n != lane, sum(map(abs, columns[n]))))
    for inner in order:
        while inner in kept and not kept[inner].batched:
            size, kind, _ = kept[inner]
            whole = [stride * size for stride in columns[inner]]
            joining = (n for n in kept if n != inner and kept[n].kind == kind)
            outer = next((n for n in joining if columns[n] == whole), None)
            if outer is None:
                break
            taken = kept.pop(outer)
            kept[inner] = Axis(size * taken.size, kind, taken.batched)
            lane = inner if outer == lane else lane
    order = sorted(kept, key=lambda n: (n == lane, -sum(map(abs, columns[n]))))
    accesses = tuple(Access(tuple(x.get(n, 0) for n in order), x.get(INDEX, 0)) for x in steps)
    return tuple(kept[n] for n in order), accesses, None if lane is None else order.index(lane)


def _fold(kernel: Kernel, machine: Machine) -> int | None:
    """An axis that can fill the rest of a vector, with all of its elements still close together."""
    lane, parallel = kernel.lane, kernel.axes_of("parallel")
    if lane not in parallel or len(parallel) < 2 or kernel.turned_axis() is not None:
        return None
    (size, _, is_batched), fold = kernel.axes[lane], parallel[-2]
    if is_batched or 2 * size > cost.lane_count(kernel.terms, machine.vector_bytes):
        return None
    pairs = [(access.strides[fold], access.strides[lane]) for access in kernel.accesses]
    dense = [store.operand for store in kernel.stores if store.mode != "fault"]
    dense += [term.operand for term in kernel.terms if term.op == "load" and term.args]
    close = [term.operand for term in kernel.terms if term.op in ("load", "total", "factor")]
    if any(term.op == "gather" for term in kernel.terms) or kernel.axes_of("serial"):
        return None
    is_close = all(0 <= pairs[x][0] <= 2 * size and 0 <= pairs[x][1] <= 1 for x in close)
    is_plain = all(store.mode != "scatter" for store in kernel.stores)
    return fold if is_plain and is_close and all(pairs[x] == (size, 1) for x in dense) else None


def _can_tile(kernel: Kernel) -> bool:
    """Whether just one factor runs along the lanes and all the depth, and the other has rows."""
    assert kernel.lane is not None
    axis = kernel.axes[kernel.lane]
    if axis.kind != "parallel" or not kernel.axes_of("reduced"):
        return False
    factors = [kernel.terms[arg] for arg in kernel.terms[kernel.reductions[0]].args]
    if any(term.op != "load" or term.args for term in factors):
        return False
    left, right = (kernel.accesses[operand].strides for operand in kernel.factors())
    has_rows = any(left[n] and not right[n] for n in kernel.axes_of("parallel"))
    is_deep = all(right[n] for n in kernel.axes_of("reduced"))
    return has_rows and is_deep and not left[kernel.lane] and right[kernel.lane] != 0


def whole_place(place: Place, examples: int) -> tuple[Operand, Shape, tuple[int, ...]]:
    """A place as an array with a leading batch axis: its start, its shape and its strides."""
    buffer, skipped = place.buffer, len(place.leading)
    assert buffer.strides is not None
    shape = buffer.shape[skipped:]
    _, operand = _locate(place.element((along(BATCH_AXIS), *[ZERO] * len(shape))), {})
    strides = (buffer.strides[0], *buffer.strides[1 + skipped :])
    return operand, (1 if buffer.batch is None else examples, *shape), strides
