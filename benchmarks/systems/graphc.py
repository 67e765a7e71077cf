"""graphc, through its public names alone."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from benchmarks.systems.base import System
from benchmarks.workload import Arrays, Call, Data
from graphc import graph, optim


class Graphc(System):
    """Each `function` takes a dict of Variables and one Placeholder per feed."""

    package = "graphc"

    def __init__(self, device: str = "cpu") -> None:
        super().__init__(device)
        self.cupy: Any = None
        if device == "cuda":
            import cupy

            self.cupy = cupy

    @staticmethod
    def environment(cache: str) -> dict[str, str]:
        return {"GRAPHC_CACHE_DIR": cache, "CUPY_CACHE_DIR": f"{cache}/cupy"}

    def array(self, value: NDArray[Any]) -> Any:
        return self.cupy.asarray(value) if self.cupy else value

    def to_numpy(self, value: Any) -> NDArray[Any]:
        return np.asarray(self.cupy.asnumpy(value) if self.cupy else value)

    def wait(self, result: Any) -> None:
        if self.cupy:
            self.cupy.cuda.Device().synchronize()

    def peak_device_bytes(self) -> int:
        return int(self.cupy.get_default_memory_pool().total_bytes())

    def compile(self, function: Callable[..., Any], data: Data, batched: bool = True) -> Call:
        """A program that fetches what `function` returns."""
        weights, inputs = _leaves(data, batched)
        return Call(self._program(function(weights, *inputs), inputs), data.feeds)

    def sgd(self, loss: Callable[..., Any], data: Data, rate: float) -> Call:
        return self._train(loss, data, optim.SGD(rate))

    def adam(self, loss: Callable[..., Any], data: Data, rate: float) -> Call:
        return self._train(loss, data, optim.Adam(rate))

    def _train(self, function: Callable[..., Any], data: Data, optimiser: Any) -> Call:
        weights, inputs = _leaves(data, batched=True)
        loss = function(weights, *inputs)
        step = self._program(loss, inputs, optimiser.minimize(loss))
        return Call(step, data.feeds, lambda: {name: w.value for name, w in weights.items()})

    def _program(self, fetches: Any, inputs: list[Any], updates: Any = None) -> Any:
        backend = "cupy" if self.cupy else None
        return graph.compile(fetches, inputs, updates=updates, backend=backend)


def _leaves(data: Data, batched: bool) -> tuple[Arrays, list[Any]]:
    weights = {name: graph.Variable(value=w, name=name) for name, w in data.weights.items()}
    inputs = [
        graph.Placeholder(feed.shape[1:] if batched else feed.shape, batched, feed.dtype)
        for feed in data.feeds
    ]
    return weights, inputs
