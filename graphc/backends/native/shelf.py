"""Keeps images in the disk cache, so that a graph that has been seen before is not scheduled again.

An image is filed under a digest of the lowered graph, and refers to its nodes by their numbers.
"""

from __future__ import annotations

import hashlib
import io
import pickle
from array import array
from collections.abc import Hashable
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphc.backends import cache
from graphc.backends.native.image import Image
from graphc.ir import Computation, Constant, Node, Op, Type, bodies, with_references
from graphc.ops.primitives import CheckIndex, HostOp


class Shelf:
    """The place for one computation's image. `setting` names all else that the image depends on."""

    def __init__(self, computation: Computation, setting: str) -> None:
        nodes = with_references(_ends(computation), _inner_ends)
        values = [node.value for node in nodes if isinstance(node, Constant)]
        self._known = [*nodes, *values]
        self._numbers = {id(item): number for number, item in enumerate(self._known)}
        self._values: dict[int, list[NDArray[Any]]] = {}
        for value in values:
            self._values.setdefault(value.nbytes, []).append(value)
        # Scheduling rebuilds a check, but its message stays that of the graph's own.
        checks = [node for node in nodes if isinstance(node.op, CheckIndex)]
        self._checks = {_message(node): node for node in checks}
        self._key = None
        # A host call needs the plan itself.
        if cache.directory() and not any(isinstance(node.op, HostOp) for node in nodes):
            alike = [self._checks[_message(node)] for node in checks]
            digest = hashlib.sha256()
            self._dump(
                [computation, *self._rows(nodes), alike], SimpleNamespace(write=digest.update)
            )
            for value in values:
                digest.update(np.ascontiguousarray(value).data)
            self._key = f"image of {digest.hexdigest()} for {setting}"

    def get(self) -> Image | None:
        """The image, if it and its code are in the cache."""
        data = self._key and cache.get(self._key)
        if not data:
            return None
        image: Image = _Reader(io.BytesIO(data), self._known).load()
        objects = {key: code for key in image.objects if (code := cache.get(key)) is not None}
        return image._replace(objects=objects) if len(objects) == len(image.objects) else None

    def put(self, image: Image) -> None:
        """Keeps an image, without the code, which has its own entries, and without any data."""
        checks: list[Any] = [self._checks.get(_message(node)) for node in image.checks]
        constants: list[Any] = list(map(self._original, image.constants))
        if self._key and all(item is not None for item in (*checks, *constants)):
            file, objects = io.BytesIO(), dict.fromkeys(image.objects, b"")
            self._dump(image._replace(objects=objects, constants=constants, checks=checks), file)
            cache.put(self._key, file.getvalue())

    def _rows(self, nodes: list[Node]) -> tuple[list[Any], bytes]:
        """The distinct ops and types, and the graph as their numbers and those of the inputs."""
        kinds: dict[tuple[int, Type], tuple[int, Op]] = {}
        words = array("q")
        for node in nodes:
            kind, _ = kinds.setdefault((id(node.op), node.type), (len(kinds), node.op))
            words.extend([kind, len(node.inputs), *[self._numbers[id(x)] for x in node.inputs]])
        return [(op, type_) for (_, type_), (_, op) in kinds.items()], words.tobytes()

    def _original(self, data: NDArray[Any]) -> NDArray[Any] | None:
        """The graph's own array of the same bytes. Scheduling may have folded a new one."""
        if id(data) in self._numbers:
            return data
        alike = self._values.get(data.nbytes, ())
        return next((value for value in alike if value.tobytes() == data.tobytes()), None)

    def _dump(self, value: object, file: Any) -> None:
        _Writer(file, self._numbers).dump(value)


class _Writer(pickle.Pickler):
    def __init__(self, file: Any, numbers: dict[int, int]) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self.numbers = numbers

    def persistent_id(self, value: object) -> object:
        if isinstance(value, Computation):
            return value.inputs, value.outputs, value.updates, value.checks
        if isinstance(value, np.dtype):  # An unpickled one would not be NumPy's own object.
            return value.str
        return self.numbers.get(id(value))


class _Reader(pickle.Unpickler):
    def __init__(self, file: Any, known: list[Any]) -> None:
        super().__init__(file)
        self.known = known

    def persistent_load(self, key: int | str) -> Any:
        return np.dtype(key) if isinstance(key, str) else self.known[key]


def _ends(computation: Computation) -> list[Node]:
    return [*computation.inputs, *(x for x, _ in computation.updates), *computation.roots]


def _inner_ends(node: Node) -> list[Node]:
    return [x for body in bodies(node.op) for x in _ends(body)]


def _message(check: Node) -> Hashable:
    return check.op, id(check.provenance), check.inputs[0].dtype
