"""The emitter of matrix products and convolutions, on the template in product.cuh."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

from graphc.backends.cupy.kernels.body import Body, length
from graphc.backends.cupy.kernels.nest import MULTIPROCESSORS, Nest, ceil_divide, power_above
from graphc.backends.cupy.kernels.writer import Definitions, Function, Value
from graphc.ir import DType
from graphc.ir.dtypes import FLOAT32, FLOAT64

_PANEL_BYTES = 36 << 10

# In cycles: fetching a panel when nothing hides it, and one more kernel.
_LATENCY, _LAUNCH = 700, 4000
_MULTIPLY_ADDS, _BYTES = 128, 1500  # In one cycle: of a multiprocessor, and of the whole memory.


class Contraction(NamedTuple):
    """A kernel's axes, by the factors that have them. Results are consecutive along `columns`."""

    left: int
    right: int
    stack: tuple[int, ...]
    rows: tuple[int, ...]
    columns: tuple[int, ...]
    summed: tuple[int, ...]

    @classmethod
    def of(cls, nest: Nest) -> Contraction | None:
        """None unless the kernel only sums products of two floats in memory, and reuses both."""
        kernel = nest.kernel
        if len(kernel.reductions) != 1 or not all(store.outer for store in kernel.stores):
            return None
        total = kernel.terms[kernel.reductions[0]]
        factors = [kernel.terms[arg] for arg in total.args]
        are_plain = all(x.op == "load" and not x.args and x.dtype == total.dtype for x in factors)
        if len(factors) != 2 or not are_plain or total.dtype not in (FLOAT32, FLOAT64):
            return None

        def group(axes: list[int], operand: int) -> tuple[int, ...]:
            by_stride = sorted(axes, key=lambda axis: -abs(nest.stride(operand, axis)))
            return nest.ordered(by_stride, None)

        left, right = (factor.operand for factor in factors)
        result = next((x.operand for x in kernel.stores if x.mode != "fault"), left)
        parallel = kernel.axes_of("parallel")
        own = [x for x in parallel if not (nest.stride(left, x) and nest.stride(right, x))]
        if own and nest.stride(left, min(own, key=lambda axis: abs(nest.stride(result, axis)))):
            left, right = right, left
        rows = [axis for axis in own if not nest.stride(right, axis)]
        columns = [axis for axis in own if axis not in rows]
        summed = kernel.axes_of("reduced")
        if not (rows and columns and summed):
            return None
        is_deep = any(abs(nest.stride(left, axis)) == 1 for axis in summed)
        return cls(
            left,
            right,
            group([axis for axis in parallel if axis not in own], result),
            group(rows, left),
            group(columns, result),
            group(summed, left if is_deep else right),
        )

    @property
    def groups(self) -> tuple[tuple[int, ...], ...]:
        return self.stack, self.rows, self.columns, self.summed

    def sizes(self, nest: Nest, examples: int) -> list[int]:
        """The length of each group."""
        return [nest.points(group, examples) for group in self.groups]

    def transposed(self) -> Contraction:
        return Contraction(self.right, self.left, self.stack, self.columns, self.rows, self.summed)

    def dtype(self, nest: Nest) -> DType:
        return nest.kernel.terms[nest.kernel.reductions[0]].dtype


class Tile(NamedTuple):
    """A block's results, and a thread's."""

    rows: int
    columns: int
    own_rows: int
    own_columns: int

    @property
    def threads(self) -> int:
        return self.rows * self.columns // (self.own_rows * self.own_columns)


# With the share of the peak rate that each reached in a large convolution, on an H100.
TILES = {
    Tile(128, 128, 8, 8): 0.67,
    Tile(128, 64, 8, 8): 0.63,
    Tile(64, 128, 8, 8): 0.64,
    Tile(64, 64, 8, 4): 0.61,
    Tile(128, 32, 8, 4): 0.55,
    Tile(32, 128, 4, 8): 0.57,
    Tile(64, 64, 4, 4): 0.49,
    Tile(128, 16, 4, 4): 0.36,
    Tile(16, 128, 4, 4): 0.43,
    Tile(64, 16, 4, 2): 0.30,
    Tile(16, 64, 2, 4): 0.30,
    Tile(32, 32, 2, 2): 0.25,
    Tile(16, 16, 1, 1): 0.09,
}


