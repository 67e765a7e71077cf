"""The primitives in NumPy's words, for `formula` and `to_python` alike."""

from __future__ import annotations

import string
from collections.abc import Sequence
from functools import singledispatch
from typing import Any

import numpy as np

from graphc.ir import Batch, Constant, Node, Op, Output
from graphc.ops.linalg import CholeskyOp, DeterminantSignOp, LogDetOp
from graphc.ops.primitives import (
    BroadcastOp,
    CheckIndex,
    ConcatenateOp,
    Contract,
    DiagonalOp,
    Elementwise,
    GatherOp,
    Iota,
    PadOp,
    ReshapeOp,
    ScanOp,
    SliceOp,
    TransposeOp,
    WindowOp,
)
from graphc.ops.sorting import ArgSortOp, SortOp
from graphc.show.code import (
    Code,
    Loop,
    binary,
    call,
    code_of,
    index,
    make,
    method,
    one_or_all,
    symbol,
    transposed,
    unary,
)

ALL = slice(None)

_OPERATORS = {
    "add": "+",
    "subtract": "-",
    "multiply": "*",
    "divide": "/",
    "floor_divide": "//",
    "mod": "%",
    "power": "**",
    "equal": "==",
    "not_equal": "!=",
    "greater": ">",
    "greater_equal": ">=",
    "less": "<",
    "less_equal": "<=",
    "bitwise_and": "&",
    "bitwise_or": "|",
    "bitwise_xor": "^",
    "left_shift": "<<",
    "right_shift": ">>",
}


class Speller:
    """Gives each node its Code. As it stands, it describes one example, with no batch axis."""

    def __init__(self) -> None:
        self.codes: dict[Node, Code] = {}

    def write(self, roots: Sequence[Node]) -> list[Code]:
        """The code of each root."""
        raise NotImplementedError

    def batch_axis(self, batch: Batch | None) -> tuple[Code, ...]:
        """The length of the axis that arrays of a batch start with, if they do."""
        return ()

    def lead(self, node: Node) -> int:
        """The number of axes before those of the example."""
        return len(self.batch_axis(node.batch))

    def shape(self, node: Node) -> tuple[Any, ...]:
        """The shape of the node's array."""
        return (*self.batch_axis(node.batch), *node.shape)

    def ranked(self, x: Node, code: Code, rank: int) -> Code:
        """An operand that broadcasts against examples of `rank` axes."""
        return index(code, [ALL, *[None] * (rank - x.ndim)]) if self.lead(x) else code


@singledispatch
def spell(op: Op, node: Node, operands: Sequence[Code], speller: Speller) -> Code | None:
    """The node as an expression of its operands, or None if the op has no words of its own."""
    return None


def has_spelling(op: Op) -> bool:
    """Whether some rule is registered for the op."""
    return spell.dispatch(type(op)) is not spell.dispatch(object)


def number(node: Constant) -> Code:
    """A scalar as a Python number, in the fewest digits that give it back."""
    value = node.value[()]
    return code_of(float(str(value)) if node.dtype.kind == "f" else value.item())


def array(node: Constant) -> Code:
    """A Constant, written out with its dtype."""
    if not node.shape:
        return call(node.dtype.name, number(node))
    if not node.size:
        return call("zeros", node.shape, node.dtype)
    values = node.value.astype(str).astype(float) if node.dtype.kind == "f" else node.value
    plain = node.dtype in (np.float64, np.int64, np.bool_)
    return call("array", values.tolist(), *[node.dtype][plain:]).with_ndim(node.ndim)


def einsum(
    operands: Sequence[Code], labels: Sequence[Sequence[Any]], output: Sequence[Any]
) -> Code:
    """`einsum` over labels of any kind."""
    used = dict.fromkeys(label for own in labels for label in own)
    letters = dict(zip(used, string.ascii_letters[8:] + string.ascii_letters[:8]))
    *inputs, result = ("".join(letters[label] for label in own) for own in (*labels, output))
    return call("einsum", f"{','.join(inputs)}->{result}", *operands).with_ndim(len(output))


