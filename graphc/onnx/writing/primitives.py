"""Each primitive as ONNX nodes. Every other operation reaches here decomposed."""

from __future__ import annotations

from collections.abc import Sequence
from functools import singledispatch
from typing import Any

from onnx import helper

from graphc.errors import GraphError
from graphc.ir import Computation, Constant, Node, Op, Output, label, topological
from graphc.ir.dtypes import BOOL, INT64
from graphc.onnx.writing.operators import Direct, Pointwise
from graphc.onnx.writing.products import write_contraction
from graphc.onnx.writing.writer import Writer, value_info, working_dtype
from graphc.ops import primitives as p
from graphc.ops.sorting import ArgSortOp

_OPERATORS = {
    "abs": "Abs",
    "add": "Add",
    "arccos": "Acos",
    "arcsin": "Asin",
    "arctan": "Atan",
    "bitwise_and": "BitwiseAnd",
    "bitwise_or": "BitwiseOr",
    "bitwise_xor": "BitwiseXor",
    "ceil": "Ceil",
    "cos": "Cos",
    "cosh": "Cosh",
    "divide": "Div",
    "equal": "Equal",
    "erf": "Erf",
    "exp": "Exp",
    "floor": "Floor",
    "greater": "Greater",
    "greater_equal": "GreaterOrEqual",
    "invert": "BitwiseNot",
    "isnan": "IsNaN",
    "less": "Less",
    "less_equal": "LessOrEqual",
    "log": "Log",
    "maximum": "Max",
    "minimum": "Min",
    "multiply": "Mul",
    "negative": "Neg",
    "power": "Pow",
    "round": "Round",
    "sigmoid": "Sigmoid",
    "sign": "Sign",
    "sin": "Sin",
    "sinh": "Sinh",
    "softplus": "Softplus",
    "sqrt": "Sqrt",
    "square": "Mul",
    "subtract": "Sub",
    "tan": "Tan",
    "tanh": "Tanh",
    "where": "Where",
}
_ON_BOOLS = {"bitwise_and": "And", "bitwise_or": "Or", "bitwise_xor": "Xor", "invert": "Not"}
_COMPARISONS = ("Equal", "Greater", "GreaterOrEqual", "IsNaN", "Less", "LessOrEqual")


def write_graph(w: Writer, computation: Computation, tensors: dict[Node, Any]) -> list[str]:
    """The outputs' tensors. `tensors` has those of the Placeholders and Variables."""
    for node in topological(computation.outputs, tensors):
        if isinstance(node, Constant):
            tensors[node] = w.constant(node.value, node.dtype)
        else:
            tensors[node] = write(node.op, w, node, *(tensors[x] for x in node.inputs))
    return [tensors[node] for node in computation.outputs]


@singledispatch
def write(op: Op, w: Writer, node: Node, *inputs: Any) -> Any:
    """The node's tensor, or a list if it has several results."""
    raise GraphError(f"ONNX cannot express {label(node)}, which needs {op.name}", node.source)


@write.register
def _output(op: Output, w: Writer, node: Node, results: list[str]) -> str:
    return results[op.index]


@write.register
def _elementwise(op: p.Elementwise, w: Writer, node: Node, *inputs: str) -> str:
    dtype = node.inputs[-1].dtype
    if op.function == "cast":
        return w.cast(inputs[0], dtype, node.dtype)
    operands = w.operands(node, inputs) * (2 if op.function == "square" else 1)
    if dtype == BOOL and op.function in _ON_BOOLS:
        return w(_ON_BOOLS[op.function], *operands)
    operator = "Equal" if op.function == "not_equal" else _OPERATORS[op.function]
    working, conditions = working_dtype(operator, dtype), int(operator == "Where")
    operands[conditions:] = [w.cast(x, dtype, working) for x in operands[conditions:]]
    result = w(operator, *operands)
    if operator in _COMPARISONS:
        return w("Not", result) if op.function == "not_equal" else result
    return w.cast(result, working, node.dtype)


@write.register
def _pointwise(op: Pointwise, w: Writer, node: Node, *inputs: str) -> str:
    return w(op.operator, *w.operands(node, inputs), **dict(op.attributes))


@write.register
def _direct(op: Direct, w: Writer, node: Node, x: str, *shared: str) -> str:
    if node.batched:
        return w(op.operator, x, *shared, **dict(op.attributes))
    one = w("Unsqueeze", x, w.constant([0]))
    return w("Squeeze", w(op.operator, one, *shared, **dict(op.attributes)), w.constant([0]))


