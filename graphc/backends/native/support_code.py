"""Makes the code that all programs share, which `support` loads."""

from __future__ import annotations

from graphc.backends.native import driver, entry, imports, jit, workers
from graphc.backends.native.builder import Module
from graphc.backends.native.target import Target


class SupportCode:
    """The pool's object file, and the longer `job` of the driver's and the shortcut's."""

    def __init__(self, target: Target) -> None:
        pool, rest = workers.build(target), Module(target)
        driver.define(rest)
        entry.define(rest)
        self._names = [*imports.used_by(pool), *imports.used_by(rest)]
        self._pool = jit.compile_object(str(pool), target, level=0)
        self.job = jit.Job(str(rest), target)

    def result(self) -> tuple[list[bytes], list[str]]:
        """The object files, and the outside names that they use."""
        return [self._pool, self.job.result()], self._names
