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
    """A Placeholder for each input that is fed."""
    formals = {formal.name: formal for formal in fed_inputs(graph)}
    if strangers := [name for name in shapes if name not in formals]:
        raise ShapeError(f"shapes= names {strangers}, but the model's inputs are {[*formals]}")
    dtypes: dict[str, DType] = {}
    for name, formal in formals.items():
        with problems.of("The input", name):
            dtypes[name] = declared_dtype(formal)
    whole = _whole_shapes([formals[name] for name in dtypes], shapes, batched)
    firsts = {name: each[0] for name, each in whole.items() if each and _is_batch(each[0], batched)}
    if batched and whole and not firsts:
        raise ShapeError("batched=True needs an input whose first axis is dynamic or of length 1")

    sizes = {name: each[name in firsts :] for name, each in whole.items()}
    if unfixed := {name: each for name, each in sizes.items() if str in map(type, each)}:
        problems.add("The input", next(iter(unfixed)), _advice(unfixed))
    placeholders: dict[str, Placeholder | None] = dict.fromkeys(formals)
    for name in (name for name in sizes if name not in unfixed):
        with problems.of("The input", name):
            placeholders[name] = Placeholder(sizes[name], name in firsts, dtypes[name], name=name)
    return Inputs(placeholders, 1 in firsts.values())


def _whole_shapes(
    formals: Sequence[ValueInfoProto], shapes: Mapping[str, Any], batched: bool | None
) -> dict[str, Sizes]:
    """An axis that the user fixed for one input is fixed wherever the model uses its name."""
    given = {name: as_shape(shape, f"The shape of {name!r}") for name, shape in shapes.items()}
    bound: dict[int | str, int] = {}
    whole = {x.name: _fixed(x, given.get(x.name), batched, bound) for x in formals}
    return {name: [bound.get(size, size) for size in each] for name, each in whole.items()}


def _is_batch(first: int | str, batched: bool | None) -> bool:
    return batched is not False if isinstance(first, str) else bool(batched and first == 1)


def _fixed(
    formal: ValueInfoProto, given: Shape | None, batched: bool | None, bound: dict[int | str, int]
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


def _advice(unfixed: Mapping[str, Sizes]) -> str:
    entries = ", ".join(f"{name!r}: {_text(sizes)}" for name, sizes in unfixed.items())
    return f"an axis is dynamic. Pass shapes={{{entries}}} with a number for each such axis"


def _text(sizes: Sequence[int | str]) -> str:
    return f"({', '.join(map(str, sizes))}{',' if len(sizes) == 1 else ''})"
