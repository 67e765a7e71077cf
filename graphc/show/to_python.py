"""A graph as the source of a NumPy function. It is the lowered graph, so no NaN moves."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from graphc.errors import FeedError, GraphError
from graphc.ir import Batch, Computation, Constant, Node, Placeholder, Variable, label, topological
from graphc.ops import primitives as ops
from graphc.ops.linalg import SolveOp, SolveTriangularOp
from graphc.runtime.editing import placeholders
from graphc.runtime.forms import Form, signature
from graphc.runtime.prepared import Prepared
from graphc.runtime.text import Text
from graphc.show.code import Code, call, code_of, index, method, symbol
from graphc.show.helpers import HELPERS
from graphc.show.lines import Line, Lines
from graphc.show.names import distinct_names, identifier
from graphc.show.python import PythonPrinter
from graphc.show.spelling import MOST_WRITTEN_OUT, Speller, array, axis_argument, number

_BUILTINS = ("range", "reversed", "len", "bytes.fromhex")
_RESERVED = {"np", "math", "bytes", "list", "map", "sum", "tuple", "zip", *HELPERS, *_BUILTINS}
"""Constants are global, so they must not hide a built-in that a helper calls."""


def to_python(fetches: Any, inputs: Sequence[Node], name: str = "f") -> str:
    """The source of a function of `inputs` that computes the fetches, and needs only NumPy.

    Batched inputs and results have the batch as their first axis. A Variable that is not an input
    is written out with its present value. The function also takes `seed` if the graph draws, and
    `n` if no input tells the number of examples.
    """
    if not isinstance(name, str) or name != identifier(name) or name in _RESERVED:
        raise GraphError(f"to_python cannot call a function {name!r}: give another identifier")
    form, given = Form(signature(fetches)), _checked(inputs)
    others = [x for x in placeholders(form.outputs) if x not in given]
    prepared = Prepared(Computation((*given, *others), tuple(form.outputs)))
    lowered = prepared.lowered

    speller = _WholeBatches()
    for leaf, node in zip(given, lowered.inputs):
        speller.add_input(leaf, node)
    for leaf, node in zip(others, lowered.inputs[len(given) :]):
        if leaf in prepared.needed:
            speller.add_default(leaf, node)
    if prepared.draws:
        speller.add_seed(lowered.inputs[-1])
    codes = speller.write(lowered.roots)
    checks = codes[len(form.outputs) :]

    body = Lines(repeat=0, always=dict.fromkeys(checks, "checked#"))
    results = body.add(codes)[: len(form.outputs)]
    return speller.source(name, body.lines, code_of(form.rebuild(results)))


def _checked(inputs: Any) -> dict[Node, None]:
    given = [inputs] if isinstance(inputs, Node) else inputs
    if not isinstance(given, list | tuple):
        raise GraphError(f"to_python needs a list of inputs, not {inputs!r:.60}")
    for x in given:
        if not isinstance(x, Placeholder | Variable):
            raise GraphError(f"An input must be a Placeholder or a Variable, not {x!r:.60}")
    if len(set(given)) < len(given):
        raise GraphError("to_python got the same input twice")
    return dict.fromkeys(given)


class _WholeBatches(Speller):
    """Arrays of batched nodes have the batch as their first axis."""

    def __init__(self) -> None:
        super().__init__()
        self._parameters: list[Code] = []
        self._sizes: dict[Batch, Code] = {}
        self._constants: list[Line] = []
        self._opening: list[Line] = []
        self._seed: Code | None = None

    def add_input(self, leaf: Node, node: Node) -> None:
        code = self.codes[node] = symbol(leaf.name or "x#")
        self._parameters.append(code)
        self._opening.append(Line(code, call("asarray", code, leaf.dtype)))
        if leaf.batch is not None and leaf.batch not in self._sizes:
            self._opening.append(Line(self._new_size(leaf.batch), call("len", code)))

    def add_default(self, leaf: Placeholder, node: Node) -> None:
        if leaf.default is None:
            raise FeedError(f"The Placeholder {label(leaf)} is not among the inputs", leaf.source)
        code = self._constant(Constant(leaf.default), leaf.name)
        self.codes[node] = call("broadcast_to", code, self.shape(leaf)) if leaf.batched else code

    def add_seed(self, node: Node) -> None:
        self._seed = symbol("seed")
        self.codes[node] = call("uint64", self._seed)

    def batch_axis(self, batch: Batch | None) -> tuple[Code, ...]:
        if batch is not None and batch not in self._sizes:
            self._parameters.append(self._new_size(batch))
        return () if batch is None else (self._sizes[batch],)

    def _new_size(self, batch: Batch) -> Code:
        return self._sizes.setdefault(batch, symbol("n" if batch is True else f"n_{batch}"))

    def code(self, node: Node) -> Code:
        if isinstance(node, Variable):
            if node.value is None:
                message = f"The Variable {label(node)} has no value: set it, or make it an input"
                raise GraphError(message, node.source)
            return self._constant(Constant(node.value), node.name)
        if isinstance(node, Constant):
            return self._constant(node, node.name) if node.shape else array(node)
        xs = [self.codes[x] for x in node.inputs]
        if isinstance(node.op, ops.Elementwise) and len(xs) > 1:
            # One number needs no dtype of its own, since the operand beside it has that.
            for position, x in enumerate(node.inputs[-2:], -2):
                if isinstance(x, Constant) and not x.shape and x.dtype.kind != "b":
                    xs[position] = number(x)
                    break
        if code := self._across_examples(node, xs) or self.primitive(node, xs):
            return code
        raise GraphError(f"to_python cannot write {label(node)} with NumPy alone", node.source)

    def _constant(self, node: Constant, name: str | None) -> Code:
        value = array(node) if node.size <= MOST_WRITTEN_OUT else _from_bytes(node)
        self._constants.append(Line(code := symbol(name or "c#"), value))
        return code

    def _across_examples(self, node: Node, operands: list[Code]) -> Code | None:
        """The ops that a formula, which has no batch axis, words in another way."""
        match op := node.op:
            case ops.BatchSizeOp():
                return call("int64", *self.batch_axis(op.batch))
            case ops.BatchIndexOp():
                return call("arange", *self.batch_axis(op.batch))
            case ops.BatchBroadcastOp():
                return call("broadcast_to", operands[0], self.shape(node))
            case ops.BatchToAxisOp() | ops.AxisToBatchOp():
                return operands[0]
            case ops.Reduce():
                return self._reduce(op, node, operands[0])
            case ops.ScatterOp():
                lead = max(map(self.lead, node.inputs))
                shape = (1,) * op.over_batch + self.shape(node)
                code = call("scatter_add", *self.all_batched(node, operands), op.axis + lead, shape)
                return index(code, [0] * op.over_batch)
            case SolveOp():
                return self._solve(op, node, *operands)
        return None

    def _reduce(self, op: ops.Reduce, node: Node, code: Code) -> Code:
        (x,) = node.inputs
        axes = (0,) * op.over_batch + tuple(axis + self.lead(x) for axis in op.axes)
        axis = axis_argument(axes, x.ndim + self.lead(x))
        if node.dtype == bool:
            return call("any" if op.kind in ("sum", "max") else "all", code, axis=axis)
        if op.kind == "sum" and node.dtype.kind == "f" and node.dtype != np.float64:
            # NumPy adds rows in a plain loop, which loses much in float32.
            return method(call("sum", code, axis=axis, dtype=np.dtype(float)), "astype", node.dtype)
        widens = op.kind in ("sum", "prod") and node.dtype.kind != "f"
        return call(op.kind, code, axis=axis, dtype=node.dtype if widens else None)

    def _solve(self, op: SolveOp, node: Node, a: Code, b: Code) -> Code:
        left, right = node.inputs
        if isinstance(op, SolveTriangularOp):
            a = call("tril" if op.lower else "triu", a)
        column = [..., None] * (right.ndim == 1)
        rank = max(left.ndim, right.ndim)
        a, b = self.ranked(left, a, rank), index(self.ranked(right, b, rank - bool(column)), column)
        return index(call("linalg.solve", a, b), [..., 0] if column else [])

    def source(self, name: str, lines: list[Line], result: Code) -> str:
        """The module: imports, constants, helpers, and the function."""
        seeds = [self._seed] if self._seed else []
        used = set(topological([result, *(line.value for line in lines)]))
        opening = [x for x in self._opening if x.target in used or x.value.text != "len"]
        everything = [*self._constants, *opening, *lines, Line(None, result)]
        names = distinct_names([*self._parameters, *seeds], everything, {name, *_RESERVED})
        printer = PythonPrinter(names, _qualified)

        called = {x.text for x in used if x.kind == "call"}
        helpers = [text for helper, text in HELPERS.items() if helper in called]
        parameters = [names[x] for x in self._parameters] + [f"{names[x]}=0" for x in seeds]
        function = [
            '@np.errstate(all="ignore")',
            f"def {name}({', '.join(parameters)}):",
            *(f"    {printer.line(line)}" for line in (*opening, *lines)),
            f"    return {printer.text(result)}",
        ]
        imports = "import math\n" * any("math." in text for text in helpers) + "import numpy as np"
        constants = "\n".join(map(printer.line, self._constants))
        parts = ["\n\n".join(filter(None, [imports, constants])), *helpers, "\n".join(function)]
        return Text("\n\n\n".join(parts) + "\n")


def _qualified(name: str) -> str:
    return name if name in HELPERS or name in _BUILTINS else f"np.{name}"


def _from_bytes(node: Constant) -> Code:
    """Weights, exact and quick to parse."""
    little = node.value.astype(node.dtype.newbyteorder("<"))
    flat = call("frombuffer", call("bytes.fromhex", little.tobytes().hex()), little.dtype.str)
    return method(flat, "reshape", *node.shape)
