"""How listings and drawings word a node."""

from __future__ import annotations

import dataclasses

import numpy as np

from graphc.ir import Computation, Constant, Leaf, Node, Op
from graphc.ops.primitives import Elementwise
from graphc.show.names import printable
from graphc.transforms.derivatives.grad import GradOp

_LONGEST_VALUE = 40


def type_text(node: Node) -> str:
    """Such as `(3,) float64 batched`."""
    if node.type.parts:
        return f"{len(node.type.parts)} results"
    batch = "" if node.batch is None else " batched"
    if isinstance(node.batch, str):
        batch += f"={node.batch!r}"
    return f"{node.shape} {node.dtype}{batch}"


def value_text(node: Node) -> str | None:
    """The value of a Constant that is small enough to read at a glance."""
    if not isinstance(node, Constant) or node.size > _LONGEST_VALUE:
        return None
    text = np.array2string(node.value, separator=", ", formatter={"float_kind": "{:g}".format})
    text = " ".join(text.split())
    return text if len(text) <= _LONGEST_VALUE else None


def parameters(op: Op) -> list[str]:
    """The fields of an op as `name=value`, less those that its name or its shape tells."""
    if isinstance(op, Elementwise):
        return [str(parameter) for parameter in op.params]
    if isinstance(op, Leaf | GradOp) or not dataclasses.is_dataclass(op):
        return []
    texts = []
    for field in dataclasses.fields(op):
        value = getattr(op, field.name)
        if isinstance(value, Op):
            texts += parameters(value)
        elif not (value is None or value is False or isinstance(value, Computation)):
            texts.append(printable(f"{field.name}={value}", 2 * _LONGEST_VALUE))
    return texts


def is_gradient(node: Node) -> bool:
    """Whether differentiation built the node."""
    return node.provenance.origin is not None or isinstance(node.op, GradOp)
