"""Turns a node, with all that is computed inside it, into the draft of a kernel."""

from __future__ import annotations

import math
from collections.abc import Container, Iterator

from graphc.ir import Constant, DType, Node
from graphc.ir.dtypes import BOOL, FLOAT32, FLOAT64, INT64, UINT32, UINT64
from graphc.ops import primitives as ops
from graphc.schedule import affine
from graphc.schedule.affine import BATCH_AXIS, INDEX, ZERO, Affine, Coordinates, along
from graphc.schedule.draft import Draft, Element
from graphc.schedule.kernel import LONGEST_FLOAT32_DOT, Store
from graphc.schedule.outer_products import Factor
from graphc.schedule.places import Places
from graphc.schedule.plan import Lengths, Place, Reference
from graphc.schedule.prepare import Copy, FactoredTotal, Total, is_matrix_product, labels_of
from graphc.schedule.residence import is_cheaper_again

# A float32 sum of more terms than this is kept in float64.
_SHORT_SUM = 1024


class Expressions:
    """Writes the kernels of one graph, whose `stored` nodes lie in `places`."""

    def __init__(self, places: Places, stored: Container[Node]) -> None:
        self.places = places
        self.stored = stored

    def kernels(self, node: Node) -> Iterator[Draft]:
        """The kernels that compute a stored node."""
        op, place = node.op, self.places.of(node)
        if isinstance(op, ops.Reduce | ops.Contract):
            yield self._reduction(node, op, place)
        elif isinstance(op, ops.ConcatenateOp):
            yield from self._pieces(node, op.axis, place)
        elif isinstance(op, ops.ScatterOp):
            yield self._zeros(node, place, once=op.over_batch)
            if node.size:
                yield self.scatter(node, op, place)
        elif isinstance(op, ops.ReshapeOp | ops.BatchToAxisOp):
            yield self._rearranged(node, place)
        else:
            draft = Draft(node, node.batched)
            at = draft.span(node.shape)
            _keep(draft, node, at, self._compute(draft, node, at), place)
            yield draft

    def copy(self, node: Node, place: Place) -> Draft:
        """A kernel that writes the value of a node somewhere else."""
        draft = Draft(node, place.buffer.batch is not None)
        at = draft.span(node.shape)
        _store(draft, place.element(at), self._value(draft, node, at))
        return draft

    def scatter(self, node: Node, op: ops.ScatterOp, place: Place) -> Draft:
        """A kernel that adds the values of a scatter to what `place` holds."""
        indices, values = node.inputs
        draft = Draft(node, indices.batched or values.batched)
        at = draft.span(values.shape)
        draft.mark(at[1 + op.axis], "serial")
        if op.over_batch:
            draft.mark(at[0], "serial")
        index = self._value(draft, indices, affine.broadcast(at, indices.shape))
        target = draft.operand(place.element(_with(at, op.axis, along(INDEX))))
        draft.stores.append(Store("scatter", target, self._value(draft, values, at), index=index))
        draft.is_closed = True
        return draft

    def drain(self, node: Node) -> Draft:
        """A kernel that adds a pool's sum over a tile to its running total. `node` is its first."""
        draft, target = Draft(node, False), self.places.partials[node]
        at = draft.span(node.shape)
        value = draft.cast(self._value(draft, node, at), target.buffer.dtype)
        draft.stores.append(
            Store("accumulate", draft.operand(target.element(at)), value, tag="sum")
        )
        draft.is_closed = True
        return draft

    def _zeros(self, node: Node, place: Place, once: bool) -> Draft:
        draft = Draft(node, node.batched)
        _store(draft, place.element(draft.span(node.shape)), draft.literal(0, node.dtype))
        draft.is_closed, draft.once = True, once
        return draft

    def _pieces(self, node: Node, axis: int, place: Place) -> Iterator[Draft]:
        start = 0
        for piece in node.inputs:
            draft = Draft(node, node.batched)
            at = draft.span(piece.shape)
            target = _with(at, axis, at[1 + axis]._replace(offset=start))
            _store(draft, place.element(target), self._value(draft, piece, at))
            start += piece.shape[axis]
            yield draft

    def _rearranged(self, node: Node, place: Place) -> Draft:
        """Runs over the input's axes, so that it can join the kernel that makes the input."""
        x = node.inputs[0]
        draft = Draft(node, x.batched)
        at = draft.span(x.shape)
        if isinstance(node.op, ops.BatchToAxisOp):
            target = (ZERO, *at)
        else:
            target = affine.reshape(at, x.shape, node.shape)
            place.buffer.is_row_major |= affine.spans_axes(x.shape, node.shape)
        if isinstance(node.op, Factor):
            draft.lengths, draft.is_closed = Lengths(most=node.op.size), True
            place.buffer.is_row_major = True
        _store(draft, place.element(target), self._value(draft, x, at))
        return draft

    def _reduction(self, node: Node, op: ops.Reduce | ops.Contract, place: Place) -> Draft:
        draft = Draft(node, any(x.batched for x in node.inputs))
        labels, output = labels_of(node)
        kind = op.kind if isinstance(op, ops.Reduce) else "sum"
        sizes = {a: size for own, x in zip(labels, node.inputs) for a, size in zip(own, x.shape)}
        summed = [a for a in sizes if a not in output]
        order = list(sizes) if isinstance(op, ops.Reduce) else [*output, *summed]
        example, *positions = draft.span(tuple(sizes[a] for a in order))
        at = dict(zip(order, positions))
        for position in [at[a] for a in summed] + ([example] if op.over_batch else []):
            draft.mark(position, "reduced")
        factors = [
            self._value(draft, x, (example, *(at[a] for a in own)))
            for own, x in zip(labels, node.inputs)
        ]
        dtype = _accumulator(node, kind, math.prod(sizes[a] for a in summed))
        total = draft.term("reduce", dtype, *factors, params=(kind,))
        total = draft.cast(total, place.buffer.dtype)
        result = (example, *(at[a] for a in output))
        draft.is_product = is_matrix_product(node)
        if node not in self.places.parts:
            _keep(draft, node, result, total, place, outer=True)
        elif op.over_batch:
            target = draft.operand(place.element(result))
            draft.stores.append(Store("accumulate", target, total, True, tag=kind))
        else:
            _store(draft, place.element(result), total, outer=True)
            draft.parts = self.places.parts[node]
        return draft

    def _value(self, draft: Draft, node: Node, at: Coordinates, mask: int | None = None) -> int:
        """The term for one element of a node. Nothing is read where `mask` is false."""
        if node.size == 0:
            return draft.literal(0, node.dtype)
        if isinstance(node, Constant) and node.size == 1:
            return draft.literal(node.value, node.dtype)
        if node not in self.stored or (mask is not None and is_cheaper_again(node)):
            draft.nodes.append(node)
            return self._compute(draft, node, at, mask)
        operand = draft.operand(self.places.of(node).element(at))
        term = draft.term("load", node.dtype, *([] if mask is None else [mask]), operand=operand)
        draft.reads.append(Element(node, at, term))
        return term

    def _compute(self, draft: Draft, node: Node, at: Coordinates, mask: int | None = None) -> int:
        op = node.op
        if isinstance(op, ops.Elementwise):
            values = {
                x: self._value(draft, x, affine.broadcast(at, x.shape), mask)
                for x in dict.fromkeys(node.inputs)
            }
            args = (values[x] for x in node.inputs)
            return draft.term(op.function, node.dtype, *args, params=op.params)
        if isinstance(op, ops.Iota | ops.BatchIndexOp):
            return draft.position(at[-1], INT64)
        if isinstance(op, ops.GatherOp):
            return self._gather(draft, node, op.axis, at)
        if isinstance(op, ops.CheckIndex):
            return self._checked(draft, node, op, at)
        if isinstance(op, Total):
            return self._total(draft, node, op.kind, at)
        (x,) = node.inputs
        inner = self._through(node, at)
        if not isinstance(op, ops.PadOp):
            return self._value(draft, x, inner, mask)
        inside = _within(draft, inner[1:], x)
        if inside is None:
            return self._value(draft, x, inner, mask)
        value = self._value(draft, x, inner, draft.both(mask, inside))
        return draft.term("where", node.dtype, inside, value, draft.literal(op.value, node.dtype))

    def _through(self, view: Node, at: Coordinates) -> Coordinates:
        """The element of its input that a view shows at `at`."""
        op, (x,) = view.op, view.inputs
        if isinstance(op, ops.View):
            return (at[0], *(affine.combine(*rule, at[1:]) for rule in op.coordinates(x)))
        if isinstance(op, ops.ReshapeOp):
            if affine.spans_axes(view.shape, x.shape):
                self.places.of(x).buffer.is_row_major = True
            return affine.reshape(at, view.shape, x.shape)
        if isinstance(op, ops.AxisToBatchOp):
            return (ZERO, *at)
        assert isinstance(op, ops.BatchBroadcastOp | Copy), op
        return at

    def _gather(self, draft: Draft, node: Node, axis: int, at: Coordinates) -> int:
        x, indices = node.inputs
        index = self._value(draft, indices, affine.broadcast(at, indices.shape))
        if x.size == 0:  # No index is in range, so the run fails.
            return draft.literal(0, node.dtype)
        at = _with(affine.broadcast(at, x.shape), axis, along(INDEX))
        while x not in self.stored:
            x, at = x.inputs[0], self._through(x, at)
        operand = draft.operand(self.places.of(x).element(at))
        term = draft.term("gather", node.dtype, index, operand=operand)
        draft.reads.append(Element(x, at, term))
        return term

    def _checked(self, draft: Draft, node: Node, op: ops.CheckIndex, at: Coordinates) -> int:
        """An index that is out of range becomes 0, so that the run is safe until it stops."""
        (x,) = node.inputs
        given = index = draft.cast(self._value(draft, x, at), INT64)
        zero, size = draft.literal(0, INT64), draft.literal(op.size, INT64)
        if op.wraps and x.dtype.kind == "i":
            wrapped = draft.term("add", INT64, given, size)
            index = draft.term(
                "where", INT64, draft.term("less", BOOL, given, zero), wrapped, given
            )
        is_out = draft.term(
            "greater_equal", BOOL, draft.cast(index, UINT64), draft.cast(size, UINT64)
        )
        record = draft.operand(Reference(self.places.fault, (ZERO,)))
        self.places.checks.append(node)
        draft.stores.append(
            Store("fault", record, given, index=is_out, tag=len(self.places.checks))
        )
        return draft.term("where", INT64, is_out, zero, index)

    def _total(self, draft: Draft, node: Node, kind: str, at: Coordinates) -> int:
        x = node.inputs[0]
        partial = self.places.partials[x].buffer
        parts = draft.operand(Reference(self.places.parts[x], (ZERO,)))
        operand = draft.operand(Place(partial, (along(INDEX),)).element(at))
        count = draft.term("load", INT64, operand=parts)
        factors = self._factors(draft, node, at) if isinstance(node.op, FactoredTotal) else ()
        term = draft.term("total", partial.dtype, count, *factors, operand=operand, params=(kind,))
        draft.reads.append(Element(x, at, term))
        return draft.cast(term, node.dtype)

    def _factors(self, draft: Draft, total: Node, at: Coordinates) -> Iterator[int]:
        """The batch's length, and the factors of one element."""
        product, length, *factors = total.inputs
        yield self._value(draft, length, (ZERO,))
        operands, output = labels_of(product)
        for labels, x in zip(operands, factors):
            own = (ZERO, along(INDEX), *(at[1 + output.index(label)] for label in labels))
            operand = draft.operand(self.places.of(x).element(own))
            draft.reads.append(Element(x, own, draft.term("factor", x.dtype, operand=operand)))
            yield draft.reads[-1].term


