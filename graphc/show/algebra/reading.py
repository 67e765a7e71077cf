"""From a user's graph to terms. An op that has no word of its own is read as its decomposition."""

from __future__ import annotations

import math
import operator
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from graphc.ir import Computation, Constant, Leaf, Node, Provenance, building, topological
from graphc.ir.dtypes import BOOL, FLOAT64
from graphc.ops import primitives as ops
from graphc.ops.activations import ReLUOp
from graphc.ops.arithmetic import ClipOp
from graphc.ops.elementwise import cast
from graphc.ops.gather import OneHotOp, TakeOp
from graphc.ops.indexing import IndexOp
from graphc.ops.linalg import InverseOp, SolveOp
from graphc.ops.reductions import Extreme, ReduceMeanOp, ReduceSumOp, Reduction
from graphc.ops.reshape import reshape
from graphc.ops.statistics import NormOp, StdOp
from graphc.ops.views import transpose
from graphc.show.algebra.conditions import CONDITIONS
from graphc.show.algebra.functions import FUNCTIONS
from graphc.show.algebra.numbers import ONE
from graphc.show.algebra.products import PRODUCTS
from graphc.show.algebra.sums import SEARCHES, SUMS
from graphc.show.algebra.terms import Algebra, Factor, Term, Word, batch_among, sizes_in
from graphc.transforms.forms import function, uniform
from graphc.transforms.rewriting import Rewrites

BASIC = Rewrites(PRODUCTS, SUMS, FUNCTIONS, CONDITIONS)
REWRITES = Rewrites(BASIC, SEARCHES)

_ARITHMETIC: dict[str, Callable[..., Term]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "negative": operator.neg,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "square": lambda x: x**2,
    "sqrt": lambda x: x**0.5,
}


class Reader:
    """Maps nodes to terms. Composites for which `has_word` holds are kept whole."""

    def __init__(self, has_word: Callable[[Node], bool]) -> None:
        self.terms: dict[Node, Term] = {}
        self._algebra = Algebra(REWRITES, BASIC)
        self._has_word = has_word

    def read(self, roots: Sequence[Node]) -> list[Term]:
        """The term of each root, in its own kind of dtype."""
        order = topological(roots, self.terms)
        uses = Counter(x for node in order for x in node.inputs)
        for node in order:
            with building(Provenance(node.source, node.provenance.origin)):
                found = self._read(node)
                if found is None:
                    found = self._whole(node)
                self.terms[node] = found if isinstance(found, Term) else self._through(found)
            if uses[node] > 1:
                self._algebra.shared.add(self.terms[node])
        return [self._typed(root) for root in roots]

    def _through(self, other: Node) -> Term:
        self.read([other])
        return self.terms[other]

    def _typed(self, x: Node) -> Term:
        """The term of an input, an integer or a bool again if the input is one."""
        term = self.terms[x]
        if x.dtype.kind == "f" or term.dtype.kind != "f":
            return term
        if term.number is None:
            return term.cast(x.dtype)
        whole = int(term.number) if x.weak else np.array(int(term.number), x.dtype)
        return self._algebra.leaf(Constant(whole)).spread(x.shape)

    def _whole(self, node: Node) -> Term:
        inputs = [self._typed(x) for x in node.inputs]
        # A term may have lost its batch, while an op such as AxisToBatch makes one of its own.
        follows = node.batched and any(x.batched for x in node.inputs) and not node.type.parts
        batch = batch_among(inputs) if follows and not hasattr(node.op, "batch") else node.batch
        return self._algebra.make(node.op, inputs, node.type._replace(batch=batch))

    def _read(self, node: Node) -> Node | None:
        """The node's term, or another graph of the same value, or None to keep it whole."""
        algebra, xs = self._algebra, [self.terms[x] for x in node.inputs]
        if not self._has_word(node) and (simpler := node.op.decompose(*node.inputs)) is not None:
            return simpler
        match op := node.op:
            case Leaf():
                return self._leaf(node)
            case ops.Elementwise():
                return self._elementwise(op, node)
            case Reduction():
                return self._reduction(op, node)
            case ops.Reduce():
                return cast(op.composite()(*node.inputs), node.dtype)
            case ops.BroadcastOp() | ops.BatchBroadcastOp():
                return xs[0].spread(node.shape)
            case ops.BatchSizeOp():
                return algebra.apply(Word("count", op.batch), shape=())
            case ops.BatchIndexOp():
                return algebra.make(op, [], node.type)
            case ops.TransposeOp():
                return algebra.product([xs[0].whole], {a + 1: xs[0].shape[a] for a in op.axes})
            case ops.DiagonalOp(0, a, b) if xs[0].shape[a] == xs[0].shape[b]:
                others = {i: size for i, size in xs[0].axes.items() if i - 1 not in (a, b)}
                diagonal = xs[0].whole.renamed({b + 1: a + 1})
                return algebra.product([diagonal], others | {a + 1: xs[0].shape[a]})
            case ops.Contract() if op.over_batch:
                return ops.Reduce("sum", (), True)(replace(op, over_batch=False)(*node.inputs))
            case ops.Contract() if node.dtype.kind == "f":
                names = {label: i for i, label in enumerate(set().union(*op.operands), 1)}
                factors = [
                    Factor(x.as_real(), own).renamed(names) for x, own in zip(xs, op.operands)
                ]
                sizes = sizes_in(factors)
                return algebra.product(factors, {names[i]: sizes[names[i]] for i in op.output})
            case ops.ScanOp():
                body = Computation(
                    tuple(self.read(op.body.inputs)), tuple(self.read(op.body.outputs))
                )
                inputs = [self._typed(x) for x in node.inputs]
                return algebra.make(replace(op, body=body), inputs, node.type)
        return _in_other_words(node)

    def _leaf(self, node: Node) -> Term:
        """Unnamed Constants that are one number or the identity matrix are read as such."""
        if not isinstance(node, Constant) or node.name is not None or not node.size:
            return self._algebra.leaf(node)
        value, first, is_real = node.value, node.value.flat[0], node.dtype.kind == "f"
        if (value == first).all():
            if is_real and math.isfinite(first):
                shortest = str(first) if value.itemsize == 4 else first
                return self._algebra.number(float(shortest), node.shape)
            return self._algebra.leaf(Constant(first) if node.shape else node).spread(node.shape)
        square = is_real and node.shape == (int(np.count_nonzero(value)),) * 2
        if square and (value.diagonal() == 1).all():
            return self._algebra.eye(len(value))
        return self._algebra.leaf(node)

    def _elementwise(self, op: ops.Elementwise, node: Node) -> Term:
        algebra, x = self._algebra, node.inputs[0]
        if op.function == "cast":
            # Real numbers have no width: only a float that the user rounds on purpose keeps it.
            rounds = x.dtype.kind == "f" and node.dtype < x.dtype and not x.weak
            if node.dtype.kind != "f" or (rounds and node.provenance.origin is None):
                return self._typed(x).cast(node.dtype)
            return self.terms[x].as_real()
        if _is_guard(node):
            return algebra.truth(False, node.shape)
        is_real = node.dtype.kind == "f" or (node.weak and node.dtype.kind == "i")
        if is_real and op.function in _ARITHMETIC:
            return _ARITHMETIC[op.function](*(self.terms[x].as_real() for x in node.inputs))
        operands = [
            (self.terms[x].as_real() if dtype.kind == "f" else self._typed(x)).spread(node.shape)
            for x, dtype in zip(node.inputs, op.operand_dtypes(*node.inputs))
        ]
        if op.function == "where" and _is_kink(x):
            condition, a, b = operands
            if a.number == 0:
                return algebra.apply("invert", condition, dtype=BOOL).as_real() * b
            if b.number == 0:
                return condition.as_real() * a
        return algebra.make(op, operands, node.type._replace(batch=batch_among(operands)))

    def _reduction(self, op: Reduction, node: Node) -> Node | None:
        """`keepdims` and the batch are split off, so that the rest is a plain function."""
        (x,) = node.inputs
        is_mean = isinstance(op, ReduceMeanOp)
        if op.keepdims:
            return reshape(replace(op, keepdims=False)(x), node.shape)
        if op.over_batch:
            kind = "mean" if is_mean else getattr(op, "kind", None)
            if kind is None:
                return op.decompose(x)
            (each,) = self.read([replace(op, over_batch=False)(x)])
            each = each.as_real() if kind in ("sum", "mean") else each
            return self._algebra.apply(Word(f"batch_{kind}", x.batch), each, dtype=each.dtype)
        if node.dtype.kind != "f" or not (isinstance(op, ReduceSumOp) or (is_mean and op.count(x))):
            return None
        term = self.terms[x].as_real()
        kept = {i: size for i, size in term.axes.items() if i - 1 not in op.axes}
        return self._algebra.product([term.whole], kept, ONE / op.count(x) if is_mean else ONE)


