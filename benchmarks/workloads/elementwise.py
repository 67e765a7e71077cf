"""Value and gradient of sum(gelu(x) * exp(-x*x)) over one long, unbatched array."""

from typing import Any

import numpy as np
from numpy.random import Generator

from benchmarks.systems import Graphc, Jax, PyTensor, Torch
from benchmarks.workload import Arrays, Call, Data
from benchmarks.workloads import _layers as layers
from graphc import graph

SIZE = {"values": 4_000_000}
SWEEP = [{"values": 1001}, {"values": 300_007}]
CUDA = {"values": 200_000_000}


def make_data(rng: Generator, values: int) -> Data:
    return Data((layers.normal(rng, values),))


def gelu(x: Any, tanh: Any) -> Any:
    return 0.5 * x * (1 + tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x * x * x)))


def on_graphc(system: Graphc, data: Data) -> Call:
    def value_and_grad(p: Arrays, x: Any) -> Any:
        y = graph.ReduceSum(gelu(x, graph.Tanh) * graph.Exp(-x * x))
        return y, graph.Grad(y, x)

    return system.compile(value_and_grad, data, batched=False)


def on_jax(system: Jax, data: Data) -> Call:
    import jax

    def total(x: Any) -> Any:
        return (jax.nn.gelu(x, approximate=True) * jax.numpy.exp(-x * x)).sum()

    return system.compile(lambda p, x: jax.value_and_grad(total)(x), data)


def on_torch(system: Torch, data: Data) -> Call:
    import torch

    def value_and_grad(p: Arrays, x: Any) -> Any:
        y = (torch.nn.functional.gelu(x, approximate="tanh") * torch.exp(-x * x)).sum()
        return y, torch.autograd.grad(y, x)

    data.feeds[0].requires_grad_()
    return system.differentiate(value_and_grad, data)


def on_pytensor(system: PyTensor, data: Data) -> Call:
    import pytensor.tensor as pt

    def value_and_grad(p: Arrays, x: Any) -> Any:
        y = (gelu(x, pt.tanh) * pt.exp(-x * x)).sum()
        return [y, pt.grad(y, x)]

    return system.compile(value_and_grad, data, mode="NUMBA")
