"""Calls a function in a fresh process, on chosen cores, under a time limit."""

import contextlib
import importlib
import os
import pickle
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

T = TypeVar("T")

THREAD_VARIABLES = (
    "GRAPHC_THREADS",
    "MKL_NUM_THREADS",
    "NUMBA_NUM_THREADS",
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
)
# These override OpenBLAS's own detection of the processor, which can slow a peer.
HARMFUL_VARIABLES = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")


class ProcessFailed(Exception):
    """The function raised, or its process crashed or ran out of time."""

    def __init__(self, message: str, timed_out: bool = False) -> None:
        super().__init__(message)
        self.timed_out = timed_out


def cores() -> list[int]:
    """The cores that this process may use."""
    if hasattr(os, "sched_getaffinity"):
        return sorted(os.sched_getaffinity(0))
    return list(range(os.cpu_count() or 1))


def exit_on_termination() -> None:
    """Makes SIGTERM unwind as Ctrl-C does, so that no child is left running."""
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))


def isolated(
    function: Callable[..., T],
    *args: Any,
    threads: int,
    timeout: float,
    environment: Mapping[str, str] | None = None,
) -> T:
    """Returns `function(*args)`, computed in a new interpreter on the first `threads` cores."""
    variables = {name: text for name, text in os.environ.items() if name not in HARMFUL_VARIABLES}
    variables |= dict.fromkeys(THREAD_VARIABLES, str(threads))
    variables |= environment or {}
    # A module run with -m is called __main__; its spec has the name that can be imported.
    spec = sys.modules[function.__module__].__spec__
    assert spec is not None
    with tempfile.TemporaryDirectory() as folder:
        mailbox = Path(folder, "call.pickle")
        mailbox.write_bytes(pickle.dumps((spec.name, function.__name__, args)))
        _run([sys.executable, "-m", __name__, str(mailbox)], variables, threads, timeout)
        result: T = pickle.loads(mailbox.read_bytes())
    return result


@contextlib.contextmanager
def _pinned(count: int) -> Iterator[None]:
    """Confines this thread, and so the processes that it starts, to its first `count` cores."""
    pin = getattr(os, "sched_setaffinity", lambda process, cores: None)
    allowed = cores()
    pin(0, allowed[:count])
    try:
        yield
    finally:
        pin(0, allowed)


def _run(command: list[str], variables: dict[str, str], threads: int, timeout: float) -> None:
    with tempfile.TemporaryFile("w+", errors="replace") as log, _pinned(threads):
        child = subprocess.Popen(
            command,
            cwd=Path(__file__).parent.parent,
            env=variables,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            process_group=0,
        )
        try:
            status = child.wait(timeout)
        except subprocess.TimeoutExpired:
            raise ProcessFailed(f"timed out after {timeout:g} s", timed_out=True) from None
        finally:
            # The whole group, or a peer's compilers would compete with the next measurement.
            with contextlib.suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)
            child.wait()
        if status != 0:
            log.seek(0)
            raise ProcessFailed(log.read()[-4000:].strip() or f"exit status {status}")


if __name__ == "__main__":
    _mailbox = Path(sys.argv[1])
    _module, _name, _args = pickle.loads(_mailbox.read_bytes())
    _mailbox.write_bytes(pickle.dumps(getattr(importlib.import_module(_module), _name)(*_args)))
