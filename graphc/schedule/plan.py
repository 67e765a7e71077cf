"""A plan: a tree of steps over buffers. It is all that a back end needs."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Literal, NamedTuple, TypeAlias

from graphc.ir import Batch, DType, Node, Shape
from graphc.schedule.affine import Affine, Coordinates
from graphc.schedule.kernel import Kernel

MOST_PARTS = 5
"""The parts that one thread's stretch of work may be cut into, for other threads to take over."""


class Machine(NamedTuple):
    """What the scheduler knows of a target."""

    vector_bytes: int
    threads: int
    l1_bytes: int
    l2_bytes: int
    is_dense: bool = False
    """Whether every buffer lies in plain row-major order, so that no stride depends on the tile."""


class Register(IntEnum):
    """What an address may depend on. In an `Affine`, register `r` is the axis `-2 - r`.

    Each level of loop has three, from `LOOPS` on: its position in the sequences, and which half of
    the carries it reads, and writes.
    """

    THREAD = 0
    PART = 1
    START = 2
    LOOPS = 3


def register(number: int) -> Affine:
    """The value of a register, as a coordinate."""
    return Affine(0, ((-2 - number, 1),))


Role: TypeAlias = Literal[
    "input", "output", "variable", "constant", "size", "fault", "shared", "private", "saved"
]
"""Where a buffer lives. "shared" and "private" are parts of the arena, the second being one
thread's, for one tile. A "saved" buffer holds a whole batch from one sweep to another."""


@dataclass(eq=False, slots=True)
class Buffer:
    """Memory for an array. `strides` are in elements, the batch's first."""

    shape: Shape
    dtype: DType
    batch: Batch | None = None
    role: Role = "shared"
    node: Node | None = None
    """The leaf behind an input, a variable, a constant or a size."""
    leading: int = 0
    """How many of the first axes count a loop's steps or the partial results."""
    is_row_major: bool = False
    """Whether some access relies on the example's axes being dense and in order."""
    is_sequence: bool = False
    """Whether a loop steps along the example's first axis."""
    strides: tuple[int, ...] | None = None
    tile: int = 1
    offset: int = 0
    """In bytes, within its part of the arena."""

    @property
    def example_bytes(self) -> int:
        """The size of one example, without padding."""
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def step_size(self) -> int:
        """The elements of one example at one step of a loop, or of one partial result."""
        return math.prod(self.shape[self.leading :])

    @property
    def step_bytes(self) -> int:
        """The same, in bytes."""
        return self.step_size * self.dtype.itemsize

    @property
    def is_tiled(self) -> bool:
        """Whether it holds one tile of examples."""
        return self.role == "private" and self.batch is not None

    @property
    def nbytes(self) -> int:
        """The size of one tile, with padding."""
        sizes = (self.tile, *self.shape)
        if 0 in sizes or self.strides is None:
            return self.example_bytes
        last = sum((size - 1) * stride for size, stride in zip(sizes, self.strides))
        return (last + 1) * self.dtype.itemsize


class Reference(NamedTuple):
    """An element of a buffer. Without a buffer, it is its one coordinate, as a number."""

    buffer: Buffer | None
    at: Coordinates


class Place(NamedTuple):
    """Where a node's value lies: in a buffer, at the `leading` coordinates."""

    buffer: Buffer
    leading: tuple[Affine, ...] = ()

    def element(self, at: Coordinates) -> Reference:
        """One element of the value."""
        return Reference(self.buffer, (at[0], *self.leading, *at[1:]))


class Operand(NamedTuple):
    """An address: `offset + sum(stride * register)` elements into a buffer."""

    buffer: Buffer | None
    offset: int = 0
    moves: tuple[tuple[int, int], ...] = ()

    @property
    def pitch(self) -> int:
        """The elements from one example to the next, in an array that has all of them; else 0."""
        return dict(self.moves).get(Register.START, 0)


class Lengths(NamedTuple):
    """The batches that a kernel of a sweep runs for, by their numbers of examples."""

    fewest: int = 0
    most: int | None = None

    def include(self, length: int) -> bool:
        """Whether it runs for a batch of this length."""
        return self.fewest <= length and (self.most is None or length <= self.most)


@dataclass(eq=False)
class Launch:
    """A kernel on its operands."""

    kernel: Kernel
    operands: list[Operand]
    nodes: list[Node]
    cycles: float
    """An estimate; for each example, if the kernel has a batched axis."""
    once: bool = False
    """Whether it runs only before the first tile of a part of the batch."""
    parts: Buffer | None = None
    """Takes the number of partial results, if the kernel shares its reduction."""
    begins: bool | None = None
    """Whether it begins its running total afresh; for None, in the first tile of a part."""
    lengths: Lengths = field(default_factory=Lengths)
    numbers: tuple[bytes, ...] = ()


@dataclass(eq=False)
class HostCall:
    """A node that NumPy or CuPy evaluates."""

    node: Node
    inputs: list[Place]
    outputs: list[Place]


@dataclass(eq=False)
class Loop:
    """The steps of a Scan, `length` times over, counted in the three registers from `counter`."""

    node: Node
    length: int
    reverse: bool
    counter: int
    steps: list[Step]


@dataclass(eq=False)
class Sweep:
    """Steps that take a batch, `tile` examples at a time."""

    batch: Batch
    steps: list[Step]
    parts: Buffer
    """Takes the number of partial results."""
    rows: int | None = None
    """The length of a batch that the scheduler has made of an axis. A run tells that of others."""
    tile: int = 1
    share: int | None = None
    """The fewest examples that are worth a thread of their own, if any are."""
    least: int = 0
    """With fewer examples than this in all, the threads divide each kernel instead."""
    least_part: int | None = None
    """The fewest examples that are worth a partial result of their own, if any are."""
    cycles: float = 0.0
    """An estimate for one example."""


class Commit:
    """Nothing after this step can fail, and nothing before it writes a Variable."""


class Pending:
    """A kernel that is still being scheduled."""

    lengths = Lengths()


Step: TypeAlias = Launch | HostCall | Loop | Sweep | Commit | Pending


@dataclass(eq=False)
class Plan:
    """The steps, with what they read and write."""

    steps: list[Step]
    inputs: list[Buffer]
    outputs: list[Buffer]
    checks: list[Node]
    """The CheckIndex node of each fault's tag, counting from 1."""
    buffers: list[Buffer] = field(default_factory=list)
    """Every buffer that a step uses."""
    saved: dict[Buffer, Buffer] = field(default_factory=dict)
    """For each saved buffer, the first of those that take turns in the same array."""
    shared_bytes: int = 0
    private_bytes: int = 0


def walk(steps: Sequence[Step]) -> Iterator[Step]:
    """Every step of a tree, a Loop or a Sweep before its own."""
    for step in steps:
        yield step
        if isinstance(step, Loop | Sweep):
            yield from walk(step.steps)


def repeated(steps: Sequence[Step], turns: int = 1) -> Iterator[tuple[Step, int]]:
    """The steps that are not loops, with the number of times that each runs for a long batch."""
    for step in steps:
        if isinstance(step, Loop):
            yield from repeated(step.steps, turns * step.length)
        elif not isinstance(step, Launch | Pending) or step.lengths.most is None:
            yield step, turns
