"""The products that go to cuBLAS.

It takes only plain matrices. Any other factor, such as the windows of a convolution, is unfolded
into scratch memory. To bound that, the product is cut into boxes, and they are taken in turn.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from graphc.backends.cupy import device
from graphc.backends.cupy.kernels.nest import WIDEST_PACK, Nest, ceil_divide
from graphc.backends.cupy.kernels.product import Contraction
from graphc.backends.cupy.kernels.unfold import Unfold
from graphc.ir.dtypes import FLOAT32, FLOAT64
from graphc.schedule.plan import Buffer, Operand

# Below these, a generated kernel gains more by its fused epilogue than it loses in the product.
SHORTEST_SIDE = 256
FEWEST_MULTIPLY_ADDS = 1 << 29

UNFOLDED_BYTES = 256 << 20
"""The most that the copy of one factor takes."""

# The sides of a product, in the order of `Contraction.groups`.
_STACK, _ROWS, _COLUMNS, _SUMMED = range(4)
# cuBLAS takes its two coefficients by address.
_ZERO_AND_ONE = {dtype: np.array([0, 1], dtype) for dtype in (FLOAT32, FLOAT64)}

Box: TypeAlias = tuple[int, ...]
"""A position, or a length, on each of the four sides."""


class Matrix(NamedTuple):
    """A stack of matrices in memory. Of the product's `sides`, the last has a stride of 1."""

    sides: tuple[int, ...]
    is_transposed: bool
    leading: int
    stride: int

    def at(self, operand: Operand, first: Box) -> Operand:
        """Where a box starts."""
        matrix, line, column = (first[side] for side in self.sides)
        offset = matrix * self.stride + line * self.leading + column
        return operand._replace(offset=operand.offset + offset)


class Gemm(NamedTuple):
    """One call of cuBLAS, on the box of a product that starts at `first`.

    cuBLAS has columns first, so it is asked for the transpose. The operands, like `matrices`, are
    therefore the right factor, the left one, and the result.
    """

    nest: Nest
    axes: Contraction
    matrices: tuple[Matrix, ...]
    first: Box
    box: Box

    def sizes(self, examples: int) -> list[int]:
        """What of the box lies within the product. A short tile may leave it nothing."""
        sides = zip(self.axes.sizes(self.nest, examples), self.first, self.box)
        return [min(max(size - first, 0), most) for size, first, most in sides]

    def call(self, addresses: Sequence[int], examples: int, is_first: bool) -> tuple[Any, ...]:
        """A function of CuPy's, and its arguments. It works on the current stream."""
        cublas, handle = device.cublas()
        stack, rows, columns, terms = self.sizes(examples)
        dtype = self.axes.dtype(self.nest)
        zero = _ZERO_AND_ONE[dtype].ctypes.data
        one = zero + dtype.itemsize
        follows_a_tile = self.nest.kernel.stores[0].mode == "accumulate" and not is_first
        beta = one if follows_a_tile or self.first[_SUMMED] else zero
        b, a, c = ((address, x.leading, x.stride) for address, x in zip(addresses, self.matrices))
        operations = (int(matrix.is_transposed) for matrix in self.matrices[:2])
        shape = (handle, *operations, columns, rows, terms)
        letter = "s" if dtype == FLOAT32 else "d"
        if stack == 1:
            return getattr(cublas, f"{letter}gemm"), *shape, one, *b[:2], *a[:2], beta, *c[:2]
        return getattr(cublas, f"{letter}gemmStridedBatched"), *shape, one, *b, *a, beta, *c, stack


def is_large(nest: Nest, axes: Contraction, examples: int) -> bool:
    """Whether a product is one that cuBLAS does best."""
    _, *sides = sizes = axes.sizes(nest, examples)
    return min(sides) >= SHORTEST_SIDE and math.prod(sizes) >= FEWEST_MULTIPLY_ADDS


def can_store(nest: Nest, axes: Contraction, tile: int) -> bool:
    """Whether the kernel only stores, or accumulates, its product, and in a plain matrix."""
    kernel, (store, *others) = nest.kernel, nest.kernel.stores
    if others or store.value != kernel.reductions[0] or store.mode == "update":
        return False
    result = _in_place(nest, axes, store.operand, _ROWS, _COLUMNS, tile)
    return result is not None and not result.is_transposed


