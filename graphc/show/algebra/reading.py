"""From a user's graph to terms. An op that has no word of its own is read as its decomposition."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from fractions import Fraction
from functools import singledispatch

import numpy as np

from graphc.ir import Computation, Constant, Leaf, Node, Op, Provenance, Type, building, topological
from graphc.ir.dtypes import BOOL, FLOAT64
from graphc.ops.activations import ReLUOp
from graphc.ops.arithmetic import ClipOp
from graphc.ops.elementwise import cast
from graphc.ops.gather import OneHotOp
from graphc.ops.indexing import IndexOp
from graphc.ops.linalg import InverseOp, SolveOp
from graphc.ops.primitives import (
    BatchBroadcastOp,
    BatchIndexOp,
    BatchSizeOp,
    BroadcastOp,
    CheckIndex,
    Contract,
    DiagonalOp,
    Elementwise,
    Reduce,
    ReshapeOp,
    ScanOp,
    ScatterOp,
    TransposeOp,
)
from graphc.ops.reductions import Extreme, ReduceMeanOp, ReduceSumOp, Reduction
from graphc.ops.reshape import reshape
from graphc.ops.statistics import NormOp, StdOp
from graphc.ops.views import transpose
from graphc.show.algebra.builder import Algebra, along, batch_among
from graphc.show.algebra.conditions import CONDITIONS
from graphc.show.algebra.functions import FUNCTIONS
from graphc.show.algebra.products import PRODUCTS
from graphc.show.algebra.sums import SEARCHES, SUMS
from graphc.show.algebra.terms import (
    ONE,
    Count,
    Factor,
    Index,
    Monomial,
    Number,
    OverBatch,
    fresh,
    number_in,
    tidy,
)
from graphc.transforms.forms import function, uniform
from graphc.transforms.rewriting import Rewrites

BASIC = Rewrites(PRODUCTS, SUMS, FUNCTIONS, CONDITIONS)
REWRITES = Rewrites(BASIC, SEARCHES)

_SIGNS = {"add": (1, 1), "subtract": (1, -1), "negative": (-1,)}
_POWERS = {"multiply": (1, 1), "divide": (1, -1), "square": (2,), "sqrt": (0.5,)}


class Reader:
    """Maps nodes to terms. Ops for which `has_word` holds are kept whole."""

    def __init__(self, has_word: Callable[[Node], bool]) -> None:
        self.algebra = Algebra(REWRITES, BASIC)
        self.terms: dict[Node, Node] = {}
        self._has_word = has_word

    def read(self, roots: Sequence[Node]) -> list[Node]:
        """The term of each root, in its own kind of dtype."""
        order = topological(roots, self.terms)
        uses = Counter(x for node in order for x in node.inputs)
        for node in order:
            with building(Provenance(node.source, node.provenance.origin)):
                term = _read(node.op, node, self)
                self.terms[node] = self._plainly(node) if term is None else term
            if uses[node] > 1:
                self.algebra.shared.add(self.terms[node])
        return [self.typed(root) for root in roots]

    def through(self, other: Node) -> Node:
        """The term of another graph of the same value."""
        self.read([other])
        return self.terms[other]

    def real(self, x: Node) -> Node:
        """The term of an input, fit for arithmetic."""
        return self.algebra.as_real(self.terms[x])

    def typed(self, x: Node) -> Node:
        """The term of an input, an integer or a bool again if the input is one."""
        term = self.terms[x]
        if x.dtype.kind == "f" or term.dtype.kind != "f":
            return term
        if (value := number_in(term)) is not None:
            whole = Constant(int(value)) if x.weak else Constant(np.array(int(value), x.dtype))
            return self.algebra.spread(self.algebra.constant(whole), x.shape)
        return self.algebra.function("cast", term, dtype=x.dtype)

    def _plainly(self, node: Node) -> Node:
        if isinstance(node.op, Leaf):
            return node
        simpler = None if self._has_word(node) else node.op.decompose(*node.inputs)
        if simpler is not None:
            return self.through(simpler)
        inputs = [self.typed(x) for x in node.inputs]
        # An op may make a batch of unbatched inputs, as AxisToBatch does.
        follows = node.batched and any(x.batched for x in node.inputs) and not node.type.parts
        batch = batch_among(inputs) if follows and not hasattr(node.op, "batch") else node.batch
        return self.algebra.make(node.op, inputs, node.type._replace(batch=batch))


@singledispatch
def _read(op: Op, node: Node, reader: Reader) -> Node | None:
    """The node's term, or None if algebra has no view of the op."""
    return None


