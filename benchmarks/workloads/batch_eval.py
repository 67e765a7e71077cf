"""The forward pass of a 16-64-64-1 tanh network over a million rows."""

from numpy.random import Generator

from benchmarks.systems import Graphc, Jax, PyTensor, Torch
from benchmarks.workload import Call, Data
from benchmarks.workloads import _layers as layers
from graphc import graph

SIZE = {"batch": 1_000_000, "width": 64}
SWEEP = [{"batch": 1, "width": 100}, {"batch": 1000, "width": 300}, {"batch": 100_003, "width": 50}]
CUDA = {"batch": 16_000_000}


def make_data(rng: Generator, batch: int, width: int) -> Data:
    return Data((layers.normal(rng, batch, 16),), layers.mlp_weights(rng, [16, width, width, 1]))


def on_graphc(system: Graphc, data: Data) -> Call:
    return system.compile(lambda p, x: layers.mlp(p, x, graph.Tanh), data)


def on_jax(system: Jax, data: Data) -> Call:
    import jax.numpy as jnp

    return system.compile(lambda p, x: layers.mlp(p, x, jnp.tanh), data)


def on_torch(system: Torch, data: Data) -> Call:
    import torch

    return system.compile(lambda p, x: layers.mlp(p, x, torch.tanh_, layers.torch_dense), data)


def on_pytensor(system: PyTensor, data: Data) -> Call:
    import pytensor.tensor as pt

    return system.compile(lambda p, x: layers.mlp(p, x, pt.tanh), data)
