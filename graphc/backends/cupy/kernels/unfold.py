"""The emitter of copies for cuBLAS, which cannot read windows, flips or broadcasts in place."""

from __future__ import annotations

from typing import NamedTuple

from graphc.backends.cupy.kernels.nest import MULTIPROCESSORS, Nest, ceil_divide, signature
from graphc.backends.cupy.kernels.writer import Definitions, Function

_THREADS = 256
_MOST_BLOCKS = MULTIPROCESSORS * 8
_SIDES = ("matrix", "line", "column")


class Unfold(NamedTuple):
    """Copies a box of a factor to a dense stack of matrices. Each of `groups` is a side of it.

    Its operands are the factor, the copy, the box's first position on each side, and its lengths.
    What lies past the end of the factor is left as it is.
    """

    nest: Nest
    operand: int
    groups: tuple[tuple[int, ...], ...]
    blocks: int
    threads: int = _THREADS

    @classmethod
    def of(
        cls, nest: Nest, operand: int, groups: tuple[tuple[int, ...], ...], examples: int
    ) -> Unfold:
        """What suits a tile of about so many examples."""
        points = nest.points((axis for group in groups for axis in group), examples)
        return cls(nest, operand, groups, min(ceil_divide(points, 4 * _THREADS), _MOST_BLOCKS))

    def grid(self, examples: int) -> tuple[int, int]:
        return self.blocks, 1

    def emit(self, definitions: Definitions, name: str) -> None:
        fn, nest, index = Function(definitions), self.nest, self.nest.integer
        width = nest.widest_pack(self.operand, self.groups[-1][-1])
        fn.line(f"const {index} examples = tile_examples;")
        fn.line("const uint32 size = matrices * lines * columns, down = lines, across = columns;")
        fn.line(f"const uint32 start = (blockIdx.x * {self.threads} + threadIdx.x) * {width};")
        stride = self.blocks * self.threads * width
        with fn.block(f"for (uint32 at = start; at < size; at += {stride})"):
            at: dict[int, str] = {}
            within = ("at / across / down", "at / across % down", "at % across")
            for side, position, group in zip(_SIDES, within, self.groups):
                fn.line(f"const {index} {side} = first_{side} + {position};")
                fn.line(f"if ({side} >= {nest.extent(group)}) continue;")
                at |= nest.coordinates(fn, group, side)
            fn.line(f"store(copy + at, load<{width}>(factor + ({nest.offset(self.operand, at)})));")
        dtype = nest.dtypes[self.operand]
        params = [
            f"const {dtype}* __restrict__ factor, {dtype}* __restrict__ copy",
            ", ".join(f"int64 first_{side}" for side in _SIDES),
            "int64 matrices, int64 lines, int64 columns",
        ]
        fn.define(name, signature(name, str(self.threads), params))
