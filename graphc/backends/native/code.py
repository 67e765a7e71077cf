"""Machine code for a plan's kernels, by way of the disk cache."""

from __future__ import annotations

import hashlib
import math
import pickle
from collections.abc import Sequence

from graphc.backends import cache
from graphc.backends.native import cores, jit, kernels
from graphc.backends.native.builder import Module
from graphc.backends.native.target import Target
from graphc.schedule.kernel import Kernel
from graphc.schedule.numbers import pass_numbers
from graphc.schedule.plan import Launch

# A program with more terms than this is compiled with an eye to the time that takes.
_MANY_TERMS = 2000
_FEW_POINTS = 256
_KERNELS_PER_OBJECT = 128
_MOST_THREADS = 8  # Each takes memory of its own.


class Code:
    """The distinct kernels of one plan. If it is large, its launches are made to share them."""

    def __init__(self, launches: Sequence[Launch], machine: Target) -> None:
        self.target = machine
        self.is_large = sum(len(x.terms) for x in _distinct(launches)) > _MANY_TERMS
        if self.is_large:
            pass_numbers(launches)
        self.names = {kernel: f"kernel{n}" for n, kernel in enumerate(_distinct(launches))}
        self.scratch_bytes = max((kernels.scratch_bytes(x, machine) for x in self.names), default=0)

    def source(self) -> str:
        """The LLVM IR of every kernel."""
        return str(self._module(list(self.names)))

    def objects(self) -> dict[str, bytes]:
        """Bundles of object files that define every kernel, by their keys in the cache."""
        levels: dict[int, list[Kernel]] = {}
        for kernel in self.names:
            level = 0 if self.is_large and _is_brief(kernel) else jit.DEFAULT_LEVEL
            levels.setdefault(level, []).append(kernel)
        return dict(
            self._object(own[start : start + _KERNELS_PER_OBJECT], level)
            for level, own in levels.items()
            for start in range(0, len(own), _KERNELS_PER_OBJECT)
        )

    def _object(self, some: Sequence[Kernel], level: int) -> tuple[str, bytes]:
        facts = [self.target, level, self.is_large, *((self.names[x], x) for x in some)]
        key = hashlib.sha256(repr(facts).encode()).hexdigest()
        return key, cache.fetch(key, lambda: self._compiled(some, level))

    def _compiled(self, some: Sequence[Kernel], level: int) -> bytes:
        module = self._module(some, prefix=f"{self.names[some[0]]}.")
        parts = module.parts(min(cores.thread_count(), _MOST_THREADS))
        return pickle.dumps(jit.compile_objects(parts, self.target, level))

    def _module(self, some: Sequence[Kernel], prefix: str = "") -> Module:
        module = Module(self.target, prefix)
        for kernel in some:
            kernels.emit(module, self.names[kernel], kernel, is_frugal=self.is_large)
        return module


def _distinct(launches: Sequence[Launch]) -> list[Kernel]:
    return list(dict.fromkeys(launch.kernel for launch in launches))


def _is_brief(kernel: Kernel) -> bool:
    """Whether a kernel runs too briefly for the quality of its code to matter."""
    points = math.prod(math.inf if axis.batched else axis.size for axis in kernel.axes)
    return points <= _FEW_POINTS