@write.register
def _reduce(op: p.Reduce, w: Writer, node: Node, x: str) -> str:
    operator = f"Reduce{op.kind.capitalize()}"
    axes = w.constant([0] * bool(op.over_batch) + _axes(op.axes, node.inputs[0]))
    if op.kind == "sum" and node.dtype.kind != "f":
        return w.cast(_integer_sum(w, w.cast(x, node.dtype, INT64), axes), INT64, node.dtype)
    working = working_dtype(operator, node.dtype)
    result = w(operator, w.cast(x, node.dtype, working), axes, keepdims=0, noop_with_empty_axes=1)
    if op.kind in ("max", "min") and node.dtype.kind == "f":  # Runtimes differ in what NaN does.
        nans = w("ReduceMax", w.cast(w("IsNaN", x), BOOL, working), axes, keepdims=0)
        result = w("Where", w.cast(nans, working, BOOL), w.constant(float("nan"), working), result)
    return w.cast(result, working, node.dtype)


def _integer_sum(w: Writer, x: str, axes: str) -> str:
    """22 bits at a time: runtimes add in float64, which holds 2**31 such terms exactly."""
    total = w.constant(0)
    for shift in (0, 22, 44):
        mask = -(1 << shift) if shift == 44 else (2**22 - 1) << shift
        unit = w.constant(1 << shift)
        digits = w("Div", w("BitwiseAnd", x, w.constant(mask)), unit)
        part = w("ReduceSum", digits, axes, keepdims=0, noop_with_empty_axes=1)
        total = w("Add", total, w("Mul", part, unit))
    return total


write.register(p.Contract, write_contraction)


@write.register
def _transpose(op: p.TransposeOp, w: Writer, node: Node, x: str) -> str:
    return w.transpose(x, [0] * node.batched + _axes(op.axes, node))


@write.register
def _reshape(op: p.ReshapeOp, w: Writer, node: Node, x: str) -> str:
    return w.reshape(x, node.shape, node.batch)


@write.register(p.BroadcastOp)
@write.register(p.BatchBroadcastOp)
def _broadcast(op: Op, w: Writer, node: Node, x: str) -> str:
    return w.expand(x, node.inputs[0].type, node.shape, node.batch)


@write.register
def _slice(op: p.SliceOp, w: Writer, node: Node, x: str) -> str:
    ends = [taken.stop if taken.stop >= 0 else -(2**63) for taken in op.ranges]
    return w(
        "Slice", x, *map(w.constant, (op.starts, ends, _axes(range(node.ndim), node), op.steps))
    )


@write.register
def _pad(op: p.PadOp, w: Writer, node: Node, x: str) -> str:
    before, after = zip(*[(0, 0)] * node.batched, *op.widths)
    working = working_dtype("Pad", node.dtype)
    value = w.cast(w.constant(op.value, node.dtype), node.dtype, working)
    padded = w("Pad", w.cast(x, node.dtype, working), w.constant([*before, *after]), value)
    return w.cast(padded, working, node.dtype)


@write.register
def _concatenate(op: p.ConcatenateOp, w: Writer, node: Node, *inputs: str) -> str:
    pieces = [w.expand(name, x.type, x.shape, node.batch) for name, x in zip(inputs, node.inputs)]
    return w("Concat", *pieces, axis=op.axis + node.batched)


@write.register
def _iota(op: p.Iota, w: Writer, node: Node) -> str:
    return w.arange(w.constant(op.size))


@write.register
def _check_index(op: p.CheckIndex, w: Writer, node: Node, indices: str) -> str:
    """Gather wraps negative indices, and fails on those out of range."""
    indices, size = w.cast(indices, node.inputs[0].dtype, INT64), w.constant(op.size)
    if not op.wraps:
        indices = w("Where", w("Less", indices, w.constant(0)), size, indices)
    return w("Gather", w.arange(size), indices)


@write.register
def _gather(op: p.GatherOp, w: Writer, node: Node, x: str, indices: str) -> str:
    table, positions = node.inputs
    count = node.shape[op.axis]
    if positions.size != count or (table.batched and positions.batched):
        shape = (*node.shape[: op.axis], table.shape[op.axis], *node.shape[op.axis + 1 :])
        x = w.expand(x, table.type, shape, node.batch)
        indices = w.expand(indices, positions.type, node.shape, node.batch)
        return w("GatherElements", x, indices, axis=op.axis + node.batched)
    rows = w(
        "Gather", x, w.reshape(indices, (count,), positions.batch), axis=op.axis + table.batched
    )
    if not positions.batched:
        return rows
    return w.transpose(rows, [op.axis, *range(op.axis), *range(op.axis + 1, node.ndim + 1)])