@spell.register
def _elementwise(op: Elementwise, node: Node, operands: Sequence[Code], speller: Speller) -> Code:
    xs = [speller.ranked(x, code, node.ndim) for x, code in zip(node.inputs, operands)]
    if op.function in _OPERATORS:
        return binary(xs[0], _OPERATORS[op.function], xs[1])
    match op.function:
        case "invert" if node.dtype == bool and _may_be_pythons(xs[0]):
            return call("logical_not", xs[0])
        case "negative" | "invert":
            return unary("-" if op.function == "negative" else "~", xs[0])
        case "square":
            return binary(xs[0], "**", 2)
        case "cast" if not xs[0].inputs and xs[0].kind != "symbol":
            return call(node.dtype.name, xs[0])
        case "cast":
            return method(xs[0], "astype", node.dtype)
    return call({"loggamma": "gammaln"}.get(op.function, op.function), *op.params, *xs)


def _may_be_pythons(code: Code) -> bool:
    """Whether a condition may be on bare numbers alone. `~` of Python's own True is -2."""
    return all(x.kind != "symbol" and not x.ndim for x in code.inputs) and code.kind == "binary"


@spell.register
def _contract(op: Contract, node: Node, operands: Sequence[Code], speller: Speller) -> Code:
    labels = [("batch",) * speller.lead(x) + own for x, own in zip(node.inputs, op.operands)]
    output = ("batch",) * speller.lead(node) + op.output
    if len(labels) == 2 and all(0 < len(own) <= 2 for own in labels):
        for (a, left), (b, right) in _both_orders(list(zip(operands, labels))):
            inner = set(left) & set(right)
            rows, columns = ([x for x in own if x not in inner] for own in (left, right))
            if len(inner) == 1 and (*rows, *columns) == output:
                a = transposed(a, map(left.index, (*rows, *inner)))
                return binary(a, "@", transposed(b, map(right.index, (*inner, *columns))))
    code = einsum(operands, labels, output)
    if len(labels) > 1 and speller.lead(node) + op.over_batch:
        return call("einsum", *code.inputs, optimize=True)
    return code


def _both_orders(pair: list[Any]) -> list[list[Any]]:
    return [pair, pair[::-1]]


@spell.register
def _transpose(op: TransposeOp, node: Node, operands: Sequence[Code], speller: Speller) -> Code:
    lead = speller.lead(node)
    return transposed(operands[0], (*range(lead), *(axis + lead for axis in op.axes)))


@spell.register
def _broadcast(op: BroadcastOp, node: Node, operands: Sequence[Code], speller: Speller) -> Code:
    x = speller.ranked(node.inputs[0], operands[0], node.ndim)
    return call("broadcast_to", x, speller.shape(node))


@spell.register
def _reshape(op: ReshapeOp, node: Node, operands: Sequence[Code], speller: Speller) -> Code:
    return method(operands[0], "reshape", *(speller.shape(node) or [()]))


def sliced(taken: range, size: int) -> slice:
    """The shortest slice that takes these positions of an axis."""
    if not taken:
        return slice(0)
    start, step, after = taken[0], taken.step, taken[-1] + (1 if taken.step > 0 else -1)
    first, reaches_end = 0 if step > 0 else size - 1, not 0 <= taken[-1] + step < size
    return slice(
        None if start == first else start,
        None if reaches_end else after,
        None if step == 1 else step,
    )


@spell.register
def _slice(op: SliceOp, node: Node, operands: Sequence[Code], speller: Speller) -> Code:
    slices = map(sliced, op.ranges, node.inputs[0].shape)
    return index(operands[0], [*[ALL] * speller.lead(node), *slices])


@spell.register
def _pad(op: PadOp, node: Node, operands: Sequence[Code], speller: Speller) -> Code:
    widths = ((0, 0),) * speller.lead(node) + op.widths
    value = np.array(op.value).astype(node.dtype).item()
    fill = None if repr(value) in ("0", "0.0", "False") else value
    return call("pad", operands[0], widths[0] if len(widths) == 1 else widths, constant_values=fill)


@spell.register
def _diagonal(op: DiagonalOp, node: Node, operands: Sequence[Code], speller: Speller) -> Code:
    axes = (op.axis1 + speller.lead(node), op.axis2 + speller.lead(node))
    return call("diagonal", operands[0], op.offset, *(() if axes == (0, 1) else axes))


@spell.register
def _window(op: WindowOp, node: Node, operands: Sequence[Code], speller: Speller) -> Code:
    lead = speller.lead(node)
    axes = tuple(axis + lead for axis in op.axes)
    every = call("lib.stride_tricks.sliding_window_view", operands[0], op.spans, axes)
    steps = dict(zip(axes, op.steps))
    strides = [*(steps.get(axis, 1) for axis in range(lead + node.inputs[0].ndim)), *op.dilations]
    return index(every, (ALL if step == 1 else slice(None, None, step) for step in strides))


