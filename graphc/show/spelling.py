"""The primitives in NumPy's words, for `formula` and `to_python` alike."""

from __future__ import annotations

import string
from collections.abc import Sequence
from typing import Any

import numpy as np

from graphc.ir import Batch, Constant, Node, Output, dependents, topological
from graphc.ops import primitives as ops
from graphc.ops.linalg import CholeskyOp, DeterminantSignOp, LogDetOp
from graphc.ops.sorting import ArgSortOp, SortOp
from graphc.show.code import (
    ALL,
    Code,
    Loop,
    binary,
    call,
    code_of,
    index,
    make,
    method,
    symbol,
    transposed,
    unary,
)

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

MOST_WRITTEN_OUT = 256
"""The elements of the largest array that is printed as numbers."""


class Speller:
    """Gives each node its Code. As it stands, it describes one example, with no batch axis."""

    def __init__(self) -> None:
        self.codes: dict[Node, Code] = {}

    def write(self, roots: Sequence[Node]) -> list[Code]:
        """The code of each root."""
        for node in topological(roots, self.codes):
            self.codes[node] = self.code(node)
        return [self.codes[root] for root in roots]

    def code(self, node: Node) -> Code:
        """The code of a node whose inputs have theirs."""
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

    def all_batched(self, node: Node, xs: Sequence[Code]) -> list[Code]:
        """The operands, of which all or none start with a batch axis, if only of length 1."""
        lead = max(map(self.lead, node.inputs))
        return [index(code, [None] * (lead - self.lead(x))) for x, code in zip(node.inputs, xs)]

    def primitive(self, node: Node, xs: Sequence[Code]) -> Code | None:
        """The node as an expression of its operands, or None if NumPy has no words for the op."""
        lead = self.lead(node)
        match op := node.op:
            case ops.Elementwise():
                xs = [self.ranked(x, code, node.ndim) for x, code in zip(node.inputs, xs)]
                return _elementwise(op, node, xs)
            case ops.Contract():
                return self._contraction(op, node, xs)
            case ops.TransposeOp(axes):
                return transposed(xs[0], (*range(lead), *(axis + lead for axis in axes)))
            case ops.BroadcastOp():
                x = self.ranked(node.inputs[0], xs[0], node.ndim)
                return call("broadcast_to", x, self.shape(node))
            case ops.ReshapeOp():
                return method(xs[0], "reshape", *(self.shape(node) or [()]))
            case ops.SliceOp():
                return index(xs[0], [*[ALL] * lead, *map(sliced, op.ranges, node.inputs[0].shape)])
            case ops.PadOp():
                value = np.array(op.value).astype(node.dtype).item()
                fill = None if repr(value) in ("0", "0.0", "False") else value
                widths = one_or_all(((0, 0),) * lead + op.widths)
                return call("pad", *xs, widths, constant_values=fill) if widths else xs[0]
            case ops.DiagonalOp():
                axes = (op.axis1 + lead, op.axis2 + lead)
                return call("diagonal", *xs, op.offset, *(() if axes == (0, 1) else axes))
            case ops.WindowOp():
                steps = {axis + lead: step for axis, step in zip(op.axes, op.steps)}
                every = call("lib.stride_tricks.sliding_window_view", *xs, op.spans, tuple(steps))
                strides = [steps.get(axis, 1) for axis in range(lead + node.inputs[0].ndim)]
                return index(
                    every, (ALL if n == 1 else np.s_[::n] for n in (*strides, *op.dilations))
                )
            case ops.ConcatenateOp():
                batch = self.batch_axis(node.batch)
                pieces = [
                    call("broadcast_to", code, (*batch, *x.shape)) if self.lead(x) < lead else code
                    for x, code in zip(node.inputs, xs)
                ]
                return call("concatenate", pieces, axis=op.axis + lead or None)
            case ops.Iota(size):
                return call("arange", size)
            # Both forms of the check raise, as a run does, for an index that is out of range.
            case ops.CheckIndex(size, wraps=True):
                return index(call("arange", size), xs)
            case ops.CheckIndex(size):
                wide = node.inputs[0].dtype == np.uint64
                indices = method(xs[0], "astype", node.dtype) if wide else xs[0]
                return call("ravel_multi_index", (indices,), (size,))
            case ops.GatherOp(axis):
                return call("take_along_axis", *self.all_batched(node, xs), axis + lead)
            case SortOp() | ArgSortOp():
                along = None if op.axis == node.ndim - 1 else op.axis + lead
                return call(op.name.lower(), *xs, axis=along, stable=type(op) is ArgSortOp or None)
            case CholeskyOp():
                return call("linalg.cholesky", *xs)
            case LogDetOp() | DeterminantSignOp():
                part = "logabsdet" if isinstance(op, LogDetOp) else "sign"
                return make("attribute", part, (call("linalg.slogdet", *xs),))
            case ops.ScanOp():
                return Code("loop", inputs=tuple(xs), loop=self._loop(op, xs))
            case Output(position):
                return self._result(position, node, xs[0])
        return None

    def _contraction(self, op: ops.Contract, node: Node, xs: Sequence[Code]) -> Code:
        labels = [("batch",) * self.lead(x) + own for x, own in zip(node.inputs, op.operands)]
        output = ("batch",) * self.lead(node) + op.output
        if len(labels) == 2 and all(0 < len(own) <= 2 for own in labels):
            for (a, b), (left, right) in ((xs, labels), (xs[::-1], labels[::-1])):
                inner = set(left) & set(right)
                rows, columns = ([x for x in own if x not in inner] for own in (left, right))
                if len(inner) == 1 and (*rows, *columns) == output:
                    a = transposed(a, map(left.index, (*rows, *inner)))
                    return binary(a, "@", transposed(b, map(right.index, (*inner, *columns))))
        is_large = len(labels) > 1 and self.lead(node) + op.over_batch
        return einsum(xs, labels, output, optimize=True if is_large else None)

    def _loop(self, op: ops.ScanOp, xs: Sequence[Code]) -> Loop:
        counter, body = symbol("i"), op.body
        own = [symbol("carry#", x.ndim, code.is_bare) for x, code in zip(body.inputs, xs)]
        carries, sequences, captures = op.split(own)
        steps = [
            index(whole, [*[ALL] * self.lead(x), counter]).with_ndim(x.ndim)
            for whole, x in zip(sequences, body.inputs[op.carries :])
        ]
        # Two Scans may share a body, but each has symbols of its own.
        for inner in dependents(body.nodes(), body.inputs):
            self.codes.pop(inner, None)
        self.codes.update(zip(body.inputs, (*carries, *steps, *captures)))
        outputs = self.write(body.roots)
        ys = {symbol("ys#"): y for y in outputs[op.carries :]}
        nexts = dict(zip(carries, outputs))
        return Loop(counter, op.length, op.reverse, nexts, [*sequences, *captures], ys)

    def _result(self, position: int, node: Node, results: Code) -> Code:
        if (loop := results.loop) is None:
            return index(results, [position])
        result = make("result", "", (results, [*loop.carries, *loop.ys][position]))
        if position < len(loop.carries):
            return result
        if not loop.length:
            return call("zeros", self.shape(node), node.dtype)
        return call("stack", result, axis=self.lead(node) or None)


