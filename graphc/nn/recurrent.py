"""Recurrent layers over `(time, features)`, with PyTorch's formulas and order of gates."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any, TypeAlias

import numpy as np

from graphc import graph
from graphc.errors import ShapeError
from graphc.ir import Node, NodeLike
from graphc.nn.checks import check_sizes, check_switches, shaped, within_length
from graphc.nn.layer import Layer
from graphc.nn.linear import biased

_State: TypeAlias = tuple[Node, ...]
"""The first part is also the step's output."""


class _Recurrent(Layer, ABC):
    """The weights of `gates` gates side by side, and the loop over time."""

    def __init__(self, n_in: int, size: int, gates: int, bias: bool, name: str | None) -> None:
        super().__init__(name=name)
        check_sizes(self, n_in=n_in, size=size)
        check_switches(self, bias=bias)
        self.n_in, self.size = n_in, size
        bound, width = size**-0.5, gates * size
        self.input_weight = self._uniform("input_weight", (n_in, width), bound)
        self.state_weight = self._uniform("state_weight", (size, width), bound)
        self.input_bias = self._optional(bias, "input_bias", (width,), bound)
        self.state_bias = self._optional(bias, "state_bias", (width,), bound)

    @abstractmethod
    def _advance(self, from_input: Node, state: _State) -> _State:
        """The next state, given the input's part of the gates."""

    def _from_input(self, x: NodeLike) -> Node:
        return biased(shaped(self, x, ..., self.n_in) @ self.input_weight, self.input_bias)

    def _from_state(self, h: Node) -> Node:
        return biased(h @ self.state_weight, self.state_bias)

    def _start(self, given: NodeLike | None, from_input: Node) -> Node:
        if given is None:
            return graph.Full((self.size,), 0, from_input.dtype)
        part = shaped(f"The state of {self}", given, ..., self.size)
        return part.astype(np.promote_types(part.dtype, from_input.dtype))

    def _step(self, x: NodeLike, state: tuple[NodeLike | None, ...]) -> _State:
        from_input = self._from_input(x)
        return self._advance(from_input, tuple(self._start(part, from_input) for part in state))

    def _loop(
        self,
        xs: NodeLike,
        state: tuple[NodeLike | None, ...],
        length: NodeLike | None,
        reverse: bool,
    ) -> tuple[Node, _State]:
        xs = shaped(self, xs, "time", self.n_in)
        live = None
        if length is not None:
            live = within_length(f"the length of {self}", length, xs.shape[0])
            xs = graph.Where(live[:, None], xs, 0)  # Padding may hold anything, NaN too.
        from_inputs = self._from_input(xs)
        start = tuple(self._start(part, from_inputs) for part in state)

        def step(old: _State, from_input: Node) -> tuple[_State, Node]:
            new = self._advance(from_input, old)
            return new, new[0]

        def masked_step(old: _State, now: tuple[Node, Node]) -> tuple[_State, Node]:
            from_input, counts = now
            new, output = step(old, from_input)
            kept = tuple(graph.Where(counts, a, b) for a, b in zip(new, old))
            return kept, graph.Where(counts, output, 0)

        if live is None:
            last, outputs = graph.Scan(step, start, from_inputs, reverse=reverse)
        else:
            last, outputs = graph.Scan(masked_step, start, (from_inputs, live), reverse=reverse)
        return outputs, last


class GRU(_Recurrent):
    """A gated recurrent unit (Cho et al. 2014). The gates are reset, update and candidate."""

    def __init__(self, n_in: int, size: int, bias: bool = True, *, name: str | None = None) -> None:
        super().__init__(n_in, size, 3, bias, name)

    def __call__(
        self,
        xs: NodeLike,
        state: NodeLike | None = None,
        *,
        length: NodeLike | None = None,
        reverse: bool = False,
    ) -> tuple[Node, Node]:
        """Every step's output, and the last state. Steps past `length` give zeros.

        `xs` is `(time, n_in)`. The last state is that at `length`.
        """
        outputs, (h,) = self._loop(xs, (state,), length, reverse)
        return outputs, h

    def step(self, x: NodeLike, state: NodeLike | None = None) -> Node:
        """The state after one input."""
        return self._step(x, (state,))[0]

    def _advance(self, from_input: Node, state: _State) -> _State:
        (h,) = state
        x_reset, x_update, x_candidate = graph.Split(from_input, 3, -1)
        h_reset, h_update, h_candidate = graph.Split(self._from_state(h), 3, -1)
        reset, update = graph.Sigmoid(x_reset + h_reset), graph.Sigmoid(x_update + h_update)
        candidate = graph.Tanh(x_candidate + reset * h_candidate)
        return (candidate + update * (h - candidate),)


class LSTM(_Recurrent):
    """A long short-term memory, whose state is `(h, c)`. The gates are input, forget, cell, output.

    With `peephole=True` (Gers and Schmidhuber 2000) the rows of `peephole`, `(3, size)`, let the
    input and forget gates see the old cell, and the output gate the new one.
    """

    def __init__(
        self,
        n_in: int,
        size: int,
        bias: bool = True,
        peephole: bool = False,
        *,
        name: str | None = None,
    ) -> None:
        super().__init__(n_in, size, 4, bias, name)
        self.peephole = self._optional(peephole, "peephole", (3, size), size**-0.5)

    def __call__(
        self,
        xs: NodeLike,
        state: tuple[NodeLike, NodeLike] | None = None,
        *,
        length: NodeLike | None = None,
        reverse: bool = False,
    ) -> tuple[Node, tuple[Node, Node]]:
        """Every step's output, and the last state, as for `GRU`."""
        outputs, (h, c) = self._loop(xs, self._pair(state), length, reverse)
        return outputs, (h, c)

    def step(
        self, x: NodeLike, state: tuple[NodeLike, NodeLike] | None = None
    ) -> tuple[Node, Node]:
        """The state after one input."""
        h, c = self._step(x, self._pair(state))
        return h, c

    def _pair(self, state: Any) -> tuple[NodeLike | None, ...]:
        if state is None:
            return None, None
        if not isinstance(state, tuple | list) or len(state) != 2:
            raise ShapeError(f"The state of {self} is a pair (h, c), not {state!r:.60}")
        return tuple(state)

    def _advance(self, from_input: Node, state: _State) -> _State:
        h, c = state
        admit, keep, candidate, show = graph.Split(from_input + self._from_state(h), 4, -1)
        c = self._gate(keep, 1, c) * c + self._gate(admit, 0, c) * graph.Tanh(candidate)
        return self._gate(show, 2, c) * graph.Tanh(c), c

    def _gate(self, score: Node, row: int, cell: Node) -> Node:
        return graph.Sigmoid(score if self.peephole is None else score + self.peephole[row] * cell)
