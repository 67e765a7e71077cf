"""Where everything that a plan uses lies, for given lengths of its batches."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from graphc.backends.cupy.blas import Gemm
from graphc.backends.cupy.dividing import Piece
from graphc.backends.cupy.kernels import Routine
from graphc.backends.cupy.kernels.nest import ceil_divide
from graphc.backends.cupy.loops import walk_of
from graphc.backends.cupy.passes import NARROW, Pass, passes, usual
from graphc.ir import Batch, Constant, Node, Variable
from graphc.ops.primitives import BatchSizeOp
from graphc.schedule.kernel import Kernel
from graphc.schedule.memory import pack
from graphc.schedule.plan import Buffer, Launch, Loop, Operand, Plan, Step, Sweep, walk
from graphc.schedule.uses import lifetimes

TILE_BYTES = 4 << 30
"""The most that the temporaries of one tile take."""

ALIGNMENT = 256

# The bases that addresses count from. The inputs, Variables and outputs follow, in that order.
NO_BASE, STATE, CONSTANTS, ARENA, FIRST_ARRAY = range(5)
# The words of the state: the record of a fault, and then the length of each batch.
FIRST_SIZE = 2


class Address(NamedTuple):
    """A number of bytes from one of the bases."""

    base: int
    offset: int


def aligned(nbytes: int) -> int:
    return nbytes + -nbytes % ALIGNMENT


class Catalogue:
    """What a plan reads and writes, and its tiles: all that the lengths do not change."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.spans = lifetimes(plan.steps)
        leaves = dict.fromkeys(x.node for x in plan.buffers if x.role in ("variable", "constant"))
        self.variables = [leaf for leaf in leaves if isinstance(leaf, Variable)]
        stored = {buffer.node for buffer in _stored(plan.steps)}
        self.written = [variable for variable in self.variables if variable in stored]

        self.checking = {
            step
            for step in walk(plan.steps)
            if any(x.mode == "fault" for own, _ in launches([step]) for x in own.kernel.stores)
        }

        sweeps = [step for step in walk(plan.steps) if isinstance(step, Sweep)]
        batches = [x.batch or _sized(x) for x in (*plan.inputs, *plan.outputs, *plan.buffers)]
        self.batches = [x for x in dict.fromkeys([*batches, *(x.batch for x in sweeps)]) if x]
        self.tiles = {batch: self._tile(batch) for batch in self.batches}
        for sweep in sweeps:
            sweep.tile = self.tiles[sweep.batch]

        self.constants: dict[Constant, int] = {}
        self.constant_bytes = 0
        for leaf in leaves:
            if isinstance(leaf, Constant):
                self.constants[leaf] = self.constant_bytes
                self.constant_bytes += aligned(leaf.value.nbytes)
        arrays: list[Buffer | Node | None] = [*plan.inputs, *self.variables, *plan.outputs]
        self._bases = {array: base for base, array in enumerate(arrays, FIRST_ARRAY)}

    def _tile(self, batch: Batch) -> int:
        """As many examples as memory allows, but few enough for 32-bit offsets."""
        own = {x: span for x, span in self.spans.items() if _is_tiled(x) and x.batch == batch}
        _, live = pack(own, lambda buffer: buffer.example_bytes)
        kernels = [x.kernel for x, inside in launches(self.plan.steps) if inside == batch]
        furthest = max(map(_growth, kernels), default=1)
        return max(1, min(TILE_BYTES // max(live, 1), NARROW // 2 // max(furthest, 1)))

    def address(self, buffer: Buffer) -> Address | None:
        """Where a buffer starts, unless it is a temporary."""
        if buffer.role in ("input", "output", "variable"):
            return Address(self._bases[buffer.node if buffer.role == "variable" else buffer], 0)
        if isinstance(buffer.node, Constant):
            return Address(CONSTANTS, self.constants[buffer.node])
        if batch := _sized(buffer):
            return Address(STATE, 8 * (FIRST_SIZE + self.batches.index(batch)))
        return Address(STATE, 0) if buffer.role == "fault" else None


class Layout:
    """The passes of each step, and the arena: the temporaries, and then the scratch memory."""

    def __init__(self, catalogue: Catalogue, sizes: Mapping[Batch, int]) -> None:
        self.sizes = sizes
        self.tiles = {x: _evenly(sizes[x], most) for x, most in catalogue.tiles.items()}
        self.passes: dict[Step, list[Pass]] = {}
        self._spans, self._most = dict(catalogue.spans), catalogue.tiles
        self._add_passes(catalogue.plan.steps, None)

        def nbytes(buffer: Buffer) -> int:
            examples = self.tiles if _is_tiled(buffer) else sizes
            return aligned(buffer.example_bytes * (examples[buffer.batch] if buffer.batch else 1))

        fixed = {x: catalogue.address(x) for x in catalogue.plan.buffers}
        self._starts = {x: address for x, address in fixed.items() if address is not None}
        own = {x: span for x, span in self._spans.items() if x not in self._starts}
        offsets, self.arena_bytes = pack(own, nbytes)
        start = self.arena_bytes
        for step, batch in launches(catalogue.plan.steps):
            end = start
            buffers = (x.buffer for own in self.passes.get(step, ()) for x in own.operands)
            for buffer in dict.fromkeys(x for x in buffers if x and x not in fixed):
                offsets[buffer] = end
                examples = self.tiles[batch] if batch and buffer.batch else 1
                end += aligned(buffer.example_bytes * examples)
            self.arena_bytes = max(self.arena_bytes, end)
        self._starts |= {buffer: Address(ARENA, offset) for buffer, offset in offsets.items()}

    def _add_passes(self, steps: Sequence[Step], batch: Batch | None) -> None:
        length = min(self.tiles[batch], self.sizes[batch]) if batch else 1
        tile = self._most[batch] if batch else 1
        for step in steps:
            if isinstance(step, Launch):
                self.passes[step] = passes(Piece(step.kernel, step.operands), length, tile)
            elif isinstance(step, Loop) and (whole := walk_of(step, usual(length), tile)):
                self.passes[step] = [whole]
                # Its blocks are at different steps, so none of its buffers may share memory.
                own = {x.buffer: self._spans[x.buffer] for x in whole.operands if x.buffer}
                moment = max(first for first, _ in own.values())
                self._spans |= {x: (first, max(last, moment)) for x, (first, last) in own.items()}
            elif isinstance(step, Loop | Sweep):
                self._add_passes(step.steps, step.batch if isinstance(step, Sweep) else batch)

    def routines(self) -> list[Routine]:
        """The generated code of every pass."""
        routines = (own.routine for step in self.passes.values() for own in step)
        return [routine for routine in routines if not isinstance(routine, Gemm)]

    def address(self, operand: Operand, registers: Mapping[int, int]) -> Address:
        """Where an operand lies while the registers have these values."""
        buffer, offset, moves = operand
        for register, stride in moves:
            offset += registers[register] * stride
        if buffer is None:
            return Address(NO_BASE, offset)
        base, start = self._starts[buffer]
        return Address(base, start + offset * buffer.dtype.itemsize)


def launches(
    steps: Sequence[Step], batch: Batch | None = None
) -> Iterator[tuple[Launch, Batch | None]]:
    """Each kernel, with the batch of the sweep that it is in."""
    for step in steps:
        if isinstance(step, Launch):
            yield step, batch
        elif isinstance(step, Loop | Sweep):
            yield from launches(step.steps, step.batch if isinstance(step, Sweep) else batch)


def _growth(kernel: Kernel) -> int:
    """How much further a kernel's positions and offsets reach with each example."""
    for number, axis in enumerate(kernel.axes):
        if axis.batched:
            group = math.prod(kernel.axes[other].size for other in kernel.axes_of(axis.kind))
            return max(group, *(axis.size * abs(x.strides[number]) for x in kernel.accesses))
    return 0


def _evenly(size: int, most: int) -> int:
    """The length of the tiles, when they are as few and as equal as can be."""
    return ceil_divide(size, ceil_divide(size, most)) if size else 1


def _stored(steps: Sequence[Step]) -> Iterator[Buffer]:
    for launch, _ in launches(steps):
        buffers = (launch.operands[store.operand].buffer for store in launch.kernel.stores)
        yield from filter(None, buffers)


def _is_tiled(buffer: Buffer) -> bool:
    return buffer.role == "private" and buffer.batch is not None


def _sized(buffer: Buffer) -> Batch | None:
    """The batch whose length a buffer holds, if it does."""
    op = None if buffer.node is None else buffer.node.op
    return op.batch if isinstance(op, BatchSizeOp) else None
