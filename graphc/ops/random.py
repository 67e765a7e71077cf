"""Random nodes. A draw is a hash of the run's seed, the node's key and the element's position."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from graphc.errors import DTypeError, GraphError, ShapeError
from graphc.ir import (
    Batch,
    Constant,
    DType,
    Node,
    NodeLike,
    Op,
    Shape,
    Type,
    as_batch,
    as_dtype,
    as_node,
    as_shape,
    default_float,
    joint_batch,
    label,
)
from graphc.ir.dtypes import FLOAT32, FLOAT64, INT64, UINT64
from graphc.ir.record import record
from graphc.ops.axes import broadcast
from graphc.ops.batch import BatchIndexOp
from graphc.ops.creation import Iota, Seed
from graphc.ops.elementwise import apply, cast, float_dtype, floating, number, widened
from graphc.ops.logic import Where
from graphc.ops.reshape import reshape
from graphc.ops.scan import loop_steps
from graphc.ops.seeding import Key, digest, next_key, reserve
from graphc.ops.statistics import ArgMax

__all__ = ["Dropout", "RandomCategorical", "RandomNormal", "RandomUniform"]


def _word(value: int) -> Node:
    return Constant(value, UINT64)


def _output(state: Node, index: Node) -> Node:
    """Output number `index` of the generator SplitMix64. It can be the state of another."""
    bits = state + cast(index, UINT64) * _word(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> 30)) * _word(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> 27)) * _word(0x94D049BB133111EB)
    return bits ^ (bits >> 31)


def _leading(bits: Node, count: int, dtype: DType) -> Node:
    """The first `count` bits as a float. Processors convert narrow, signed integers fastest."""
    return cast(cast(bits >> (64 - count), np.dtype(np.int32) if count < 32 else INT64), dtype)


def _open_unit(bits: Node, dtype: DType) -> Node:
    """Uniform numbers that are never 0, and in float64 never 1."""
    count = 52 if dtype == FLOAT64 else 31
    return (_leading(bits, count, dtype) + 0.5) * 2.0**-count


@record
class RandomOp(Op):
    """An op that draws. Its last inputs are the steps of the loops that it was built in."""

    key: Key

    def __setstate__(self, fields: dict[str, Any]) -> None:
        vars(self).update(fields)
        reserve(self.key)

    def bits(self, shape: Shape, batch: Batch | None, steps: Sequence[Node]) -> Node:
        """64 random bits for each element. Only the last hash is paid for each of them."""
        # A key comes round again after the same `seed`: the name and shape still tell nodes apart.
        state = _output(_word(digest(tuple(self.key), self.name, shape)), Seed()())
        for index in steps if batch is None else (*steps, BatchIndexOp(batch)()):
            state = _output(state, index)
        return _output(state, reshape(Iota(math.prod(shape))(), shape)) if shape else state


@record
class Distribution(RandomOp):
    """Floats that depend on no input. Every dtype rounds the same draw."""

    shape: Shape
    dtype: DType
    batch: Batch | None

    def infer(self, *steps: Node) -> Type:
        if self.dtype.kind != "f":
            raise DTypeError(f"{self} draws floats, not {self.dtype}")
        return Type(self.shape, self.dtype, self.batch)

    def differentiable(self, node: Node) -> Sequence[int]:
        return ()


class RandomUniformOp(Distribution):
    def decompose(self, *steps: Node) -> Node:
        count = np.finfo(self.dtype).nmant + 1  # With more bits, rounding could give 1.
        return _leading(self.bits(self.shape, self.batch, steps), count, self.dtype) * 2.0**-count


class RandomNormalOp(Distribution):
    def decompose(self, *steps: Node) -> Node:
        """Box and Muller's transform: a radius from the high bits, an angle from the low ones."""
        bits, dtype = self.bits(self.shape, self.batch, steps), max(self.dtype, FLOAT32)
        radius = apply("sqrt", -2 * apply("log", _open_unit(bits, dtype)))
        angle = cast(cast(bits, np.dtype(np.int32)), dtype) * (math.pi * 2.0**-31)
        return cast(radius * apply("sin", angle), self.dtype)


