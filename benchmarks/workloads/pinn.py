"""The gradient of the mean squared Laplacian residual of a 2-32-32-32-1 tanh network."""

from typing import Any

import numpy as np
from numpy.random import Generator

from benchmarks.systems import Graphc, Jax, PyTensor, Torch
from benchmarks.workload import Arrays, Call, Data
from benchmarks.workloads import _layers as layers
from graphc import graph

SIZE = {"batch": 4096, "width": 32}
SWEEP = [{"batch": 17, "width": 50}, {"batch": 1000, "width": 100}]
CUDA = {"batch": 1_000_000, "width": 64}


def make_data(rng: Generator, batch: int, width: int) -> Data:
    weights = layers.mlp_weights(rng, [2, width, width, width, 1])
    del weights["b3"]  # the Laplacian does not depend on the last bias
    points = rng.uniform(-1, 1, (batch, 2)).astype(np.float32)
    return Data((points, np.sin(np.pi * points).prod(1)), weights)


def on_graphc(system: Graphc, data: Data) -> Call:
    def gradient(p: Arrays, x: Any, source: Any) -> Any:
        slope = graph.Grad(layers.mlp(p, x, graph.Tanh), x)
        laplacian = graph.Grad(slope[0], x)[0] + graph.Grad(slope[1], x)[1]
        return list(graph.Grad(graph.BatchMean((laplacian - source) ** 2), list(p.values())))

    return system.compile(gradient, data)


def on_jax(system: Jax, data: Data) -> Call:
    import jax
    import jax.numpy as jnp

    # Forward over forward beats forward over reverse, and vmap of jax.hessian by many times.
    def curvature(p: Arrays, x: Any, axis: int) -> Any:
        direction = jnp.zeros_like(x).at[:, axis].set(1)

        def derivative(function: Any) -> Any:
            return lambda x: jax.jvp(function, (x,), (direction,))[1]

        return derivative(derivative(lambda x: layers.mlp(p, x, jnp.tanh)))(x)[:, 0]

    def loss(p: Arrays, x: Any, source: Any) -> Any:
        return ((curvature(p, x, 0) + curvature(p, x, 1) - source) ** 2).mean()

    def gradient(p: Arrays, x: Any, source: Any) -> Any:
        grads = jax.grad(loss)(p, x, source)
        return [grads[name] for name in data.weights]

    return system.compile(gradient, data)


def on_torch(system: Torch, data: Data) -> Call:
    import torch

    def gradient(p: Arrays, x: Any, source: Any) -> Any:
        def derivative(y: Any) -> Any:
            return torch.autograd.grad(y.sum(), x, create_graph=True)[0]

        slope = derivative(layers.mlp(p, x, torch.tanh, layers.torch_dense))
        laplacian = derivative(slope[:, 0])[:, 0] + derivative(slope[:, 1])[:, 1]
        loss = torch.nn.functional.mse_loss(laplacian, source)
        return torch.autograd.grad(loss, list(p.values()))

    data.feeds[0].requires_grad_()
    return system.differentiate(gradient, data)


def on_pytensor(system: PyTensor, data: Data) -> Call:
    import pytensor.tensor as pt

    def gradient(p: Arrays, x: Any, source: Any) -> Any:
        slope = pt.grad(layers.mlp(p, x, pt.tanh).sum(), x)
        laplacian = pt.grad(slope[:, 0].sum(), x)[:, 0] + pt.grad(slope[:, 1].sum(), x)[:, 1]
        return pt.grad(((laplacian - source) ** 2).mean(), list(p.values()))

    return system.compile(gradient, data, mode="NUMBA")
