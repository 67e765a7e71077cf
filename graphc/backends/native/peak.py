"""Measures what this machine can do, so that a profile can say how near each kernel comes."""

from __future__ import annotations

import ctypes
import functools
import math
import time
from collections.abc import Callable

import numpy as np

from graphc.backends.native import jit, records, support
from graphc.backends.native.builder import FLOAT32, INT64, POINTER, Module
from graphc.backends.native.target import Target
from graphc.schedule.reports import Peak

_PARALLEL = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64)
_CHAINS = 12
_TURNS = 200_000
_TRIES = 5
_SECONDS, _PATIENT_SECONDS = 0.05, 1.0
_APART = 1.5  # Threads that take this many times as long as one alone are sharing cores.
_STREAM_BYTES = 128 << 20


@functools.cache
def measure(target: Target, threads: int) -> Peak:
    """The rate of float32 multiply-adds, and of reading memory, on all the threads."""
    lanes, each = target.vector_bytes // 4, _STREAM_BYTES // threads // 1024 * 256
    module = Module(target)
    with module.function("arithmetic", [POINTER, INT64]) as fn:
        data = fn.params[0].offset(fn.params[1] * each, FLOAT32)
        chains = [fn.var(data.offset(n, FLOAT32).load(FLOAT32, lanes)) for n in range(_CHAINS)]
        factor = data.load(FLOAT32, lanes)
        with fn.loop(0, _TURNS):
            for chain in chains:
                chain.set(fn.fma(factor, factor, chain.get()))
        for number, chain in enumerate(chains):
            data.offset((number + 2) * lanes, FLOAT32).store(chain.get())
    with module.function("reading", [POINTER, INT64]) as fn:
        data = fn.params[0].offset(fn.params[1] * each, FLOAT32)
        total = fn.var(fn.const(0, FLOAT32, 4 * lanes))
        with fn.loop(0, each, 4 * lanes) as position:
            total.set(total.get() + data.offset(position, FLOAT32).load(FLOAT32, 4 * lanes))
        data.store(total.get())
    library = jit.load([jit.compile_object(str(module), target)])
    parallel, memory = (
        _PARALLEL(support.library().address(records.PARALLEL)),
        np.ones(each * threads, np.float32),
    )

    def seconds(name: str, parts: int) -> float:
        start = time.perf_counter()
        parallel(library.address(name), memory.ctypes.data, parts)
        return time.perf_counter() - start

    alone = min(seconds("arithmetic", 1) for _ in range(_TRIES))
    together = _best(lambda: seconds("arithmetic", threads), expected=_APART * alone)
    flops = 2 * lanes * _CHAINS * _TURNS * threads / together
    return Peak(flops, memory.nbytes / _best(lambda: seconds("reading", threads)))


def _best(timer: Callable[[], float], expected: float = math.inf) -> float:
    """The least of some times, and of many more while none is as short as `expected`.

    The system, or a virtual machine's host, may keep two threads on one core for a good while.
    """
    best, spent, tries = math.inf, 0.0, 0
    while tries < _TRIES or spent < (_SECONDS if best <= expected else _PATIENT_SECONDS):
        taken = timer()
        best, spent, tries = min(best, taken), spent + taken, tries + 1
    return best
