"""PyTensor: one function with shared weights, updates, and no checks of its inputs."""

from collections.abc import Callable
from typing import Any

import numpy as np

from benchmarks.systems.base import System
from benchmarks.workload import Arrays, Call, Data


class PyTensor(System):
    """Each `function` takes a dict of shared variables and one tensor per feed.

    `mode` is "CVM", its C code, or "NUMBA" for a workload where that is faster.
    """

    package = "pytensor"
    devices = ("cpu",)

    def __init__(self, device: str = "cpu") -> None:
        super().__init__(device)
        import pytensor
        import pytensor.tensor

        self.pytensor = pytensor

    @staticmethod
    def environment(cache: str) -> dict[str, str]:
        # With floatX=float32 a Python number does not widen a float32 graph.
        return {"PYTENSOR_FLAGS": f"base_compiledir={cache},floatX=float32,allow_gc=False"}

    def compile(self, function: Callable[..., Any], data: Data, mode: str = "CVM") -> Call:
        weights, inputs = self._leaves(data)
        return Call(self._function(inputs, function(weights, *inputs), [], mode), data.feeds)

    def sgd(self, loss: Callable[..., Any], data: Data, rate: float, mode: str = "CVM") -> Call:
        def updates(pairs: list[Any]) -> list[Any]:
            return [(weight, weight - rate * grad) for weight, grad in pairs]

        return self._train(loss, data, updates, mode)

    def adam(self, loss: Callable[..., Any], data: Data, rate: float, mode: str = "CVM") -> Call:
        shared, sqrt = self.pytensor.shared, self.pytensor.tensor.sqrt

        def updates(pairs: list[Any]) -> list[Any]:
            count = shared(np.array(1, np.float32))
            step, scale = rate / (1 - 0.9**count), 1 / (1 - 0.999**count)
            result = [(count, count + 1)]
            for weight, grad in pairs:
                mean, square = (shared(np.zeros_like(weight.get_value())) for _ in range(2))
                new_mean = 0.9 * mean + 0.1 * grad
                new_square = 0.999 * square + 0.001 * grad * grad
                new_weight = weight - step * new_mean / (sqrt(scale * new_square) + 1e-8)
                result += [(mean, new_mean), (square, new_square), (weight, new_weight)]
            return result

        return self._train(loss, data, updates, mode)

    def _train(
        self, function: Callable[..., Any], data: Data, updates: Callable[..., Any], mode: str
    ) -> Call:
        weights, inputs = self._leaves(data)
        loss = function(weights, *inputs)
        grads = self.pytensor.grad(loss, list(weights.values()))
        step = self._function(inputs, loss, updates(list(zip(weights.values(), grads))), mode)
        return Call(step, data.feeds, lambda: {name: w.get_value() for name, w in weights.items()})

    def _function(self, inputs: list[Any], outputs: Any, updates: list[Any], mode: str) -> Any:
        return self.pytensor.function(inputs, outputs, updates=updates, mode=mode, trust_input=True)

    def _leaves(self, data: Data) -> tuple[Arrays, list[Any]]:
        shared, tensor = self.pytensor.shared, self.pytensor.tensor.tensor
        weights = {name: shared(w, shape=w.shape) for name, w in data.weights.items()}
        return weights, [tensor(dtype=feed.dtype.name, shape=feed.shape) for feed in data.feeds]
