"""`einsum` of arrays over integer labels, without NumPy's limits on operands and letters."""

from __future__ import annotations

import math
import string
from typing import Any, TypeAlias

from graphc.ir import Array

Labels: TypeAlias = tuple[int, ...]
Factor: TypeAlias = tuple[Array, Labels]

_MOST_OPERANDS = 31
"""NumPy's search for an order takes half a minute for 300, and its `einsum` stops at 63."""


def einsum(xp: Any, factors: list[Factor], output: Labels) -> Array:
    """The product of the factors, summed over the labels that `output` lacks."""
    sizes = {index: size for x, labels in factors for index, size in zip(labels, x.shape)}
    if 0 in sizes.values():
        return xp.zeros([sizes[index] for index in output], factors[0][0].dtype)
    if len(sizes) > len(string.ascii_letters):  # The shortest axis becomes a loop.
        loop = min(sizes, key=sizes.__getitem__)
        rest = tuple(index for index in output if index != loop)
        cuts = ([_at(*factor, loop, i) for factor in factors] for i in range(sizes[loop]))
        parts = xp.stack([einsum(xp, cut, rest) for cut in cuts])
        return einsum(xp, [(parts, (loop, *rest))], output)
    while len(factors) > _MOST_OPERANDS:
        factors = _one_fewer(xp, factors, output, sizes)
    letters = dict(zip(sizes, string.ascii_letters))
    arrays, terms = zip(*factors)
    *inputs, result = ("".join(letters[index] for index in term) for term in (*terms, output))
    # Without a limit on the size of intermediates, every step is a product of two.
    spec = f"{','.join(inputs)}->{result}"
    return xp.asarray(xp.einsum(spec, *arrays, optimize=("greedy", 2**62)))


def _one_fewer(
    xp: Any, factors: list[Factor], output: Labels, sizes: dict[int, int]
) -> list[Factor]:
    """Multiplies the smallest factor with the one that makes their product cheapest."""
    first, *rest = sorted(factors, key=lambda factor: factor[0].size)
    second, *rest = sorted(rest, key=lambda x: math.prod(sizes[i] for i in {*first[1], *x[1]}))
    needed = set(output).union(*(labels for _, labels in rest))
    kept = tuple(needed & {*first[1], *second[1]})
    return [*rest, (einsum(xp, [first, second], kept), kept)]


def _at(x: Array, labels: Labels, fixed: int, position: int) -> Factor:
    """A factor at one position along the label `fixed`."""
    key = tuple(position if index == fixed else slice(None) for index in labels)
    return x[*key, ...], tuple(index for index in labels if index != fixed)
