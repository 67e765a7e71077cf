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
from graphc.runtime.chunks.cutting import Plan
from graphc.runtime.chunks.targets import check_apart
from graphc.runtime.prepared import Prepared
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
        self._is_one_shot = iterator is chunks
        head = list(itertools.islice(iterator, 1))
        self._started: Iterator[Feeds] | None = itertools.chain(head, iterator)
        with arrays.located("In chunk 0"):
            self.first = request.by_node(head[0], "A chunk") if head else {}
        self.is_empty = not head
        self.batched = {leaf: value for leaf, value in self.first.items() if leaf.batched}
        self.shared = {leaf: value for leaf, value in self.first.items() if not leaf.batched}
        """Unbatched feeds, which every chunk may repeat."""

    def plan(self, prepared: Prepared, sizes: Sizes, targets: Mapping[Node, Any]) -> Plan:
        """The plan, with each batch added to `sizes` that it needs before a sweep can count it."""

        def count(batches: Iterable[Batch]) -> None:
            for batch in batches:
                for _ in self.chunks(prepared, batch, [], sizes, targets):
                    pass

        members, fed = prepared.batches.members, {leaf.batch for leaf in self.batched}
        if self.in_memory:  # It costs little to refuse a bad chunk before any work is done.
            count(batch for batch in members if batch in fed)
        uncounted = tuple(batch for batch in members if batch not in sizes)
        plan = prepared.plan(uncounted)
        early = list(filter(plan.needs_count, uncounted))
        if self._is_one_shot:
            self._refuse_second_pass(plan, early, known={*sizes, *early})
        count(early)
        return plan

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
        prepared.batches.check(sizes, {leaf.batch for leaf in self.batched})

    def _refuse_second_pass(self, plan: Plan, counted: list[Batch], known: set[Batch]) -> None:
        passes = []
        for stage in plan.stages:
            is_fed = any(source in self.batched for source in stage.sources)
            if stage.batch is not None and (is_fed or stage.batch not in known):
                passes.append(stage)
                known.add(stage.batch)
        if len(passes) + len(counted) <= 1:
            return
        fix = "a list, or an object whose __iter__ starts again from the first chunk"
        if len(passes) <= 1:
            why, fix = "it needs their number of examples first", f"that number as n, {fix}"
        else:
            why = f"one pass has to end with {label(passes[0].results[0])} before the next begins"
        raise FeedError(
            f"This graph reads the chunks {len(passes) + len(counted)} times, because {why}, "
            f"but an iterator or a generator can be read only once: pass {fix}"
        )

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
