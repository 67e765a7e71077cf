"""Which steps read and write each buffer, and what follows from that."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from graphc.schedule.draft import Draft
from graphc.schedule.plan import Buffer, HostCall, Launch, Loop, Step, Sweep, walk


def read_by(step: Step) -> list[Buffer]:
    """The buffers that a step reads, not counting the steps inside it."""
    if isinstance(step, Draft):
        return [x.buffer for x in step.loaded() if x.buffer is not None]
    return [x.buffer for x in step.inputs] if isinstance(step, HostCall) else []


def written_by(step: Step) -> list[Buffer]:
    """The buffers that a step writes, not counting the steps inside it."""
    if isinstance(step, Draft):
        buffers = [*(x.buffer for x in step.written()), step.parts]
        return [buffer for buffer in buffers if buffer is not None]
    if isinstance(step, HostCall):
        return [x.buffer for x in step.outputs]
    return [step.parts] if isinstance(step, Sweep) else []


def used_by(step: Step) -> list[Buffer]:
    """The buffers that a step touches, not counting the steps inside it."""
    if isinstance(step, Launch):
        buffers = [*(x.buffer for x in step.operands), step.parts]
        return [buffer for buffer in buffers if buffer is not None]
    return read_by(step) + written_by(step)


def drop_unread(steps: list[Step]) -> None:
    """Removes the stores that fusion has made needless, and kernels that are left with none."""
    read = {buffer for step in walk(steps) for buffer in read_by(step)}

    def matters(draft: Draft, operand: int) -> bool:
        buffer = draft.references[operand].buffer
        return buffer is not None and (buffer in read or buffer.role != "shared")

    for sequence in _sequences(steps):
        for draft in sequence:
            if isinstance(draft, Draft):
                has_points = all(axis.size for axis in draft.axes.values())
                has_results = all(draft.axes[a].size for a in draft.axes_of("parallel"))
                draft.stores = [
                    store
                    for store in draft.stores
                    if matters(draft, store.operand)
                    and (has_results if store.outer else has_points)
                ]
        sequence[:] = [x for x in sequence if not isinstance(x, Draft) or x.stores]


def _sequences(steps: list[Step]) -> Iterator[list[Step]]:
    yield steps
    yield from (step.steps for step in list(walk(steps)) if isinstance(step, Loop | Sweep))


def assign_roles(steps: Sequence[Step]) -> None:
    """Makes a temporary private if one sweep alone uses it, or else saves its whole batch."""
    owners: dict[Buffer, Sweep | None] = {}

    def visit(step: Step, sweep: Sweep | None) -> None:
        for buffer in used_by(step):
            owners[buffer] = sweep if owners.get(buffer, sweep) is sweep else None
        if isinstance(step, Loop | Sweep):
            for inner in step.steps:
                visit(inner, step if isinstance(step, Sweep) else sweep)

    for step in steps:
        visit(step, None)
    for buffer, owner in owners.items():
        if buffer.role == "shared" and owner is not None:
            buffer.role = "private"
        elif buffer.role == "shared" and buffer.batch is not None:
            buffer.role = "saved"


def lifetimes(steps: Sequence[Step]) -> dict[Buffer, tuple[int, int]]:
    """The first and the last moment at which each buffer holds something that is needed."""
    spans: dict[Buffer, tuple[int, int]] = {}
    clock = 0

    def visit(step: Step) -> set[Buffer]:
        nonlocal clock
        start = clock = clock + 1
        own = used_by(step)
        used = set(own)
        for buffer in own:
            spans[buffer] = (spans.get(buffer, (clock,))[0], clock)
        if isinstance(step, Loop | Sweep):
            used = used.union(*map(visit, step.steps))
            repeats.append((start, clock, used))
        return used

    repeats: list[tuple[int, int, set[Buffer]]] = []
    for step in steps:
        visit(step)
    # What is also used outside a loop or a sweep must outlast all of its turns.
    for start, stop, used in repeats:
        for buffer in used:
            first, last = spans[buffer]
            if first <= start or last > stop:
                spans[buffer] = (min(first, start), max(last, stop))
    return spans
