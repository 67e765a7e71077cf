"""Makes the code that all programs share, which `support` loads."""

from __future__ import annotations

from graphc.backends.native import driver, entry, imports, jit, workers
from graphc.backends.native.builder import Module
from graphc.backends.native.target import Target


class SupportCode:
    """Two object files: one compiled hastily, and the longer `job` of what short runs need."""

    def __init__(self, target: Target) -> None:
        hasty, rest = workers.build(target), Module(target)
        driver.define(rest, hasty)
        entry.define(rest)
        self._names = [*imports.used_by(hasty), *imports.used_by(rest)]
        self._hasty = jit.compile_object(str(hasty), target, level=0)
        self.job = jit.Job(str(rest), target)

    def result(self) -> tuple[list[bytes], list[str]]:
        """The object files, and the outside names that they use."""
        return [self._hasty, self.job.result()], self._names