@_read.register
def _leaf(op: Leaf, node: Node, reader: Reader) -> Node | None:
    """Unnamed Constants that are one number or the identity matrix are read as such."""
    if not isinstance(node, Constant) or node.name is not None:
        return None
    algebra, value = reader.algebra, node.value
    if value.size and (value == (first := value.flat[0])).all():
        if value.dtype.kind == "f" and math.isfinite(first):
            return algebra.number(
                float(str(first)) if value.itemsize == 4 else float(first), node.shape
            )
        return algebra.spread(
            algebra.constant(node if not node.shape else Constant(first)), node.shape
        )
    square = node.ndim == 2 and value.dtype.kind == "f" and len(value) == len(value.T)
    if square and np.count_nonzero(value) == len(value) and (value.diagonal() == 1).all():
        return algebra.eye(*fresh(node.shape)).base
    return algebra.constant(node)


@_read.register
def _elementwise(op: Elementwise, node: Node, reader: Reader) -> Node:
    algebra, name, output = reader.algebra, op.function, fresh(node.shape)
    if name == "cast":
        return _cast(node, reader)
    if _is_guard(node):
        return algebra.truth(False, node.shape)
    if node.dtype.kind == "f" or (node.weak and node.dtype.kind == "i"):
        if name in _SIGNS:
            pairs = zip(_SIGNS[name], map(reader.real, node.inputs))
            terms = [Monomial(tidy(sign), [along(x, output)], output) for sign, x in pairs]
            return algebra.total(terms, output)
        if name in _POWERS:
            powers = zip(map(reader.real, node.inputs), _POWERS[name])
            factors = [along(x, output, tidy(power)) for x, power in powers]
            return algebra.product(Monomial(ONE, factors, output))
    operands = [
        algebra.spread(reader.real(x) if dtype.kind == "f" else reader.typed(x), node.shape)
        for x, dtype in zip(node.inputs, op.operand_dtypes(*node.inputs))
    ]
    if name == "where" and _is_kink(node.inputs[0]):
        condition, a, b = operands
        if number_in(a) == 0:
            return algebra.multiply(
                algebra.as_real(algebra.function("invert", condition, dtype=BOOL)), b
            )
        if number_in(b) == 0:
            return algebra.multiply(algebra.as_real(condition), a)
    return algebra.make(op, operands, node.type._replace(batch=batch_among(operands)))


def _cast(node: Node, reader: Reader) -> Node:
    """Real numbers have no width: only a float that the user rounds on purpose keeps its cast."""
    (x,) = node.inputs
    if node.dtype.kind == "f":
        rounds = x.dtype.kind == "f" and node.dtype < x.dtype and not x.weak
        if not rounds or node.provenance.origin is not None:
            return reader.real(x)
    return reader.algebra.function("cast", reader.typed(x), dtype=node.dtype)


def _is_guard(node: Node) -> bool:
    """Whether a derivative tests for a point at which its formula breaks down, as `norm == 0`."""
    origin = node.provenance.origin
    if origin is None:
        return False
    if function(node) == "isnan":
        return isinstance(origin.op, Extreme)
    if function(node) != "equal":
        return False
    x, point = node.inputs
    if function(x) == "logaddexp" and uniform(point) == -math.inf:
        return True
    return isinstance(origin.op, NormOp | StdOp) or function(origin) == "power"


def _is_kink(condition: Node) -> bool:
    """Whether a derivative chooses a side by the condition, which textbooks write as a factor."""
    origin = condition.provenance.origin
    if origin is None:
        return False
    return isinstance(origin.op, ReLUOp | ClipOp | Extreme) or function(origin) in (
        "maximum",
        "minimum",
    )


@_read.register
def _broadcast(op: BroadcastOp | BatchBroadcastOp, node: Node, reader: Reader) -> Node:
    return reader.algebra.spread(reader.terms[node.inputs[0]], node.shape)


@_read.register
def _index(op: IndexOp, node: Node, reader: Reader) -> Node | None:
    """One that takes every element only adds or drops axes."""
    (x,) = node.inputs
    return reader.through(op.decompose(x)) if node.size == x.size else None


@_read.register
def _transpose(op: TransposeOp, node: Node, reader: Reader) -> Node:
    indices = fresh(node.inputs[0].shape)
    factor = Factor(reader.terms[node.inputs[0]], indices)
    return reader.algebra.product(Monomial(ONE, [factor], tuple(indices[a] for a in op.axes)))


