"""An SGD step of one pre-norm transformer block, with a ReLU layer four times as wide.

The loss is the mean squared error of its output.
"""

from typing import Any

from numpy.random import Generator

from benchmarks.systems import Graphc, Jax, PyTensor, Torch
from benchmarks.workload import Arrays, Call, Data
from benchmarks.workloads import _layers as layers
from graphc import graph

SIZE = {"batch": 16, "tokens": 64, "heads": 4, "depth": 32}
SWEEP = [
    {"batch": 1, "tokens": 100, "heads": 6, "depth": 50},
    {"batch": 17, "tokens": 50, "depth": 25},
]
CUDA = {"batch": 64, "tokens": 512, "heads": 12, "depth": 64}
RATE = 0.05
EPSILON = 1e-5


def make_data(rng: Generator, batch: int, tokens: int, heads: int, depth: int) -> Data:
    width = heads * depth
    weights = layers.dense_weights(rng, "_qkv", width, 3 * width)
    weights |= layers.dense_weights(rng, "_mix", width, width)
    weights |= layers.dense_weights(rng, "_up", width, 4 * width)
    weights |= layers.dense_weights(rng, "_down", 4 * width, width)
    for norm in range(2):
        weights[f"gain{norm}"] = 1 + layers.normal(rng, width, scale=0.1)
        weights[f"shift{norm}"] = layers.normal(rng, width, scale=0.1)
    feeds = tuple(layers.normal(rng, batch, tokens, width) for _ in range(2))
    return Data(feeds, weights, {"split": (tokens, 3, heads, depth)})


def block(p: Arrays, x: Any, normalise: Any, attend: Any, relu: Any, dense: Any) -> Any:
    qkv = dense(p, "_qkv", normalise(x, p["gain0"], p["shift0"]))
    x = x + dense(p, "_mix", attend(qkv))
    return x + dense(p, "_down", relu(dense(p, "_up", normalise(x, p["gain1"], p["shift1"]))))


def on_graphc(system: Graphc, data: Data) -> Call:
    tokens, _, _, depth = split = data.options["split"]

    def normalise(x: Any, gain: Any, shift: Any) -> Any:
        centred = x - graph.ReduceMean(x, -1, keepdims=True)
        variance = graph.ReduceMean(centred * centred, -1, keepdims=True)
        return centred / graph.Sqrt(variance + EPSILON) * gain + shift

    def attend(qkv: Any) -> Any:
        parts = graph.Transpose(graph.Reshape(qkv, split), (1, 2, 0, 3))
        query, key, value = parts[0], parts[1], parts[2]
        mixed = graph.Softmax(query @ graph.SwapAxes(key, 1, 2) * depth**-0.5) @ value
        return graph.Reshape(graph.SwapAxes(mixed, 0, 1), (tokens, -1))

    def loss(p: Arrays, x: Any, target: Any) -> Any:
        y = block(p, x, normalise, attend, graph.ReLU, layers.dense)
        return graph.ReduceMean((y - target) ** 2)

    return system.sgd(loss, data, RATE)


def attend_by_products(qkv: Any, split: tuple[int, ...], softmax: Any) -> Any:
    """Attention over a batch, in the array methods that JAX and PyTensor share."""
    heads, depth = split[2:]
    parts = qkv.reshape((-1, *split)).transpose(2, 0, 3, 1, 4)
    mixed = softmax(parts[0] @ parts[1].swapaxes(2, 3) * depth**-0.5, axis=-1) @ parts[2]
    return mixed.swapaxes(1, 2).reshape((-1, heads * depth))


def loss_over_rows(data: Data, softmax: Any, sqrt: Any, relu: Any) -> Any:
    """The loss with every token as a row of one matrix, so each layer is a single product."""
    width = data.feeds[0].shape[-1]

    def normalise(x: Any, gain: Any, shift: Any) -> Any:
        centred = x - x.mean(-1, keepdims=True)
        variance = (centred * centred).mean(-1, keepdims=True)
        return centred * (1 / sqrt(variance + EPSILON)) * gain + shift

    def attend(qkv: Any) -> Any:
        return attend_by_products(qkv, data.options["split"], softmax)

    def loss(p: Arrays, x: Any, target: Any) -> Any:
        y = block(p, x.reshape((-1, width)), normalise, attend, relu, layers.dense)
        return ((y - target.reshape((-1, width))) ** 2).mean()

    return loss


def on_jax(system: Jax, data: Data) -> Call:
    import jax

    # In float32, jax.nn.dot_product_attention is these same products on every device.
    return system.sgd(loss_over_rows(data, jax.nn.softmax, jax.numpy.sqrt, jax.nn.relu), data, RATE)


def on_torch(system: Torch, data: Data) -> Call:
    import torch
    from torch.nn import functional

    def normalise(x: Any, gain: Any, shift: Any) -> Any:
        return functional.layer_norm(x, gain.shape, gain, shift, EPSILON)

    def attend(qkv: Any) -> Any:
        parts = [part.transpose(1, 2) for part in qkv.view(-1, *data.options["split"]).unbind(2)]
        mixed = functional.scaled_dot_product_attention(*parts)
        return mixed.transpose(1, 2).reshape(len(qkv), -1)

    def loss(p: Arrays, x: Any, target: Any) -> Any:
        y = block(p, x.flatten(0, 1), normalise, attend, torch.relu_, layers.torch_dense)
        return functional.mse_loss(y, target.flatten(0, 1))

    return system.sgd(loss, data, RATE)


def on_pytensor(system: PyTensor, data: Data) -> Call:
    import pytensor.tensor as pt

    loss = loss_over_rows(data, pt.special.softmax, pt.sqrt, layers.pytensor_relu)
    return system.sgd(loss, data, RATE)
