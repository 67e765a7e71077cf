"""Copies a product's weights into the layout that it wants once, instead of at every tile."""

from __future__ import annotations

import math
from collections.abc import Sequence

from graphc.schedule import cost
from graphc.schedule.affine import row_major
from graphc.schedule.kernel import Access, Axis, Kernel, Store, Term
from graphc.schedule.memory import aligned
from graphc.schedule.plan import Buffer, Launch, Loop, Machine, Operand, Step, Sweep, repeated, walk
from graphc.schedule.uses import read_by, written_by

# With so many, the kernel had better make its own copy, which stays in its thread's cache.
_ROWS_THAT_HIDE_A_COPY = 512
# Vectors that straddle two cache lines take two loads, so a loop of this length pays for a copy.
_TURNS_WORTH_ALIGNING = 16


class Hoisting:
    """The copies that go in front of one step, which is a Sweep or a Loop."""

    def __init__(self, step: Step, machine: Machine) -> None:
        self.machine = machine
        self.launches: list[Launch] = []
        self._written = {buffer for inner in walk([step]) for buffer in written_by(inner)}
        steps = repeated(step.steps if isinstance(step, Sweep) else [step])
        self._reread = {x for own, n in steps if n >= _TURNS_WORTH_ALIGNING for x in read_by(own)}
        is_flat = isinstance(step, Sweep) and not any(isinstance(x, Loop) for x in step.steps)
        self._sweep = step if isinstance(step, Sweep) and is_flat else None
        self._copies: dict[tuple[object, ...], Buffer] = {}

    def is_possible(self, kernel: Kernel, operands: Sequence[Operand]) -> bool:
        """Whether the factor that runs along the lanes wants a copy, and is always the same."""
        if not kernel.is_product or kernel.lane is None:
            return False
        right = kernel.factors()[1]
        buffer, _, moves = operands[right]
        if buffer is None or moves or not self._wants_copy(kernel, operands[right]):
            return False
        if self._rows(kernel) >= _ROWS_THAT_HIDE_A_COPY:
            return False
        is_small = buffer.example_bytes <= self.machine.l2_bytes // 2
        return is_small and buffer.batch is None and buffer not in self._written

    def _wants_copy(self, kernel: Kernel, factor: Operand) -> bool:
        assert kernel.lane is not None and factor.buffer is not None
        strides = list(kernel.accesses[kernel.factors()[1]].strides)
        if strides.pop(kernel.lane) != 1:
            return True
        lanes = self.machine.vector_bytes // factor.buffer.dtype.itemsize
        return factor.buffer in self._reread and any(n % lanes for n in (factor.offset, *strides))

    def _rows(self, kernel: Kernel) -> int:
        """Those of a full tile; none in a loop, where even one tile would copy at every step."""
        left = kernel.accesses[kernel.factors()[0]].strides
        rows = math.prod(kernel.axes[n].size for n in kernel.axes_of("parallel") if left[n])
        return 0 if self._sweep is None else rows * self._sweep.tile

    def rewritten(self, kernel: Kernel) -> Kernel:
        """The kernel as it reads the copy."""
        right = kernel.factors()[1]
        accesses = list(kernel.accesses)
        axes, shape = _copied_axes(kernel)
        dense = dict(zip(axes, row_major(shape)))
        accesses[right] = Access(tuple(dense.get(n, 0) for n in range(len(kernel.axes))))
        return kernel._replace(accesses=tuple(accesses))

    def apply(self, launch: Launch) -> None:
        """Makes the copy, and has `launch` read it."""
        kernel = launch.kernel
        right = kernel.factors()[1]
        axes, shape = _copied_axes(kernel)
        sizes = tuple(Axis(kernel.axes[n].size, "parallel") for n in axes)
        reading = Access(tuple(kernel.accesses[right].strides[n] for n in axes))
        source, dtype = launch.operands[right], kernel.terms[kernel.reductions[0]].dtype
        key = (source, sizes, reading)
        if key not in self._copies:
            strides = tuple(row_major(shape))
            target = self._copies[key] = Buffer(shape, dtype, strides=(0, *strides))
            terms, stores = (Term("load", dtype, operand=0),), (Store("set", 1, 0),)
            copy = Kernel(sizes, (reading, Access(strides)), terms, stores, len(axes) - 1)
            cycles = cost.cycles(copy, 1, self.machine)
            copy = copy._replace(is_divisible=cycles > 2 * cost.FORK)
            self.launches.append(Launch(copy, [source, Operand(target)], launch.nodes[:1], cycles))
        launch.kernel = self.rewritten(kernel)
        launch.operands[right] = Operand(self._copies[key])


def _copied_axes(kernel: Kernel) -> tuple[list[int], tuple[int, ...]]:
    """The axes of the copy, with the lanes' last, and its shape, with rows of whole cache lines."""
    assert kernel.lane is not None
    strides = kernel.accesses[kernel.factors()[1]].strides
    axes = [n for n, stride in enumerate(strides) if stride and n != kernel.lane]
    size = kernel.terms[kernel.reductions[0]].dtype.itemsize
    row = aligned(kernel.axes[kernel.lane].size * size) // size
    return [*axes, kernel.lane], (*(kernel.axes[n].size for n in axes), row)