def _store(draft: Draft, target: Reference, value: int, outer: bool = False) -> None:
    draft.stores.append(Store("set", draft.operand(target), value, outer))


def _keep(
    draft: Draft, node: Node, at: Coordinates, value: int, place: Place, outer: bool = False
) -> None:
    _store(draft, place.element(at), value, outer)
    draft.results[node] = (Element(node, at, value), outer)


def _with(at: Coordinates, axis: int, coordinate: Affine) -> Coordinates:
    return (*at[: 1 + axis], coordinate, *at[2 + axis :])


def _accumulator(node: Node, kind: str, length: int) -> DType:
    if node.dtype != FLOAT32 or kind != "sum" or is_matrix_product(node):
        return node.dtype
    if isinstance(node.op, ops.Reduce):
        return FLOAT64 if node.op.over_batch or length > _SHORT_SUM else FLOAT32
    return FLOAT64 if length > LONGEST_FLOAT32_DOT else FLOAT32


def _within(draft: Draft, at: Coordinates, x: Node) -> int | None:
    """Whether the coordinates lie inside `x`; None if they always do."""
    sizes = {number: axis.size for number, axis in draft.axes.items()}
    inside = None
    for coordinate, size in zip(at, x.shape):
        if any(axis <= BATCH_AXIS for axis, _ in coordinate.factors):
            low, high = -(2**62), 2**62
        else:
            low, high = coordinate.bounds(sizes)
        if low < 0 or high >= size:
            # Unsigned, one comparison serves both ends.
            dtype = UINT32 if max(-low, high, size) < 2**31 else UINT64
            position, limit = draft.position(coordinate, dtype), draft.literal(size, dtype)
            inside = draft.both(inside, draft.term("less", BOOL, position, limit))
    return inside
