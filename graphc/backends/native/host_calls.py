"""The steps that the driver hands back to Python."""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphc.backends.native.records import State
from graphc.backends.native.steps import Frame
from graphc.backends.native.tables import Layout
from graphc.ops.custom import CustomCall
from graphc.schedule.layout import whole_place
from graphc.schedule.plan import HostCall, Place


class HostCalls:
    """Serves one run. `owners` hold the memory that `bases` point to."""

    def __init__(
        self, layout: Layout, state: NDArray[np.int64], bases: NDArray[np.int64], owners: object
    ) -> None:
        self.layout, self.state, self.bases, self.owners = layout, state, bases, owners

    def __call__(self) -> None:
        """Evaluates the step that the driver has stopped at."""
        step = self.layout.steps[self.state[State.HOST_STEP]]
        assert isinstance(step, HostCall)
        frame = ctypes.cast(int(self.state[State.HOST_FRAME]), ctypes.POINTER(ctypes.c_int64))
        inputs = []
        for place in step.inputs:
            array = self._view(place, frame)
            # A user's code may keep what it is given, and the arena will be written again.
            if isinstance(step.node.op, CustomCall) and place.buffer.node is None:
                array = array.copy()
            array.flags.writeable = False
            inputs.append(array)
        with np.errstate(all="ignore"):
            results = step.node.op.evaluate(np, step.node, *inputs)
        for place, result in zip(step.outputs, results if step.node.type.parts else [results]):
            self._view(place, frame)[...] = result

    def _view(self, place: Place, frame: Any) -> NDArray[Any]:
        operand, shape, strides = whole_place(place, frame[Frame.EXAMPLES])
        dtype = place.buffer.dtype
        if 0 in shape:
            return np.empty(shape, dtype)
        base, offset, moves = self.layout.operand(operand)
        offset += sum(frame[Frame.REGISTERS + register] * stride for register, stride in moves)
        elements = 1 + sum((size - 1) * stride for size, stride in zip(shape, strides))
        span = ctypes.c_char * (elements * dtype.itemsize)
        memory: Any = span.from_address(int(self.bases[base]) + offset)
        memory.owner = self  # A view may outlive the run, if only in a traceback.
        steps = tuple(stride * dtype.itemsize for stride in strides)
        return np.ndarray(shape, dtype, memory, strides=steps)
