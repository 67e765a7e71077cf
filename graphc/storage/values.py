"""Checkpoints: the values of Variables, by name, without a graph."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from numpy.typing import ArrayLike, NDArray

from graphc.errors import DTypeError, GraphError
from graphc.ir import Variable, as_array, label
from graphc.storage.files import Path, cannot_load, is_key, reading, write


def save_values(path: Path, variables: Mapping[str, Variable]) -> None:
    """Writes `{name: variable}` as a safetensors file. An old file stays whole if that fails."""
    _check(variables, "save_values")
    for name, variable in variables.items():
        if variable.value is None:
            raise GraphError(f"Cannot save {name!r}: the Variable has no value", variable.source)
    write(path, variables)


def load_values(
    path: Path,
    variables: Mapping[str, Variable],
    *,
    convert: Callable[[str, NDArray[Any]], ArrayLike] | None = None,
) -> None:
    """Fills `{name: variable}` from any safetensors file: all of them, or none.

    Values are cast to each Variable's dtype, and other arrays in the file are ignored.
    `convert(name, array)` may first change each, such as from another library's layout.
    """
    _check(variables, "load_values")
    found: dict[Variable, NDArray[Any]] = {}
    problems = []
    with reading(path) as contents:
        for name, variable in variables.items():
            if name not in contents.names:
                problems.append(f"{name!r} is missing")
                continue
            array = contents.read(name)
            value = array if convert is None else convert(name, array)
            try:
                found[variable] = as_array(value, variable.dtype, f"The Variable {name!r}")
            except GraphError as error:
                problems.append(error.args[0])
                continue
            if (shape := found[variable].shape) != variable.shape:
                problems.append(f"{name!r} has the shape {shape}, but needs {variable.shape}")
        unused = contents.names.difference(variables)
    if problems:
        lines = "".join(f"\n  {problem}" for problem in problems)
        raise cannot_load(path, f"it does not fit the Variables:{lines}{_hint(unused)}")
    for variable, array in found.items():
        variable.value = array


def _check(variables: Mapping[str, Variable], who: str) -> None:
    if not isinstance(variables, Mapping):
        raise DTypeError(
            f"{who} needs a dict {{name: variable}}, such as a layer's .variables, "
            f"not {variables!r:.60}"
        )
    for name, variable in variables.items():
        if not isinstance(variable, Variable):
            raise DTypeError(f"{who} needs Variables, but {name!r} is {variable!r:.60}")
        if not is_key(name):
            raise DTypeError(f"{who} cannot use {name!r:.60} as the name of {label(variable)}")


def _hint(unused: Iterable[str]) -> str:
    """A missing name is most often in the file under another."""
    names = [f"{name!r:.80}" for name in sorted(unused)]
    more = f" and {len(names) - 5} more" if len(names) > 5 else ""
    return f"\n  The file also has {', '.join(names[:5])}{more}" if names else ""
