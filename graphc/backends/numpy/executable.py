"""The interpreter as an `Executable`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from time import perf_counter

import numpy as np

from graphc.backends import memory
from graphc.backends.base import Executable
from graphc.backends.numpy.interpreter import Interpreter, Sizes
from graphc.ir import Array, Computation, Node, Variable, label
from graphc.ops.primitives import BatchBroadcastOp, BroadcastOp, ScanOp


def compile(computation: Computation) -> Executable:
    """Prepares a lowered computation for NumPy."""
    return Reference(computation)


def assign(variables: Sequence[Variable], values: Sequence[Array]) -> None:
    """Writes values, which must not be views of the Variables, in place: all of them or none."""
    for variable in variables:
        if variable.value is None:
            variable.value = 0
    # No bytecode runs inside this loop, so that Ctrl-C cannot come between two Variables.
    list(map(np.copyto, [variable.value for variable in variables], values))


class Reference(Executable):
    def __init__(self, computation: Computation) -> None:
        self._interpreter = Interpreter(computation)
        self._variables = [variable for variable, _ in computation.updates]
        self._count = len(computation.outputs)
        self._fixed_bytes = _peak_bytes(self._interpreter, batched=False)
        self.bytes_per_example = _peak_bytes(self._interpreter, batched=True)
        memory.require(self._fixed_bytes + self.bytes_per_example, "This program")

    def run(self, inputs: Sequence[Array], sizes: Sizes) -> list[Array]:
        values = [x.copy() for x in self._interpreter.evaluate(inputs, sizes)]
        assign(self._variables, values[self._count :])
        return values[: self._count]

    def explain(self) -> str:
        calls = Counter(node.op.name for node in self._interpreter.steps if node.inputs)
        return "\n".join(
            [
                f"numpy: {calls.total()} calls, nothing fused",
                *(f"  {count:>6}  {name}" for name, count in calls.most_common()),
                f"memory: {self._fixed_bytes:,} bytes, and {self.bytes_per_example:,} an example",
            ]
        )

    def source(self) -> str:
        return "\n".join(_listing(self._interpreter))

    def profile(self, inputs: Sequence[Array], sizes: Sizes) -> str:
        seconds: dict[Node, float] = {}
        last = perf_counter()

        def watch(node: Node, *_: object) -> None:
            nonlocal last
            seconds[node] = seconds.get(node, 0) + perf_counter() - last
            last = perf_counter()

        self._interpreter.evaluate(inputs, sizes, watch)
        lines = [
            f"{time * 1e6:>12,.1f} µs  {node.op.name} for {label(node)!r}  {node.source or ''}"
            for node, time in seconds.items()
        ]
        return "\n".join([*lines, f"{sum(seconds.values()) * 1e6:>12,.1f} µs  in all"])


def _peak_bytes(interpreter: Interpreter, batched: bool) -> int:
    """The most that the batched values of one example, or else the unbatched ones, take at once."""
    live: dict[Node, int] = {}
    total = peak = 0
    for node, finished in interpreter.steps.items():
        if node.batched == batched and not isinstance(node.op, BroadcastOp | BatchBroadcastOp):
            live[node] = node.size * node.dtype.itemsize
            total += live[node]
        body = interpreter.bodies.get(node)
        peak = max(peak, total + (_peak_bytes(body, batched) if body else 0))
        total -= sum(live.pop(operand, 0) for operand in finished)
    return peak


def _listing(interpreter: Interpreter) -> list[str]:
    """The calls in order. Nothing is generated for NumPy, so this is all the code there is."""
    computation = interpreter.computation
    names = {node: f"t{i}" for i, node in enumerate([*computation.inputs, *interpreter.steps])}
    lines = [f"{names[node]} = input  # {node!r}" for node in computation.inputs]
    for node in interpreter.steps:
        call = f"{node.op.name}({', '.join(names[operand] for operand in node.inputs)})"
        lines.append(f"{names[node]} = {call}  # {node!r}")
        if isinstance(node.op, ScanOp):
            lines += [f"    {line}" for line in _listing(interpreter.bodies[node])]
    lines += [f"update {variable!r} = {names[value]}" for variable, value in computation.updates]
    return [*lines, f"return {', '.join(names[node] for node in computation.outputs)}"]
