"""Writes docs/api.md from the public names and their docstrings: python tools/api_reference.py"""

from __future__ import annotations

import importlib
import inspect
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parent.parent
PAGE = ROOT / "docs" / "api.md"

INTRODUCTION = """\
# API reference

Every public name, with the start of its docstring; `help` shows all of it. Every node's
constructor, and every layer, also takes `name=`. `import graphc as graph` offers the names of
`graphc.graph` too. `python tools/api_reference.py` writes this page.
"""

# Each public module's sections, by the start of the module that defines a name. The first fit wins.
SECTIONS = {
    "graph": {
        "Nodes": "ir.",
        "Elementwise": "ops.arithmetic ops.powers ops.functions ops.logic",
        "Activations": "ops.activations",
        "Reductions and batches": "ops.reductions ops.statistics ops.cumulative ops.sort ops.batch",
        "Products and linear algebra": "ops.products ops.einsum ops.matrices ops.linalg",
        "Shapes, indices and creation": "ops.shape ops.gather ops.creation",
        "Windows": "ops.convolution ops.pooling",
        "Random numbers": "ops.random ops.seeding",
        "Loops": "transforms.scan",
        "Derivatives": "transforms. ops.identity ops.custom",
        "Looking at a graph": "show. runtime.editing",
        "Running": "runtime. backends.",
        "Files": "storage.",
        "Errors": "errors",
    },
    "optim": {"": "optim."},
    "nn": {"Functions": "nn.functions", "Losses": "nn.losses nn.connectionist", "Layers": "nn."},
    "gradcheck": {"": "gradcheck."},
    "dask": {"": "dask"},
    "onnx": {"": "onnx."},
}
_IN_FULL = ("graphc.nn", "graphc.optim", "graphc.gradcheck")
_MADE_BY_OTHERS = ("Model", "Node", "Program")
_NODE_PROPERTIES = ("shape", "dtype", "batched", "batch", "ndim", "size", "source")


def summary(thing: Any) -> str:
    """The docstring as a cell of a table. The manual has the rest of those that are cut short."""
    text = inspect.getdoc(thing) or ""
    if not getattr(getattr(thing, "fget", thing), "__module__", "").startswith(_IN_FULL):
        text = text.split("\n\n")[0]
    return " ".join(text.split()).replace("|", r"\|")


def parameters(function: Any, skip: int = 0) -> str:
    """The parameters as they are written in a call, without types and without `name=`."""
    signature = inspect.signature(function)
    shown = [
        p.replace(annotation=p.empty)
        for p in list(signature.parameters.values())[skip:]
        if not (p.name == "name" and p.kind is p.KEYWORD_ONLY)
    ]
    return str(inspect.Signature(shown))


def members(cls: type) -> Iterator[tuple[str, Any]]:
    """The public methods and properties that a class documents itself, and how it is called."""
    if cls.__name__ == "Node":  # Its methods are NumPy's.
        yield from ((name, getattr(cls, name)) for name in _NODE_PROPERTIES)
        return
    for name in dir(cls):
        member = inspect.getattr_static(cls, name)
        if isinstance(member, property) and callable(member):  # A method that is forwarded.
            member = inspect.unwrap(member)
        if not (inspect.isfunction(member) or isinstance(member, property)):
            continue
        owner = next(base for base in cls.__mro__ if name in vars(base))
        listed_elsewhere = owner is not cls and owner.__name__ in ("Layer", "Node", "Optimizer")
        if name == "__call__" or (name[0] != "_" and member.__doc__ and not listed_elsewhere):
            yield name, member


def rows(name: str, thing: Any) -> Iterator[tuple[str, str]]:
    """The call and the meaning of a name, and then of its members."""
    if inspect.isclass(thing) and issubclass(thing, Exception):
        bases = " and ".join(f"`{base.__name__}`" for base in thing.__bases__)
        yield name, f"{summary(thing)} Derives from {bases}."
        return
    is_called = callable(thing) and name not in _MADE_BY_OTHERS
    found = dict(members(thing)) if inspect.isclass(thing) else {}
    meaning = summary(thing)
    if call := found.pop("__call__", None):
        result = f": {summary(call)[0].lower()}{summary(call)[1:]}" if call.__doc__ else "."
        meaning += f" Called with `{parameters(call, 1)}`{result}"
    yield name + (parameters(thing) if is_called else ""), meaning
    for key, member in found.items():
        written = "" if isinstance(member, property) else parameters(member, 1)
        yield f"{name}.{key}{written}", summary(member)


def section_of(thing: Any, sections: dict[str, str]) -> str:
    """The heading that a public thing stands under."""
    home = thing.__name__ if inspect.ismodule(thing) else thing.__module__
    for heading, starts in sections.items():
        if home.removeprefix("graphc.").startswith(tuple(starts.split())):
            return heading
    raise LookupError(f"{home} has a public name, but no place in SECTIONS")


def page() -> str:
    """The text of the reference."""
    lines = [INTRODUCTION]
    for short, sections in SECTIONS.items():
        module = importlib.import_module(f"graphc.{short}")
        lines.append(f"## `{module.__name__}`\n")
        things = {name: getattr(module, name) for name in sorted(module.__all__)}
        for heading in sections:
            lines += [f"### {heading}\n"] if heading else []
            lines += ["| Name | Meaning |", "|---|---|"]
            for name, thing in things.items():
                if section_of(thing, sections) == heading:
                    lines += [f"| `{call}` | {meaning} |" for call, meaning in rows(name, thing)]
            lines.append("")
    return "\n".join(lines)


if __name__ == "__main__":
    sys.path.insert(0, str(ROOT))
    PAGE.write_text(page(), encoding="utf-8")
