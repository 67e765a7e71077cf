"""Value and gradient of the loss of a float64 logistic regression: one pass over much data."""

from typing import Any

import numpy as np
from numpy.random import Generator

from benchmarks.systems import Graphc, Jax, PyTensor, Torch
from benchmarks.workload import Arrays, Call, Data
from graphc import graph

SIZE = {"batch": 200_000, "features": 32}
SWEEP = [
    {"batch": 17, "features": 30_000},
    {"batch": 1000, "features": 50},
    {"batch": 30_011, "features": 300},
]
CUDA = {"batch": 8_000_000}


def make_data(rng: Generator, batch: int, features: int) -> Data:
    feeds = rng.standard_normal((batch, features)), rng.integers(2, size=batch).astype(np.float64)
    return Data(feeds, {"w": rng.standard_normal(features) / np.sqrt(features)})


def on_graphc(system: Graphc, data: Data) -> Call:
    def value_and_grad(p: Arrays, x: Any, y: Any) -> Any:
        z = x @ p["w"]
        loss = graph.BatchMean(graph.Softplus(z) - y * z)
        return loss, graph.Grad(loss, p["w"])

    return system.compile(value_and_grad, data)


def on_jax(system: Jax, data: Data) -> Call:
    import jax

    def loss(w: Any, x: Any, y: Any) -> Any:
        z = x @ w
        return (jax.nn.softplus(z) - y * z).mean()

    return system.compile(lambda p, x, y: jax.value_and_grad(loss)(p["w"], x, y), data)


def on_torch(system: Torch, data: Data) -> Call:
    import torch

    def value_and_grad(p: Arrays, x: Any, y: Any) -> Any:
        loss = torch.nn.functional.binary_cross_entropy_with_logits(x @ p["w"], y)
        return loss, torch.autograd.grad(loss, p["w"])

    return system.differentiate(value_and_grad, data)


def on_pytensor(system: PyTensor, data: Data) -> Call:
    import pytensor.tensor as pt

    def value_and_grad(p: Arrays, x: Any, y: Any) -> Any:
        z = x @ p["w"]
        loss = (pt.softplus(z) - y * z).mean()
        return [loss, pt.grad(loss, p["w"])]

    return system.compile(value_and_grad, data)
