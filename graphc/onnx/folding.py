"""Evaluates the values that decide a shape, with the batch size `n` kept symbolic.

Shape arithmetic is imported like any other, as nodes on `BatchSize`. Where a converter needs
numbers, those nodes are evaluated for batches of one and of two, and each step is checked to be
affine in `n`, so that the two results tell it for every batch.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from graphc import graph
from graphc.errors import ShapeError
from graphc.ir import Computation, Constant, Node, Placeholder, Variable, rebuild, topological
from graphc.onnx.values import Dims, MixesExamples, Value
from graphc.ops import primitives
from graphc.transforms.lower import lower

Pair: TypeAlias = tuple[NDArray[Any], NDArray[Any]]
"""A node's arrays for `n = 1` and for `n = 2`."""

MAX_ELEMENTS = 1 << 24
"""The most elements in anything that is computed while a model loads."""

_STEP_ELEMENTS = 1 << 10
"""However small a loop's step is, it takes about as long as this many."""
_ORDERINGS = {"equal", "not_equal", "less", "less_equal", "greater", "greater_equal"}


class Folder:
    """Gives the numbers in a value. It may use those in `fed`, and notes in `used` which it did."""

    def __init__(self, batch_size: Node | None, fed: Mapping[Node, NDArray[Any]]) -> None:
        self.batch_size = batch_size
        self.fed = fed
        self.used: set[Node] = set()
        self._n = Placeholder(dtype=np.int64)

    def constant(self, x: Value) -> NDArray[Any] | None:
        """The numbers, if they are the same in every run."""
        root = self._symbolic(x.node)
        if x.place or any(leaf is not self._n for leaf in _unknowns(root)):
            return None
        try:
            return self.array(x)
        except MixesExamples:
            return None

    def array(self, x: Value) -> NDArray[Any]:
        """The numbers, which must not depend on the batch size."""
        one, two = self._evaluate(x)
        if one is not two and not np.array_equal(one, two):
            raise MixesExamples("it needs a fixed number where the model gives the batch size")
        return one

    def dims(self, x: Value) -> Dims:
        """The sizes, one of which may be a multiple of the batch size."""
        one, two = (array.ravel() for array in self._evaluate(x))
        growing = np.flatnonzero(one != two).tolist()
        if len(growing) > 1 or any(int(two[axis]) != 2 * int(one[axis]) for axis in growing):
            raise MixesExamples("it needs a shape with one multiple of the batch size at most")
        return Dims(tuple(map(int, one)), growing[0] if growing else None)

    def _evaluate(self, x: Value) -> Pair:
        if x.place:
            raise MixesExamples("a shape or a setting differs between examples")
        if isinstance(x.node, Constant):
            return x.node.value, x.node.value
        n, root = self._n, self._symbolic(x.node)
        known = {leaf: Constant(self._numbers(leaf)) for leaf in _unknowns(root) if leaf is not n}
        (root,) = rebuild([root], replacements=known)
        if _work(topological([root])) > MAX_ELEMENTS:
            raise ShapeError(f"a shape is computed from more than {MAX_ELEMENTS} numbers")
        if _unknowns(root):
            return _affine_pair(lower(Computation((n,), (root,))))
        array = np.asarray(graph.run(root, backend="numpy"))
        return array, array

    def _symbolic(self, node: Node) -> Node:
        """The node as a function of a plain integer `n`."""
        replacements: dict[Node, Node] = (
            {} if self.batch_size is None else {self.batch_size: self._n}
        )
        return rebuild([node], replacements=replacements)[0]

    def _numbers(self, leaf: Node) -> Any:
        if isinstance(leaf, Variable):
            return leaf.value
        if leaf in self.fed:
            self.used.add(leaf)
            return self.fed[leaf]
        what = f"the values of the input {leaf.name!r}" if leaf.name else "values of the run"
        raise ShapeError(f"a shape or a setting depends on {what}, but shapes must be static")


def arange(size: int) -> NDArray[np.int64]:
    """The start of a table of positions, whose size a model may have chosen."""
    if not 0 <= size <= MAX_ELEMENTS:
        raise ShapeError(f"it needs an axis of {size}, which is not between 0 and {MAX_ELEMENTS}")
    return np.arange(size)


def _work(nodes: Sequence[Node]) -> int:
    """The most elements in a node, where a loop has those of all its steps."""
    loops = (x.op for x in nodes if isinstance(x.op, primitives.ScanOp))
    steps = (loop.length * max(_work(loop.body.nodes()), _STEP_ELEMENTS) for loop in loops)
    return max([0, *(x.size for x in nodes), *steps])


def _unknowns(root: Node) -> list[Node]:
    """The inputs, weights and random draws that `root` reads."""
    leaves = (node for node in topological([root]) if not node.inputs)
    return [x for x in leaves if not (isinstance(x, Constant) or isinstance(x.op, primitives.Iota))]


def _affine_pair(computation: Computation) -> Pair:
    pairs: dict[Node, Pair] = {computation.inputs[0]: (np.array([1]), np.array([2]))}
    for node in topological(computation.roots, pairs):
        if isinstance(node, Constant):
            pairs[node] = node.value[None], node.value[None]
            continue
        operands = [pairs[x] for x in node.inputs]
        with np.errstate(all="ignore"):
            if isinstance(node.op, primitives.ScanOp) or not _keeps_affine(node, operands):
                raise MixesExamples(f"a shape depends on the batch size by way of {node.op}")
            one, two = (node.op.evaluate(np, node, *(p[k] for p in operands)) for k in (0, 1))
        pairs[node] = one, two
    one, two = pairs[computation.outputs[0]]
    return np.asarray(one[0]), np.asarray(two[0])


def _keeps_affine(node: Node, operands: Sequence[Pair]) -> bool:
    """Whether the node is affine in `n`, for every `n >= 1`, given that its operands are."""
    op = node.op
    grows = [one != two for one, two in operands]
    if not any(mask.any() for mask in grows):
        return True
    if isinstance(op, primitives.Elementwise):
        return _elementwise_keeps_affine(node, op.function, operands)
    if isinstance(op, primitives.Reduce):
        return op.kind == "sum" or (op.kind == "prod" and grows[0].sum() == 1)
    if isinstance(op, primitives.GatherOp):
        return not grows[1].any()
    return isinstance(op, primitives.View | primitives.ReshapeOp | primitives.ConcatenateOp)


def _elementwise_keeps_affine(node: Node, function: str, operands: Sequence[Pair]) -> bool:
    if function in ("add", "subtract", "negative", "where"):
        return True  # No condition grows, since a comparison passes only if it is settled.
    if function == "cast":
        return (
            node.inputs[0].dtype.kind == "i" and node.dtype.kind != "b" and node.dtype.itemsize >= 4
        )
    if len(operands) != 2:
        return False
    (a, a_next), (b, b_next) = ((one[0], two[0]) for one, two in operands)
    a_slope, b_slope = a_next - a, b_next - b
    if function == "multiply":
        return bool(np.all(a_slope * b_slope == 0))
    if function in ("floor_divide", "mod"):
        exact = (b_slope == 0) & (a_slope % b == 0)
        cancels = (a == a_slope) & (b == b_slope)
        return bool(np.all(exact | cancels))
    if function in _ORDERINGS or function in ("maximum", "minimum"):
        slope = a_slope - b_slope
        return bool(np.all((slope == 0) | (np.sign(a - b) == np.sign(slope))))
    return False
