"""SciPy's minimisers, driven by compiled values and derivatives."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphc import graph
from graphc.errors import GraphError, ShapeError
from graphc.ir import Node, Placeholder, Variable, label
from graphc.optim.base import cast
from graphc.optim.objective import Variables, unknowns, unreached

_WITHOUT_GRADIENT = {"nelder-mead", "powell", "cobyla", "cobyqa"}
_WITH_HESSIAN_PRODUCT = {"newton-cg", "trust-ncg", "trust-krylov", "trust-constr"}
_WITH_HESSIAN = {"dogleg", "trust-exact"}
_ARGUMENTS = ("bounds", "constraints", "tol", "callback")


def scipy_minimize(
    loss: Node,
    variables: Variables | None = None,
    feeds: Mapping[Any, Any] | None = None,
    method: str = "L-BFGS-B",
    *,
    backend: str | None = None,
    seed: int = 0,
    n: Any = None,
    batch_size: int | None = None,
    **options: Any,
) -> Any:
    """Minimises `loss` with `scipy.optimize.minimize`, and leaves the optimum in the Variables.

    SciPy sees the Variables as one flat vector, in order. `bounds`, `constraints`, `tol` and
    `callback` go to it as they are; other keywords, such as `maxiter`, are the method's options.
    `bounds` may also be `{variable: (low, high)}`, where None is no limit. Every evaluation uses
    the same `seed`, so a random loss is one fixed function. If the search raises, the Variables
    stay as they were. Returns SciPy's result.
    """
    from scipy.optimize import minimize

    chosen = unknowns(loss, variables)
    start = _flat_values(chosen)
    if "x0" in options:
        raise GraphError("scipy_minimize takes no x0: it starts from the Variables' values")
    if isinstance(options.get("bounds"), Mapping):
        options["bounds"] = _flat_bounds(options["bounds"], chosen)
    point, direction = (Placeholder(start.shape, dtype=np.float64) for _ in range(2))
    pieces = {v: cast(piece, v.dtype) for v, piece in _pieces(point, chosen).items()}
    value = graph.replace(loss, pieces)
    grad = graph.Grad(value, point)
    if not grad.connected:
        raise unreached(loss, chosen)

    def evaluator(node: Node) -> Callable[..., tuple[float, NDArray[np.float64]]]:
        # Fetching the loss as well lets every program know all the names in `feeds`.
        program = graph.compile((value, node), backend=backend)

        def evaluate(*vectors: NDArray[Any]) -> tuple[float, NDArray[np.float64]]:
            fed = {**(feeds or {}), **dict(zip((point, direction), vectors))}
            height, result = program(fed, seed=seed, n=n, batch_size=batch_size, progress=False)
            return float(height), result.get() if hasattr(result, "get") else result

        return evaluate

    arguments = {key: options.pop(key) for key in _ARGUMENTS if key in options}
    arguments["options"] = {**(options.pop("options", None) or {}), **options}
    kind = str(method).lower()
    if kind in _WITHOUT_GRADIENT:
        height = evaluator(value)
        arguments["fun"] = lambda x: height(x)[0]
    else:
        arguments.update(fun=evaluator(grad), jac=True)
    if kind in _WITH_HESSIAN_PRODUCT:
        product = evaluator(graph.Grad(grad, point, direction, unconnected="zeros"))
        arguments["hessp"] = lambda x, v: product(x, v)[1]
    if kind in _WITH_HESSIAN:
        hessian = evaluator(graph.Jacobian(grad, point))
        arguments["hess"] = lambda x: hessian(x)[1]

    result = minimize(x0=start, method=method, **arguments)
    for variable, optimum in _pieces(result.x, chosen).items():
        variable.value = optimum
    return result


def _flat_values(variables: Sequence[Variable]) -> NDArray[np.float64]:
    for variable in variables:
        if variable.value is None:
            raise GraphError(f"The Variable {label(variable)} needs a first value", variable.source)
    return np.concatenate([variable.value.ravel() for variable in variables], dtype=np.float64)


def _flat_bounds(bounds: Mapping[Any, Any], variables: Sequence[Variable]) -> NDArray[np.float64]:
    """A row `(low, high)` for each element of the flat vector."""
    rows = np.tile([-np.inf, np.inf], (sum(variable.size for variable in variables), 1))
    lows, highs = (_pieces(column, variables) for column in rows.T)
    for variable, pair in bounds.items():
        if variable not in lows:
            raise GraphError(f"{variable!r:.60} has bounds, but is not being minimised over")
        try:
            low, high = pair
            lows[variable][...] = -np.inf if low is None else low
            highs[variable][...] = np.inf if high is None else high
        except (TypeError, ValueError):
            raise ShapeError(
                f"The bounds of {label(variable)} must be (low, high), which broadcast to its "
                f"shape, not {pair!r:.60}"
            ) from None
    return rows


def _pieces(vector: Any, variables: Sequence[Variable]) -> dict[Variable, Any]:
    """Each Variable's part of a flat node or array."""
    pieces, start = {}, 0
    for variable in variables:
        pieces[variable] = vector[start : start + variable.size].reshape(variable.shape)
        start += variable.size
    return pieces