@record
class RandomCategoricalOp(RandomOp):
    """The class whose logit is largest once Gumbel noise is added."""

    shape: Shape
    batch: Batch | None

    def infer(self, logits: Node, *steps: Node) -> Type:
        if not logits.shape or not logits.shape[-1]:
            raise ShapeError(f"{self} needs classes along the last axis, but got {label(logits)}")
        asked = [] if self.batch is None else [BatchIndexOp(self.batch)()]
        return Type((*self.shape, *logits.shape[:-1]), INT64, joint_batch(logits, *asked))

    def decompose(self, logits: Node, *steps: Node) -> Node:
        bits = self.bits((*self.shape, *logits.shape), self.batch or logits.batch, steps)
        # In float64, so that the back ends' last digits all but never decide the class.
        return ArgMax(logits - apply("log", -apply("log", _open_unit(bits, FLOAT64))))

    def differentiable(self, node: Node) -> Sequence[int]:
        return (0,)

    def vjp(self, grad: Node, node: Node, wanted: Sequence[int]) -> list[None]:
        return [None]


class DropoutOp(RandomOp):
    """It is differentiated through its decomposition, whose key gives the same mask again."""

    def infer(self, x: Node, rate: Node, *steps: Node) -> Type:
        if broadcast(x.shape, rate.shape) != x.shape:
            raise ShapeError(f"{self} cannot stretch the rate {label(rate)} to {label(x)}")
        if (value := number(rate)) is not None and not 0 <= value <= 1:
            raise GraphError(f"{self} needs a rate from 0 to 1, not {value}")
        return Type(x.shape, float_dtype(x), joint_batch(x, rate))

    def decompose(self, x: Node, rate: Node, *steps: Node) -> Node:
        x, rate = floating(x), widened(floating(rate))
        noise = RandomUniformOp(self.key, x.shape, FLOAT32, joint_batch(x, rate))(*steps)
        if number(rate) is None:  # A fed rate that is out of range makes NaN of every element.
            rate = Where((rate >= 0) & (rate <= 1), rate, math.nan)
        return Where(noise < cast(rate, FLOAT32), 0, x * cast(1 / (1 - rate), x.dtype))

    def differentiable(self, node: Node) -> Sequence[int]:
        return (0, 1)


def _draw(
    op: type[Distribution], shape: Any, batched: object, dtype: DTypeLike | None, name: str | None
) -> Node:
    sizes = as_shape(shape, f"The shape of {op.__name__.removesuffix('Op')}")
    chosen = default_float() if dtype is None else as_dtype(dtype)
    return op(next_key(), sizes, chosen, as_batch(batched))(*loop_steps(), name=name)


def RandomUniform(
    shape: Any = (),
    batched: bool | str = False,
    dtype: DTypeLike | None = None,
    *,
    name: str | None = None,
) -> Node:
    """Numbers from `[0, 1)`, drawn anew at each run, and for each example if `batched`."""
    return _draw(RandomUniformOp, shape, batched, dtype, name)


def RandomNormal(
    shape: Any = (),
    batched: bool | str = False,
    dtype: DTypeLike | None = None,
    *,
    name: str | None = None,
) -> Node:
    """Standard normal numbers, drawn anew at each run, and for each example if `batched`."""
    return _draw(RandomNormalOp, shape, batched, dtype, name)


def RandomCategorical(
    logits: NodeLike, shape: Any = (), batched: bool | str = False, *, name: str | None = None
) -> Node:
    """Classes drawn with the probabilities `Softmax(logits)`, of shape `shape + logits.shape[:-1]`.

    Each example has its own draws if the logits are batched, or if `batched` asks for that.
    """
    sizes = as_shape(shape, "The shape of RandomCategorical")
    op = RandomCategoricalOp(next_key(), sizes, as_batch(batched))
    return op(as_node(logits), *loop_steps(), name=name)


def Dropout(x: NodeLike, rate: NodeLike, *, name: str | None = None) -> Node:
    """Zeros each element with probability `rate`, and scales the others by `1 / (1 - rate)`."""
    return DropoutOp(next_key())(as_node(x), as_node(rate), *loop_steps(), name=name)
