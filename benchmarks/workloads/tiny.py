"""Value and gradient of a formula in two float64 scalars: the cost of a call."""

from typing import Any

import numpy as np
from numpy.random import Generator

from benchmarks.systems import Graphc, Jax, PyTensor, Torch
from benchmarks.workload import Arrays, Call, Data
from graphc import graph

SIZE: dict[str, int] = {}


def make_data(rng: Generator) -> Data:
    return Data((np.array(0.7), np.array(-1.3)))


def formula(a: Any, b: Any, tanh: Any, exp: Any) -> Any:
    return tanh(a * b + a) * exp(-b * b) + a / (1 + b * b)


def on_graphc(system: Graphc, data: Data) -> Call:
    def value_and_grad(p: Arrays, a: Any, b: Any) -> Any:
        y = formula(a, b, graph.Tanh, graph.Exp)
        return y, *graph.Grad(y, [a, b])

    return system.compile(value_and_grad, data, batched=False)


def on_jax(system: Jax, data: Data) -> Call:
    import jax
    import jax.numpy as jnp

    value_and_grad = jax.value_and_grad(formula, (0, 1))
    return system.compile(lambda p, a, b: value_and_grad(a, b, jnp.tanh, jnp.exp), data)


def on_torch(system: Torch, data: Data) -> Call:
    import torch

    def value_and_grad(p: Arrays, a: Any, b: Any) -> Any:
        y = formula(a, b, torch.tanh, torch.exp)
        return y, torch.autograd.grad(y, (a, b))

    for feed in data.feeds:
        feed.requires_grad_()
    return system.differentiate(value_and_grad, data)


def on_pytensor(system: PyTensor, data: Data) -> Call:
    import pytensor.tensor as pt

    def value_and_grad(p: Arrays, a: Any, b: Any) -> Any:
        y = formula(a, b, pt.tanh, pt.exp)
        return [y, *pt.grad(y, [a, b])]

    return system.compile(value_and_grad, data)
