"""The operations that a file can name: graphc's own, each with its annotated fields.

A word and its parameters are format version 1, and never change. An op that is renamed inside gets
a row in `_SPELLINGS`, which goes on reading and writing the old word.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Literal, NamedTuple, get_args, get_origin, get_type_hints

from graphc.ir import Batch, Computation, DType, Op, Output
from graphc.ir.fields import Axis, DistinctAxes, Finite, SortedAxes
from graphc.ops import primitives
from graphc.ops.elementwise import TABLE, Elementwise
from graphc.ops.gather import TakeOp
from graphc.ops.indexing import Item
from graphc.ops.random import RandomOp
from graphc.ops.windows import Windows
from graphc.storage import parameters as kinds
from graphc.storage.parameters import Kind, Scope
from graphc.transforms.derivatives.custom_gradient import CustomGradientOp
from graphc.transforms.derivatives.grad import GradOp

# Otherwise the word of `graphc.ops.family.NameOp` is `Name`, and that of a function is its name.
_SPELLINGS: dict[type[Op] | str, str] = {
    "add": "Add",
    "subtract": "Subtract",
    primitives.BroadcastOp: "BroadcastTo",
    primitives.CheckIndex: "CheckIndex",
    primitives.Contract: "Einsum",
    primitives.GatherOp: "GatherAlongAxis",
    primitives.Iota: "Arange",
    primitives.Reduce: "Fold",
    primitives.ScatterOp: "ScatterAlongAxis",
    primitives.Seed: "Seed",
    CustomGradientOp: "CustomGradient",
    GradOp: "Derivative",
    Output: "Output",
    TakeOp: "Gather",
    Windows: "ImageWindows",
}
_BASES = (primitives.HostOp, RandomOp)

_KINDS: dict[object, Kind] = {
    bool: kinds.flag,
    bool | None: kinds.optional(kinds.flag),
    int: kinds.integer,
    float: kinds.number,
    str: kinds.text,
    Finite: kinds.finite,
    Axis: kinds.axis,
    DistinctAxes: kinds.axes,
    SortedAxes: kinds.sorted_axes,
    Batch: kinds.batch,
    Batch | None: kinds.optional(kinds.batch),
    DType: kinds.dtype,
    Item: kinds.index_item,
    Computation: kinds.body,
}


class Word(NamedTuple):
    """How one operation is written and read."""

    key: type[Op] | str
    """The op's class, or the name of its elementwise function."""
    parameters: Mapping[str, Kind]

    def read(self, raw: Any, scope: Scope) -> Op:
        """The op with the parameters that a file gives."""
        values = kinds.fields(self.parameters, raw, scope)
        if isinstance(self.key, str):
            return Elementwise(self.key, tuple(values.values()))
        return self.key(**values)

    def values(self, op: Op) -> dict[str, Any]:
        """The op's parameters by name."""
        if isinstance(op, Elementwise):
            return dict(zip(self.parameters, op.params))
        return {name: getattr(op, name) for name in self.parameters}


def _word(key: type[Op] | str) -> Word:
    if isinstance(key, str):
        annotations = TABLE[key].parameters
    else:
        hints = get_type_hints(key, include_extras=True)
        annotations = {name: hints[name] for name in getattr(key, "__match_args__", ())}
    return Word(key, {name: _kind(annotation) for name, annotation in annotations.items()})


def _kind(annotation: Any) -> Kind:
    """The check of what a file says for a field."""
    origin, parts = get_origin(annotation), get_args(annotation)
    if annotation in _KINDS:
        return _KINDS[annotation]
    if origin is Annotated:
        return kinds.whole(parts[1][0], parts[1][-1])
    if origin is Literal:
        return kinds.one_of(*parts)
    if origin is tuple and len(set(parts) - {...}) == 1:
        return kinds.several(_kind(parts[0]), None if ... in parts else len(parts))
    if isinstance(annotation, type) and issubclass(annotation, Op):
        return _word(annotation).read
    raise TypeError(f"A file cannot hold a field of type {annotation}")


def _named_ops(base: type[Op]) -> Iterator[type[Op]]:
    for cls in base.__subclasses__():
        is_ours = cls.__module__.startswith("graphc.ops.")
        if is_ours and cls.__name__.endswith("Op") and cls not in _BASES:
            yield cls
        yield from _named_ops(cls)


_NAMES: dict[type[Op] | str, str] = {
    **{function: row.name for function, row in TABLE.items()},
    **{cls: cls.__name__.removesuffix("Op") for cls in _named_ops(Op)},
    **_SPELLINGS,
}
WORDS = {name: _word(key) for key, name in _NAMES.items()}


def name_of(op: Op) -> str | None:
    """What a file calls the op, or None if it cannot be saved."""
    return _NAMES.get(op.function if isinstance(op, Elementwise) else type(op))
