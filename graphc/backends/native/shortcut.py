"""Makes a program's Python function out of the code in `entry`, and the tables that it reads."""

from __future__ import annotations

import ctypes
import functools
import math
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphc.backends.native import spare
from graphc.backends.native.image import Image, address
from graphc.backends.native.records import Array, Entry
from graphc.ir import Batch

_METH_FASTCALL, _METH_KEYWORDS = 0x80, 0x02
_FRONT_SIGNATURE = b"call(*arrays, **options)\n--\n\n"  # As `inspect` reads a builtin's.
# NumPy's flags: C-contiguous and aligned, and then writable too.
_READABLE = 0x001 | 0x100
_WRITABLE = _READABLE | 0x400


def make_shortcut(function: int, image: Image, state: int, kept: object) -> Callable[..., Any]:
    """The function, which runs `image` in the arena at `state`, and keeps `kept` alive."""
    method = _method(b"shortcut", function, _METH_FASTCALL, None)
    return _bound(method, (*_tables(image, state), image, kept))


def make_front(function: int, shortcut: Any, *others: Callable[..., Any]) -> Callable[..., Any]:
    """`Executable.front` for a function from `make_shortcut`."""
    method = _method(b"call", function, _METH_FASTCALL | _METH_KEYWORDS, _FRONT_SIGNATURE)
    return _bound(method, (shortcut.__self__, *others))


def _bound(method: _Method, owner: tuple[Any, ...]) -> Callable[..., Any]:
    signature = ctypes.PYFUNCTYPE(
        ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
    )
    make = signature(("PyCFunction_NewEx", ctypes.pythonapi))
    result: Callable[..., Any] = make(ctypes.addressof(method), owner, None)
    return result


def _tables(image: Image, state: int) -> list[NDArray[np.int64]]:
    """The Entry, and the other tables that it points to."""
    tables: list[NDArray[np.int64]] = []

    def table(words: Sequence[float]) -> int:
        tables.append(np.array([*words, 0], np.int64))
        return address(tables[-1])

    arrays = []
    cells = {len(image.inputs) + n: id(x.cell) for n, x in enumerate(image.variables)}
    for number, kind in enumerate(image.arrays):
        shape = kind.shape if kind.batch is None else (0, *kind.shape)
        fields = {
            Array.TYPE: id(kind.dtype.type),
            Array.DTYPE: id(kind.dtype),
            Array.RANK: len(shape),
            Array.SHAPE: table(shape),
            Array.BATCH: -1 if kind.batch is None else image.batches.index(kind.batch),
            Array.BYTES: math.prod(kind.shape) * kind.dtype.itemsize,
            Array.FLAGS: _WRITABLE if number in cells else _READABLE,
            Array.CELL: cells.get(number, 0),
        }
        arrays += [fields.get(field, 0) for field in Array if field < Array.WORDS]
    variables_end = len(image.inputs) + len(image.variables)
    head = {
        Entry.STATE: state,
        Entry.STEPS: address(image.steps),
        Entry.END: address(image.steps) + image.steps.nbytes,
        Entry.CYCLES: min(image.cycles[None], 2**60),
        Entry.BATCHES: len(image.batches),
        Entry.BATCH_CYCLES: table([image.cycles.get(batch, 0) for batch in image.batches]),
        Entry.BATCH_LIMITS: table([_most_examples(image, batch) for batch in image.batches]),
        Entry.ARRAYS: table(arrays),
        Entry.INPUTS: len(image.inputs),
        Entry.VARIABLES: variables_end,
        Entry.OUTPUTS: variables_end + len(image.outputs),
        Entry.SAVED: len(image.arrays),
        Entry.LATE: table([len(image.late_inputs), *image.late_inputs]),
        Entry.WRITTEN: table([len(image.written), *image.written]),
    }
    table([head[field] for field in Entry])
    return tables[::-1]


def _most_examples(image: Image, batch: Batch) -> int:
    each = image.saved_bytes(batch)
    return spare.LEAST_BYTES // each if each else sys.maxsize


class _Method(ctypes.Structure):
    """Python's `PyMethodDef`."""

    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


@functools.cache
def _method(name: bytes, function: int, flags: int, doc: bytes | None) -> _Method:
    method = _Method(name, function, flags, doc)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(method))  # Functions read it as they die, at exit.
    return method
