"""Runs code from the builder on arrays."""

import ctypes
import re

import numpy as np
import pytest

pytest.importorskip("llvmlite")

from graphc.backends.native import jit, target
from graphc.backends.native.builder import INT64, POINTER, Module


def runnable(name):
    """The named target, or a skip where this machine cannot run its code."""
    chosen, machine = target.named(name), target.named("host")
    needed = [flag[1:] for flag in chosen.features.split(",") if flag.startswith("+")]
    if chosen.architecture != machine.architecture or not all(map(machine.has, needed)):
        pytest.skip(f"this machine cannot run {name} code")
    return chosen


def link(module, name="main", symbols=None):
    """The module's function as a callable on arrays and ints, which returns an int64."""
    library = jit.load([jit.compile_object(str(module), module.target)], symbols)

    def call(*arguments):
        words = [a.ctypes.data if isinstance(a, np.ndarray) else a for a in arguments]
        signature = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_int64] * len(words))
        return signature(library.address(name))(*words)

    return call


def map_module(body, dtypes, lanes, chosen):
    """A module that applies `body` (Values to a dict of Values) along arrays, and its dtypes."""
    module, dtypes = Module(chosen), list(map(np.dtype, dtypes))
    with module.function("main", [POINTER, POINTER, INT64]) as fn:
        sources, sinks, count = fn.params
        with fn.loop(0, count, lanes) as i:
            operands = [
                sources.load_pointer(k).offset(i, dtype).load(dtype, lanes)
                for k, dtype in enumerate(dtypes)
            ]
            results = body(*operands)
            for k, result in enumerate(results.values()):
                sinks.load_pointer(k).offset(i, result.dtype).store(result.splat(lanes))
    return module, {key: result.dtype for key, result in results.items()}


def map_arrays(body, arrays, lanes, chosen):
    """The dict of arrays that `body` gives, element by element."""
    module, dtypes = map_module(body, [array.dtype for array in arrays], lanes, chosen)
    count = len(arrays[0])
    sources = [np.resize(array, count + lanes) for array in arrays]
    sinks = {key: np.empty(count + lanes, dtype) for key, dtype in dtypes.items()}
    tables = (np.array([a.ctypes.data for a in group]) for group in (sources, sinks.values()))
    link(module)(*tables, count)
    return {key: sink[:count] for key, sink in sinks.items()}


def called(module):
    """The names of all the functions that the module's machine code calls."""
    text = jit.assembly(str(module), module.target)
    return set(re.findall(r'^\s+(?:callq|bl)\s+"?_?([\w.]+)', text, re.MULTILINE))
