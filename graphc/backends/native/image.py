"""A compiled program as plain data. It holds no address, so another process can load it."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from graphc.ir import Batch, Node, Type, Variable


class Arena(NamedTuple):
    """The parts of a run's working memory, in bytes. It starts with the `State`."""

    bases: int
    buffers: int
    scratch: int
    """Where the threads' room for products starts."""
    scratch_each: int
    size: int


class Image(NamedTuple):
    """All that a run needs.

    Steps find memory and code by the number of a base: those that `records` names, and then one
    for each of the `arrays`, the `constants` and the `functions`.
    """

    objects: dict[str, bytes]
    """Pickled lists of object files, by their keys in the cache."""
    functions: list[str]
    constants: list[NDArray[Any]]
    steps: NDArray[np.int64]
    inputs: list[Type]
    variables: list[Variable]
    outputs: list[Type]
    saved: list[Type]
    batches: list[Batch]
    checks: list[Node]
    """The CheckIndex node of each fault's tag, counting from 1."""
    late_inputs: list[int]
    """The arrays that are read after a Variable has changed, and so must not lie in one."""
    written: list[int]
    cycles: dict[Batch | None, float]
    """An estimate for each example of each batch, and under None for all the rest."""
    registers: int
    arena: Arena
    host: Callable[..., Callable[[], None]] | None = None
    """Makes the function that serves one run's host calls, if there are any."""

    @property
    def arrays(self) -> list[Type]:
        """What a run is given, and what it allocates."""
        return [*self.inputs, *(x.type for x in self.variables), *self.outputs, *self.saved]

    def saved_bytes(self, batch: Batch) -> int:
        """Those that a run keeps from sweep to sweep, for each example of a batch."""
        return sum(math.prod(x.shape) * x.dtype.itemsize for x in self.saved if x.batch == batch)


def address(array: NDArray[np.generic]) -> int:
    """Where an array's data starts."""
    return int(array.__array_interface__["data"][0])
