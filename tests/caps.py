"""Limits on time and memory for fuzz tests, so that a runaway input fails its test alone."""

import signal
import sys
from contextlib import contextmanager
from pathlib import Path

if sys.platform == "linux":
    import resource


class TookTooLong(BaseException):
    """Not an Exception, so that the code under test cannot take it for a fault of its input."""


def _give_up(*_):
    raise TookTooLong


@contextmanager
def capped(what, seconds=10, nbytes=1 << 30):
    """Fails, naming `what`, if the block raises. On Linux, also if it needs more than is given."""
    try:
        with _limits(seconds, nbytes):
            yield
    except (Exception, TookTooLong) as error:
        raise AssertionError(f"{what}: {error!r:.300}") from error


@contextmanager
def _limits(seconds, nbytes):
    if sys.platform != "linux":
        yield
        return
    soft, hard = resource.getrlimit(resource.RLIMIT_AS)
    limit = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize() + nbytes
    handler = signal.signal(signal.SIGPROF, _give_up)
    try:
        if soft == resource.RLIM_INFINITY or limit < soft:
            resource.setrlimit(resource.RLIMIT_AS, (limit, hard))
        signal.setitimer(signal.ITIMER_PROF, seconds)  # Processor time: a busy machine is no fault.
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        resource.setrlimit(resource.RLIMIT_AS, (soft, hard))
        signal.signal(signal.SIGPROF, handler)
