"""The kinds of value that a saved node's parameters have, each as a check of what a file says.

An op trusts its constructor for its parameters, and generated code trusts the op. A file gets no
such trust: an axis out of range must stop here.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from graphc.ir import Batch, Computation, Constant, DType, Node, Placeholder, as_dtype

LARGEST = 2**63 - 1


class Invalid(Exception):
    """What is wrong with a saved graph. `load` adds the name of the file."""


class Scope(NamedTuple):
    """What a parameter may refer to."""

    nodes: Sequence[Node]
    """The nodes that came earlier in the file."""
    bodies: dict[Hashable, Computation]
    """The bodies that have been checked, which later nodes may share."""
    inputs: Sequence[Node] = ()


Kind: TypeAlias = Callable[[Any, Scope], Any]


def require(condition: object, expected: str, got: object) -> None:
    """Refuses what is not as expected."""
    if not condition:
        raise Invalid(f"expected {expected}, but found {got!r:.80}")


def fields(kinds: Mapping[str, Kind], raw: Any, scope: Scope) -> dict[str, Any]:
    """An object with exactly these keys."""
    require(isinstance(raw, dict), "an object", raw)
    require(raw.keys() == kinds.keys(), f"the keys {list(kinds)}", list(raw))
    return {key: kind(raw[key], scope) for key, kind in kinds.items()}


def whole(low: int, high: int = LARGEST) -> Kind:
    """A whole number from `low` to `high`."""

    def check(raw: Any, scope: Scope) -> Any:
        require(
            type(raw) is int and low <= raw <= high, f"a whole number from {low} to {high}", raw
        )
        return raw

    return check


def several(kind: Kind, count: int | None = None) -> Kind:
    """A list of one kind, as a tuple."""

    def check(raw: Any, scope: Scope) -> tuple[Any, ...]:
        require(
            type(raw) is list and count in (None, len(raw)), f"a list of {count or 'values'}", raw
        )
        return tuple(kind(item, scope) for item in raw)

    return check


def optional(kind: Kind) -> Kind:
    """That kind, or null."""
    return lambda raw, scope: None if raw is None else kind(raw, scope)


def one_of(*choices: object) -> Kind:
    """One of a few values."""

    def check(raw: Any, scope: Scope) -> Any:
        require(any(type(raw) is type(x) and raw == x for x in choices), f"one of {choices}", raw)
        return raw

    return check


integer, size, positive, word = whole(-LARGEST), whole(0), whole(1), whole(0, 2**64 - 1)
sizes, flag = several(size), one_of(True, False)


def text(raw: Any, scope: Scope) -> str:
    """A string."""
    require(isinstance(raw, str), "a string", raw)
    return str(raw)


def number(raw: Any, scope: Scope) -> Any:
    """A bool, an int or a float. JSON has no infinity and no NaN, so those are strings."""
    if raw in ("inf", "-inf", "nan"):
        return float(raw)
    require(isinstance(raw, int | float), "a number", raw)
    return raw


def finite(raw: Any, scope: Scope) -> Any:
    """A finite number."""
    require(isinstance(raw, int | float) and math.isfinite(raw), "a finite number", raw)
    return raw


def dtype(raw: Any, scope: Scope) -> DType:
    """A dtype by its full name."""
    require(text(raw, scope).isalnum() and as_dtype(raw).name == raw, "a dtype", raw)
    return as_dtype(raw)


def batch(raw: Any, scope: Scope) -> Batch:
    """True for the default batch, or the name of another."""
    require(raw is True or (isinstance(raw, str) and raw), "true or the name of a batch", raw)
    return True if raw is True else str(raw)


def axis(raw: Any, scope: Scope) -> Any:
    """An axis of the first input."""
    return whole(0, scope.inputs[0].ndim - 1)(raw, scope)


def axes(raw: Any, scope: Scope) -> Any:
    """Distinct axes of the first input."""
    found = several(axis)(raw, scope)
    require(len(set(found)) == len(found), "distinct axes", raw)
    return found


def sorted_axes(raw: Any, scope: Scope) -> Any:
    """Axes of the first input, in rising order."""
    found = axes(raw, scope)
    require(raw == sorted(found), "sorted axes", raw)
    return found


def index_item(raw: Any, scope: Scope) -> Any:
    """A position, a slice as `[start, stop, step]`, or null for a new axis."""
    return (several(optional(integer), 3) if type(raw) is list else optional(integer))(raw, scope)


def node(raw: Any, scope: Scope) -> Node:
    """An earlier node, by its number. So a graph has no cycle."""
    require(type(raw) is int and 0 <= raw < len(scope.nodes), "the number of an earlier node", raw)
    found: Node = scope.nodes[raw]
    return found


nodes = several(node)


def body(raw: Any, scope: Scope) -> Computation:
    """A closed graph: its only leaves are its inputs and Constants."""
    parts = fields({"inputs": nodes, "outputs": nodes, "checks": nodes}, raw, scope)
    key = tuple(tuple(map(id, part)) for part in parts.values())
    if key not in scope.bodies:
        scope.bodies[key] = _closed(Computation(**parts))
    return scope.bodies[key]


def _closed(closed: Computation) -> Computation:
    inputs = set(closed.inputs)
    are_arguments = all(isinstance(x, Placeholder) for x in inputs)
    require(
        are_arguments and len(inputs) == len(closed.inputs), "distinct arguments", closed.inputs
    )
    for x in closed.nodes():
        is_outside = type(x) not in (Node, Constant) and not x.inputs and x not in inputs
        require(not is_outside, "a body that reads only its own arguments", x)
    require(not any(x.type.parts for x in closed.outputs), "single results", closed.outputs)
    return closed
