"""The forward pass of a 16-64-64-1 tanh network over a million rows."""

from functools import partial
from typing import Any

from numpy.random import Generator

from benchmarks.systems import Graphc, Jax, PyTensor, Torch
from benchmarks.workload import Arrays, Call, Data
from benchmarks.workloads import _layers as layers
from graphc import graph

SIZE = {"batch": 1_000_000, "width": 64}
SWEEP = [{"batch": 1, "width": 100}, {"batch": 1000, "width": 300}, {"batch": 100_003, "width": 50}]
CUDA = {"batch": 16_000_000}
CHUNK = 16_384
"""On a CPU, a peer is up to twice as fast if it takes so many rows at a time."""


def make_data(rng: Generator, batch: int, width: int) -> Data:
    return Data((layers.normal(rng, batch, 16),), layers.mlp_weights(rng, [16, width, width, 1]))


def _is_cut(system: Jax | Torch, data: Data) -> bool:
    return system.device == "cpu" and len(data.feeds[0]) > CHUNK


def on_graphc(system: Graphc, data: Data) -> Call:
    return system.compile(lambda p, x: layers.mlp(p, x, graph.Tanh), data)


def on_jax(system: Jax, data: Data) -> Call:
    import jax

    def forward(p: Arrays, x: Any) -> Any:
        network = partial(layers.mlp, p, activation=jax.numpy.tanh)
        return jax.lax.map(network, x, batch_size=CHUNK) if _is_cut(system, data) else network(x)

    return system.compile(forward, data)


def on_torch(system: Torch, data: Data) -> Call:
    import torch

    whole = system.compile(lambda p, x: layers.mlp(p, x, torch.tanh_, layers.torch_dense), data)

    def in_chunks(p: Arrays, x: Any) -> Any:
        return torch.cat([whole.function(p, rows) for rows in x.split(CHUNK)])

    return Call(in_chunks, whole.args) if _is_cut(system, data) else whole


def on_pytensor(system: PyTensor, data: Data) -> Call:
    import pytensor.tensor as pt

    return system.compile(lambda p, x: layers.mlp(p, x, pt.tanh), data, mode="NUMBA")
