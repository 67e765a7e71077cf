"""`check_grad`: a graph's derivatives against central differences."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from graphc.errors import DTypeError, GraphError, ShapeError
from graphc.gradcheck.arrays import on_host, worst
from graphc.gradcheck.blame import culprit, describe
from graphc.gradcheck.numerical import change, flattened, nudged
from graphc.gradcheck.probe import Probe
from graphc.gradcheck.smoothness import Floats, is_smooth
from graphc.ir import Node, Placeholder, Variable, label, topological
from graphc.ir.dtypes import FLOAT64
from graphc.transforms.derivatives.arguments import as_outputs, as_targets, is_node_list, one_each
from graphc.transforms.derivatives.grad import require_in_graph

_STEP = 1e-6
_OTHER_STEPS = (1e-4, 1e-8)  # For when rounding, or curvature, spoils the usual one.
_DODGES = 5

Index = tuple[int, ...]


def check_grad(
    y: Node | Sequence[Node],
    wrt: Node | Sequence[Node] | None = None,
    feeds: Mapping[Any, Any] | None = None,
    *,
    order: int = 1,
    grad_y: Any = None,
    backend: str | None = None,
    dodge: bool = False,
    atol: float = 1e-8,
    rtol: float = 1e-5,
    n: int | Mapping[Any, int] | None = None,
) -> None:
    """Compares `Grad(y, wrt)` with central differences, and so each derivative up to `order`.

    It works on a float64 copy of the graph with fixed random draws, and changes no feed or
    Variable. `wrt` defaults to every float Placeholder and trainable Variable, and `grad_y` to
    random weights. With `dodge`, an input that sits on a kink is moved off it.

    A failure is an AssertionError that names the input, the worst element, and the operation whose
    rule is wrong.
    """
    if not isinstance(order, int | np.integer) or order < 1:
        raise GraphError(f"check_grad needs an order of 1 or more, not {order!r}")
    if isinstance(wrt, Mapping) and not all(isinstance(x, Node) for x in wrt.values()):
        raise DTypeError("check_grad's second argument is wrt: pass a feed dict as feeds=")
    ys = as_outputs(y)
    xs = _parameters(ys) if wrt is None else list(dict.fromkeys(as_targets(wrt, "check_grad")))
    if not xs or not ys:
        raise GraphError(
            "check_grad has nothing to check: y has no float Placeholder or trainable Variable. "
            "Name the inputs with wrt="
        )
    require_in_graph(xs, ys, "check_grad")
    given = one_each(grad_y, ys, "grad_y") if is_node_list(y) else [grad_y]

    random = np.random.default_rng(0)
    probe = Probe(ys, xs, feeds or {}, backend, n)
    outputs = probe.outputs
    for level in range(1, order + 1):
        values = probe.evaluate(outputs)
        weights = [_weight(probe, g, value, random) for g, value in zip(given, values)]
        comparison = _Comparison(probe, outputs, weights, atol, rtol)
        for tries_left in reversed(range(_DODGES + 1 if dodge else 1)):
            mismatch = comparison.first_mismatch()
            if mismatch is None:
                break
            if not (tries_left and comparison.at_kink(mismatch)):
                raise AssertionError(comparison.report(mismatch, xs[mismatch.position], level))
            comparison.move_off(mismatch, random)
        outputs, given = comparison.gradients, [None] * len(xs)


class _Mismatch(NamedTuple):
    position: int
    """Of the input."""
    element: Index
    """The worst one."""
    wrong: Any
    analytic: float
    numerical: float


class _Comparison:
    """The gradient of one weighted sum, both ways."""

    def __init__(
        self, probe: Probe, outputs: list[Node], weights: list[Floats], atol: float, rtol: float
    ) -> None:
        self.probe, self.outputs, self.atol, self.rtol = probe, outputs, atol, rtol
        self.gradients = probe.gradients(outputs, weights)
        self._analytic = probe.function(self.gradients)
        self._outputs = probe.function(outputs)
        self._weights = flattened(weights)

    def first_mismatch(self) -> _Mismatch | None:
        sizes = np.nan_to_num(np.abs(self._values()), posinf=0)
        rounding = 8 * np.finfo(np.float64).eps * (np.abs(self._weights) @ sizes)
        for position, analytic in enumerate(self._analytic()):
            numerical, wrong = np.zeros(analytic.shape), np.zeros(analytic.shape, bool)
            for index, claimed in np.ndenumerate(analytic):
                usual, *others = self._steps(position, index)
                tolerance = self.atol + self.rtol * abs(claimed) + rounding / usual
                numerical[index] = self._slope(position, index, usual)
                if not (np.isfinite(claimed) and abs(claimed - numerical[index]) <= tolerance):
                    slopes = (self._slope(position, index, step) for step in others)
                    wrong[index] = not any(abs(claimed - slope) < tolerance for slope in slopes)
            if wrong.any():
                index = worst(np.abs(change(numerical, analytic)), wrong)
                return _Mismatch(position, index, wrong, analytic[index], numerical[index])
        return None

    def at_kink(self, mismatch: _Mismatch) -> bool:
        offset, index = self.probe.offsets[mismatch.position], mismatch.element
        step = self._steps(mismatch.position, index)[0]
        value = self.probe.values[mismatch.position][index]
        if not np.isfinite(value):
            return False
        along = partial(nudged, self._values, offset, index)
        return not is_smooth(lambda x: along(x - value), value + offset[index], step, FLOAT64)

    def move_off(self, mismatch: _Mismatch, random: np.random.Generator) -> None:
        """Moves the wrong elements, from where they began, by far more than a step."""
        value, offset = self.probe.values[mismatch.position], self.probe.offsets[mismatch.position]
        jump = random.choice([-1, 1], value.shape) * random.uniform(1e-3, 1e-2, value.shape)
        np.copyto(offset, jump * np.maximum(np.abs(value), 1), where=mismatch.wrong)

    def report(self, mismatch: _Mismatch, x: Node, level: int) -> str:
        position, index, wrong, analytic, numerical = mismatch
        what = "gradient" if level == 1 else f"derivative of order {level}"
        place = f"example {index[0]}, element {index[1:]}" if x.batched else f"element {index}"
        value = (self.probe.values[position] + self.probe.offsets[position])[index]
        if self.at_kink(mismatch):
            cause = (
                "There is a kink, a jump or a pole there, where differences say nothing: "
                "move the input, or pass dodge=True"
            )
        elif not np.isfinite(numerical):
            cause = "The function is not finite there: run it with check_finite=True to see why"
        else:
            step = self._steps(position, index)[0]
            cause = describe(culprit(self.probe, self.outputs, position, index, step))
        return (
            f"The {what} for {label(x)} is wrong in {wrong.sum()} of {wrong.size} elements.\n"
            f"  The worst is {place}, at the value {value:.9g}: Grad gives {analytic:.9g}, "
            f"differences give {numerical:.9g}.\n  {cause}"
        )

    def _values(self) -> Floats:
        return flattened(self._outputs())

    def _steps(self, position: int, index: Index) -> list[float]:
        size = float(np.nan_to_num(abs(self.probe.values[position][index]), posinf=0))
        steps = [step * max(size, 1) for step in (_STEP, *_OTHER_STEPS)]
        return [*steps, _STEP * size] if 0 < size < 1 else [*steps, _STEP]

    def _slope(self, position: int, index: Index, step: float) -> float:
        offset = self.probe.offsets[position]
        ends = [nudged(self._values, offset, index, offset[index] + d) for d in (-step, step)]
        with np.errstate(all="ignore"):
            return float(self._weights @ change(*ends)) / (2 * step)


def _parameters(ys: Sequence[Node]) -> list[Node]:
    return [
        x
        for x in topological(ys)
        if x.dtype.kind == "f"
        and (isinstance(x, Placeholder) or (isinstance(x, Variable) and x.trainable))
    ]


def _weight(probe: Probe, given: Any, value: Floats, random: np.random.Generator) -> Floats:
    """The user's `grad_y` as an array; else random weights of about 1."""
    if given is None:
        # An infinite output, such as a masked score, has no differences.
        signs = np.where(np.isinf(value), 0, random.choice([-1, 1], value.shape))
        return np.asarray(signs * random.uniform(0.5, 1.5, value.shape))
    array = probe.evaluate([given])[0] if isinstance(given, Node) else on_host(given)
    try:
        return np.broadcast_to(array, value.shape).astype(np.float64)
    except ValueError:
        raise ShapeError(f"grad_y needs y's shape, {value.shape}, but got {array.shape}") from None