@spell.register
def _concatenate(op: ConcatenateOp, node: Node, operands: Sequence[Code], speller: Speller) -> Code:
    batch = speller.batch_axis(node.batch)
    pieces = [
        call("broadcast_to", code, (*batch, *x.shape)) if batch and not x.batched else code
        for x, code in zip(node.inputs, operands)
    ]
    return call("concatenate", pieces, axis=op.axis + len(batch) or None)


@spell.register
def _iota(op: Iota, node: Node, operands: Sequence[Code], speller: Speller) -> Code:
    return call("arange", op.size)


@spell.register
def _check_index(op: CheckIndex, node: Node, operands: Sequence[Code], speller: Speller) -> Code:
    """Both forms raise, as a run does, for an index that is out of range."""
    if op.wraps:
        return index(call("arange", op.size), operands)
    wide = node.inputs[0].dtype == np.uint64
    indices = method(operands[0], "astype", node.dtype) if wide else operands[0]
    return call("ravel_multi_index", (indices,), (op.size,))


def all_batched(node: Node, operands: Sequence[Code], speller: Speller) -> list[Code]:
    """The operands, of which either all or none start with a batch axis, if only of length 1."""
    lead = max(map(speller.lead, node.inputs))
    return [
        index(code, [None] * (lead - speller.lead(x))) for x, code in zip(node.inputs, operands)
    ]


@spell.register
def _gather(op: GatherOp, node: Node, operands: Sequence[Code], speller: Speller) -> Code:
    xs = all_batched(node, operands, speller)
    return call("take_along_axis", *xs, op.axis + speller.lead(node))


@spell.register
def _sort(op: SortOp | ArgSortOp, node: Node, operands: Sequence[Code], speller: Speller) -> Code:
    axis = None if op.axis == node.ndim - 1 else op.axis + speller.lead(node)
    if isinstance(op, SortOp):
        return call("sort", operands[0], axis=axis)
    return call("argsort", operands[0], axis=axis, stable=True)


@spell.register
def _cholesky(op: CholeskyOp, node: Node, operands: Sequence[Code], speller: Speller) -> Code:
    return call("linalg.cholesky", *operands)


@spell.register
def _determinant(
    op: LogDetOp | DeterminantSignOp, node: Node, operands: Sequence[Code], speller: Speller
) -> Code:
    part = "logabsdet" if isinstance(op, LogDetOp) else "sign"
    return make("attribute", part, (call("linalg.slogdet", *operands),))


@spell.register
def _scan(op: ScanOp, node: Node, operands: Sequence[Code], speller: Speller) -> Code:
    counter = symbol("i")
    own = [symbol("carry#", x.ndim) for x in op.body.inputs]
    carries, sequences, captures = op.split(own)
    steps = [
        index(whole, [*[ALL] * speller.lead(x), counter]).with_ndim(x.ndim)
        for whole, x in zip(sequences, op.body.inputs[op.carries :])
    ]
    # Two Scans may share a body, but each has symbols of its own.
    varying = set(op.body.inputs)
    for inner in op.body.nodes():
        if not varying.isdisjoint(inner.inputs):
            varying.add(inner)
            speller.codes.pop(inner, None)
    speller.codes.update(zip(op.body.inputs, (*carries, *steps, *captures)))
    outputs = speller.write([*op.body.outputs, *op.body.checks])
    nexts, ys = outputs[: op.carries], outputs[op.carries :]
    order = call("range", op.length)
    loop = Loop(
        counter=counter,
        steps=call("reversed", order) if op.reverse else order,
        carries=tuple(carries),
        captures=(*sequences, *captures),
        next_carries=tuple(nexts),
        lists=tuple(symbol("ys#") for _ in ys),
        ys=tuple(ys),
        length=op.length,
    )
    return Code("loop", inputs=tuple(operands), loop=loop)


@spell.register
def _output(op: Output, node: Node, operands: Sequence[Code], speller: Speller) -> Code:
    (results,) = operands
    if results.loop is None:
        return index(results, [op.index])
    place = (*results.loop.carries, *results.loop.lists)[op.index]
    result = make("result", "", (results, place))
    if op.index < len(results.loop.carries):
        return result
    if not results.loop.length:
        return call("zeros", speller.shape(node), node.dtype)
    return call("stack", result, axis=speller.lead(node) or None)


def axis_argument(axes: Sequence[int], rank: int) -> int | tuple[int, ...] | None:
    """`axis=` for a reduction; None if it is over all."""
    return None if len(axes) == rank else one_or_all(axes)
