"""What all optimisers share: the checks, the learning rate and the state."""

from __future__ import annotations

import math
import warnings
from abc import ABC, abstractmethod
from collections.abc import Mapping
from numbers import Real

import numpy as np
from numpy.typing import DTypeLike

from graphc import graph
from graphc.errors import BatchError, DTypeError, GraphError, ShapeError
from graphc.ir import DType, Node, NodeLike, Shape, Variable, as_node, label
from graphc.optim.objective import Variables, check_variable, unknowns, unreached


class Optimizer(ABC):
    """Builds `updates` that move Variables down their gradients. A subclass defines `step`."""

    def __init__(self, lr: float | Node) -> None:
        if isinstance(lr, Node) and (lr.batched or lr.shape):
            raise ShapeError(f"lr must be one unbatched scalar, not {lr!r}", lr.source)
        if not isinstance(lr, Node | Real):
            raise DTypeError(
                f"lr must be a number or a node, not {lr!r:.60}. The Variables go to minimize"
            )
        self.lr = lr if isinstance(lr, Node) else setting("lr", lr)
        self._state: dict[str, Variable] = {}
        self._stems: dict[Variable, str] = {}
        self._taken: dict[str, int] = {}

    @property
    def variables(self) -> dict[str, Variable]:
        """The state by name, which `minimize` and `apply` make and share. Save it with the weights.

        A name starts with the Variable's key if `minimize` got a dict, and else with its own name.
        """
        if not self._stems:  # Loading a checkpoint into no state would seem to have worked.
            warnings.warn(
                "An optimiser has no state until minimize or apply is called", stacklevel=2
            )
        return self._state

    def minimize(self, loss: Node, variables: Variables | None = None) -> dict[Variable, Node]:
        """The updates of one step down `loss`.

        `variables` defaults to the trainable ones of the loss. Those that no gradient reaches
        are left alone.
        """
        chosen = unknowns(loss, variables)
        if isinstance(variables, Mapping):
            for key, variable in variables.items():
                self._stem(variable, str(key))
        updates = self.apply(dict(zip(chosen, graph.Grad(loss, chosen))))
        if not updates:
            raise unreached(loss, chosen)
        return updates

    def apply(self, gradients: Mapping[Variable, NodeLike | None]) -> dict[Variable, Node]:
        """The updates of one step along the given gradients. A missing gradient is skipped."""
        if not isinstance(gradients, Mapping):
            raise DTypeError("apply needs a dict {variable: gradient}; minimize takes a loss")
        updates: dict[Variable, Node] = {}
        for variable, gradient in gradients.items():
            check_variable(variable)
            if gradient is None or is_unconnected(gradient):
                continue
            grad = _checked_gradient(variable, as_node(gradient))
            self._stem(variable)
            dtype = _working_dtype(variable)
            lr = cast(self.lr, dtype) if isinstance(self.lr, Node) else self.lr
            step = self.step(variable, cast(grad, dtype), lr)
            updates.update((state, cast(value, state.dtype)) for state, value in step.items())
        return updates

    @abstractmethod
    def step(self, variable: Variable, grad: Node, lr: float | Node) -> dict[Variable, Node]:
        """The next values of `variable` and of the state that belongs to it."""

    def state(
        self, variable: Variable, role: str, shape: Shape | None = None, dtype: DType | None = None
    ) -> Variable:
        """The state that plays `role` for `variable`. It starts as zeros, like it by default."""
        name = f"{self._stem(variable)}.{role}"
        if name not in self._state:
            shape = variable.shape if shape is None else shape
            dtype = _working_dtype(variable) if dtype is None else dtype
            self._state[name] = Variable(shape, 0, dtype, trainable=False, name=name)
        return self._state[name]

    def _stem(self, variable: Variable, key: str | None = None) -> str:
        """How the names of a Variable's state begin. Equal ones are numbered as they come."""
        if variable not in self._stems:
            stem = name = key or variable.name or "variable"
            while stem in self._taken:
                self._taken[name] += 1
                stem = f"{name}_{self._taken[name]}"
            self._taken[stem] = 0
            self._stems[variable] = stem
        return self._stems[variable]


def setting(name: str, value: float, below: float = math.inf) -> float:
    """A hyperparameter as a Python float, which adapts to each Variable's dtype."""
    if not isinstance(value, Real):
        raise DTypeError(f"{name} must be a number, not {value!r:.60}")
    if not 0 <= float(value) < below:
        raise GraphError(f"{name} must be at least 0 and below {below}, not {value}")
    return float(value)


def cast(x: Node, dtype: DTypeLike) -> Node:
    """`x` in `dtype`, without a needless Cast."""
    return x if x.dtype == dtype else graph.Cast(x, dtype)


def is_unconnected(gradient: object) -> bool:
    """Whether this is the gradient of something that does not use the Variable."""
    return not getattr(gradient, "connected", True)


def _working_dtype(variable: Variable) -> DType:
    """Squared gradients and `eps` vanish in float16."""
    return np.promote_types(variable.dtype, np.float32)


def _checked_gradient(variable: Variable, grad: Node) -> Node:
    if grad.batched:
        raise BatchError(
            f"The gradient of {label(variable)} is still batched: combine it with BatchMean",
            grad.source,
        )
    if grad.shape != variable.shape:
        raise ShapeError(
            f"The gradient of {label(variable)} has another shape, {grad.shape}", grad.source
        )
    return grad
