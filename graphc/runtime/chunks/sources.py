"""Where chunks come from: slices of arrays, or an iterable of feed dicts."""

from __future__ import annotations

import itertools
import mmap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from graphc.errors import FeedError, GraphError
from graphc.ir import Array, Batch, Node, describe_batch, label
from graphc.ir.devices import to_host
from graphc.runtime import arrays
from graphc.runtime.chunks.outputs import check_apart
from graphc.runtime.prepared import Prepared
from graphc.runtime.request import Feeds, Request
from graphc.runtime.sizes import Sizes, lengths


class Chunk(NamedTuple):
    """The examples from `start` up to `stop`, with the feeds that a stream gave for them."""

    start: int
    stop: int
    feeds: Mapping[Node, Array]


def ranges(size: int, length: int) -> Iterator[Chunk]:
    """A batch in chunks of `length`."""
    return (Chunk(start, min(start + length, size), {}) for start in range(0, size, length))


def read(node: Node, value: Any, chunk: Chunk) -> Array:
    """A chunk of a whole feed, in memory."""
    try:
        part = arrays.rows(value, slice(chunk.start, chunk.stop))
        array = arrays.exactly(node, part, chunk.stop - chunk.start)
    except GraphError as error:
        raise _located(error, f"In examples {chunk.start} to {chunk.stop}") from None
    if isinstance(part, np.memmap):
        # Touch each page now, so that the disk is read while the chunk before is computed.
        array.reshape(-1).view(np.uint8)[:: mmap.PAGESIZE].sum()
    return array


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
        try:
            self.first = request.by_node(head[0], "A chunk") if head else {}
        except GraphError as error:
            raise _located(error, "In chunk 0") from None
        self.is_empty = not head
        self.shared = {leaf: value for leaf, value in self.first.items() if not leaf.batched}
        """Unbatched feeds, which every chunk may repeat."""

    def count(self, prepared: Prepared, sizes: Sizes, targets: Mapping[Node, Any]) -> None:
        """Checks every chunk, and adds each batch that they feed to `sizes`."""
        fed = {leaf.batch for leaf in self.first}
        for batch in filter(fed.__contains__, prepared.batches.members):
            for _ in self.chunks(prepared, batch, [], sizes, targets):
                pass

    def chunks(
        self,
        prepared: Prepared,
        batch: Batch,
        leaves: Sequence[Node],
        sizes: Sizes,
        targets: Mapping[Node, Any],
    ) -> Iterator[Chunk]:
        """One pass over `batch` with the arrays of `leaves`. It sets the size, or must agree."""
        iterator, self._started = self._started or iter(self._chunks), None
        start = 0
        for index, feeds in enumerate(iterator):
            try:
                fed = self._request.by_node(feeds, "A chunk")
                self._check_keys(fed)
                own = {leaf: value for leaf, value in fed.items() if leaf.batch == batch}
                check_apart(targets, own, "the feed of")
                own = prepared.checked(own) or {x: arrays.shaped(x, own[x]) for x in own}
                stop = start + lengths(own)[batch]
                values = {leaf: self._kept(leaf, own[leaf]) for leaf in leaves}
            except GraphError as error:
                raise _located(error, f"In chunk {index}") from None
            if stop > sizes.get(batch, stop):
                raise _miscount(batch, sizes[batch], f"at least {stop}")
            if stop > start:
                yield Chunk(start, stop, values)
            start = stop
        if sizes.setdefault(batch, start) != start:
            raise _miscount(batch, sizes[batch], str(start))
        prepared.batches.check(sizes, {leaf.batch for leaf in self.first})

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


def _located(error: GraphError, place: str) -> GraphError:
    error.args = (f"{place}: {error.args[0]}",)
    return error
