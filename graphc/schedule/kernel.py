"""A kernel: a loop nest as a value, with no addresses in it, so that equal ones compile once."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, Literal, NamedTuple

from graphc.ir import DType

LONGEST_FLOAT32_DOT = 4096
"""A longer float32 dot product is summed in float64, or in blocks."""


class Term(NamedTuple):
    """One scalar operation. `args` are the positions of earlier terms.

    `op` names one of the scalar functions, or else:

    - "literal": the number whose bytes are `params[0]`.
    - "number": the launch's `numbers[params[0]]`.
    - "position": the operand's own offset, which has no buffer behind it.
    - "load": the operand's element. With an argument, 0 where that is false, and nothing is read.
    - "gather": the operand's element at the index `args[0]`.
    - "total": the operand's elements at the first `args[0]` indices, reduced by `params[0]`.
      With three more arguments, a batch's length and two factors, it is instead the sum of those
      factors' products at each example's index, if the examples are few.
    - "factor": no value, but an operand that a total reads.
    - "reduce": the product of `args`, reduced by `params[0]` over the kernel's reduced axes.
    """

    op: str
    dtype: DType
    args: tuple[int, ...] = ()
    operand: int = -1
    params: tuple[Any, ...] = ()

    def __repr__(self) -> str:
        # Code is filed under its kernels' text, and a dtype's own is slow to make.
        return f"{self.op} {self.dtype.char} {self.args} {self.operand} {self.params}"


class Store(NamedTuple):
    """A write of the term `value`. One that is `outer` happens after the reductions.

    - "set" writes. "update" does too, but after all loads, for it overwrites what they read.
    - "accumulate" reduces, by the kind `tag`, into what earlier tiles of examples have left.
    - "scatter" adds at the index that the term `index` gives.
    - "fault", where the term `index` is true, records `tag` and the value, unless another has.
    """

    mode: Literal["set", "update", "accumulate", "scatter", "fault"]
    operand: int
    value: int
    outer: bool = False
    index: int = -1  # type: ignore[assignment]
    tag: Any = None

    @property
    def terms(self) -> tuple[int, ...]:
        """The terms that it needs."""
        return (self.value,) if self.index < 0 else (self.value, self.index)


class Axis(NamedTuple):
    """One loop. A `batched` axis is `size` times as long as there are examples in the tile.

    Along a "serial" axis a scatter may meet the same address again, so it runs in order.
    """

    size: int
    kind: Literal["parallel", "reduced", "serial"]
    batched: bool = False


class Stream(NamedTuple):
    """What a load asks the caches for: one of so many `turns` of the next tile of examples.

    With a single turn, it asks for what lies a little way on. A product's stores do so too.
    """

    turn: int = 0
    turns: int = 1


class Access(NamedTuple):
    """How far an operand moves, in elements, along each axis and with a loaded index."""

    strides: tuple[int, ...]
    index_stride: int = 0
    stream: Stream | None = None


class Kernel(NamedTuple):
    """At each point of `axes`, outermost first, computes `terms` and makes `stores`."""

    axes: tuple[Axis, ...]
    accesses: tuple[Access, ...]
    terms: tuple[Term, ...]
    stores: tuple[Store, ...]
    lane: int | None = None
    """The axis that vectors run along."""
    is_product: bool = False
    """Whether its one reduction multiplies two loads, and is worth a tile of registers."""
    is_divisible: bool = False
    """Whether a launch may ask for only one part of the work."""
    shares_reduction: bool = False
    """Whether those parts divide a reduced axis, each leaving a partial result of its own."""
    fold: int | None = None
    """If the lanes' axis is short: the one whose rows of it share a vector."""

    def axes_of(self, kind: str) -> list[int]:
        """The axes of one kind."""
        return [number for number, axis in enumerate(self.axes) if axis.kind == kind]

    @property
    def reductions(self) -> list[int]:
        """The terms that reduce."""
        return [number for number, term in enumerate(self.terms) if term.op == "reduce"]

    def factors(self) -> tuple[int, int]:
        """The operands of a product: first that which is the same in every lane."""
        assert self.lane is not None
        a, b = (self.terms[arg].operand for arg in self.terms[self.reductions[0]].args)
        return (b, a) if self.accesses[a].strides[self.lane] else (a, b)

    def is_bound(self, number: int) -> bool:
        """Whether a term asks if a position lies inside an array that is padded."""
        term = self.terms[number]
        if term.op != "less":
            return False
        position, limit = (self.terms[arg] for arg in term.args)
        return (position.op, limit.op, position.dtype.kind) == ("position", "literal", "u")

    def turned_axis(self) -> int | None:
        """For a plain copy that transposes: the axis along which it reads consecutive elements."""
        if self.lane is None or [term.op for term in self.terms] != ["load"]:
            return None
        if [store.mode for store in self.stores] != ["set"] or self.terms[0].dtype.itemsize < 4:
            return None
        read, written = (self.accesses[x.operand].strides for x in (self.terms[0], self.stores[0]))
        is_across = written[self.lane] == 1 and read[self.lane] not in (0, 1) and 1 in read
        return read.index(1) if is_across else None

    def inner_terms(self) -> list[int]:
        """The terms that are computed at every point."""
        roots = [t for store in self.stores if not store.outer for t in store.terms]
        roots += [t for number in self.reductions for t in self.terms[number].args]
        return needed(self.terms, roots)

    def outer_terms(self) -> list[int]:
        """The terms of the epilogue, the reductions themselves included."""
        roots = [t for store in self.stores if store.outer for t in store.terms]
        return needed(self.terms, roots, stop_at="reduce")


def needed(terms: Sequence[Term], roots: Iterable[int], stop_at: str = "") -> list[int]:
    """The terms that `roots` are made from, in order."""
    live = set(roots)
    for number in reversed(range(len(terms))):
        if number in live and terms[number].op != stop_at:
            live.update(terms[number].args)
    return sorted(live)
