"""The products that go to cuBLAS."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from graphc.backends.cupy import device
from graphc.backends.cupy.kernels.nest import Nest
from graphc.backends.cupy.kernels.product import Contraction
from graphc.ir.dtypes import FLOAT32, FLOAT64

# Below these, a generated kernel gains more by its fused epilogue than it loses in the product.
SHORTEST_SIDE = 256
FEWEST_MULTIPLY_ADDS = 1 << 29

_PLAIN, _TRANSPOSED = 0, 1
# cuBLAS takes its two factors by address.
_ZERO_AND_ONE = {dtype: np.array([0, 1], dtype) for dtype in (FLOAT32, FLOAT64)}


class Matrix(NamedTuple):
    """A stack of matrices as cuBLAS sees it."""

    operand: int
    operation: int
    leading: int
    stride: int


class Gemm(NamedTuple):
    """A kernel that only stores, or accumulates, a product.

    cuBLAS has columns first, so it is asked for the transpose: `right` times `left`.
    """

    nest: Nest
    axes: Contraction
    matrices: tuple[Matrix, ...]

    @classmethod
    def of(cls, nest: Nest, axes: Contraction, tile: int) -> Gemm | None:
        """None unless cuBLAS can do all of the kernel, for up to `tile` examples."""
        kernel, (store, *others) = nest.kernel, nest.kernel.stores
        if others or store.value != kernel.reductions[0] or store.mode == "update" or nest.is_wide:
            return None
        right = _matrix(nest, axes.right, axes.stack, axes.summed, axes.columns, tile)
        left = _matrix(nest, axes.left, axes.stack, axes.rows, axes.summed, tile)
        result = _matrix(nest, store.operand, axes.stack, axes.rows, axes.columns, tile)
        if right is None or left is None or result is None or result.operation != _PLAIN:
            return None
        return cls(nest, axes, (right, left, result))

    def call(self, addresses: Sequence[int], examples: int, is_first: bool) -> tuple[Any, ...]:
        """A function of CuPy's, and its arguments. It works on the current stream."""
        cublas, handle = device.cublas()
        stack, rows, columns, terms = self.axes.sizes(self.nest, examples)
        dtype = self.axes.dtype(self.nest)
        zero = _ZERO_AND_ONE[dtype].ctypes.data
        one = zero + dtype.itemsize
        beta = one if self.nest.kernel.stores[0].mode == "accumulate" and not is_first else zero
        b, a, c = ((addresses[x.operand], x.leading, x.stride) for x in self.matrices)
        operations = (matrix.operation for matrix in self.matrices[:2])
        shape = (handle, *operations, columns, rows, terms)
        letter = "s" if dtype == FLOAT32 else "d"
        if stack == 1:
            return getattr(cublas, f"{letter}gemm"), *shape, one, *b[:2], *a[:2], beta, *c[:2]
        return getattr(cublas, f"{letter}gemmStridedBatched"), *shape, one, *b, *a, beta, *c, stack


def is_large(nest: Nest, axes: Contraction, examples: int) -> bool:
    """Whether a product is one that cuBLAS does best."""
    _, *sides = axes.sizes(nest, examples)
    points = nest.points(range(len(nest.kernel.axes)), examples)
    return min(sides) >= SHORTEST_SIDE and points >= FEWEST_MULTIPLY_ADDS


def _matrix(
    nest: Nest,
    operand: int,
    stack: Sequence[int],
    rows: Sequence[int],
    columns: Sequence[int],
    tile: int,
) -> Matrix | None:
    apart, down, across = (_stride(nest, operand, group) for group in (stack, rows, columns))
    if apart is None or down is None or across is None or apart < 0:
        return None
    if across == 1 and down >= nest.points(columns, tile):
        return Matrix(operand, _PLAIN, down, apart)
    if down == 1 and across >= nest.points(rows, tile):
        return Matrix(operand, _TRANSPOSED, across, apart)
    return None


def _stride(nest: Nest, operand: int, group: Sequence[int]) -> int | None:
    """The stride of a group of axes, if the operand crosses them as one."""
    for outer, inner in itertools.pairwise(group):
        if nest.stride(operand, outer) != nest.stride(operand, inner) * nest.points([inner], 1):
            return None
    return nest.stride(operand, group[-1]) if group else 0
