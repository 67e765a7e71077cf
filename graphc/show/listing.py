"""A graph as a table, with one line for each node."""

from __future__ import annotations

from typing import Any

from graphc.ir import Node, topological
from graphc.runtime.editing import nodes_in
from graphc.runtime.text import Text
from graphc.show.labels import parameters, type_text, value_text
from graphc.show.names import printable

_WIDEST_COLUMN = 56


def listing(fetches: Any) -> str:
    """One line for each node, after those of its inputs, with its type and the line that built it.

    A part of a gradient also tells the forward node that it comes from.
    """
    nodes = topological(nodes_in(fetches))
    numbers = {node: f"%{number}" for number, node in enumerate(nodes)}
    rows = [(_definition(n, numbers), type_text(n), _history(n, numbers)) for n in nodes]
    first, second = (
        min(_WIDEST_COLUMN, max((len(row[column]) for row in rows), default=0)) for column in (0, 1)
    )
    return Text("\n".join(f"{a:{first}}  {b:{second}}  {c}".rstrip() for a, b, c in rows))


def _definition(node: Node, numbers: dict[Node, str]) -> str:
    arguments = [numbers[x] for x in node.inputs] + parameters(node.op)
    if value := value_text(node):
        arguments.append(value)
    text = f"{numbers[node]} = {printable(node.op.name)}"
    if arguments:
        text += f"({', '.join(arguments)})"
    return text if node.name is None else f"{text} {node.name!r}"


def _history(node: Node, numbers: dict[Node, str]) -> str:
    origin = node.provenance.origin
    if origin is None:
        return printable(str(node.source or ""))
    place = f" at {origin.source.place}" if origin.source else ""
    number = f" {numbers[origin]}" if origin in numbers else ""
    return printable(f"gradient of {origin.op.name}{number}{place}")
