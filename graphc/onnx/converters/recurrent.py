"""RNN, GRU and LSTM, each direction as one Scan."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal, TypeAlias

from graphc import graph, ops
from graphc.errors import GraphError
from graphc.ir import Node
from graphc.onnx.table import converts
from graphc.onnx.values import MixesExamples, Value
from graphc.ops.primitives import Iota

Nodes: TypeAlias = tuple[Node, ...]
Direction: TypeAlias = Literal["forward", "reverse", "bidirectional"]
Activation: TypeAlias = Callable[[Node], Node]

_ACTIVATIONS: dict[str, Activation] = {"relu": ops.ReLU, "sigmoid": ops.Sigmoid, "tanh": ops.Tanh}


@dataclass(frozen=True)
class Cell:
    """The weights of one direction that act on the state."""

    weights: Node
    bias: Node
    peepholes: Node | None
    activations: Sequence[Activation]
    resets_last: bool

    def recurrence(self, h: Node, gates: slice = slice(None)) -> Node:
        return h @ self.weights[gates].T + self.bias[gates]


def _rnn(cell: Cell, state: Nodes, x: Node) -> Nodes:
    return (cell.activations[0](x + cell.recurrence(state[0])),)


def _gru(cell: Cell, state: Nodes, x: Node) -> Nodes:
    (h,), (gate, squash) = state, cell.activations
    gates, rest = slice(2 * h.shape[-1]), slice(2 * h.shape[-1], None)
    update, reset = ops.Split(gate(x[..., gates] + cell.recurrence(h, gates)), 2, -1)
    recalled = (
        reset * cell.recurrence(h, rest) if cell.resets_last else cell.recurrence(reset * h, rest)
    )
    return ((1 - update) * squash(x[..., rest] + recalled) + update * h,)


def _lstm(cell: Cell, state: Nodes, x: Node) -> Nodes:
    (h, c), (gate, squash, output) = state, cell.activations
    enter, show, keep, fresh = ops.Split(x + cell.recurrence(h), 4, -1)
    if cell.peepholes is not None:
        to_enter, to_show, to_keep = ops.Split(cell.peepholes, 3, -1)
        enter, keep = enter + to_enter * c, keep + to_keep * c
    c = gate(keep) * c + gate(enter) * squash(fresh)
    if cell.peepholes is not None:
        show = show + to_show * c
    return gate(show) * output(c), c


def _recurrent(
    rule: Callable[[Cell, Nodes, Node], Nodes], usual: list[str]
) -> Callable[..., list[Value]]:
    def convert(
        x: Value,
        w: Value,
        r: Value,
        bias: Value | None = None,
        lengths: Value | None = None,
        initial_h: Value | None = None,
        initial_c: Value | None = None,
        peepholes: Value | None = None,
        *,
        direction: Direction,
        layout: int = 0,
        activations: list[str] | None = None,
        clip: float | None = None,
        linear_before_reset: int = 0,
    ) -> list[Value]:
        initial = [initial_h, initial_c][: 1 + (rule is _lstm)]
        if layout:
            x, initial = x.transposed((1, 0, 2)), [s and s.transposed((1, 0, 2)) for s in initial]
        _check_places(x, initial, lengths, [w, r, bias, peepholes])
        names = activations or usual * 2
        zeros = ops.Full((*x.node.shape[1:-1], r.shape[-1]), 0, x.dtype)
        passes = []
        for index in range(2 if direction == "bidirectional" else 1):
            both = ops.Full(2 * w.shape[1], 0, x.dtype) if bias is None else bias.node[index]
            input_bias, state_bias = ops.Split(both, 2)
            own = [_activation(name, clip) for name in names[index * len(usual) :][: len(usual)]]
            if rule is _lstm:  # The cell state is no sum of products, and is not clipped.
                own[-1] = _activation(names[index * 3 + 2], None)
            holes = None if peepholes is None else peepholes.node[index]
            cell = Cell(r.node[index], state_bias, holes, own, bool(linear_before_reset))
            start = tuple(zeros if s is None else s.node[index] for s in initial)
            inputs = x.node @ w.node[index].T + input_bias
            backwards = direction == "reverse" or index == 1
            passes.append(_sweep(partial(rule, cell), start, inputs, lengths, backwards))
        ys, *states = zip(*passes)
        y = x.shifted(ops.Stack(ys, 1), 0, 1)
        last = [x.like(ops.Stack(each)) for each in states]
        if layout:
            return [y.transposed((2, 0, 1, 3)), *(s.transposed((1, 0, 2)) for s in last)]
        return [y, *last]

    return convert


def _check_places(
    x: Value,
    initial: Sequence[Value | None],
    lengths: Value | None,
    weights: Sequence[Value | None],
) -> None:
    x.axes((0, 2))
    places = [(s, x.place) for s in initial] + [(w, None) for w in weights]
    places.append((lengths, x.place and x.place.at(0)))
    if any(value is not None and value.place != place for value, place in places):
        raise MixesExamples("its inputs do not have the batch in the same axis")


def _activation(name: str, clip: float | None) -> Activation:
    if name.lower() not in _ACTIVATIONS:
        raise GraphError(f"the activation {name!r} is not supported")
    function = _ACTIVATIONS[name.lower()]
    return function if clip is None else lambda x: function(ops.Clip(x, -clip, clip))


def _sweep(
    advance: Callable[[Nodes, Node], Nodes],
    start: Nodes,
    inputs: Node,
    lengths: Value | None,
    backwards: bool,
) -> Nodes:
    """Every step's output, and then the last states. Past its length, a sequence stands still."""

    def step(state: Nodes, each: Nodes) -> tuple[Nodes, Node]:
        x, index = each
        new = advance(state, x)
        if lengths is None:
            return new, new[0]
        active = ops.ExpandDims(index < lengths.node, -1)
        return tuple(ops.Where(active, a, b) for a, b in zip(new, state)), ops.Where(
            active, new[0], 0
        )

    last, ys = graph.Scan(step, start, (inputs, Iota(inputs.shape[0])()), reverse=backwards)
    return (ys, *last)


_IGNORED = ("hidden_size", "output_sequence")
converts("RNN", ignore=_IGNORED)(_recurrent(_rnn, ["Tanh"]))
converts("GRU", ignore=_IGNORED)(_recurrent(_gru, ["Sigmoid", "Tanh"]))
converts("LSTM", ignore=_IGNORED)(_recurrent(_lstm, ["Sigmoid", "Tanh", "Tanh"]))
