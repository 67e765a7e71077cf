"""The records that a run shares with generated code. Every field is one 64-bit word."""

from __future__ import annotations

from enum import IntEnum
from typing import TYPE_CHECKING

from graphc.ir.dtypes import INT64

if TYPE_CHECKING:
    from graphc.backends.native.builder import Pointer, Value

# The symbols of the code that all programs share, and of the pool's memory.
EXECUTE, CLAIM = "graphc_execute", "graphc_claim"
ENTRY, FRONT = "graphc_entry", "graphc_front"
PARALLEL, POOL = "graphc_parallel", "graphc_pool"

MAX_THREADS = 256
SLICES = 16
"""A kernel's share of work is a range of slices, so many to each thread's stretch."""
POOL_BYTES = MAX_THREADS * 384


class Field(IntEnum):
    """A word of a record. The methods emit code that reads or writes it."""

    def of(self, record: Pointer) -> Pointer:
        """The field's address."""
        return record.offset(self.value, INT64)

    def get(self, record: Pointer) -> Value:
        """The field as a number."""
        return self.of(record).load(INT64)

    def follow(self, record: Pointer) -> Pointer:
        """The field as an address."""
        return record.load_pointer(self.value)

    def set(self, record: Pointer, value: Value | Pointer | int) -> None:
        """Writes the field."""
        self.of(record).store(record.fn.const(value) if isinstance(value, int) else value)


class State(Field):
    """The start of the arena, and so of one run.

    STOP is the tag of a fault, with its VALUE, or -1 once Python has an exception to raise.
    HOST is a Python function. It finds the number of its step in HOST_STEP, and the Frame too.
    Each thread has SCRATCH_BYTES, and the first has them at SCRATCH.

    FORKS says whether any run has had parts, and ALONE whether the next leaves them all to the
    caller. For `trials`, PACE is that of the latest RUNS, and RIVAL that of the other way.
    """

    STOP, VALUE, HOST_STEP, HOST_FRAME = range(4)
    BUSY, THREADS, PYTHON, CALLER, HOST, TIMES, COMMITTED = range(8, 15)
    REGISTERS, BASES, SCRATCH, SCRATCH_BYTES = range(15, 19)
    FORKS, ALONE, IS_TRIAL, RUNS, PACE, RIVAL = range(19, 25)
    SIZES = 25


class Entry(Field):
    """What the shortcut knows of a program. Its arrays are inputs, Variables, outputs and saved.

    LATE and WRITTEN point to a count, and that many arrays' numbers. With more examples than its
    entry in BATCH_LIMITS, a batch saves so much that it is left to Python, and its spare memory.
    """

    STATE, STEPS, END, CYCLES, BATCHES, BATCH_CYCLES, BATCH_LIMITS = range(7)
    ARRAYS, INPUTS, VARIABLES, OUTPUTS, SAVED, LATE, WRITTEN = range(7, 14)


class Array(Field):
    """One array of an Entry. SHAPE starts with the batch's length, if BATCH is not -1.

    OBJECT holds a reference during a run, and SCALAR a value that has no array.
    """

    TYPE, DTYPE, RANK, SHAPE, BATCH, BYTES, FLAGS, CELL, OBJECT, SCALAR, WORDS = range(11)


NO_BASE, ARENA_BASE, FIRST_ARRAY_BASE = range(3)
