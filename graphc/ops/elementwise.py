"""The one primitive behind every elementwise operation. Each family adds its rows to a table."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from graphc.errors import DTypeError
from graphc.ir import Array, Constant, DType, Node, NodeLike, Op, Type, as_node, joint_batch, label
from graphc.ir.dtypes import FLOAT16, FLOAT32, FLOAT64
from graphc.ir.record import record
from graphc.ops.axes import joint_shape, stacked_shape
from graphc.ops.reshape import reshape

Typing: TypeAlias = Callable[..., tuple[DType, ...]]
"""From the inputs and parameters: the dtype of each operand, and last the result's."""
Derivative: TypeAlias = Callable[..., Node | None]
"""From the gradient, the result, the inputs and the parameters: the gradient of one input."""


class Function(NamedTuple):
    """A row of the table."""

    name: str
    typing: Typing
    evaluate: Callable[..., Array]
    derivatives: tuple[Derivative | None, ...]
    decompose: Callable[..., Node | None] | None
    parameters: Mapping[str, object]
    """The name and the annotation of each of the op's `params`."""


TABLE: dict[str, Function] = {}


def define(
    function: str,
    name: str,
    *derivatives: Derivative | None,
    typing: Typing | None = None,
    evaluate: Callable[..., Array] | None = None,
    decompose: Callable[..., Node | None] | None = None,
    **parameters: object,
) -> None:
    """Adds a row. Types and values are those of NumPy's ufunc `function`, unless given."""
    TABLE[function] = Function(
        name,
        typing or like(getattr(np, function)),
        evaluate or (lambda xp, *arrays: getattr(xp, function)(*arrays)),
        derivatives,
        decompose,
        parameters,
    )


def like(ufunc: np.ufunc) -> Typing:
    """The typing of a ufunc. It raises TypeError where NumPy has no loop."""

    @functools.cache
    def resolve(*kinds: str | type) -> tuple[DType, ...]:
        dtypes = (np.dtype(kind) if isinstance(kind, str) else kind for kind in kinds)
        return tuple(np.dtype(dtype.str) for dtype in ufunc.resolve_dtypes((*dtypes, None)))

    return lambda *inputs: resolve(*map(_kind, inputs[: ufunc.nin]))


def _kind(x: Node) -> str | type:
    dtype = x.type.dtype
    if x.type.weak and dtype.kind != "b":
        return float if dtype.kind == "f" else int
    return dtype.char


class Pointwise(Op):
    """An op whose inputs broadcast, and whose elements each depend only on theirs."""

    elementwise = True

    def vectorize(self, node: Node, inputs: Sequence[Node], mapped: Sequence[bool]) -> Node:
        aligned = [
            reshape(x, stacked_shape(x.shape, node.ndim)) if has else x
            for x, has in zip(inputs, mapped)
        ]
        return self(*aligned)


@record
class Elementwise(Pointwise):
    """A scalar function of each element. It broadcasts and promotes as NumPy does."""

    function: str
    params: tuple[Any, ...] = ()

    @property
    def name(self) -> str:
        return TABLE[self.function].name

    def operand_dtypes(self, *inputs: Node) -> tuple[DType, ...]:
        """The dtype that each operand is computed in."""
        return self._dtypes(inputs)[:-1]

    def _dtypes(self, inputs: Sequence[Node]) -> tuple[DType, ...]:
        try:
            return TABLE[self.function].typing(*inputs, *self.params)
        except DTypeError:
            raise
        except TypeError:
            got = " and ".join(f"{label(x)} of {x.dtype}" for x in inputs)
            raise DTypeError(f"{self} cannot take {got}. Convert with Cast first") from None

    def infer(self, *inputs: Node) -> Type:
        dtypes = self._dtypes(inputs)
        weak = self.function != "cast"
        for x, dtype in zip(inputs, dtypes):
            if not x.type.weak:
                weak = False
            elif not holds(dtype, x):
                raise DTypeError(
                    f"{self} works in {dtype} here, which cannot hold {number(x)}. "
                    "Convert the other operand with Cast first"
                )
        return Type(joint_shape(self, *inputs), dtypes[-1], joint_batch(*inputs), weak)

    def decompose(self, *inputs: Node) -> Node | None:
        rule = TABLE[self.function].decompose
        return None if rule is None else rule(*inputs)

    def evaluate(self, xp: Any, node: Node, *arrays: Array) -> Array:
        operands = [
            array.astype(dtype, copy=False).reshape(stacked_shape(array.shape, node.ndim))
            for array, dtype in zip(arrays, self._dtypes(node.inputs))
        ]
        result = TABLE[self.function].evaluate(xp, *operands, *self.params)
        return result.astype(node.dtype, copy=False)

    def vjp(self, grad: Node, node: Node, wanted: Sequence[int]) -> list[Node | None]:
        rules = [TABLE[self.function].derivatives[position] for position in wanted]
        # Rules are written for real numbers: in a narrow integer, `1 + x * x` would wrap.
        operands = [x if x.weak or x.dtype == bool else cast(x, grad.dtype) for x in node.inputs]
        return [rule and rule(grad, node, *operands, *self.params) for rule in rules]


def apply(function: str, *operands: NodeLike, name: str | None = None) -> Node:
    """The node of one row of the table."""
    return _plain(function)(*map(as_node, operands), name=name)


@functools.cache
def _plain(function: str) -> Elementwise:
    return Elementwise(function)


def cast(x: Node, dtype: DType) -> Node:
    """`x` in `dtype` and no longer weak; `x` itself if it is so already."""
    if x.type.dtype == dtype and not x.type.weak:
        return x
    return Elementwise("cast", (dtype,))(x)


def float_dtype(x: Node) -> DType:
    """The dtype of `floating(x)`."""
    return x.dtype if x.dtype.kind == "f" else FLOAT64


def floating(x: Node) -> Node:
    """`x` itself if it is a float, or else in float64."""
    return x if x.dtype.kind == "f" else cast(x, FLOAT64)


def widened(x: Node) -> Node:
    """`x` in a dtype that is fit to add up in: float16 is not."""
    return cast(x, FLOAT32) if x.dtype == FLOAT16 else x


def number(x: Node) -> bool | int | float | None:
    """The value of a scalar Constant."""
    return x.value.item() if isinstance(x, Constant) and not x.shape else None


def holds(dtype: DType, x: Node) -> bool:
    """False if `x` is an integer Constant beyond the range of the integer type `dtype`."""
    if dtype.kind not in "iu" or (value := number(x)) is None:
        return True
    return bool(np.iinfo(dtype).min <= value <= np.iinfo(dtype).max)


def _cast_derivative(g: Node, y: Node, x: Node, dtype: DType) -> Node | None:
    source = y.inputs[0].dtype
    rounds = "bif".index(dtype.kind.replace("u", "i")) < "bif".index(source.kind.replace("u", "i"))
    return None if rounds else g


define(
    "cast",
    "Cast",
    _cast_derivative,
    typing=lambda x, dtype: (x.dtype, dtype),
    evaluate=lambda xp, x, dtype: x.astype(dtype),
    dtype=DType,
)
