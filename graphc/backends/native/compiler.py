"""Makes a program: the scheduler and the emitters. A warm start never imports this module."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence

from graphc.backends.native import peak, tables
from graphc.backends.native.code import Code
from graphc.backends.native.host_calls import HostCalls
from graphc.backends.native.target import Target
from graphc.ir import Batch, Computation
from graphc.schedule import reports
from graphc.schedule.plan import HostCall, Launch, Machine, walk
from graphc.schedule.planner import schedule


class Compilation:
    """A computation's plan and its image, and the reports on them."""

    def __init__(self, computation: Computation, target: Target, threads: int) -> None:
        self.target, self.threads = target, threads
        machine = Machine(target.vector_bytes, threads, target.l1_bytes, target.l2_bytes)
        self.plan = schedule(computation, machine)
        self.code = Code([x for x in walk(self.plan.steps) if isinstance(x, Launch)], target)
        self.layout = layout = tables.Layout(self.plan, threads, self.code.scratch_bytes)
        self.image = tables.image(layout, self.code)
        if any(isinstance(step, HostCall) for step in layout.steps):
            self.image = self.image._replace(host=functools.partial(HostCalls, layout))

    def explain(self) -> str:
        """The plan in words."""
        machine = f"{self.target.cpu}, {8 * self.target.vector_bytes}-bit vectors"
        return reports.explain(self.plan, f"native ({machine})", self.threads)

    def profile(self, seconds: Sequence[float], sizes: Mapping[Batch, int]) -> str:
        """The plan with the time of each step."""
        best = peak.measure(self.target, self.threads)
        return reports.profile(self.plan, dict(zip(self.layout.steps, seconds)), sizes, best)
