"""Finds the operation whose derivative rule is wrong."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Sequence

import numpy as np

from graphc.gradcheck.numerical import change
from graphc.gradcheck.probe import Probe
from graphc.gradcheck.smoothness import Floats
from graphc.ir import Node, Output, building, label, rebuild, topological
from graphc.ops import Where
from graphc.ops.scan import ScanOp
from graphc.transforms.derivatives.backward import has_own_rule
from graphc.transforms.derivatives.custom_gradient import CustomGradientOp

_UNROLLED_STEPS = 8


def culprit(
    probe: Probe, roots: Sequence[Node], position: int, index: tuple[int, ...], step: float
) -> Node | None:
    """The first node whose derivative by one element of one target disagrees with differences.

    All that comes before it is right, so the fault is its own. A random mixture of the first `k`
    nodes is wrong as soon as one of them is, which lets `k` be found by bisection.
    """
    nodes = _suspects(roots)
    values, offset = probe.function(nodes), probe.offsets[position]
    start, ends = offset[index].copy(), []
    for point in (start - step, start + step, start):
        offset[index] = point
        ends.append(values())

    random = np.random.default_rng(0)
    terms, weights, shares = [], [], []
    for node, before, after, value in zip(nodes, *ends):
        slope = change(before, after) / (2 * step)
        finite = np.isfinite(slope) & np.isfinite(value)
        slope, value = np.where(finite, slope, 0), np.where(finite, value, 0)
        weights.append(_even_weight(slope, value, random))
        shares.append(np.sum(weights[-1] * slope))
        terms.append(node if finite.all() else Where(probe.feed(node, finite * 1.0) > 0, node, 0))

    def is_wrong(last: int) -> bool:
        gradient = probe.gradients(terms[: last + 1], weights[: last + 1])[position]
        return not abs(probe.evaluate([gradient])[0][index] - sum(shares[: last + 1])) < 1e-4

    first = bisect_left(range(len(nodes)), True, key=is_wrong)
    if first == len(nodes):
        return None
    found = nodes[first].inputs[0] if isinstance(nodes[first].op, Output) else nodes[first]
    inner = _opened(found)
    deeper = culprit(probe, inner, position, index, step) if inner else None
    return found if deeper is None else deeper


def describe(node: Node | None) -> str:
    """The sentence of a report that names the culprit."""
    if node is None:
        return (
            "No operation's rule is wrong by itself: rounding may be spoiling the differences, "
            "so try other inputs or a larger atol"
        )
    name = "" if node.name is None else f" {node.name!r}"
    lines = [f"The derivative rule of {node.op.name}{name} is wrong"]
    if node.op.name in ("StopGradient", "StraightThrough"):
        lines[0] += ", as it is meant to be: check the graph without it"
    if node.source is not None:
        lines.append(f"built at {node.source}")
    if (origin := node.provenance.origin) is not None:
        lines.append(f"in the gradient of {label(origin)}, built at {origin.source}")
    return "\n  ".join(lines)


def _suspects(roots: Sequence[Node]) -> list[Node]:
    """The float nodes that a gradient passes through, each after its inputs."""
    order = topological(roots)
    reached = set(roots)
    for node in reversed(order):
        if node in reached:
            positions = node.op.differentiable(node)
            if isinstance(node.op, CustomGradientOp):
                positions = positions[1:]  # Its value is cut off from the arguments on purpose.
            reached.update(node.inputs[position] for position in positions)
    return [node for node in order if node in reached and node.inputs and node.dtype.kind == "f"]


def _even_weight(slope: Floats, value: Floats, random: np.random.Generator) -> Floats:
    """Weights that give a node a share near 1, unless its slope is little more than rounding."""
    scale = np.abs(slope).sum() + 1e-3 * np.abs(value).max(initial=0) + 1e-4
    signs = np.where(slope < 0, -1, 1)
    return np.asarray(signs * random.uniform(0.5, 1.5, slope.shape) / scale)


def _opened(node: Node) -> Sequence[Node]:
    """The nodes inside a loop, or inside an op that is differentiated through its parts."""
    op = node.op
    with building(node.provenance):
        if not isinstance(op, ScanOp):
            simpler = None if has_own_rule(op) else op.decompose(*node.inputs)
            return [] if simpler is None or simpler in set(node.inputs) else [simpler]
        carries, sequences, captures = op.split(node.inputs)
        unrolled: list[Node] = []
        for step in range(op.length)[:: -1 if op.reverse else 1][:_UNROLLED_STEPS]:
            operands = (*carries, *(x[step] for x in sequences), *captures)
            outputs = rebuild(op.body.outputs, replacements=dict(zip(op.body.inputs, operands)))
            carries = outputs[: op.carries]
            unrolled += outputs
        return unrolled
