"""Safetensors files: written whole or not at all, and read with errors that name the cause."""

from __future__ import annotations

import json
import os
import stat
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any, BinaryIO, TypeAlias

import numpy as np
from numpy.typing import NDArray

from graphc.errors import FormatError
from graphc.ir import Shape, Variable, guard

Path: TypeAlias = str | os.PathLike[str]

RESERVED_NAME = "__metadata__"
VERSION = 1
_VERSION_KEY, _GRAPH_KEY, _CHECKSUMS_KEY = "graphc.version", "graphc.graph", "graphc.checksums"
_DTYPES = {"BOOL", "BF16", "F16", "F32", "F64", *(f"{k}{n}" for k in "IU" for n in (8, 16, 32, 64))}
_FOREIGN = {
    b"PK\x03\x04": "a zip archive, such as PyTorch's .pt or NumPy's .npz",
    b"\x93NUMPY": "a NumPy .npy file",
    b"\x89HDF": "an HDF5 file",
    b"version https://git-lfs": "a Git LFS pointer, not the file that it points to",
    **{bytes([0x80, protocol]): "a pickle" for protocol in range(2, 6)},
}


def write(
    path: Path, values: Mapping[str, Variable | NDArray[Any]], graph: str | None = None
) -> None:
    """Saves the values, and the text of a graph, with the version and a checksum of each."""
    from safetensors import SafetensorError, safe_open
    from safetensors.numpy import save_file

    arrays = guard.reading(_snapshot)(values)
    checksums = {name: _checksum(array) for name, array in arrays.items()}
    metadata = {_VERSION_KEY: str(VERSION)}
    if graph is not None:
        metadata[_GRAPH_KEY], checksums[RESERVED_NAME] = graph, zlib.crc32(graph.encode())
    metadata[_CHECKSUMS_KEY] = json.dumps(checksums)
    try:
        with replacing(path) as draft:
            save_file(arrays, draft, metadata)
            safe_open(draft, framework="numpy")  # Old releases write a header that they refuse.
    except SafetensorError as error:
        is_large = "toolarge" in str(error).lower().replace(" ", "")
        cause = "safetensors limits the graph and the names to 100 MB" if is_large else error
        raise OSError(f"Cannot save to {os.fspath(path)!r}: {cause}") from None


