"""What the host does in one run: stretches of launches, and what has to come between them."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator
from typing import TypeAlias

import numpy as np

from graphc.backends.cupy import device
from graphc.backends.cupy.code import Code
from graphc.backends.cupy.layout import Catalogue, Layout
from graphc.backends.cupy.script import LONG_WORK, Call, Evaluation, View, commands
from graphc.backends.cupy.stretch import Bases, Stretch
from graphc.ir import Array
from graphc.ops.custom import CustomCall
from graphc.ops.primitives import CheckIndex
from graphc.schedule.plan import Commit

Action: TypeAlias = Callable[[Bases], None]

_LONGEST_STRETCH = 2048
"""Between two stretches, Ctrl-C can be heard."""


class Actions:
    """Those of a run on the current device and stream. They are made as they are asked for."""

    def __init__(self, catalogue: Catalogue, layout: Layout, code: Code) -> None:
        cuda = device.library().cuda
        self._catalogue, self._layout, self._stream = catalogue, layout, cuda.get_current_stream()
        self._handles = code.load(layout.routines())
        self._checked = cuda.Event(disable_timing=True)
        self.fault = np.frombuffer(cuda.alloc_pinned_memory(16), np.int64, 2)
        """The tag and the value of a bad index. Kernels write here, in the host's memory."""
        self.fault[:] = 0

    def __iter__(self) -> Iterator[Action]:
        """In order.

        The host must know of a bad index before it calls a CustomOp, writes a Variable or returns.
        It waits only for the last kernel that checks one, with the work after that already queued.
        """
        calls: list[Call] = []
        checking, queued, is_unchecked, is_committed = 0, 0, False, False

        def flush(is_due: bool) -> Iterator[Action]:
            nonlocal checking, is_unchecked
            if checking:
                yield Stretch(calls[:checking], self._handles, self._stream)
                yield lambda _: self._checked.record(self._stream)
            if calls[checking:]:
                yield Stretch(calls[checking:], self._handles, self._stream)
            if is_due and is_unchecked:
                yield lambda _: self._report()
            calls.clear()
            checking, is_unchecked = 0, is_unchecked and not is_due

        for command in commands(self._catalogue.plan.steps, self._layout):
            if isinstance(command, Call):
                calls.append(command)
                if command.step in self._catalogue.checking:
                    checking, is_unchecked = len(calls), True
                queued += command.work
                if (len(calls) >= _LONGEST_STRETCH or queued >= LONG_WORK) and not is_committed:
                    yield from flush(is_due=False)
                    if queued >= LONG_WORK:  # Work that is queued cannot be interrupted.
                        yield lambda _: self._stream.synchronize()
                        queued = 0
            elif isinstance(command, Evaluation):
                yield from flush(is_due=isinstance(command.node.op, CustomCall))
                yield functools.partial(_evaluate, command)
            else:
                is_committed = True
                if is_unchecked:
                    yield from flush(is_due=True)
        yield from flush(is_due=True)

    def one_by_one(self) -> Iterator[tuple[Call | Evaluation, Action]]:
        """Each command with an action of its own, for a profile."""
        for command in commands(self._catalogue.plan.steps, self._layout):
            if isinstance(command, Call):
                yield command, Stretch([command], self._handles, self._stream)
            elif not isinstance(command, Commit):
                yield command, functools.partial(_evaluate, command)

    def check(self) -> None:
        """Waits for all that is queued, and raises if an index was out of range."""
        self._checked.record(self._stream)
        self._report()

    def _report(self) -> None:
        self._checked.synchronize()
        tag, value = self.fault.tolist()
        if tag:
            node = self._catalogue.plan.checks[tag - 1]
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
