"""What may be minimised, and over which Variables."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TypeAlias

from graphc import graph
from graphc.errors import BatchError, DTypeError, GraphError, ShapeError
from graphc.ir import Node, Variable, label

Variables: TypeAlias = Variable | Iterable[Variable] | Mapping[str, Variable]


def check_loss(loss: Node) -> None:
    """Refuses all but one float for the whole batch."""
    if not isinstance(loss, Node):
        raise DTypeError(f"The loss must be a node, not {loss!r:.60}")
    if loss.batched:
        raise BatchError(
            f"The loss {label(loss)} is still batched: combine the examples with ReduceMean(loss)",
            loss.source,
        )
    if loss.shape:
        raise ShapeError(
            f"The loss {label(loss)} must be a scalar: reduce it with ReduceSum or ReduceMean",
            loss.source,
        )
    if loss.dtype.kind != "f":
        raise DTypeError(f"The loss {label(loss)} must be a float, not {loss.dtype}", loss.source)


def check_variable(variable: Variable) -> None:
    """Refuses what a small step cannot change."""
    if not isinstance(variable, Variable):
        hint = ". Pass its .variables" if hasattr(variable, "variables") else ""
        raise DTypeError(f"Only Variables can be optimised, not {variable!r:.60}{hint}")
    if variable.dtype.kind != "f":
        raise DTypeError(
            f"Only float Variables can be optimised, but {label(variable)} is {variable.dtype}",
            variable.source,
        )


def unknowns(loss: Node, variables: Variables | None) -> list[Variable]:
    """The Variables to minimise over: those listed, or the trainable ones of a dict or the loss."""
    check_loss(loss)
    if variables is None:
        chosen = [v for v in graph.variables(loss) if v.trainable and v.dtype.kind == "f"]
    elif isinstance(variables, Mapping):
        if not all(isinstance(v, Node) for v in variables.values()):
            raise DTypeError("variables holds values, not Variables: pass a feed dict as feeds=")
        chosen = [v for v in variables.values() if not isinstance(v, Variable) or v.trainable]
    elif isinstance(variables, Node) or not isinstance(variables, Iterable):
        chosen = [variables]
    else:
        chosen = list(variables)
    for variable in chosen:
        check_variable(variable)
    if not chosen:
        raise GraphError(f"There is no trainable Variable to minimise {label(loss)} over")
    return list(dict.fromkeys(chosen))


def unreached(loss: Node, variables: list[Variable]) -> GraphError:
    """The error for a loss that none of the Variables can change."""
    names = ", ".join(map(label, variables[:5]))
    return GraphError(f"No gradient of {label(loss)} reaches {names}", loss.source)
