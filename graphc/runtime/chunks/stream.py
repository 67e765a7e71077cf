"""The chunks of `run_chunks`: an iterable of feed dicts, taken as one long batch."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from graphc.errors import FeedError
from graphc.ir import Array, Batch, Node, describe_batch, label
from graphc.ir.devices import to_host
from graphc.runtime import arrays
from graphc.runtime.chunks.targets import check_apart
from graphc.runtime.request import Feeds, Request
from graphc.runtime.sizes import Sizes, lengths


class Chunk(NamedTuple):
    """The examples from `start` up to `stop`, with the feeds that a stream gave for them."""

    start: int
    stop: int
    feeds: Mapping[Node, Array]


class Stream:
    """Feed dicts as one long batch, each checked as it comes."""

    def __init__(self, chunks: Iterable[Feeds], request: Request) -> None:
        if isinstance(chunks, Mapping) or not isinstance(chunks, Iterable):
            raise FeedError(
                f"chunks must be an iterable of feed dicts, not a {type(chunks).__name__}: "
                "to cut up one feed dict, pass batch_size to run"
            )
        self._chunks, self._request = chunks, request
        self.in_memory = type(chunks) in (list, tuple)
        # The first chunk shows what is fed. The first pass goes on from it, so it is read once.
        iterator = iter(chunks)
        self.one_shot = iterator is chunks
        head = list(itertools.islice(iterator, 1))
        self._started: Iterator[Feeds] | None = itertools.chain(head, iterator)
        with arrays.located("In chunk 0"):
            self.first = request.by_node(head[0], "A chunk") if head else {}
        self.is_empty = not head
        self.batched = {leaf: value for leaf, value in self.first.items() if leaf.batched}
        self.shared = {leaf: value for leaf, value in self.first.items() if not leaf.batched}
        """Unbatched feeds, which every chunk may repeat."""

    def chunks(
        self, batch: Batch, leaves: Sequence[Node], sizes: Sizes, targets: Mapping[Node, Any]
    ) -> Iterator[Chunk]:
        """One pass over `batch` with the arrays of `leaves`. It sets the size, or must agree."""
        iterator, self._started = self._started or iter(self._chunks), None
        start = 0
        for index, feeds in enumerate(iterator):
            with arrays.located(f"In chunk {index}"):
                fed = self._request.by_node(feeds, "A chunk")
                self._check_keys(fed)
                own = [leaf for leaf in fed if leaf.batch == batch]
                check_apart(targets, {leaf: fed[leaf] for leaf in own})
                # A feed that is not needed still counts the examples, if nothing else does.
                used = [leaf for leaf in own if leaf in self._request.leaves] or own
                values = {leaf: arrays.shaped(leaf, fed[leaf]) for leaf in used}
                stop = start + lengths(values)[batch]
                values = {leaf: self._kept(leaf, values[leaf]) for leaf in leaves}
            if stop > sizes.get(batch, stop):
                raise _miscount(batch, sizes[batch], f"at least {stop}")
            if stop > start:
                yield Chunk(start, stop, values)
            start = stop
        if sizes.setdefault(batch, start) != start:
            raise _miscount(batch, sizes[batch], str(start))

    def _check_keys(self, fed: Mapping[Node, Any]) -> None:
        for leaf in fed.keys() ^ self.first.keys():
            if leaf in self._request.leaves or leaf not in fed:
                where = "here, but not in chunk 0" if leaf in fed else "in chunk 0, but not here"
                raise FeedError(f"{label(leaf)} is fed {where}", leaf.source)
        for leaf, value in self.shared.items():
            if leaf in self._request.leaves and not _same(leaf, value, fed[leaf]):
                raise FeedError(
                    f"{label(leaf)} is not batched, so it cannot differ from chunk 0: "
                    "build it with batched=True, or pass one value in feeds",
                    leaf.source,
                )

    def _kept(self, leaf: Node, value: Any) -> Array:
        """A reader may refill its buffer with the next chunk while this one is computed."""
        array = arrays.convert(leaf, value)
        return array if self.in_memory else array.copy()


def _miscount(batch: Batch, expected: int, found: str) -> FeedError:
    return FeedError(
        f"The chunks have {found} examples of {describe_batch(batch)}, but n, out, the graph, "
        f"another feed or an earlier pass over them has {expected}"
    )


def _same(leaf: Node, a: Any, b: Any) -> bool:
    if a is b:
        return True
    first, second = (to_host(arrays.convert(leaf, value)) for value in (a, b))
    return np.array_equal(first, second, equal_nan=True)
