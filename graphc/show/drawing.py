"""Pictures of graphs, by way of Graphviz."""

from __future__ import annotations

import html
import importlib.util
import os
from collections.abc import Hashable, Sequence
from pathlib import Path
from typing import Any

from graphc.errors import GraphError
from graphc.ir import Constant, Node, Placeholder, Variable, topological
from graphc.runtime.editing import nodes_in
from graphc.runtime.text import Text
from graphc.show.labels import is_gradient, type_text, value_text
from graphc.show.names import printable
from graphc.source import Source
from graphc.transforms.derivatives.grad import GradNode
from graphc.transforms.forms import function

_MOST_BOXES = 80
_MOST_ARROWS = 4 * _MOST_BOXES
_LONGEST_TEXT = 44
_UNORDERED = ("add", "multiply", "maximum", "minimum", "equal", "not_equal")

_HEADER = """digraph {
  graph [fontname="Helvetica", fontsize=12, nodesep=0.25, ranksep=0.35, newrank=true];
  node [fontname="Helvetica", fontsize=11, shape=box, style="filled,rounded", margin="0.1,0.05",
        height=0.3, color="#777777", fillcolor="#f4f4f4"];
  edge [fontname="Helvetica", fontsize=8, color="#555555", fontcolor="#555555", arrowsize=0.6,
        labeldistance=1.5, labelangle=22];"""
_GRADIENT_CLUSTER = """  subgraph cluster_gradient {
    graph [label="gradient", labeljust=l, style="filled,rounded", color="#fff4e8",
           fontcolor="#b35900"];
    node [color="#d9822b", fillcolor="#ffdfba"];"""


class Drawing(Text):
    """The DOT source of a picture. A notebook shows the picture."""

    __slots__ = ()

    def _repr_svg_(self) -> str | None:
        return _render(self, "svg").decode() if importlib.util.find_spec("pygraphviz") else None


def draw(fetches: Any, path: str | os.PathLike[str] | None = None) -> Drawing:
    """Draws the graph, and gives its DOT source, which a notebook shows as a picture.

    `path` ends in `.svg`, `.png` or `.dot`; pictures need pygraphviz. Gradient nodes stand apart,
    in orange. A large graph is folded: first to a box for each source line, then in its middle.
    """
    roots = nodes_in(fetches)
    drawing = Drawing(_dot(roots))
    if path is not None:
        kind = Path(path).suffix.lower().removeprefix(".")
        if kind not in ("svg", "png", "dot", "gv"):
            raise GraphError(f"draw writes .svg, .png or .dot files, not {os.fspath(path)!r}")
        content = _render(drawing, kind) if kind in ("svg", "png") else drawing.encode()
        Path(path).write_bytes(content)
    return drawing


def _render(dot: str, kind: str) -> bytes:
    try:
        import pygraphviz
    except ImportError:
        raise GraphError(
            f"Drawing {kind.upper()} needs Graphviz: pip install pygraphviz. "
            "A path that ends in .dot works without it"
        ) from None
    graph = pygraphviz.AGraph(string=str(dot))
    graph.node_attr["label"] = r"\N"
    return bytes(graph.draw(format=kind, prog="dot", args="-Gdpi=110" if kind == "png" else ""))


def _dot(roots: Sequence[Node]) -> str:
    fetched = set(roots)
    nodes = [node for node in topological(roots) if node in fetched or not _is_number(node)]
    boxes = _fold(nodes, fetched)
    lines = [_HEADER]
    for gradient in (False, True):
        own = [
            f"    n{number} [{_attributes(box, fetched)}];"
            for number, box in enumerate(boxes)
            if all(map(is_gradient, box)) == gradient
        ]
        lines += [_GRADIENT_CLUSTER, *own, "  }"] if gradient and own else own
    return "\n".join([*lines, *_arrows(boxes), "}\n"])


def _is_number(node: Node) -> bool:
    """Whether the node is written inside the boxes that use it."""
    return isinstance(node, Constant) and node.name is None and not node.shape


