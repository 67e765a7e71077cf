"""The shortcut: a Python function in machine code, since checking an array in Python takes 1 µs.

It is the same for every program. Its `self` is a tuple that starts with the program's `Entry`.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from graphc.backends.native.builder import (
    FLOAT32,
    FLOAT64,
    INT32,
    INT64,
    POINTER,
    UINT8,
    Function,
    Module,
    Pointer,
    Value,
)
from graphc.backends.native.imports import call, python_object
from graphc.backends.native.records import (
    CLAIM,
    ENTRY,
    EXECUTE,
    FIRST_ARRAY_BASE,
    FRONT,
    Array,
    Entry,
    State,
)

# Byte offsets in Python's objects, and in NumPy's arrays and dtypes.
_HEAD = object.__basicsize__
_TYPE, _VALUE = _HEAD - 8, _HEAD
_DATA, _RANK, _SHAPE, _DTYPE, _FLAGS = (_HEAD + offset for offset in (0, 8, 16, 40, 48))
_SCALAR_TYPE, _KIND, _BYTE_ORDER = _HEAD, _HEAD + 8, _HEAD + 10
_SWAPPED = ord(">" if sys.byteorder == "little" else "<")
_FLOAT32_MAX = float(np.finfo(np.float32).max)


def define(module: Module) -> None:
    """Adds the shortcut to a module that has the driver."""
    with module.function("accept", [POINTER] * 3, POINTER, internal=True) as fn:
        _accept(fn, *fn.params)
    with module.function("attempt", [POINTER] * 2, POINTER, internal=True) as fn:
        _Attempt(fn, *fn.params).emit()
    with module.function(ENTRY, [POINTER, POINTER, INT64], POINTER) as fn:
        owner, arguments, count = fn.params
        entry = call(fn, "PyTuple_GetItem", owner, 0).offset(_DATA).load_pointer()
        state, result = Entry.STATE.follow(entry), fn.var(python_object(fn, "None"))
        with (
            fn.if_(count == Entry.INPUTS.get(entry)),
            fn.if_(fn.call(module.symbols[CLAIM], state) != 0),
        ):
            result.set(fn.call(module.symbols["attempt"], entry, arguments))
            with _arrays(fn, entry, Entry.INPUTS, Entry.SAVED) as (_, array):
                call(fn, "Py_DecRef", Array.OBJECT.follow(array))
                Array.OBJECT.set(array, 0)
            State.BUSY.of(state).atomic_store(fn.const(0), "release")
        with fn.if_(_is(result.get(), python_object(fn, "None"))):
            call(fn, "Py_IncRef", result.get())
        fn.ret(result.get())
    with module.function(FRONT, [POINTER, POINTER, INT64, POINTER], POINTER) as fn:
        _front(fn, *fn.params)


def _front(fn: Function, owner: Pointer, arguments: Pointer, count: Value, names: Pointer) -> None:
    """`Executable.front`. Its `self` is the shortcut's own `self`, `rebuild` and `otherwise`."""

    def held(position: int) -> Any:
        return call(fn, "PyTuple_GetItem", owner, position)

    with fn.if_(names.is_null()):
        outputs = fn.call(fn.module.symbols[ENTRY], held(0), arguments, count)
        with fn.if_(outputs.is_null()):
            fn.ret(outputs)
        with fn.if_(~_is(outputs, python_object(fn, "None"))):
            (vector := fn.alloca(8)).store_pointer(outputs, 0)
            result = call(fn, "PyObject_Vectorcall", held(1), vector, 1, fn.null())
            call(fn, "Py_DecRef", outputs)
            fn.ret(result)
        call(fn, "Py_DecRef", outputs)
    fn.ret(call(fn, "PyObject_Vectorcall", held(2), arguments, count, names))


def _is(a: Pointer, b: Pointer) -> Value:
    return a.address() == b.address()


