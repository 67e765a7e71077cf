"""What both emitters share: a kernel's arguments, its loops, and the addresses inside them."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import NamedTuple, TypeAlias

from graphc.backends.native.builder import (
    BOOL,
    INT32,
    INT64,
    POINTER,
    UINT64,
    Function,
    Pointer,
    Type,
    Value,
)
from graphc.backends.native.records import SLICES
from graphc.ir import DType
from graphc.schedule import cost
from graphc.schedule.kernel import Kernel

PARAMS: list[Type] = [POINTER, *[INT64] * 6, POINTER]

UNROLLED = 4
"""The registers that a loop takes at a time, where one would leave the processor waiting."""

# A body of up to this many cycles is short: loop overhead and latency show, and copies are cheap.
_SHORT_BODY = 8.0
_LONGEST_CHAIN = 160.0  # Copies of a longer body would take too long to compile.
_WORTH_A_COPY = 8  # The turns of a wide loop that pay for compiling its ragged end apart.
_MOST_INLINED = 2
_MOST_KEPT_ADDRESSES = 24


class Counter(NamedTuple):
    """A position on some axes, outermost first, counted as if they were one."""

    axes: tuple[int, ...]
    value: Value


Counters: TypeAlias = tuple[Counter, ...]
Span: TypeAlias = tuple[Value, Value]
Ranges: TypeAlias = dict[int, Span]


class Share(NamedTuple):
    """The slices from `start` to `stop`, of work that is divided into so many `stretches`."""

    start: Value
    stop: Value
    stretches: Value

    def of(self, count: Value) -> Span:
        """The range of `count` things that falls to it."""
        slices = self.stretches * SLICES
        return count * self.start // slices, count * self.stop // slices


class Block(NamedTuple):
    """Consecutive positions on an axis, one in each lane: `length` of them, or all if None."""

    axis: int | None
    start: Value | None = None
    lanes: int = 1
    length: Value | None = None
    mask: Value | None = None
    inner: int | None = None
    """With this, each position takes as many lanes as this axis is long."""


SCALAR = Block(None)


class Loops:
    """One kernel's function while it is written."""

    def __init__(self, fn: Function, kernel: Kernel, is_frugal: bool) -> None:
        self.fn, self.kernel, self.is_frugal = fn, kernel, is_frugal
        self.outlines = is_frugal and sum(map(cost.is_long, kernel.terms)) > _MOST_INLINED
        self._table: Pointer = fn.params[0]
        self.examples, first, self.following, *share, self.scratch = fn.params[1 : len(PARAMS)]
        self.share = Share(*share)
        self.is_first = first != 0
        self.lanes = cost.lane_count(kernel.terms, fn.target.vector_bytes)
        # Without loops, or registers to keep it in, an address is best loaded where it is used.
        count = len(kernel.accesses)
        eager = range(count) if kernel.axes and count <= _MOST_KEPT_ADDRESSES else ()
        self._pointers = [self._table.load_pointer(operand) for operand in eager]

    def pointer(self, operand: int) -> Pointer:
        """The address of an operand's first element."""
        return self._pointers[operand] if self._pointers else self._table.load_pointer(operand)

    def number(self, position: int, dtype: DType) -> Value:
        """One of the launch's numbers, which follow the operands' addresses."""
        return self._table.offset(len(self.kernel.accesses) + position, INT64).load(dtype)

    def extent(self, *axes: int) -> Value:
        """The number of points on the axes."""
        chosen = [self.kernel.axes[axis] for axis in axes]
        size = self.fn.const(math.prod(axis.size for axis in chosen))
        return size * self.examples if any(axis.batched for axis in chosen) else size

    def offset(self, strides: Sequence[int], counters: Counters) -> Value:
        """`sum(stride * position)`."""
        total = self.fn.const(0)
        for axes, value in counters:
            total += flat_offset(value, [(self.kernel.axes[n].size, strides[n]) for n in axes])
        return total

    @contextmanager
    def nest(self, axes: Sequence[int], ranges: Ranges) -> Iterator[Counters]:
        """Loops over the axes, or over the `ranges` of some."""
        with ExitStack() as stack:
            loops = (self.fn.loop(*ranges.get(n, (0, self.extent(n)))) for n in axes)
            yield tuple(Counter((n,), stack.enter_context(loop)) for n, loop in zip(axes, loops))

    def is_short(self, terms: Sequence[int]) -> bool:
        """Whether the terms take only a few cycles."""
        return cost.arithmetic(self.kernel.terms[term] for term in terms) <= _SHORT_BODY

    def is_chain(self, terms: Sequence[int]) -> bool:
        """Whether the terms hold a few functions of floats, whose steps wait for each other."""
        chosen = [self.kernel.terms[term] for term in terms]
        fits = cost.of_function("exp") <= cost.arithmetic(chosen) <= _LONGEST_CHAIN
        waits = any((cost.is_long(x) or x.op == "sqrt") and x.dtype.kind == "f" for x in chosen)
        return fits and waits and not self.outlines

    def fitted(self, count: Value) -> int:
        """The lanes that hold `count` elements. Zen 4 takes half a register in half the time."""
        fits = count.constant is not None and 2 * count.constant <= self.lanes
        return self.lanes // 2 if fits and self.fn.target.has_masks else self.lanes

    def blocks(
        self,
        axis: int,
        extent: Value,
        lanes: int,
        is_short: bool,
        within: Span | None = None,
    ) -> Iterator[Block]:
        """Covers `extent` with vectors, or the part `within` it that starts at a whole vector.

        Each block that this yields is the body of a loop. `lanes` may span several registers.
        """
        fn, narrow = self.fn, min(lanes, self.lanes)
        start, stop = within or (fn.const(0), extent)
        size = None if extent.constant is None else int(extent.constant)
        is_ragged = size is None or (size > lanes and size % lanes)
        # One masked loop is the least code, but it takes only a register at a time.
        points = self.extent(*range(len(self.kernel.axes))).constant
        is_unrolled = lanes > narrow and (points is None or points >= _WORTH_A_COPY * lanes)
        if is_ragged and fn.target.has_masks and not is_short and not is_unrolled:
            yield from self.masked(axis, start, stop, narrow)
            return
        whole = divided(extent, lanes) * lanes
        if whole.constant != 0:
            with fn.loop(start, fn.minimum(stop, whole), lanes) as position:
                yield Block(axis, position, lanes)
        if size is None:
            yield from self.masked(axis, fn.maximum(start, whole), stop, narrow)
        elif rest := size % lanes:
            width = max(min(narrow, self.fitted(fn.const(rest))), 1 << (rest - 1).bit_length())
            mask = None if rest == width else fn.vector([n < rest for n in range(width)], BOOL)
            with ExitStack() as stack:
                if within is not None:
                    stack.enter_context(fn.if_((start <= whole) & (stop > whole)))
                yield Block(axis, whole, width, fn.const(rest), mask)

    def folded(self, axis: int, inner: int, within: Span | None) -> Iterator[Block]:
        """Covers two axes with vectors, each of which holds a few whole rows of the short one."""
        size = self.kernel.axes[inner].size
        start, stop = within or (self.fn.const(0), self.extent(axis))
        with self.fn.loop(start, stop, self.lanes // size) as position:
            rows = self.fn.minimum(stop - position, self.lanes // size)
            mask = first_lanes(rows * size, self.lanes)
            yield Block(axis, position, self.lanes, rows, mask, inner)

    def masked(self, axis: int, start: Value, stop: Value, lanes: int) -> Iterator[Block]:
        """Covers any stretch of an axis, with a mask on every vector."""
        with self.fn.loop(start, stop, lanes) as position:
            count = self.fn.minimum(stop - position, lanes)
            yield Block(axis, position, lanes, count, first_lanes(count, lanes))


def flat_offset(count: Value, axes: Sequence[tuple[int, int]]) -> Value:
    """The offset of a position on axes that are counted as one, from each's size and stride.

    Axes that nest densely in memory need no division.
    """
    total, rest = count.like(0), list(axes)
    while any(stride for _, stride in rest):
        stride, size = rest[-1][1], 1
        while rest and rest[-1][1] == stride * size:
            size *= rest.pop()[0]
        position = count
        if rest:
            count = divided(count, max(size, 1))
            position -= count * size
        total += position * stride
    return total


def first_lanes(count: Value, lanes: int) -> Value:
    """A mask of the first `count` lanes, for a count that an int32 holds."""
    if count.constant is not None:
        return count.fn.vector([lane < count.constant for lane in range(lanes)], BOOL)
    return count.fn.iota(INT32, lanes) < count.astype(INT32)


def divided(value: Value, divisor: int) -> Value:
    """The quotient of a number that is not negative, which takes fewer instructions."""
    if value.constant is not None or divisor == 1:
        return value // divisor
    return (value.view(UINT64) // divisor).view(INT64)


def units(extent: Value, unit: Value | int) -> Value:
    """How many of `unit` it takes to cover `extent`."""
    most = extent + (unit - 1)
    return divided(most, unit) if isinstance(unit, int) else most // unit