@_read.register
def _diagonal(op: DiagonalOp, node: Node, reader: Reader) -> Node | None:
    (x,) = node.inputs
    if op.offset or x.shape[op.axis1] != x.shape[op.axis2]:
        return None
    output = fresh(node.shape)
    others = iter(output)
    indices = (output[-1] if a in (op.axis1, op.axis2) else next(others) for a in range(x.ndim))
    return reader.algebra.product(Monomial(ONE, [Factor(reader.terms[x], tuple(indices))], output))


@_read.register
def _contract(op: Contract, node: Node, reader: Reader) -> Node | None:
    if op.over_batch:
        each = replace(op, over_batch=False)(*node.inputs)
        return reader.through(Reduce("sum", (), True)(each))
    if node.dtype.kind != "f":
        return None
    sizes = (zip(labels, x.shape) for labels, x in zip(op.operands, node.inputs))
    indices = {label: Index(size) for pairs in sizes for label, size in pairs}
    factors = [
        Factor(reader.real(x), tuple(indices[label] for label in labels))
        for labels, x in zip(op.operands, node.inputs)
    ]
    output = tuple(indices.pop(label) for label in op.output)
    return reader.algebra.product(Monomial(ONE, factors, output, tuple(indices.values())))


@_read.register
def _reduce(op: Reduce, node: Node, reader: Reader) -> Node:
    return reader.through(cast(op.composite()(*node.inputs), node.dtype))


@_read.register
def _reduction(op: Reduction, node: Node, reader: Reader) -> Node | None:
    """`keepdims` and the batch are split off, so that the rest is a plain function."""
    (x,) = node.inputs
    algebra, indices = reader.algebra, fresh(x.shape)
    kept = tuple(index for axis, index in enumerate(indices) if axis not in op.axes)
    is_mean = isinstance(op, ReduceMeanOp)
    if op.keepdims:
        output = tuple(index if index in kept else Index(1) for index in indices)
        inner = reader.through(replace(op, keepdims=False)(x))
        return algebra.product(Monomial(ONE, [Factor(inner, kept)], output))
    if op.over_batch:
        kind = "mean" if is_mean else getattr(op, "kind", None)
        if kind is None or x.batch is None:
            return reader.through(op.decompose(x))
        reader.through(each := replace(op, over_batch=False)(x))
        term = reader.real(each) if kind in ("sum", "mean") else reader.typed(each)
        return algebra.make(OverBatch(kind, x.batch), [term], Type(node.shape, term.dtype))
    if node.dtype.kind != "f" or not (isinstance(op, ReduceSumOp) or (is_mean and op.count(x))):
        return None
    coefficient: Number = Fraction(1, op.count(x)) if is_mean else ONE
    summed = tuple(index for index in indices if index not in kept)
    return algebra.product(Monomial(coefficient, [Factor(reader.real(x), indices)], kept, summed))


@_read.register
def _batch_size(op: BatchSizeOp, node: Node, reader: Reader) -> Node:
    return reader.algebra.real(Count(op.batch), [], ())


@_read.register
def _batch_index(op: BatchIndexOp, node: Node, reader: Reader) -> Node:
    return reader.algebra.make(op, [], node.type)


@_read.register
def _solve(op: SolveOp, node: Node, reader: Reader) -> Node:
    """As a product with the inverse, which algebra can move."""
    a, b = node.inputs
    return reader.through(InverseOp()(op.part_read(a)) @ b)


@_read.register
def _scatter(op: ScatterOp, node: Node, reader: Reader) -> Node:
    """As a sum over one-hot rows, for which NumPy has words."""
    indices, values = node.inputs
    if isinstance(indices.op, ReshapeOp) and isinstance(indices.inputs[0].op, CheckIndex):
        given = indices.inputs[0].inputs[0]
        rows = reshape(OneHotOp(op.size, FLOAT64)(given), (*indices.shape, op.size))
    else:
        rows = OneHotOp(op.size, FLOAT64)(indices)
    total = ReduceSumOp((op.axis,), op.over_batch)(rows * values[..., None])
    last = values.ndim - 1
    return reader.through(
        cast(transpose(total, (*range(op.axis), last, *range(op.axis, last))), node.dtype)
    )


@_read.register
def _scan(op: ScanOp, node: Node, reader: Reader) -> Node:
    body = Computation(op.body.inputs, tuple(reader.read(op.body.outputs)))
    inputs = [reader.typed(x) for x in node.inputs]
    return reader.algebra.make(replace(op, body=body), inputs, node.type)
