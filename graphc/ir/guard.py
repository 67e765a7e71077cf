"""Keeps updates whole when several threads run programs.

Back ends write Variables in place, with the GIL released. So runs that update take turns, under one
lock. A run that only reads takes no lock: if an update overlapped it, it is repeated with one.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from graphc.ir.devices import on_device

T = TypeVar("T")

lock = threading.RLock()
"""Held from the reading of old values to the writing of new ones, so that no update is lost.

Moving a Variable to a device, or back, is such a reading and writing too.
"""

_version: int | None = 1
"""Changes with each update, and is None during one."""

queued: dict[int, tuple[Hashable, Any]] = {}
"""On each GPU: the stream of the latest update, and a CuPy stream or event that ends with it.

An update is only queued when its run returns, and other streams do not wait for it by themselves.
"""


def wait_on(device: int, stream: Hashable = None) -> None:
    """Waits for the updates on a GPU, unless they come before new work on `stream` anyway."""
    writer, end = queued.get(device, (stream, None))
    if writer != stream:
        end.synchronize()


def settled(array: Any) -> Any:
    """A Variable's array, once no GPU is writing it."""
    if on_device(array):
        wait_on(array.data.device_id)
    return array


def writing(function: Callable[..., T]) -> Callable[..., T]:
    """`function`, for one that may write Variables."""

    def exclusive(*arguments: Any) -> T:
        global _version
        with lock:
            before = _version  # It is None already if a CustomOp runs a program of its own.
            try:
                _version = None
                return function(*arguments)
            finally:
                _version = before and before + 1

    return exclusive


def reading(function: Callable[..., T]) -> Callable[..., T]:
    """`function`, for one that reads Variables and may be repeated."""

    def consistent(*arguments: Any) -> T:
        if before := _version:
            try:
                result = function(*arguments)
                if before == _version:
                    return result
            except Exception:
                if before == _version:
                    raise
        with lock:
            return function(*arguments)

    return consistent


def _start_child() -> None:
    """The thread that held the lock does not exist in a forked child."""
    global lock, _version
    lock, _version = threading.RLock(), 1


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_start_child)
