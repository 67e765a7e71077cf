"""Limits on time and memory for fuzz tests, so that a runaway input fails its test alone."""

import math
import signal
import sys
from contextlib import contextmanager
from pathlib import Path

from graphc.ir import Computation, Placeholder, bodies, topological
from graphc.transforms.lower import lower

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


def is_small(roots):
    """Whether running them is quick. A valid graph may ask for any amount of work."""
    leaves = [x for x in topological(roots) if isinstance(x, Placeholder)]
    written = Computation(tuple(leaves), tuple(roots))
    return _has_small_nodes(written) and _has_small_nodes(lower(written))


def _has_small_nodes(computation):
    return all(
        math.prod(filter(None, x.shape)) * getattr(x.op, "length", 1) <= 10**5
        and all(map(_has_small_nodes, bodies(x.op)))
        for x in computation.nodes()
    )
