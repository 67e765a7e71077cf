"""A plan as the words that the driver and the shortcut read."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from graphc.backends.native import entry, records
from graphc.backends.native.code import Code
from graphc.backends.native.records import Array, Entry, Kind, State
from graphc.errors import BackendError
from graphc.ir import Batch, Constant, Variable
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


def address(array: NDArray[np.generic]) -> int:
    """Where an array's data starts."""
    return int(array.__array_interface__["data"][0])


class Layout:
    """Where everything that a plan uses lies during a run.

    The arena holds the State with the batches' sizes, the bases, the shared buffers, and each
    thread's private ones. The other arrays are inputs, Variables, outputs and saved, in that order.
    """

    def __init__(self, plan: Plan, threads: int) -> None:
        self.plan = plan
        self.steps = list(walk(plan.steps))
        variables = {x.node: x for x in plan.buffers if x.role == "variable"}
        self.variables = [x for x in variables if isinstance(x, Variable)]
        self.saved = [x for x in plan.buffers if x.role == "saved"]
        self.arrays = [*plan.inputs, *variables.values(), *plan.outputs, *self.saved]
        self._numbers = {buffer: number for number, buffer in enumerate(self.arrays)}
        for buffer in plan.buffers:
            if buffer.role == "variable":
                self._numbers[buffer] = self._numbers[variables[buffer.node]]

        batches = [x.batch for x in self.arrays] + [_sized(x) for x in plan.buffers]
        batches += [step.batch for step in self.steps if isinstance(step, Sweep)]
        self.batches = [batch for batch in dict.fromkeys(batches) if batch is not None]
        counters = [step.counter + 3 for step in self.steps if isinstance(step, Loop)]
        self.registers = max(counters, default=int(Register.LOOPS))
        if self.registers > records.MOST_REGISTERS:
            raise BackendError(
                f"Scans are nested over {records.MOST_REGISTERS // 3} deep, the limit"
            )

        self.bases_start = 8 * (State.SIZES + len(self.batches))
        bases_end = self.bases_start + 8 * (records.FIRST_ARRAY_BASE + len(self.arrays))
        self.shared_start = aligned(bases_end)
        self.private_start = self.shared_start + plan.shared_bytes
        is_shared = any(isinstance(step, Sweep) and step.share for step in self.steps)
        self.private_parts = threads if is_shared else 1
        self.arena_bytes = self.private_start + self.private_parts * plan.private_bytes

        late = [x for step in walk(_after_commit(plan.steps)) for x in used_by(step)]
        self.late_inputs = sorted({self._numbers[x] for x in late if x.role == "input"})
        self.written = sorted({self._numbers[x] for x in _written_variables(plan)})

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
        if buffer in self._numbers:
            return records.FIRST_ARRAY_BASE + self._numbers[buffer], offset, steps
        if isinstance(buffer.node, Constant):
            return records.NO_BASE, offset + address(buffer.node.value), steps
        if buffer.role == "private":
            offset += self.private_start + buffer.offset
            steps.append((Register.THREAD, self.plan.private_bytes))
        elif buffer.role == "shared":
            offset += self.shared_start + buffer.offset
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


def step_table(layout: Layout, code: Code) -> NDArray[np.int64]:
    """The steps, as `records` describes them."""
    words: list[int] = []
    numbers = {step: number for number, step in enumerate(layout.steps)}

    def place(buffer: Buffer | None) -> int:
        return 0 if buffer is None else layout.shared_start + buffer.offset

    def add(step: Step) -> None:
        start = len(words)
        if isinstance(step, Launch):
            kernel = step.kernel
            assert len(step.operands) <= records.MOST_OPERANDS
            words.extend([Kind.LAUNCH, 0, numbers[step], code.address(kernel)])
            words.extend([math.ceil(step.cycles), any(axis.batched for axis in kernel.axes)])
            grain = int(cost.FORK) if kernel.is_divisible else 0
            words.extend([step.once, grain, place(step.parts), len(step.operands)])
            for base, offset, moves in map(layout.operand, step.operands):
                words.extend([base, offset, len(moves), *(word for move in moves for word in move)])
        elif isinstance(step, Loop):
            words.extend([Kind.LOOP, 0, 0, step.length, step.reverse, step.counter])
        elif isinstance(step, Sweep):
            words.extend([Kind.SWEEP, 0, 0, layout.size_place(step.batch), place(step.parts)])
            words.extend([step.tile, step.share or 0, math.ceil(step.cycles)])
        else:
            kind = Kind.HOST_CALL if isinstance(step, HostCall) else Kind.COMMIT
            words.extend([kind, 0, numbers[step]])
        for inner in step.steps if isinstance(step, Loop | Sweep) else ():
            add(inner)
        words[start + records.Step.WORDS] = len(words) - start

    for step in layout.plan.steps:
        add(step)
    return np.array(words, np.int64)


def entry_table(
    layout: Layout, steps: NDArray[np.int64], state: int, cycles: dict[Batch | None, float]
) -> list[NDArray[np.int64]]:
    """The Entry, and the other tables that it points to."""
    tables: list[NDArray[np.int64]] = []

    def table(words: Sequence[float]) -> int:
        tables.append(np.array([*words, 0], np.int64))
        return address(tables[-1])

    arrays = []
    for buffer in layout.arrays:
        shape = buffer.shape if buffer.batch is None else (0, *buffer.shape)
        fields = {
            Array.TYPE: id(buffer.dtype.type),
            Array.DTYPE: id(buffer.dtype),
            Array.RANK: len(shape),
            Array.SHAPE: table(shape),
            Array.BATCH: -1 if buffer.batch is None else layout.batches.index(buffer.batch),
            Array.BYTES: buffer.example_bytes,
            Array.FLAGS: entry.WRITABLE if buffer.role == "variable" else entry.READABLE,
            Array.CELL: id(buffer.node.cell) if isinstance(buffer.node, Variable) else 0,
        }
        arrays += [fields.get(field, 0) for field in Array if field < Array.WORDS]
    pairs = [(late, written) for late in layout.late_inputs for written in layout.written]
    variables_end = len(layout.plan.inputs) + len(layout.variables)
    head = {
        Entry.STATE: state,
        Entry.STEPS: address(steps),
        Entry.END: address(steps) + steps.nbytes,
        Entry.CYCLES: cycles[None],
        Entry.BATCHES: len(layout.batches),
        Entry.BATCH_CYCLES: table([cycles.get(batch, 0) for batch in layout.batches]),
        Entry.ARRAYS: table(arrays),
        Entry.INPUTS: len(layout.plan.inputs),
        Entry.VARIABLES: variables_end,
        Entry.OUTPUTS: variables_end + len(layout.plan.outputs),
        Entry.SAVED: len(layout.arrays),
        Entry.ALIASES: table([number for pair in pairs for number in pair]),
        Entry.ALIAS_PAIRS: len(pairs),
    }
    table([head[field] for field in Entry])
    return tables[::-1]
