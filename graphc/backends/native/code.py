"""Machine code for a plan's kernels and for the driver, by way of the disk cache."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence

from graphc.backends import cache
from graphc.backends.native import driver, entry, imports, jit, kernels, llvm, pool, target
from graphc.backends.native.builder import Module
from graphc.backends.native.target import Target
from graphc.schedule.kernel import Kernel

# A program with more terms than this is compiled with an eye to the time that takes.
_MANY_TERMS = 2000
_FEW_POINTS = 256
_KERNELS_PER_OBJECT = 128


class Code:
    """The distinct kernels of one plan. They are compiled when the first address is needed."""

    def __init__(self, found: Sequence[Kernel], machine: Target) -> None:
        self.target = machine
        self.names = {kernel: f"kernel{n}" for n, kernel in enumerate(dict.fromkeys(found))}
        self.is_large = sum(len(kernel.terms) for kernel in self.names) > _MANY_TERMS

    def source(self) -> str:
        """The LLVM IR of every kernel."""
        return str(self._module(list(self.names)))

    def objects(self) -> list[bytes]:
        """Object files that define every kernel."""
        levels: dict[int, list[Kernel]] = {}
        for kernel in self.names:
            level = 0 if self.is_large and _is_brief(kernel) else jit.DEFAULT_LEVEL
            levels.setdefault(level, []).append(kernel)
        objects = []
        for level, own in levels.items():
            for start in range(0, len(own), _KERNELS_PER_OBJECT):
                some = own[start : start + _KERNELS_PER_OBJECT]
                key = repr([self.is_large, *((self.names[kernel], kernel) for kernel in some)])
                build = functools.partial(self._module, some)
                objects.append(_compiled(key, build, self.target, level))
        return objects

    def address(self, kernel: Kernel) -> int:
        """Where a kernel's function lies, for as long as this object lives."""
        return self._library.address(self.names[kernel])

    @functools.cached_property
    def _library(self) -> jit.Library:
        return jit.load(self.objects())

    def _module(self, some: Sequence[Kernel]) -> Module:
        module = Module(self.target)
        for kernel in some:
            kernels.emit(module, self.names[kernel], kernel, is_frugal=self.is_large)
        return module


def _is_brief(kernel: Kernel) -> bool:
    """Whether a kernel runs too briefly for the quality of its code to matter."""
    points = math.prod(math.inf if axis.batched else axis.size for axis in kernel.axes)
    return points <= _FEW_POINTS


def runtime() -> jit.Library:
    """The driver and the shortcut, with the thread pool as large as it may now be."""
    parallel = pool.start()
    with llvm.binding():  # Its lock keeps two threads from loading one each.
        return _runtime(parallel)


@functools.cache
def _runtime(parallel: int) -> jit.Library:
    machine = target.named("host")

    def build() -> Module:
        module = Module(machine)
        driver.define(module)
        entry.define(module)
        return module

    code = _compiled("driver", build, machine, jit.DEFAULT_LEVEL)
    return jit.load([code], imports.addresses() | {pool.SYMBOL: parallel})


def _compiled(key: str, build: Callable[[], Module], machine: Target, level: int) -> bytes:
    key = f"{key} for {machine} at level {level}"
    code = cache.get(key)
    if code is None:
        code = jit.compile_object(str(build()), machine, level)
        cache.put(key, code)
    return code
