"""How many threads the pool may use."""

from __future__ import annotations

import contextlib
import functools
import math
import os
from pathlib import Path

from graphc.backends.native.records import MAX_THREADS
from graphc.errors import BackendError


def thread_count() -> int:
    """GRAPHC_THREADS, or else the number of cores that this process may keep busy."""
    text = os.environ.get("GRAPHC_THREADS", "").strip()
    if not text:
        return int(min(_allowed_cores(), _own_quota(), MAX_THREADS))
    if text not in map(str, range(1, MAX_THREADS + 1)):
        raise BackendError(
            f"GRAPHC_THREADS must be a whole number from 1 to {MAX_THREADS}, not {text!r}"
        )
    return int(text)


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
