"""Walks over graphs. All are iterative and linear, since graphs get very deep."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from typing import Any, Protocol, TypeVar, overload

from graphc.ir.node import Node, building


class Vertex(Protocol):
    """A node, or anything else that has inputs of its own kind."""

    @property
    def inputs(self) -> Sequence[Any]: ...


V = TypeVar("V", bound=Vertex)


@overload
def topological(roots: Iterable[Node], known: Container[Node] = ...) -> list[Node]: ...
@overload
def topological(roots: Iterable[V], known: Container[V] = ...) -> list[V]: ...
def topological(roots: Iterable[Any], known: Container[Any] = frozenset()) -> list[Any]:
    """The nodes that the roots need, each after its inputs, without entering those in `known`."""
    order: list[Node] = []
    seen: set[Node] = set()
    for root in roots:
        if root in seen or root in known:
            continue
        seen.add(root)
        stack = [(root, iter(root.inputs))]
        while stack:
            node, rest = stack[-1]
            for child in rest:
                if child not in seen and child not in known:
                    seen.add(child)
                    stack.append((child, iter(child.inputs)))
                    break
            else:
                order.append(node)
                stack.pop()
    return order


def consumers(order: Iterable[Node]) -> dict[Node, list[Node]]:
    """For each node, those that read it, once for each use."""
    users: dict[Node, list[Node]] = {}
    for node in order:
        users.setdefault(node, [])
        for child in node.inputs:
            users.setdefault(child, []).append(node)
    return users


def with_inputs(node: Node, inputs: Sequence[Node]) -> Node:
    """The node's op on other inputs; the node itself if they are its own."""
    if all(new is old for new, old in zip(inputs, node.inputs)):
        return node
    with building(node.provenance):
        return node.op(*inputs, name=node.name)


def rebuild(
    roots: Sequence[Node],
    rule: Callable[[Node, list[Node]], Node] = with_inputs,
    replacements: Mapping[Node, Node] | None = None,
) -> list[Node]:
    """Maps a graph from the leaves up. `rule` gets each old node and its new inputs."""
    new = dict(replacements or {})
    for node in topological(roots, new):
        new[node] = rule(node, [new[child] for child in node.inputs])
    return [new[root] for root in roots]