class Product(NamedTuple):
    """A block takes a `tile` of results and one of `parts` of their sums, `depth` terms at once."""

    nest: Nest
    axes: Contraction
    tile: Tile
    depth: int
    parts: int

    @classmethod
    def of(cls, nest: Nest, axes: Contraction, examples: int) -> Product:
        """What suits a tile of about so many examples."""
        return min(cls.choices(nest, axes, examples), key=lambda choice: choice._cycles(examples))

    @classmethod
    def choices(cls, nest: Nest, axes: Contraction, examples: int) -> Iterator[Product]:
        size, terms = axes.dtype(nest).itemsize, nest.points(axes.summed, examples)
        for tile in TILES:
            if tile.own_rows * tile.own_columns * size > (256 if size == 4 else 128):
                continue  # It would not fit in registers.
            is_small = 2 * 32 * (tile.rows + tile.columns + 8) * size <= _PANEL_BYTES // 2
            depth = min(max(power_above(terms), 4), 32 if is_small else 16)
            if 2 * depth * (tile.rows + tile.columns + 8) * size > _PANEL_BYTES:
                depth //= 2
            whole = cls(nest, axes, tile, depth, 1)
            blocks = max(whole.grid(examples)[0], 1)
            filling = (MULTIPROCESSORS * rounds // blocks for rounds in (1, 2, 3, 4, 6, 8))
            for parts in sorted({1, 2, 4, *filling} - {0}):
                if parts == 1 or parts * depth * 2 <= terms:
                    yield whole._replace(parts=parts)

    @property
    def threads(self) -> int:
        return self.tile.threads

    def grid(self, examples: int) -> tuple[int, int]:
        stack, rows, columns, _ = self.axes.sizes(self.nest, examples)
        tiles = ceil_divide(rows, self.tile.rows) * ceil_divide(columns, self.tile.columns)
        return stack * tiles, self.parts

    def _cycles(self, examples: int) -> float:
        stack, rows, columns, terms = self.axes.sizes(self.nest, examples)
        tile, size = self.tile, self.axes.dtype(self.nest).itemsize
        rounds = ceil_divide(math.prod(self.grid(examples)), MULTIPROCESSORS)
        panels = ceil_divide(ceil_divide(terms, self.depth), self.parts)
        rate = _MULTIPLY_ADDS * TILES[tile] * min(1, 0.5 + rounds * tile.threads / 1024) * 4 / size
        work = rounds * tile.rows * tile.columns * panels * self.depth / rate
        adding = _LAUNCH + 2 * self.parts * stack * rows * columns * size / _BYTES
        return max(work, panels * _LATENCY) + work / 100 + (adding if self.parts > 1 else 0)

    def emit(self, definitions: Definitions, name: str) -> None:
        fn, nest, axes, tile = Function(definitions), self.nest, self.axes, self.tile
        shape = (tile.rows, tile.columns, self.depth, tile.own_rows, tile.own_columns)
        kind = f"Tile<{axes.dtype(nest)}, {nest.integer}, {', '.join(map(str, shape))}>"
        fn.line(f"const {nest.integer} examples = tile_examples;")
        fn.line(f"{kind} tile({nest.extent(axes.rows)}, {nest.extent(axes.columns)});")
        at = nest.coordinates(fn, axes.stack, "tile.matrix")
        left = self._emit_factor(fn, axes.left, axes.rows, at)
        right = self._emit_factor(fn, axes.right, axes.columns, at)
        fn.line(f"tile.multiply({nest.extent(axes.summed)}, {left}, {right});")
        self._emit_epilogue(fn, at)
        fn.define(name, nest.header(name, f"{tile.threads}, {512 // tile.threads}"))

    def _emit_factor(
        self, fn: Function, operand: int, lines: tuple[int, ...], at: dict[int, str]
    ) -> str:
        nest, summed = self.nest, self.axes.summed
        for stem, group in (("line", lines), ("step", summed)):
            with fn.block(f"auto {stem}{operand} = []({nest.integer} at) -> {nest.integer}", "};"):
                fn.line(f"return {nest.offset(operand, nest.coordinates(fn, group, 'at'))};")
        is_deep = abs(nest.stride(operand, summed[-1])) < abs(nest.stride(operand, lines[-1]))
        width = nest.widest_pack(operand, summed[-1] if is_deep else lines[-1])
        arguments = f"a{operand} + ({nest.offset(operand, at)}), line{operand}, step{operand}"
        fn.line(f"auto factor{operand} = factor<{width}, {str(is_deep).lower()}>({arguments});")
        return f"factor{operand}"

    def _emit_epilogue(self, fn: Function, at: dict[int, str]) -> None:
        nest, kernel, axes = self.nest, self.nest.kernel, self.axes
        dtype, lane, terms = axes.dtype(nest), axes.columns[-1], kernel.outer_terms()
        width = nest.pack_width(axes.right, lane)
        size = length(kernel.terms[number] for number in terms) * width
        params = f"{nest.integer} row, {nest.integer} column, Pack<{dtype}, {width}> sums"
        with fn.block(f"tile.finish<{width}, {4 if size < 100 else 2}>([&]({params})", "});"):
            at = at | nest.coordinates(fn, axes.rows, "row")
            at |= nest.coordinates(fn, axes.columns, "column")
            sums = [Value(fn, f"sums.lane[{number}]", dtype) for number in range(width)]
            Body(fn, nest, at, lane, width, {kernel.reductions[0]: sums}).run(terms, outer=True)
