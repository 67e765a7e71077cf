"""The arrays of `out=`, checked before anything is written."""

from __future__ import annotations

import contextlib
import mmap
import os
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from graphc.errors import BatchError, DTypeError, FeedError
from graphc.ir import Node, Variable, label
from graphc.ir.devices import on_device
from graphc.runtime.arrays import is_sliceable
from graphc.runtime.sizes import Sizes

_OUT = "the out array for"


def check_targets(out: Any, fetched: Iterable[Node], sizes: Sizes) -> dict[Node, Any]:
    """The array for each fetch that has one. Its length counts a batch that `sizes` lacks."""
    if not isinstance(out, Mapping):
        raise FeedError(f"out must be a dict from fetched nodes to arrays, not {out!r:.60}")
    known = set(fetched)
    for node, target in out.items():
        if not isinstance(node, Node) or node not in known:
            raise FeedError(f"out has the key {node!r:.60}, which is not one of the fetched nodes")
        what = f"The out array for {label(node)}"
        if node.batch is None:
            raise BatchError(f"out is for batched results, and {label(node)} is not batched")
        if not (is_sliceable(target) and hasattr(target, "__setitem__")):
            raise FeedError(f"{what} must have a shape and take slices, not be {target!r:.60}")
        expected = (sizes.setdefault(node.batch, target.shape[0]), *node.shape)
        if tuple(target.shape) != expected:
            raise FeedError(f"{what} needs the shape {expected}, but has {tuple(target.shape)}")
        dtype = getattr(target, "dtype", node.dtype)
        if not isinstance(dtype, np.dtype) or dtype.kind in "SU":
            raise DTypeError(f"{what} must have one of NumPy's types for numbers, not {dtype}")
        if not (np.can_cast(node.dtype, dtype) or node.dtype.kind == dtype.kind == "f"):
            raise DTypeError(f"{what} is {dtype}, which cannot hold {node.dtype}")
        if _is_read_only(target):
            raise FeedError(f"{what} is read-only")
    return dict(out)


def _is_read_only(target: Any) -> bool:
    """NumPy, zarr and h5py each have their own word for it."""
    return (
        not getattr(getattr(target, "flags", None), "writeable", True)
        or getattr(target, "read_only", False)
        or getattr(getattr(target, "file", None), "mode", None) == "r"
    )


class _Extent(NamedTuple):
    """The bytes from `low` up to `high` of a `place`, such as a file, that an array lies in."""

    place: Hashable
    low: int = 0
    high: int = 1
    mapping: int | None = None
    """NumPy can tell whether two arrays of one mapping only interleave."""
    array: Any = None


def check_apart(
    targets: Mapping[Node, Any], feeds: Mapping[Node, Any], variables: Iterable[Variable] = ()
) -> None:
    """Raises if writing a target would change a feed, a Variable or another target."""
    if not targets:
        return
    live: Mapping[Node, Any] = {variable: variable.cell[0] for variable in variables}
    roles = {_OUT: targets, "the feed of": feeds, "the Variable": live}
    found = [
        (extent, role, node)
        for role, arrays in roles.items()
        for node, array in arrays.items()
        for extent in _extents(array)
    ]
    # In order of their starts, each is compared only with those that reach that far.
    reaching: dict[tuple[Hashable, str], list[tuple[_Extent, Node]]] = defaultdict(list)
    for extent, role, node in sorted(found, key=lambda entry: entry[0].low):
        for other_role in roles if role == _OUT else [_OUT]:
            before = reaching[extent.place, other_role]
            before[:] = [entry for entry in before if entry[0].high > extent.low]
            for other in (x for reach, x in before if not _interleave(extent, reach)):
                if role != _OUT:
                    node, other_role, other = other, role, node
                raise FeedError(
                    f"The out array for {label(node)} overlaps {other_role} {label(other)}: "
                    "give it a place of its own"
                )
        reaching[extent.place, role].append((extent, node))


def _interleave(a: _Extent, b: _Extent) -> bool:
    is_known = a.mapping is not None and a.mapping == b.mapping
    return is_known and not np.shares_memory(a.array, b.array)


def _extents(array: Any) -> Iterator[_Extent]:
    if hasattr(array, "iloc"):
        array = np.asarray(array)
    if on_device(array):
        yield _Extent("device", *_bounds(array, array.data.ptr))
    elif isinstance(array, np.ndarray):
        yield _Extent("memory", *_bounds(array, array.ctypes.data), 0, array)
        whole: Any = array
        while isinstance(whole.base, np.ndarray):
            whole = whole.base
        if isinstance(whole.base, mmap.mmap) and getattr(whole, "filename", None):
            with contextlib.suppress(OSError):  # Two maps of one file have different addresses.
                file = os.stat(whole.filename)
                start = whole.offset + array.ctypes.data - whole.ctypes.data
                yield _Extent((file.st_dev, file.st_ino), *_bounds(array, start), id(whole), array)
    elif hasattr(array, "file") and hasattr(array, "id"):  # An h5py dataset has many handles.
        yield _Extent(array.id)
    elif hasattr(array, "store_path"):  # And so has a zarr array, by any path to its folder.
        root = getattr(array.store, "root", None)
        yield _Extent(os.path.realpath(root / array.path) if root else str(array.store_path))
    else:
        yield _Extent(id(array))


def _bounds(array: Any, start: int) -> tuple[int, int]:
    spans = [(length - 1) * stride for length, stride in zip(array.shape, array.strides)]
    low = start + sum(span for span in spans if span < 0)
    return (low, low + sum(map(abs, spans)) + array.dtype.itemsize) if array.size else (0, 0)
