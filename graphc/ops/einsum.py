"""Einstein's notation, read into a contraction."""

from __future__ import annotations

import re
from collections import Counter

from graphc.errors import ShapeError
from graphc.ir import Node, NodeLike, as_node, label
from graphc.ops.axes import listed
from graphc.ops.contracting import Labels
from graphc.ops.matrices import DiagonalOp
from graphc.ops.products import contract
from graphc.ops.reshape import reshape

__all__ = ["Einsum"]

_TERM = re.compile(r"([a-zA-Z]*)(?:(\.\.\.)([a-zA-Z]*))?")

# A letter's label is its code. The axes of an ellipsis count down from -1, from the right.


def Einsum(spec: str, *xs: NodeLike, name: str | None = None) -> Node:
    """`np.einsum` of each example, in the cheapest order. `spec` has no letter for the batch."""
    if not isinstance(spec, str):
        raise ShapeError(f"Einsum needs a spec such as 'ij,jk->ik' first, not {spec!r:.60}")
    who = f"Einsum {spec!r:.80}"
    left, arrow, right = spec.replace(" ", "").partition("->")
    terms, inputs = left.split(","), [as_node(x) for x in xs]
    if len(terms) != len(inputs):
        raise ShapeError(f"{who} describes {len(terms)} operands, but got {len(inputs)}")
    operands = [_operand(term, x, who) for term, x in zip(terms, inputs)]
    output = _output(right if arrow else None, operands, who)
    sizes = _sizes(operands, inputs, who)
    plain = [_plain(x, labels, sizes) for x, labels in zip(inputs, operands)]
    return contract([labels for labels, _ in plain], output, *(x for _, x in plain), name=name)


def _parse(term: str, who: str) -> tuple[Labels, bool, Labels]:
    """The labels before an ellipsis, whether there is one, and the labels after it."""
    match = _TERM.fullmatch(term)
    if match is None:
        raise ShapeError(f"{who} needs letters and at most one '...' in a term, not {term!r:.60}")
    return tuple(map(ord, match[1])), bool(match[2]), tuple(map(ord, match[3] or ""))


def _operand(term: str, x: Node, who: str) -> Labels:
    before, ellipsis, after = _parse(term, who)
    spare = x.ndim - len(before) - len(after)
    if spare < 0 or (spare and not ellipsis):
        hint = ". The batch takes no letter" if x.batched and spare == -1 else ""
        raise ShapeError(f"{who} has the term {term!r:.60} for the axes of {label(x)}{hint}")
    return (*before, *range(-spare, 0), *after)


def _output(term: str | None, operands: list[Labels], who: str) -> Labels:
    uses = Counter(index for labels in operands for index in labels)
    stack = sorted(index for index in uses if index < 0)
    if term is None:
        return (*stack, *sorted(index for index in uses if index > 0 and uses[index] == 1))
    before, ellipsis, after = _parse(term, who)
    if stack and not ellipsis:
        raise ShapeError(f"{who} needs '...' in its output too")
    for index, count in Counter(before + after).items():
        if count > 1 or index not in uses:
            fault = "twice in its output" if count > 1 else "in its output, but in no operand"
            raise ShapeError(f"{who} has {chr(index)!r} {fault}")
    return (*before, *stack, *after)


def _sizes(operands: list[Labels], inputs: list[Node], who: str) -> dict[int, int]:
    """The size of each label. A size of 1 broadcasts, but only between operands."""
    sizes: dict[int, int] = {}
    for labels, x in zip(operands, inputs):
        own: dict[int, int] = {}
        for index, size in zip(labels, x.shape):
            known = sizes.get(index, 1)
            if own.setdefault(index, size) != size or (size != known and 1 not in (size, known)):
                letter = chr(index) if index > 0 else "..."
                raise ShapeError(
                    f"{who} gives {letter!r} the sizes {known} and {size}, in {listed(inputs)}"
                )
            sizes[index] = size if known == 1 else known
    return sizes


def _plain(x: Node, labels: Labels, sizes: dict[int, int]) -> tuple[Labels, Node]:
    """An operand without the axes that broadcast, and with diagonals for repeated labels."""
    kept = [index for index, size in zip(labels, x.shape) if size == sizes[index]]
    x = reshape(x, (sizes[index] for index in kept))
    for index in labels:
        if kept.count(index) > 1:
            first = kept.index(index)
            second = kept.index(index, first + 1)
            x = DiagonalOp(0, first, second)(x)
            del kept[second], kept[first]
            kept.append(index)
    return tuple(kept), x
