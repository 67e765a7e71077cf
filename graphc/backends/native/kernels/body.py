"""A kernel's terms and stores at one point of its loops, or at one vector of points."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

import numpy as np

from graphc.backends import scalar
from graphc.backends.native.builder import INT8, INT32, INT64, Pointer, Value
from graphc.backends.native.kernels.loops import Block, Counter, Counters, Loops, first_lanes
from graphc.backends.reducers import REDUCERS
from graphc.ir import DType
from graphc.schedule import cost
from graphc.schedule.kernel import Store, Term

# Up to this stride, loading the whole stretch and picking lanes is quicker than a gather.
_CLOSE_STRIDE = 4


def reduce(kind: str, a: Value, b: Value) -> Value:
    """One step of a reduction."""
    return scalar.apply(REDUCERS[kind], a.fn.unify(a, b))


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
            if number not in self.values:
                self.values[number] = self._compute(self.kernel.terms[number])
            for store in due.get(number, ()):
                self._store(store)
        for store in stores:
            if store.mode == "update":
                self._store(store)

    def _compute(self, term: Term) -> Value:
        fn, args = self.fn, [self.values[arg] for arg in term.args]
        if term.op == "literal":
            return fn.const(np.frombuffer(term.params[0], term.dtype)[0].item(), term.dtype)
        if term.op == "position":
            first = self.loops.pointer(term.operand).address() + self._offset(term.operand)
            stride = self._stride(term.operand)
            steps = [lane * stride for lane in range(self.block.lanes if stride else 1)]
            spread = np.array(steps).astype(term.dtype).tolist()
            return first.astype(term.dtype) + fn.vector(spread, term.dtype)
        if term.op == "load":
            return self._load(term.operand, term.dtype, condition=args[0] if args else None)
        if term.op == "gather":
            return self._load(term.operand, term.dtype, args[0])
        if term.op == "total":
            total = fn.var(self._load(term.operand, term.dtype))
            with fn.loop(1, args[0]) as part:
                other = self._load(term.operand, term.dtype, part)
                total.set(reduce(term.params[0], total.get(), other))
            return total.get()
        lanes = max(arg.lanes for arg in args)
        args = [arg.splat(lanes) for arg in args]
        if self.loops.outlines and cost.is_long(term) and not term.params:
            return fn.outline(f"{term.op}.whole", lambda *own: scalar.apply(term.op, own), *args)
        return scalar.apply(term.op, args, term.params)

    def _stride(self, operand: int) -> int:
        axis = self.block.axis
        return 0 if axis is None else self.kernel.accesses[operand].strides[axis]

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

    def _spread(self, pointer: Pointer, stride: int, dtype: DType) -> Pointer:
        """An address for each lane, unless they are consecutive."""
        if stride == 1 and pointer.lanes == 1:
            return pointer
        steps = [lane * stride for lane in range(self.block.lanes)]
        width = INT32 if abs(steps[-1]) < 2**31 else INT64
        return pointer.offset(self.fn.vector(steps, width), dtype)

    def _load(
        self, operand: int, dtype: DType, index: Value | None = None, condition: Value | None = None
    ) -> Value:
        pointer, stride = self._address(operand, dtype, index), self._stride(operand)
        if not stride and pointer.lanes == 1 and (condition is None or condition.lanes == 1):
            return pointer.load(dtype, mask=condition)
        lanes, mask = self.block.lanes, self.block.mask
        is_close = 1 < stride <= _CLOSE_STRIDE and lanes == self.loops.lanes and dtype.itemsize >= 4
        if is_close and pointer.lanes == 1 and condition is None and self.fn.target.has_masks:
            count = self.fn.const(lanes) if self.block.length is None else self.block.length
            width = lanes << (stride - 1).bit_length()
            stretch = pointer.load(dtype, width, first_lanes((count - 1) * stride + 1, width))
            return self.fn.shuffle(stretch, None, range(0, lanes * stride, stride))
        if condition is not None:
            mask = condition if mask is None else mask & condition
        return self._spread(pointer, stride, dtype).load(dtype, lanes, mask)

    def _store(self, store: Store) -> None:
        value = self.values[store.value].splat(self.block.lanes)
        index = self.values.get(store.index)
        if store.mode == "fault":
            assert index is not None
            self._record(store, value, index.splat(value.lanes))
            return
        pointer, mask = self._address(store.operand, value.dtype, index), self.block.mask
        if value.lanes > 1:
            pointer = self._spread(pointer, self._stride(store.operand), value.dtype)
        if store.mode == "scatter":
            value = reduce("sum", pointer.load(value.dtype, value.lanes, mask), value)
        elif store.mode == "accumulate" or (store.outer and self.kernel.shares_reduction):
            # A thread may take several parts of a shared reduction, one after another.
            kind = store.tag or self.kernel.terms[self.kernel.reductions[0]].params[0]
            total = self.fn.var(value)
            with self.fn.if_(~self.loops.is_first):
                total.set(reduce(kind, pointer.load(value.dtype, value.lanes, mask), value))
            value = total.get()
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