def _in_other_words(node: Node) -> Node | None:
    """The same value from ops that algebra can move, or that read better."""
    match node.op, node.inputs:
        case IndexOp() as op, (x,) if node.size == x.size:
            return op.decompose(x)
        case SolveOp() as op, (a, b):
            return InverseOp()(op.part_read(a)) @ b
        case ops.CheckIndex(wraps=False), (indices,):
            return cast(indices, node.dtype)
        case ops.GatherOp(axis), (x, indices) if indices.size == indices.shape[axis]:
            return reshape(TakeOp(axis)(x, _as_given(indices)), node.shape)
        case ops.GatherOp() as op, (x, indices) if isinstance(indices.op, ops.CheckIndex):
            return op(x, *indices.inputs)
        case ops.ScatterOp() as op, (indices, values):
            rows = reshape(
                OneHotOp(op.size, FLOAT64)(_as_given(indices)), (*indices.shape, op.size)
            )
            total = ReduceSumOp((op.axis,), op.over_batch)(rows * values[..., None])
            last = values.ndim - 1
            return cast(
                transpose(total, (*range(op.axis), last, *range(op.axis, last))), node.dtype
            )
    return None


def _as_given(indices: Node) -> Node:
    """The indices without their check, which NumPy makes itself, and without axes of size 1."""
    for step in (ops.ReshapeOp, ops.CheckIndex):
        indices = indices.inputs[0] if isinstance(indices.op, step) else indices
    return reshape(indices, tuple(size for size in indices.shape if size != 1))


def _is_guard(node: Node) -> bool:
    """Whether a derivative tests for a point at which its formula breaks down, as `norm == 0`."""
    origin = node.provenance.origin
    if origin is None or function(node) not in ("isnan", "equal"):
        return False
    if function(node) == "isnan":
        return isinstance(origin.op, Extreme)
    x, point = node.inputs
    if function(x) == "logaddexp" and uniform(point) == -math.inf:
        return True
    return isinstance(origin.op, NormOp | StdOp) or function(origin) == "power"


def _is_kink(condition: Node) -> bool:
    """Whether a derivative chooses a side by the condition, which textbooks write as a factor."""
    origin = condition.provenance.origin
    if origin is None:
        return False
    is_choice = function(origin) in ("maximum", "minimum")
    return is_choice or isinstance(origin.op, ReLUOp | ClipOp | Extreme)
