"""Matrix products, determinants and Einsum."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from string import ascii_letters

from graphc import ops
from graphc.errors import ShapeError
from graphc.onnx.table import Site, converts
from graphc.onnx.values import MixesExamples, Value, aligned
from graphc.ops.linalg import DeterminantSignOp


@converts("MatMul")
def matmul(a: Value, b: Value, *, site: Site) -> Value:
    if a.place is None and b.place is None:
        return Value(ops.Matmul(a.node, b.node))
    if b.place is None and b.rank == 2 and a.batch_axis != a.rank - 1:
        return a.like(ops.Matmul(a.node, b.node))
    if all(x.rank >= 2 and (x.place is None or x.place.axis < x.rank - 2) for x in (a, b)):
        nodes, place = aligned([a, b])
        return Value(ops.Matmul(*nodes), place)
    rows, columns = "i" * (a.rank > 1), "k" * (b.rank > 1)
    return einsum(a, b, equation=f"...{rows}j,...j{columns}->...{rows}{columns}", site=site)


@converts("Gemm", ignore=("broadcast",))
def gemm(
    a: Value,
    b: Value,
    c: Value | None = None,
    *,
    alpha: float,
    beta: float,
    transA: int,
    transB: int,
    site: Site,
) -> Value:
    product = matmul(_flipped(a) if transA else a, _flipped(b) if transB else b, site=site)
    if alpha != 1:
        product = product.like(alpha * product.node)
    if c is None or beta == 0:
        return product
    (node, bias), place = aligned([product, c])
    return Value(node + (bias if beta == 1 else beta * bias), place)


def _flipped(x: Value) -> Value:
    axes = list(range(x.rank))
    return x.transposed(axes[:-2] + axes[-2:][::-1])


@converts("Det")
def determinant(x: Value) -> Value:
    x.axes((-2, -1))
    sign = DeterminantSignOp()(x.node)
    return x.like(ops.Where(sign == 0, 0, sign * ops.Exp(ops.LogDet(x.node))))


@converts("Einsum")
def einsum(*xs: Value, equation: str, site: Site) -> Value:
    terms, output = _spelled_out(equation, [x.rank for x in xs])
    batches = {(term[x.place.axis], x.place.at(0)) for x, term in zip(xs, terms) if x.place}
    if not batches:
        return Value(ops.Einsum(f"{','.join(terms)}->{output}", *(x.node for x in xs)))
    letter, place = batches.pop()
    if batches or any(term.count(letter) > 1 for term in terms):
        raise MixesExamples("it pairs each example with every other")
    nodes = []
    for x, term in zip(xs, terms):
        if x.place is None and letter in term:
            if x.shape[term.index(letter)] != 1:
                raise MixesExamples("it pairs the batch with a fixed axis")
            x = Value.from_whole(x.node, place.at(term.index(letter)))
        nodes.append(x.node)
    spec = f"{','.join(terms)}->{output}"
    node = ops.Einsum(spec if place.merged else spec.replace(letter, ""), *nodes)
    if letter in output:
        return Value(node, place.at(output.index(letter)))
    return Value(ops.BatchSum(site.spread(node)))


def _spelled_out(equation: str, ranks: Sequence[int]) -> tuple[list[str], str]:
    """A letter for every axis of each operand and of the result."""
    left, arrow, output = equation.replace(" ", "").partition("->")
    terms = left.split(",")
    if len(terms) != len(ranks):
        raise ShapeError(f"{equation!r} has {len(terms)} operands, but {len(ranks)} came")
    unnamed = [rank - len(term.replace("...", "")) for term, rank in zip(terms, ranks)]
    spare = "".join(letter for letter in ascii_letters if letter not in equation)[: max(unnamed)]
    if not arrow:
        counts = Counter(left.replace("...", "").replace(",", ""))
        output = "..." + "".join(sorted(letter for letter in counts if counts[letter] == 1))
    terms = [term.replace("...", spare[len(spare) - k :]) for term, k in zip(terms, unnamed)]
    if list(map(len, terms)) != list(ranks):
        raise ShapeError(f"{equation!r} does not fit operands with {list(ranks)} axes")
    return terms, output.replace("...", spare)
