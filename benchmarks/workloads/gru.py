"""An SGD step of a GRU, in PyTorch's form, whose last state classifies the sequence."""

from typing import Any

import numpy as np
from numpy.random import Generator

from benchmarks.systems import Graphc, Jax, PyTensor, Torch
from benchmarks.workload import Arrays, Call, Data
from benchmarks.workloads import _layers as layers
from graphc import graph

SIZE = {"batch": 32, "steps": 64, "features": 32, "width": 64}
SWEEP = [{"batch": 1, "width": 100}, {"batch": 17, "steps": 51, "width": 50}]
CUDA = {"batch": 2048, "features": 256, "width": 512}
RATE = 0.05


def make_data(rng: Generator, batch: int, steps: int, features: int, width: int) -> Data:
    weights = layers.dense_weights(rng, "_in", features, 3 * width)
    weights |= layers.dense_weights(rng, "_state", width, 3 * width)
    weights |= layers.dense_weights(rng, "_out", width, 10)
    feeds = layers.normal(rng, batch, steps, features), rng.integers(10, size=batch)
    return Data(feeds, weights, {"batch": batch, "width": width})


def cell(p: Arrays, state: Any, projected: Any, width: int, sigmoid: Any, tanh: Any) -> Any:
    """The next state, given the input times its weights."""
    recurrent = layers.dense(p, "_state", state)
    gates = sigmoid(projected[..., : 2 * width] + recurrent[..., : 2 * width])
    reset, keep = gates[..., :width], gates[..., width:]
    candidate = tanh(projected[..., 2 * width :] + reset * recurrent[..., 2 * width :])
    return candidate + keep * (state - candidate)


def on_graphc(system: Graphc, data: Data) -> Call:
    width = data.options["width"]

    def loss(p: Arrays, xs: Any, label: Any) -> Any:
        def step(state: Any, x: Any) -> Any:
            return cell(p, state, layers.dense(p, "_in", x), width, graph.Sigmoid, graph.Tanh), None

        last, _ = graph.Scan(step, np.zeros(width, np.float32), xs)
        return graph.BatchMean(layers.graphc_cross_entropy(layers.dense(p, "_out", last), label))

    return system.sgd(loss, data, RATE)


def on_jax(system: Jax, data: Data) -> Call:
    import jax
    import jax.numpy as jnp

    width = data.options["width"]

    def loss(p: Arrays, xs: Any, labels: Any) -> Any:
        def step(state: Any, projected: Any) -> Any:
            return cell(p, state, projected, width, jax.nn.sigmoid, jnp.tanh), None

        projected = layers.dense(p, "_in", xs.swapaxes(0, 1))  # every step in one product
        last, _ = jax.lax.scan(step, jnp.zeros((len(xs), width)), projected)
        return layers.jax_cross_entropy(layers.dense(p, "_out", last), labels)

    return system.sgd(loss, data, RATE)


def on_torch(system: Torch, data: Data) -> Call:
    import torch

    # torch.compile leaves the built-in layer as it is, and compiles the rest.
    gru = torch.nn.GRU(*data.feeds[0].shape[2:], data.options["width"], batch_first=True)
    gru.to(system.device)
    views = {}
    for name, parameter in zip(["w_in", "w_state", "b_in", "b_state"], gru.parameters()):
        views[name] = parameter.detach().t().copy_(data.weights[name].detach())
        data.weights[name] = parameter

    def loss(p: Arrays, xs: Any, labels: Any) -> Any:
        logits = layers.torch_dense(p, "_out", gru(xs)[1][0])
        return torch.nn.functional.cross_entropy(logits, labels)

    return system.sgd(loss, data, RATE, views)


def on_pytensor(system: PyTensor, data: Data) -> Call:
    import pytensor
    import pytensor.tensor as pt

    batch, width = data.options["batch"], data.options["width"]

    def loss(p: Arrays, xs: Any, labels: Any) -> Any:
        states = pytensor.scan(
            lambda projected, state: cell(p, state, projected, width, pt.sigmoid, pt.tanh),
            sequences=layers.dense(p, "_in", xs.swapaxes(0, 1)),
            outputs_info=pt.zeros((batch, width), xs.dtype),
            return_updates=False,
        )
        return layers.pytensor_cross_entropy(layers.dense(p, "_out", states[-1]), labels)

    return system.sgd(loss, data, RATE, mode="NUMBA")
