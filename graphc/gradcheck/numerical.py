"""Gradients by central differences."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphc.errors import GraphError, ShapeError
from graphc.gradcheck.arrays import assign, on_host, require_float_array
from graphc.gradcheck.smoothness import Floats, is_smooth
from graphc.ir import Array


class NondifferentiableError(GraphError):
    """A function has a kink, a jump or a pole where it is being differenced."""


def numerical_grad(
    f: Callable[[], Sequence[Array]],
    inputs: Sequence[Array],
    grad_outputs: Sequence[Array | float | None],
    eps: float = 1e-3,
    detect_nondifferentiable: bool = False,
) -> list[Array]:
    """For each input, the gradient of the sum of `f()`'s outputs, weighted by `grad_outputs`.

    `f` takes no arguments, reads the arrays in `inputs` and returns a tuple. They are nudged in
    place, and always restored. An output whose weight is None is left out.

    With `detect_nondifferentiable`, a kink, a jump or a pole within `eps` of an input raises
    `NondifferentiableError`.
    """
    if not 0 < eps < np.inf:
        raise GraphError(f"numerical_grad needs a positive eps, not {eps}")
    for what, values in (("inputs", inputs), ("grad_outputs", grad_outputs)):
        if not isinstance(values, Sequence):
            raise GraphError(f"{what} must be a tuple or a list, not a {type(values).__name__}")
    for position, array in enumerate(inputs):
        require_float_array(array, f"Input {position}")

    used = [position for position, weight in enumerate(grad_outputs) if weight is not None]
    outputs = _outputs(f, len(grad_outputs), used)
    weights = flattened([_weight(grad_outputs[i], y, i) for i, y in zip(used, outputs)])
    dtypes = [y.dtype for y in outputs if y.dtype.kind == "f"]

    def evaluate() -> Floats:
        return flattened(_outputs(f, len(grad_outputs), used))

    gradients = []
    for position, array in enumerate(inputs):
        coarsest = min([array.dtype, *dtypes], key=lambda dtype: dtype.itemsize)
        slopes = np.zeros(array.shape)
        for index, x in np.ndenumerate(on_host(array).copy()):
            place = f"element {index} of input {position}, which is {x}"
            along = partial(nudged, evaluate, array, index)
            # The step that counts is the one that the dtype can take.
            low, high = (float(array.dtype.type(float(x) + step)) for step in (-eps, eps))
            if low == high and np.isfinite(x):
                raise GraphError(f"eps={eps} is too small to change {place} in {array.dtype}")
            detect = detect_nondifferentiable and np.isfinite(x)
            if detect and not is_smooth(along, float(x), eps, coarsest):
                raise NondifferentiableError(
                    f"f has a kink, a jump or a pole within eps={eps} of {place}"
                )
            step = high - low if np.isfinite(x) else 2 * eps
            slopes[index] = weights @ change(along(low), along(high)) / step
        gradients.append(array.copy())
        assign(gradients[-1], slopes)
    return gradients


def nudged(f: Callable[[], Floats], array: Array, index: tuple[int, ...], value: float) -> Floats:
    """`f()` while one element of the array has another value."""
    original = array[index].copy()
    try:
        array[index] = value
        return f()
    finally:
        array[index] = original


def change(before: Floats, after: Floats) -> Floats:
    """`after - before`, where an infinity that stays the same has not changed."""
    with np.errstate(all="ignore"):
        return np.where(before == after, 0.0, after - before)


def flattened(arrays: Sequence[NDArray[Any]]) -> Floats:
    """A copy of all the elements, as one float64 vector."""
    return np.concatenate([np.empty(0), *(np.ravel(array) for array in arrays)], dtype=np.float64)


def _outputs(f: Callable[[], Any], count: int, used: Sequence[int]) -> list[NDArray[Any]]:
    outputs = f()
    if not isinstance(outputs, Sequence):
        outputs = (outputs,)
    if len(outputs) != count:
        raise GraphError(f"f returned {len(outputs)} outputs, but grad_outputs has {count}")
    return [on_host(outputs[position]) for position in used]


def _weight(weight: Array, output: NDArray[Any], position: int) -> NDArray[Any]:
    try:
        return np.broadcast_to(on_host(weight), output.shape)
    except ValueError:
        raise ShapeError(
            f"grad_outputs[{position}] needs the shape of its output, {output.shape}, "
            f"but got {on_host(weight).shape}"
        ) from None
