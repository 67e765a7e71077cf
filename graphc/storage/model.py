"""What loading a file gives."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

from graphc.ir import Node, Placeholder, Variable

_Leaf = TypeVar("_Leaf", bound=Node)


class Model:
    """A loaded graph, ready to run, differentiate or build on."""

    outputs: Any
    """A node, or lists, tuples and dicts of them, in the form that was saved."""
    updates: dict[Variable, Node]
    """The next value of each Variable that a step changes."""
    placeholders: dict[str, Placeholder]
    """The inputs, by name."""
    variables: dict[str, Variable]
    """The weights and other state, by name."""

    def __init__(
        self,
        outputs: Any,
        updates: Mapping[Variable, Node],
        placeholders: Mapping[str, Placeholder],
        variables: Mapping[str, Variable],
    ) -> None:
        self.outputs = outputs
        self.updates = dict(updates)
        self.placeholders = dict(placeholders)
        self.variables = dict(variables)

    def __repr__(self) -> str:
        counts = f"{len(self.variables)} variables and {len(self.updates)} updates"
        return f"<Model of {list(self.placeholders)} with {counts}>"


def by_name(leaves: Iterable[_Leaf]) -> dict[str, _Leaf]:
    """Each leaf under its name. The first of a name keeps it; later ones get `name_1` and so on."""
    leaves = list(leaves)
    reserved = {leaf.name for leaf in leaves}
    repeats: dict[str, int] = {}
    named: dict[str, _Leaf] = {}
    for leaf in leaves:
        key = stem = leaf.op.name.lower() if leaf.name is None else leaf.name
        while key in named or (key != leaf.name and key in reserved):
            repeats[stem] = repeats.get(stem, 0) + 1
            key = f"{stem}_{repeats[stem]}"
        named[key] = leaf
    return named
