"""The checks that layers and losses make of their arguments."""

from __future__ import annotations

from numbers import Integral, Real
from types import EllipsisType

import numpy as np

from graphc import graph
from graphc.errors import DTypeError, GraphError, ShapeError
from graphc.ir import Node, NodeLike, as_node, label


def check_sizes(who: object, **sizes: int) -> None:
    """Refuses a size that is not a positive whole number."""
    for name, size in sizes.items():
        if not isinstance(size, Integral) or isinstance(size, bool) or size < 1:
            raise ShapeError(f"{who} needs a positive whole number for {name}, not {size!r:.60}")


def check_switches(who: object, **switches: bool) -> None:
    """Refuses what is merely truthy: elsewhere that place takes an activation, or a depth."""
    for name, switch in switches.items():
        if switch is not None and not (
            isinstance(switch, Integral | np.bool_) and switch in (0, 1)
        ):
            raise DTypeError(f"{who} needs True or False for {name}, not {switch!r:.60}")


def check_positive(who: object, **numbers: float | Node) -> None:
    """Refuses a number that is not above 0. A node is taken as it comes."""
    for name, number in numbers.items():
        value = number[()] if isinstance(number, np.ndarray) else number
        if not isinstance(value, Node) and not (isinstance(value, Real) and float(value) > 0):
            raise GraphError(f"{who} needs a {name} above 0, not {number!r:.60}")


def shaped(who: object, x: NodeLike, *pattern: int | str | EllipsisType) -> Node:
    """`x` as a node of the given shape: a word is any size, and a first `...` any leading axes."""
    if isinstance(x, tuple) and len(x) == 2 and isinstance(x[0], Node) and x[0].ndim > 1:
        raise DTypeError(
            f"{who} needs one node, but got a pair. "
            "A recurrent layer returns (outputs, state): pass one of them on"
        )
    node = as_node(x)
    open_ended = pattern[:1] == (...,)
    last = pattern[open_ended:]
    rank_fits = node.ndim >= len(last) if open_ended else node.ndim == len(last)
    pairs = zip(reversed(last), reversed(node.shape))
    if rank_fits and all(isinstance(wanted, str) or wanted == size for wanted, size in pairs):
        return node
    words = ", ".join("..." if part is ... else str(part) for part in pattern)
    comma = "," if len(pattern) == 1 else ""
    raise ShapeError(f"{who} needs the example shape ({words}{comma}), but got {label(node)}")


def real(x: NodeLike) -> Node:
    """`x` as a node of floats. Unsigned pixels would wrap around when negated or squared."""
    node = as_node(x)
    return node if node.dtype.kind == "f" else node.astype(np.float64)


def integers(who: object, x: NodeLike) -> Node:
    """`x` as a node of whole numbers."""
    node = as_node(x)
    if node.dtype.kind not in "iu" and node.size:
        raise DTypeError(
            f'{who} must be integers, but {label(node)} is {node.dtype}. Give it dtype="int64"'
        )
    return node if node.size else node.astype(np.int64)  # An empty list arrives as floats.


def in_range(who: str, x: NodeLike, size: int) -> Node:
    """`x` as int64, which fails the run unless it is from 0 to `size - 1`. No negative wraps."""
    return graph.CheckedIndex(integers(who, x), size, name=who)


def within_length(who: str, length: NodeLike, size: int) -> Node:
    """Which of `size` positions lie before `length`, which is checked."""
    return np.arange(size) < in_range(who, shaped(who, length), size + 1)


def flag(who: object, training: NodeLike) -> bool | Node:
    """A `training=` argument as a Python bool, or as a node that decides at each run."""
    if isinstance(training, bool | np.bool_):
        return bool(training)
    if not isinstance(training, Node) or training.batched or training.shape:
        raise DTypeError(
            f"{who} needs a bool or an unbatched scalar node for training, not {training!r:.60}"
        )
    return as_mask(training)


def as_mask(x: NodeLike) -> Node:
    """True where `x` is not zero."""
    node = as_node(x)
    return node if node.dtype.kind == "b" else node.astype(bool)
