"""The records of the table of steps, and of the driver as it walks. A warm start needs none."""

from __future__ import annotations

from enum import IntEnum

from graphc.backends.native.records import Field

MOST_OPERANDS = 1024
MOST_REGISTERS = 128


class Kind(IntEnum):
    """The kinds of step."""

    LAUNCH, HOST_CALL, LOOP, SWEEP, COMMIT = range(5)


class Step(Field):
    """The head of every step. Its own fields follow, and then its operands or its inner steps."""

    KIND, WORDS, NUMBER = range(3)


class Launch(Field):
    """GRAIN is the cycles that are worth a thread, or 0 if the kernel cannot be divided.

    It takes FIXED cycles, and EACH more for each example. No part of a stretch takes fewer than
    LEAST_PART. It runs for a batch of FEWEST to MOST examples. BEGINS is -1 for None. CODE is a
    base's number. An operand is a base's number, an offset, a count, and that many (register,
    stride).
    """

    CODE, FIXED, EACH, ONCE, BEGINS, FEWEST, MOST = range(3, 10)
    GRAIN, LEAST_PART, PARTS, OPERANDS, REST = range(10, 15)


class Loop(Field):
    LENGTH, REVERSE, COUNTER, REST = range(3, 7)


class Sweep(Field):
    """SIZE and PARTS are places in the arena, in bytes. What is None in the plan is 0.

    A sweep with ROWS has no SIZE.
    """

    SIZE, ROWS, PARTS, TILE, SHARE, LEAST, LEAST_PART, CYCLES, REST = range(3, 12)


class Frame(Field):
    """Where one thread stands.

    While it shares out a STEP, each stretch has PARTS. EXTENT is a stretch's examples in a sweep.
    In a launch it is the number of stretches, of which waves before this one took the EARLIER.
    A thread that is ALONE takes all the parts itself. LENGTH is that of a sweep's whole batch.
    """

    STATE, EXAMPLES, FIRST, FOLLOWING, THREADS, PATIENCE, SCRATCH = range(7)
    STEP, PARTS, EXTENT, EARLIER, ALONE, LENGTH, REGISTERS = range(7, 14)
