"""A plan bound to a device, a stream and the lengths of its batches."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from graphc.backends import memory
from graphc.backends.cupy import device, variables
from graphc.backends.cupy.blas import Gemm
from graphc.backends.cupy.code import Code
from graphc.backends.cupy.layout import Catalogue, Layout
from graphc.backends.cupy.script import LONG_WORK, Call, Evaluation, View, commands
from graphc.backends.cupy.stretch import MOST_RECORDINGS, Bases, Stretch, call_all
from graphc.ir import Array, Batch
from graphc.ops.primitives import CheckIndex
from graphc.schedule.plan import Buffer, Commit

Action: TypeAlias = Callable[[Bases], None]

_PACK_BYTES = 16
_LONGEST_STRETCH = 2048
"""Between two stretches, Ctrl-C can be heard."""
_MOST_KEPT_ACTIONS = 64
"""A longer run is written out afresh each time, as it goes."""
_LARGEST_KEPT_ARENA = 64 << 20
"""A larger one goes back to CuPy's pool after each run, for other programs to use."""
_LARGEST_STAGED = 4 << 20


class Binding:
    """Serves one run at a time."""

    def __init__(
        self, catalogue: Catalogue, sizes: Mapping[Batch, int], code: Code, constants: Array
    ) -> None:
        self._cupy = cupy = device.library()
        self._catalogue, self._plan, self._constants = catalogue, catalogue.plan, constants
        self._device, self.stream = cupy.cuda.runtime.getDevice(), cupy.cuda.get_current_stream()
        self._layout = Layout(catalogue, sizes)
        routines = (own.routine for step in self._layout.passes.values() for own in step)
        self._handles = code.load(x for x in routines if not isinstance(x, Gemm))

        self._fault = np.frombuffer(cupy.cuda.alloc_pinned_memory(16), np.int64, 2)
        self._fault[:] = 0
        self._checked = cupy.cuda.Event(disable_timing=True)
        words = [0, self._fault.ctypes.data, *map(sizes.__getitem__, catalogue.batches)]
        self._state = cupy.asarray(np.array(words, np.int64), blocking=True)
        self._fixed = (0, self._state.data.ptr, constants.data.ptr)
        nbytes = self._layout.arena_bytes
        self._arena = cupy.cuda.alloc(nbytes) if nbytes <= _LARGEST_KEPT_ARENA else None

        def shape(buffer: Buffer) -> tuple[int, ...]:
            return (sizes[buffer.batch], *buffer.shape) if buffer.batch else buffer.shape

        self._outputs = [(shape(x), x.dtype) for x in self._plan.outputs]
        self._output_bytes = sum(math.prod(shape) * x.itemsize for shape, x in self._outputs)
        first = list(itertools.islice(self._cut(), _MOST_KEPT_ACTIONS + 1))
        self._actions = first if len(first) <= _MOST_KEPT_ACTIONS else None
        recordable = sum(x.recordable for x in self._actions or () if isinstance(x, Stretch))
        self._is_worth_staging = recordable > 2 * len([*self._plan.inputs, *self._outputs])
        self._seen: set[Bases] = set()
        self._stages: dict[int, Any] = {}

    def run(
        self, inputs: Sequence[Array], on_device: bool, instead: Action | None = None
    ) -> list[Array]:
        """The outputs, as CuPy arrays if `on_device`. With `instead`, no Variable changes."""
        cupy, stream, cuda = self._cupy, self.stream.ptr, self._cupy.cuda
        if not on_device:
            memory.require(self._output_bytes, "This run")
        arena = self._arena or cuda.alloc(self._layout.arena_bytes)
        bases, kept = [*self._fixed, arena.ptr], []
        copy, either_way = cuda.runtime.memcpyAsync, cuda.runtime.memcpyDefault
        # A recording is of fixed addresses. If the arrays keep moving, small ones are copied.
        staged = _LARGEST_STAGED if len(self._seen) >= MOST_RECORDINGS else -1

        for array in inputs:
            is_host = isinstance(array, np.ndarray)
            address = array.ctypes.data if is_host else array.data.ptr
            if is_host or address % _PACK_BYTES or array.nbytes <= staged:
                kept.append(self._stage(len(bases), array.nbytes))
                copy(kept[-1].ptr, address, array.nbytes, either_way, stream)
                address = kept[-1].ptr
            bases.append(address)

        copies = []
        for variable in self._catalogue.variables:
            value = variable.cell[0]
            if isinstance(value, np.ndarray) or value.data.device_id != self._device:
                del value  # It would count as the user's.
                value = variables.fetch(variable)
            if instead is not None and variable in self._catalogue.written:
                value = value.copy()
            elif isinstance(variable.cell[0], np.ndarray) and variable in self._catalogue.written:
                kept.append(variable.cell[0])
                target = kept[-1].ctypes.data
                copies.append((copy, target, value.data.ptr, value.nbytes, either_way, stream))
            kept.append(value)
            bases.append(value.data.ptr)
        must_wait = bool(copies) or not on_device

        outputs: list[Array] = list(
            itertools.starmap(cupy.ndarray if on_device else np.empty, self._outputs)
        )
        for array in outputs:
            address = array.data.ptr if on_device else array.ctypes.data
            if not on_device or array.nbytes <= staged:
                kept.append(self._stage(len(bases), array.nbytes))
                copies.append((copy, address, kept[-1].ptr, array.nbytes, either_way, stream))
                address = kept[-1].ptr
            bases.append(address)

        key = tuple(bases)
        if self._is_worth_staging and staged < 0:
            self._seen.add(key)
        for action in [instead] if instead else self._actions or self._cut():
            action(key)
        if copies:
            call_all(copies)
        if must_wait:
            self.stream.synchronize()
        return outputs

    def _stage(self, base: int, nbytes: int) -> Any:
        """Device memory for an array. A small one has the same at each run."""
        if nbytes > _LARGEST_STAGED:
            return self._cupy.cuda.alloc(nbytes)
        if base not in self._stages:
            self._stages[base] = self._cupy.cuda.alloc(nbytes)
        return self._stages[base]

    def _cut(self) -> Iterator[Action]:
        """The run as stretches, and what the host does between them.

        The host must know of a bad index before it evaluates a node, writes a Variable or returns.
        It waits only for the last kernel that checks one, with the work after that already queued.
        """
        calls: list[Call] = []
        checking, queued, is_unchecked, is_committed = 0, 0, False, False

        def flush(is_due: bool) -> Iterator[Action]:
            nonlocal checking, is_unchecked
            if checking:
                yield Stretch(calls[:checking], self._handles, self.stream)
                yield functools.partial(_record, self._checked, self.stream)
            if calls[checking:]:
                yield Stretch(calls[checking:], self._handles, self.stream)
            if is_due and is_unchecked:
                yield functools.partial(_check, self._checked, self._fault, self._plan.checks)
            calls.clear()
            checking, is_unchecked = 0, is_unchecked and not is_due

        for command in commands(self._plan.steps, self._layout):
            if isinstance(command, Call):
                calls.append(command)
                if command.step in self._catalogue.checking:
                    checking, is_unchecked = len(calls), True
                queued += command.work
                if (len(calls) >= _LONGEST_STRETCH or queued >= LONG_WORK) and not is_committed:
                    yield from flush(is_due=False)
                    if queued >= LONG_WORK:  # Work that is queued cannot be interrupted.
                        yield functools.partial(_wait, self.stream)
                        queued = 0
            elif isinstance(command, Evaluation):
                yield from flush(is_due=True)
                yield functools.partial(_evaluate, command)
            else:
                is_committed = True
                if is_unchecked:
                    yield from flush(is_due=True)
        yield from flush(is_due=True)

    def one_by_one(self) -> Iterator[tuple[Call | Evaluation, Action]]:
        """Each command with an action of its own, for a profile."""
        for command in commands(self._plan.steps, self._layout):
            if isinstance(command, Call):
                yield command, Stretch([command], self._handles, self.stream)
            elif not isinstance(command, Commit):
                yield command, functools.partial(_evaluate, command)

    def check(self) -> None:
        """Waits for all that is queued, and raises if an index was out of range."""
        self._checked.record(self.stream)
        _check(self._checked, self._fault, self._plan.checks, ())


