"""A graph as JSON and arrays."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphc.errors import DTypeError, FormatError
from graphc.ir import (
    Computation,
    Constant,
    Node,
    NodeLike,
    Op,
    Placeholder,
    Variable,
    as_node,
    bodies,
    label,
    with_references,
)
from graphc.runtime.forms import Fetches, Form, signature
from graphc.storage.files import is_key
from graphc.storage.model import by_name
from graphc.storage.vocabulary import WORDS, name_of
from graphc.transforms.derivatives.grad import GradNode, Unconnected, origins, with_origins


class Encoder:
    """Numbers the nodes, bodies of loops included, so that each comes after all it refers to."""

    arrays: dict[str, Variable | NDArray[Any]]
    """What the document refers to by key. A Variable's key is its name."""

    def __init__(self, outputs: Fetches, updates: Mapping[Variable, NodeLike]) -> None:
        if not isinstance(updates, Mapping) or not all(isinstance(x, Variable) for x in updates):
            raise DTypeError(f"updates must be a dict {{variable: value}}, not {updates!r:.80}")
        self._outputs = signature(outputs)
        self._updates = [(variable, as_node(value)) for variable, value in updates.items()]
        form = Form(self._outputs)
        roots = [*form.outputs, *form.unconnected, *(x for pair in self._updates for x in pair)]
        self._outer = set(with_origins(roots))
        self._numbers = {node: number for number, node in enumerate(_everything(roots))}

        variables = by_name(node for node in self._numbers if isinstance(node, Variable))
        self._keys = {x: name for name, x in variables.items() if is_key(name)}
        self._taken = set(variables)
        self.arrays = {}

    def document(self) -> dict[str, Any]:
        """The graph, for `json.dumps`."""
        return {
            "nodes": [self._record(node) for node in self._numbers],
            "outputs": self._form(self._outputs),
            "updates": self._plain(self._updates),
        }

    def _record(self, node: Node) -> dict[str, Any]:
        op, parameters = self._describe(node)
        extras = {
            "inputs": node.inputs or None,
            "parameters": parameters or None,
            "name": node.name,
            "of": node.of if isinstance(node, GradNode) else None,
        }
        return {"op": op} | {key: self._plain(x) for key, x in extras.items() if x is not None}

    def _describe(self, node: Node) -> tuple[str, dict[str, Any]]:
        """The word for a node, and its parameters."""
        if isinstance(node, Unconnected):
            return "Unconnected", {}
        if isinstance(node, Constant):
            if node.weak:
                return "Number", {"value": node.value.item(), "literal": node.literal}
            return "Constant", {"value": self._store(node, node.value), "literal": node.literal}
        layout = {"shape": node.shape, "dtype": node.dtype}
        if isinstance(node, Variable):
            value = None if node.value is None else self._store(node, node)
            return "Variable", {**layout, "trainable": node.trainable, "value": value}
        if isinstance(node, Placeholder):
            if node.weak or node not in self._outer:
                return "Argument", {**layout, "batch": node.batch, "weak": node.weak}
            default = None if node.default is None else self._store(node, node.default)
            return "Placeholder", {**layout, "batch": node.batch, "default": default}
        if (name := name_of(node.op)) is None:
            raise FormatError(
                f"Cannot save {label(node)}: the operation {node.op} is Python code, and a file "
                "holds none. Write it with graphc's operations, or save only the Variables, with "
                "save_values",
                node.source,
            )
        return name, WORDS[name].values(node.op)

    def _store(self, node: Node, array: Variable | NDArray[Any]) -> str:
        key = self._keys.get(node) if isinstance(node, Variable) else None
        if key is None:
            key = f"graphc.node.{self._numbers[node]}"
            while key in self._taken:
                key += "_"
        self.arrays[key] = array
        return key

    def _plain(self, value: Any) -> Any:
        if isinstance(value, Node):
            return self._numbers[value]
        if isinstance(value, tuple | list):
            return [self._plain(item) for item in value]
        if isinstance(value, dict):
            return {key: self._plain(item) for key, item in value.items()}
        if isinstance(value, Computation):
            return self._plain(
                {key: getattr(value, key) for key in ("inputs", "outputs", "checks")}
            )
        if isinstance(value, Op):
            return self._plain(WORDS[str(name_of(value))].values(value))
        if isinstance(value, np.generic):
            return self._plain(value.item())
        if isinstance(value, float) and not math.isfinite(value):
            return str(value)
        return value.name if isinstance(value, np.dtype) else value

    def _form(self, part: Any) -> Any:
        if part is None or isinstance(part, Node):
            return self._plain(part)
        kind, keys, *items = part
        forms = [self._form(item) for item in items]
        if kind is not dict:
            return {"list" if kind is list else "tuple": forms}
        for key in keys:
            if not isinstance(key, str | int):
                raise DTypeError(f"A saved dict needs strings or ints as keys, not {key!r:.60}")
        return {"dict": [list(pair) for pair in zip(keys, forms)]}


def _everything(roots: Iterable[Node]) -> list[Node]:
    """The graph with the bodies and origins that it refers to, in an order to build it in."""
    # A node is built after all that it refers to. The order also says which Variable came first.
    return sorted(with_references(roots, _references), key=lambda node: node.serial)


def _references(node: Node) -> Iterator[Node]:
    yield from origins(node)
    for body in bodies(node.op):
        yield from (*body.inputs, *body.roots)