def _elementwise(op: ops.Elementwise, node: Node, xs: Sequence[Code]) -> Code:
    x = xs[0]
    if op.function in _OPERATORS:
        return binary(x, _OPERATORS[op.function], xs[1])
    match op.function:
        case "invert" if node.dtype == bool and x.is_bare:  # `~True` is -2.
            return call("logical_not", x)
        case "negative" | "invert":
            return unary("-" if op.function == "negative" else "~", x)
        case "square":
            return binary(x, "**", 2)
        case "cast" if x.is_bare or (x.kind == "call" and not x.inputs):
            return call(node.dtype.name, x)
        case "cast":
            return method(x, "astype", node.dtype)
    return call({"loggamma": "gammaln"}.get(op.function, op.function), *op.params, *xs)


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
    xs: Sequence[Code], labels: Sequence[Sequence[Any]], output: Sequence[Any], **options: Any
) -> Code:
    """`einsum` over labels of any kind."""
    used = dict.fromkeys(label for own in labels for label in own)
    letters = dict(zip(used, string.ascii_letters[8:] + string.ascii_letters[:8]))
    *inputs, result = ("".join(letters[label] for label in own) for own in (*labels, output))
    return call("einsum", f"{','.join(inputs)}->{result}", *xs, **options).with_ndim(len(output))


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


def one_or_all(items: Sequence[Any]) -> Any:
    """Axes or sizes as NumPy's users write them: a single one without brackets."""
    return items[0] if len(items) == 1 else tuple(items)


def axis_argument(axes: Sequence[int], rank: int) -> Any:
    """`axis=` for a reduction; None if it is over all."""
    return None if len(axes) == rank else one_or_all(axes)
