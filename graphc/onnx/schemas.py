"""What ONNX's own definitions say of a node: its version, its defaults, its types, its function."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import onnx
from onnx import AttributeProto, FunctionProto, NodeProto, defs, helper

from graphc.errors import DTypeError, FormatError, GraphError
from graphc.ir import DType
from graphc.onnx.tensors import CODES
from graphc.onnx.values import Value

NEWEST_OPSET = 29
"""The converters follow the specification up to here."""


def opsets_of(owner: onnx.ModelProto | FunctionProto) -> dict[str, int]:
    return {domain_of(entry): entry.version for entry in owner.opset_import}


def domain_of(owner: NodeProto | onnx.OperatorSetIdProto) -> str:
    return "" if owner.domain == "ai.onnx" else str(owner.domain)


class Schema:
    """An operator as one opset defines it."""

    def __init__(self, schema: defs.OpSchema, opset: int) -> None:
        self._schema, self._opset = schema, opset
        self._attributes = schema.attributes
        self._inputs, self._outputs = schema.inputs, schema.outputs
        self._types = {c.type_param_str: c.allowed_type_strs for c in schema.type_constraints}
        self.version: int = schema.since_version
        self.is_function: bool = schema.has_function or schema.has_context_dependent_function
        self.defaults: dict[str, AttributeProto] = {
            name: attribute.default_value
            for name, attribute in self._attributes.items()
            if attribute.default_value.type
        }

    def check_node(self, node: NodeProto, attributes: Mapping[str, AttributeProto]) -> None:
        schema = self._schema
        if not schema.min_input <= len(node.input) <= schema.max_input:
            raise FormatError(f"it cannot have {len(node.input)} inputs")
        if not max(1, schema.min_output) <= len(node.output) <= schema.max_output:
            raise FormatError(f"it cannot have {len(node.output)} outputs")
        for name, formal in zip(node.input, _each(self._inputs, len(node.input))):
            if not name and formal.option != defs.OpSchema.FormalParameterOption.Optional:
                raise FormatError(f"its input {formal.name} is missing")
        for name, attribute in attributes.items():
            if name not in self._attributes:
                raise GraphError(f"the attribute {name} is not supported")
            if attribute.type != int(self._attributes[name].type):
                raise FormatError(f"its attribute {name} has the wrong type")
        for name, formal in self._attributes.items():
            if formal.required and name not in attributes:
                raise FormatError(f"its attribute {name} is missing")

    def result_dtypes(self, inputs: Sequence[Value | None], count: int) -> list[DType | None]:
        """The dtype of each result, where an input's decides it. Checks that the inputs agree."""
        bound: dict[str, DType] = {}
        for x, formal in zip(inputs, _each(self._inputs, len(inputs))):
            if x is None or not formal.is_homogeneous:
                continue
            first = bound.setdefault(formal.type_str, x.dtype)
            if first != x.dtype and formal.type_str in self._types:
                raise DTypeError(f"its inputs must have one type, but are {first} and {x.dtype}")
        return [bound.get(formal.type_str) for formal in _each(self._outputs, count)]

    def function(
        self,
        node: NodeProto,
        attributes: Mapping[str, AttributeProto],
        inputs: Sequence[Value | None],
    ) -> FunctionProto:
        """The operator in terms of others."""
        schema = self._schema
        if schema.has_context_dependent_function:
            call = NodeProto(op_type=node.op_type, input=node.input, output=node.output)
            for name, attribute in attributes.items():
                call.attribute.append(attribute)
                call.attribute[-1].name = name
            data = schema.get_context_dependent_function_with_opset_version(
                self._nearest(schema.context_dependent_function_opset_versions),
                call.SerializeToString(),
                [_type_of(x).SerializeToString() for x in inputs],
            )
        else:
            version = self._nearest(schema.function_opset_versions)
            data = schema.get_function_with_opset_version(version)
        function = FunctionProto.FromString(data)
        if not function.output:
            raise GraphError("ONNX has no definition of it for these attributes and types")
        return function

    def _nearest(self, versions: Sequence[int]) -> int:
        return max((v for v in versions if v <= self._opset), default=min(versions))


@cache
def schema_of(operator: str, domain: str, opset: int) -> Schema | None:
    if not 0 < opset < 2**31 or not defs.has(operator, opset, domain):
        return None
    return Schema(defs.get_schema(operator, opset, domain), opset)


def plain(attribute: AttributeProto) -> Any:
    """An attribute's value, with text as `str`."""
    value = helper.get_attribute_value(attribute)
    if attribute.type == AttributeProto.STRINGS:
        return [text.decode(errors="replace") for text in value]
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def _each(formals: Sequence[Any], count: int) -> list[Any]:
    """A formal parameter for each of `count` actual ones: the last may stand for many."""
    return [formals[min(index, len(formals) - 1)] for index in range(count)]


def _type_of(x: Value | None) -> onnx.TypeProto:
    if x is None:
        return onnx.TypeProto()
    sizes = [None if axis == x.batch_axis else size for axis, size in enumerate(x.shape)]
    return helper.make_tensor_type_proto(CODES[x.dtype], sizes)
