"""For each factor of a product, the product of the others: its derivative, zeros included."""

from __future__ import annotations

import math
from collections.abc import Callable

from graphc.ir import Node
from graphc.ops.logic import Where
from graphc.ops.reshape import reshape
from graphc.ops.shape import Concatenate
from graphc.ops.views import broadcast_to, pad, transpose, untranspose


def within_example(x: Node, axes: tuple[int, ...], scale: Node) -> Node:
    """The cofactors over `axes` times `scale`, which has the shape of the product.

    They are products over a tree of halves. Nothing is divided, so every order is right.
    """
    order = [*(axis for axis in range(x.ndim) if axis not in axes), *axes]
    moved = transpose(x, order)
    rows = reshape(moved, (*scale.shape, math.prod(moved.shape[scale.ndim :])))
    others = _by_halves(rows, reshape(scale, (*scale.shape, 1)))
    return untranspose(reshape(others, moved.shape), order)


def _by_halves(x: Node, scale: Node) -> Node:
    count = x.shape[-1]
    if count < 2:
        return broadcast_to(scale, x.shape)
    half = (count + 1) // 2
    left, right = x[..., :half], pad(x[..., half:], {x.ndim - 1: (0, count % 2)}, 1)
    outer = _by_halves(left * right, scale)
    return Concatenate([outer * right, (outer * left)[..., : count - half]], -1)


def across_batch(x: Node, total: Callable[[Node], Node], product: Callable[[Node], Node]) -> Node:
    """The cofactors over the examples, given the sum and the product over a batch.

    The batch has no fixed length to build a tree on. So the product is divided by each factor
    that is not 0, and the product of a zero's fellow zeros comes from their power sums. That is
    right to any order with up to three zeros, and to the third order with more.
    """
    is_zero = x == 0
    zeros, rest = Where(is_zero, x, 0), Where(is_zero, 1, x)
    count = total(is_zero)
    first, second = total(zeros) - zeros, total(zeros * zeros) - zeros * zeros
    pair = Where(count == 3, (first * first - second) / 2, 0)
    fellows = Where(count == 1, 1, Where(count == 2, first, pair))
    return Where(is_zero, product(rest) * fellows, product(x) / rest)
