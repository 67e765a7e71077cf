"""A rough model of a kernel's time, in cycles. It only has to rank the choices."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

from graphc.ir import Batch
from graphc.schedule.kernel import Kernel, Term
from graphc.schedule.plan import HostCall, Launch, Machine, Step, Sweep, repeated

# Cycles for one vector. Any other operation takes `_SIMPLE`.
_SIMPLE = 0.5
_CYCLES = {
    **dict.fromkeys(["literal", "number", "factor"], 0.0),
    **dict.fromkeys(["divide", "sqrt"], 5.0),
    **dict.fromkeys(["exp", "expm1", "log", "log1p", "sigmoid", "tanh", "erf"], 12.0),
    **dict.fromkeys(["sin", "cos", "softplus", "logaddexp"], 20.0),
    **dict.fromkeys(["power", "floor_divide", "mod", "sinh", "cosh", "tan", "erfc"], 60.0),
    **dict.fromkeys(["arcsin", "arccos", "arctan", "arctan2", "loggamma", "polygamma"], 100.0),
}
_ACROSS_LANES = 3.0  # For each result of a reduction along the lanes.
_TRANSPOSED = 0.3  # For each element that is turned round in registers.
_USUAL_PARTS = 4  # The partial results that a total reads.
_FORKS_PER_REREAD = 5  # For a part of a product to fetch a factor that an earlier part had.

CLOSE_STRIDE = 4
"""Up to this stride, loading the whole stretch and picking lanes is quicker than a gather."""
SCATTERED = 2.5
"""Each lane of an access that is not to consecutive elements."""
LAUNCH = 50.0
"""Calling a kernel."""
FORK = 5000.0
"""Handing work to other threads, waiting for them, and fetching what they have written."""
PART_PER_OVERHEAD = 8
"""A part of a thread's stretch takes at least so many times what cutting it off costs."""
HOST_CALL = 200_000.0
FROM_L2, FROM_L3 = 32.0, 12.0
"""The bytes that a core moves in a cycle, from the second cache and from beyond it."""
UNHIDDEN = 0.2
"""The share of that time which arithmetic does not hide."""


def lane_count(terms: Iterable[Term], vector_bytes: int) -> int:
    """The lanes of a kernel's vectors: its narrowest float fills a register."""
    dtypes = {term.dtype for term in terms}
    sizes = [d.itemsize for d in dtypes if d.kind == "f"] or [max(d.itemsize for d in dtypes)]
    return vector_bytes // max(min(sizes), 4)


def of_function(name: str) -> float:
    """The cycles that a scalar function takes on one vector."""
    return _CYCLES.get(name, _SIMPLE)


def is_long(term: Term) -> bool:
    """Whether a term is a function of many instructions."""
    return of_function(term.op) >= of_function("exp")


def arithmetic(terms: Iterable[Term]) -> float:
    """The cycles that the terms take on one vector."""
    return sum(of_function(term.op) for term in terms)


