"""Cuts an expression into short statements, so that what is shared is written once."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from graphc.ir import topological
from graphc.show.code import Code, binary, call, code_of, index, symbol
from graphc.show.spelling import one_or_all

_LONGEST = 16
"""The most operations that a part has before it gets a line of its own."""

_OPERATIONS = {"call", "method", "binary", "real", "unary", "index"}
_NEVER_NAMED = {"keyword", "tuple", "list"}


class Line(NamedTuple):
    """`target = value`, or `for target in value:`. The last line of a formula has no target."""

    target: Code | None
    value: Code
    depth: int = 0
    is_loop: bool = False


class Lines:
    """Statements in order. A shared part is written again if that adds at most `repeat` steps.

    The parts in `always` get a line, under the name that they map to. Those in `wishes` get
    their name if they get a line.
    """

    def __init__(
        self, repeat: int, always: Mapping[Code, str], wishes: Mapping[Code, str] | None = None
    ) -> None:
        self.lines: list[Line] = []
        self._repeat = repeat
        self._always = always
        self._wishes = {**(wishes or {}), **always}

    def add(
        self, roots: Sequence[Code], depth: int = 0, aliases: Mapping[Code, Code] | None = None
    ) -> list[Code]:
        """Writes the lines that the roots need, and gives the roots in terms of those."""
        short = dict(aliases or {})
        sizes = dict.fromkeys(short, 0)
        order = topological(roots, short)
        uses = Counter([*roots, *(x for code in order for x in code.inputs)])
        last = set(roots)
        for code in order:
            inputs = [short[x] for x in code.inputs]
            size = _own_size(code) + sum(sizes[x] for x in code.inputs)
            if code.loop is not None:
                self._add_loop(code, inputs, depth)
                short[code], sizes[code] = code, 0
            elif code.kind == "result":
                short[code], sizes[code] = inputs[1], 0
            elif code in self._always or self._is_long(code, size, uses[code], code in last):
                name = self._wishes.get(code, "")
                short[code], sizes[code] = self._assign(code.with_inputs(inputs), depth, name), 0
            else:
                short[code], sizes[code] = code.with_inputs(inputs), size
        return [short[root] for root in roots]

    def _is_long(self, code: Code, size: int, uses: int, is_root: bool) -> bool:
        if code.kind in _NEVER_NAMED or (code.kind == "unary" and code.inputs[0].kind == "literal"):
            return False
        return (uses - 1) * size > self._repeat or (size > _LONGEST and not is_root)

    def _assign(self, value: Code, depth: int, name: str = "") -> Code:
        target = symbol(name, value.ndim)
        self.lines.append(Line(target, value, depth))
        return target

    def _add_loop(self, code: Code, inputs: Sequence[Code], depth: int) -> None:
        loop = code.loop
        assert loop is not None
        aliases = {
            capture: self._assign(value, depth) if value.inputs else value
            for capture, value in zip(loop.captures, inputs[len(loop.carries) :])
        }
        self.lines += [Line(carry, value, depth) for carry, value in zip(loop.carries, inputs)]
        self.lines += [Line(ys, binary([None], "*", loop.length), depth) for ys in loop.ys]
        steps = call("range", loop.length)
        steps = call("reversed", steps) if loop.reverse else steps
        self.lines.append(Line(loop.counter, steps, depth, is_loop=True))
        values = self.add([*loop.ys.values(), *loop.carries.values()], depth + 1, aliases)
        for ys, value in zip(loop.ys, values):
            self.lines.append(Line(index(ys, [loop.counter]), value, depth + 1))
        if loop.carries:
            carries, nexts = (
                code_of(one_or_all(x)) for x in ([*loop.carries], values[len(loop.ys) :])
            )
            self.lines.append(Line(carries, nexts, depth + 1))


def _own_size(code: Code) -> int:
    """`p[0]` is as short as a name. An inverse is worth one sooner than a sum is."""
    if code.kind == "index" and not any(x.inputs for x in code.inputs):
        return 0
    return (code.kind in _OPERATIONS) + code.is_a("call", "linalg.inv", "linalg.norm")
