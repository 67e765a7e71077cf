"""Takes a graph's nodes through their converters, and gathers all that cannot be converted."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterator, Mapping, MutableMapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from onnx import AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto, TensorProto, defs

from graphc.errors import FormatError, GraphError
from graphc.ir import Constant, Node, Variable
from graphc.onnx.converters import CONVERTERS
from graphc.onnx.folding import Folder
from graphc.onnx.problems import Abandoned, Problems
from graphc.onnx.schemas import NEWEST_OPSET, Schema, domain_of, opsets_of, plain, schema_of
from graphc.onnx.table import Converter, Site
from graphc.onnx.tensors import array_of
from graphc.onnx.values import MixesExamples, Value, with_batch_first
from graphc.ops.elementwise import cast

MAX_DEPTH = 32
"""How deep functions, loops and branches may nest."""
MAX_EXPANDED = 1_000_000
"""How many nodes a model's functions and subgraphs may expand to."""


@dataclass(frozen=True)
class Scope:
    """What the nodes of one graph or function can see. A value is None if its node failed."""

    opsets: Mapping[str, int]
    values: MutableMapping[str, Value | None] = field(default_factory=dict)
    arguments: Mapping[str, AttributeProto] = field(default_factory=dict)
    """The attributes of the call, inside a function."""
    absent: frozenset[str] = frozenset([""])
    """The names of optional inputs that were left out."""
    callers: tuple[str, ...] = ()


class Walk:
    """One import of one model."""

    def __init__(
        self,
        model: ModelProto,
        origin: Path | None,
        folder: Folder,
        problems: Problems,
        frozen: bool,
    ) -> None:
        self.functions = {(f.domain, f.name, f.overload): f for f in model.functions}
        self.origin, self.folder, self.problems, self.frozen = origin, folder, problems, frozen
        self._expanded = 0

    def graph(self, graph: GraphProto, scope: Scope) -> None:
        """Adds the graph's weights and the results of its nodes to the scope."""
        statistics = {
            name
            for node in graph.node
            if node.op_type == "BatchNormalization"
            for name in node.input[3:]
        }
        for tensor in graph.initializer:
            scope.values[tensor.name] = None
            with self.problems.of("The weight", tensor.name):
                scope.values[tensor.name] = Value(
                    self._weight(tensor, tensor.name not in statistics)
                )
        for sparse in graph.sparse_initializer:
            scope.values[sparse.values.name] = None
            self.problems.add("The weight", sparse.values.name, "sparse tensors are not supported")
        self._nodes(graph.node, scope)

    def results(self, names: Sequence[str], scope: Scope) -> list[Value]:
        results = [_find(name, scope) for name in names]
        if None in results:
            raise Abandoned
        return [x for x in results if x is not None]

    def _weight(self, tensor: TensorProto, learned: bool) -> Node:
        array = array_of(tensor, self.origin)
        if self.frozen or array.dtype.kind != "f":
            return Constant(array, name=tensor.name)
        # A lone number is nearly always a setting, such as an epsilon.
        return Variable(value=array, trainable=learned and array.ndim > 0, name=tensor.name)

    def _nodes(self, nodes: Sequence[NodeProto], scope: Scope) -> None:
        # A subgraph counts too: a loop's may be imported twice, at each level of nesting.
        self._expanded += len(nodes) if scope.callers else 0
        if self._expanded > MAX_EXPANDED:
            raise GraphError(f"functions and subgraphs expand to more than {MAX_EXPANDED} nodes")
        for node in nodes:
            results: dict[str, Value | None] = dict.fromkeys(node.output)
            title = ".".join(map(str, filter(None, [domain_of(node), node.op_type])))
            where = f"{title} in {scope.callers[0]}" if scope.callers else title
            with self.problems.of(where, node.name or next(iter(node.output), "")):
                results.update(zip(node.output, self._node(node, scope)))
            scope.values.update(results)

    def _node(self, node: NodeProto, scope: Scope) -> list[Value | None]:
        attributes = dict(_attributes(node, scope))
        function = self.functions.get((node.domain, node.op_type, node.overload))
        if function is not None:
            defaults = {attribute.name: attribute for attribute in function.attribute_proto}
            return self._expand(function, node, defaults | attributes, scope)
        schema = _schema(node, scope)
        converter = None if domain_of(node) else CONVERTERS.get(node.op_type)
        if converter is None and not schema.is_function:
            raise GraphError("this operator is not supported")
        schema.check_node(node, attributes)
        if converter is not None:
            return self._convert(converter, schema, node, attributes, scope)
        inputs = _inputs(node, scope)
        schema.result_dtypes(inputs, 0)
        function = schema.function(node, attributes, inputs)
        return self._expand(function, node, schema.defaults | attributes, scope)

    def _convert(
        self,
        converter: Converter,
        schema: Schema,
        node: NodeProto,
        attributes: Mapping[str, AttributeProto],
        scope: Scope,
    ) -> list[Value | None]:
        if schema.version > NEWEST_OPSET:
            raise GraphError(
                f"opset {schema.version} changed it; {NEWEST_OPSET} is the newest known"
            )
        defaults = {name: plain(attribute) for name, attribute in schema.defaults.items()}
        settings = defaults | {name: plain(attribute) for name, attribute in attributes.items()}
        if objections := list(converter.objections(settings, defaults)):
            raise GraphError("; ".join(objections))
        for name, setting in settings.items():
            if isinstance(setting, TensorProto):
                settings[name] = array_of(setting, self.origin)
        with self._surveying(settings, scope):
            inputs = _inputs(node, scope)
        dtypes = schema.result_dtypes(inputs, len(node.output))
        used = max((index + 1 for index, name in enumerate(node.output) if name), default=1)
        site = Site(schema.version, used, self.folder, partial(self._call, node.op_type, scope))
        try:
            results = converter(site, inputs, settings)
        except MixesExamples:
            if self.folder.batch_size is not None:
                raise
            # The model is for a batch of one, so the axis of that batch can be an ordinary one.
            whole = [x and Value(x.whole) for x in inputs]
            results = list(map(with_batch_first, converter(site, whole, settings)))
        if len(results) < used:
            raise GraphError(f"its output number {len(results) + 1} is not supported")
        results = [
            x if dtype is None else x.like(cast(x.node, dtype)) for x, dtype in zip(results, dtypes)
        ]
        if len(results) == 1 and not scope.callers:
            return [_named(results[0], node.output[0], inputs)]
        return list(results)

    @contextmanager
    def _surveying(self, settings: Mapping[str, object], scope: Scope) -> Iterator[None]:
        """Where a loop or a branch cannot be reached, still looks for problems inside it."""
        try:
            yield
        except Abandoned:
            for graph in settings.values():
                if isinstance(graph, GraphProto):
                    unknown = dict.fromkeys(formal.name for formal in graph.input)
                    self.graph(graph, _inside("a subgraph", scope, unknown))
            raise

    def _call(
        self, caller: str, outer: Scope, graph: GraphProto, inputs: Sequence[Value]
    ) -> list[Value]:
        if len(graph.input) != len(inputs):
            raise FormatError(f"its graph has {len(graph.input)} inputs, not {len(inputs)}")
        scope = _inside(caller, outer, {formal.name: x for formal, x in zip(graph.input, inputs)})
        self.graph(graph, scope)
        return self.results([formal.name for formal in graph.output], scope)

    def _expand(
        self,
        function: FunctionProto,
        node: NodeProto,
        attributes: Mapping[str, AttributeProto],
        outer: Scope,
    ) -> list[Value | None]:
        title = f"{node.op_type}"
        if title in outer.callers and (node.domain, node.op_type, node.overload) in self.functions:
            raise FormatError("it calls itself")
        if len(node.input) > len(function.input) or any(node.output[len(function.output) :]):
            raise FormatError("it has more inputs or outputs than its function")
        values = {
            formal: _find(name, outer)
            for formal, name in zip(function.input, node.input)
            if name not in outer.absent
        }
        absent = frozenset(["", *function.input]).difference(values)
        opsets = {**outer.opsets, **opsets_of(function)}
        scope = Scope(opsets, values, attributes, absent, _deeper(title, outer))
        self._nodes(function.node, scope)
        return [
            _find(formal, scope) if name else None
            for formal, name in zip(function.output, node.output)
        ]


