"""A plan in words: the text of `explain()` and of `profile()`."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from graphc.ir import Batch, Node, describe_batch, owner_of
from graphc.schedule.kernel import Axis, Kernel
from graphc.schedule.plan import HostCall, Launch, Loop, Plan, Step, Sweep, walk

_MOST_NAMES = 8
_MOST_LINES = 3


class Peak(NamedTuple):
    """What the machine can do in a second: float32 operations, and bytes read from memory."""

    flops: float
    bandwidth: float


def explain(plan: Plan, backend: str, threads: int) -> str:
    """The tree of steps, and the memory that they need."""
    steps = list(walk(plan.steps))
    kernels = [step.kernel for step in steps if isinstance(step, Launch)]
    calls = sum(isinstance(step, HostCall) for step in steps)
    saved = sum(x.example_bytes for x in set(plan.saved.values()))
    memory = f"{_bytes(plan.shared_bytes)} shared, {_bytes(plan.private_bytes)} for each thread"
    lines = [
        f"{backend}, {_count(threads, 'thread')}: {_count(len(kernels), 'kernel')} "
        f"({len(set(kernels))} distinct), {_count(calls, 'host call')}",
        f"memory: {memory}" + (f", {_bytes(saved)} for each example" if saved else ""),
    ]
    for step, depth, _ in _tree(plan.steps, {}):
        if text := _describe(step):
            lines.append("  " * depth + text)
        elif any(x.role == "variable" for x in plan.buffers) and step is not plan.steps[-1]:
            lines.append("commit: Variables are written from here on")
    return "\n".join(lines)


def profile(
    plan: Plan, seconds: Mapping[Step, float], sizes: Mapping[Batch, int], peak: Peak
) -> str:
    """Each step's time, with its rate beside the machine's peak, and the user's lines."""
    total = sum(seconds.values())
    lines = [
        f"{_time(total).strip()} in all. Peak: {peak.flops / 1e9:.0f} GFLOP/s in float32, "
        f"{peak.bandwidth / 1e9:.0f} GB/s from memory (more from the caches)",
        f"{'time':>10} {'share':>5} {'rate':>13} {'peak':>5}  step",
    ]
    for step, depth, (turns, examples) in _tree(plan.steps, sizes):
        if isinstance(step, Launch | HostCall):
            if isinstance(step, Launch) and not step.lengths.include(examples):
                continue
            spent = seconds[step]
            rate = _rate(step, examples, spent / max(turns, 1), peak) if spent > 0 else ""
            figures = f"{_time(spent)} {spent / (total or 1):5.0%} {rate:>19}"
            lines.append(f"{figures}  {'  ' * depth}{_describe(step)}")
        elif text := _describe(step):
            lines.append(f"{'':38}{'  ' * depth}{text}")
    return "\n".join(lines)


def _tree(
    steps: Sequence[Step],
    sizes: Mapping[Batch, int],
    depth: int = 0,
    runs: tuple[int, int] = (1, 1),
) -> Iterator[tuple[Step, int, tuple[int, int]]]:
    """Each step with its depth, the turns of the loops around it, and its batch's length."""
    turns, examples = runs
    for step in steps:
        yield step, depth, runs
        if isinstance(step, Loop):
            yield from _tree(step.steps, sizes, depth + 1, (turns * step.length, examples))
        elif isinstance(step, Sweep):
            length = step.rows or sizes.get(step.batch, 1)
            yield from _tree(step.steps, sizes, depth + 1, (turns, length))


def _describe(step: Step) -> str:
    if isinstance(step, Launch):
        return f"{_shape(step.kernel)}{_when(step)}: {_names(step.nodes)}{_lines(step.nodes)}"
    if isinstance(step, HostCall):
        return f"host call, not generated code: {step.node.op.name}{_lines([step.node])}"
    if isinstance(step, Loop):
        direction = ", reversed" if step.reverse else ""
        return f"loop of {_count(step.length, 'step')}{direction}{_lines([step.node])}"
    if isinstance(step, Sweep):
        what = describe_batch(step.batch) if step.rows is None else f"n = {step.rows} rows"
        return f"sweep over {what}, in tiles of up to {step.tile}"
    return ""


def _shape(kernel: Kernel) -> str:
    """Such as `product [n, 64*] over [784]`. The star marks the axis of the vectors."""

    def axes(is_reduced: bool) -> str:
        words = [
            _length(axis) + "*" * (number == kernel.lane)
            for number, axis in enumerate(kernel.axes)
            if (axis.kind == "reduced") == is_reduced
        ]
        return f"[{', '.join(words)}]"

    if kernel.reductions:
        return f"{'product' if kernel.is_product else 'reduce'} {axes(False)} over {axes(True)}"
    is_scatter = any(store.mode == "scatter" for store in kernel.stores)
    return f"{'scatter' if is_scatter else 'map'} {axes(False)}"


def _when(launch: Launch) -> str:
    fewest, most = launch.lengths
    if most is not None:
        return f", for up to {most} examples"
    return f", for {fewest} examples or more" if fewest else ""


def _length(axis: Axis) -> str:
    if not axis.batched:
        return str(axis.size)
    return "n" if axis.size == 1 else f"{axis.size}n"


def _owners(nodes: Sequence[Node]) -> list[Node]:
    return list(dict.fromkeys(map(owner_of, nodes)))


def _names(nodes: Sequence[Node]) -> str:
    counts = Counter(node.op.name for node in _owners(nodes))
    words = [name if count == 1 else f"{count} {name}" for name, count in counts.items()]
    return ", ".join(words[:_MOST_NAMES] + ["..."] * (len(words) > _MOST_NAMES))


def _lines(nodes: Sequence[Node]) -> str:
    places: dict[str, None] = {}
    for node in _owners(nodes):
        origin = node.provenance.origin
        source = node.source if origin is None else origin.source
        if source is not None:
            places[source.place if origin is None else f"gradient of {source.place}"] = None
    shown = list(places)[:_MOST_LINES] + ["..."] * (len(places) > _MOST_LINES)
    return f"  ({', '.join(shown)})" if shown else ""


def _rate(step: Launch | HostCall, examples: int, seconds: float, peak: Peak) -> str:
    if isinstance(step, HostCall) or not seconds:
        return ""
    kernel = step.kernel
    sizes = [axis.size * (examples if axis.batched else 1) for axis in kernel.axes]
    if kernel.is_product:
        rate = 2 * math.prod(sizes) / seconds
        best = peak.flops * 4 / kernel.terms[kernel.reductions[0]].dtype.itemsize
        return f"{rate / 1e9:.0f} GFLOP/s {rate / best:5.0%}"
    moved = sum(
        operand.buffer.dtype.itemsize * math.prod(n for n, x in zip(sizes, access.strides) if x)
        for operand, access in zip(step.operands, kernel.accesses)
        if operand.buffer is not None
    )
    return f"{moved / seconds / 1e9:.0f} GB/s {moved / seconds / peak.bandwidth:5.0%}"


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"


def _bytes(nbytes: int) -> str:
    power = min(max(nbytes, 1).bit_length() // 11, 3)
    return f"{nbytes / 1024**power:.{min(power, 1)}f} {('B', 'KiB', 'MiB', 'GiB')[power]}"


def _time(seconds: float) -> str:
    return f"{seconds * 1e3:7.2f} ms" if seconds >= 1e-3 else f"{seconds * 1e6:7.2f} µs"
