"""A kernel while it can still grow: its terms refer to buffers whose layouts are not yet known."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, Literal, NamedTuple

import numpy as np

from graphc.ir import DType, Node, Shape
from graphc.ir.dtypes import BOOL
from graphc.schedule.affine import BATCH_AXIS, ZERO, Affine, Coordinates, along
from graphc.schedule.kernel import Axis, Store, Term, needed
from graphc.schedule.plan import Buffer, Pending, Reference


class Element(NamedTuple):
    """An element of a node that a kernel loads or computes, as the term `term`."""

    node: Node
    at: Coordinates
    term: int


class Draft(Pending):
    """Terms and stores over numbered axes. Equal terms are made once."""

    def __init__(self, node: Node, is_batched: bool) -> None:
        self.nodes = [node]
        self.axes: dict[int, Axis] = {BATCH_AXIS: Axis(1, "parallel", True)} if is_batched else {}
        self.references: list[Reference] = []
        self.terms: list[Term] = []
        self.stores: list[Store] = []
        self.reads: list[Element] = []
        self.results: dict[Node, tuple[Element, bool]] = {}
        """What later kernels could take from registers, and whether it is in the epilogue."""
        self.is_product = False
        self.is_closed = False
        """Whether it must not be merged with another."""
        self.once = False
        self.begins: bool | None = None
        self.parts: Buffer | None = None
        self._numbers: dict[Term | Reference, int] = {}

    def span(self, shape: Shape) -> Coordinates:
        """New parallel axes for the elements of `shape`."""
        example = along(BATCH_AXIS) if BATCH_AXIS in self.axes else ZERO
        return (example, *map(self.new_axis, shape))

    def new_axis(self, size: int) -> Affine:
        """The position on a new parallel axis. One of a single element needs no loop."""
        if size == 1:
            return ZERO
        number = max(self.axes, default=BATCH_AXIS) + 1
        self.axes[number] = Axis(size, "parallel")
        return along(number)

    def mark(self, position: Affine, kind: Literal["parallel", "reduced", "serial"]) -> None:
        """Sets the kind of the axis behind `position`, if there is one."""
        if position.axis is not None:
            self.axes[position.axis] = self.axes[position.axis]._replace(kind=kind)

    def axes_of(self, kind: str) -> set[int]:
        """The axes of one kind."""
        return {number for number, axis in self.axes.items() if axis.kind == kind}

    @property
    def reduces(self) -> bool:
        """Whether it has a reduction, and so an epilogue."""
        return any(store.outer for store in self.stores)

    def operand(self, reference: Reference) -> int:
        """The number of a reference."""
        if reference.buffer is not None and reference.buffer.batch is None:
            reference = Reference(reference.buffer, (ZERO, *reference.at[1:]))
        return self._number(reference, self.references)

    def term(
        self, op: str, dtype: DType, *args: int, operand: int = -1, params: tuple[Any, ...] = ()
    ) -> int:
        """The number of a term."""
        return self._number(Term(op, dtype, args, operand, params), self.terms)

    def _number(self, item: Any, items: list[Any]) -> int:
        number = self._numbers.setdefault(item, len(items))
        if number == len(items):
            items.append(item)
        return number

    def literal(self, value: Any, dtype: DType) -> int:
        """A number. Its bytes tell the two zeros apart, and make NaN equal to itself."""
        return self.term("literal", dtype, params=(np.asarray(value).astype(dtype).tobytes(),))

    def position(self, coordinate: Affine, dtype: DType) -> int:
        """A coordinate as a number."""
        return self.term("position", dtype, operand=self.operand(Reference(None, (coordinate,))))

    def cast(self, term: int, dtype: DType) -> int:
        """A term as another dtype."""
        is_same = self.terms[term].dtype == dtype
        return term if is_same else self.term("cast", dtype, term, params=(dtype,))

    def both(self, first: int | None, second: int) -> int:
        """Whether two conditions hold; None always does."""
        return second if first is None else self.term("bitwise_and", BOOL, first, second)

    def absorb(
        self, other: Draft, axes: Mapping[int, int], known: Mapping[int, int], is_outer: bool
    ) -> None:
        """Takes over another kernel's work, with its `axes` renamed and its `known` terms ours."""

        is_renamed = any(old != new for old, new in axes.items())

        def moved(at: Coordinates) -> Coordinates:
            return tuple(x.renamed(axes) for x in at) if is_renamed else at

        def operand(number: int) -> int:
            if number < 0:
                return number
            buffer, at = other.references[number]
            return self.operand(Reference(buffer, moved(at)))

        terms = dict(known)
        for number, (op, dtype, args, old, params) in enumerate(other.terms):
            if number not in terms:
                renumbered = Term(op, dtype, tuple([terms[x] for x in args]), operand(old), params)
                terms[number] = self._number(renumbered, self.terms)
        for store in other.stores:
            value, index = terms[store.value], terms.get(store.index, -1)
            outer = store.outer or is_outer
            self.stores.append(
                Store(store.mode, operand(store.operand), value, outer, index, store.tag)
            )
        for node, ((_, at, term_number), outer) in other.results.items():
            self.results[node] = (Element(node, moved(at), terms[term_number]), outer or is_outer)
        for number in other.axes_of("reduced"):
            self.mark(along(axes[number]), "reduced")
        self.nodes += other.nodes
        self.parts = self.parts or other.parts

    def live_terms(self) -> list[int]:
        """The terms that the stores need."""
        return needed(self.terms, (term for store in self.stores for term in store.terms))

    def loaded(self) -> Iterator[Reference]:
        """What the kernel reads."""
        operands = (self.terms[number].operand for number in self.live_terms())
        return (self.references[operand] for operand in operands if operand >= 0)

    def written(self) -> Iterator[Reference]:
        """What the kernel writes."""
        return (self.references[store.operand] for store in self.stores)
