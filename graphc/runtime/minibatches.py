"""`batches`: the minibatches of a feed dict."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from graphc.errors import FeedError
from graphc.ir import Node, describe_batch, label
from graphc.ops.seeding import run_seed
from graphc.runtime import arrays
from graphc.runtime.request import Feeds
from graphc.runtime.sizes import as_count


class Minibatches:
    """Feed dicts, read as they are needed. Each pass gives those that `next` has not taken."""

    def __init__(self, feeds: Feeds, size: int, seed: int | None, drop_last: bool) -> None:
        self._feeds = dict(feeds)
        self._cut = _batched(self._feeds)
        self._size = size
        length = next(iter(self._cut.values())).shape[0]
        self._starts = range(0, length - (length % size if drop_last else 0), size)
        self._length = length
        self._order = None if seed is None else np.random.default_rng(seed).permutation(length)

    def __len__(self) -> int:
        return len(self._starts)

    def __iter__(self) -> Iterator[dict[Any, Any]]:
        return map(self._at, self._starts)

    def __next__(self) -> dict[Any, Any]:
        first = next(iter(self))
        self._starts = self._starts[1:]
        return first

    def _at(self, start: int) -> dict[Any, Any]:
        span = slice(start, min(start + self._size, self._length))
        return self._feeds | {key: self._rows(value, span) for key, value in self._cut.items()}

    def _rows(self, value: Any, span: slice) -> Any:
        if self._order is None:
            return arrays.rows(value, span)
        positions = self._order[span]
        if not arrays.is_lazy(value):
            return value[positions]
        # A file is quicker to read forwards, and h5py insists on it.
        forwards = np.sort(positions)
        return np.asarray(arrays.rows(value, forwards))[np.searchsorted(forwards, positions)]


def batches(
    feeds: Feeds, size: int, shuffle: bool = False, seed: int | None = None, drop_last: bool = False
) -> Minibatches:
    """The minibatches of a feed dict, `size` examples each: an iterable with `len` and `next`.

    Feeds of unbatched nodes, and numbers, go into every minibatch whole. Each call shuffles anew,
    unless `seed` fixes the order; `drop_last` leaves out a last one that is smaller.
    """
    if not hasattr(feeds, "keys"):
        raise FeedError(f"batches needs a feed dict, not a {type(feeds).__name__}")
    size = as_count(size, "The size of a minibatch", 1)
    return Minibatches(feeds, size, run_seed(seed) if shuffle else None, drop_last)


def _batched(feeds: Feeds) -> dict[Any, Any]:
    """The feeds to cut. A name does not say whether it is batched, so any array under one is."""
    found: dict[Any, Any] = {}
    for key, value in feeds.items():
        if isinstance(key, Node):
            if key.batched:
                found[key] = arrays.shaped(key, value)
        elif arrays.is_sliceable(value):
            found[key] = value
        elif np.ndim(value):
            found[key] = np.asarray(value)
    if not found:
        raise FeedError("batches found nothing to cut: no feed is for a batched Placeholder")
    kinds = list({key.batch or True: None for key in found if isinstance(key, Node)})
    if len(kinds) > 1:
        raise FeedError(
            f"batches cuts one batch, but got {' and '.join(map(describe_batch, kinds))}: "
            "call it for each, and merge the dicts"
        )
    if len({value.shape[0] for value in found.values()}) > 1:
        names = [label(key) if isinstance(key, Node) else repr(key) for key in found]
        counts = ", ".join(f"{name} has {x.shape[0]}" for name, x in zip(names, found.values()))
        raise FeedError(f"batches needs as many examples in each feed, but {counts}")
    return found
