"""The terms of a formula as Code, in NumPy's words and a few more."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

import numpy as np

from graphc.ir import Batch, Constant, Leaf, Node, Shape, topological
from graphc.ops.activations import LogSoftmaxOp, ReLUOp, SoftmaxOp
from graphc.ops.arithmetic import ClipOp
from graphc.ops.axes import with_rank
from graphc.ops.cumulative import CumSumOp
from graphc.ops.gather import OneHotOp, TakeOp
from graphc.ops.indexing import IndexOp
from graphc.ops.linalg import InverseOp
from graphc.ops.matrices import TriangleOp
from graphc.ops.primitives import AxisToBatchOp, BatchIndexOp, BatchToAxisOp
from graphc.ops.random import Distribution
from graphc.ops.reductions import Reduction
from graphc.ops.statistics import ArgExtreme, NormOp, VarianceOp
from graphc.show import matrices
from graphc.show.algebra.terms import (
    Count,
    Eye,
    Heaviside,
    OverBatch,
    Product,
    Same,
    Total,
    number_in,
)
from graphc.show.code import Code, call, code_of, index, one_or_all, real, symbol
from graphc.show.names import identifier
from graphc.show.spelling import (
    ALL,
    Speller,
    array,
    axis_argument,
    has_spelling,
    number,
    sliced,
    spell,
)

_MOST_WRITTEN_OUT = 256
_MOST_INLINE = 6

_REDUCTIONS = {"LogSumExp": "logsumexp", "Variance": "var", "Norm": "linalg.norm"}


def has_word(node: Node) -> bool:
    """Whether a formula writes the node whole, rather than its decomposition."""
    op = node.op
    if isinstance(op, NormOp | ArgExtreme) and len(op.axes) != 1:
        return len(op.axes) == node.inputs[0].ndim > 0 and getattr(op, "p", 2) == 2
    if isinstance(op, ReLUOp):
        return not op.alpha
    return has_spelling(op)


class Notation(Speller):
    """Keeps two forms of each term: in its full shape, and without the axes that only repeat."""

    def __init__(
        self, graph: Sequence[Node], from_left: set[Node], weight: Callable[[Node], int]
    ) -> None:
        super().__init__()
        self.symbols: dict[Code, Node] = {}
        """The leaves that are written as a name."""
        self.named: dict[Code, str] = {}
        """What always gets a line of its own, and the name for it."""
        self._graph = graph
        self._from_left = from_left
        self._weight = weight
        self._loose: dict[Node, tuple[Code, Shape]] = {}

    def write(self, roots: Sequence[Node]) -> list[Code]:
        for node in topological(roots, self.codes):
            code, shape = self._loose[node] = self._smallest(node)
            self.codes[node] = _in_shape(code, shape, node)
        return [self.codes[root] for root in roots]

    def _smallest(self, node: Node) -> tuple[Code, Shape]:
        op = node.op
        if isinstance(op, Product):
            item = matrices.product(node, self.codes.__getitem__, self._from_left)
            return item.code.with_ndim(len(item.shape)), item.shape
        if isinstance(op, Total) or (op.elementwise and node.inputs):
            codes, shapes = zip(
                *(self._loose.get(x) or (self.codes[x], x.shape) for x in self._in_order(node))
            )
            code = _total(codes) if isinstance(op, Total) else self._spelled(node, codes)
            return code, np.broadcast_shapes(*shapes)
        code = self._spelled(node, [self.codes[x] for x in node.inputs])
        return code if code.loop else code.with_ndim(node.ndim), node.shape

    def _in_order(self, node: Node) -> Sequence[Node]:
        """A user's sum keeps its order. One that the sweep made starts with its main term."""
        if not isinstance(node.op, Total) or node.provenance.origin is None:
            return node.inputs

        def rank(term: Node) -> tuple[bool, int, int]:
            diagonal = any(isinstance(x.op, Eye) for x in (term, *term.inputs))
            return (
                diagonal,
                -self._weight(term),
                bool(term.inputs) if number_in(term) is None else 2,
            )

        return sorted(node.inputs, key=rank)

    def _spelled(self, node: Node, operands: Sequence[Code]) -> Code:
        if isinstance(node.op, Leaf):
            return self.leaf(node)
        if isinstance(node.op, Count):
            return self._count(node.op.batch)
        if isinstance(node.op, Distribution):
            # A line for each, since two draws that read alike are still two.
            draw = symbol("noise#", node.ndim)
            self.symbols[draw] = node
            return draw
        code = spell(node.op, node, operands, self)
        return code or call(identifier(node.op.name), *operands)

    def leaf(self, node: Node) -> Code:
        """A leaf's name, or the value of a small Constant that has none."""
        if isinstance(node, Constant) and node.name is None and node.size <= _MOST_WRITTEN_OUT:
            if not node.shape and (node.weak or node.dtype.kind == "f"):
                return number(node) if node.dtype != bool else array(node)
            if node.size > _MOST_INLINE:
                self.named[array(node)] = "c#"
            return array(node)
        if node not in self.codes:
            stem = {"Constant": "c#", "Variable": "w#"}.get(node.op.name, "x#")
            self.codes[node] = symbol(node.name or stem, node.ndim)
            self.symbols[self.codes[node]] = node
        return self.codes[node]

    def _count(self, batch: Batch) -> Code:
        members = (x for x in self._graph if isinstance(x.op, Leaf) and x.batch == batch and x.size)
        one = code_of(1)
        if (leaf := min(members, key=lambda x: x.ndim, default=None)) is not None:
            one = call("ones_like", index(self.leaf(leaf), [0] * leaf.ndim), np.dtype(float))
        code = call("batch_sum", one, batch=None if batch is True else batch)
        self.named[code] = "n" if batch is True else f"n_{batch}"
        return code


