"""Builds ONNX graphs. A batched node's tensor has the batch as its first axis."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from onnx import NodeProto, ValueInfoProto, helper, numpy_helper

from graphc.ir import Batch, DType, Node, Shape, Type
from graphc.ir.dtypes import FLOAT32, FLOAT64, INT64, UINT64
from graphc.onnx.tensors import CODES

_FLOATS = "f2 f4 f8"
_COMMON = f"i4 i8 {_FLOATS}"
_INTEGERS = "i1 i2 i4 i8 u1 u2 u4 u8"
_NUMBERS = f"{_INTEGERS} {_FLOATS}"
_RUNS_ON = {
    **dict.fromkeys(["Add", "Sub", "Mul", "Abs"], _NUMBERS),
    **dict.fromkeys(["Greater", "GreaterOrEqual", "Less", "LessOrEqual"], _NUMBERS),
    **dict.fromkeys(["Neg", "Where", "Pad", "MatMul", "Einsum", "TopK"], _COMMON),
    **dict.fromkeys(["ReduceSum", "ReduceProd", "ReduceMax", "ReduceMin"], _COMMON),
    **dict.fromkeys(["Max", "Min"], f"u8 {_COMMON}"),
    "ScatterElements": "i4 i8 f4 f8",
    "Sign": f"{_INTEGERS} f4 f8",  # In float16, NaN may give 0.
    "Softplus": "f4",  # In float16, it may overflow.
}
"""The types that ONNX and its usual runtimes have an operator for, where that is not all."""


def working_dtype(operator: str, dtype: DType) -> DType:
    """`dtype`, or a wider one if the operator lacks it."""
    if operator not in _RUNS_ON or f"{dtype.kind}{dtype.itemsize}" in _RUNS_ON[operator]:
        return dtype
    return FLOAT32 if dtype.kind == "f" else INT64


def value_info(name: str, kind: Type) -> ValueInfoProto:
    leading = [] if kind.batch is None else ["batch" if kind.batch is True else kind.batch]
    return helper.make_tensor_value_info(name, CODES[kind.dtype], [*leading, *kind.shape])


class Writer:
    """Appends nodes to the graph that is being written, and returns the names of their results."""

    def __init__(self, taken: Iterable[str]) -> None:
        self.nodes: list[NodeProto] = []
        self.sizes: dict[Batch, str] = {}
        """For each batch, its length as a vector of one."""
        self._taken = set(taken)
        self._counter = itertools.count()

    def fresh(self, stem: str) -> str:
        while (name := f"{stem}_{next(self._counter)}") in self._taken:
            pass
        return name

    def unique(self, name: str) -> str:
        """`name` itself, if it is free."""
        name = self.fresh(name) if name in self._taken else name
        self._taken.add(name)
        return name

    @contextmanager
    def subgraph(self) -> Iterator[list[NodeProto]]:
        outer, self.nodes = self.nodes, []
        try:
            yield self.nodes
        finally:
            self.nodes = outer

    def several(self, operator: str, count: int, /, *inputs: str, **attributes: Any) -> list[str]:
        results = [self.fresh(operator) for _ in range(count)]
        self.nodes.append(helper.make_node(operator, inputs, results, results[0], **attributes))
        return results

    def __call__(self, operator: str, /, *inputs: str, **attributes: Any) -> str:
        return self.several(operator, 1, *inputs, **attributes)[0]

    def name(self, tensor: str, name: str) -> None:
        self.nodes.append(helper.make_node("Identity", [tensor], [name], self.fresh("Identity")))

    def constant(self, value: ArrayLike, dtype: DType = INT64) -> str:
        return self("Constant", value=numpy_helper.from_array(np.asarray(value, dtype)))

    def cast(self, x: str, source: DType, target: DType) -> str:
        return x if source == target else self("Cast", x, to=CODES[target])

    def shape(self, shape: Shape, batch: Batch | None) -> str:
        sizes = self.constant(shape)
        return sizes if batch is None else self("Concat", self.sizes[batch], sizes, axis=0)

    def reshape(self, x: str, shape: Shape, batch: Batch | None) -> str:
        if batch is not None and 0 not in shape:
            return self("Reshape", x, self.constant([0, *shape]))  # A 0 keeps the size.
        return self("Reshape", x, self.shape(shape, batch), allowzero=1)

    def expand(self, x: str, source: Type, shape: Shape, batch: Batch | None) -> str:
        """The tensor of a `source`, broadcast to `shape` and to the batch."""
        if (source.shape, source.batch) == (shape, batch):
            return x
        return self("Expand", self.ranked(x, source, len(shape)), self.shape(shape, batch))

    def ranked(self, x: str, source: Type, rank: int) -> str:
        """Ready to broadcast against examples of `rank` axes: the batch must come before all."""
        if source.batch is None or len(source.shape) == rank:
            return x
        return self("Unsqueeze", x, self.constant(range(1, 1 + rank - len(source.shape))))

    def operands(self, node: Node, inputs: Sequence[str]) -> list[str]:
        return [self.ranked(name, x.type, node.ndim) for name, x in zip(inputs, node.inputs)]

    def transpose(self, x: str, order: Sequence[int]) -> str:
        return x if list(order) == sorted(order) else self("Transpose", x, perm=list(order))

    def arange(self, limit: str) -> str:
        return self("Range", self.constant(0), limit, self.constant(1))

    def draw_seed(self) -> str:
        """A new uint64 for each run, from two draws of 24 bits."""
        draws = [self("RandomUniform", shape=[1], high=2.0**24) for _ in range(2)]
        high, low = (self.cast(self("Floor", draw), FLOAT32, FLOAT64) for draw in draws)
        total = self("Add", self("Mul", high, self.constant(2**24, FLOAT64)), low)
        return self.reshape(self.cast(total, FLOAT64, UINT64), (), None)
