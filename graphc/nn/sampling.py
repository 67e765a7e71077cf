"""Layers that draw random numbers."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from graphc import graph
from graphc.errors import GraphError
from graphc.ir import Node, NodeLike, as_array, as_node
from graphc.nn.checks import check_sizes, flag, in_range, shaped
from graphc.nn.layer import Layer


class Dropout(Layer):
    """In training, zeroes each element with chance `rate`, and scales the others up to match."""

    def __init__(self, rate: float | Node = 0.5, *, name: str | None = None) -> None:
        super().__init__(name=name)
        if not isinstance(rate, Node) and not 0 <= rate <= 1:
            raise GraphError(f"{self} needs a rate from 0 to 1, not {rate}")
        self.rate = rate

    def __call__(self, x: NodeLike, *, training: bool | Node = False) -> Node:
        x, training = as_node(x), flag(self, training)
        if training is False or (not isinstance(self.rate, Node) and self.rate == 0):
            return x
        dropped = graph.Dropout(x, self.rate)
        return dropped if training is True else graph.Where(training, dropped, x)


class NegativeSampling(Layer):
    """word2vec's loss (Mikolov et al. 2013), which tells a true word from `samples` noise words.

    Noise words are drawn in proportion to `counts ** power`, anew for each label. `weight` has a
    row of `size` for each word, and starts at zero.
    """

    def __init__(
        self,
        size: int,
        counts: ArrayLike,
        samples: int = 5,
        power: float = 0.75,
        *,
        name: str | None = None,
    ) -> None:
        super().__init__(name=name)
        check_sizes(self, size=size, samples=samples)
        counts = as_array(counts, np.dtype(np.float64), f"The counts of {self}")
        if counts.ndim != 1 or not counts.any() or not np.all(np.isfinite(counts) & (counts >= 0)):
            raise GraphError(f"{self} needs a finite count for each word: none negative, not all 0")
        totals = np.cumsum(np.power(counts, power, out=np.zeros_like(counts), where=counts > 0))
        self.samples = samples
        self.weight = self._variable("weight", (len(counts), size), 0)
        # Word k owns the interval from its own start to the next word's.
        self._starts = graph.Constant(np.append(0, totals / totals[-1]))

    def __call__(self, x: NodeLike, labels: NodeLike, negatives: NodeLike | None = None) -> Node:
        """The loss, summed over the leading axes of `x`. `negatives` replaces the draw."""
        words, size = self.weight.shape
        x = shaped(self, x, ..., size)
        labels = in_range(f"the labels of {self}", shaped(self, labels, *x.shape[:-1]), words)
        if negatives is None:
            negatives = self.sample(labels.shape, x.batch or labels.batch or False)
        negatives = shaped(self, negatives, *labels.shape, "samples")
        negatives = in_range(f"the negatives of {self}", negatives, words)

        true = graph.ReduceSum(x * graph.Gather(self.weight, labels), -1)
        noise = graph.Einsum("...i,...ki->...k", x, graph.Gather(self.weight, negatives))
        losses = graph.Softplus(-true) + graph.ReduceSum(graph.Softplus(noise), -1)
        return graph.ReduceSum(losses, None, False)

    def sample(self, shape: tuple[int, ...] = (), batched: bool | str = False) -> Node:
        """Noise words of shape `(*shape, samples)`, by a bisection that is cheap for many words."""
        words = self.weight.shape[0]
        draw = graph.RandomUniform((*shape, self.samples), batched, dtype=np.float64)
        word: Node = graph.Constant(0, np.int64)
        for bit in reversed(range(words.bit_length())):
            further = graph.Minimum(word + 2**bit, words)
            word = graph.Where(graph.Gather(self._starts, further) <= draw, further, word)
        return word
