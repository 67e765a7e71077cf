"""Runs a function or a generator in a fresh process, on chosen cores, under a time limit."""

import contextlib
import importlib
import inspect
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Generator, Iterator, Mapping
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import IO, Any, TypeVar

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


def isolated(function: Callable[..., T], *args: Any, **limits: Any) -> T:
    """Returns `function(*args)`, computed in a new interpreter. The limits are `stepwise`'s."""
    result: T
    [result] = stepwise(function, *args, **limits)
    return result


def stepwise(
    function: Callable[..., Any],
    *args: Any,
    threads: int,
    timeout: float,
    environment: Mapping[str, str] | None = None,
) -> Generator[Any, None, None]:
    """Yields what `function(*args)` does, in a new interpreter on the first `threads` cores.

    Each step may take `timeout` seconds. Between steps the process is stopped, so that its idle
    threads take nothing from the process whose turn it is.
    """
    variables = {name: text for name, text in os.environ.items() if name not in HARMFUL_VARIABLES}
    variables |= dict.fromkeys(THREAD_VARIABLES, str(threads))
    variables |= environment or {}
    # A module run with -m is called __main__; its spec has the name that can be imported.
    spec = sys.modules[function.__module__].__spec__
    assert spec is not None
    with (
        tempfile.TemporaryFile("w+", errors="replace") as log,
        _child(variables, threads, log) as (child, line),
    ):
        try:
            with contextlib.suppress(EOFError, ConnectionError):
                line.send((spec.name, function.__name__, args))
                while line.poll(timeout):
                    item = line.recv()
                    os.killpg(child.pid, signal.SIGSTOP)
                    yield item
                    os.killpg(child.pid, signal.SIGCONT)
                    line.send(None)
                raise subprocess.TimeoutExpired(child.args, timeout)
            status = child.wait(timeout)
        except subprocess.TimeoutExpired:
            raise ProcessFailed(f"timed out after {timeout:g} s", timed_out=True) from None
        if status != 0:
            log.seek(0)
            raise ProcessFailed(log.read()[-4000:].strip() or f"exit status {status}")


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


@contextlib.contextmanager
def _child(
    variables: dict[str, str], threads: int, log: IO[str]
) -> Iterator[tuple[subprocess.Popen[bytes], Connection]]:
    """A process that runs `_serve`, and the line to it."""
    line, far_end = Pipe()
    with far_end, _pinned(threads):
        child = subprocess.Popen(
            [sys.executable, "-m", __name__, str(far_end.fileno())],
            cwd=Path(__file__).parent.parent,
            env=variables,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            pass_fds=[far_end.fileno()],
            process_group=0,
        )
    try:
        yield child, line
    finally:
        # The whole group, or a peer's compilers would compete with the next measurement.
        with contextlib.suppress(ProcessLookupError):
            os.killpg(child.pid, signal.SIGKILL)
        child.wait()
        line.close()


def _serve(line: Connection) -> None:
    # The line must close when this process ends, whatever it has started.
    os.set_inheritable(line.fileno(), False)
    os.register_at_fork(after_in_child=line.close)
    module, name, args = line.recv()
    result = getattr(importlib.import_module(module), name)(*args)
    for item in result if inspect.isgenerator(result) else [result]:
        line.send(item)
        line.recv()


if __name__ == "__main__":
    _serve(Connection(int(sys.argv[1])))