def _record(event: Any, stream: Any, bases: Bases) -> None:
    event.record(stream)


def _wait(stream: Any, bases: Bases) -> None:
    stream.synchronize()


def _check(event: Any, fault: Array, checks: Sequence[Any], bases: Bases) -> None:
    event.synchronize()
    tag, value = fault.tolist()
    if tag:
        node = checks[tag - 1]
        assert isinstance(node.op, CheckIndex)
        raise node.op.error(node, value % 2**64 if node.inputs[0].dtype.kind == "u" else value)


def _evaluate(command: Evaluation, bases: Bases) -> None:
    node = command.node
    # CuPy has no read-only arrays, so only a copy keeps a feed or a Variable from being written to.
    inputs = [_array(view, bases).copy() for view in command.inputs]
    results = node.op.evaluate(device.library(), node, *inputs)
    for view, result in zip(command.outputs, results if node.type.parts else [results]):
        _array(view, bases)[...] = result


def _array(view: View, bases: Bases) -> Array:
    cupy, (base, offset) = device.library(), view.address
    if not math.prod(view.shape):
        return cupy.empty(view.shape, view.dtype)
    last = sum((size - 1) * stride for size, stride in zip(view.shape, view.strides))
    nbytes, number = last + view.dtype.itemsize, cupy.cuda.runtime.getDevice()
    span = cupy.cuda.UnownedMemory(bases[base] + offset, nbytes, None, number)
    return cupy.ndarray(view.shape, view.dtype, cupy.cuda.MemoryPointer(span, 0), view.strides)
