"""The base of all layers, and their simplest composition."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from graphc import graph
from graphc.errors import DTypeError
from graphc.ir import Node, NodeLike, Shape, Variable, default_float
from graphc.nn.checks import check_switches


class Layer:
    """Owns Variables, and builds nodes when it is called.

    A subclass keeps its Variables and inner layers in attributes, alone or in lists and dicts.
    `name` goes before the names of the Variables that it makes, in formulas and errors.
    """

    name: str | None = None

    def __init__(self, *, name: str | None = None) -> None:
        self.name = name

    @property
    def variables(self) -> dict[str, Variable]:
        """Every Variable once, by the path of attributes that leads to it: `hidden.0.weight`."""
        return {path: part for path, part in _walk(self) if isinstance(part, Variable)}

    @property
    def updates(self) -> dict[Variable, Node]:
        """The next running statistics, from each inner layer's latest call in training."""
        layers = (part for _, part in _walk(self) if isinstance(part, Layer))
        return {state: value for layer in layers for state, value in layer._own_updates().items()}

    def __repr__(self) -> str:
        count = sum(variable.size for variable in self.variables.values() if variable.trainable)
        return f"<{self} with {count} parameters>"

    def __str__(self) -> str:
        return type(self).__name__ + ("" if self.name is None else f" {self.name!r}")

    def _parts(self) -> Mapping[str, object]:
        return vars(self)

    def _own_updates(self) -> Mapping[Variable, Node]:
        return {}

    def _inner(self, role: str) -> str:
        """The name of a part of this layer."""
        return role if self.name is None else f"{self.name}.{role}"

    def _variable(
        self, role: str, shape: Shape, value: ArrayLike, trainable: bool = True
    ) -> Variable:
        return Variable(shape, value, default_float(), trainable, name=self._inner(role))

    def _uniform(self, role: str, shape: Shape, bound: float) -> Variable:
        return self._variable(role, shape, generator().uniform(-bound, bound, shape))

    def _optional(self, wanted: bool, role: str, shape: Shape, bound: float) -> Variable | None:
        check_switches(self, **{role: wanted})
        return self._uniform(role, shape, bound) if wanted else None


class Sequential(Layer):
    """Calls layers and plain functions in turn, giving `training=` to those that take it."""

    def __init__(self, *layers: Callable[..., Any], name: str | None = None) -> None:
        super().__init__(name=name)
        for index, layer in enumerate(layers):
            if not callable(layer) or (isinstance(layer, type) and issubclass(layer, Layer)):
                raise DTypeError(
                    f"{self} needs layers or functions as separate arguments, "
                    f"but argument {index} is {layer!r:.60}"
                )
        self.layers = list(layers)

    def __call__(self, x: NodeLike, *, training: bool | Node = False) -> Any:
        for layer in self.layers:
            x = layer(x, training=training) if _takes_training(layer) else layer(x)
        return x

    def __getitem__(self, index: int | slice) -> Any:
        """A layer, or for a slice a Sequential that shares its layers with this one."""
        return Sequential(*self.layers[index]) if isinstance(index, slice) else self.layers[index]

    def __len__(self) -> int:
        return len(self.layers)

    def _parts(self) -> Mapping[str, object]:
        others = {key: part for key, part in vars(self).items() if key != "layers"}
        return {str(index): layer for index, layer in enumerate(self.layers)} | others


def generator() -> np.random.Generator:
    """A source of starting values that follows `graph.seed`."""
    draw = graph.run(graph.RandomUniform((), dtype=np.float64), backend="numpy")
    return np.random.default_rng(int(draw * 2**53))


def _walk(root: Layer) -> Iterator[tuple[str, object]]:
    """Everything that a layer holds, in order, each thing once and under its first path."""
    stack: list[tuple[str, object]] = [("", root)]
    seen: set[int] = set()
    while stack:
        path, part = stack.pop()
        if id(part) in seen:
            continue
        seen.add(id(part))
        yield path, part
        children = [(f"{path}.{key}" if path else str(key), x) for key, x in _children(part)]
        stack.extend(reversed(children))


def _children(part: object) -> list[tuple[object, object]]:
    if isinstance(part, Layer):
        return list(part._parts().items())
    if isinstance(part, Mapping):
        return list(part.items())
    return list(enumerate(part)) if isinstance(part, list | tuple) else []


def _takes_training(function: Callable[..., Any]) -> bool:
    try:
        return "training" in inspect.signature(function).parameters
    except ValueError:  # NumPy's ufuncs may have no signature.
        return False
