"""Layers for examples that are graphs or sets, whose states are `(nodes, size)`."""

from __future__ import annotations

import numpy as np

from graphc import graph
from graphc.ir import Node, NodeLike
from graphc.nn.checks import as_mask, check_sizes, real, shaped
from graphc.nn.layer import Layer
from graphc.nn.linear import Dense
from graphc.nn.recurrent import LSTM


class _GatedUpdate(Layer):
    """Equations 3 to 6 of Li et al. 2016. Unlike `GRU`, it resets the state before its product."""

    def __init__(self, n_in: int, size: int, name: str) -> None:
        super().__init__(name=name)
        self.update, self.reset, self.candidate = (
            Dense(n_in + size, size, name=self._inner(role))
            for role in ("update", "reset", "candidate")
        )

    def __call__(self, messages: Node, h: Node) -> Node:
        both = graph.Concatenate([messages, h], -1)
        update, reset = graph.Sigmoid(self.update(both)), graph.Sigmoid(self.reset(both))
        candidate = graph.Tanh(self.candidate(graph.Concatenate([messages, reset * h], -1)))
        return h + update * (candidate - h)


class GGNNUpdate(Layer):
    """One round of a gated graph neural network (Li et al. 2016).

    Messages pass both ways along each edge, through that type's matrix in `incoming` or
    `outgoing`. The two sums, side by side and plus `bias`, drive a gated update.
    """

    def __init__(self, size: int, edge_types: int = 1, *, name: str | None = None) -> None:
        super().__init__(name=name)
        check_sizes(self, size=size, edge_types=edge_types)
        self.incoming = self._uniform("incoming", (edge_types, size, size), size**-0.5)
        self.outgoing = self._uniform("outgoing", (edge_types, size, size), size**-0.5)
        self.bias = self._uniform("bias", (2 * size,), size**-0.5)
        self.gates = _GatedUpdate(2 * size, size, self._inner("gates"))

    def __call__(self, h: NodeLike, adjacency: NodeLike) -> Node:
        """The next states. `adjacency[t, v, w]` weighs the edge of type `t` from `w` to `v`."""
        edge_types, size, _ = self.incoming.shape
        h = real(shaped(self, h, "nodes", size))
        edges = shaped(self, adjacency, edge_types, h.shape[0], h.shape[0]).astype(h.dtype)
        along = graph.Einsum("tvw,wi,tij->vj", edges, h, self.incoming)
        against = graph.Einsum("twv,wi,tij->vj", edges, h, self.outgoing)
        return self.gates(graph.Concatenate([along, against], -1) + self.bias, h)


class MPNNUpdate(Layer):
    """One round of message passing with an edge network (Gilmer et al. 2017).

    `edge_hidden`, a ReLU and `edge_matrix` turn an edge's features into the `(size, size)` matrix
    that multiplies its sender's state. The sum of a node's messages drives a gated update.
    """

    def __init__(
        self, size: int, edge_size: int, hidden: int = 32, *, name: str | None = None
    ) -> None:
        super().__init__(name=name)
        check_sizes(self, size=size, edge_size=edge_size, hidden=hidden)
        self.size, self.edge_size = size, edge_size
        self.edge_hidden = Dense(edge_size, hidden, name=self._inner("edge_hidden"))
        self.edge_matrix = Dense(hidden, size * size, name=self._inner("edge_matrix"))
        self.gates = _GatedUpdate(size, size, self._inner("gates"))

    def __call__(self, h: NodeLike, edges: NodeLike, adjacency: NodeLike | None = None) -> Node:
        """The next states. `edges[v, w]` holds the features of the edge from `w` to `v`.

        `adjacency[v, w]` says whether that edge exists; by default all do.
        """
        h = shaped(self, h, "nodes", self.size)
        nodes = h.shape[0]
        edges = shaped(self, edges, nodes, nodes, self.edge_size)
        present = graph.Full((nodes, nodes), True, bool) if adjacency is None else adjacency
        present = as_mask(shaped(self, present, nodes, nodes))

        hidden = graph.ReLU(self.edge_hidden(graph.Where(present[..., None], edges, 0)))
        # The last layer is linear, so it joins the contraction and no edge's matrix is ever built.
        weight = self.edge_matrix.weight.reshape((-1, self.size, self.size))
        links = present.astype(h.dtype)
        messages = graph.Einsum("vwk,wj,kij->vi", hidden * links[..., None], h, weight)
        if self.edge_matrix.bias is not None:
            messages = messages + links @ h @ self.edge_matrix.bias.reshape(weight.shape[1:]).T
        return self.gates(messages, h)


class Set2Set(Layer):
    """Reads `(items, size)` into `(2 * size,)` whatever their order (Vinyals et al. 2016).

    An LSTM makes a query, attends to the items, and takes both as its next input, `steps` times.
    """

    def __init__(self, size: int, steps: int = 3, *, name: str | None = None) -> None:
        super().__init__(name=name)
        check_sizes(self, size=size, steps=steps)
        self.size, self.steps = size, steps
        self.lstm = LSTM(2 * size, size, name=self._inner("lstm"))

    def __call__(self, items: NodeLike, *, mask: NodeLike | None = None) -> Node:
        """The last query and what it read. `mask` is true for the items that count."""
        memory = shaped(self, items, "items", self.size)
        present = None if mask is None else as_mask(shaped(self, mask, memory.shape[0]))
        if present is not None:
            memory = graph.Where(present[:, None], memory, 0)

        summary, state = graph.Full((2 * self.size,), 0, memory.dtype), None
        for _ in range(self.steps):
            state = self.lstm.step(summary, state)
            query = state[0]
            scores = memory @ query
            if present is not None:
                scores = graph.Where(present, scores, -np.inf)
            summary = graph.Concatenate([query, graph.Softmax(scores) @ memory])
        return summary
