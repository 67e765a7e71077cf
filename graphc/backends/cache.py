"""The disk cache of compiled code.

It takes no locks and never raises. An entry is one file that appears by an atomic rename, with a
checksum over its key and contents, so a damaged or misplaced file is merely a miss. Entries are run
as code, so only a folder that nobody else can write to is used.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
import stat
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

__all__ = ["directory", "fetch", "get", "put"]

MAX_BYTES = 512 << 20

# Entries are spread over folders that each have a share of the limit, so that a writer has to list
# only one of them. The first hexadecimal digits of an entry's name choose its folder.
_FOLDER_DIGITS = 2
_BLOCK_BYTES = 4096  # What the smallest file takes on disk.
_CHECKSUM_BYTES = 32
_ENTRY, _PARTIAL = ".code", ".partial"
_ABANDONED_SECONDS = 3600
_GENERATORS = ("ir", "ops", "transforms", "schedule", "backends")


def directory() -> Path | None:
    """GRAPHC_CACHE_DIR, or the user's cache folder; None if the variable is set and empty."""
    if not _SOURCES:
        return None  # Run from a zip or frozen, one release could not be told from another.
    chosen = os.environ.get("GRAPHC_CACHE_DIR")
    if chosen is None:
        import platformdirs

        # For a user without a home, newer releases raise, and older ones give "~/.cache".
        with contextlib.suppress(RuntimeError):
            folder = Path(platformdirs.user_cache_dir("graphc", appauthor=False))
            return folder if folder.is_absolute() else None
    return Path(os.path.expanduser(chosen)) if chosen else None


def get(key: str) -> bytes | None:
    """What this version of graphc stored under `key`, if it is still there and intact."""
    with contextlib.suppress(OSError):
        path = _path(key)
        if path is None or not _is_private(path.parent.stat()):
            return None
        with path.open("rb") as file:
            if not _is_private(os.fstat(file.fileno())):
                return None
            checksum, data = file.read(_CHECKSUM_BYTES), file.read()
        if checksum == _checksum(path, data):
            with contextlib.suppress(OSError):
                os.utime(path)  # The entries used longest ago are the first to go.
            return data
    return None


def put(key: str, data: bytes) -> None:
    """Stores `data` if it can. The key must name all that `data` depends on, the processor too."""
    with contextlib.suppress(OSError):
        path = _path(key)
        if path is None or len(data) > MAX_BYTES // 16**_FOLDER_DIGITS:
            return
        path.parent.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        path.parent.mkdir(mode=0o700, exist_ok=True)
        if _is_private(path.parent.stat()):
            _make_room(path.parent, len(data))
            _write_atomically(path, _checksum(path, data) + data)


def fetch(key: str, make: Callable[[], bytes]) -> bytes:
    """What is stored under `key`, or else what `make` gives, which is then stored."""
    data = get(key)
    if data is None:
        put(key, data := make())
    return data


def _path(key: str) -> Path | None:
    root = directory()
    if root is None:
        return None
    name = hashlib.sha256(_versions() + key.encode(errors="surrogatepass")).hexdigest()
    return root / name[:_FOLDER_DIGITS] / (name + _ENTRY)


def _checksum(path: Path, data: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + data).digest()


def _is_private(status: os.stat_result) -> bool:
    if not hasattr(os, "geteuid"):
        return True  # Windows keeps the user's cache folder private by its access lists.
    return status.st_uid == os.geteuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def _write_atomically(path: Path, contents: bytes) -> None:
    partial = path.with_name(os.urandom(12).hex() + _PARTIAL)
    try:
        with open(partial, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(contents)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _make_room(folder: Path, nbytes: int) -> None:
    """Removes what killed writers left, and the oldest entries beyond the folder's share."""
    files = []
    for path in folder.iterdir():
        with contextlib.suppress(FileNotFoundError):  # Another writer may be tidying too.
            files.append((path.stat(), path))
    room = MAX_BYTES // 16**_FOLDER_DIGITS - nbytes
    for status, path in sorted(files, key=lambda file: file[0].st_mtime_ns, reverse=True):
        if path.suffix == _ENTRY:
            room -= max(status.st_size, _BLOCK_BYTES)
            if room < 0:
                path.unlink(missing_ok=True)
        elif path.suffix == _PARTIAL and status.st_mtime < time.time() - _ABANDONED_SECONDS:
            path.unlink(missing_ok=True)


def _versions() -> bytes:
    """All the software that generates code, so that an upgrade or an edit starts afresh."""
    return _SOURCES + repr((sys.version, np.__version__, _llvmlite_version())).encode()


@functools.cache
def _llvmlite_version() -> str | None:
    try:
        import llvmlite
    except ImportError:
        return None
    return str(llvmlite.__version__)


def _fingerprint(package: Path) -> bytes:
    """A digest of the sources that make code, or nothing if none can be read."""
    digest, count = hashlib.sha256(), 0
    for layer in _GENERATORS:
        for folder, _, names in sorted(os.walk(package / layer)):
            for name in sorted(name for name in names if name.endswith(".py")):
                # An editor's lock file is a link to nowhere.
                with contextlib.suppress(OSError), open(f"{folder}/{name}", "rb", 0) as source:
                    digest.update(source.read())
                    count += 1
    return digest.digest() if count else b""


# Taken on import: later, the files may no longer be the code that this process runs.
_SOURCES = _fingerprint(Path(__file__).parent.parent)
