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


def with_references(
    roots: Iterable[Node], references: Callable[[Node], Iterable[Node]]
) -> list[Node]:
    """The roots' graph, and those of the nodes that its nodes refer to. Inputs come first."""
    found: dict[Node, None] = {}
    pending = list(roots)
    while pending:
        new = topological(pending, found)
        found.update(dict.fromkeys(new))
        pending = [other for node in new for other in references(node)]
    return list(found)


def dependents(order: Iterable[Node], sources: Iterable[Node]) -> set[Node]:
    """The sources, and the nodes of a topological `order` that depend on one of them."""
    found = set(sources)
    for node in order:
        if not found.isdisjoint(node.inputs):
            found.add(node)
    return found


def converge(
    roots: Sequence[Node], step: Callable[[Node], Node], done: dict[Node, Node]
) -> list[Node]:
    """Maps a graph from the leaves up, and then what `step` builds, until all of it is `done`.

    `step` gets a node whose inputs are done, and gives one of the same value. It declares a node
    final by entering it in `done` as itself.
    """
    # A node waits on the stack, with what replaces it, until that is done in its turn.
    stack: list[tuple[Node, Node | None]] = [(x, None) for x in reversed(topological(roots, done))]
    while stack:
        node, replacement = stack.pop()
        if replacement is not None:
            done[node] = done[replacement]
        elif node not in done:
            replacement = step(node)
            if replacement in done:
                done[node] = done[replacement]
            else:
                stack.append((node, replacement))
                stack.extend((new, None) for new in reversed(topological([replacement], done)))
    return [done[root] for root in roots]
