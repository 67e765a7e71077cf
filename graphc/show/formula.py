"""A node as a formula that a person can read."""

from __future__ import annotations

from collections.abc import Iterator

from graphc.errors import GraphError
from graphc.ir import Node, topological
from graphc.ops.products import MatmulOp
from graphc.runtime.text import Text
from graphc.show.algebra import read
from graphc.show.code import Code
from graphc.show.labels import type_text
from graphc.show.lines import Line, Lines
from graphc.show.names import distinct_names, printable
from graphc.show.notation import Notation, has_word
from graphc.show.python import PythonPrinter
from graphc.show.regrouping import regrouped
from graphc.transforms.grad import Unconnected


def formula(node: Node) -> str:
    """The simplified expression, as Python over the names of the leaves.

    It describes one example, in NumPy's words and `sigmoid`, `softplus`, `softmax`, `log_softmax`,
    `logsumexp`, `relu`, `batch_sum` and `batch_mean`. Long shared parts become earlier lines. The
    algebra is that of real numbers: `x / x` is 1, although a run at 0 gives NaN.
    """
    written = Formula(node)
    printer = PythonPrinter(written.names)
    return Text("\n".join([*written.notes(), *map(printer.line, written.lines)]))


class Formula:
    """The lines of a node's formula, and the names of their symbols."""

    def __init__(self, node: Node) -> None:
        if not isinstance(node, Node):
            hint = ". Take them one at a time" if hasattr(node, "__len__") else ""
            raise GraphError(f"A formula is of one node, not of {node!r:.60}{hint}")
        root = node.expression if isinstance(node, Unconnected) else node
        graph = topological([root])
        reader = read(root, has_word)
        from_left = {reader.terms[x.inputs[1]] for x in graph if _multiplies_from_left(x)}
        notation = Notation(graph, from_left, reader.algebra.weight)
        (code,) = notation.write([reader.typed(root)])

        named = (x for x in graph if x.inputs and reader.terms[x] in notation.codes)
        wishes = {notation.codes[reader.terms[x]]: x.name for x in named if x.name}
        lines = Lines(repeat=1, always=notation.named, wishes=wishes)
        (last,) = lines.add([code])
        self.lines = [
            line._replace(value=regrouped(line.value)) for line in (*lines.lines, Line(None, last))
        ]
        used = set(topological(line.value for line in self.lines))
        leaves = sorted(notation.symbols.items(), key=lambda item: item[1].serial)
        self.leaves: dict[Code, Node] = {code: leaf for code, leaf in leaves if code in used}
        self.names = distinct_names(list(self.leaves), self.lines)

    def notes(self) -> Iterator[str]:
        """A comment for each leaf that does not go by a name that is its own alone."""
        for code, leaf in self.leaves.items():
            if self.names[code] != leaf.name:
                name = "" if leaf.name is None else f" {leaf.name!r}"
                place = f", from {leaf.source.place}" if leaf.source else ""
                yield printable(
                    f"# {self.names[code]}: {leaf.op.name}{name} {type_text(leaf)}{place}"
                )


def _multiplies_from_left(node: Node) -> bool:
    """Whether the user wrote `vector @ ...`."""
    is_users = isinstance(node.op, MatmulOp) and node.provenance.origin is None
    return is_users and node.inputs[0].ndim == 1
