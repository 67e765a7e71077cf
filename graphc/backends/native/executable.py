"""A computation on this machine: from the cache if it is there, and else compiled."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from graphc.backends.base import Executable, intact
from graphc.backends.loading import load
from graphc.backends.native import cores, support, target
from graphc.backends.native.loaded import Loaded
from graphc.backends.native.shelf import Shelf
from graphc.errors import BackendError
from graphc.ir import Array, Batch, Computation
from graphc.ir.leaves import aligned_empty

if TYPE_CHECKING:
    from graphc.backends.native.compiler import Compilation

_PROFILE_SECONDS = 0.2


class NativeExecutable(Executable):
    """Code for another architecture can be compiled and read, but not run."""

    def __init__(self, computation: Computation) -> None:
        self.computation = computation
        self.target, self.threads = target.host(), cores.thread_count()
        self._compilation: Compilation | None = None
        support.prepare()  # LLVM can work on that while Python schedules.
        shelf = Shelf(computation, f"{self.threads} threads of {self.target}")
        image = shelf.get()
        if image is None:
            shelf.put(image := self.compilation.image)
        self.bytes_per_example = sum(map(image.saved_bytes, image.batches))
        self._loaded = None
        if self.target.architecture == target.named("host").architecture:
            self._loaded = Loaded(image, self.threads)
            self.shortcut, self.front = self._loaded.shortcut, self._loaded.front

    @property
    def compilation(self) -> Compilation:
        """With an image from the cache, only the reports need this."""
        if self._compilation is None:  # A cached_property's lock would be held across a fork.
            make = load("native.compiler").Compilation
            self._compilation = make(self.computation, self.target, self.threads)
        return self._compilation

    def run(self, inputs: Sequence[Array], sizes: Mapping[Batch, int]) -> list[Array]:
        loaded = self._runnable()
        return loaded.run(inputs, [intact(x, x.value) for x in loaded.image.variables], sizes)

    def explain(self) -> str:
        return self.compilation.explain()

    def source(self) -> str:
        return self.compilation.code.source()

    def profile(self, inputs: Sequence[Array], sizes: Mapping[Batch, int]) -> str:
        loaded, image = self._runnable(), self.compilation.image
        if loaded.image is not image:  # The times are to be those of the plan that is shown.
            loaded = Loaded(image, self.threads)
        values = [aligned_empty(x.shape, x.dtype) for x in image.variables]
        runs: list[NDArray[np.int64]] = []
        deadline = time.perf_counter() + _PROFILE_SECONDS
        while len(runs) < 3 or (time.perf_counter() < deadline and len(runs) < 1000):
            for copy, variable in zip(values, image.variables):
                copy[...] = intact(variable, variable.value)
            runs.append(np.zeros(len(self.compilation.layout.steps), np.int64))
            loaded.run(inputs, values, sizes, runs[-1])
        return self.compilation.profile((np.median(runs, axis=0) / 1e9).tolist(), sizes)

    def _runnable(self) -> Loaded:
        if self._loaded is None:
            raise BackendError(f"Code for {self.target.architecture} cannot run on this machine")
        return self._loaded
