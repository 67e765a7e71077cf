"""The limit on memory: a quick refusal is kinder than being killed for want of it."""

from __future__ import annotations

import functools
import math
import os

from graphc.errors import BackendError


@functools.cache
def physical() -> float:
    """The bytes of memory in this machine; infinite if the system does not say."""
    try:
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    except (AttributeError, ValueError, OSError):
        return math.inf


def require(nbytes: int, what: str) -> None:
    """Raises if `what` needs more memory than the machine has."""
    if nbytes > physical():
        raise BackendError(
            f"{what} needs {nbytes / 1e9:,.1f} GB, over the limit of this machine's memory "
            f"({physical() / 1e9:,.1f} GB)"
        )
