"""The update rules, with PyTorch's formulas and defaults."""

from __future__ import annotations

import numpy as np

from graphc import graph
from graphc.errors import GraphError
from graphc.ir import Node, Variable
from graphc.optim.base import Optimizer, cast, setting


class SGD(Optimizer):
    """Gradient descent, with heavy-ball or Nesterov momentum if asked."""

    def __init__(
        self,
        lr: float | Node = 1e-3,
        momentum: float = 0,
        nesterov: bool = False,
        *,
        weight_decay: float = 0,
    ) -> None:
        super().__init__(lr)
        self.momentum = setting("momentum", momentum)
        self.nesterov = nesterov
        self.weight_decay = setting("weight_decay", weight_decay)
        if nesterov and not momentum:
            raise GraphError("nesterov=True needs a momentum above 0")

    def step(self, variable: Variable, grad: Node, lr: float | Node) -> dict[Variable, Node]:
        grad = _with_penalty(grad, variable, self.weight_decay)
        if not self.momentum:
            return {variable: variable - lr * grad}
        velocity = self.state(variable, "velocity")
        next_velocity = self.momentum * _flushed(velocity) + grad
        direction = grad + self.momentum * next_velocity if self.nesterov else next_velocity
        return {variable: variable - lr * direction, velocity: next_velocity}


class Adam(Optimizer):
    """Adam (Kingma and Ba 2015). `weight_decay` is an L2 penalty, added to the gradient."""

    def __init__(
        self,
        lr: float | Node = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
    ) -> None:
        super().__init__(lr)
        if np.shape(betas) != (2,):
            raise GraphError(f"betas must be a pair of numbers, not {betas!r:.60}")
        self.betas = setting("betas[0]", betas[0], 1), setting("betas[1]", betas[1], 1)
        self.eps = setting("eps", eps)
        self.weight_decay = setting("weight_decay", weight_decay)

    def step(self, variable: Variable, grad: Node, lr: float | Node) -> dict[Variable, Node]:
        start, grad = self._decay(variable, grad, lr)
        mean, square = self.state(variable, "mean"), self.state(variable, "square")
        next_mean = _average(mean, grad, self.betas[0], self.eps)
        next_square = _average(square, grad * grad, self.betas[1], self.eps)

        # The bias corrections, 1 - beta**t, are the same moving averages of the number 1.
        betas = np.array(self.betas)
        corrections = self.state(variable, "corrections", betas.shape, betas.dtype)
        next_corrections = betas * corrections + (1 - betas)
        # They fold into two scalars, which leaves each element one root and one division.
        root = graph.Sqrt(next_corrections[1])
        rate = cast(lr * root / next_corrections[0], grad.dtype)
        eps = cast(self.eps * root, grad.dtype)

        return {
            variable: start - rate * next_mean / (graph.Sqrt(next_square) + eps),
            mean: next_mean,
            square: next_square,
            corrections: next_corrections,
        }

    def _decay(self, variable: Variable, grad: Node, lr: float | Node) -> tuple[Node, Node]:
        """The weights and their gradient, after weight decay."""
        return variable, _with_penalty(grad, variable, self.weight_decay)


class AdamW(Adam):
    """Adam whose `weight_decay` shrinks the weights directly (Loshchilov and Hutter 2019)."""

    def __init__(
        self,
        lr: float | Node = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
    ) -> None:
        super().__init__(lr, betas, eps, weight_decay)

    def _decay(self, variable: Variable, grad: Node, lr: float | Node) -> tuple[Node, Node]:
        return cast(variable, grad.dtype) * (1 - lr * self.weight_decay), grad


class RMSProp(Optimizer):
    """Divides each gradient by its running root mean square, or if `centered` its deviation."""

    def __init__(
        self,
        lr: float | Node = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum: float = 0,
        centered: bool = False,
    ) -> None:
        super().__init__(lr)
        self.alpha = setting("alpha", alpha, 1)
        self.eps = setting("eps", eps)
        self.weight_decay = setting("weight_decay", weight_decay)
        self.momentum = setting("momentum", momentum)
        self.centered = centered

    def step(self, variable: Variable, grad: Node, lr: float | Node) -> dict[Variable, Node]:
        grad = _with_penalty(grad, variable, self.weight_decay)
        square = self.state(variable, "square")
        spread = _average(square, grad * grad, self.alpha, self.eps)
        updates = {square: spread}
        if self.centered:
            mean = self.state(variable, "mean")
            updates[mean] = _average(mean, grad, self.alpha, self.eps)
            spread = spread - graph.Square(updates[mean])
        direction = grad / (graph.Sqrt(spread) + self.eps)
        if self.momentum:
            velocity = self.state(variable, "velocity")
            direction = updates[velocity] = self.momentum * _flushed(velocity) + direction
        return {variable: variable - lr * direction, **updates}


def _average(old: Node, new: Node, decay: float, eps: float) -> Node:
    """`eps` is added to the root of such an average, and so decides whether a denormal counts."""
    limits = np.finfo(old.dtype)
    is_negligible = np.sqrt(limits.tiny) < eps * limits.eps
    return decay * (_flushed(old) if is_negligible else old) + (1 - decay) * new


def _flushed(state: Node) -> Node:
    """The state with its denormals as zeros, and its derivative intact.

    Without a gradient it would decay into them and stay, and they slow a step several times over.
    """
    is_denormal = graph.Abs(state) < float(np.finfo(state.dtype).tiny)
    return state - graph.StopGradient(graph.Where(is_denormal, state, 0))


def _with_penalty(grad: Node, variable: Variable, weight_decay: float) -> Node:
    return grad + weight_decay * variable if weight_decay else grad
