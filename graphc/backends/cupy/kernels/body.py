"""A kernel's terms and stores at one point of its loops, or at a few neighbouring points."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TypeAlias

import numpy as np

from graphc.backends import scalar
from graphc.backends.cupy.kernels.nest import Nest
from graphc.backends.cupy.kernels.writer import Function, Value
from graphc.backends.reducers import REDUCERS
from graphc.schedule.kernel import Store, Term

PART = "part"
"""One more kind of Term: which part of a divided reduction this block takes."""

_EXPONENTIALS = {"exp", "expm1", "sigmoid", "tanh", "erf"}
LONG = _EXPONENTIALS | {"log", "log1p", "logaddexp", "softplus", "sin", "cos"}
"""The functions that take dozens of instructions, inline."""

Lanes: TypeAlias = list[Value]
"""A value at each of the points, or one that is the same at all."""


def reduce(kind: str, a: Value, b: Value) -> Value:
    """One step of a reduction."""
    return scalar.apply(REDUCERS[kind], [a, b])


def pick(lanes: Lanes, lane: int) -> Value:
    return lanes[lane % len(lanes)]


class Body:
    """Emits terms at the `width` points from `at` on, along the axis `lane`."""

    def __init__(
        self,
        fn: Function,
        nest: Nest,
        at: Mapping[int, str],
        lane: int | None = None,
        width: int = 1,
        known: Mapping[int, Lanes] | None = None,
    ) -> None:
        self.fn, self.nest, self.at, self.lane, self.width = fn, nest, at, lane, width
        self.values = dict(known or {})

    def run(self, terms: Iterable[int], outer: bool) -> None:
        """Computes the terms, and then makes the stores of the inner loop or of the epilogue."""
        self.compute(terms)
        for store in self.nest.kernel.stores:
            if store.outer == outer:
                self.store(store)

    def compute(self, terms: Iterable[int]) -> None:
        for number in terms:
            if number not in self.values:
                self.values[number] = self._term(self.nest.kernel.terms[number])

    def _term(self, term: Term) -> Lanes:
        fn, args = self.fn, [self.values[arg] for arg in term.args]
        if term.op == "literal":
            return [fn.const(np.frombuffer(term.params[0], term.dtype)[0].item(), term.dtype)]
        if term.op == PART:
            return [fn.let(term.dtype, "blockIdx.y")]
        if term.op == "position":
            offsets = self._offsets(term.operand)
            return [fn.let(term.dtype, f"a{term.operand} + {offset}") for offset in offsets]
        if term.op == "load":
            return self._load(term.operand, condition=args[0] if args else None)
        if term.op == "gather":
            return self._load(term.operand, args[0])
        if term.op == "total":  # The plan is for one "thread", which leaves one partial result.
            return self._load(term.operand)
        lanes = range(max(map(len, args)))
        return [self._apply(term, [pick(arg, lane) for arg in args]) for lane in lanes]

    def _apply(self, term: Term, operands: list[Value]) -> Value:
        if term.op in LONG:
            return self.fn.call(term.op, lambda *own: scalar.apply(term.op, own), operands)
        return scalar.apply(term.op, operands, term.params)

    def _offsets(self, operand: int, index: Lanes | None = None) -> list[str]:
        """Where each lane's element lies; only the first, if they are all one."""
        first, stride = self.nest.offset(operand, self.at), self.nest.stride(operand, self.lane)
        lanes = range(self.width if stride else len(index or [None]))
        offsets = [f"{first} + {lane * stride}" if lane * stride else first for lane in lanes]
        if index is None:
            return offsets
        step = self.nest.kernel.accesses[operand].index_stride
        return [f"{offset} + {pick(index, lane)} * {step}" for lane, offset in zip(lanes, offsets)]

    def _is_packed(self, operand: int, *others: Lanes | None) -> bool:
        is_uniform = all(lanes is None or len(lanes) == 1 for lanes in others)
        return self.width > 1 and is_uniform and self.nest.can_pack(operand, self.lane, self.width)

    def _load(
        self, operand: int, index: Lanes | None = None, condition: Lanes | None = None
    ) -> Lanes:
        fn, dtype, offsets = self.fn, self.nest.dtypes[operand], self._offsets(operand, index)
        assert dtype is not None

        def guarded(text: str, lane: int, kind: str) -> str:
            return f"{pick(condition, lane)} ? {text} : {kind}{{}}" if condition else text

        if self._is_packed(operand, index, condition):
            name, kind = fn.fresh("pack"), f"Pack<{dtype}, {self.width}>"
            text = guarded(f"load<{self.width}>(a{operand} + ({offsets[0]}))", 0, kind)
            fn.line(f"const {kind} {name} = {text};")
            return [Value(fn, f"{name}.lane[{lane}]", dtype) for lane in range(self.width)]
        return [
            fn.let(dtype, guarded(f"a{operand}[{offsets[lane % len(offsets)]}]", lane, dtype.name))
            for lane in range(max(len(offsets), len(condition or [])))
        ]

    def store(self, store: Store) -> None:
        fn, values, index = self.fn, self.values[store.value], self.values.get(store.index)
        if store.mode == "fault":
            assert index is not None
            for lane in range(max(len(values), len(index))):
                arguments = f"a{store.operand}, {store.tag}, {pick(values, lane)}"
                fn.line(f"if ({pick(index, lane)}) report({arguments});")
            return
        if store.mode == "scatter":
            values = self._reduced("sum", self._load(store.operand, index), values)
        elif store.mode == "accumulate":
            totals = [fn.var(pick(values, lane)) for lane in range(self.width)]
            with fn.block("if (!is_first_tile)"):
                news = self._reduced(store.tag, self._load(store.operand), values)
                for total, new in zip(totals, news):
                    total.set(new)
            values = [total.get() for total in totals]
        offsets = self._offsets(store.operand, index)
        if self._is_packed(store.operand, index):
            listed = ", ".join(str(pick(values, lane)) for lane in range(self.width))
            pack = f"Pack<{values[0].dtype}, {self.width}>{{{{{listed}}}}}"
            fn.line(f"store(a{store.operand} + ({offsets[0]}), {pack});")
            return
        for lane, offset in enumerate(offsets):
            fn.line(f"a{store.operand}[{offset}] = {pick(values, lane)};")

    def _reduced(self, kind: str, olds: Lanes, news: Lanes) -> Lanes:
        return [reduce(kind, pick(olds, lane), pick(news, lane)) for lane in range(self.width)]


def length(terms: Iterable[Term]) -> int:
    """Roughly the instructions that the terms take at one point."""
    return sum(30 if term.op in LONG else term.op != "literal" for term in terms)
