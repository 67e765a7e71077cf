"""When two nodes, or two graphs, are certain to have the same value."""

from __future__ import annotations

import dataclasses
from collections.abc import Hashable, Sequence

from graphc.ir import Computation, Constant, Node, Op, topological
from graphc.ops.primitives import Elementwise

_COMMUTATIVE = {"add", "multiply", "equal", "not_equal", "bitwise_and", "bitwise_or", "bitwise_xor"}
_SAMPLES = 64


def node_key(op: Op, inputs: Sequence[Node]) -> Hashable:
    """Equal for equal ops on the very same inputs. It does not keep the inputs alive."""
    if not isinstance(op, Elementwise):
        return exact(op), *map(id, inputs)
    ids = map(id, inputs)
    return op.function, op.params, *(sorted(ids) if op.function in _COMMUTATIVE else ids)


def constant_key(node: Constant) -> Hashable:
    """Equal for equal constants. It samples a large one, so `same_bits` has the last word."""
    return node.shape, node.dtype, node.value.flat[:: node.size // _SAMPLES + 1].tobytes()


def same_bits(a: Constant, b: Constant) -> bool:
    """Whether two constants with the same key are the same."""
    return a.size < _SAMPLES or a.value.tobytes() == b.value.tobytes()


def exact(value: object) -> Hashable:
    """A key for an op or one of its fields. Unlike `==`, it tells 1, 1.0, True and zeros apart."""
    if isinstance(value, tuple):
        return tuple(item if type(item) is int else exact(item) for item in value)
    if isinstance(value, Computation):
        return len(value.outputs), structure(value.inputs, value.roots)
    if isinstance(value, Op) and dataclasses.is_dataclass(value):
        return type(value), exact(tuple(getattr(value, name) for name in value.__match_args__))
    return type(value), repr(value) if isinstance(value, float) else value


def structure(inputs: Sequence[Node], roots: Sequence[Node]) -> Hashable:
    """Equal for closed graphs that are built alike from their `inputs`."""
    numbers = {node: number for number, node in enumerate(inputs)}
    rows: list[Hashable] = [node.type for node in inputs]
    for node in topological(roots, numbers):
        numbers[node] = len(numbers)
        if isinstance(node, Constant):
            rows.append((node.type, node.value.tobytes()))
        else:
            rows.append((exact(node.op), *(numbers[x] for x in node.inputs)))
    return tuple(rows), tuple(numbers[root] for root in roots)
