"""Builds terms, and rewrites each as it is built."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence

from graphc.ir import Batch, Constant, DType, Node, Op, Shape, Type
from graphc.ir.dtypes import FLOAT64
from graphc.ops.primitives import Elementwise
from graphc.show.algebra.terms import (
    ONE,
    Eye,
    Factor,
    Index,
    Indices,
    Monomial,
    Number,
    Product,
    Total,
    fresh,
    tidy,
)
from graphc.transforms.lower.identity import exact
from graphc.transforms.rewriting import Rewrites

WIDEST = 16
"""Sums and products are not merged beyond this many operands, so that each rewrite is quick."""

_MOST_SEARCHED = 4000
"""Nobody reads a formula of more terms closely, so it is not worth a search."""

_DEEPEST = 48
_HEAVIEST_FUNCTION = 3


class Algebra:
    """Equal terms are one node. Rewrites get a node and the algebra, and build with it in turn.

    It starts with the `thorough` rewrites, and goes on with the `quick` ones in a large graph.
    """

    def __init__(self, thorough: Rewrites, quick: Rewrites) -> None:
        self.shared: set[Node] = set()
        """Terms that the graph uses more than once, and that are better left whole."""
        self._thorough = thorough
        self._quick = quick
        self._made: dict[Hashable, Node] = {}
        self._weights: dict[Node, int] = {}
        self._depth = 0

    def make(self, op: Op, inputs: Sequence[Node], kind: Type) -> Node:
        """The node in normal form. Its type is given, since a term may have lost its batch."""
        ids = sorted(map(id, inputs)) if isinstance(op, Total) else map(id, inputs)
        key = (op if isinstance(op, Product) else exact(op), kind.shape, *ids)
        if key not in self._made:
            # It stands for itself meanwhile, which stops rewrites that lead back to it.
            node = self._made[key] = Node(op, tuple(inputs), kind, None)
            self._weights[node] = self._own_weight(node)
            self._made[key] = self._rewritten(node)
        return self._made[key]

    def _rewritten(self, node: Node) -> Node:
        if self._depth == _DEEPEST:
            return node
        rewrites = self._thorough if len(self._made) < _MOST_SEARCHED else self._quick
        self._depth += 1
        try:
            result = rewrites.first(node, self)
        except ArithmeticError:  # A number would overflow, or be divided by 0.
            result = None
        self._depth -= 1
        return node if result is None else result

    def real(self, op: Op, inputs: Sequence[Node], shape: Shape) -> Node:
        """A node of real numbers that is batched if an input is."""
        return self.make(op, inputs, Type(shape, FLOAT64, batch_among(inputs)))

    def product(self, term: Monomial) -> Node:
        """The node of a monomial. Its factors and labels get a standard order."""
        labels: dict[Index | None, int] = {i: label for label, i in enumerate(term.output)}
        summed = [index for index in term.summed if index.size != 1]
        factors = sorted(
            term.factors,
            key=lambda f: (f.base.serial, [labels.get(i, len(labels)) for i in f.indices if i]),
        )
        for index in (*(i for factor in factors for i in factor.indices if i in summed), *summed):
            labels.setdefault(index, len(labels))
        op = Product(
            term.coefficient,
            tuple(tuple(labels.get(index) for index in f.indices) for f in factors),
            tuple(factor.power for factor in factors),
            tuple(index.size for index in labels if index)[len(term.output) :],
        )
        bases = [factor.base for factor in factors]
        # Integers and bools are cast before any arithmetic, so here they are only rearranged.
        dtype = next((x.dtype for x in bases if x.dtype.kind != "f"), FLOAT64)
        shape = tuple(index.size for index in term.output)
        return self.make(op, bases, Type(shape, dtype, batch_among(bases)))

    def total(self, terms: Iterable[Monomial], output: Indices) -> Node:
        """The sum of monomials, with the `output` indices as its axes."""
        nodes = [self.product(term._replace(output=output)) for term in terms]
        return self.real(Total(), nodes, tuple(index.size for index in output))

    def number(self, value: Number | int, shape: Shape = ()) -> Node:
        """One number throughout `shape`."""
        return self.product(Monomial(tidy(value), [], fresh(shape)))

    def eye(self, row: Index, column: Index) -> Factor:
        """1 where the indices agree, and 0 elsewhere."""
        return Factor(self.real(Eye(row.size), [], (row.size, row.size)), (row, column))

    def constant(self, node: Constant) -> Node:
        """The first of the unnamed Constants that equal this one."""
        return self._made.setdefault((node.type, node.value.tobytes()), node)

    def truth(self, value: bool, shape: Shape) -> Node:
        """True or False throughout `shape`."""
        return self.spread(self.constant(Constant(value)), shape)

    def function(self, name: str, *operands: Node, dtype: DType = FLOAT64) -> Node:
        """An elementwise function of operands of one shape."""
        op = Elementwise(name, (dtype,) if name == "cast" else ())
        return self.make(op, operands, Type(operands[0].shape, dtype, batch_among(operands)))

    def as_real(self, x: Node) -> Node:
        """`x`, fit for arithmetic."""
        return x if x.dtype.kind == "f" else self.function("cast", x)

    def multiply(self, *operands: Node) -> Node:
        """The product of operands of one shape."""
        output = fresh(operands[0].shape)
        return self.product(Monomial(ONE, [Factor(x, output) for x in operands], output))

    def spread(self, x: Node, shape: Shape) -> Node:
        """`x`, broadcast to `shape`."""
        output = fresh(shape)
        return x if x.shape == shape else self.product(Monomial(ONE, [along(x, output)], output))

    def weight(self, node: Node) -> int:
        """Roughly how many operations it takes to write the node out."""
        return self._weights.get(node, 0)

    def _own_weight(self, node: Node) -> int:
        op, inner = node.op, sum(map(self.weight, node.inputs))
        if isinstance(op, Total):
            return inner + len(node.inputs) - 1
        if not isinstance(op, Product):
            # No rewrite looks into a function, and a long one that repeats gets a name.
            return min(inner + bool(node.inputs), _HEAVIEST_FUNCTION)
        operands = len(node.inputs) + (abs(op.coefficient) != 1)
        powers = sum(abs(power) != 1 for power in op.powers)
        return inner + powers + max(operands - 1, bool(op.summed))


def along(x: Node, output: Indices, power: Number = ONE) -> Factor:
    """`x` as a factor that broadcasts against the `output` indices."""
    last = output[len(output) - x.ndim :]
    return Factor(x, tuple(i if i.size == size else None for i, size in zip(last, x.shape)), power)


def batch_among(nodes: Iterable[Node]) -> Batch | None:
    """The batch of the first node that has one."""
    return next((node.batch for node in nodes if node.batched), None)