def cycles(kernel: Kernel, examples: int, machine: Machine) -> float:
    """The time of one launch on a tile of `examples`."""
    sizes = [axis.size * (examples if axis.batched else 1) for axis in kernel.axes]
    parallel = kernel.axes_of("parallel")
    results = [size if number in parallel else 1 for number, size in enumerate(sizes)]
    lanes = lane_count(kernel.terms, machine.vector_bytes)
    lane = kernel.lane
    if kernel.turned_axis() is not None:
        return math.prod(sizes) * _TRANSPOSED
    if kernel.is_product:
        assert lane is not None
        total = _vectors(sizes, lane, lanes) * _SIMPLE + _packing(kernel, sizes, lane)
    else:
        if kernel.fold is not None and lane is not None:
            sizes[kernel.fold] = -(-sizes[kernel.fold] // (lanes // sizes[lane]))
            results[kernel.fold] = sizes[kernel.fold]
        total = _vectors(sizes, lane, lanes) * _pass(kernel, False, lane, lanes)
    if not kernel.reductions:
        return total
    if lane is not None and lane not in parallel:
        total += math.prod(results) * len(kernel.reductions) * _ACROSS_LANES
        lane = parallel[-1] if parallel else None
    return total + _vectors(results, lane, lanes) * _pass(kernel, True, lane, lanes)


def fixed_cycles(kernel: Kernel) -> float:
    """What a batched kernel takes however few the examples: one pass over what they all share."""
    batched = [number for number, axis in enumerate(kernel.axes) if axis.batched]
    if not batched:
        return 0.0
    moved = [(term.operand, term.dtype) for term in kernel.terms if term.op == "load"]
    moved += [(x.operand, kernel.terms[x.value].dtype) for x in kernel.stores if x.outer]
    nbytes = 0
    for operand, dtype in moved:
        strides = kernel.accesses[operand].strides
        if not any(strides[number] for number in batched):
            nbytes += dtype.itemsize * math.prod(x.size for x, n in zip(kernel.axes, strides) if n)
    return nbytes / FROM_L2


def least_part(kernel: Kernel) -> float | None:
    """The fewest cycles that are worth a part of their own, which another thread may take."""
    if not kernel.is_product:
        return PART_PER_OVERHEAD * FORK
    left = kernel.accesses[kernel.factors()[0]].strides
    if all(left[n] != 1 for n in kernel.axes_of("reduced")):
        return None  # Each part would copy a factor that lies across the depth.
    return PART_PER_OVERHEAD * _FORKS_PER_REREAD * FORK


def total_cycles(steps: Sequence[Step]) -> dict[Batch | None, float]:
    """An estimate for each example of each batch, and under None for all the rest."""
    totals: dict[Batch | None, float] = {None: 0.0}
    for step, turns in repeated(steps):
        if isinstance(step, Sweep):
            batch, count = (None, step.rows) if step.rows else (step.batch, 1)
            totals[batch] = totals.get(batch, 0.0) + turns * count * step.cycles
            totals[None] += turns * total_cycles(step.steps)[None]
        elif isinstance(step, Launch):
            totals[None] += turns * (LAUNCH + step.cycles)
        elif isinstance(step, HostCall):
            totals[None] += turns * HOST_CALL
    return totals


def _vectors(sizes: Sequence[int], lane: int | None, lanes: int) -> float:
    return math.prod(-(-size // lanes) if n == lane else size for n, size in enumerate(sizes))


def _pass(kernel: Kernel, is_outer: bool, lane: int | None, lanes: int) -> float:
    """One vector of the loop's body, or of its epilogue."""
    numbers = kernel.outer_terms() if is_outer else kernel.inner_terms()
    stores = [store for store in kernel.stores if store.outer == is_outer]
    total = 1 + arithmetic(kernel.terms[number] for number in numbers) + len(stores)
    if lane is None:
        return total

    def stride(operand: int) -> int:
        return kernel.accesses[operand].strides[lane] if operand >= 0 else 0

    varying: set[int] = set()
    for number in numbers:
        term = kernel.terms[number]
        follows = not varying.isdisjoint(term.args)
        if follows or stride(term.operand):
            varying.add(number)
        is_strided = term.op != "position" and stride(term.operand) not in (0, 1)
        if is_strided and 0 < stride(term.operand) <= CLOSE_STRIDE and not term.args:
            total += stride(term.operand)
        elif is_strided or (term.op == "gather" and follows):
            total += lanes * SCATTERED * (_USUAL_PARTS if term.op == "total" else 1)
    for store in stores:
        is_scattered = stride(store.operand) != 1 or store.index in varying
        total += lanes * SCATTERED * (is_scattered and store.mode != "fault")
    return total


def _packing(kernel: Kernel, sizes: Sequence[int], lane: int) -> float:
    """Bringing the operand that runs along the lanes into consecutive memory."""
    strides = kernel.accesses[kernel.factors()[1]].strides
    if strides[lane] == 1:
        return 0.0
    elements = math.prod(size for size, stride in zip(sizes, strides) if stride)
    can_turn = any(strides[axis] == 1 for axis in kernel.axes_of("reduced"))
    return elements * (_TRANSPOSED if can_turn else SCATTERED)
