"""Nodes, the operations that make them, and where they come from."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, TypeAlias

from graphc.errors import BatchError, GraphError, ShapeError
from graphc.ir.dtypes import DType
from graphc.ir.fields import Size
from graphc.ir.record import record
from graphc.ir.types import MAX_RANK, Batch, Shape, Type, describe_batch
from graphc.source import Source, caller

if TYPE_CHECKING:
    from graphc.ir.operators import Operators
else:
    Operators = object

Array: TypeAlias = Any
"""A NumPy or a CuPy array."""


class Provenance(NamedTuple):
    """Why a node exists."""

    source: Source | None
    origin: Node | None = None
    """For a part of a gradient: the forward node whose derivative it belongs to."""
    owner: Node | None = None
    """For a node that the compiler made: the user's node that it helps to compute."""


_provenance: ContextVar[Provenance | None] = ContextVar("provenance", default=None)
serials = itertools.count()


class building:
    """Gives `provenance` to every node that is built inside the `with` block."""

    __slots__ = ("provenance", "token")

    def __init__(self, provenance: Provenance | None) -> None:
        self.provenance = provenance

    def __enter__(self) -> None:
        self.token = _provenance.set(self.provenance)

    def __exit__(self, *_: object) -> None:
        _provenance.reset(self.token)


class Node(Operators):
    """An immutable value in a graph. Its `shape` is that of one example.

    Constructors make nodes. A node has `name`, `op` and `inputs`, Python's operators, and the usual
    methods of a NumPy array, which stay within the example.
    """

    __slots__ = ("__weakref__", "inputs", "memo", "name", "op", "provenance", "serial", "type")

    op: Op
    inputs: tuple[Node, ...]
    type: Type
    name: str | None
    provenance: Provenance
    serial: int
    """Greater for a node that was built later."""
    memo: dict[Any, Any] | None
    """What later layers keep for as long as the node lives, such as its programs."""

    def __init__(self, op: Op, inputs: tuple[Node, ...], type: Type, name: str | None) -> None:
        if name is not None and not isinstance(name, str):
            raise GraphError(f"A name must be a string, not {name!r:.60}")
        if len(type.shape) > MAX_RANK:
            raise ShapeError(
                f"{op.name} would have {len(type.shape)} axes; the limit is {MAX_RANK}"
            )
        assign = object.__setattr__
        assign(self, "op", op)
        assign(self, "inputs", inputs)
        assign(self, "type", type)
        assign(self, "name", name)
        assign(self, "provenance", _provenance.get() or Provenance(caller()))
        assign(self, "serial", next(serials))
        assign(self, "memo", None)

    def __setattr__(self, name: str, value: object) -> None:
        if name != "memo" and not isinstance(getattr(type(self), name, None), property):
            raise AttributeError(f"A node is immutable: cannot set {name!r} of {self!r}")
        object.__setattr__(self, name, value)

    __hash__ = object.__hash__

    @property
    def shape(self) -> Shape:
        """The shape of one example."""
        return self.type.shape

    @property
    def dtype(self) -> DType:
        """The type of the elements."""
        return self.type.dtype

    @property
    def batch(self) -> Batch | None:
        """True for the default batch, the name of another, or None if not batched."""
        return self.type.batch

    @property
    def batched(self) -> bool:
        """Whether there is a value for each example."""
        return self.type.batch is not None

    @property
    def weak(self) -> bool:
        """Whether the dtype adapts to the other operand, as a Python number's does."""
        return self.type.weak

    @property
    def ndim(self) -> int:
        """The number of axes of one example."""
        return len(self.type.shape)

    @property
    def size(self) -> int:
        """The number of elements of one example."""
        return math.prod(self.type.shape)

    @property
    def source(self) -> Source | None:
        """The user's line that built the node."""
        return self.provenance.source

    def __repr__(self) -> str:
        name = "" if self.name is None else f" {self.name!r}"
        batch = {None: "", True: " batched"}.get(self.batch, f" batched={self.batch!r}")  # type: ignore[arg-type]
        return f"<{self.op.name}{name} {self.shape} {self.dtype}{batch}>"


class Op:
    """An operation: a hashable value, usually a frozen dataclass of its parameters.

    A composite defines `decompose`. A primitive defines `infer`, `evaluate`, `vjp` and `vectorize`.
    """

    elementwise: ClassVar[bool] = False
    """Whether each element depends only on the inputs' elements at its own, broadcast, position."""

    @property
    def name(self) -> str:
        """The operation in the user's words."""
        return type(self).__name__.removesuffix("Op")

    def __str__(self) -> str:
        return self.name

    def __call__(self, *inputs: Node, name: str | None = None) -> Node:
        """Checks the inputs, and builds the node."""
        return Node(self, inputs, self.infer(*inputs), name)

    def infer(self, *inputs: Any) -> Type:
        """The type of the result, from the input nodes. Raises if they do not fit."""
        if (simpler := self.decompose(*inputs)) is None:
            raise NotImplementedError
        return simpler.type

    def decompose(self, *inputs: Any) -> Node | None:
        """The same value from simpler operations, or None for a primitive."""
        return None

    def evaluate(self, xp: Any, node: Node, *arrays: Any) -> Array:
        """The value. Every array has a leading batch axis, of length 1 where it is not batched."""
        raise NotImplementedError

    def vjp(self, grad: Any, node: Node, wanted: Sequence[int]) -> Sequence[Node | None]:
        """The gradient of each input in `wanted`; None where it is zero.

        The sweep sums away broadcast axes and the batch, and casts. An op that leaves this
        undefined is differentiated through its decomposition.
        """
        raise NotImplementedError

    def differentiable(self, node: Node) -> Sequence[int]:
        """The positions of the inputs that a gradient reaches: no indices, labels or conditions."""
        return range(len(node.inputs))

    def vectorize(self, node: Node, inputs: Sequence[Node], mapped: Sequence[bool]) -> Node:
        """The op over a new first example axis, which the `mapped` inputs and the result have."""
        raise NotImplementedError


@record
class Output(Op):
    """One result of a node that has several. Its arrays and gradients are tuples."""

    index: Size

    def infer(self, x: Node) -> Type:
        return x.type.parts[self.index]

    def evaluate(self, xp: Any, node: Node, results: Sequence[Array]) -> Array:
        return results[self.index]


def outputs_of(node: Node) -> list[Node]:
    """A node for each result of `node`."""
    return [Output(index)(node) for index in range(len(node.type.parts))]


def memo_of(node: Node) -> dict[Any, Any]:
    """The node's `memo`, which is made on first use."""
    if node.memo is None:
        node.memo = {}
    return node.memo


def owner_of(node: Node) -> Node:
    """The user's node that this one helps to compute, or itself if it is the user's."""
    return node if node.provenance.owner is None else node.provenance.owner


def label(node: Node) -> str:
    """The node as a message names it: `x (784,)`, or `Matmul (10,)` if it has no name."""
    node = owner_of(node)
    return f"{node.op.name if node.name is None else node.name} {node.shape}"


def joint_batch(*inputs: Node) -> Batch | None:
    """The one batch that the inputs are in, if any."""
    first = None
    for node in inputs:
        if node.type.batch is None:
            continue
        if first is None:
            first = node
        elif node.type.batch != first.type.batch:
            a, b = (f"{label(x)} is in {describe_batch(x.batch or True)}" for x in (first, node))
            raise BatchError(f"{a}, but {b}. Reduce one first, with BatchSum or BatchMean say")
    return None if first is None else first.type.batch
