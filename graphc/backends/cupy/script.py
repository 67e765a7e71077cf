"""A plan as a flat sequence of commands: its sweeps and loops are unrolled on the host."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeAlias

from graphc.backends.cupy.blas import Gemm
from graphc.backends.cupy.kernels import Routine
from graphc.backends.cupy.kernels.product import Product
from graphc.backends.cupy.kernels.unfold import Unfold
from graphc.backends.cupy.kernels.walk import Walk
from graphc.backends.cupy.layout import NO_BASE, Address, Layout
from graphc.ir import DType, Node, Shape
from graphc.schedule.layout import whole_place
from graphc.schedule.plan import Commit, HostCall, Launch, Loop, Place, Register, Step, Sweep

LONG_WORK = 1 << 41
"""Work is counted in the multiply-adds of a product. This much takes about a tenth of a second."""
_TERM, _BARRIER = 4, 1 << 23


class Call(NamedTuple):
    """A pass on one tile of examples."""

    step: Step
    routine: Routine | Gemm
    addresses: list[Address]
    examples: int
    is_first: bool
    work: int


class View(NamedTuple):
    """An array within a buffer."""

    address: Address
    shape: Shape
    dtype: DType
    strides: tuple[int, ...]


class Evaluation(NamedTuple):
    """A node that CuPy evaluates, on one tile of examples."""

    step: Step
    node: Node
    inputs: list[View]
    outputs: list[View]


Command: TypeAlias = Call | Evaluation | Commit


def commands(steps: Sequence[Step], layout: Layout) -> Iterator[Command]:
    """The commands of a run, in order."""
    registers = {int(Register.PART): 0, int(Register.START): 0}

    def view(place: Place, examples: int) -> View:
        operand, shape, strides = whole_place(place, examples)
        dtype = place.buffer.dtype
        in_bytes = tuple(stride * dtype.itemsize for stride in strides)
        return View(layout.address(operand, registers), shape, dtype, in_bytes)

    def unroll(steps: Sequence[Step], examples: int, is_first: bool) -> Iterator[Command]:
        for step in steps:
            if isinstance(step, Launch):
                for routine, operands in layout.passes[step] if is_first or not step.once else ():
                    addresses = [layout.address(x, registers) for x in operands]
                    work = _work(routine, examples)
                    if work or not isinstance(routine, Gemm):
                        yield Call(step, routine, addresses, examples, is_first, work)
            elif isinstance(step, Loop) and step in layout.passes:
                ((routine, operands),) = layout.passes[step]
                addresses = [layout.address(x, registers) for x in operands]
                work = _work(routine, examples)
                turns = max(LONG_WORK // work, 1)
                for first in range(0, step.length, turns):
                    last = min(first + turns, step.length)
                    own = [*addresses, Address(NO_BASE, first), Address(NO_BASE, last)]
                    yield Call(step, routine, own, examples, is_first, work * (last - first))
            elif isinstance(step, HostCall):
                inputs, outputs = (
                    [view(x, examples) for x in y] for y in (step.inputs, step.outputs)
                )
                yield Evaluation(step, step.node, inputs, outputs)
            elif isinstance(step, Loop):
                for turn in range(step.length):
                    position = step.length - 1 - turn if step.reverse else turn
                    registers.update(enumerate((position, turn & 1, ~turn & 1), step.counter))
                    yield from unroll(step.steps, examples, is_first)
            elif isinstance(step, Sweep):
                size, tile = layout.sizes[step.batch], layout.tiles[step.batch]
                # An empty batch is one tile, to clear the totals.
                for start in range(0, max(size, 1), tile):
                    registers[Register.START] = start
                    yield from unroll(step.steps, min(size - start, tile), start == 0)
            elif isinstance(step, Commit):
                yield step

    return unroll(steps, 1, True)


def _work(routine: Routine | Gemm, examples: int) -> int:
    """A rough estimate; for a loop, of one turn."""
    if isinstance(routine, Walk):
        return sum(_BARRIER + _work(leg.routine, examples) for leg in routine.legs)
    if isinstance(routine, Gemm):
        return math.prod(routine.sizes(examples))
    if isinstance(routine, Unfold):
        return 0  # It is small beside the product that follows.
    kernel = routine.nest.kernel
    points = routine.nest.points(range(len(kernel.axes)), examples)
    return points if isinstance(routine, Product) else points * len(kernel.terms) * _TERM
