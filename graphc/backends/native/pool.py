"""The process's one thread pool: how many threads it may use, and where its code lies.

`workers.py` describes the function that generated code calls.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import math
import os
from pathlib import Path

from graphc.backends import cache
from graphc.backends.native import jit, llvm, target, workers
from graphc.backends.native.workers import MAX_THREADS, SYMBOL
from graphc.errors import BackendError

__all__ = ["MAX_THREADS", "SYMBOL", "start", "thread_count"]

_HAS_PTHREADS = os.name == "posix"


def thread_count() -> int:
    """GRAPHC_THREADS, or else the number of cores that this process may keep busy."""
    text = os.environ.get("GRAPHC_THREADS", "").strip()
    if not text:
        count = int(min(_allowed_cores(), _own_quota(), MAX_THREADS))
    elif text in map(str, range(1, MAX_THREADS + 1)):
        count = int(text)
    else:
        raise BackendError(
            f"GRAPHC_THREADS must be a whole number from 1 to {MAX_THREADS}, not {text!r}"
        )
    return count if _HAS_PTHREADS else 1


def start() -> int:
    """Lets the pool use `thread_count()` threads, and gives the address of `graphc_parallel`.

    The address is valid for the life of the process, and in its forks. A worker starts when a job
    first has a part for it.
    """
    count = thread_count()
    with llvm.binding():  # Its lock keeps two threads from loading a pool each.
        library = _library()
    ctypes.c_int64.from_address(library.address(workers.MEMORY) + workers.LIMIT).value = count
    return library.address(SYMBOL)


@functools.cache
def _library() -> jit.Library:
    machine = target.named("host")
    key = f"thread pool for {machine}"
    code = cache.get(key)
    if code is None:
        code = jit.compile_object(str(workers.build(machine, _HAS_PTHREADS)), machine, level=0)
        cache.put(key, code)
    if not _HAS_PTHREADS:
        return jit.load([code])
    libc = ctypes.CDLL(None)
    symbols = {name: ctypes.cast(libc[name], ctypes.c_void_p).value or 0 for name in workers.LIBC}
    library = jit.load([code], symbols)
    memory = library.address(workers.MEMORY)
    os.register_at_fork(after_in_child=lambda: _forget_workers(memory))
    return library


def _forget_workers(memory: int) -> None:
    """A forked child has none of its parent's threads: it keeps only the limit, the first word."""
    ctypes.memset(memory + 8, 0, MAX_THREADS * workers.BLOCK_BYTES - 8)


def _allowed_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


@functools.cache
def _own_quota() -> float:
    return cgroup_quota(Path("/proc/self/cgroup"), Path("/sys/fs/cgroup"))


def cgroup_quota(membership: Path, root: Path) -> float:
    """The cores' worth of time, rounded up, that the control groups allow; infinite if no limit."""
    groups = {Path()}
    with contextlib.suppress(OSError, ValueError):
        for line in membership.read_text().splitlines():
            _, controllers, name = line.split(":", 2)
            if not controllers or "cpu" in controllers.split(","):
                group = Path(name.lstrip("/"))
                groups.update([group, *group.parents])
    quota = math.inf
    for group in groups:
        version_1 = [root / "cpu" / group / f"cpu.cfs_{part}_us" for part in ("quota", "period")]
        for files in ([root / group / "cpu.max"], version_1):
            with contextlib.suppress(OSError, ValueError):  # No limit is "max", or -1.
                allowed, period = map(int, " ".join(file.read_text() for file in files).split())
                if allowed > 0 and period > 0:
                    quota = min(quota, math.ceil(allowed / period))
    return quota
