"""The table of converters, and how a node's inputs and attributes reach one.

A converter's signature says what it supports. ONNX's inputs fill its positional parameters, and
attributes fill those of their name, so one parameter serves where an opset turned an attribute
into an input. The annotation says in what form each arrives:

| `Value` | as it is |
| `Node` | broadcast against the other `Node`s; the converter is elementwise, and returns a node |
| `int`, `float`, `Ints`, `Floats`, `Known`, `Dims` | evaluated while the model loads |
| `DType`, `Literal[...]` | an attribute, refused unless it is among those supported |
| `Site` | no input, but the surroundings of the node |
"""

from __future__ import annotations

import inspect
import typing
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from types import NoneType, UnionType
from typing import Any, Literal, TypeAlias, TypeVar

from numpy.typing import NDArray
from onnx import GraphProto

from graphc.errors import DTypeError, GraphError, ShapeError
from graphc.ir import DType, Node
from graphc.onnx.folding import Folder
from graphc.onnx.tensors import dtype_of
from graphc.onnx.values import Dims, MixesExamples, Value, aligned
from graphc.ops.primitives import BatchBroadcastOp

Ints: TypeAlias = list[int]
Floats: TypeAlias = list[float]
Known: TypeAlias = NDArray[Any]
Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class Site:
    """What a converter may need to know besides its inputs and attributes."""

    version: int
    """The opset that last changed the operator."""
    outputs: int
    folder: Folder
    call: Callable[[GraphProto, Sequence[Value]], list[Value]]
    """Imports a graph that is an attribute of the node."""

    def batch_size(self) -> Node:
        """`n`, for an operator that sees the whole batch."""
        if self.folder.batch_size is None:
            raise MixesExamples  # The model is for a batch of one, and runs once for each example.
        return self.folder.batch_size

    def spread(self, x: Node) -> Node:
        """`x` once for each example, for an operator that is about to combine them."""
        return spread(x, self.batch_size().inputs[-1])


def spread(x: Node, like: Node) -> Node:
    return x if x.batched else BatchBroadcastOp(True)(x, like)


@dataclass(frozen=True)
class Converter:
    function: Callable[..., Any]
    ignored: tuple[str, ...]
    """Attributes that make no difference here."""

    @cached_property
    def parameters(self) -> Mapping[str, inspect.Parameter]:
        return inspect.signature(self.function).parameters

    @cached_property
    def forms(self) -> dict[str, Any]:
        """Each parameter's annotation, less `| None`."""
        hints = typing.get_type_hints(self.function)
        return {name: _required(hints.get(name, Node)) for name in self.parameters}

    @cached_property
    def _slots(self) -> list[str]:
        return [name for name, p in self.parameters.items() if p.kind is not p.KEYWORD_ONLY]

    def objections(
        self, attributes: Mapping[str, Any], defaults: Mapping[str, Any]
    ) -> Iterator[str]:
        """What is not supported among the attributes."""
        for name, value in attributes.items():
            form = self.forms.get(name)
            if form is None and name not in self.ignored and value != defaults.get(name):
                yield f"the attribute {name} is not supported"
            elif typing.get_origin(form) is Literal and value not in typing.get_args(form):
                yield f"{name}={value!r} is not supported"
            elif form == DType:
                try:
                    dtype_of(value)
                except DTypeError as error:
                    yield error.args[0]

    def __call__(
        self, site: Site, inputs: Sequence[Value | None], attributes: Mapping[str, Any]
    ) -> list[Value]:
        given = list(self._named(inputs))
        broadcast = [x for name, x in given if self.forms[name] is Node]
        nodes, place = aligned(broadcast) if broadcast else ([], None)
        remaining = iter(nodes)

        keywords: dict[str, Any] = {name: site for name, form in self.forms.items() if form is Site}
        for name in attributes.keys() & self.forms.keys():
            keywords[name] = _attribute_in_form(attributes[name], self.forms[name])
        variadic = []
        for name, x in given:
            form = self.forms[name]
            argument = next(remaining) if form is Node else _in_form(x, form, site.folder)
            if self.parameters[name].kind is inspect.Parameter.VAR_POSITIONAL:
                variadic.append(argument)
            else:
                keywords[name] = argument

        leading = [keywords.pop(name, None) for name in self._slots[:-1]] if variadic else []
        result = self.function(*leading, *variadic, **keywords)
        if isinstance(result, Node):
            return [Value(result, place)]
        return [result] if isinstance(result, Value) else list(result)

    def _named(self, inputs: Sequence[Value | None]) -> Iterator[tuple[str, Value]]:
        """Each input that is present, with the name of its parameter."""
        slots = self._slots
        if slots and self.parameters[slots[-1]].kind is inspect.Parameter.VAR_POSITIONAL:
            slots = slots + slots[-1:] * len(inputs)
        for index, x in enumerate(inputs):
            if x is not None and index >= len(slots):
                raise GraphError(f"its input number {index + 1} is not supported")
            if x is not None:
                yield slots[index], x


CONVERTERS: dict[str, Converter] = {}


def converts(*operators: str, ignore: tuple[str, ...] = ()) -> Callable[[Function], Function]:
    """Enters the decorated function in the table."""

    def enter(function: Function) -> Function:
        converter = Converter(function, (*ignore, "consumed_inputs"))
        CONVERTERS.update(dict.fromkeys(operators, converter))
        return function

    return enter


def _required(form: Any) -> Any:
    if typing.get_origin(form) in (UnionType, typing.Union):
        (form,) = (option for option in typing.get_args(form) if option is not NoneType)
    return form


def _attribute_in_form(value: Any, form: Any) -> Any:
    if form is Dims:
        return Dims(tuple(value))
    return dtype_of(value) if form == DType else value


def _in_form(x: Value, form: Any, folder: Folder) -> Any:
    if form is Value:
        return x
    if form is Dims:
        return folder.dims(x)
    array = folder.array(x)
    if form == Known:
        return array
    if form in (Ints, Floats):
        return list(map(int if form == Ints else float, array.flat))
    if array.size != 1:
        raise ShapeError(f"it needs one number, but got the shape {array.shape}")
    return form(array.item())
