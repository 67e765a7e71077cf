"""Puts every buffer of a native run against a page that cannot be touched, so a stray access kills.

python -m tests.backends.native.guarded FIRST STOP

checks that range of random graphs, with the vector width and the threads varying from seed to seed.
"""

import contextlib
import ctypes
import gc
import math
import mmap
import os
import sys
from types import SimpleNamespace
from unittest import mock

import numpy as np

from graphc.backends.native import code, compiler, executable, loaded, target
from graphc.schedule import cost, planner
from tests import random_graphs

PAGE = mmap.PAGESIZE


def _pages(nbytes):
    return -(-nbytes // PAGE) * PAGE


def _forbid(address):
    protect = ctypes.CDLL(None).mprotect
    assert protect(ctypes.c_void_p(address), ctypes.c_size_t(PAGE), 0) == 0


def _empty(shape, dtype, at_end):
    nbytes = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.frombuffer(mmap.mmap(-1, _pages(nbytes) + 2 * PAGE), np.uint8)
    _forbid(memory.ctypes.data)
    _forbid(memory.ctypes.data + memory.size - PAGE)
    return np.ndarray(shape, dtype, memory, memory.size - PAGE - nbytes if at_end else PAGE)


@contextlib.contextmanager
def guarded(at_end):
    """Native programs that are compiled inside have a guard after each buffer, or before it."""
    original = loaded.Loaded.run

    def pack(spans, _):
        offsets, top = {}, PAGE
        for buffer in spans:
            offsets[buffer] = top + (-buffer.nbytes % PAGE if at_end else 0)
            top += _pages(buffer.nbytes) + PAGE
        return offsets, top

    compile_plainly, layouts = compiler.Compilation.__init__, {}

    def compile_noting_layout(self, *arguments):
        compile_plainly(self, *arguments)
        layouts[id(self.image)] = self.layout

    class Arena(loaded._Arena):
        def __init__(self, image, *rest):
            def allocate(shape, dtype):
                memory = mmap.mmap(-1, image.arena.size + 2 * PAGE)
                return np.ndarray(shape, dtype, memory, -image.arena.buffers % PAGE)

            with mock.patch.object(loaded, "aligned_empty", allocate):
                super().__init__(image, *rest)
            _forbid(self.address + image.arena.size)
            layout = layouts[id(image)]
            own = layout.plan.private_bytes
            starts = {
                "shared": [image.arena.buffers],
                "private": [layout.private_start + n * own for n in range(layout.private_parts)],
            }
            for buffer in layout.plan.buffers:
                for start in starts.get(buffer.role, ()):
                    first = self.address + start + buffer.offset // PAGE * PAGE
                    _forbid(first - PAGE)
                    _forbid(first + _pages(buffer.nbytes))

    def moved(array):
        copy = _empty(array.shape, array.dtype, at_end)
        copy[...] = array
        return copy

    def run(self, inputs, values, *rest):
        copies = list(map(moved, values))
        numpy = SimpleNamespace(**{**vars(np), "empty": lambda *form: _empty(*form, at_end)})
        with mock.patch.object(loaded, "np", numpy):
            results = original(self, list(map(moved, inputs)), copies, *rest)
        for value, copy in zip(values, copies):
            value[...] = copy
        return [result.copy() for result in results]

    with (
        mock.patch.object(planner, "pack", pack),
        mock.patch.object(compiler.Compilation, "__init__", compile_noting_layout),
        mock.patch.object(executable, "Shelf", lambda *_: mock.Mock(get=lambda: None)),
        mock.patch.object(loaded, "_Arena", Arena),
        mock.patch.object(loaded.Loaded, "run", run),
    ):
        yield


def processors():
    """The values of GRAPHC_CPU that can run here."""
    host = target.named("host")
    return ["host", *(name for name in ("avx2", "sse2") if host.has(name))]


@contextlib.contextmanager
def varied(seed):
    """The processor, threads, guards' side, eagerness to share work, and thrift in compiling."""
    numbers = np.random.default_rng(seed)
    settings = {
        "GRAPHC_CPU": numbers.choice(["host", *processors()]),
        "GRAPHC_THREADS": str(numbers.choice([1, 2, 3, 5])),
    }
    with (
        mock.patch.dict(os.environ, settings),
        mock.patch.object(cost, "FORK", numbers.choice([cost.FORK, 1.0])),
        guarded(at_end=numbers.random() < 0.7),
        mock.patch.object(code, "_MANY_TERMS", numbers.choice([code._MANY_TERMS, 0], p=[0.7, 0.3])),
    ):
        yield


def main(first, stop):
    failures = 0
    gc.freeze()
    for seed in range(first, stop):
        print(seed, end="\r", file=sys.stderr, flush=True)  # The last one shown is what crashed.
        with varied(seed):
            problem = random_graphs.fault(
                random_graphs.generate(seed), random_graphs.on_backend("native")
            )
        if problem:
            failures += 1
            print(f"seed {seed}: {problem}", flush=True)
    print(f"{stop - first} graphs, {failures} failures")
    return failures > 0


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
