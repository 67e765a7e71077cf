"""`Grad`: the gradient as a node of the graph."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, overload

from graphc.errors import GraphError
from graphc.ir import (
    DType,
    Leaf,
    Node,
    NodeLike,
    Op,
    Provenance,
    Shape,
    Type,
    label,
    with_references,
)
from graphc.ir.node import serials
from graphc.ir.record import record
from graphc.source import caller
from graphc.transforms.derivatives.arguments import (
    as_direction,
    as_outputs,
    as_targets,
    is_node_list,
    one_each,
    shared_batch,
)
from graphc.transforms.derivatives.backward import backpropagate
from graphc.transforms.derivatives.cotangents import gradient_dtype, uniform_gradient

Policy: TypeAlias = Literal["none", "zeros", "raise"]


class Grad:
    """The gradient with respect to `x` of the sum of all of `y`'s elements, over the batch too.

    `x` is any node, and gives a node of its shape; a list or tuple of nodes gives a sequence.
    `y` may be a list too, whose contributions add. `grad_y` weights the sum.

    A batched `x` gets one gradient per example. An unbatched one gets their sum, or one per example
    with `per_example=True`. If `y` does not use `x`, the gradient runs as None, unless
    `unconnected` is "zeros" or "raise".
    """

    __slots__ = ()

    @overload
    def __new__(
        cls,
        y: NodeLike | Sequence[Node],
        x: Node,
        grad_y: Any = None,
        per_example: bool = False,
        unconnected: Policy = "none",
        *,
        name: str | None = None,
    ) -> GradNode: ...

    @overload
    def __new__(
        cls,
        y: NodeLike | Sequence[Node],
        x: Collection[Node],
        grad_y: Any = None,
        per_example: bool = False,
        unconnected: Policy = "none",
        *,
        name: str | None = None,
    ) -> GradList: ...

    def __new__(
        cls,
        y: NodeLike | Sequence[Node],
        x: Node | Collection[Node],
        grad_y: Any = None,
        per_example: bool = False,
        unconnected: Policy = "none",
        *,
        name: str | None = None,
    ) -> Grad:
        if unconnected not in ("none", "zeros", "raise"):
            raise GraphError(f'unconnected must be "none", "zeros" or "raise", not {unconnected!r}')
        ys, xs = as_outputs(y), as_targets(x, "Grad")
        weights = one_each(grad_y, ys, "grad_y") if is_node_list(y) else [grad_y]
        seeds = [as_direction(weight, output, "grad_y") for weight, output in zip(weights, ys)]
        batch = shared_batch(ys) if per_example else None
        gradients = backpropagate(ys, seeds, xs, batch)

        missing = [target for target, gradient in zip(xs, gradients) if gradient is None]
        unused: set[Node] = set()
        if missing and unconnected != "zeros":
            require_in_graph(missing, ys, "Grad")
            unused = set(missing).difference(_reached(ys))

        results: list[GradNode] = []
        for index, (target, gradient) in enumerate(zip(xs, gradients)):
            of = (*ys, *seeds, target)
            own = name if name is None or isinstance(x, Node) else f"{name}[{index}]"
            if target in unused:
                if unconnected == "raise":
                    raise GraphError(_no_gradient(target), target.source)
                results.append(Unconnected(of, own))
                continue
            if gradient is None:
                gradient = uniform_gradient(0, target, ys[0] if per_example else target)
            results.append(GradNode(gradient, of, name=own))
        return results[0] if isinstance(x, Node) else GradList(results)


@record
class GradOp(Op):
    """Marks the root of a derivative's subgraph, whose value it has."""

    title: str = "Grad"

    @property
    def name(self) -> str:
        return self.title

    def infer(self, x: Node) -> Type:
        return x.type

    def decompose(self, x: Node) -> Node:
        return x


