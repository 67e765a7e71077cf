"""Branches and loops."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from onnx import GraphProto

from graphc import graph, ops
from graphc.errors import GraphError, ShapeError
from graphc.ir import Constant, Node
from graphc.onnx.table import Ints, Site, converts
from graphc.onnx.values import MixesExamples, Value, common_place, position, reshaped
from graphc.ops.primitives import Iota

Nodes = tuple[Node, ...]

_ENDLESS = 2**31 - 1
"""Exporters write a `while` loop with the largest int32 or int64 as its count."""


@converts("If")
def branch(
    condition: Value, *, then_branch: GraphProto, else_branch: GraphProto, site: Site
) -> list[Value]:
    """A condition that is not fixed computes both branches, and selects."""
    if (fixed := site.folder.constant(condition)) is not None:
        return site.call(then_branch if fixed.item() else else_branch, [])
    test, yes, no = _scalar(condition), site.call(then_branch, []), site.call(else_branch, [])
    if [x.shape for x in yes] != [x.shape for x in no]:
        return yes if site.folder.array(condition).item() else no
    return [a.like(ops.Where(test, a.node, _in_place_of(a, b, site))) for a, b in zip(yes, no)]


def _scalar(x: Value) -> Node:
    if x.place:
        raise MixesExamples("its condition has the batch axis")
    return reshaped(x.node, ())


def _in_place_of(old: Value, new: Value, site: Site) -> Node:
    """The node of `new`, which must have the batch where `old` has it."""
    if site.folder.batch_size is None and old.shape == new.shape:
        return reshaped(new.node, old.node.shape)  # A batch of one can lie in any axis of one.
    common_place([old, new])
    return new.node


@converts("Scan")
def scan(
    *inputs: Value,
    body: GraphProto,
    num_scan_inputs: int,
    site: Site,
    scan_input_axes: Ints | None = None,
    scan_input_directions: Ints | None = None,
    scan_output_axes: Ints | None = None,
    scan_output_directions: Ints | None = None,
) -> list[Value]:
    if site.version < 9:
        raise GraphError("the form of opset 8 is not supported")
    states, sequences = inputs[:-num_scan_inputs], inputs[-num_scan_inputs:]
    unset = [0] * (len(inputs) + len(body.output))
    sequences = tuple(
        _moved(_flipped(x, axis, backwards), axis, 0)
        for x, axis, backwards in zip(
            sequences, scan_input_axes or unset, scan_input_directions or unset
        )
    )
    emitted: list[Value] = []

    def step(carry: Nodes, elements: Nodes) -> tuple[Nodes, Nodes]:
        arguments = [
            *(state.like(node) for state, node in zip(states, carry)),
            *(x.without(node, [0]) for x, node in zip(sequences, elements, strict=True)),
        ]
        results = site.call(body, arguments)
        emitted[:] = results[len(states) :]
        carry = tuple(_in_place_of(old, new, site) for old, new in zip(states, results))
        return carry, _nodes(emitted)

    last, stacks = graph.Scan(step, _nodes(states), _nodes(sequences))
    stacked = [
        _moved(_flipped(_stacked(y, stack), 0, backwards), 0, axis)
        for y, stack, axis, backwards in zip(
            emitted, stacks, scan_output_axes or unset, scan_output_directions or unset
        )
    ]
    return [*(state.like(node) for state, node in zip(states, last)), *stacked]


@converts("Loop")
def loop(
    count: int | None = None,
    condition: Value | None = None,
    *states: Value,
    body: GraphProto,
    site: Site,
) -> list[Value]:
    """Takes every step of the count. Once the condition fails, the states stay as they are."""
    if count is None or count >= _ENDLESS:
        raise GraphError("it has no trip count, but the number of steps must be static")
    yes = Value(Constant(np.True_))
    going = condition or yes
    emitted: list[Value] = []

    def step(carry: Nodes, index: Node) -> tuple[Nodes, Nodes]:
        active, *old = carry
        arguments = [state.like(node) for state, node in zip(states, old)]
        goes_on, *results = site.call(body, [Value(index), yes, *arguments])
        emitted[:] = results[len(states) :]
        goes_on = yes if condition is None else goes_on
        if emitted and not (site.folder.array(going).all() and site.folder.constant(goes_on)):
            raise ShapeError("it may stop early, but the length of its outputs must be static")
        new = [_in_place_of(state, result, site) for state, result in zip(states, results)]
        if any(a.shape != b.shape for a, b in zip(new, old)):
            raise ShapeError("a value changes its shape from step to step")
        kept = [ops.Where(active, a, b) for a, b in zip(new, old, strict=True)]
        return (active & _scalar(goes_on), *kept), _nodes(emitted)

    (_, *last), stacks = graph.Scan(step, (_scalar(going), *_nodes(states)), Iota(max(count, 0))())
    return [*(x.like(node) for x, node in zip(states, last)), *map(_stacked, emitted, stacks)]


def _nodes(values: Sequence[Value]) -> Nodes:
    return tuple(x.node for x in values)


def _stacked(step: Value, stack: Node) -> Value:
    return step.shifted(stack, -1, 1)


def _flipped(x: Value, axis: int, backwards: int) -> Value:
    own = x.axis(axis)
    return x.like(ops.Flip(x.node, own)) if backwards else x


def _moved(x: Value, source: int, target: int) -> Value:
    order = list(range(x.rank))
    order.insert(position(target, x.rank), order.pop(position(source, x.rank)))
    return x if order == sorted(order) else x.transposed(order)
