"""PyTorch, eager and through `torch.compile`."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from benchmarks.systems.base import System
from benchmarks.workload import Arrays, Call, Data


class Torch(System):
    """Each `function` takes a dict of weights and the feeds."""

    package = "torch"

    def __init__(self, device: str = "cpu") -> None:
        super().__init__(device)
        import torch

        self.torch = torch
        torch.backends.cudnn.benchmark = True
        # Every system multiplies in true float32, not in a GPU's shorter TF32.
        torch.backends.cudnn.allow_tf32 = False

    def place(self, data: Data) -> Data:
        weights = {name: self.array(w).requires_grad_() for name, w in data.weights.items()}
        return replace(super().place(data), weights=weights)

    def array(self, value: NDArray[Any]) -> Any:
        return self.torch.tensor(value, device=self.device)

    def to_numpy(self, value: Any) -> NDArray[Any]:
        return np.asarray(value.detach().cpu().numpy())

    def wait(self, result: Any) -> None:
        if self.device == "cuda":
            self.torch.cuda.synchronize()

    def peak_device_bytes(self) -> int:
        return int(self.torch.cuda.max_memory_reserved())

    def optimise(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """`function` as this system runs it: eagerly, here."""
        return function

    def compile(self, function: Callable[..., Any], data: Data) -> Call:
        """For a `function` that needs no autograd tape: inference, or `torch.func`."""
        weights = {name: w.detach() for name, w in data.weights.items()}
        return Call(self.optimise(function), (weights, *data.feeds))

    def differentiate(self, function: Callable[..., Any], data: Data) -> Call:
        """For a `function` that calls `torch.autograd.grad` itself."""
        return Call(function, (data.weights, *data.feeds))

    def sgd(
        self, loss: Callable[..., Any], data: Data, rate: float, views: Arrays | None = None
    ) -> Call:
        """`views` shows, in the workload's layout, the weights that PyTorch keeps in another."""
        torch, loss, weights = self.torch, self.optimise(loss), list(data.weights.values())

        # The foreach call that torch.optim.SGD makes, without the optimiser's own overhead.
        def step(*feeds: Any) -> Any:
            value = loss(data.weights, *feeds)
            grads = torch.autograd.grad(value, weights)
            with torch.no_grad():
                torch._foreach_add_(weights, grads, alpha=-rate)
            return value

        return Call(step, data.feeds, lambda: data.weights | (views or {}))

    def adam(self, loss: Callable[..., Any], data: Data, rate: float) -> Call:
        optimiser = self.torch.optim.Adam(data.weights.values(), rate, fused=True)
        loss = self.optimise(loss)

        def step(*feeds: Any) -> Any:
            optimiser.zero_grad()
            value = loss(data.weights, *feeds)
            value.backward()
            optimiser.step()
            return value

        return Call(step, data.feeds, lambda: data.weights)


class TorchCompile(Torch):
    """The same functions through Inductor, with static shapes, and CUDA graphs on a GPU."""

    @staticmethod
    def environment(cache: str) -> dict[str, str]:
        return {"TORCHINDUCTOR_CACHE_DIR": cache, "TRITON_CACHE_DIR": f"{cache}/triton"}

    def optimise(self, function: Callable[..., Any]) -> Callable[..., Any]:
        mode = "reduce-overhead" if self.device == "cuda" else None
        compiled: Callable[..., Any] = self.torch.compile(function, dynamic=False, mode=mode)
        return compiled

    def differentiate(self, function: Callable[..., Any], data: Data) -> Call:
        # torch.compile stops at autograd.grad and has no double backward. Tracing first hands
        # it the forward and backward work as one graph.
        from torch.fx.experimental.proxy_tensor import make_fx

        def flat(*tensors: Any) -> Any:
            return function(dict(zip(data.weights, tensors)), *tensors[len(data.weights) :])

        tensors = [*data.weights.values(), *data.feeds]
        traced = make_fx(flat)(*tensors)
        return Call(self.optimise(traced), [tensor.detach() for tensor in tensors])