def _schema(node: NodeProto, scope: Scope) -> Schema:
    domain = domain_of(node)
    if domain not in scope.opsets:
        raise GraphError("this operator is not supported: the model names no opset for it")
    if not domain and scope.opsets[domain] > (known := defs.onnx_opset_version()):
        # onnx would answer with its last definition, whatever has changed since.
        raise GraphError(f"the installed onnx knows opsets only up to {known}: upgrade it")
    schema = schema_of(node.op_type, domain, scope.opsets[domain])
    if schema is None:
        raise GraphError("this operator is not supported")
    return schema


def _attributes(node: NodeProto, scope: Scope) -> Iterator[tuple[str, AttributeProto]]:
    for attribute in node.attribute:
        if not attribute.ref_attr_name:
            yield attribute.name, attribute
        elif attribute.ref_attr_name in scope.arguments:
            yield attribute.name, scope.arguments[attribute.ref_attr_name]


def _find(name: str, scope: Scope) -> Value | None:
    if name not in scope.values:
        raise FormatError(f"nothing before it computes {name!r}")
    return scope.values[name]


def _inputs(node: NodeProto, scope: Scope) -> list[Value | None]:
    """The node's inputs, with None for one that is left out."""
    if any(_find(name, scope) is None for name in node.input if name not in scope.absent):
        raise Abandoned
    return [None if name in scope.absent else scope.values[name] for name in node.input]


def _inside(caller: str, outer: Scope, inputs: dict[str, Value | None]) -> Scope:
    return replace(outer, values=ChainMap(inputs, outer.values), callers=_deeper(caller, outer))


def _deeper(caller: str, outer: Scope) -> tuple[str, ...]:
    if len(outer.callers) >= MAX_DEPTH:
        raise GraphError(f"functions and subgraphs nest more than {MAX_DEPTH} deep")
    return (*outer.callers, caller)


def _named(x: Value, name: str, inputs: Sequence[Value | None]) -> Value:
    """A new node takes the name of its ONNX value, for errors and listings."""
    node = x.node
    if node.name is not None or not node.inputs or any(y and y.node is node for y in inputs):
        return x
    return x.like(node.op(*node.inputs, name=name))
