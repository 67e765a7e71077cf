"""The interpreter as an `Executable`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from time import perf_counter

import numpy as np

from graphc.backends import memory
from graphc.backends.base import Executable
from graphc.backends.numpy.interpreter import Interpreter, Sizes
from graphc.ir import Array, Computation, Leaf, Node, label
from graphc.ops.primitives import BatchBroadcastOp, BroadcastOp, ScanOp


class Reference(Executable):
    def __init__(self, computation: Computation) -> None:
        self._computation, self._interpreter = computation, Interpreter(computation)
        self._variables = [variable for variable, _ in computation.updates]
        self._count = len(computation.outputs)
        self._fixed_bytes = self._peak_bytes(computation, batched=False)
        self.bytes_per_example = self._peak_bytes(computation, batched=True)
        memory.require(self._fixed_bytes + self.bytes_per_example, "This program")

    def run(self, inputs: Sequence[Array], sizes: Sizes) -> list[Array]:
        values = [x.copy() for x in self._interpreter.evaluate(inputs, sizes)]
        # No bytecode runs inside this loop, so that Ctrl-C cannot come between two Variables.
        list(map(np.copyto, [x.value for x in self._variables], values[self._count :]))
        return values[: self._count]

    def explain(self) -> str:
        steps = self._interpreter.steps[self._computation]
        calls = Counter(node.op.name for node in steps if node.inputs)
        return "\n".join(
            [
                f"numpy: {calls.total()} calls, nothing fused",
                *(f"  {count:>6}  {name}" for name, count in calls.most_common()),
                f"memory: {self._fixed_bytes:,} bytes, and {self.bytes_per_example:,} an example",
            ]
        )

    def source(self) -> str:
        return "\n".join(self._listing(self._computation))

    def profile(self, inputs: Sequence[Array], sizes: Sizes) -> str:
        timed = _Timed(self._computation)
        timed.evaluate(inputs, sizes)
        lines = [
            f"{time * 1e6:>12,.1f} µs  {node.op.name} for {label(node)!r}  {node.source or ''}"
            for node, time in timed.seconds.items()
        ]
        return "\n".join([*lines, f"{sum(timed.seconds.values()) * 1e6:>12,.1f} µs  in all"])

    def _peak_bytes(self, computation: Computation, batched: bool) -> int:
        """The most that one example's batched values, or else the unbatched ones, take at once."""
        live: dict[Node, int] = {}
        total = peak = 0
        for node, finished in self._interpreter.steps[computation].items():
            if node.batched == batched and not isinstance(node.op, BroadcastOp | BatchBroadcastOp):
                live[node] = node.size * node.dtype.itemsize
                total += live[node]
            inner = self._peak_bytes(node.op.body, batched) if isinstance(node.op, ScanOp) else 0
            peak = max(peak, total + inner)
            total -= sum(live.pop(operand, 0) for operand in finished)
        return peak

    def _listing(self, computation: Computation) -> list[str]:
        """The calls in order. Nothing is generated for NumPy, so this is all the code there is."""
        steps = self._interpreter.steps[computation]
        names = {node: f"t{i}" for i, node in enumerate([*computation.inputs, *steps])}
        lines = [f"{names[node]} = input  # {node!r}" for node in computation.inputs]
        for node in steps:
            call = f"{node.op.name}({', '.join(names[operand] for operand in node.inputs)})"
            lines.append(f"{names[node]} = {call}  # {node!r}")
            if isinstance(node.op, ScanOp):
                lines += [f"    {line}" for line in self._listing(node.op.body)]
        lines += [f"update {variable!r} = {names[x]}" for variable, x in computation.updates]
        return [*lines, f"return {', '.join(names[node] for node in computation.outputs)}"]


class _Timed(Interpreter):
    def __init__(self, computation: Computation) -> None:
        super().__init__(computation)
        self.seconds: dict[Node, float] = {}

    def apply(self, node: Node, operands: list[Array], sizes: Sizes) -> Array:
        start = perf_counter()
        result = super().apply(node, operands, sizes)
        if not isinstance(node.op, Leaf | ScanOp):  # A loop's time is that of its body's nodes.
            self.seconds[node] = self.seconds.get(node, 0) + perf_counter() - start
        return result
