"""`load`: an ONNX model as an ordinary graph."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from numpy.typing import NDArray
from onnx import ModelProto, ValueInfoProto

from graphc import ops, storage
from graphc.errors import BatchError, FormatError, ShapeError
from graphc.ir import Node, Placeholder, Variable, topological
from graphc.onnx.folding import Folder
from graphc.onnx.inputs import declare, declared_dtype
from graphc.onnx.problems import Problems
from graphc.onnx.schemas import opsets_of
from graphc.onnx.table import spread
from graphc.onnx.tensors import read_model
from graphc.onnx.values import Place, Value, with_batch_first
from graphc.onnx.walk import Scope, Walk


class Model(storage.Model):
    """What `graph.load` returns, with `.nodes`: every value of the model by its ONNX name."""

    def __init__(
        self, outputs: dict[str, Node], placeholders: dict[str, Placeholder], nodes: dict[str, Node]
    ) -> None:
        used = set(topological(outputs.values()))
        variables = {
            x.name or "": x for x in nodes.values() if isinstance(x, Variable) and x in used
        }
        super().__init__(outputs, {}, placeholders, variables)
        self.nodes = nodes


def load(
    model_or_path: ModelProto | str | os.PathLike[str] | bytes,
    shapes: Mapping[str, Any] | None = None,
    batched: bool | None = None,
    *,
    frozen: bool = False,
) -> Model:
    """Imports an ONNX model.

    An input's dynamic first axis becomes the batch: with `batched=True` one of length 1 does too,
    and with `batched=False` none does. `shapes` gives example shapes by input name, to fix the
    other dynamic axes. Float weights become Variables or, if `frozen`, Constants, which the
    compiler can transpose and combine once instead of at each run.
    """
    if not isinstance(shapes, Mapping | None):
        raise ShapeError(f"shapes= must map input names to shapes, but is {shapes!r:.60}")
    if batched not in (None, True, False):
        raise BatchError(f"batched must be None, True or False, not {batched!r:.60}")
    return convert(*read_model(model_or_path), shapes or {}, batched, frozen, {})[0]


def convert(
    model: ModelProto,
    origin: Path | None,
    shapes: Mapping[str, Any],
    batched: bool | None,
    frozen: bool,
    feeds: Mapping[str, NDArray[Any]],
) -> tuple[Model, list[str]]:
    """The model, and the names of those `feeds` whose values had to be built into it."""
    problems = Problems()
    inputs, single = declare(model.graph, shapes, batched, problems)
    placeholders = {name: x for name, x in inputs.items() if x is not None}
    example = next((x for x in placeholders.values() if x.batched), None)
    folder = Folder(
        None if example is None or single else ops.BatchSize(example),
        {x: feeds[name] for name, x in placeholders.items() if name in feeds},
    )
    scope = Scope(opsets_of(model))
    for name, x in inputs.items():
        scope.values[name] = None if x is None else Value(x, Place(0) if x.batched else None)
    walk = Walk(model, origin, folder, problems, frozen)
    walk.graph(model.graph, scope)

    outputs = {}
    for formal in model.graph.output:
        with problems.of("The output", formal.name):
            declared = declared_dtype(formal) if _has_type(formal) else None
            (result,) = walk.results([formal.name], scope)
            if declared is not None and declared != result.dtype:
                raise FormatError(f"it is declared as {declared}, but is {result.dtype}")
            result = with_batch_first(result) if single else result
            if result.place is not None and example is not None:
                result = result.like(spread(result.node, example))
            outputs[formal.name] = result.node
    problems.raise_any()
    nodes = {name: x.node for name, x in scope.values.items() if name and x is not None}
    built_in = [name for name, x in placeholders.items() if x in folder.used]
    return Model(outputs, placeholders, nodes | outputs), built_in


def _has_type(formal: ValueInfoProto) -> bool:
    kind = formal.type.WhichOneof("value")
    return kind is not None and (kind != "tensor_type" or formal.type.tensor_type.elem_type != 0)
