"""The terms of a formula as Code, in NumPy's words and a few more."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from graphc.ir import Batch, Constant, Leaf, Node, Op, Shape
from graphc.ops import primitives, reductions, statistics
from graphc.ops.activations import LogSoftmaxOp, LogSumExpOp, ReLUOp, SoftmaxOp
from graphc.ops.arithmetic import ClipOp
from graphc.ops.axes import with_rank
from graphc.ops.cumulative import CumSumOp
from graphc.ops.gather import OneHotOp, TakeOp
from graphc.ops.indexing import IndexOp
from graphc.ops.linalg import InverseOp
from graphc.ops.matrices import TriangleOp
from graphc.ops.random import Distribution
from graphc.show import matrices
from graphc.show.algebra.terms import Given, Product, Term, Word
from graphc.show.code import ALL, Code, call, code_of, index, real, symbol
from graphc.show.names import identifier
from graphc.show.spelling import (
    MOST_WRITTEN_OUT,
    Speller,
    array,
    axis_argument,
    number,
    one_or_all,
    sliced,
)

_MOST_INLINE = 6

_FUNCTIONS: dict[type[Op], str] = {
    ReLUOp: "relu",
    ClipOp: "clip",
    InverseOp: "linalg.inv",
    SoftmaxOp: "softmax",
    LogSoftmaxOp: "log_softmax",
    LogSumExpOp: "logsumexp",
    reductions.ReduceSumOp: "sum",
    reductions.ReduceMeanOp: "mean",
    reductions.ReduceProdOp: "prod",
    reductions.ReduceMaxOp: "max",
    reductions.ReduceMinOp: "min",
    reductions.ReduceAnyOp: "any",
    reductions.ReduceAllOp: "all",
    statistics.VarianceOp: "var",
    statistics.StdOp: "std",
    statistics.NormOp: "linalg.norm",
    statistics.ArgMaxOp: "argmax",
    statistics.ArgMinOp: "argmin",
    primitives.BatchIndexOp: "batch_index",
    primitives.BatchToAxisOp: "batch_to_axis",
    primitives.AxisToBatchOp: "axis_to_batch",
}
_WORDED = {*_FUNCTIONS, TriangleOp, CumSumOp, IndexOp, TakeOp, OneHotOp}
"""Exact classes: a subclass means something else, and prints as its decomposition."""


def has_word(node: Node) -> bool:
    """Whether a formula writes the node whole, even if it has a decomposition."""
    match op := node.op:
        case primitives.Elementwise():
            return hasattr(np, op.function)
        case statistics.NormOp() | statistics.ArgExtreme() if len(op.axes) != 1:
            fits = len(op.axes) == node.inputs[0].ndim > 0 and getattr(op, "p", 2) == 2
            return fits and type(op) in _WORDED
        case ReLUOp() if op.alpha:
            return False
    return type(op) in _WORDED or isinstance(op, Distribution)


class Notation(Speller):
    """Keeps two forms of each term: in its full shape, and without the axes that only repeat."""

    def __init__(self, graph: Sequence[Node], from_left: set[Term]) -> None:
        """`from_left` are the arrays that the user multiplies by a vector from the left."""
        super().__init__()
        self.symbols: dict[Node, Code] = {}
        """The leaves and the draws that are written as a name."""
        self.named: dict[Code, str] = {}
        """What always gets a line of its own, and the name for it."""
        self._graph = graph
        self._from_left = from_left
        self._loose: dict[Node, tuple[Code, Shape]] = {}

    def code(self, node: Node) -> Code:
        assert isinstance(node, Term)
        if isinstance(node.op, Product):
            code, shape = matrices.product(node, self.codes, self._from_left)
        elif node.function == "total" or (node.op.elementwise and node.inputs):
            loose = [self._loose.get(x) or (self.codes[x], x.shape) for x in _in_order(node)]
            code = self._spelled(node, [code for code, _ in loose])
            shape = np.broadcast_shapes(*(shape for _, shape in loose))
        else:
            code, shape = self._spelled(node, [self.codes[x] for x in node.inputs]), node.shape
            code = code if code.loop else code.with_ndim(node.ndim)
        self._loose[node] = code, shape
        return _in_shape(code, shape, node)

    def _spelled(self, term: Term, xs: Sequence[Code]) -> Code:
        name = _FUNCTIONS.get(type(term.op), "")
        match op := term.op:
            case Given(leaf):
                return self._leaf(leaf)
            case Distribution():
                # A name for each, since two draws that read alike are still two.
                return self.symbols.setdefault(term, symbol("noise#", term.ndim))
            case Word("total"):
                return _total(xs)
            case Word("eye" | "same"):
                return call("eye", term.shape[0], dtype=term.dtype if term.dtype == bool else None)
            case Word("heaviside"):
                return call("heaviside", *xs, 0.5)
            case Word("count", batch):
                return self._count(batch)
            case Word(function):
                return call(function, *xs)
            case reductions.Reduction() if name:
                (x,) = term.inputs
                if not op.axes and name in ("max", "min", "prod") and x.dtype == term.dtype:
                    return xs[0]
                order = [op.p] if isinstance(op, statistics.NormOp) and op.p != 2 else []
                ddof = getattr(op, "ddof", 0) or None
                return call(name, *xs, *order, axis=axis_argument(op.axes, x.ndim), ddof=ddof)
            case SoftmaxOp(axes) | LogSoftmaxOp(axes):
                return call(
                    name, *xs, axis=None if term.ndim == len(axes) == 1 else one_or_all(axes)
                )
            case primitives.BatchIndexOp(batch) | primitives.AxisToBatchOp(batch):
                return call(name, *xs, batch=None if batch is True else batch)
            case TriangleOp():
                return call(op.name.lower(), *xs, k=op.offset or None)
            case CumSumOp(axis, reverse):
                way = [*[ALL] * axis, slice(None, None, -1)] if reverse else []
                sums = call("cumsum", index(xs[0], way), axis=axis if term.ndim > 1 else None)
                return index(sums, way)
            case IndexOp(key):
                sizes = iter(term.inputs[0].shape)
                sized = ((item, 1 if item is None else next(sizes)) for item in key)
                items = (
                    sliced(range(n)[slice(*i)], n) if type(i) is tuple else i for i, n in sized
                )
                return index(xs[0], items)
            case TakeOp(axis):
                return index(xs[0], [*[ALL] * axis, xs[1]])
            case OneHotOp(depth, dtype):
                return index(call("eye", depth, dtype=None if dtype.kind == "f" else dtype), xs)
        return self.primitive(term, xs) or call(name or identifier(op.name), *xs)

    def _leaf(self, node: Node) -> Code:
        """A leaf's name, or the value of a small Constant that has none."""
        if not isinstance(node, Constant) or node.name is not None or node.size > MOST_WRITTEN_OUT:
            stem = {"Constant": "c#", "Variable": "w#"}.get(node.op.name, "x#")
            return self.symbols.setdefault(node, symbol(node.name or stem, node.ndim))
        if not node.shape and node.dtype != bool and (node.weak or node.dtype.kind == "f"):
            return number(node)
        if node.size > _MOST_INLINE:
            self.named[array(node)] = "c#"
        return array(node)

    def _count(self, batch: Batch | None) -> Code:
        members = (x for x in self._graph if isinstance(x.op, Leaf) and x.batch == batch and x.size)
        one = code_of(1)
        if (leaf := min(members, key=lambda x: x.ndim, default=None)) is not None:
            one = call("ones_like", index(self._leaf(leaf), [0] * leaf.ndim), np.dtype(float))
        code = call("batch_sum", one, batch=None if batch is True else batch)
        self.named[code] = "n" if batch is True else f"n_{batch}"
        return code


def _in_order(term: Term) -> Sequence[Term]:
    """A user's sum keeps its order. One that the sweep made starts with its main term."""
    if term.function != "total" or term.provenance.origin is None:
        return term.inputs

    def rank(x: Term) -> tuple[bool, int, int]:
        diagonal = any(part.function == "eye" for part in (x, *x.inputs))
        return diagonal, -x.weight, bool(x.inputs) if x.number is None else 2

    return sorted(term.inputs, key=rank)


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
    if with_rank(shape, node.ndim) == node.shape and shape:
        return index(code, [None] * (node.ndim - len(shape)))
    return call("broadcast_to", code, size).with_ndim(node.ndim)
