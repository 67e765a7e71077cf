"""`check_finite`: traces a NaN or an infinity in a result to the node that made it.

Only a run with such a result pays: it is repeated on NumPy, and beside each array goes one that
tells, for each element that is not finite, which element is to blame. So a value that never reaches
a result, as in the branch that a `Where` does not take, is not reported.
"""

from __future__ import annotations

import bisect
import functools
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from graphc.backends.numpy.interpreter import Interpreter, Sizes
from graphc.errors import NonFiniteError
from graphc.ir import (
    Array,
    Computation,
    Constant,
    DType,
    Leaf,
    Node,
    Output,
    Placeholder,
    Shape,
    label,
    owner_of,
    rebuild,
    topological,
)
from graphc.ir.devices import module_of
from graphc.ops.primitives import (
    AxisToBatchOp,
    BatchBroadcastOp,
    BatchToAxisOp,
    ConcatenateOp,
    Contract,
    Elementwise,
    GatherOp,
    PadOp,
    Reduce,
    ReshapeOp,
    ScanOp,
    View,
)
from graphc.transforms.lower import lower

# A blame is an integer, and of several the lowest counts. Faults count up from `_FIRST`.
_FINITE = 0
_WRITTEN_INFINITY = -1
_WRITTEN_NAN = -2
_FIRST = -(1 << 62)

_MOVES = (View, ReshapeOp, ConcatenateOp, BatchBroadcastOp, BatchToAxisOp, AxisToBatchOp)


def all_finite(arrays: Iterable[Array]) -> bool:
    """Whether NumPy or CuPy arrays hold no NaN and no infinity."""
    return all(x.dtype.kind != "f" or module_of(x).isfinite(x).all() for x in arrays)


def check(
    lowered: Computation,
    inputs: Sequence[Array],
    sizes: Sizes,
    first_example: int = 0,
) -> None:
    """Raises NonFiniteError if an output or a next value is not finite. Changes nothing.

    What the user wrote into the graph, such as a mask of `-inf`, is no fault.
    """
    with np.errstate(all="ignore"):
        error = _Tracer(lowered).error(inputs, sizes, first_example)
    if error is not None:
        raise error


class _Traced:
    """A value and its blames, which a loop slices and stacks together."""

    def __init__(self, value: Array, blames: Array) -> None:
        self.value, self.blames = value, blames

    def __getitem__(self, index: Any) -> _Traced:
        return _Traced(self.value[index], self.blames[index])

    def __setitem__(self, index: Any, part: _Traced) -> None:
        self.value[index], self.blames[index] = part.value, part.blames


class _Fault(NamedTuple):
    """A node with elements that are not finite through no fault of its inputs."""

    first: int
    """The blame of its first element."""
    node: Node
    value: Array
    operands: Sequence[Array]
    steps: tuple[int, ...]
    """Of the Scans around it."""
    error: NonFiniteError | None


class _Tracer(Interpreter):
    def __init__(self, lowered: Computation) -> None:
        super().__init__(lowered)
        self._faults: list[_Fault] = []
        self._next = _FIRST
        self._steps: tuple[int, ...] = ()

    def error(
        self, inputs: Sequence[Array], sizes: Sizes, first_example: int, written: bool = False
    ) -> NonFiniteError | None:
        """The first fault that reaches a result. `written` inputs stand for Constants."""
        lowered = self.computation
        arrays = [x if node.batched else x[None] for node, x in zip(lowered.inputs, inputs)]
        fed = [
            _written(x) if written else self._blamed(node, x, [], _FINITE)
            for node, x in zip(lowered.inputs, arrays)
        ]
        results = self.roots(lowered, fed, sizes)[: len(lowered.results)]
        blame = min((int(x.blames.min(initial=_FINITE)) for x in results), default=_FINITE)
        if blame >= _WRITTEN_NAN:
            return None
        fault = self._faults[bisect.bisect(self._faults, blame, key=lambda f: f.first) - 1]
        return fault.error or _report(fault, blame - fault.first, first_example)

    def step(self, body: Computation, number: int, inputs: list[Any], sizes: Sizes) -> list[Any]:
        outer, self._steps = self._steps, (*self._steps, number)
        results = self.roots(body, inputs, sizes)
        self._steps = outer
        return results

    def empty(self, shape: Shape, dtype: DType) -> _Traced:
        return _Traced(np.empty(shape, dtype), np.empty(shape, np.int64))

    def apply(self, node: Node, operands: list[Any], sizes: Sizes) -> Any:
        """A `_Traced`, or a tuple of them for a node with several results."""
        op = node.op
        if isinstance(node, Constant):
            return self._constant(node, sizes)
        if isinstance(op, ScanOp | Output):
            return super().apply(node, operands, sizes)
        arrays, blames = [x.value for x in operands], [x.blames for x in operands]
        value = super().apply(node, arrays, sizes)
        if node.type.parts:
            inherited = [_any_element(node, part, blames) for part in value]
            return tuple(self._blamed(node, x, arrays, own) for x, own in zip(value, inherited))
        if all_finite([value]):
            return _written(value)
        if isinstance(op, PadOp):
            moved = replace(op, value=_FINITE).evaluate(np, node, *blames)
            return _Traced(value, np.minimum(moved, _written(value).blames))
        if isinstance(op, _MOVES):
            return _Traced(value, super().apply(node, blames, sizes))
        return self._blamed(node, value, arrays, _inherited(node, value, operands))

    def _blamed(
        self,
        node: Node,
        value: Array,
        operands: Sequence[Array],
        inherited: Array,
        error: NonFiniteError | None = None,
    ) -> _Traced:
        """Blames the node itself for each element that its inputs do not account for."""
        if all_finite([value]):
            return _written(value)
        blames = np.where(np.isfinite(value), _FINITE, inherited)
        excused = np.where(np.isnan(value), _WRITTEN_NAN, _WRITTEN_INFINITY)
        own = ~np.isfinite(value) & (blames > excused)
        if own.any():
            self._faults.append(_Fault(self._next, node, value, operands, self._steps, error))
            blames[own] = self._next + np.flatnonzero(own)
            self._next += value.size
        return _Traced(value, blames)

    def _constant(self, node: Constant, sizes: Sizes) -> _Traced:
        """Lowering may have folded a fault into a constant. Unfolded, it can be traced."""
        value, owner = node.value[None], node.provenance.owner
        if all_finite([value]) or owner is None:
            return _written(value)
        leaves = [x for x in topological([owner]) if isinstance(x.op, Leaf)]
        constants = [x for x in leaves if isinstance(x, Constant)]
        if len(constants) < len(leaves):
            return _written(value)
        inputs: dict[Node, Node] = {x: Placeholder(x.shape, dtype=x.dtype) for x in constants}
        (root,) = rebuild([owner], replacements=inputs)
        unfolded = lower(Computation(tuple(inputs.values()), (root,)))
        if any(x.provenance.owner is root for x in unfolded.nodes() if isinstance(x, Constant)):
            return _written(value)  # It belongs to a decomposition, and would be found again.
        error = _Tracer(unfolded).error([x.value for x in constants], sizes, 0, written=True)
        return _written(value) if error is None else self._blamed(node, value, [], _FINITE, error)