def calls(
    nest: Nest, axes: Contraction, operands: Sequence[Operand], examples: int, tuned_for: int
) -> Iterator[tuple[Gemm | Unfold, list[Operand]]]:
    """The copies and products of a kernel that `can_store`, for up to so many examples."""
    roles = [
        (axes.right, _SUMMED, _COLUMNS),
        (axes.left, _ROWS, _SUMMED),
        (nest.kernel.stores[0].operand, _ROWS, _COLUMNS),
    ]
    found = [_in_place(nest, axes, *role, examples) for role in roles]
    sizes, dtype = axes.sizes(nest, examples), axes.dtype(nest)
    unfolded = [role for role, matrix in zip(roles, found) if matrix is None]
    box = _box(sizes, [sides for _, *sides in unfolded], UNFOLDED_BYTES // dtype.itemsize)
    matrices = tuple(x or _dense(nest, axes, *role, box) for role, x in zip(roles, found))
    copies = {
        operand: Operand(Buffer((box[_STACK], box[down], box[across]), dtype))
        for operand, down, across in unfolded
    }

    held: dict[int, list[int]] = {}  # A copy serves until its own part of the box moves.
    for first in itertools.product(*(range(0, size, step) for size, step in zip(sizes, box))):
        own = []
        for (operand, _, _), matrix in zip(roles, matrices):
            own.append(copies.get(operand) or matrix.at(operands[operand], first))
            words = [each[side] for each in (first, box) for side in matrix.sides]
            if operand in copies and held.get(operand) != words:
                held[operand] = words
                groups = tuple(axes.groups[side] for side in matrix.sides)
                unfold = Unfold.of(nest, operand, groups, tuned_for)
                yield unfold, [operands[operand], own[-1], *(Operand(None, x) for x in words)]
        yield Gemm(nest, axes, matrices, first, box), own


def _box(sizes: Sequence[int], factors: Sequence[Sequence[int]], most: int) -> Box:
    """Halves the stack, and then the longest side, until each factor fits in `most` elements."""
    box = list(sizes)
    for sides in factors:
        while math.prod(box[side] for side in (_STACK, *sides)) > most:
            side = _STACK if box[_STACK] > 1 else max(sides, key=box.__getitem__)
            unit = 1 if side == _STACK else WIDEST_PACK  # No Pack may straddle two boxes.
            box[side] = ceil_divide(box[side], 2 * unit) * unit
    return tuple(box)


def _dense(nest: Nest, axes: Contraction, operand: int, down: int, across: int, box: Box) -> Matrix:
    """A factor's copy. It runs the way that the factor does, so that both are read in order."""
    steps = [abs(nest.stride(operand, axes.groups[side][-1])) for side in (down, across)]
    is_transposed = steps[0] < steps[1]
    outer, inner = (across, down) if is_transposed else (down, across)
    return Matrix((_STACK, outer, inner), is_transposed, box[inner], box[outer] * box[inner])


def _in_place(
    nest: Nest, axes: Contraction, operand: int, down: int, across: int, examples: int
) -> Matrix | None:
    """An operand as it lies, if cuBLAS can take it so."""
    steps = [_stride(nest, operand, group) for group in axes.groups]
    for outer, inner in ((down, across), (across, down)):
        apart, leading = steps[_STACK], steps[outer]
        if apart is None or apart < 0 or leading is None or steps[inner] != 1:
            continue
        if nest.points(axes.groups[inner], examples) <= leading < 2**31:
            return Matrix((_STACK, outer, inner), inner == down, leading, apart)
    return None


def _stride(nest: Nest, operand: int, group: Sequence[int]) -> int | None:
    """The stride of a group of axes, if the operand crosses them as one."""
    for outer, inner in itertools.pairwise(group):
        if nest.stride(operand, outer) != nest.stride(operand, inner) * nest.points([inner], 1):
            return None
    return nest.stride(operand, group[-1]) if group else 0
