"""The arrays of `out=`: checked before anything is written, and handed back as results."""

from __future__ import annotations

import os
import sys
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from graphc.errors import BatchError, DTypeError, FeedError
from graphc.ir import Node, label
from graphc.ir.devices import module_of, on_device, to_host
from graphc.runtime.arrays import is_sliceable
from graphc.runtime.chunks.lengths import CHUNK_BYTES, example_bytes
from graphc.runtime.chunks.totals import write
from graphc.runtime.sizes import Sizes


def check_targets(out: Any, fetched: Collection[Node], sizes: Sizes) -> dict[Node, Any]:
    """The array for each fetch that has one. Its length counts a batch that `sizes` lacks."""
    if not isinstance(out, Mapping):
        raise FeedError(f"out must be a dict from fetched nodes to arrays, not {out!r:.60}")
    targets: dict[Node, Any] = {}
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
        dtype = np.dtype(getattr(target, "dtype", node.dtype))
        if not (np.can_cast(node.dtype, dtype) or node.dtype.kind == dtype.kind == "f"):
            raise DTypeError(f"{what} is {dtype}, which cannot hold {node.dtype}")
        if _is_read_only(target):
            raise FeedError(f"{what} is read-only")
        check_apart({node: target}, targets, "the out array for")
        targets[node] = target
    return targets


def check_apart(targets: Mapping[Node, Any], others: Mapping[Node, Any], role: str) -> None:
    """Raises if writing a target would change one of the other arrays."""
    for node, target in targets.items():
        for other, array in others.items():
            if _overlap(target, array):
                raise FeedError(
                    f"The out array for {label(node)} overlaps {role} {label(other)}: "
                    "give it a place of its own"
                )


def deliver(
    fetched: Sequence[Node], values: Sequence[Any], targets: Mapping[Node, Any], device: bool
) -> list[Any]:
    """A result for each fetch: its target, or an array that no other fetch or feed shares."""
    xp = sys.modules["cupy"] if device else np
    results, taken = [], {id(target) for target in targets.values()}
    for node, value in zip(fetched, values):
        value = value if device or node in targets else to_host(value)
        if node in targets:
            if value is not targets[node]:  # Two fetches turned out to be equal, say.
                length = max(1, CHUNK_BYTES // max(1, example_bytes([node])))
                for start in range(0, value.shape[0], length):
                    write(targets[node], start, value[start : start + length])
            value = targets[node]
        elif node.batched and id(value) not in taken:
            taken.add(id(value))
            value = xp.asarray(value)
        else:
            value = xp.array(value[:] if node.batched else value)
        results.append(value)
    return results


def _is_read_only(target: Any) -> bool:
    """NumPy, zarr and h5py each have their own word for it."""
    return (
        not getattr(getattr(target, "flags", None), "writeable", True)
        or getattr(target, "read_only", False)
        or getattr(getattr(target, "file", None), "mode", None) == "r"
    )


def _overlap(a: Any, b: Any) -> bool:
    if a is b:
        return True
    if on_device(a) and on_device(b):
        return bool(module_of(a).may_share_memory(a, b))
    if isinstance(a, np.ndarray) and isinstance(b, np.ndarray):
        return np.shares_memory(a, b) or _overlap_in_file(a, b)
    if hasattr(a, "file") and hasattr(a, "id"):  # Two handles on one h5py dataset.
        return type(a) is type(b) and bool(a.id == b.id)
    if hasattr(a, "store_path") and hasattr(b, "store_path"):  # Or on one zarr array.
        return str(a.store_path) == str(b.store_path)
    return hasattr(b, "iloc") and isinstance(a, np.ndarray) and np.shares_memory(a, np.asarray(b))


def _overlap_in_file(a: Any, b: Any) -> bool:
    """Two maps of one file have different addresses."""
    first, second = _span(a), _span(b)
    if first is None or second is None or first[0] is second[0]:
        return False
    try:
        same = os.path.samefile(first[0].filename, second[0].filename)
    except (OSError, TypeError):
        return False
    return same and max(first[1], second[1]) < min(first[2], second[2])


def _span(array: Any) -> tuple[Any, int, int] | None:
    """The map that an array is part of, and the array's first and last byte in its file."""
    whole = array
    while isinstance(whole.base, np.ndarray):
        whole = whole.base
    if not isinstance(whole, np.memmap):
        return None
    shift = whole.offset - np.lib.array_utils.byte_bounds(whole)[0]
    low, high = np.lib.array_utils.byte_bounds(array)
    return whole, low + shift, high + shift
