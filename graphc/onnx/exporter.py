"""`export`: a graph as an ONNX model."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path

from onnx import ModelProto, TensorProto, ValueInfoProto, helper, numpy_helper

from graphc.errors import DTypeError, FeedError, GraphError
from graphc.ir import Batch, Computation, Constant, Node, Placeholder, Variable, label, topological
from graphc.onnx.writing.direct import DIRECT
from graphc.onnx.writing.formulas import FORMULAS
from graphc.onnx.writing.primitives import write_graph
from graphc.onnx.writing.writer import Writer, value_info
from graphc.ops.primitives import AxisToBatchOp, BatchSizeOp, BatchToAxisOp, ScanOp
from graphc.storage.files import replacing
from graphc.storage.model import by_name
from graphc.transforms.lower import Lowering, lower
from graphc.transforms.stabilize import stabilize

OPSET = 18
_MAX_BYTES = 2**31 - 1
"""The most that protobuf can hold."""


def export(outputs: Mapping[str, Node], path: str | os.PathLike[str] | None = None) -> ModelProto:
    """The graph as an ONNX model, which is also written to `path` if there is one.

    Placeholders become inputs and Variables initializers, under their names. The batch is a
    dynamic first axis.
    """
    roots = _checked(outputs)
    order = topological(roots)
    placeholders = [node for node in order if isinstance(node, Placeholder)]
    leaves = _named([*placeholders, *(x for x in order if isinstance(x, Variable))], outputs)
    computation = lower(Computation(tuple(placeholders), tuple(DIRECT.apply(stabilize(roots)))))
    computation = Lowering(FORMULAS).computation(computation)
    stored = (x for x in computation.nodes() if isinstance(x, Constant | Variable))
    if (total := sum(x.size * x.dtype.itemsize for x in stored)) > _MAX_BYTES:
        raise GraphError(f"The weights take {total} bytes, but one ONNX file holds {_MAX_BYTES}")

    w = Writer([*leaves, *outputs])
    inputs = [value_info(name, x.type) for name, x in leaves.items() if isinstance(x, Placeholder)]
    inputs += _measure_batches(w, computation, leaves)
    tensors = write_graph(w, computation, {x: name for name, x in leaves.items()})
    for name, tensor in zip(outputs, tensors):
        if name != tensor:
            w.name(tensor, name)
    results = [value_info(name, node.type) for name, node in outputs.items()]
    graph = helper.make_graph(w.nodes, "graphc", inputs, results, _initializers(leaves))
    opsets = [helper.make_opsetid("", OPSET)]
    model = helper.make_model_gen_version(graph, opset_imports=opsets, producer_name="graphc")
    if path is not None:
        with replacing(path) as draft:
            Path(draft).write_bytes(model.SerializeToString())
    return model


def _checked(outputs: Mapping[str, Node]) -> list[Node]:
    if not isinstance(outputs, Mapping) or not outputs:
        raise DTypeError(f'export needs a dict such as {{"y": node}}, but got {outputs!r:.60}')
    for name, node in outputs.items():
        if not isinstance(name, str) or not name or not isinstance(node, Node):
            raise DTypeError(f"export needs a name for each node, but got {name!r}: {node!r:.60}")
    return list(outputs.values())


def _named(leaves: list[Node], outputs: Mapping[str, Node]) -> dict[str, Node]:
    """The leaves by name. In ONNX, they share one namespace with the outputs."""
    named = by_name(leaves)
    for name, leaf in named.items():
        if not name or outputs.get(name, leaf) is not leaf:
            raise GraphError(
                f"In ONNX each value needs a name of its own, and {name!r} cannot be that of "
                f"{leaf!r}. Rename it, or the output",
                leaf.source,
            )
    return named


def _initializers(leaves: Mapping[str, Node]) -> list[TensorProto]:
    """The Variables, and the defaults of unbatched Placeholders, which a feed overrides."""
    arrays = {}
    for name, leaf in leaves.items():
        if isinstance(leaf, Variable) and leaf.value is None:
            raise FeedError(f"The Variable {label(leaf)} has no value to export", leaf.source)
        if isinstance(leaf, Variable):
            arrays[name] = leaf.value
        elif isinstance(leaf, Placeholder) and leaf.default is not None and not leaf.batched:
            arrays[name] = leaf.default
    return [numpy_helper.from_array(array, name) for name, array in arrays.items()]


def _measure_batches(
    w: Writer, computation: Computation, leaves: Mapping[str, Node]
) -> list[ValueInfoProto]:
    """Tells the writer each batch's length. Gives a further input for each that nothing tells."""
    for name, leaf in leaves.items():
        if leaf.batch is not None and leaf.batch not in w.sizes:
            w.sizes[leaf.batch] = w("Shape", name, end=1)
    lengths: dict[Batch, int | None] = {}
    nodes = computation.nodes()
    for node in nodes:
        if isinstance(node.op, ScanOp):
            nodes += node.op.body.nodes()
        elif isinstance(node.op, AxisToBatchOp):
            lengths[node.op.batch] = node.inputs[0].shape[0]
        elif isinstance(node.op, BatchToAxisOp):
            lengths[node.inputs[0].batch or True] = node.op.size
        elif batch := node.op.batch if isinstance(node.op, BatchSizeOp) else node.batch:
            lengths.setdefault(batch, None)
    inputs = []
    for batch, length in lengths.items():
        if batch not in w.sizes and length is not None:
            w.sizes[batch] = w.constant([length])
        elif batch not in w.sizes:
            name = w.unique("n" if batch is True else f"n_{batch}")
            inputs.append(helper.make_tensor_value_info(name, TensorProto.INT64, []))
            w.sizes[batch] = w.reshape(name, (1,), None)
    return inputs
