"""Layers that standardise their input, then scale and shift it."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

import numpy as np

from graphc import graph
from graphc.errors import BatchError, GraphError, ShapeError
from graphc.ir import Node, NodeLike, Shape, Variable, as_shape, default_float, label
from graphc.nn.checks import check_sizes, check_switches, flag, shaped
from graphc.nn.layer import Layer
from graphc.nn.linear import biased


class _Normalization(Layer):
    """Holds the scale, `weight`, and the shift, `bias`."""

    def __init__(self, shape: Shape, eps: float, affine: bool, name: str | None) -> None:
        super().__init__(name=name)
        check_switches(self, affine=affine)
        if not eps >= 0:
            raise GraphError(f"{self} needs an eps of at least 0, not {eps}")
        self.shape, self.eps = shape, float(eps)
        self.weight = self._variable("weight", shape, 1) if affine else None
        self.bias = self._variable("bias", shape, 0) if affine else None

    def _standardised(self, x: Node, axes: tuple[int, ...]) -> Node:
        x = _wide(x)
        centred = x - graph.ReduceMean(x, axes, False, keepdims=True)
        variance = graph.ReduceMean(graph.Square(centred), axes, False, keepdims=True)
        return centred * self._inverse_deviation(variance)

    def _inverse_deviation(self, variance: Node) -> Node:
        """One division for each statistic leaves only products for the elements."""
        return 1 / graph.Sqrt(variance + self.eps)

    def _scaled(self, x: Node) -> Node:
        return x if self.weight is None else x * self.weight

    def _shifted(self, y: Node, x: Node) -> Node:
        """`y` plus the bias, back in float16 if the input `x` and the weights are."""
        y = biased(y, self.bias)
        narrow = all(part is None or part.dtype == np.float16 for part in (x, self.weight))
        return y.astype(np.float16) if narrow else y


class LayerNorm(_Normalization):
    """Standardises over the last axes, which have the given `shape` (Ba et al. 2016)."""

    def __init__(
        self,
        shape: int | Sequence[int],
        eps: float = 1e-5,
        affine: bool = True,
        *,
        name: str | None = None,
    ) -> None:
        super().__init__(as_shape(shape, "LayerNorm's shape"), eps, affine, name)

    def __call__(self, x: NodeLike) -> Node:
        x = shaped(self, x, ..., *self.shape)
        y = self._standardised(x, tuple(range(-len(self.shape), 0)))
        return self._shifted(self._scaled(y), x)


class GroupNorm(_Normalization):
    """Standardises each group of channels over the whole example (Wu and He 2018)."""

    def __init__(
        self,
        groups: int,
        channels: int,
        eps: float = 1e-5,
        affine: bool = True,
        *,
        name: str | None = None,
    ) -> None:
        check_sizes("GroupNorm", groups=groups, channels=channels)
        if channels % groups:
            raise ShapeError(f"GroupNorm cannot split {channels} channels in {groups} groups")
        super().__init__((channels,), eps, affine, name)
        self.groups = groups

    def __call__(self, x: NodeLike) -> Node:
        x = shaped(self, x, ..., *self.shape)
        grouped = x.reshape((math.prod(x.shape[:-1]), self.groups, x.shape[-1] // self.groups))
        y = self._standardised(grouped, (0, 2)).reshape(x.shape)
        return self._shifted(self._scaled(y), x)


class BatchNorm(_Normalization):
    """Standardises each channel over the batch and the other axes (Ioffe and Szegedy 2015).

    Outside training it uses `running_mean` and `running_var`, which `updates` moves by
    `momentum` towards the batch's mean and unbiased variance. A batch with one value for each
    channel leaves them alone.
    """

    def __init__(
        self,
        channels: int,
        eps: float = 1e-5,
        momentum: float = 0.1,
        affine: bool = True,
        *,
        name: str | None = None,
    ) -> None:
        check_sizes("BatchNorm", channels=channels)
        super().__init__((channels,), eps, affine, name)
        if not 0 <= momentum <= 1:
            raise GraphError(f"{self} needs a momentum from 0 to 1, not {momentum}")
        self.momentum = float(momentum)
        with graph.default_dtype(np.promote_types(default_float(), np.float32)):
            self.running_mean = self._variable("running_mean", self.shape, 0, trainable=False)
            self.running_var = self._variable("running_var", self.shape, 1, trainable=False)
        self._next: dict[Variable, Node] = {}

    def __call__(self, x: NodeLike, *, training: bool | Node = False) -> Node:
        x, training = shaped(self, x, ..., *self.shape), flag(self, training)
        mean: Node = self.running_mean
        variance: Node = self.running_var
        if training is not False:
            batch_mean, batch_variance = self._statistics(_wide(x))
            self._track(x, batch_mean, batch_variance, training)
            mean = _choose(training, batch_mean, mean)
            variance = _choose(training, batch_variance, variance)
        return self._shifted((x - mean) * self._scaled(self._inverse_deviation(variance)), x)

    def _own_updates(self) -> Mapping[Variable, Node]:
        return self._next

    def _statistics(self, x: Node) -> tuple[Node, Node]:
        if not x.batched and x.size == x.shape[-1]:
            raise BatchError(f"{self} needs a batch to train on, but {label(x)} is not batched")
        axes = tuple(range(x.ndim - 1))
        mean = graph.ReduceMean(x, axes, True)
        return mean, graph.ReduceMean(graph.Square(x - mean), axes, True)

    def _track(self, x: Node, mean: Node, variance: Node, training: bool | Node) -> None:
        count = graph.Constant(x.size // x.shape[-1], np.float64)
        total = count * graph.BatchSize(x) if x.batched else count
        unbiased = variance * graph.Cast(total / (total - 1), variance.dtype)
        # One value has no variance, and its NaN would spoil the statistics for good.
        counts = graph.LogicalAnd(training, total > 1)
        for state, seen in ((self.running_mean, mean), (self.running_var, unbiased)):
            moved = (1 - self.momentum) * state + self.momentum * seen
            self._next[state] = graph.Cast(graph.Where(counts, moved, state), state.dtype)


def _wide(x: Node) -> Node:
    """In float16, the square of 256 already overflows."""
    return x.astype(np.float32) if x.dtype == np.float16 else x


def _choose(training: bool | Node, if_training: Node, otherwise: Node) -> Node:
    return if_training if training is True else graph.Where(training, if_training, otherwise)
