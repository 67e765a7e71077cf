"""The emitter of whole loops.

Where the steps of a loop are small, launching them takes longer than their work. Examples are
independent, so one block can take a few of them through every turn, with barriers between steps.
"""

from __future__ import annotations

from typing import NamedTuple

from graphc.backends.cupy.kernels.mapping import Mapping
from graphc.backends.cupy.kernels.nest import ceil_divide, signature
from graphc.backends.cupy.kernels.writer import Definitions, Function

# What an address may move with: the three registers of the loop, and the block's first example.
_COUNTERS = ("position", "now", "following", "first")


class Leg(NamedTuple):
    """A step of the loop, and each operand's stride for each of the counters."""

    routine: Mapping
    strides: tuple[tuple[int, ...], ...]


class Walk(NamedTuple):
    """A block takes `share` examples; or all of the work, if that is None.

    Its operands are those of each leg, and then the range of turns that one launch makes.
    """

    legs: tuple[Leg, ...]
    length: int
    reverse: bool
    share: int | None

    @property
    def threads(self) -> int:
        return self.legs[0].routine.threads

    def grid(self, examples: int) -> tuple[int, int]:
        return 1 if self.share is None else ceil_divide(examples, self.share), 1

    def emit(self, definitions: Definitions, name: str) -> None:
        fn, params, share = Function(definitions), [], self.share or 1
        fn.line(f"const int64 first = int64(blockIdx.x) * {share}, rest = tile_examples - first;")
        with fn.block("for (int64 turn = first_turn; turn < last_turn; turn++)"):
            position = f"{self.length - 1} - turn" if self.reverse else "turn"
            fn.line(f"const int64 position = {position}, now = turn & 1, following = 1 - now;")
            for number, (routine, strides) in enumerate(self.legs):
                nest, teams = routine.nest, routine.threads // routine.team
                with fn.block("/* a step */"):
                    for operand, kind in enumerate(nest.parameter_types()):
                        params.append(f"{kind} a{number}_{operand}")
                        moves = (f" + {x} * {y}" for x, y in zip(_COUNTERS, strides[operand]) if y)
                        fn.line(f"{kind} a{operand} = a{number}_{operand}{''.join(moves)};")
                    fn.line(f"const {nest.integer} examples = rest < {share} ? rest : {share};")
                    results = nest.extent(routine.parallel, routine.widths[0])
                    with fn.block(f"for (int32 start = 0; start < {results}; start += {teams})"):
                        routine.emit_teams(fn, "start")
                fn.line("__syncthreads();")
        params.append("int64 first_turn, int64 last_turn")
        fn.define(name, signature(name, str(self.threads), params))