@contextmanager
def replacing(path: Path) -> Iterator[str]:
    """A file to write, which takes the place of `path` in one step once it is all on the disk."""
    target = os.path.realpath(os.fsdecode(path))
    if os.path.exists(target) and not os.path.isfile(target):
        raise OSError(f"Cannot save to {os.fspath(path)!r}, which is not a regular file")
    draft = os.path.join(os.path.dirname(target), f".graphc-{os.urandom(8).hex()}.tmp")
    try:
        with open(draft, "xb"):
            mode = os.stat(target if os.path.exists(target) else draft).st_mode
        yield draft
        with open(draft, "r+b") as file:
            os.fsync(file.fileno())
        os.chmod(draft, stat.S_IMODE(mode))  # The writer may have made a file of its own.
        os.replace(draft, target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        with suppress(OSError):
            os.unlink(draft)


def _snapshot(values: Mapping[str, Variable | NDArray[Any]]) -> dict[str, NDArray[Any]]:
    """Copies, so that another thread's training step cannot change what is being written."""
    return {
        name: np.array(x.value if isinstance(x, Variable) else x, order="C")
        for name, x in values.items()
    }


def _checksum(array: NDArray[Any]) -> int:
    start = zlib.crc32(f"{array.dtype.name}{list(array.shape)}".encode())
    return zlib.crc32(array.astype(array.dtype.newbyteorder("<"), copy=False).ravel().data, start)


class Contents:
    """What an open file holds. Each array is read, and checked, only when it is asked for."""

    def __init__(self, file: BinaryIO, handle: Any) -> None:
        # A save may replace what the path names, so it is never opened again.
        self._file, self._path, self._handle = file, file.name, handle
        self.names: set[str] = set(handle.keys())
        self._metadata: dict[str, str] = handle.metadata() or {}
        self._checksums = self._read_checksums() if _VERSION_KEY in self._metadata else None

    def graph(self) -> str:
        """The text of the graph."""
        if _GRAPH_KEY not in self._metadata:
            raise cannot_load(self._path, "it holds values but no graph: use load_values")
        if self._checksums is None:
            raise cannot_load(self._path, "it is damaged: it has no format version")
        self._verify(RESERVED_NAME, zlib.crc32(self._metadata[_GRAPH_KEY].encode()), "its graph")
        return self._metadata[_GRAPH_KEY]

    def read(self, name: str) -> NDArray[Any]:
        """An array. bfloat16, which NumPy lacks, is widened exactly to float32."""
        entry = self._handle.get_slice(name)
        dtype, shape = entry.get_dtype(), tuple(entry.get_shape())
        if dtype not in _DTYPES:
            raise cannot_load(self._path, f"{name!r:.80} is {dtype}, a dtype that graphc lacks")
        try:
            is_bfloat = dtype == "BF16"
            array = self._read_bfloat16(name, shape) if is_bfloat else self._handle.get_tensor(name)
        except (ValueError, OverflowError):
            raise cannot_load(self._path, f"{name!r:.80} has an impossible shape") from None
        if self._checksums is not None:
            self._verify(name, _checksum(array), f"{name!r:.80}")
        # A byte other than 0 or 1 is no bool, and generated code may take it for either.
        return np.asarray(array.view(np.uint8) != 0 if dtype == "BOOL" else array)

    def _read_checksums(self) -> dict[str, Any]:
        version = self._metadata[_VERSION_KEY]
        if version != str(VERSION):
            raise cannot_load(
                self._path,
                f"it has the format version {version!r:.20}, and this release reads up to version "
                f"{VERSION}. If a newer graphc wrote it, upgrade",
            )
        with suppress(ValueError, RecursionError):
            if isinstance(checksums := json.loads(self._metadata.get(_CHECKSUMS_KEY, "")), dict):
                return checksums
        raise cannot_load(self._path, "it is damaged: its checksums cannot be read")

    def _verify(self, name: str, checksum: int, what: str) -> None:
        if (self._checksums or {}).get(name) != checksum:
            raise cannot_load(self._path, f"it is damaged: {what} does not match its checksum")

    def _read_bfloat16(self, name: str, shape: Shape) -> NDArray[np.float32]:
        header, data_start = self._header
        start, end = header[name]["data_offsets"]
        self._file.seek(data_start + start)
        halves = np.frombuffer(self._file.read(end - start), "<u2")
        return (halves.astype(np.uint32) << 16).view(np.float32).reshape(shape)

    @cached_property
    def _header(self) -> tuple[dict[str, Any], int]:
        """The header, which the library has checked but does not show, and where it ends."""
        self._file.seek(0)
        size = int.from_bytes(self._file.read(8), "little")
        return json.loads(self._file.read(size)), 8 + size


@contextmanager
def reading(path: Path) -> Iterator[Contents]:
    """Opens a file whose header fits its size."""
    name = os.fsdecode(path)
    if not stat.S_ISREG(os.stat(name).st_mode):
        raise cannot_load(name, "it is not a regular file")
    with open(name, "rb") as file, _opened(file) as handle:
        yield Contents(file, handle)


def _opened(file: BinaryIO) -> Any:
    from safetensors import SafetensorError, safe_open

    try:
        return safe_open(file.name, framework="numpy")
    except SafetensorError as error:
        cause = f"it is cut short, damaged, or not a safetensors file ({error!s:.200})"
    start = file.read(32)
    for signature, kind in _FOREIGN.items():
        if start.startswith(signature) and start[8:9] != b"{":
            cause = f"it is not a safetensors file, but {kind}"
    raise cannot_load(file.name, cause)


def cannot_load(path: Path, cause: str) -> FormatError:
    """The error for a file that is not what it should be."""
    return FormatError(f"Cannot load {os.fspath(path)!r}: {cause}")


def is_key(name: object) -> bool:
    """Whether an array can be saved under this name."""
    is_text = isinstance(name, str) and name.encode(errors="replace").decode() == name
    return is_text and name != RESERVED_NAME
