"""`graphc.dask.run`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import dask.array as da
import numpy as np

from graphc.dask.translation import Translation
from graphc.errors import FeedError
from graphc.ir import Batch, Node, label
from graphc.runtime.chunks.cutting import Plan
from graphc.runtime.chunks.lengths import chunk_length
from graphc.runtime.forms import Fetches
from graphc.runtime.keeping import runner_for
from graphc.runtime.request import Feeds
from graphc.runtime.sizes import Count, as_count


def run(
    fetches: Fetches,
    feeds: Feeds | None = None,
    *,
    backend: str | None = None,
    seed: int | None = None,
    n: Count = None,
    batch_size: int | None = None,
) -> Any:
    """As `graph.run`, but batched feeds may be Dask arrays, and every result is a lazy one.

    The chunks are those of the feeds, unless `batch_size` is given. Variables, unbatched feeds and
    the seed are taken as they are now, so that computing a result twice gives the same.
    """
    runner = runner_for(fetches, None, backend)
    fed = runner.request.by_node(feeds)
    prepared = runner.prepare({leaf: getattr(x, "_meta", x) for leaf, x in fed.items()})
    for leaf in prepared.leaves:
        if isinstance(fed.get(leaf), da.Array) and np.isnan(fed[leaf].shape).any():
            raise FeedError(
                f"The feed of {label(leaf)} has chunks of unknown size: "
                "call its compute_chunk_sizes()",
                leaf.source,
            )
    values, sizes = prepared.bind(fed, n)
    length = None if batch_size is None else as_count(batch_size, "batch_size", 1)

    plan, known = prepared.plan(), prepared.snapshot(values, seed, np)
    chunks = {batch: _chunks(plan, known, batch, sizes[batch], length) for batch in sizes}
    tasks = Translation(sizes, chunks)
    for node, value in known.items():
        tasks.feed(node, value)
    for stage in plan.stages:
        tasks.stage(stage, prepared.backend)
    return runner.request.form.rebuild(tasks.results(plan.roots))


def _chunks(
    plan: Plan, known: Mapping[Node, Any], batch: Batch, size: int, length: int | None
) -> tuple[int, ...]:
    """The length of each chunk of a batch. Only an empty batch has an empty one."""
    feeds = [value for node, value in known.items() if node.batch == batch]
    if length is None:
        if own := [feed.chunks[0] for feed in feeds if isinstance(feed, da.Array)]:
            return tuple(filter(None, max(own, key=len))) or (0,)
        sweeps = [stage.computation for stage in plan.stages if stage.batch == batch]
        length = min((chunk_length(sweep, 0, feeds) for sweep in sweeps), default=max(size, 1))
    return tuple(min(length, size - start) for start in range(0, size, length)) or (0,)
