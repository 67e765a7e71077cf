"""A graph from JSON and arrays that may say anything."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from numpy.typing import NDArray

from graphc.errors import FormatError, GraphError
from graphc.ir import Constant, Node, Placeholder, Provenance, Type, Variable, as_node, building
from graphc.ops.random import RandomOp
from graphc.ops.scan import stand_in
from graphc.ops.seeding import reserve
from graphc.runtime.forms import MAX_DEPTH
from graphc.source import caller
from graphc.storage import parameters as kinds
from graphc.storage.files import Contents
from graphc.storage.model import Model, by_name
from graphc.storage.parameters import Invalid, Kind, Scope, require
from graphc.storage.soundness import build
from graphc.storage.vocabulary import WORDS
from graphc.transforms.derivatives.grad import GradNode, GradOp, Unconnected

_RECORD: dict[str, Any] = {"op": None, "inputs": [], "parameters": {}, "name": None, "of": None}
_LAYOUT = {"shape": kinds.sizes, "dtype": kinds.dtype}
_BATCH = kinds.optional(kinds.batch)


class Decoder:
    """Builds the nodes in the file's order, each through the same checks as a user's."""

    def __init__(self, contents: Contents) -> None:
        self._contents = contents
        self._unread = set(contents.names)
        self._nodes: list[Node] = []
        self._arguments: set[Node] = set()
        """The arguments of bodies, and all that depends on them."""
        array = kinds.optional(self._array)
        self._leaves: dict[str, tuple[Callable[..., Node], dict[str, Kind]]] = {
            "Number": (_constant, {"value": kinds.number, "literal": kinds.flag}),
            "Constant": (_constant, {"value": self._array, "literal": kinds.flag}),
            "Variable": (_variable, {**_LAYOUT, "trainable": kinds.flag, "value": array}),
            "Placeholder": (_placeholder, {**_LAYOUT, "batch": _BATCH, "default": array}),
            "Argument": (_argument, {**_LAYOUT, "batch": _BATCH, "weak": kinds.flag}),
        }

    def model(self, document: Any) -> Model:
        """The whole graph."""
        parts: dict[str, Kind] = {
            "nodes": kinds.several(self._add),
            "outputs": self._form,
            "updates": kinds.several(kinds.several(self._result, 2)),
        }
        with building(Provenance(caller())):
            found = kinds.fields(parts, document, Scope(self._nodes, {}))
        for variable, _ in found["updates"]:
            require(isinstance(variable, Variable), "an update of a Variable", variable)
        outer = [node for node in self._nodes if node not in self._arguments]
        return Model(
            found["outputs"],
            dict(found["updates"]),
            by_name(node for node in outer if isinstance(node, Placeholder)),
            by_name(node for node in outer if isinstance(node, Variable)),
        )

    def _add(self, raw: Any, scope: Scope) -> None:
        try:
            require(isinstance(raw, dict) and raw.keys() <= _RECORD.keys(), "a node", raw)
            node = self._node(_RECORD | raw, scope)
        except FormatError:
            raise
        except (Invalid, GraphError) as error:
            raise Invalid(f"node {len(self._nodes)} is invalid: {error.args[0]:.400}") from None
        except (ArithmeticError, LookupError, TypeError, ValueError) as error:
            # An op with the wrong number or rank of inputs fails in its own way.
            raise Invalid(f"node {len(self._nodes)} does not fit its inputs ({error})") from None
        if raw["op"] == "Argument" or not self._arguments.isdisjoint(node.inputs):
            self._arguments.add(node)
        self._nodes.append(node)

    def _node(self, record: dict[str, Any], scope: Scope) -> Node:
        word, name = kinds.text(record["op"], scope), record["name"]
        kinds.optional(kinds.text)(name, scope)
        inputs = kinds.nodes(record["inputs"], scope)
        of = kinds.optional(kinds.nodes)(record["of"], scope)
        if word in self._leaves:
            require(not inputs, "no inputs", record["inputs"])
            make, parameters = self._leaves[word]
            return make(name=name, **kinds.fields(parameters, record["parameters"], scope))
        if word == "Unconnected":
            require(of and not isinstance(of[-1], Unconnected), "what was differentiated", of)
            return Unconnected(of, name)
        if word not in WORDS:
            raise Invalid(
                f"this release has no operation {word!r:.60}. If a newer graphc wrote it, upgrade"
            )
        op = WORDS[word].read(record["parameters"], scope._replace(inputs=inputs))
        node = build(op, inputs, name)
        if isinstance(op, RandomOp):
            reserve(op.key)
        if isinstance(op, GradOp) and of is not None:
            return GradNode(inputs[0], of, op.title, name)
        return node

    def _array(self, raw: Any, scope: Scope) -> NDArray[Any]:
        """Each array is read once, so that memory is bounded by the size of the file."""
        require(kinds.text(raw, scope) in self._unread, "the key of an array of its own", raw)
        self._unread.remove(raw)
        return self._contents.read(raw)

    def _result(self, raw: Any, scope: Scope) -> Node:
        node = kinds.node(raw, scope)
        require(node not in self._arguments, "a node outside all loops", node)
        require(isinstance(node, Unconnected) or not node.type.parts, "a single result", node)
        return node

    def _form(self, raw: Any, scope: Scope, depth: int = 0) -> Any:
        if not isinstance(raw, dict):
            return kinds.optional(self._result)(raw, scope)
        require(depth < MAX_DEPTH, f"outputs nested up to {MAX_DEPTH} deep", "more")
        require(list(raw) in (["list"], ["tuple"], ["dict"]), "a list, tuple or dict", list(raw))
        ((kind, items),) = raw.items()
        require(isinstance(items, list), "a list", items)
        if kind != "dict":
            forms = [self._form(item, scope, depth + 1) for item in items]
            return forms if kind == "list" else tuple(forms)
        for pair in items:
            is_pair = isinstance(pair, list) and len(pair) == 2 and isinstance(pair[0], str | int)
            require(is_pair, "a key and an output", pair)
        return {key: self._form(item, scope, depth + 1) for key, item in items}


def _constant(name: str | None, value: Any, literal: bool) -> Node:
    return as_node(value) if literal else Constant(value, name=name)


def _variable(name: str | None, value: NDArray[Any] | None, **options: Any) -> Node:
    # A scalar would be broadcast, to any size that the file asks for.
    if value is not None:
        require(value.shape == options["shape"], f"the shape {options['shape']}", value.shape)
    return Variable(value=value, name=name, **options)


def _placeholder(name: str | None, batch: Any, default: NDArray[Any] | None, **layout: Any) -> Node:
    if default is not None:
        shape = layout["shape"]
        require(shape in (default.shape, default.shape[1:]), f"the shape {shape}", default.shape)
    return Placeholder(batched=batch, default=default, name=name, **layout)


def _argument(name: str | None, **kind: Any) -> Node:
    return stand_in(Type(**kind), name)
