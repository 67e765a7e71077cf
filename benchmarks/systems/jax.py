"""JAX: one `jit` around the whole call, with donated state."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from benchmarks.systems.base import System
from benchmarks.workload import Call, Data


class Jax(System):
    """Each `function` takes a dict of weights and the feeds."""

    package = "jax"

    def __init__(self, device: str = "cpu") -> None:
        super().__init__(device)
        import jax

        self.jax = jax
        jax.config.update("jax_platforms", device)
        # Every system multiplies in true float32, not in a GPU's shorter TF32.
        jax.config.update("jax_default_matmul_precision", "float32")
        # Handing a call to another thread costs more than a small call does.
        jax.config.update("jax_cpu_enable_async_dispatch", False)

    @staticmethod
    def environment(cache: str) -> dict[str, str]:
        # It would take most of a GPU's memory at once, and the others are on the device too.
        return {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}

    def place(self, data: Data) -> Data:
        self.jax.config.update("jax_enable_x64", any(x.dtype == np.float64 for x in data.feeds))
        weights = {name: self.array(w) for name, w in data.weights.items()}
        return replace(super().place(data), weights=weights)

    def array(self, value: NDArray[Any]) -> Any:
        return self.jax.numpy.array(value).block_until_ready()

    def wait(self, result: Any) -> None:
        self.jax.block_until_ready(result)

    def peak_device_bytes(self) -> int:
        return int(self.jax.devices()[0].memory_stats()["peak_bytes_in_use"])

    def compile(self, function: Callable[..., Any], data: Data) -> Call:
        if data.weights:
            return Call(self.jax.jit(function), (data.weights, *data.feeds))
        # Even an empty dict among the arguments slows the smallest calls.
        return Call(self.jax.jit(lambda *feeds: function({}, *feeds)), data.feeds)

    def sgd(self, loss: Callable[..., Any], data: Data, rate: float) -> Call:
        def update(weights: Any, grads: Any, memory: Any) -> Any:
            return self.jax.tree.map(lambda w, g: w - rate * g, weights, grads), memory

        return self._train(loss, data, update, None)

    def adam(self, loss: Callable[..., Any], data: Data, rate: float) -> Call:
        jnp, each = self.jax.numpy, self.jax.tree.map

        def update(weights: Any, grads: Any, memory: Any) -> Any:
            count, means, squares = memory
            count += 1
            means = each(lambda m, g: 0.9 * m + 0.1 * g, means, grads)
            squares = each(lambda v, g: 0.999 * v + 0.001 * g * g, squares, grads)
            step, scale = rate / (1 - 0.9**count), 1 / (1 - 0.999**count)
            weights = each(
                lambda w, m, v: w - step * m / (jnp.sqrt(scale * v) + 1e-8), weights, means, squares
            )
            return weights, (count, means, squares)

        def zeros() -> Any:
            return each(lambda w: np.zeros(w.shape, w.dtype), data.weights)

        return self._train(loss, data, update, (np.float32(0), zeros(), zeros()))

    def _train(
        self, loss: Callable[..., Any], data: Data, update: Callable[..., Any], memory: Any
    ) -> Call:
        def pure_step(state: Any, *feeds: Any) -> Any:
            weights, memory = state
            value, grads = self.jax.value_and_grad(loss)(weights, *feeds)
            return value, update(weights, grads, memory)

        jitted = self.jax.jit(pure_step, donate_argnums=0)
        state = self.jax.device_put((data.weights, memory))

        def step(*feeds: Any) -> Any:
            nonlocal state
            value, state = jitted(state, *feeds)
            return value

        return Call(step, data.feeds, lambda: state[0])
