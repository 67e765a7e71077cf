"""Lets a sweep start before its number of examples is known.

The gradient of a mean starts from `1 / n`, which a stream reveals only at its end. But that factor
passes through the whole backward sweep, so it can be applied to the sums afterwards. The *degree*
of a node is the power of `n` that its value is proportional to.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

from graphc.ir import Batch, Computation, Constant, Node, Output, building, rebuild, with_inputs
from graphc.ir.dtypes import FLOAT16, FLOAT64, INT64
from graphc.ops import primitives
from graphc.ops.batch import combines_examples
from graphc.ops.elementwise import apply, cast
from graphc.transforms.forms import function, is_sum, uniform

Degree: TypeAlias = Any
"""An int, `_ANY`, None if the value is no power of `n`, or a tuple of these for several results."""

_ANY = "any"  # Zero has every degree.
_LINEAR = (
    primitives.View,
    primitives.ReshapeOp,
    primitives.ConcatenateOp,
    primitives.BatchBroadcastOp,
)


def defer_count(computation: Computation, batch: Batch) -> Computation:
    """The same values, with `n` taken out of every sum over `batch` that allows it."""
    order = computation.nodes()
    counts = [x for x in order if x.op == primitives.BatchSizeOp(batch)]
    if not counts:
        return computation
    degrees = _degrees(order, dict.fromkeys(counts, 1))
    sums = [
        x
        for x in order
        if _is_total(x) and degrees[x] not in (0, _ANY, None) and x.dtype.kind == "f"
        # Without its factor, such a sum would soon overflow.
        if x.dtype != FLOAT16
    ]
    units = rebuild(sums, replacements=dict.fromkeys(counts, Constant(1, INT64)))
    # An empty batch has sums of 0, whatever the factor.
    n = cast(apply("maximum", counts[0], Constant(1, INT64)), FLOAT64)
    scaled = {}
    for total, unit in zip(sums, units):
        with building(total.provenance):
            factor = apply("power", n, Constant(degrees[total], FLOAT64))
            scaled[total] = cast(apply("multiply", cast(unit, FLOAT64), factor), total.dtype)
    return computation.with_roots(rebuild(computation.roots, with_inputs, scaled))


def _is_total(node: Node) -> bool:
    """Whether the node is a batch reduction, or an unbatched result of a loop over a batch."""
    if isinstance(node.op, Output):
        return node.inputs[0].batched and not node.batched
    return combines_examples(node)


def _degrees(order: Iterable[Node], known: dict[Node, Degree]) -> dict[Node, Degree]:
    for node in order:
        if node not in known:
            known[node] = _degree(node, [known[x] for x in node.inputs])
    return known


def _degree(node: Node, operands: list[Degree]) -> Degree:
    op, name = node.op, function(node)
    if isinstance(op, Output):
        return operands[0][op.index] if isinstance(operands[0], tuple) else operands[0]
    if isinstance(op, primitives.ScanOp):
        return _loop_degrees(op, operands)
    if isinstance(node, Constant):
        return _ANY if uniform(node) == 0 else 0
    if isinstance(op, primitives.PadOp) and op.value != 0:
        return _common([0, *operands])
    if (
        isinstance(op, _LINEAR)
        or is_sum(node)
        or name in ("add", "subtract", "negative")
        or (name == "cast" and node.dtype.kind == "f" and node.dtype != FLOAT16)
    ):
        return _common(operands)
    if None in operands:
        return None

    powers = [0 if degree == _ANY else degree for degree in operands]
    if name == "multiply" or isinstance(op, primitives.Contract):
        return _ANY if _ANY in operands else sum(powers)
    if name == "divide":
        return _ANY if operands[0] == _ANY else powers[0] - powers[1]
    if name == "where" or isinstance(op, primitives.ScatterOp):
        return None if powers[0] else _common(operands[1:])
    if isinstance(op, primitives.GatherOp):
        return None if powers[1] else operands[0]
    return None if any(powers) else 0


def _loop_degrees(op: primitives.ScanOp, operands: Sequence[Degree]) -> tuple[Degree, ...]:
    """A carry has a degree if it has that one at every step."""
    carries, rest = list(operands[: op.carries]), operands[op.carries :]
    while True:
        degrees = _degrees(op.body.nodes(), dict(zip(op.body.inputs, [*carries, *rest])))
        outputs = [degrees[x] for x in op.body.outputs]
        merged = [_common(pair) for pair in zip(carries, outputs)]
        if merged == carries:
            return (*carries, *outputs[op.carries :])
        carries = merged


def _common(degrees: Iterable[Degree]) -> Degree:
    distinct = set(degrees) - {_ANY}
    return None if len(distinct) > 1 else next(iter(distinct), _ANY)
