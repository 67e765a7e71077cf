"""When to cut a batch unasked, and into chunks of what length."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from graphc.ir import Computation, Node

CHUNK_BYTES = 16 << 20
"""What the examples of one chunk should take: enough to hide the cost of a call."""

# Chunks repeat work for a graph with several passes, so a minibatch may take far more than that.
_MINIBATCH_EXAMPLES = 1 << 16
_MINIBATCH_BYTES = 2 << 30
# A file that is stored by columns may have all of its examples in each block.
_MOST_BLOCK_BYTES = 256 << 20


def example_bytes(nodes: Iterable[Node]) -> int:
    """What one example of each batched node takes."""
    return sum(node.size * node.dtype.itemsize for node in nodes if node.batched)


def most_at_once(held: int) -> int:
    """How many examples may run uncut, if each takes `held` bytes of working memory."""
    held = max(held, 1)
    return max(1, CHUNK_BYTES // held, min(_MINIBATCH_EXAMPLES, _MINIBATCH_BYTES // held))


def chunk_length(sweep: Computation, held: int, arrays: Iterable[Any]) -> int:
    """The examples in a chunk: whole blocks of arrays that are stored in blocks, as HDF5's are."""
    moved = example_bytes([*sweep.inputs, *sweep.outputs])
    length = max(1, CHUNK_BYTES // max(1, moved, held))
    blocks = [(getattr(array, "chunks", None) or (1,))[0] for array in arrays]
    block = max((size for size in blocks if isinstance(size, int)), default=1)
    most = min(most_at_once(held), _MOST_BLOCK_BYTES // max(1, moved))
    return max(1, min(max(block, length - length % block), most))
