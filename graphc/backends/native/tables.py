"""From a plan to an image: where each buffer lies, and the words that the driver reads."""

from __future__ import annotations

import math
import sys
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from graphc.backends.native import records
from graphc.backends.native.code import Code
from graphc.backends.native.image import Arena, Image
from graphc.backends.native.records import State
from graphc.backends.native.steps import MOST_OPERANDS, MOST_REGISTERS, Kind
from graphc.backends.native.steps import Step as Head
from graphc.errors import BackendError
from graphc.ir import Batch, Constant, Type, Variable
from graphc.ops.primitives import BatchSizeOp
from graphc.schedule import cost
from graphc.schedule.memory import aligned
from graphc.schedule.plan import (
    Buffer,
    Commit,
    HostCall,
    Launch,
    Loop,
    Operand,
    Plan,
    Register,
    Step,
    Sweep,
    walk,
)
from graphc.schedule.uses import used_by


class Layout:
    """Where everything that a plan uses lies during a run.

    The arena holds the State with the batches' sizes, the bases, the shared buffers, each thread's
    private ones, and each thread's scratch.
    """

    def __init__(self, plan: Plan, threads: int, scratch_bytes: int) -> None:
        self.plan = plan
        self.steps = list(walk(plan.steps))
        leaves = dict.fromkeys(x.node for x in plan.buffers)
        self.variables = [x for x in leaves if isinstance(x, Variable)]
        self.constants = [x for x in leaves if isinstance(x, Constant)]
        self.saved = list(dict.fromkeys(plan.saved.values()))
        based = [*plan.inputs, *self.variables, *plan.outputs, *self.saved, *self.constants]
        self._numbers: dict[object, int] = {item: number for number, item in enumerate(based)}
        self._numbers |= {x: self._numbers[first] for x, first in plan.saved.items()}
        self.first_function = records.FIRST_ARRAY_BASE + len(based)

        batches = [x.batch for x in (*plan.inputs, *plan.outputs, *self.saved)] + [
            _sized(x) for x in plan.buffers
        ]
        batches += [step.batch for step in self.steps if isinstance(step, Sweep) and not step.rows]
        self.batches = [batch for batch in dict.fromkeys(batches) if batch is not None]
        counters = [step.counter + 3 for step in self.steps if isinstance(step, Loop)]
        self.registers = max(counters, default=int(Register.LOOPS))
        if self.registers > MOST_REGISTERS:
            raise BackendError(f"Scans are nested over {MOST_REGISTERS // 3} deep, the limit")

        kernels = {step.kernel for step in self.steps if isinstance(step, Launch)}
        bases = 8 * (State.SIZES + len(self.batches))
        shared = aligned(bases + 8 * (self.first_function + len(kernels)))
        self.private_start = shared + plan.shared_bytes
        is_shared = any(isinstance(step, Sweep) and step.share for step in self.steps)
        self.private_parts = threads if is_shared else 1
        scratch = self.private_start + self.private_parts * plan.private_bytes
        self.arena = Arena(bases, shared, scratch, scratch_bytes, scratch + threads * scratch_bytes)

    def number(self, buffer: Buffer) -> int:
        """The position of a buffer that is not in the arena, among the image's arrays."""
        return self._numbers[buffer.node if buffer.role in ("variable", "constant") else buffer]

    def size_place(self, batch: Batch) -> int:
        """Where in the arena a batch's length is."""
        return 8 * (State.SIZES + self.batches.index(batch))

    def operand(self, operand: Operand) -> tuple[int, int, list[tuple[int, int]]]:
        """An operand's base, its offset and its moves, in bytes."""
        buffer, offset, moves = operand
        if buffer is None:
            return records.NO_BASE, offset, list(moves)
        size = buffer.dtype.itemsize
        offset, steps = offset * size, [(register, stride * size) for register, stride in moves]
        if buffer.role in ("input", "variable", "output", "saved", "constant"):
            return records.FIRST_ARRAY_BASE + self.number(buffer), offset, steps
        if buffer.role == "private":
            offset += self.private_start + buffer.offset
            steps.append((Register.THREAD, self.plan.private_bytes))
        elif buffer.role == "shared":
            offset += self.arena.buffers + buffer.offset
        elif (batch := _sized(buffer)) is not None:
            offset += self.size_place(batch)
        return records.ARENA_BASE, offset, steps


