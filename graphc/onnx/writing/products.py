"""A contraction as MatMul where it is one, since every runtime makes that fast; else as Einsum."""

from __future__ import annotations

from string import ascii_letters

from graphc.ir import Node
from graphc.onnx.writing.writer import Writer, working_dtype
from graphc.ops.primitives import Contract


def write_contraction(op: Contract, w: Writer, node: Node, *inputs: str) -> str:
    labels = dict.fromkeys(label for operand in op.operands for label in operand)
    letters = dict(zip(labels, ascii_letters[1:]))

    def term(labels: tuple[int, ...], x: Node) -> str:
        return "a" * x.batched + "".join(letters[label] for label in labels)

    terms = [term(labels, x) for labels, x in zip(op.operands, node.inputs)]
    output = term(op.output, node)
    working = working_dtype("Einsum", node.dtype)
    operands = [w.cast(x, node.dtype, working) for x in inputs]
    result = None
    if len(terms) == 2:
        result = _matmul(w, operands, terms, output) or _matmul(
            w, operands[::-1], terms[::-1], output
        )
    result = result or w("Einsum", *operands, equation=f"{','.join(terms)}->{output}")
    return w.cast(result, working, node.dtype)


def _matmul(w: Writer, operands: list[str], terms: list[str], output: str) -> str | None:
    """`(*stack, row, inner) @ (*stack, inner, column)`, or any rows by one matrix or vector."""
    left, right = terms
    stack = "".join(c for c in output if c in left and c in right)
    rows = "".join(c for c in output if c not in right)
    columns = "".join(c for c in output if c not in left)
    inner = "".join(c for c in left if c not in output)
    if len(inner) != 1 or set(right) != set(stack + inner + columns):
        return None
    if len(columns) > 1 or (stack and (len(rows), len(columns)) != (1, 1)):
        return None

    def arranged(x: str, have: str, want: str) -> str:
        return w.transpose(x, [have.index(c) for c in want])

    a = arranged(operands[0], left, stack + rows + inner)
    b = arranged(operands[1], right, stack + inner + columns)
    # A vector becomes a matrix, since ONNX Runtime fuses a Transpose with its product wrongly.
    a = a if rows else w("Unsqueeze", a, w.constant([0]))
    b = b if columns else w("Unsqueeze", b, w.constant([1]))
    added = [-2] * (not rows) + [-1] * (not columns)
    product = w("Squeeze", w("MatMul", a, b), w.constant(added)) if added else w("MatMul", a, b)
    return arranged(product, stack + rows + columns, output)
