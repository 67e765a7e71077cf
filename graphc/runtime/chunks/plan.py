"""The stages of a prepared computation, compiled when first needed."""

from __future__ import annotations

from collections.abc import Sequence

from graphc import backends
from graphc.ir import Batch, Computation
from graphc.ops.primitives import BatchSizeOp
from graphc.runtime.chunks.counting import defer_count
from graphc.runtime.chunks.cutting import Stage, cut, for_cutting
from graphc.runtime.prepared import Prepared


class Plan:
    """The sizes of the `uncounted` batches are asked for as late as can be."""

    def __init__(self, prepared: Prepared, backend: str, uncounted: Sequence[Batch]) -> None:
        computation = for_cutting(prepared.lowered)
        for batch in uncounted:
            computation = defer_count(computation, batch)
        self.stages, self.roots = cut(computation)
        self.prepared, self.backend, self.uncounted = prepared, backend, uncounted
        self._executables: dict[Computation, backends.Executable] = {}

    def executable(self, stage: Stage) -> backends.Executable:
        if stage.computation not in self._executables:
            compiled = backends.compile_with(self.backend, stage.computation)
            self._executables[stage.computation] = compiled
        return self._executables[stage.computation]

    def needs_count(self, batch: Batch) -> bool:
        """Whether the size of `batch` is read before its first sweep has found it."""
        for stage in self.stages:
            if any(source.op == BatchSizeOp(batch) for source in stage.sources):
                return True
            if stage.batch == batch:
                return False
        return True
