"""Turns what users feed into the arrays that back ends take, NumPy's or CuPy's."""

from __future__ import annotations

import contextlib
import mmap
from collections.abc import Iterator
from typing import Any

import numpy as np

from graphc.errors import FeedError, GraphError
from graphc.ir import Array, Node, Shape, Variable, as_array, label
from graphc.ir.devices import module_of, on_device, to_host


def is_sliceable(value: Any) -> bool:
    """Whether examples can be taken from a feed without converting all of it."""
    return hasattr(value, "__getitem__") and bool(getattr(value, "shape", ()))


def is_lazy(value: Any) -> bool:
    """Whether a sliceable feed may have to come from a disk."""
    return isinstance(value, np.memmap) or not (isinstance(value, np.ndarray) or on_device(value))


def is_ready(node: Node, value: Any) -> bool:
    """Whether a back end can take a feed as it is."""
    if type(value) is np.ndarray:
        return bool(value.dtype == node.dtype and value.flags.c_contiguous and value.flags.aligned)
    return on_device(value) and value.dtype == node.dtype and value.flags.c_contiguous


def rows(value: Any, index: slice | Array) -> Any:
    """Some examples of a feed, by position."""
    return getattr(value, "iloc", value)[index]


def convert(node: Node, value: Any) -> Array:
    """A feed as a contiguous array of the node's dtype. It may share memory with the feed."""
    if is_ready(node, value):
        return value
    if isinstance(value, Node):
        raise FeedError(
            f"{describe(node)} needs numbers, but got the node {label(value)}: "
            "use graph.replace to put one node in the place of another",
            node.source,
        )
    if on_device(value):
        with value.device:  # It stays where it is: the back end refuses one on another device.
            if not np.can_cast(value.dtype, node.dtype):
                return module_of(value).asarray(convert(node, value.get()))
            return value.astype(node.dtype, order="C")
    if is_sliceable(value) and not hasattr(value, "__array__"):
        value = value[0 : value.shape[0]]
    array = as_array(value, node.dtype, describe(node), node.source, ragged=FeedError)
    return array if is_ready(node, array) else array.copy()


def copy(array: Array, xp: Any) -> Array:
    """A new array of `xp`, which is NumPy or CuPy, from one of either."""
    return xp.array(to_host(array) if xp is np else array)


def read(node: Node, value: Any, start: int, stop: int) -> Array:
    """Some examples of a whole feed, in memory."""
    with located(f"In examples {start} to {stop}"):
        part = rows(value, slice(start, stop))
        array = exactly(node, part, stop - start)
    if isinstance(part, np.memmap):
        # Touch each page now, so that the disk is read while the chunk before is computed.
        array.reshape(-1).view(np.uint8)[:: mmap.PAGESIZE].sum()
    return array


@contextlib.contextmanager
def located(place: str) -> Iterator[None]:
    """Starts the message of an error with the part of a feed that it is about."""
    try:
        yield
    except GraphError as error:
        error.args = (f"{place}: {error.args[0]}",)
        raise


def exactly(node: Node, value: Any, count: int) -> Array:
    """`count` examples that were read from a feed, which may not be what its shape promised."""
    array = convert(node, value)
    if array.shape != (count, *node.shape):
        raise FeedError(
            f"{describe(node)} needs a chunk of shape {(count, *node.shape)}, "
            f"but its feed gave {array.shape}",
            node.source,
        )
    return array


def shaped(node: Node, value: Any) -> Any:
    """A feed whose shape fits. A batched one is left unread if it can be read in parts."""
    if not (node.batched and is_sliceable(value)) or isinstance(value, Node):
        value = convert(node, value)
    elif isinstance(dtype := getattr(value, "dtype", None), np.dtype) and dtype.kind not in "biufO":
        convert(node, np.empty(0, dtype))  # It raises now, before anything is read.
    _check_shape(node, tuple(value.shape))
    return value


def _check_shape(node: Node, shape: Shape) -> None:
    """Raises unless a feed of this shape fits exactly."""
    if (shape and shape[1:] == node.shape) if node.batched else shape == node.shape:
        return
    expected, fix = str(node.shape), ""
    if node.batched:
        expected = f"({', '.join(['n', *map(str, node.shape)])}{'' if node.shape else ','})"
        if shape == node.shape:
            fix = ": to feed one example, give it a batch axis with value[None]"
        if shape and np.prod(shape[1:]) == node.size and not (fix and node.size > 1):
            fix = f": reshape it with value.reshape{(-1, *node.shape)}"
    elif shape[1:] == node.shape and not isinstance(node, Variable):
        fix = ": to feed many examples, build it with batched=True"
    elif np.prod(shape) == node.size:
        fix = f": reshape it with value.reshape({node.shape})"
    raise FeedError(
        f"{describe(node)} needs a feed of shape {expected}, but got {shape}{fix}", node.source
    )


def describe(node: Node) -> str:
    """A leaf at the start of a message."""
    return f"The {label(node)}" if node.name is None else f"The {node.op.name} {label(node)}"
