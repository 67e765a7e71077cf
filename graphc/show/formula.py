"""A node as a formula that a person can read."""

from __future__ import annotations

import numpy as np

from graphc.errors import GraphError
from graphc.ir import Node, topological
from graphc.ops.products import MatmulOp
from graphc.runtime.text import Text
from graphc.show.algebra import Reader
from graphc.show.code import call
from graphc.show.entries import Entries, entries
from graphc.show.labels import type_text
from graphc.show.lines import Line, Lines
from graphc.show.names import distinct_names, printable
from graphc.show.notation import Notation, has_word
from graphc.show.python import PythonPrinter
from graphc.show.regrouping import regrouped
from graphc.transforms.derivatives.grad import Unconnected


def formula(node: Node) -> str:
    """The simplified expression, as Python over the names of the leaves.

    It describes one example, in NumPy's words and `sigmoid`, `softplus`, `softmax`, `log_softmax`,
    `logsumexp`, `relu`, `batch_sum` and `batch_mean`. Long shared parts become earlier lines. The
    algebra is that of real numbers: `x / x` is 1, although a run at 0 gives NaN.
    """
    return Formula.of(node).python()


class Formula:
    """The lines of a node's formula, and the names of their symbols."""

    def __init__(self, root: Node, reader: Reader, parts: Entries | None = None) -> None:
        """With `parts`, it is an array of the formulas of those."""
        graph = topological([root])
        terms = reader.read([root] if parts is None else list(parts.flat))
        seen = [x for x in graph if x.inputs and x in reader.terms]
        from_left = {reader.terms[x.inputs[1]] for x in seen if _multiplies_from_left(x)}
        notation = Notation(graph, from_left)
        codes = notation.write(terms)
        if parts is not None:
            nested = np.fromiter(codes, object).reshape(root.shape).tolist()
            codes = [call("array", nested).with_ndim(root.ndim)]

        written = (x for x in seen if reader.terms[x] in notation.codes)
        wishes = {notation.codes[reader.terms[x]]: x.name for x in written if x.name}
        lines = Lines(repeat=1, always=notation.named, wishes=wishes)
        last = Line(None, lines.add(codes)[0])
        self.lines = [line._replace(value=regrouped(line.value)) for line in (*lines.lines, last)]
        self._used = set(topological(line.value for line in self.lines))
        leaves = sorted(notation.symbols.items(), key=lambda item: item[0].serial)
        self._leaves = {code: leaf for leaf, code in leaves if code in self._used}
        self.names = distinct_names(list(self._leaves), self.lines)

    @classmethod
    def of(cls, node: Node) -> Formula:
        """The formula of the whole, or that of the entries if it is no longer."""
        if not isinstance(node, Node):
            hint = ". Take them one at a time" if hasattr(node, "__len__") else ""
            raise GraphError(f"A formula is of one node, not of {node!r:.60}{hint}")
        root = node.expression if isinstance(node, Unconnected) else node
        reader = Reader(has_word)
        whole, parts = cls(root, reader), entries(root)
        if parts is None:
            return whole
        return min(cls(root, reader, parts), whole, key=lambda formula: len(formula._used))

    def python(self) -> str:
        """The lines as Python, after a comment for each leaf that does not go by its own name."""
        notes = []
        for code, leaf in self._leaves.items():
            if self.names[code] != leaf.name:
                name = "" if leaf.name is None else f" {leaf.name!r}"
                place = f", from {leaf.source.place}" if leaf.source else ""
                notes.append(f"# {self.names[code]}: {leaf.op.name}{name} {type_text(leaf)}{place}")
        lines = map(PythonPrinter(self.names).line, self.lines)
        return Text("\n".join([*map(printable, notes), *lines]))


def _multiplies_from_left(node: Node) -> bool:
    """Whether the user wrote `vector @ ...`."""
    is_users = isinstance(node.op, MatmulOp) and node.provenance.origin is None
    return is_users and node.inputs[0].ndim == 1