class GradNode(Grad, Node):
    """One gradient: an ordinary node."""

    __slots__ = ("of",)
    of: tuple[Node, ...]
    """What was differentiated, its weights, and `x`. The gradient itself may use none of them."""

    connected = True
    """False if `y` does not use `x`, so that the gradient runs as None."""

    def __new__(
        cls, expression: Node, of: Sequence[Node], title: str = "Grad", name: str | None = None
    ) -> GradNode:
        self = object.__new__(cls)
        Node.__init__(self, GradOp(title), (expression,), expression.type, name)
        object.__setattr__(self, "of", tuple(of))
        return self

    if not TYPE_CHECKING:
        # Python calls this with the arguments of `Grad`, once `__new__` has done the work.
        __init__ = object.__init__

    @property
    def expression(self) -> Node:
        """The root of the subgraph that computes the gradient."""
        return self.inputs[0]


class Unconnected(GradNode):
    """The gradient for an `x`, the last of `of`, that `y` does not use. It runs as None.

    It has no type, and every operation asks for its inputs' types: so none accepts it.
    """

    __slots__ = ()
    connected = False

    def __new__(cls, of: Sequence[Node], name: str | None = None) -> Unconnected:
        self = object.__new__(cls)
        fields = {"op": Leaf("Grad"), "inputs": (), "of": tuple(of), "name": name, "memo": None}
        fields |= {"provenance": Provenance(caller()), "serial": next(serials)}
        for field, value in fields.items():
            object.__setattr__(self, field, value)
        return self

    @property
    def type(self) -> Type:  # type: ignore[override]
        raise GraphError(_no_gradient(self.of[-1]))

    @property
    def expression(self) -> Node:
        raise GraphError(_no_gradient(self.of[-1]))

    @property
    def shape(self) -> Shape:
        return self.of[-1].shape

    @property
    def ndim(self) -> int:
        return self.of[-1].ndim

    @property
    def size(self) -> int:
        return self.of[-1].size

    @property
    def dtype(self) -> DType:
        return gradient_dtype(self.of[-1].dtype)

    def __repr__(self) -> str:
        return f"<Grad of {label(self.of[-1])}, unconnected>"


class GradList(Grad, Sequence[GradNode]):
    """The gradients for a list of nodes. Running it gives a list."""

    __slots__ = ("__weakref__", "_items")
    _items: list[GradNode]

    def __new__(cls, items: Iterable[GradNode] = ()) -> GradList:
        self = object.__new__(cls)
        self._items = list(items)
        return self

    @overload
    def __getitem__(self, index: int) -> GradNode: ...
    @overload
    def __getitem__(self, index: slice) -> list[GradNode]: ...
    def __getitem__(self, index: int | slice) -> GradNode | list[GradNode]:
        return self._items[index]

    def __iter__(self) -> Iterator[GradNode]:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)

    def __repr__(self) -> str:
        return f"Grad({self._items!r})"


def with_origins(roots: Iterable[Node]) -> list[Node]:
    """The roots' graph, and the graphs that its gradients were taken of. Inputs come first."""
    return with_references(roots, origins)


def origins(node: Node) -> Sequence[Node]:
    """What a gradient was taken of and by; nothing, for any other node."""
    return node.of if isinstance(node, GradNode) else ()


def require_in_graph(xs: Sequence[Node], ys: Sequence[Node], title: str) -> None:
    """Refuses an intermediate `x` that the `ys` are not built from, which is always a slip."""
    intermediates = [x for x in xs if x.inputs]
    graph = set(with_origins(ys)) if intermediates else set()
    for x in intermediates:
        if x not in graph:
            raise GraphError(
                f"{title} got an x, {label(x)}, that is not in the graph of y. An expression that "
                "is written twice, such as p[0], makes two nodes: build it once, and use that node "
                "in both places",
                x.source,
            )


def _reached(roots: Iterable[Node]) -> set[Node]:
    """The nodes whose gradient exists, though it may be zero.

    What a gradient was taken of counts: `Grad(2 * x, x)` has no `x` in it, yet its derivative is
    zero rather than None.
    """
    found = set(roots)
    stack = list(found)
    while stack:
        node = stack.pop()
        children = [node.inputs[position] for position in node.op.differentiable(node)]
        for child in (*children, *origins(node)):
            if child not in found:
                found.add(child)
                stack.append(child)
    return found


def _no_gradient(x: Node) -> str:
    return (
        f"There is no gradient for {label(x)}: y does not use it, or only as an index, as a label "
        'or through StopGradient. Pass unconnected="zeros" to Grad if that is meant'
    )