def _fold(nodes: Sequence[Node], fetched: set[Node]) -> list[list[Node]]:
    """The nodes of each box."""
    if len(nodes) <= _MOST_BOXES:
        return [[node] for node in nodes]
    by_line: dict[Hashable, list[Node]] = {}
    for node in nodes:
        alone = node in fetched or isinstance(node, Placeholder | Variable)
        line = (_forward_line(node), is_gradient(node))
        by_line.setdefault(id(node) if alone else line, []).append(node)
    boxes = list(by_line.values())
    if len(boxes) <= _MOST_BOXES:
        return boxes
    kept = _MOST_BOXES // 4
    middle = [node for box in boxes[kept:-kept] for node in box]
    halves = ([node for node in middle if is_gradient(node) == side] for side in (False, True))
    return [*boxes[:kept], *filter(None, halves), *boxes[-kept:]]


def _forward_line(node: Node) -> Source | None:
    origin = node.provenance.origin
    return node.source if origin is None else origin.source


def _attributes(box: Sequence[Node], fetched: set[Node]) -> str:
    node = box[0]
    if len(box) > 1:
        return f"label={_label(*_summary(box))}, shape=box3d, style=filled"
    style = ", penwidth=2.2" if node in fetched else ""
    if isinstance(node, Placeholder):
        style += ', color="#3b78b5", fillcolor="#d6e8fa"'
    elif isinstance(node, Variable):
        style += ', color="#3f8f4f", fillcolor="#d9f0d9"'
    title = value_text(node) or node.op.name
    if isinstance(node, GradNode) and title == "Grad" and node.of[-1].name:
        title += f" by {node.of[-1].name}"
    elif any(map(_is_number, node.inputs)):
        operands = (value_text(x) if _is_number(x) else "\N{MIDDLE DOT}" for x in node.inputs[:6])
        title += f"({', '.join(map(str, operands))})"
    if node.name is not None:
        title = f"{node.name} = {title}" if node.inputs else f"{node.name}: {title}"
    return f"label={_label(title, type_text(node))}{style}"


def _summary(box: Sequence[Node]) -> tuple[str, str]:
    """The title and the small print of a box of several nodes."""
    source, *others = {_forward_line(node) for node in box}
    if others or source is None:
        return f"{len(box):,} more nodes", "folded"
    return source.text or source.place, f"{len(box):,} nodes, {source.place}"


def _label(title: str, detail: str) -> str:
    # Graphviz expands escapes such as \N even in its HTML labels.
    title, detail = (
        html.escape(printable(text, _LONGEST_TEXT)).replace("\\", "\\\\")
        for text in (title, detail)
    )
    return f'<{title}<br/><font point-size="8.5" color="#555555">{detail}</font>>'


def _arrows(boxes: Sequence[Sequence[Node]]) -> list[str]:
    numbers = {node: number for number, box in enumerate(boxes) for node in box}
    arrows: dict[tuple[int, int], str] = {}
    for node, head in numbers.items():
        drawn = {child for child in node.inputs if child in numbers}
        ordered = len(drawn) > 1 and len(boxes[head]) == 1 and function(node) not in _UNORDERED
        for position, child in enumerate(node.inputs, 1):
            tail = numbers.get(child, head)
            if tail != head:
                saved = is_gradient(node) and not is_gradient(child)
                style = 'style=dashed, color="#aaaaaa"' if saved else "style=solid"
                arrows[tail, head] = style + f", headlabel={position}" * ordered
    lines = [f"  n{tail} -> n{head} [{style}];" for (tail, head), style in arrows.items()]
    if len(lines) > _MOST_ARROWS:
        # Graphviz takes minutes over a dense graph, and nobody could read it.
        note = f'  label="{len(lines) - _MOST_ARROWS:,} more arrows are not drawn";'
        return [*lines[:_MOST_ARROWS], note]
    return lines
