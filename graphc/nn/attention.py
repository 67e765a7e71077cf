"""Scaled dot-product attention."""

from __future__ import annotations

import numpy as np

from graphc import graph
from graphc.errors import DTypeError, ShapeError
from graphc.ir import Node, NodeLike, as_node, label
from graphc.nn.checks import check_sizes, shaped
from graphc.nn.layer import Layer, generator
from graphc.nn.linear import Dense
from graphc.nn.sampling import Dropout


class MultiHeadAttention(Layer):
    """Attention over `(tokens, size)` in `heads` heads (Vaswani et al. 2017).

    `query`, `key`, `value` and `output` are its four Dense layers.
    """

    def __init__(
        self,
        size: int,
        heads: int,
        dropout: float = 0,
        bias: bool = True,
        *,
        name: str | None = None,
    ) -> None:
        super().__init__(name=name)
        check_sizes(self, size=size, heads=heads)
        if size % heads:
            raise ShapeError(f"{self} cannot split a size of {size} among {heads} heads")
        self.size, self.heads = size, heads
        self.query, self.key, self.value, self.output = (
            Dense(size, size, bias, name=self._inner(role))
            for role in ("query", "key", "value", "output")
        )
        self.dropout = Dropout(dropout, name=name)

        # Glorot's bound for the three projections as one (size, 3 * size) matrix.
        bound = (6 / (4 * size)) ** 0.5
        for projection in (self.query, self.key, self.value):
            projection.weight.value = generator().uniform(-bound, bound, (size, size))
        for projection in (self.query, self.key, self.value, self.output):
            if projection.bias is not None:
                projection.bias.value = 0

    def __call__(
        self,
        query: NodeLike,
        key: NodeLike | None = None,
        value: NodeLike | None = None,
        *,
        mask: NodeLike | None = None,
        causal: bool = False,
        training: bool | Node = False,
    ) -> Node:
        """What each query gathers. `key` defaults to `query`, and `value` to `key`.

        `mask` broadcasts to `(heads, queries, keys)`: true where a query may see a key, or a float
        to add to the score. `causal` lets query `i` see keys up to `i`. A query that sees no key
        gathers zeros.
        """
        query = shaped(self, query, "queries", self.size)
        key = query if key is None else shaped(self, key, "keys", self.size)
        value = key if value is None else shaped(self, value, key.shape[0], self.size)

        queries = self._split(self.query(query)) * (self.size // self.heads) ** -0.5
        scores = graph.Einsum("qhd,khd->hqk", queries, self._split(self.key(key)))
        if causal:
            scores = graph.Where(np.tri(*scores.shape[1:], dtype=bool), scores, -np.inf)
        if mask is not None:
            scores = self._masked(scores, as_node(mask))
        weights = self.dropout(graph.Softmax(scores), training=training)
        gathered = graph.Einsum("hqk,khd->qhd", weights, self._split(self.value(value)))
        return self.output(gathered.reshape(query.shape))

    def _split(self, x: Node) -> Node:
        return x.reshape((x.shape[0], self.heads, self.size // self.heads))

    def _masked(self, scores: Node, mask: Node) -> Node:
        if mask.dtype.kind not in "bf":
            raise DTypeError(f"{self} needs a bool or a float mask, not {mask.dtype}")
        pairs = zip(reversed(mask.shape), reversed(scores.shape))
        if mask.ndim > 3 or any(size not in (1, wanted) for size, wanted in pairs):
            raise ShapeError(
                f"{self} needs a mask that broadcasts to (heads, queries, keys), {scores.shape}, "
                f"but got {label(mask)}"
            )
        if mask.dtype.kind == "b":
            return graph.Where(mask, scores, -np.inf)
        return scores + mask.astype(scores.dtype)
