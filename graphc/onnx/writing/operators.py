"""Ops that stand for one ONNX operator. They exist only while a graph is being exported."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from graphc.ir import Node, Type, joint_batch
from graphc.ops.axes import joint_shape
from graphc.ops.primitives import HostOp


@dataclass(frozen=True)
class Pointwise(HostOp):
    """A broadcasting operator on one dtype. As a HostOp, lowering leaves it alone."""

    operator: str
    attributes: tuple[tuple[str, Any], ...] = ()

    def infer(self, *inputs: Node) -> Type:
        return Type(joint_shape(self, *inputs), inputs[0].dtype, joint_batch(*inputs))


@dataclass(frozen=True)
class Direct(HostOp):
    """An operator whose first input and result have a batch axis, of length 1 if not batched."""

    operator: str
    shape: tuple[int, ...]
    attributes: tuple[tuple[str, Any], ...] = ()

    def infer(self, x: Node, *shared: Node) -> Type:
        return x.type.with_shape(self.shape)


def pointwise(operator: str, *inputs: Node, **attributes: Any) -> Node:
    return Pointwise(operator, tuple(attributes.items()))(*inputs)


def direct(operator: str, shape: tuple[int, ...], *inputs: Node, **attributes: Any) -> Node:
    return Direct(operator, shape, tuple(attributes.items()))(*inputs)
