"""`run` and `run_chunks`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from graphc.runtime.forms import Fetches
from graphc.runtime.keeping import arrays_as_feeds, runner_for
from graphc.runtime.request import Feeds, Settings, Updates
from graphc.runtime.sizes import Count


def run(
    fetches: Fetches,
    feeds: Feeds | None = None,
    *,
    updates: Updates | None = None,
    backend: str | None = None,
    seed: int | None = None,
    n: Count = None,
    batch_size: int | None = None,
    out: Mapping[Any, Any] | None = None,
    progress: bool | None = None,
    check_finite: bool = False,
) -> Any:
    """The values of `fetches`, a node or any nesting of lists, tuples and dicts, in the same form.

    The first call compiles; the program is kept for as long as the nodes live.

    Args:
        feeds: Arrays by Placeholder or name. A Variable may be fed too, for this run alone.
        updates: The next value of each Variable. All see the old values; an error changes none.
        backend: "native", "numpy" or "cupy".
        seed: Fixes this run's random draws.
        n: The number of examples where no feed gives it; a dict for named batches.
        batch_size: Reads the feeds this many examples at a time. The result is the whole batch's.
        out: Arrays, on disk perhaps, that batched results are written into and returned as.
        progress: Shows a bar. By default it does on a terminal, after a second of chunks.
        check_finite: Raises NonFiniteError at the first node that makes a NaN or an infinity.
    """
    if updates is not None:
        updates, feeds = arrays_as_feeds(updates, feeds)
    runner = runner_for(fetches, updates, backend)
    if n is None and batch_size is None and out is None and progress is None and not check_finite:
        return runner.quickly({} if feeds is None else feeds, seed)
    return runner.run(feeds, Settings(seed, n, batch_size, out, progress, check_finite))


def run_chunks(
    fetches: Fetches,
    chunks: Iterable[Feeds],
    feeds: Feeds | None = None,
    *,
    updates: Updates | None = None,
    backend: str | None = None,
    seed: int | None = None,
    n: Count = None,
    out: Mapping[Any, Any] | None = None,
    progress: bool | None = None,
    check_finite: bool = False,
) -> Any:
    """As `run`, on an iterable of feed dicts that are taken as one long batch.

    `feeds` has what is not in the chunks. A graph that uses a batch statistic reads the chunks
    several times, and so cannot take a generator.
    """
    if updates is not None:
        updates, feeds = arrays_as_feeds(updates, feeds)
    settings = Settings(seed, n, None, out, progress, check_finite)
    return runner_for(fetches, updates, backend).run_stream(chunks, feeds, settings)
