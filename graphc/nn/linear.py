"""Layers that multiply by a weight, or look one up."""

from __future__ import annotations

from typing import Any

import numpy as np

from graphc import graph
from graphc.errors import ShapeError
from graphc.ir import Node, NodeLike, Variable
from graphc.nn.checks import check_sizes, in_range, shaped
from graphc.nn.layer import Layer, generator


class Dense(Layer):
    """`x @ weight + bias` on the last axis. `weight` is `(n_in, n_out)`."""

    def __init__(
        self, n_in: int, n_out: int, bias: bool = True, *, name: str | None = None
    ) -> None:
        super().__init__(name=name)
        check_sizes(self, n_in=n_in, n_out=n_out)
        self.weight = self._uniform("weight", (n_in, n_out), n_in**-0.5)
        self.bias = self._optional(bias, "bias", (n_out,), n_in**-0.5)

    def __call__(self, x: NodeLike) -> Node:
        return biased(shaped(self, x, ..., self.weight.shape[0]) @ self.weight, self.bias)


class Conv2d(Layer):
    """A `Convolution` of `(height, width, n_in)`. `weight` is `(kh, kw, n_in / groups, n_out)`."""

    def __init__(
        self,
        n_in: int,
        n_out: int,
        window: int | tuple[int, int],
        step: int | tuple[int, int] = 1,
        padding: Any = "VALID",
        dilation: int | tuple[int, int] = 1,
        groups: int = 1,
        bias: bool = True,
        *,
        name: str | None = None,
    ) -> None:
        super().__init__(name=name)
        if np.shape(window) not in ((), (2,)):
            raise ShapeError(f"{self} needs a number or a pair for window, not {window!r:.60}")
        height, width = np.broadcast_to(window, 2).tolist()
        check_sizes(self, n_in=n_in, n_out=n_out, groups=groups, height=height, width=width)
        if n_in % groups or n_out % groups:
            raise ShapeError(f"{self} cannot split {n_in} and {n_out} channels in {groups} groups")
        self.step, self.padding, self.dilation, self.groups = step, padding, dilation, groups
        bound = (height * width * n_in // groups) ** -0.5
        self.weight = self._uniform("weight", (height, width, n_in // groups, n_out), bound)
        self.bias = self._optional(bias, "bias", (n_out,), bound)

    def __call__(self, x: NodeLike) -> Node:
        image = shaped(self, x, "height", "width", self.weight.shape[2] * self.groups)
        y = graph.Convolution(
            image, self.weight, self.step, self.padding, self.dilation, self.groups
        )
        return biased(y, self.bias)


class Embedding(Layer):
    """The rows of a `(count, size)` table at integer indices, which must be in `range(count)`."""

    def __init__(self, count: int, size: int, *, name: str | None = None) -> None:
        super().__init__(name=name)
        check_sizes(self, count=count, size=size)
        start = generator().standard_normal((count, size))
        self.weight = self._variable("weight", start.shape, start)

    def __call__(self, indices: NodeLike) -> Node:
        rows = in_range(f"the indices of {self}", indices, self.weight.shape[0])
        return graph.Gather(self.weight, rows)


class Bilinear(Layer):
    """`y[k] = a @ weight[:, :, k] @ b + bias[k]` on the last axes."""

    def __init__(
        self, n_a: int, n_b: int, n_out: int, bias: bool = True, *, name: str | None = None
    ) -> None:
        super().__init__(name=name)
        check_sizes(self, n_a=n_a, n_b=n_b, n_out=n_out)
        self.weight = self._uniform("weight", (n_a, n_b, n_out), n_a**-0.5)
        self.bias = self._optional(bias, "bias", (n_out,), n_a**-0.5)

    def __call__(self, a: NodeLike, b: NodeLike) -> Node:
        n_a, n_b, _ = self.weight.shape
        a, b = shaped(self, a, ..., n_a), shaped(self, b, ..., n_b)
        return biased(graph.Einsum("...i,...j,ijk->...k", a, b, self.weight), self.bias)


class Maxout(Layer):
    """The largest of `pieces` dense layers (Goodfellow et al. 2013).

    `weight` is `(n_in, n_out, pieces)`.
    """

    def __init__(
        self, n_in: int, n_out: int, pieces: int = 2, bias: bool = True, *, name: str | None = None
    ) -> None:
        super().__init__(name=name)
        check_sizes(self, n_in=n_in, n_out=n_out, pieces=pieces)
        self.weight = self._uniform("weight", (n_in, n_out, pieces), n_in**-0.5)
        self.bias = self._optional(bias, "bias", (n_out, pieces), n_in**-0.5)

    def __call__(self, x: NodeLike) -> Node:
        x = shaped(self, x, ..., self.weight.shape[0])
        candidates = biased(graph.Einsum("...i,ijk->...jk", x, self.weight), self.bias)
        return graph.ReduceMax(candidates, -1)


def biased(x: Node, bias: Variable | None) -> Node:
    """`x` plus a bias that may be absent."""
    return x if bias is None else x + bias
