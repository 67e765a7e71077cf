"""The number of examples in each batch: where it comes from, and what a graph asks of it."""

from __future__ import annotations

import operator
from collections.abc import Container, Iterator, Mapping
from typing import Any, TypeAlias

from graphc.errors import BatchError, FeedError, GraphError
from graphc.ir import Batch, Computation, Node, describe_batch, label
from graphc.ops.primitives import AxisToBatchOp, BatchSizeOp, BatchToAxisOp, Reduce, ScanOp

Sizes: TypeAlias = dict[Batch, int]
Count: TypeAlias = int | Mapping[Any, int] | None
"""The argument `n`: a number, or one for each batch."""


def as_count(value: Any, what: str, least: int = 0) -> int:
    """A user's number of examples, checked."""
    try:
        if not isinstance(value, bool) and least <= operator.index(value) < 2**63:
            return operator.index(value)
    except TypeError:
        pass
    raise FeedError(f"{what} must be a whole number, {least} or more, not {value!r:.60}")


def lengths(feeds: Mapping[Node, Any]) -> Sizes:
    """The one length that the feeds of each batch have."""
    first: dict[Batch, Node] = {}
    for node, value in feeds.items():
        if node.batch is None:
            continue
        other = first.setdefault(node.batch, node)
        if feeds[other].shape[0] != value.shape[0]:
            raise FeedError(
                f"{label(other)} was fed {tuple(feeds[other].shape)} and {label(node)} was fed "
                f"{tuple(value.shape)}, but both are in {describe_batch(node.batch)}: feed as many "
                'examples of each, or give one a batch of its own with batched="name"',
                node.source,
            )
    return {batch: int(feeds[node].shape[0]) for batch, node in first.items()}


class Batches:
    """The batches of a lowered computation, and its demands on their sizes."""

    def __init__(self, lowered: Computation) -> None:
        self.members: dict[Batch, Node] = {}
        """A node of each batch."""
        self.exact: list[tuple[Batch, int, Node]] = []
        self._nonempty: dict[Batch, Node] = {}
        for node in _with_bodies(lowered):
            op = node.op
            if batch := (op.batch if isinstance(op, BatchSizeOp) else node.batch):
                self.members.setdefault(batch, node)
            if isinstance(op, AxisToBatchOp):
                self.exact.append((op.batch, node.inputs[0].shape[0], node))
            elif isinstance(op, BatchToAxisOp):
                self.exact.append((node.inputs[0].batch or True, op.size, node))
            elif _needs_an_example(node):
                self._nonempty.setdefault(node.inputs[0].batch or True, node)

    def stated(self, fed: Sizes, n: Count) -> Sizes:
        """The sizes that the feeds, `n` and the graph itself give."""
        sizes = dict(fed)
        if n is not None and not isinstance(n, Mapping):
            # A plain number is for the default batch, unless it can only mean another.
            open_ = [batch for batch in self.members if batch not in fed] or list(self.members)
            n = {open_[0] if len(open_) == 1 else True: n}
        for batch, count in (n or {}).items():
            if sizes.setdefault(batch, as_count(count, "n")) != as_count(count, "n"):
                raise FeedError(
                    f"n is {count}, but the feeds of {describe_batch(batch)} have "
                    f"{sizes[batch]} examples: leave n out"
                )
        for batch, size, _ in self.exact:
            sizes.setdefault(batch, size)
        return sizes

    def check(self, sizes: Sizes, uncounted: Container[Batch | None] = ()) -> None:
        """Raises unless every batch has a size that the graph can take, or is still `uncounted`."""
        for batch, node in self.members.items():
            if batch not in sizes and batch not in uncounted:
                example = "1000" if batch is True else f"{{{batch!r}: 1000}}"
                raise FeedError(
                    f"{label(node)} needs the number of examples in {describe_batch(batch)}, "
                    f"and no feed gives it: pass it, as in n={example}",
                    node.source,
                )
        for batch, size, node in self.exact:
            if sizes[batch] != size:
                raise _refusal(node, f"exactly {size} examples", batch, sizes[batch])
        for batch, node in self._nonempty.items():
            if sizes.get(batch) == 0:
                raise _refusal(node, "at least one example", batch, 0)


def _refusal(node: Node, wanted: str, batch: Batch, size: int) -> GraphError:
    return BatchError(
        f"{label(node)} needs {wanted}, but {describe_batch(batch)} has {size}", node.source
    )


def _needs_an_example(node: Node) -> bool:
    """An extremum of nothing has no value, except on bools, where it is `any` or `all`."""
    op = node.op
    extremum = isinstance(op, Reduce) and op.over_batch and op.kind in ("max", "min")
    return extremum and node.dtype.kind != "b"


def _with_bodies(computation: Computation) -> Iterator[Node]:
    yield from computation.inputs
    for node in computation.nodes():
        yield node
        if isinstance(node.op, ScanOp):
            yield from _with_bodies(node.op.body)