def _total(terms: Sequence[Code]) -> Code:
    """A sum that starts with a positive term, if it has one."""
    first = next((i for i, term in enumerate(terms) if not term.is_a("unary", "-")), 0)

    def added(total: Code, term: Code) -> Code:
        negative = term.is_a("unary", "-")
        return real(total, "-", term.inputs[0]) if negative else real(total, "+", term)

    return functools.reduce(added, (*terms[:first], *terms[first + 1 :]), terms[first])


def _in_shape(code: Code, shape: Shape, node: Node) -> Code:
    """The array of `shape`, broadcast to the node's."""
    if shape == node.shape:
        return code
    size = one_or_all(node.shape)
    if not shape and node.dtype.kind == "f":
        if code.is_a("literal", "0", "1"):
            return call("ones" if code.text == "1" else "zeros", size).with_ndim(node.ndim)
        return call("full", size, code).with_ndim(node.ndim)
    if shape and with_rank(shape, node.ndim) == node.shape:
        return index(code, [None] * (node.ndim - len(shape)))
    return call("broadcast_to", code, size).with_ndim(node.ndim)


@spell.register
def _eye(op: Eye | Same, node: Node, operands: Sequence[Code], speller: Speller) -> Code:
    return call("eye", op.size, dtype=node.dtype if isinstance(op, Same) else None)


@spell.register
def _heaviside(op: Heaviside, node: Node, operands: Sequence[Code], speller: Speller) -> Code:
    return call("heaviside", *operands, 0.5)


@spell.register
def _over_batch(op: OverBatch, node: Node, operands: Sequence[Code], speller: Speller) -> Code:
    return call(f"batch_{op.kind}", *operands)


@spell.register
def _batch(
    op: BatchIndexOp | BatchToAxisOp | AxisToBatchOp,
    node: Node,
    operands: Sequence[Code],
    speller: Speller,
) -> Code:
    words = {BatchIndexOp: "batch_index", BatchToAxisOp: "batch_to_axis"}
    name = next((word for kind, word in words.items() if isinstance(op, kind)), "axis_to_batch")
    return call(name, *operands, batch=node.batch if isinstance(node.batch, str) else None)


@spell.register
def _reduction(op: Reduction, node: Node, operands: Sequence[Code], speller: Speller) -> Code:
    (x,) = node.inputs
    name = _REDUCTIONS.get(op.name) or op.name.removeprefix("Reduce").lower()
    if not op.axes and name in ("max", "min", "prod") and x.dtype == node.dtype:
        return operands[0]
    order = [op.p] if isinstance(op, NormOp) and op.p != 2 else []
    ddof = op.ddof if isinstance(op, VarianceOp) and op.ddof else None
    return call(name, *operands, *order, axis=axis_argument(op.axes, x.ndim), ddof=ddof)


@spell.register
def _softmax(
    op: SoftmaxOp | LogSoftmaxOp, node: Node, operands: Sequence[Code], speller: Speller
) -> Code:
    axis = None if node.ndim == len(op.axes) == 1 else one_or_all(op.axes)
    return call("softmax" if isinstance(op, SoftmaxOp) else "log_softmax", *operands, axis=axis)


@spell.register
def _word(
    op: ReLUOp | ClipOp | InverseOp | Distribution,
    node: Node,
    operands: Sequence[Code],
    speller: Speller,
) -> Code:
    return call("linalg.inv" if isinstance(op, InverseOp) else op.name.lower(), *operands)


@spell.register
def _triangle(op: TriangleOp, node: Node, operands: Sequence[Code], speller: Speller) -> Code:
    return call(op.name.lower(), *operands, k=op.offset or None)


@spell.register
def _cumulative(op: CumSumOp, node: Node, operands: Sequence[Code], speller: Speller) -> Code:
    order = [*[ALL] * op.axis, slice(None, None, -1)] if op.reverse else []
    return index(
        call("cumsum", index(operands[0], order), axis=op.axis if node.ndim > 1 else None), order
    )


@spell.register
def _index(op: IndexOp, node: Node, operands: Sequence[Code], speller: Speller) -> Code:
    sizes = iter(node.inputs[0].shape)
    items = []
    for item in op.key:
        size = 1 if item is None else next(sizes)
        items.append(sliced(range(size)[slice(*item)], size) if isinstance(item, tuple) else item)
    return index(operands[0], items)


@spell.register
def _take(op: TakeOp, node: Node, operands: Sequence[Code], speller: Speller) -> Code:
    return index(operands[0], [*[ALL] * op.axis, operands[1]])


@spell.register
def _one_hot(op: OneHotOp, node: Node, operands: Sequence[Code], speller: Speller) -> Code:
    return index(call("eye", op.depth, dtype=None if op.dtype.kind == "f" else op.dtype), operands)
