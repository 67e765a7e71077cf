"""Has a sweep's kernels ask for its examples before they need them.

The first kernel to read a tile would wait for memory, which would then lie idle during the others.
So those that read the same array take turns to ask for the next tile of it. A product asks for its
next rows while it computes.
"""

from __future__ import annotations

from collections.abc import Iterator

from graphc.schedule.kernel import Stream
from graphc.schedule.plan import Buffer, Launch, Machine, Sweep, walk

# The processor takes a product's rows for one stream, and follows it, if they lie closer than this.
_WIDE_ROW_BYTES = 512
_MOST_TURNS = 8  # Each turn makes a kernel of its own.


def fetch_ahead(sweep: Sweep, machine: Machine) -> None:
    """Marks the accesses to whole batches, which are likely to lie in memory."""
    for step in sweep.steps:
        if isinstance(step, Launch) and step.kernel.is_product:
            _mark_wide_rows(step)
    readers: dict[tuple[Buffer, int], dict[Launch, int]] = {}
    outermost = set(sweep.steps)
    for launch, number, buffer in _streamed(sweep):
        _mark(launch, number, Stream())
        pitch = launch.operands[number].pitch
        if launch in outermost and _reads_all(launch, number, pitch):
            readers.setdefault((buffer, pitch), {}).setdefault(launch, number)
    for (buffer, pitch), own in readers.items():
        if can_fetch_ahead(sweep.tile * pitch * buffer.dtype.itemsize, machine):
            turns = min(1 << len(own).bit_length() - 1, _MOST_TURNS)
            for turn, (launch, number) in zip(range(turns), own.items()):
                _mark(launch, number, Stream(turn, turns))


def can_fetch_ahead(tile_bytes: int, machine: Machine) -> bool:
    """Whether the cache has room for the next tile of an array, beside the one that is in use."""
    return tile_bytes <= machine.l2_bytes // 4


def _mark_wide_rows(product: Launch) -> None:
    kernel = product.kernel
    for number in (*kernel.factors(), *(store.operand for store in kernel.stores)):
        operand = product.operands[number]
        if operand.buffer and operand.pitch:
            row = min((n for n in kernel.accesses[number].strides if n > 1), default=0)
            if row * operand.buffer.dtype.itemsize >= _WIDE_ROW_BYTES:
                _mark(product, number, Stream())


def _streamed(sweep: Sweep) -> Iterator[tuple[Launch, int, Buffer]]:
    for step in walk(sweep.steps):
        if isinstance(step, Launch) and not step.kernel.is_product and step.lengths.most is None:
            for number, operand in enumerate(step.operands):
                if operand.buffer and operand.pitch and operand.buffer.role != "output":
                    yield step, number, operand.buffer


def _reads_all(launch: Launch, number: int, pitch: int) -> bool:
    """Whether it loads the whole tile, in vectors of consecutive elements."""
    kernel, strides = launch.kernel, launch.kernel.accesses[number].strides
    is_loaded = any(x.op == "load" and x.operand == number and not x.args for x in kernel.terms)
    last = sum((axis.size - 1) * stride for axis, stride in zip(kernel.axes, strides))
    is_whole = last + 1 == pitch and any(axis.batched for axis in kernel.axes)
    return is_loaded and is_whole and kernel.lane is not None and strides[kernel.lane] == 1


def _mark(launch: Launch, number: int, stream: Stream) -> None:
    accesses = list(launch.kernel.accesses)
    accesses[number] = accesses[number]._replace(stream=stream)
    launch.kernel = launch.kernel._replace(accesses=tuple(accesses))
