"""Makes the code that all programs share, which `support` loads."""

from __future__ import annotations

from collections.abc import Callable

from graphc.backends.native import driver, entry, imports, jit, workers
from graphc.backends.native.builder import Module
from graphc.backends.native.target import Target


def start(target: Target) -> Callable[[], tuple[list[bytes], list[str]]]:
    """Sets LLVM to work. The result gives the object files, and the outside names they use."""
    pool, rest = workers.build(target), Module(target)
    driver.define(rest)
    entry.define(rest)
    first = jit.compile_object(str(pool), target, level=0)
    second = jit.compile_soon(str(rest), target)
    return lambda: ([first, second()], [*imports.used_by(pool), *imports.used_by(rest)])