def _written(value: Array) -> _Traced:
    """A value that nobody is to blame for."""
    if all_finite([value]):
        return _Traced(value, np.broadcast_to(np.int64(_FINITE), value.shape))
    return _Traced(value, np.isnan(value) * _WRITTEN_NAN + np.isinf(value) * _WRITTEN_INFINITY)


def _inherited(node: Node, value: Array, operands: Sequence[_Traced]) -> Array:
    """For each element, the lowest blame among those that it was computed from."""
    op, blames = node.op, [x.blames for x in operands]
    if isinstance(op, GatherOp):
        return op.evaluate(np, node, blames[0], operands[1].value)
    if isinstance(op, Elementwise):
        blames = [_aligned(x, node) for x in blames]
        if op.function == "where":
            return np.where(_aligned(operands[0].value, node), *blames[1:])
    elif isinstance(op, Reduce):
        axes = range(node.inputs[0].ndim)
        blames = [_reduced(blames[0], axes, [a for a in axes if a not in op.axes], op.over_batch)]
    elif isinstance(op, Contract):
        blames = [_reduced(*pair, op.output, op.over_batch) for pair in zip(blames, op.operands)]
    else:
        return _any_element(node, value, blames)
    return functools.reduce(np.minimum, blames)


def _aligned(array: Array, node: Node) -> Array:
    """An operand of an elementwise node, with the node's number of axes."""
    return np.expand_dims(array, tuple(range(1, node.ndim + 2 - array.ndim)))


def _reduced(blames: Array, labels: Sequence[int], output: Sequence[int], batch: bool) -> Array:
    """The lowest along the axes whose labels are not in `output`, so that it broadcasts to that."""
    gone = (0,) * batch + tuple(axis for axis, x in enumerate(labels, 1) if x not in output)
    lowest = blames.min(gone, keepdims=True, initial=_FINITE)
    kept = [labels.index(x) + 1 for x in output if x in labels]
    shape = (lowest.shape[labels.index(x) + 1] if x in labels else 1 for x in output)
    return np.moveaxis(lowest, kept, range(1, len(kept) + 1)).reshape(len(lowest), *shape)


def _any_element(node: Node, value: Array, blames: Sequence[Array]) -> Array:
    """For an op whose every element may depend on the whole example."""
    lowest = np.zeros((len(value),) + (1,) * (value.ndim - 1), np.int64)
    for x in blames:
        each = x.min(tuple(range(node.batched, x.ndim)), initial=_FINITE)
        lowest = np.minimum(lowest, np.reshape(each, (-1, *lowest.shape[1:])))
    return lowest


def _report(fault: _Fault, element: int, first_example: int) -> NonFiniteError:
    node = fault.node
    owner = owner_of(node)
    position = np.unravel_index(element, fault.value.shape)
    example, *within = map(int, position)
    where = f" at {within}" if within and fault.value.shape[1:] == owner.shape else ""
    if node.batched:
        where += f" in example {first_example + example}"
    where += "".join(f", at step {step} of a Scan" for step in fault.steps)
    value = fault.value[position]
    if isinstance(node.op, Leaf):
        return NonFiniteError(f"{_title(owner)} already holds {value}{where}", owner.source)

    origin = owner.provenance.origin
    who = _title(owner) if origin is None else f"The gradient of {_title(origin)}"
    message = f"{who} made {value}{where}"
    if isinstance(node.op, Elementwise):
        operands = (np.broadcast_to(_aligned(x, node), fault.value.shape) for x in fault.operands)
        message += f", as {node.op.function}({', '.join(str(x[position]) for x in operands)})"
    if origin is not None:
        while origin.provenance.origin is not None:
            origin = origin.provenance.origin
        message += f"\n  it comes from {origin.source or 'an unknown line'}"
    return NonFiniteError(message, owner.source)


def _title(node: Node) -> str:
    return label(node) if node.name is None else f"{node.op.name} {label(node)}"