@write.register
def _scatter(op: p.ScatterOp, w: Writer, node: Node, *inputs: str) -> str:
    shape = node.inputs[1].shape
    batch = next((x.batch for x in node.inputs if x.batched), None)
    indices, values = (w.expand(name, x.type, shape, batch) for name, x in zip(inputs, node.inputs))
    if op.over_batch:  # The examples line up along the axis.
        order = [*range(1, op.axis + 1), 0, *range(op.axis + 1, node.ndim + 1)]
        merged = w.constant([*shape[: op.axis], -1, *shape[op.axis + 1 :]])
        indices, values = (w("Reshape", w.transpose(x, order), merged) for x in (indices, values))
    working = working_dtype("ScatterElements", node.dtype)
    zeros = w("Expand", w.constant(0, working), w.shape(node.shape, node.batch))
    operands = zeros, indices, w.cast(values, node.dtype, working)
    total = w("ScatterElements", *operands, axis=op.axis + node.batched, reduction="add")
    return w.cast(total, working, node.dtype)


@write.register
def _arg_sort(op: ArgSortOp, w: Writer, node: Node, x: str) -> str:
    dtype = node.inputs[0].dtype
    axis, count = op.axis + node.batched, w.constant([node.shape[op.axis]])

    def order_of(keys: str) -> str:
        return w.several("TopK", 2, keys, count, axis=axis, largest=0)[1]

    if dtype.kind != "f":
        return order_of(w.cast(x, dtype, working_dtype("TopK", dtype)))
    # TopK has no place for NaN. A second stable sort moves those to the end.
    nans = w("IsNaN", x)
    order = order_of(w("Where", nans, w.constant(0, dtype), x))
    flags = w("GatherElements", w.cast(nans, BOOL, INT64), order, axis=axis)
    return w("GatherElements", order, order_of(flags), axis=axis)


@write.register
def _batch_size(op: p.BatchSizeOp, w: Writer, node: Node) -> str:
    return w.reshape(w.sizes[op.batch], (), None)


@write.register
def _batch_index(op: p.BatchIndexOp, w: Writer, node: Node) -> str:
    return w.arange(w.reshape(w.sizes[op.batch], (), None))


@write.register(p.BatchToAxisOp)
@write.register(p.AxisToBatchOp)
def _rebatch(op: Op, w: Writer, node: Node, x: str) -> str:
    """Fails, as the graph would, on a batch of another length."""
    return w("Reshape", x, w.shape(node.shape, node.batch), allowzero=1)


@write.register
def _seed(op: p.Seed, w: Writer, node: Node) -> str:
    return w.draw_seed()


@write.register
def _scan(op: p.ScanOp, w: Writer, node: Node, *inputs: str) -> list[str]:
    carries, sequences, captures = op.split(inputs)
    stepped = op.body.inputs[: op.carries + op.sequences]
    names = [w.fresh("step") for _ in stepped]
    formals = [value_info(name, x.type) for name, x in zip(names, stepped)]
    input_axes = [int(x.batched) for x in stepped[op.carries :]]
    if not sequences:  # ONNX takes the number of steps from a sequence.
        sequences, input_axes = [w.arange(w.constant(op.length))], [0]
        formals.append(value_info(w.fresh("step"), Constant(0).type))
    with w.subgraph() as nodes:
        tensors = write_graph(w, op.body, dict(zip(op.body.inputs, [*names, *captures])))
        results = [value_info(w("Identity", y), x.type) for y, x in zip(tensors, op.body.outputs)]
    output_axes = [int(y.batched) for y in op.body.outputs[op.carries :]]
    lists = {
        "scan_input_axes": input_axes,
        "scan_input_directions": [int(op.reverse)] * len(input_axes),
        "scan_output_axes": output_axes,
        "scan_output_directions": [int(op.reverse)] * len(output_axes),
    }
    return w.several(
        "Scan",
        len(results),
        *carries,
        *sequences,
        body=helper.make_graph(nodes, w.fresh("body"), formals, results),
        num_scan_inputs=len(sequences),
        **{name: values for name, values in lists.items() if any(values)},
    )


def _axes(axes: Sequence[int], of: Node) -> list[int]:
    return [axis + of.batched for axis in axes]
