"""A kernel's terms and stores at one point of its loops, or at one vector of points."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

import numpy as np

from graphc.backends import scalar
from graphc.backends.native.builder import (
    BOOL,
    FLOAT32,
    FLOAT64,
    INT8,
    INT32,
    INT64,
    Pointer,
    Value,
)
from graphc.backends.native.kernels.loops import Block, Counter, Counters, Loops, first_lanes
from graphc.backends.reducers import REDUCERS
from graphc.ir import DType
from graphc.schedule import cost
from graphc.schedule.kernel import Store, Term, needed
from graphc.schedule.memory import CACHE_LINE
from graphc.schedule.outer_products import FEW_EXAMPLES

_PREFETCH_BYTES = 8192


def reduce(kind: str, a: Value, b: Value) -> Value:
    """One step of a reduction."""
    return scalar.apply(REDUCERS[kind], a.fn.unify(a, b))


def holds_throughout(loops: Loops, counters: Counters, block: Block, bounds: list[int]) -> Value:
    """Whether the bounds hold in all of a block's lanes, as they do if they hold at both ends."""
    assert block.start is not None
    holds = loops.fn.const(True, BOOL)
    for lane in (0, block.lanes - 1):
        end = Body(loops, counters, Block(block.axis, block.start + lane))
        for number in needed(loops.kernel.terms, bounds):
            end.compute(number)
        for number in bounds:
            holds &= end.values[number]
    return holds