@contextmanager
def _arrays(
    fn: Function, entry: Pointer, after: Entry | None, through: Entry
) -> Iterator[tuple[Value, Pointer]]:
    """Loops over some kinds of array. The Entry's field for each kind says where it ends."""
    with fn.loop(0 if after is None else after.get(entry), through.get(entry)) as number:
        yield number, Entry.ARRAYS.follow(entry).offset(number * int(Array.WORDS), INT64)


def _accept(fn: Function, array: Pointer, given: Pointer, sizes: Pointer) -> None:
    """Gives the data of `given` if it is just what `array` describes, and otherwise null."""

    def refuse_unless(condition: Value) -> None:
        with fn.if_(~condition, likely=False):
            fn.ret(fn.null())

    kind, rank = given.offset(_TYPE).load_pointer(), Array.RANK.get(array)
    with fn.if_(~_is(kind, python_object(fn, "ndarray"))):
        refuse_unless((rank == 0) & (Array.CELL.get(array) == 0))
        with fn.if_(_is(kind, Array.TYPE.follow(array))):
            fn.ret(given.offset(_VALUE))
        is_float = Array.DTYPE.follow(array).offset(_KIND).load(UINT8) == ord("f")
        refuse_unless(is_float & _is(kind, python_object(fn, "float")))
        with fn.if_(Array.BYTES.get(array) == FLOAT64.itemsize):
            fn.ret(given.offset(_VALUE))
        number = given.offset(_VALUE).load(FLOAT64)
        refuse_unless((Array.BYTES.get(array) == FLOAT32.itemsize) & (abs(number) < _FLOAT32_MAX))
        Array.SCALAR.of(array).store(number.astype(FLOAT32))
        fn.ret(Array.SCALAR.of(array))
    dtype, flags = given.offset(_DTYPE).load_pointer(), Array.FLAGS.get(array)
    refuse_unless(
        _is(dtype.offset(_SCALAR_TYPE).load_pointer(), Array.TYPE.follow(array))
        & (dtype.offset(_BYTE_ORDER).load(UINT8) != _SWAPPED)
        & (given.offset(_FLAGS).load(INT32).astype(INT64) & flags == flags)
        & (given.offset(_RANK).load(INT32).astype(INT64) == rank)
    )
    shape, batch = given.offset(_SHAPE).load_pointer(), Array.BATCH.get(array)
    with fn.if_(batch >= 0):
        size, known = shape.load(INT64), sizes.offset(batch, INT64).load(INT64)
        refuse_unless((known < 0) | (known == size))
        sizes.offset(batch, INT64).store(size)
    with fn.loop((batch >= 0).astype(INT64), rank) as axis:
        sizes_there = (
            x.offset(axis, INT64).load(INT64) for x in (shape, Array.SHAPE.follow(array))
        )
        refuse_unless(next(sizes_there) == next(sizes_there))
    fn.ret(given.offset(_DATA).load_pointer())


