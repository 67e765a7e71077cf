"""graphc as an `onnx.backend`: `prepare(model).run(inputs)`, `run_model` and `run_node`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from onnx import ModelProto, NodeProto, defs, helper
from onnx.backend import base

from graphc import graph
from graphc.errors import BackendError, DTypeError, FeedError
from graphc.ir import as_array
from graphc.onnx.importer import convert
from graphc.onnx.inputs import declared_dtype, fed_inputs
from graphc.onnx.tensors import CODES, read_model

__all__ = ["PreparedModel", "is_compatible", "prepare", "run_model", "run_node", "supports_device"]

_KEPT = 8
"""How many programs one model keeps."""


class _Specialised(NamedTuple):
    """A program for these input shapes, and for these values of the inputs that decide a shape."""

    shapes: dict[str, tuple[int, ...]]
    values: dict[str, bytes]
    program: Any

    def serves(self, feeds: Mapping[str, NDArray[Any]]) -> bool:
        return all(feeds[name].shape == shape for name, shape in self.shapes.items()) and all(
            feeds[name].tobytes() == data for name, data in self.values.items()
        )


class PreparedModel(base.BackendRep):  # type: ignore[misc]
    """A model that compiles when it first meets each set of input shapes."""

    def __init__(self, model: ModelProto | str, backend: str | None) -> None:
        self._model, self._origin = read_model(model)
        self._backend = backend
        self._formals = {formal.name: formal for formal in fed_inputs(self._model.graph)}
        self._outputs = [formal.name for formal in self._model.graph.output]
        self._results = base.namedtupledict("Outputs", self._outputs)
        self._programs: list[_Specialised] = []

    def run(self, inputs: Any, **options: Any) -> tuple[NDArray[Any], ...]:
        """The outputs, by position or name, for inputs in the model's order or in a dict."""
        feeds = self._feeds(inputs)
        found = next((each for each in self._programs if each.serves(feeds)), None)
        if found is None:
            found = self._specialise(feeds)
            self._programs = [found, *self._programs[: _KEPT - 1]]
        results: tuple[NDArray[Any], ...] = self._results(
            *map(np.asarray, found.program(*feeds.values()))
        )
        return results

    def _feeds(self, inputs: Any) -> dict[str, NDArray[Any]]:
        names = list(self._formals)
        if not isinstance(inputs, Mapping):
            arrays = inputs if isinstance(inputs, Sequence) else [inputs]
            if len(arrays) != len(names):
                raise FeedError(f"The model's inputs are {names}, but {len(arrays)} came")
            inputs = dict(zip(names, arrays))
        if set(inputs) != set(names):
            raise FeedError(f"The model's inputs are {names}, but {list(inputs)} came")
        feeds = {}
        for name, formal in self._formals.items():
            try:
                dtype = declared_dtype(formal)
            except DTypeError:
                continue  # The import will list it, with whatever else is not supported.
            feeds[name] = as_array(inputs[name], dtype, f"The input {name!r}", ragged=FeedError)
        return feeds

    def _specialise(self, feeds: Mapping[str, NDArray[Any]]) -> _Specialised:
        shapes = {name: array.shape for name, array in feeds.items()}
        model, built_in = convert(self._model, self._origin, shapes, False, True, feeds)
        fetches = [model.outputs[name] for name in self._outputs]
        program = graph.compile(fetches, list(model.placeholders.values()), backend=self._backend)
        return _Specialised(shapes, {name: feeds[name].tobytes() for name in built_in}, program)


def supports_device(device: str) -> bool:
    """Whether `"CPU"` or `"CUDA"` can be used here."""
    return device == "CPU" or (device == "CUDA" and "cupy" in graph.backends())


def is_compatible(model: ModelProto, device: str = "CPU", **options: Any) -> bool:
    """Whether the device can be used. What a model lacks shows when it runs, as a GraphError."""
    return supports_device(device)


def prepare(
    model: ModelProto | str, device: str = "CPU", backend: str | None = None, **options: Any
) -> PreparedModel:
    """The model, ready to run again and again. `backend` names one of graphc's."""
    if not supports_device(device):
        raise BackendError(f"The device {device!r} cannot be used here")
    return PreparedModel(model, "cupy" if device == "CUDA" else backend)


def run_model(
    model: ModelProto | str, inputs: Any, device: str = "CPU", **options: Any
) -> tuple[NDArray[Any], ...]:
    """Prepares the model, and runs it once."""
    return prepare(model, device, **options).run(inputs)


def run_node(
    node: NodeProto,
    inputs: Sequence[Any],
    device: str = "CPU",
    outputs_info: Any = None,
    **options: Any,
) -> tuple[NDArray[Any], ...]:
    """Runs one node, at the opset `opset_version=` or else the newest."""
    names = [name for name in node.input if name]
    if len(inputs) != len(names):
        raise FeedError(f"The node's inputs are {names}, but {len(inputs)} came")
    feeds = {name: as_array(x, None, f"The input {name!r}") for name, x in zip(names, inputs)}
    formals = [
        helper.make_tensor_value_info(name, CODES[x.dtype], x.shape) for name, x in feeds.items()
    ]
    results = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
    opset = helper.make_opsetid("", options.pop("opset_version", defs.onnx_opset_version()))
    model = helper.make_model(
        helper.make_graph([node], "node", formals, results), opset_imports=[opset]
    )
    return run_model(model, feeds, device, **options)