def _sized(buffer: Buffer) -> Batch | None:
    """The batch whose length a buffer holds, if it does."""
    op = None if buffer.node is None else buffer.node.op
    return op.batch if isinstance(op, BatchSizeOp) else None


def _after_commit(steps: Sequence[Step]) -> Sequence[Step]:
    return steps[next(n for n, step in enumerate(steps) if isinstance(step, Commit)) :]


def _written_variables(plan: Plan) -> list[Buffer]:
    launches = (step for step in walk(_after_commit(plan.steps)) if isinstance(step, Launch))
    buffers = (x.operands[store.operand].buffer for x in launches for store in x.kernel.stores)
    return [buffer for buffer in buffers if buffer is not None and buffer.role == "variable"]


def _as_operand(number: bytes) -> Operand:
    """An address whose bytes are the number's."""
    return Operand(None, int.from_bytes(number.ljust(8, b"\0"), sys.byteorder, signed=True))


def _step_table(layout: Layout, code: Code) -> NDArray[np.int64]:
    """The steps, as `records` describes them."""
    words: list[int] = []
    functions = {kernel: layout.first_function + n for n, kernel in enumerate(code.names)}
    numbers = {step: number for number, step in enumerate(layout.steps)}

    def place(buffer: Buffer | None) -> int:
        return 0 if buffer is None else layout.arena.buffers + buffer.offset

    def add(step: Step) -> None:
        start = len(words)
        if isinstance(step, Launch):
            kernel = step.kernel
            operands = [*step.operands, *map(_as_operand, step.numbers)]
            assert len(operands) <= MOST_OPERANDS
            words.extend([Kind.LAUNCH, 0, numbers[step], functions[kernel]])
            is_batched = any(axis.batched for axis in kernel.axes)
            cycles = (cost.fixed_cycles(kernel), step.cycles) if is_batched else (step.cycles, 0)
            words.extend(map(math.ceil, cycles))
            grain = int(cost.FORK) if kernel.is_divisible else 0
            fewest, most = step.lengths
            begins = -1 if step.begins is None else step.begins
            words.extend([step.once, begins, fewest, most or sys.maxsize])
            words.extend([grain, int(cost.least_part(kernel) or 0)])
            words.extend([place(step.parts), len(operands)])
            for base, offset, moves in map(layout.operand, operands):
                words.extend([base, offset, len(moves), *(word for move in moves for word in move)])
        elif isinstance(step, Loop):
            words.extend([Kind.LOOP, 0, 0, step.length, step.reverse, step.counter])
        elif isinstance(step, Sweep):
            size = 0 if step.rows else layout.size_place(step.batch)
            words.extend([Kind.SWEEP, 0, 0, size, step.rows or 0, place(step.parts)])
            words.extend([step.tile, step.share or 0, step.least, step.least_part or 0])
            words.append(math.ceil(step.cycles))
        else:
            kind = Kind.HOST_CALL if isinstance(step, HostCall) else Kind.COMMIT
            words.extend([kind, 0, numbers[step]])
        for inner in step.steps if isinstance(step, Loop | Sweep) else ():
            add(inner)
        words[start + Head.WORDS] = len(words) - start

    for step in layout.plan.steps:
        add(step)
    return np.array(words, np.int64)


def image(layout: Layout, code: Code) -> Image:
    """The plan with its code."""
    plan = layout.plan
    late = [x for step in walk(_after_commit(plan.steps)) for x in used_by(step)]
    return Image(
        objects=code.objects(),
        functions=list(code.names.values()),
        constants=[node.value for node in layout.constants],
        steps=_step_table(layout, code),
        inputs=_types(plan.inputs),
        variables=layout.variables,
        outputs=_types(plan.outputs),
        saved=_types(layout.saved),
        batches=layout.batches,
        checks=plan.checks,
        late_inputs=sorted({layout.number(x) for x in late if x.role == "input"}),
        written=sorted(set(map(layout.number, _written_variables(plan)))),
        cycles=cost.total_cycles(plan.steps),
        registers=layout.registers,
        arena=layout.arena,
    )


def _types(buffers: Sequence[Buffer]) -> list[Type]:
    return [Type(x.shape, x.dtype, x.batch) for x in buffers]
