"""A model's inputs as Placeholders: which have the batch, and what their shapes are."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from onnx import GraphProto, ValueInfoProto

from graphc.errors import DTypeError, ShapeError
from graphc.ir import DType, Placeholder, Shape, as_shape
from graphc.onnx.problems import Problems
from graphc.onnx.tensors import dtype_of

Sizes = list[int | str]
"""A shape in which a dynamic axis is its name."""


class Inputs(NamedTuple):
    placeholders: dict[str, Placeholder | None]
    """None for an input that is not supported."""
    single: bool
    """Whether the model is written for a batch of exactly one."""


def fed_inputs(graph: GraphProto) -> list[ValueInfoProto]:
    """The inputs that have no stored value. Old models list their weights as inputs too."""
    stored = {tensor.name for tensor in graph.initializer}
    return [formal for formal in graph.input if formal.name not in stored]


def declared_dtype(formal: ValueInfoProto) -> DType:
    kind = formal.type.WhichOneof("value")
    if kind != "tensor_type":
        raise DTypeError(f"the type {str(kind).removesuffix('_type')} is not supported")
    return dtype_of(formal.type.tensor_type.elem_type)


def declare(
    graph: GraphProto, shapes: Mapping[str, Any], batched: bool | None, problems: Problems
) -> Inputs:
    formals = fed_inputs(graph)
    placeholders: dict[str, Placeholder | None] = dict.fromkeys(formal.name for formal in formals)
    if strangers := [name for name in shapes if name not in placeholders]:
        raise ShapeError(f"shapes= names {strangers}, but the model's inputs are {[*placeholders]}")
    dtypes: dict[str, DType] = {}
    sizes: dict[str, Sizes] = {}
    in_batch: dict[str, int | str] = {}
    bound: dict[str, int] = {}
    for formal in formals:
        with problems.of("The input", formal.name):
            dtypes[formal.name] = declared_dtype(formal)
    for formal in (formal for formal in formals if formal.name in dtypes):
        name = formal.name
        given = as_shape(shapes[name], f"The shape of {name!r}") if name in shapes else None
        sizes[name] = _fixed(formal, given, batched, bound)
        first = sizes[name][0] if sizes[name] else None
        if first is not None and _is_batch(first, batched):
            in_batch[name] = sizes[name].pop(0)

    # An axis that was fixed for one input is fixed wherever the model gives an axis that name.
    sizes = {name: [bound.get(str(size), size) for size in each] for name, each in sizes.items()}
    if unfixed := {name: each for name, each in sizes.items() if str in map(type, each)}:
        problems.add("The input", next(iter(unfixed)), _advice(sizes, unfixed))
    for name in (name for name in sizes if name not in unfixed):
        with problems.of("The input", name):
            placeholders[name] = Placeholder(sizes[name], name in in_batch, dtypes[name], name=name)
    if batched and sizes and not in_batch:
        raise ShapeError("batched=True needs an input whose first axis is dynamic or of length 1")
    return Inputs(placeholders, 1 in in_batch.values())


def _is_batch(first: int | str, batched: bool | None) -> bool:
    return batched is not False if isinstance(first, str) else bool(batched and first == 1)


def _fixed(
    formal: ValueInfoProto, given: Shape | None, batched: bool | None, bound: dict[str, int]
) -> Sizes:
    """The input's whole shape, with the sizes that the user gave. Adds those to `bound`."""
    tensor = formal.type.tensor_type
    if not tensor.HasField("shape"):
        return [*(["?"] if batched is not False else []), *(["..."] if given is None else given)]
    declared: Sizes = [
        dim.dim_value
        if dim.HasField("dim_value") and dim.dim_value >= 0
        else str(dim.dim_param or "?")
        for dim in tensor.shape.dim
    ]
    if given is None:
        return declared
    skipped = int(len(given) < len(declared) and _is_batch(declared[0], batched))
    pairs = list(zip(declared[skipped:], given))
    if skipped + len(given) != len(declared) or any(type(a) is int and a != b for a, b in pairs):
        raise ShapeError(
            f"The input {formal.name!r} has the shape {_text(declared)}, which {given} does not fit"
        )
    bound.update({name: size for name, size in pairs if isinstance(name, str) and name != "?"})
    return [*declared[:skipped], *given]


def _advice(sizes: Mapping[str, Sizes], unfixed: Mapping[str, Sizes]) -> str:
    entries = ", ".join(f"{name!r}: {_text(sizes[name])}" for name in unfixed)
    return f"an axis is dynamic. Pass shapes={{{entries}}} with a number for each such axis"


def _text(sizes: Sequence[int | str]) -> str:
    return f"({', '.join(map(str, sizes))}{',' if len(sizes) == 1 else ''})"
