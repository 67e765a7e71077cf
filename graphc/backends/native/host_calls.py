"""The steps that the driver hands back to Python."""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphc.backends.native.records import Frame, State
from graphc.backends.native.tables import Layout
from graphc.schedule.layout import whole_place
from graphc.schedule.plan import HostCall, Place

_CALLBACK = ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.POINTER(ctypes.c_int64))


class HostCalls:
    """Serves one run. `address` is a C function of a step's number and the caller's Frame."""

    def __init__(self, layout: Layout, state: NDArray[np.int64], bases: NDArray[np.int64]) -> None:
        self.layout, self.state, self.bases = layout, state, bases
        self.error: BaseException | None = None
        self.callback = _CALLBACK(self._serve)

    @property
    def address(self) -> int:
        """Valid for as long as this object lives."""
        return ctypes.cast(self.callback, ctypes.c_void_p).value or 0

    def _serve(self, number: int, frame: Any) -> None:
        # An exception cannot pass through the driver, so the run counts as failed until the end.
        self.state[State.STOP] = -1
        try:
            step = self.layout.steps[number]
            assert isinstance(step, HostCall)
            inputs = [self._view(place, frame) for place in step.inputs]
            for array in inputs:
                array.flags.writeable = False
            with np.errstate(all="ignore"):
                results = step.node.op.evaluate(np, step.node, *inputs)
            for place, result in zip(step.outputs, results if step.node.type.parts else [results]):
                self._view(place, frame)[...] = result
            self.state[State.STOP] = 0
        except BaseException as error:
            self.error = error

    def _view(self, place: Place, frame: Any) -> NDArray[Any]:
        operand, shape, strides = whole_place(place, frame[Frame.EXAMPLES])
        dtype = place.buffer.dtype
        if 0 in shape:
            return np.empty(shape, dtype)
        base, offset, moves = self.layout.operand(operand)
        offset += sum(frame[Frame.REGISTERS + register] * stride for register, stride in moves)
        elements = 1 + sum((size - 1) * stride for size, stride in zip(shape, strides))
        span = ctypes.c_char * (elements * dtype.itemsize)
        memory = memoryview(span.from_address(int(self.bases[base]) + offset))
        steps = tuple(stride * dtype.itemsize for stride in strides)
        return np.ndarray(shape, dtype, memory, strides=steps)
