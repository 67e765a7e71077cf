"""Pattern matching that can be told to leave some nodes unopened."""

from __future__ import annotations

from collections.abc import Container
from typing import TypeVar

from graphc.ir import Constant, Node, Op, Placeholder
from graphc.ops.elementwise import number
from graphc.transforms.forms import function

_O = TypeVar("_O", bound=Op)

Z = Placeholder(name="z")
"""A pattern is an expression of this node and of numbers, such as `1 + Exp(Z)`."""


class Sight:
    """Looks inside nodes, except the `opaque` ones below `root`, which must stay in the graph."""

    def __init__(self, opaque: Container[Node] = frozenset(), root: Node | None = None) -> None:
        self.opaque, self.root = opaque, root

    def op(self, node: Node, kinds: type[_O] | tuple[type[_O], ...]) -> _O | None:
        """The node's op, if it is one of `kinds`."""
        visible = node is self.root or node not in self.opaque
        return node.op if isinstance(node.op, kinds) and visible else None

    def operands(self, node: Node, name: str) -> tuple[Node, ...]:
        """The inputs of an elementwise function; none for any other node."""
        return node.inputs if function(node) == name and self.op(node, Op) else ()

    def number(self, node: Node) -> float | None:
        """The value of a scalar Constant."""
        return None if node in self.opaque else number(node)

    def match(self, node: Node, *patterns: Node) -> Node | None:
        """What stands for `Z`, as a real number, if the node has the form of a pattern."""
        for pattern in patterns:
            found = self._arguments(node, pattern)
            if found is not None and len(found) == 1:
                (z,) = found
                return z if z.dtype.kind == "f" else z * 1.0
        return None

    def _arguments(self, node: Node, pattern: Node) -> set[Node] | None:
        """The nodes that are where the pattern has `Z`. A sum may be in either order."""
        if pattern is Z:
            return {node}
        if isinstance(pattern, Constant):
            return set() if self.number(node) == number(pattern) else None
        name = function(pattern) or ""
        if inputs := self.operands(node, name):
            for order in (inputs, inputs[::-1]) if name == "add" else (inputs,):
                parts = [self._arguments(x, part) for x, part in zip(order, pattern.inputs)]
                if None not in parts:
                    return {z for part in parts for z in part or ()}
        return None
