"""A stage as a function that can be sent to another process, and is compiled there once."""

from __future__ import annotations

import functools
import io
import pickle
import threading
from typing import Any

from graphc import backends
from graphc.backends.base import single_threaded
from graphc.ir import Array, Computation, Variable
from graphc.runtime import arrays
from graphc.runtime.sizes import Sizes


class Portable:
    """It travels as bytes, which only a process that calls it unpacks."""

    def __init__(self, computation: Computation | bytes, backend: str) -> None:
        self._computation, self._backend = computation, backend
        self._executable: backends.Executable | None = None
        self._packed = computation if isinstance(computation, bytes) else None
        self._lock = threading.Lock()

    def __call__(self, sizes: Sizes, values: list[Any]) -> list[Array]:
        """The outputs, computed on this thread alone: a scheduler has work for the other cores."""
        with self._lock:
            if isinstance(self._computation, bytes):
                self._computation = pickle.loads(self._computation)
            computation = self._computation
            assert isinstance(computation, Computation)
            if self._executable is None:
                backend = backends.choose(self._backend)
                self._executable = backends.compile_with(backend, computation)
        inputs = [
            arrays.exactly(node, x, sizes[node.batch]) if node.batch else arrays.convert(node, x)
            for node, x in zip(computation.inputs, values)
        ]
        token = single_threaded.set(True)
        try:
            return self._executable.run(inputs, sizes)
        finally:
            single_threaded.reset(token)

    def __reduce__(self) -> tuple[Any, ...]:
        if self._packed is None:
            self._packed = _pack(self._computation)
        return _received, (self._packed, self._backend)


@functools.lru_cache(maxsize=32)
def _received(packed: bytes, backend: str) -> Portable:
    return Portable(packed, backend)


def _pack(computation: object) -> bytes:
    import cloudpickle

    class Packer(cloudpickle.Pickler):  # type: ignore[misc]
        def reducer_override(self, value: Any) -> Any:
            """A stage is fed its Variables, and refers to them only to name them in errors."""
            if isinstance(value, Variable):
                empty = functools.partial(Variable, name=value.name)
                return empty, (value.shape, None, value.dtype)
            return super().reducer_override(value)

    file = io.BytesIO()
    Packer(file).dump(computation)
    return file.getvalue()
