"""Operations that users write in NumPy or CuPy."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from graphc.errors import DTypeError, GraphError, ShapeError
from graphc.ir import (
    Array,
    Computation,
    Node,
    NodeLike,
    Output,
    Type,
    as_array,
    as_dtype,
    as_node,
    as_shape,
    joint_batch,
    label,
    outputs_of,
)
from graphc.ops.host import HostOp
from graphc.ops.scan import ScanOp, stand_in
from graphc.source import Source

__all__ = ["CustomOp"]


class CustomOp:
    """An operation of your own. Subclass it, and call an instance on nodes.

    It runs on every back end, outside the generated code.
    """

    vectorized = False
    """Whether `evaluate` takes and gives many examples, along a first axis of each array."""

    def infer(self, *inputs: Any) -> Sequence[tuple[Sequence[int], DTypeLike]]:
        """A `(shape, dtype)` for one example of each output, from the input nodes."""
        raise NotImplementedError("it is not defined")

    def evaluate(self, xp: Any, *arrays: Any) -> Any:
        """The output, or a tuple of them, for one example. `xp` is numpy or cupy."""
        raise NotImplementedError("it is not defined")

    def gradient(
        self,
        inputs: tuple[Node, ...],
        outputs: tuple[Node, ...],
        grad_outputs: tuple[Node | None, ...],
        wanted: tuple[int, ...],
    ) -> Sequence[NodeLike | None]:
        """A node, or None for zero, for each input position in `wanted`.

        `grad_outputs` holds None for an output that is not used.
        """
        raise NotImplementedError("it is not defined. Define it, or use StopGradient")

    def __call__(self, *inputs: NodeLike, name: str | None = None) -> Any:
        """The output node, or a tuple of them if there are several."""
        node = CustomCall(self)(*map(as_node, inputs), name=name)
        if not node.type.parts:
            return node
        indices = range(len(node.type.parts))
        return tuple(Output(i)(node, name=f"{name or node.op.name}_{i}") for i in indices)


@dataclass(frozen=True, eq=False)
class CustomCall(HostOp):
    """Calls a CustomOp, and checks all that it gives."""

    custom: CustomOp

    @property
    def name(self) -> str:
        return type(self.custom).__name__

    def _ask(self, method: str, source: Source | None, *arguments: Any) -> Any:
        function: Callable[..., Any] = getattr(self.custom, method)
        try:
            return function(*arguments)
        except Exception as error:
            message = f"{self}.{method} raised {type(error).__name__}: "
            if isinstance(error, GraphError):  # Its class may be what the caller catches.
                raise type(error)(f"{message}{error.args[0]}", source) from error
            raise GraphError(f"{message}{error}", source) from error

    def infer(self, *inputs: Node) -> Type:
        answer, batch = self._ask("infer", None, *inputs), joint_batch(*inputs)
        if not (_is_list(answer) and answer and all(_is_list(x) and len(x) == 2 for x in answer)):
            raise GraphError(
                f"{self}.infer must give a list with a (shape, dtype) for each output, "
                f"not {answer!r:.80}"
            )
        what = f"A shape from {self}.infer"
        parts = [Type(as_shape(shape, what), as_dtype(dtype), batch) for shape, dtype in answer]
        return parts[0] if len(parts) == 1 else Type.several(parts, batch)

    def evaluate(self, xp: Any, node: Node, *arrays: Array) -> Any:
        n = next((len(array) for array, x in zip(arrays, node.inputs) if x.batched), 1)
        # These views are read-only, so that no feed or Variable can be written to.
        arrays = tuple(xp.broadcast_to(array, (n, *array.shape[1:])) for array in arrays)
        results = [xp.empty((n, *x.shape), x.dtype) for x in node.type.parts or [node.type]]
        for examples in [slice(None)] if self.custom.vectorized and n else range(n):
            given = self._ask("evaluate", node.source, xp, *(x[examples, ...] for x in arrays))
            self._store(xp, node, given, [result[examples, ...] for result in results])
        return tuple(results) if node.type.parts else results[0]

    def _store(self, xp: Any, node: Node, given: Any, places: Sequence[Array]) -> None:
        wrapped = _is_list(given) and len(given) == 1 and np.shape(given[0]) == places[0].shape
        if len(places) == 1 and not (wrapped or isinstance(given, tuple)):
            given = [given]
        self._count("evaluate", given, len(places), "output", node.source)
        for index, (value, place) in enumerate(zip(given, places)):
            what = f"Output {index} of {self}.evaluate"
            if not hasattr(value, "dtype"):
                value = as_array(value, place.dtype, what, node.source)
            if value.shape != place.shape:
                raise ShapeError(
                    f"{what} must have the shape {place.shape}, but has {value.shape}", node.source
                )
            if value.dtype != place.dtype:
                raise DTypeError(
                    f"{what} must be {place.dtype}, as infer says, but is {value.dtype}",
                    node.source,
                )
            place[...] = xp.asarray(value)

    def _count(self, method: str, given: Any, count: int, each: str, source: Source | None) -> None:
        if not _is_list(given) or len(given) != count:
            got = len(given) if _is_list(given) else f"one {type(given).__name__}"
            raise GraphError(
                f"{self}.{method} must give {count}, one for each {each}, but gave {got}", source
            )

    def vjp(self, grad: Any, node: Node, wanted: Sequence[int]) -> list[Node | None]:
        outputs, grads = (outputs_of(node), grad) if node.type.parts else ([node], [grad])
        arguments = map(tuple, (node.inputs, outputs, grads, wanted))
        given = self._ask("gradient", node.source, *arguments)
        if isinstance(given, Node):
            given = [given]
        self._count("gradient", given, len(wanted), f"position in {tuple(wanted)}", node.source)
        results = [None if result is None else as_node(result) for result in given]
        for position, result in zip(wanted, results):
            if result is not None and result.shape != node.inputs[position].shape:
                raise ShapeError(
                    f"{self}.gradient must give input {position}, {label(node.inputs[position])}, "
                    f"a gradient of that shape, but gave {label(result)}",
                    node.source,
                )
        return results

    def vectorize(self, node: Node, inputs: Sequence[Node], mapped: Sequence[bool]) -> Node:
        """A loop over the new axis: the op knows only its own shapes, and a loop has a gradient."""
        inside = [stand_in(x.type) for x in node.inputs]
        step = self(*inside)
        order = sorted(range(len(inputs)), key=lambda position: not mapped[position])
        outputs = tuple(outputs_of(step)) or (step,)
        body = Computation(tuple(inside[position] for position in order), outputs)
        scan = ScanOp(body, 0, sum(mapped), inputs[order[0]].shape[0], reverse=False)
        loop = scan(*(inputs[position] for position in order))
        return loop if node.type.parts else Output(0)(loop)


def _is_list(value: object) -> bool:
    return isinstance(value, list | tuple)