class Body:
    """Emits terms on demand. A term that is the same in every lane stays a scalar."""

    def __init__(
        self,
        loops: Loops,
        counters: Counters,
        block: Block,
        known: Mapping[int, Value] | None = None,
    ) -> None:
        self.loops, self.fn, self.kernel, self.block = loops, loops.fn, loops.kernel, block
        self.counters = counters
        if block.axis is not None and block.start is not None:
            self.counters += (Counter((block.axis,), block.start),)
        self.values = dict(known or {})
        self._offsets: dict[tuple[int, ...], Value] = {}

    def run(self, terms: Iterable[int], outer: bool) -> None:
        """Computes the terms, and makes the stores of the inner loop or of the epilogue."""
        stores = [store for store in self.kernel.stores if store.outer == outer]
        due: dict[int, list[Store]] = {}
        for store in stores:
            if store.mode != "update":
                due.setdefault(max(store.terms), []).append(store)
        for number in terms:
            self.compute(number)
            for store in due.get(number, ()):
                self._store(store)
        for store in stores:
            if store.mode == "update":
                self._store(store)

    def compute(self, number: int) -> None:
        """Adds a term to the `values`, which have its arguments."""
        term = self.kernel.terms[number]
        if number not in self.values and term.op != "factor":
            self.values[number] = self._total(term) if term.op == "total" else self._compute(term)

    def _total(self, term: Term) -> Value:
        parts, *factored = term.args
        if not factored:
            return self._of_parts(term, self.values[parts])
        fn, length, lanes = self.fn, self.values[factored[0]], self.block.lanes
        operands = [self.kernel.terms[factor].operand for factor in factored[1:]]
        for operand in (term.operand, *operands):
            self._offset(operand)  # Later terms may share it, so it cannot lie in a branch.
        total = fn.var(fn.const(0, term.dtype, lanes))
        with fn.if_(length > FEW_EXAMPLES):
            total.set(self._of_parts(term, self.values[parts]).splat(lanes))
        with fn.else_(), fn.loop(0, length) as example:
            left, right = (self._load(x, term.dtype, example).splat(lanes) for x in operands)
            total.set(fn.fma(left, right, total.get()))
        return total.get()

    def _of_parts(self, term: Term, parts: Value) -> Value:
        total = self.fn.var(self._load(term.operand, term.dtype))
        with self.fn.loop(1, parts) as part:
            other = self._load(term.operand, term.dtype, part)
            total.set(reduce(term.params[0], total.get(), other))
        return total.get()

    def _compute(self, term: Term) -> Value:
        fn, args = self.fn, [self.values[arg] for arg in term.args]
        if term.op == "literal":
            return fn.const(np.frombuffer(term.params[0], term.dtype)[0].item(), term.dtype)
        if term.op == "number":
            return self.loops.number(term.params[0], term.dtype)
        if term.op == "position":
            first = self.loops.pointer(term.operand).address() + self._offset(term.operand)
            first, steps = first.astype(term.dtype), self._steps(term.operand)
            return first + self._per_lane(steps, term.dtype) if any(steps) else first
        if term.op == "load":
            condition = args[0] if args and not args[0].constant else None
            return self._load(term.operand, term.dtype, condition=condition)
        if term.op == "gather":
            return self._load(term.operand, term.dtype, args[0])
        lanes = max(arg.lanes for arg in args)
        args = [arg.splat(lanes) for arg in args]
        if self.loops.outlines and cost.is_long(term) and not term.params:
            return fn.outline(f"{term.op}.whole", lambda *own: scalar.apply(term.op, own), *args)
        return scalar.apply(term.op, args, term.params)

    def _row_length(self) -> int:
        return 1 if self.block.inner is None else self.kernel.axes[self.block.inner].size

    def _steps(self, operand: int) -> list[int]:
        """How far the element of each lane that is in use lies from the first's."""
        block, strides, size = self.block, self.kernel.accesses[operand].strides, self._row_length()
        outer, inner = (0 if axis is None else strides[axis] for axis in (block.axis, block.inner))
        return [row * outer + n * inner for row in range(block.lanes // size) for n in range(size)]

    def _offset(self, operand: int) -> Value:
        strides = self.kernel.accesses[operand].strides
        if strides not in self._offsets:
            self._offsets[strides] = self.loops.offset(strides, self.counters)
        return self._offsets[strides]

    def _address(self, operand: int, dtype: DType, index: Value | None) -> Pointer:
        """Where the first lane's element lies, or each lane's if the index varies."""
        pointer = self.loops.pointer(operand).offset(self._offset(operand), dtype)
        if index is None:
            return pointer
        return pointer.offset(index * self.kernel.accesses[operand].index_stride, dtype)

    def _spread(self, pointer: Pointer, steps: list[int], dtype: DType) -> Pointer:
        """An address for each lane, unless they are consecutive."""
        if steps == list(range(len(steps))) and pointer.lanes == 1:
            return pointer
        width = INT32 if max(map(abs, steps)) < 2**31 else INT64
        return pointer.offset(self._per_lane(steps, width), dtype)

    def _per_lane(self, steps: list[int], dtype: DType) -> Value:
        padded = steps + [0] * (self.block.lanes - len(steps))
        return self.fn.vector(np.array(padded).astype(dtype).tolist(), dtype)

    def _load(
        self, operand: int, dtype: DType, index: Value | None = None, condition: Value | None = None
    ) -> Value:
        pointer, steps = self._address(operand, dtype, index), self._steps(operand)
        if not any(steps) and pointer.lanes == 1 and (condition is None or condition.lanes == 1):
            return pointer.load(dtype, mask=condition)
        lanes, mask = self.block.lanes, self.block.mask
        is_close = min(steps) == 0 and max(steps) < cost.CLOSE_STRIDE * self.loops.lanes
        is_plain = pointer.lanes == 1 and condition is None
        if is_close and is_plain and steps != list(range(len(steps))):
            return self._picked(pointer, operand, dtype, steps)
        if is_plain and steps[-1] == len(steps) - 1:
            self._fetch_ahead(pointer, operand, dtype)
        if condition is not None:
            mask = condition if mask is None else mask & condition
        pointer, length = self._spread(pointer, steps, dtype), self.block.length
        if condition is None or pointer.lanes > 1 or length is None or length.constant is None:
            return pointer.load(dtype, lanes, mask)
        # On AVX2, LLVM drops the mask of a register that it finds out late to be wholly unused.
        assert mask is not None
        each = min(lanes, self.fn.target.vector_bytes // dtype.itemsize)
        pieces = [
            pointer.offset(start, dtype).load(dtype, each, mask.splat(lanes).part(start, each))
            if start < length.constant * self._row_length()
            else self.fn.const(0, dtype, each)
            for start in range(0, lanes, each)
        ]
        return self.fn.concatenate(pieces)

    def _fetch_ahead(self, pointer: Pointer, operand: int, dtype: DType) -> None:
        strides, _, stream = self.kernel.accesses[operand]
        if stream is None:
            return
        ahead = pointer.offset(_PREFETCH_BYTES)
        if stream.turns > 1:
            axes = zip(self.kernel.axes, strides)
            example = next(axis.size * stride for axis, stride in axes if axis.batched)
            # The last tile asks for itself: an address with no page behind it takes long to drop.
            tile, shift = self.loops.following * example, stream.turns.bit_length() - 1
            ahead = self.loops.pointer(operand).offset(tile + (tile * stream.turn >> shift), dtype)
            ahead = ahead.offset(self._offset(operand) >> shift, dtype)
        for line in range(0, self.block.lanes * dtype.itemsize // stream.turns, CACHE_LINE):
            ahead.offset(line).prefetch(locality=2)

    def _picked(self, pointer: Pointer, operand: int, dtype: DType, steps: list[int]) -> Value:
        """Loads the stretch that the lanes' elements lie in, and picks them out."""
        fn, block = self.fn, self.block
        assert block.axis is not None
        last = fn.const(max(steps))
        if block.length is not None:
            missing = len(steps) // self._row_length() - block.length
            last -= missing * self.kernel.accesses[operand].strides[block.axis]
        width = max(2, 1 << max(steps).bit_length())
        stretch = pointer.load(dtype, width, first_lanes(last + 1, width))
        return fn.shuffle(stretch, None, steps + [0] * (block.lanes - len(steps)))

    def _store(self, store: Store) -> None:
        value = self.values[store.value].splat(self.block.lanes)
        index = self.values.get(store.index)
        if store.mode == "fault":
            assert index is not None
            self._record(store, value, index.splat(value.lanes))
            return
        pointer, mask = self._address(store.operand, value.dtype, index), self.block.mask
        if value.lanes > 1:
            pointer = self._spread(pointer, self._steps(store.operand), value.dtype)
        if store.mode == "scatter":
            value = reduce("sum", pointer.load(value.dtype, value.lanes, mask), value)
        elif store.mode == "accumulate" or (store.outer and self.kernel.shares_reduction):
            # A thread may take several parts of a shared reduction, one after another.
            kind = store.tag or self.kernel.terms[self.kernel.reductions[0]].params[0]
            total = self.fn.var(value)
            with self.fn.if_(~self.loops.is_first):
                total.set(reduce(kind, pointer.load(value.dtype, value.lanes, mask), value))
            value = total.get()
        count = None if self.block.length is None else self.block.length.constant
        # AVX2's masked stores are slow. And under a mask of one lane, LLVM 22 forgets that an
        # integer was narrowed, and overruns. A load of the next row would wait for the spare lanes.
        is_plain = store.mode == "set" and value.dtype in (FLOAT32, FLOAT64)
        suits_a_mask = self.fn.target.has_masks and is_plain
        if count and pointer.lanes == 1 and not suits_a_mask:
            pointer.store_first(value, int(count) * self._row_length())
        else:
            pointer.store(value, mask)

    def _record(self, store: Store, value: Value, is_faulty: Value) -> None:
        fn, record = self.fn, self.loops.pointer(store.operand)
        if self.block.mask is not None:
            is_faulty &= self.block.mask
        with (
            fn.if_(is_faulty.any(), likely=False),
            fn.loop(0, value.lanes) as lane,
            fn.if_(is_faulty.astype(INT8).extract(lane) != 0),
            fn.if_(record.compare_exchange(fn.const(0), store.tag)),
        ):
            record.offset(1, INT64).store(value.extract(lane))
