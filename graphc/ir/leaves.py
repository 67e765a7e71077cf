"""The nodes that have no inputs: Constant, Placeholder and Variable."""

from __future__ import annotations

import math
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from graphc.errors import DTypeError, ShapeError
from graphc.ir import guard
from graphc.ir.devices import on_device, to_host
from graphc.ir.dtypes import DType, as_array, as_dtype, default_float
from graphc.ir.node import Array, Node, Op, label
from graphc.ir.record import record
from graphc.ir.types import Shape, Type, as_batch, as_shape

NodeLike: TypeAlias = Node | ArrayLike

ALIGNMENT = 64


@record
class Leaf(Op):
    """The op of a leaf. Leaves are told apart by identity, never by their op."""

    kind: str

    @property
    def name(self) -> str:
        return self.kind


_CONSTANT = Leaf("Constant")


class Constant(Node):
    """A fixed value, copied. A Python number without a `dtype` adapts to the other operand."""

    __slots__ = ("_value", "literal")
    _value: NDArray[Any]
    literal: bool
    """Whether it was written bare. Nobody holds such a node, to differentiate against it."""

    def __init__(
        self, value: ArrayLike, dtype: DTypeLike | None = None, *, name: str | None = None
    ) -> None:
        if isinstance(value, Node):
            raise DTypeError(f"Constant needs numbers, but got the node {label(value)}")
        weak = dtype is None and type(value) in (bool, int, float)
        array = as_array(value, None if dtype is None else as_dtype(dtype), "Constant")
        if dtype is None and isinstance(value, list | tuple) and array.dtype == np.float64:
            array = as_array(array, default_float(), "Constant")
        super().__init__(_CONSTANT, (), Type(array.shape, array.dtype, None, weak), name)
        object.__setattr__(self, "_value", frozen(array))
        object.__setattr__(self, "literal", False)

    @property
    def value(self) -> NDArray[Any]:
        """The value, read-only."""
        return self._value


class Placeholder(Node):
    """A value that is fed at each run. A batched one is fed `(n, *shape)`, for any `n`."""

    __slots__ = ("default",)
    default: NDArray[Any] | None

    def __init__(
        self,
        shape: Any = (),
        batched: bool | str | None = False,
        dtype: DTypeLike | None = None,
        *,
        default: ArrayLike | None = None,
        name: str | None = None,
    ) -> None:
        chosen = default_float() if dtype is None else as_dtype(dtype)
        kind = Type(as_shape(shape, "A Placeholder's shape"), chosen, as_batch(batched))
        super().__init__(Leaf("Placeholder"), (), kind, name)
        array = None
        if default is not None:
            what = f"The default of {label(self)}"
            array = as_array(default, chosen, what)
            # A batched default is one example, which stands for all, or a whole batch.
            if not (self.batched and array.ndim and array.shape[1:] == self.shape):
                array = _fitted(array, self.shape, what)
        object.__setattr__(self, "default", None if array is None else frozen(array))


class Variable(Node):
    """State that lasts between runs, and that `updates` changes."""

    __slots__ = ("cell", "trainable")
    cell: list[Array]
    """The array, or None. Programs hold the list, and so see a new array at once."""
    trainable: bool

    def __init__(
        self,
        shape: Any = None,
        value: ArrayLike | None = None,
        dtype: DTypeLike | None = None,
        trainable: bool = True,
        *,
        name: str | None = None,
    ) -> None:
        if shape is None and value is None:
            raise ShapeError("A Variable needs a shape or a value")
        chosen = None if dtype is None else as_dtype(dtype)
        array = None if value is None else as_array(_on_host(value), chosen, "A Variable")
        if chosen is None:
            own = array is not None and array.dtype.kind == "f" and hasattr(value, "__array__")
            chosen = array.dtype if own and array is not None else default_float()
        sizes = np.shape(array) if shape is None else _variable_shape(shape)  # type: ignore[arg-type]
        super().__init__(Leaf("Variable"), (), Type(sizes, chosen), name)
        object.__setattr__(self, "cell", [None])
        object.__setattr__(self, "trainable", bool(trainable))
        if array is not None:
            self.value = array

    @property
    def value(self) -> Array:
        """The live array, or None. Setting it copies, and broadcasts a scalar."""
        while on_device(array := self.cell[0]):
            with guard.lock:
                if array is self.cell[0]:
                    self.value = guard.settled(array)  # It comes back, so that writes count.
        return array

    @value.setter
    def value(self, value: Array) -> None:
        what = f"The value of {label(self)}"
        array = _fitted(as_array(_on_host(value), self.dtype, what), self.shape, what)
        fresh = aligned_empty(self.shape, self.dtype)
        fresh[...] = array
        self.cell[0] = fresh


def as_node(value: NodeLike) -> Node:
    """A node as it is; numbers, lists and arrays as a Constant; a list of nodes as their stack."""
    if isinstance(value, Node):
        return value
    try:
        constant = Constant(value)
    except DTypeError:
        if _holds_nodes(value):
            return _stacked(value)
        raise
    object.__setattr__(constant, "literal", True)
    return constant


def _holds_nodes(value: object) -> bool:
    if isinstance(value, list | tuple):
        return any(map(_holds_nodes, value))
    return isinstance(value, Node)


def _stacked(rows: Any) -> Node:
    """All the elements are stacked at once, so that the numbers among them adapt to the nodes."""
    shape = [len(rows)]
    while all(isinstance(row, list | tuple) and len(row) == len(rows[0]) for row in rows):
        shape.append(len(rows[0]))
        rows = [element for row in rows for element in row]
    stacked: Any = np.stack([as_node(element) for element in rows])  # type: ignore[misc]
    result: Node = stacked.reshape(*shape, *stacked.shape[1:]) if shape[1:] else stacked
    return result


def aligned_empty(shape: Shape, dtype: DType) -> NDArray[Any]:
    """A new array that starts on a cache line, so that no vector load straddles two."""
    nbytes = math.prod(shape) * dtype.itemsize
    memory = np.empty(nbytes + ALIGNMENT, np.uint8)
    start = -memory.__array_interface__["data"][0] % ALIGNMENT
    return np.ndarray(shape, dtype, memory, start)


def frozen(array: NDArray[Any]) -> NDArray[Any]:
    """A copy that nothing can make writable again."""
    return np.frombuffer(array.tobytes(), array.dtype).reshape(array.shape)


def _variable_shape(shape: Any) -> Shape:
    try:
        return as_shape(shape, "A Variable's shape")
    except ShapeError as error:
        raise ShapeError(f"{error.args[0]}. For a value, write Variable(value=...)") from None


def _fitted(array: NDArray[Any], shape: Shape, what: str) -> NDArray[Any]:
    if array.ndim and array.shape != shape:
        raise ShapeError(f"{what} needs the shape {shape} or a scalar, but got {array.shape}")
    return np.broadcast_to(array, shape)


def _on_host(value: Any) -> Any:
    if isinstance(value, Node):
        raise DTypeError(f"A Variable's value must be numbers, not the node {label(value)}")
    return to_host(value)
