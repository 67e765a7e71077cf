"""What the runtime asks of a back end."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from typing import Any

from graphc.errors import BackendError
from graphc.ir import Array, Batch, Variable, label

single_threaded: ContextVar[bool] = ContextVar("single_threaded", default=False)
"""Set by a caller that keeps every core busy itself: `Executable.run` then uses no other thread."""


class Executable(ABC):
    """A compiled `Computation`. It reads Variables itself, and writes them last or not at all.

    Each back end's module has a function `compile(computation)` that makes one from a lowered
    computation.
    """

    shortcut: Callable[..., tuple[Array, ...] | None] | None = None
    """Takes the inputs as the user gave them, and checks them in generated code.

    It gives the outputs, those of shape `()` as NumPy scalars. If anything is unusual it gives
    None, having changed nothing, and the caller goes the long way through `run`.
    """

    front: Callable[..., Callable[..., Any]] | None = None
    """Given `rebuild` and `otherwise`, makes a function that calls `shortcut` from machine code.

    That gives `rebuild` of the outputs, and passes every call that has keywords, or is declined,
    to `otherwise`.
    """

    bytes_per_example: int = 0
    """The working memory that each further example takes. The runtime cuts batches to bound it."""

    @abstractmethod
    def run(self, inputs: Sequence[Array], sizes: Mapping[Batch, int]) -> list[Array]:
        """The outputs, as new arrays that own their memory.

        The inputs are checked, C-contiguous and aligned; `sizes` has every batch's length; every
        Variable that is read has a value.
        """

    @abstractmethod
    def explain(self) -> str:
        """The steps, what was fused into each, and the memory that they need."""

    @abstractmethod
    def source(self) -> str:
        """The generated code."""

    @abstractmethod
    def profile(self, inputs: Sequence[Array], sizes: Mapping[Batch, int]) -> str:
        """The time of each step, with the user's lines. Changes no Variable."""


def intact(variable: Variable, value: Array) -> Array:
    """A Variable's NumPy array, if generated code can still use it. Users may have changed it."""
    is_same = (value.shape, value.dtype) == (variable.shape, variable.dtype)
    if not (is_same and value.flags.c_contiguous and value.flags.writeable):
        raise BackendError(
            f"The array of the Variable {label(variable)} has had its shape, dtype or flags "
            "changed in place: set .value to mend it",
            variable.source,
        )
    return value
