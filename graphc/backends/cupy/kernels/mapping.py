"""The emitter of elementwise work and reductions.

A team of threads shares each result. If memory runs along a reduced axis, the members of a team are
neighbours; otherwise the teams are. Either way a warp reads consecutive addresses.
"""

from __future__ import annotations

import functools
from typing import NamedTuple

from graphc.backends import scalar
from graphc.backends.cupy.kernels.body import Body, Lanes, length, pick, reduce
from graphc.backends.cupy.kernels.nest import (
    MULTIPROCESSORS,
    Nest,
    ceil_divide,
    power_above,
    power_below,
)
from graphc.backends.cupy.kernels.writer import Definitions, Function, Value, Variable
from graphc.backends.reducers import REDUCERS, identity
from graphc.schedule.kernel import Term

_BLOCK, _WARP = 256, 32
_FULL = MULTIPROCESSORS * 2048
"""The threads that a GPU runs at once."""
_WAVES = 8
"""Blocks for this many rounds keep the last, partial round short."""
_FEWEST_STEPS = 16
"""Of a thread in a divided reduction, for which one more kernel has to add up the parts."""

WORTH_PACKING = 1 << 17
"""With fewer points, more threads gain more than wider accesses do."""


class Mapping(NamedTuple):
    """A thread takes `width` neighbours along the axis `lane`. `parts` blocks share a result."""

    nest: Nest
    lane: int | None
    width: int
    team: int = 1
    threads: int = _BLOCK
    parts: int = 1

    @classmethod
    def of(cls, nest: Nest, examples: int, full: int = _FULL) -> Mapping:
        """What suits a tile of about so many examples, where `full` threads run at once."""
        lane, width = _lane(nest, examples)
        is_large = nest.points(range(len(nest.kernel.axes)), examples) >= WORTH_PACKING
        plain = cls(nest, lane, width if is_large else 1)
        results, steps = plain.results(examples), plain.steps(examples)
        wanted = power_below(full // max(results, 1))
        if plain.is_across:
            team = min(max(wanted, min(_WARP, power_below(steps // 4))), power_above(steps), _BLOCK)
        else:
            abreast = min(power_above(results), _WARP if results > 1024 else 8)
            team = min(wanted, power_below(steps // 2), _BLOCK // abreast)
        parts = min(_WAVES * full // max(results * team, 1), steps // (team * _FEWEST_STEPS))
        parts = power_below(parts) if results * team < full and parts > 2 else 1
        threads = min(max(power_above(results * team), team, _WARP), _BLOCK)
        return plain._replace(team=team, threads=threads, parts=parts)

    @classmethod
    def within_a_block(cls, nest: Nest, examples: int) -> Mapping:
        """The same, for a block that has all of the work."""
        return cls.of(nest, examples, _BLOCK)._replace(parts=1)

    @property
    def parallel(self) -> tuple[int, ...]:
        return self.nest.ordered(self.nest.kernel.axes_of("parallel"), self.lane)

    @property
    def reduced(self) -> tuple[int, ...]:
        return self.nest.ordered(self.nest.kernel.axes_of("reduced"), self.lane)

    @property
    def is_across(self) -> bool:
        """Whether the lanes run along a reduced axis."""
        return self.lane in self.reduced

    @property
    def widths(self) -> tuple[int, int]:
        """Of a thread's results, and of one of its steps."""
        return (1, self.width) if self.is_across else (self.width, 1)

    def results(self, examples: int) -> int:
        return self.nest.points(self.parallel, examples) // self.widths[0]

    def steps(self, examples: int) -> int:
        return self.nest.points(self.reduced, examples) // self.widths[1]

    def grid(self, examples: int) -> tuple[int, int]:
        return ceil_divide(self.results(examples) * self.team, self.threads), self.parts

    def emit(self, definitions: Definitions, name: str) -> None:
        fn, index = Function(definitions), self.nest.integer
        fn.line(f"const {index} examples = tile_examples;")
        self.emit_teams(fn, f"{index}(blockIdx.x) * {self.threads // self.team}")
        fn.define(name, self.nest.header(name, str(self.threads)))

    def emit_teams(self, fn: Function, first: str) -> None:
        """The work of a block's teams, each on one of the results from `first` on."""
        nest, kernel, width = self.nest, self.nest.kernel, self.widths[0]
        teams = self.threads // self.team
        member, own = (f"% {self.team}", f"/ {self.team}")
        if not self.is_across:
            member, own = (f"/ {teams}", f"% {teams}")
        fn.line(f"const {nest.integer} result = {first} + threadIdx.x {own};")
        fn.line(f"const {nest.integer} member = threadIdx.x {member};")
        at = nest.coordinates(fn, self.parallel, _scaled("result", width))
        exists = f"result < {nest.extent(self.parallel, width)}"
        if not kernel.reductions:
            with fn.block(f"if ({exists})"):
                Body(fn, nest, at, self.lane, width).run(kernel.inner_terms(), outer=False)
            return
        totals = {number: _totals(fn, kernel.terms[number], width) for number in kernel.reductions}
        with fn.block(f"if ({exists})"):
            self._emit_loop(fn, at, totals)
        known = {
            number: self._combined(fn, kernel.terms[number], x) for number, x in totals.items()
        }
        with fn.block(f"if ({exists} && member == 0)"):
            lane = None if self.is_across else self.lane
            Body(fn, nest, at, lane, width, known).run(kernel.outer_terms(), outer=True)

    def _emit_loop(
        self, fn: Function, at: dict[int, str], totals: dict[int, list[Variable]]
    ) -> None:
        nest, kernel, width = self.nest, self.nest.kernel, self.widths[1]
        first = "member" if self.parts == 1 else f"blockIdx.y * {self.team} + member"
        stop, stride = nest.extent(self.reduced, width), self.team * self.parts
        inner = kernel.inner_terms()
        size = length(kernel.terms[number] for number in inner) * self.width
        fn.line(f"#pragma unroll {4 if size < 100 else 2 if size < 200 else 1}")
        with fn.block(f"for ({nest.integer} step = {first}; step < {stop}; step += {stride})"):
            at = at | nest.coordinates(fn, self.reduced, _scaled("step", width))
            body = Body(fn, nest, at, self.lane, self.width)
            body.run(inner, outer=False)
            for number, own in totals.items():
                term = kernel.terms[number]
                for lane in range(self.width):
                    total = own[lane % len(own)]
                    factors = [pick(body.values[arg], lane).astype(term.dtype) for arg in term.args]
                    total.set(_step(term, total.get(), factors))

    def _combined(self, fn: Function, term: Term, totals: list[Variable]) -> Lanes:
        if self.team == 1:
            return [total.get() for total in totals]
        kind, apart = term.params[0], 1 if self.is_across else self.threads // self.team
        combine = fn.helper(REDUCERS[kind], functools.partial(reduce, kind), term.dtype, 2)
        function = f"team_reduce<{self.threads}, {apart}, {self.team}, {combine}>"
        return [fn.let(term.dtype, f"{function}({total.name})") for total in totals]


def _lane(nest: Nest, examples: int) -> tuple[int | None, int]:
    """The axis along which the most memory is consecutive, and the width that suits its bulk."""
    kernel = nest.kernel
    axes = range(len(kernel.axes))
    moved = {
        operand: dtype.itemsize
        * nest.points((x for x in axes if nest.stride(operand, x)), examples)
        for operand, dtype in enumerate(nest.dtypes)
        if dtype is not None
    }
    # The batch is the outermost axis of its group, so it can be the innermost only if it is alone.
    consecutive = {
        number: [operand for operand in moved if abs(nest.stride(operand, number)) == 1]
        for number, axis in enumerate(kernel.axes)
        if not axis.batched or kernel.axes_of(axis.kind) == [number]
    }
    if not consecutive:
        return None, 1
    lane = max(consecutive, key=lambda axis: (sum(moved[x] for x in consecutive[axis]), axis))
    bulk = max(consecutive[lane], key=moved.__getitem__, default=None)
    return lane, 1 if bulk is None else nest.pack_width(bulk, lane)


def _scaled(name: str, width: int) -> str:
    return name if width == 1 else f"{name} * {width}"


def _totals(fn: Function, term: Term, width: int) -> list[Variable]:
    return [
        fn.var(fn.const(identity(term.params[0], term.dtype), term.dtype)) for _ in range(width)
    ]


def _step(term: Term, total: Value, factors: list[Value]) -> Value:
    if len(factors) == 1:
        return reduce(term.params[0], total, factors[0])
    if term.dtype.kind == "f" and term.dtype.itemsize >= 4:
        return total.fn.fma(factors[0], factors[1], total)
    return reduce("sum", total, scalar.apply("multiply", factors))
