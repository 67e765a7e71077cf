"""Value and gradient of Rosenbrock's function in float64, written with slices."""

from typing import Any

from numpy.random import Generator

from benchmarks.systems import Graphc, Jax, PyTensor, Torch
from benchmarks.workload import Arrays, Call, Data
from graphc import graph

SIZE = {"unknowns": 1000}
SWEEP = [{"unknowns": 17}, {"unknowns": 100_003}]
CUDA = {"unknowns": 50_000_000}


def make_data(rng: Generator, unknowns: int) -> Data:
    return Data((rng.standard_normal(unknowns),))


def rosenbrock(x: Any) -> Any:
    return (100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum()


def on_graphc(system: Graphc, data: Data) -> Call:
    def value_and_grad(p: Arrays, x: Any) -> Any:
        y = rosenbrock(x)
        return y, graph.Grad(y, x)

    return system.compile(value_and_grad, data, batched=False)


def on_jax(system: Jax, data: Data) -> Call:
    import jax

    return system.compile(lambda p, x: jax.value_and_grad(rosenbrock)(x), data)


def on_torch(system: Torch, data: Data) -> Call:
    import torch

    def value_and_grad(p: Arrays, x: Any) -> Any:
        y = rosenbrock(x)
        return y, torch.autograd.grad(y, x)

    data.feeds[0].requires_grad_()
    return system.differentiate(value_and_grad, data)


def on_pytensor(system: PyTensor, data: Data) -> Call:
    import pytensor.tensor as pt

    def value_and_grad(p: Arrays, x: Any) -> Any:
        y = rosenbrock(x)
        return [y, pt.grad(y, x)]

    return system.compile(value_and_grad, data)
