"""Pattern matching that can be told to leave some nodes unopened."""

from __future__ import annotations

from collections.abc import Container
from typing import TypeVar

from graphc.ir import Node, Op
from graphc.ops.elementwise import Elementwise, number

_O = TypeVar("_O", bound=Op)


class Sight:
    """Looks inside nodes, except the `opaque` ones below `root`, which must stay in the graph."""

    def __init__(self, opaque: Container[Node] = frozenset(), root: Node | None = None) -> None:
        self.opaque, self.root = opaque, root

    def op(self, node: Node, kinds: type[_O] | tuple[type[_O], ...]) -> _O | None:
        """The node's op, if it is one of `kinds`."""
        visible = node is self.root or node not in self.opaque
        return node.op if isinstance(node.op, kinds) and visible else None

    def operands(self, node: Node, function: str) -> tuple[Node, ...]:
        """The inputs of an elementwise `function`; none for any other node."""
        op = self.op(node, Elementwise)
        return node.inputs if op is not None and op.function == function else ()

    def operand(self, node: Node, function: str) -> Node | None:
        """`z`, as a real number, if the node is `function(z)`."""
        for z in self.operands(node, function):
            return z if z.dtype.kind == "f" else z * 1.0
        return None

    def number(self, node: Node) -> float | None:
        """The value of a scalar Constant."""
        return None if node in self.opaque else number(node)

    def negated(self, node: Node) -> Node:
        """`-node`, without a double negative."""
        inner = self.operand(node, "negative") if node.dtype.kind == "f" else None
        return -node if inner is None else inner

    def one_minus(self, node: Node) -> Node | None:
        """`p`, if the node is `1 - p` or `-p + 1`."""
        if (pair := self.operands(node, "subtract")) and self.number(pair[0]) == 1:
            return pair[1]
        other = self.one_plus(node)
        return None if other is None else self.operand(other, "negative")

    def one_plus(self, node: Node) -> Node | None:
        """`p`, if the node is `1 + p` or `p + 1`."""
        pair = self.operands(node, "add")
        return next((b for a, b in zip(pair, pair[::-1]) if self.number(a) == 1), None)