class _Attempt:
    """Gives the tuple of outputs, None without a reference of its own, or null for an exception."""

    def __init__(self, fn: Function, entry: Pointer, arguments: Pointer) -> None:
        self.fn, self.entry, self.arguments = fn, entry, arguments
        self.state = Entry.STATE.follow(entry)
        self.sizes = State.SIZES.of(self.state)
        self.bases = State.BASES.follow(self.state).offset(FIRST_ARRAY_BASE, INT64)

    def emit(self) -> None:
        fn, entry = self.fn, self.entry
        self._take_arguments()
        cycles = fn.var(Entry.CYCLES.get(entry))
        with fn.loop(0, Entry.BATCHES.get(entry)) as batch:
            size = self.sizes.offset(batch, INT64).load(INT64)
            each, most = (
                table.follow(entry).offset(batch, INT64).load(INT64)
                for table in (Entry.BATCH_CYCLES, Entry.BATCH_LIMITS)
            )
            self._decline_if((size <= 0) | (size > most))
            cycles.set(cycles.get() + size * each)
        self._check_aliases()
        self._allocate()
        program = (Entry.STEPS.follow(entry), Entry.END.follow(entry), cycles.get())
        stop = fn.call(fn.module.symbols[EXECUTE], self.state, *program)
        self._fail_if(stop < 0)
        self._decline_if(stop > 0)
        self._give_outputs()

    def _decline_if(self, condition: Value) -> None:
        with self.fn.if_(condition, likely=False):
            self.fn.ret(python_object(self.fn, "None"))

    def _fail_if(self, condition: Value) -> None:
        with self.fn.if_(condition, likely=False):
            self.fn.ret(self.fn.null())

    def _take_arguments(self) -> None:
        fn = self.fn
        with fn.loop(0, Entry.BATCHES.get(self.entry)) as batch:
            self.sizes.offset(batch, INT64).store(fn.const(-1))
        with _arrays(fn, self.entry, None, Entry.VARIABLES) as (number, array):
            given = fn.var(fn.null())
            with fn.if_(Array.CELL.get(array) == 0):
                given.set(self.arguments.load_pointer(number))
            with fn.else_():  # Another thread may give the Variable a new array during the run.
                given.set(call(fn, "PyList_GetItem", Array.CELL.follow(array), 0))
                call(fn, "Py_IncRef", given.get())
                Array.OBJECT.set(array, given.get())
            data = fn.call(fn.module.symbols["accept"], array, given.get(), self.sizes)
            self._decline_if(data.is_null())
            self.bases.store_pointer(data, number)

    def _check_aliases(self) -> None:
        """Declines if an input that is read late lies in a Variable that is written by then."""
        with self._spans(Entry.LATE) as (start, stop), self._spans(Entry.WRITTEN) as (low, high):
            self._decline_if((start < high) & (low < stop))

    @contextmanager
    def _spans(self, numbers: Entry) -> Iterator[tuple[Value, Value]]:
        """Loops over the first and the last address of some arrays."""
        table = numbers.follow(self.entry)
        with self.fn.loop(0, table.load(INT64)) as position:
            number = table.offset(position + 1, INT64).load(INT64)
            array = Entry.ARRAYS.follow(self.entry).offset(number * int(Array.WORDS), INT64)
            start = self.bases.load_pointer(number).address()
            yield start, start + Array.BYTES.get(array)

    def _allocate(self) -> None:
        fn, null = self.fn, self.fn.null()
        with _arrays(fn, self.entry, Entry.VARIABLES, Entry.SAVED) as (number, array):
            rank, shape, batch = Array.RANK.get(array), Array.SHAPE.follow(array), Array.BATCH
            with fn.if_(rank == 0):
                self.bases.store_pointer(Array.SCALAR.of(array), number)
            with fn.else_():
                with fn.if_(batch.get(array) >= 0):
                    shape.store(self.sizes.offset(batch.get(array), INT64).load(INT64))
                call(fn, "Py_IncRef", Array.DTYPE.follow(array))
                form = (Array.DTYPE.follow(array), rank.astype(INT32), shape, null, null, 0, null)
                made = call(fn, "PyArray_NewFromDescr", python_object(fn, "ndarray"), *form)
                with fn.if_(made.is_null(), likely=False):  # The long way explains it better.
                    call(fn, "PyErr_Clear")
                    fn.ret(python_object(fn, "None"))
                Array.OBJECT.set(array, made)
                self.bases.store_pointer(made.offset(_DATA).load_pointer(), number)

    def _give_outputs(self) -> None:
        fn, first = self.fn, Entry.VARIABLES.get(self.entry)
        outputs = call(fn, "PyTuple_New", Entry.OUTPUTS.get(self.entry) - first)
        self._fail_if(outputs.is_null())
        with _arrays(fn, self.entry, Entry.VARIABLES, Entry.OUTPUTS) as (number, array):
            output = fn.var(Array.OBJECT.follow(array))
            Array.OBJECT.set(array, 0)
            with fn.if_(Array.RANK.get(array) == 0):
                value, dtype = Array.SCALAR.of(array), Array.DTYPE.follow(array)
                output.set(call(fn, "PyArray_Scalar", value, dtype, fn.null()))
                self._fail_if(output.get().is_null())
            call(fn, "PyTuple_SetItem", outputs, number - first, output.get())
        fn.ret(outputs)
