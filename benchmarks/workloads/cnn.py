"""An SGD step of a classifier with two rounds of convolution, ReLU and pooling."""

from typing import Any

from numpy.random import Generator

from benchmarks.systems import Graphc, Jax, PyTensor, Torch
from benchmarks.workload import Arrays, Call, Data
from benchmarks.workloads import _layers as layers
from graphc import graph

SIZE = {"batch": 64, "side": 28, "channels": 32}
SWEEP = [{"batch": 1}, {"batch": 17, "side": 30, "channels": 25}]
CUDA = {"batch": 2048, "channels": 64}
RATE = 0.001  # more drives the loss of a single example down to rounding noise in one step


def make_data(rng: Generator, batch: int, side: int, channels: int) -> Data:
    weights = {}
    for layer, (n_in, n_out) in enumerate([(1, channels), (channels, 2 * channels)]):
        weights[f"w{layer}"] = layers.normal(rng, 3, 3, n_in, n_out, scale=(9 * n_in) ** -0.5)
        weights[f"b{layer}"] = layers.normal(rng, n_out, scale=0.1)
    weights |= layers.dense_weights(rng, 2, (side // 4) ** 2 * 2 * channels, 10)
    return Data((layers.normal(rng, batch, side, side, 1), rng.integers(10, size=batch)), weights)


def on_graphc(system: Graphc, data: Data) -> Call:
    def loss(p: Arrays, x: Any, label: Any) -> Any:
        for layer in range(2):
            x = graph.Convolution(x, p[f"w{layer}"], padding="SAME") + p[f"b{layer}"]
            x = graph.MaxPooling2d(graph.ReLU(x), 2)
        logits = layers.dense(p, 2, graph.Flatten(x))
        return graph.BatchMean(layers.graphc_cross_entropy(logits, label))

    return system.sgd(loss, data, RATE)


def pool_by_reshaping(x: Any, shape: tuple[int, ...]) -> Any:
    """A 2x2 max pool, which on a CPU JAX differentiates faster than its own `reduce_window`.

    Ties split the gradient, but here only ReLU's zeros tie.
    """
    batch, height, width, channels = shape
    x = x[:, : height // 2 * 2, : width // 2 * 2]
    return x.reshape((batch, height // 2, 2, width // 2, 2, channels)).max((2, 4))


def on_jax(system: Jax, data: Data) -> Call:
    import jax

    def loss(p: Arrays, x: Any, labels: Any) -> Any:
        for layer in range(2):
            x = jax.lax.conv_general_dilated(
                x, p[f"w{layer}"], (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC")
            )
            x = pool_by_reshaping(jax.nn.relu(x + p[f"b{layer}"]), x.shape)
        return layers.jax_cross_entropy(layers.dense(p, 2, x.reshape(len(x), -1)), labels)

    return system.sgd(loss, data, RATE)


def on_torch(system: Torch, data: Data) -> Call:
    import torch
    from torch.nn import functional

    views = {}
    for name in ("w0", "w1"):
        filters = data.weights[name].detach().permute(3, 2, 0, 1)
        filters = filters.clone(memory_format=torch.channels_last)
        views[name] = filters.permute(2, 3, 1, 0)
        data.weights[name] = filters.detach().requires_grad_()

    def loss(p: Arrays, x: Any, labels: Any) -> Any:
        x = x.permute(0, 3, 1, 2)  # a channels_last view
        for layer in range(2):
            x = functional.conv2d(x, p[f"w{layer}"], p[f"b{layer}"], padding=1)
            x = functional.max_pool2d(x.relu_(), 2)
        logits = layers.torch_dense(p, 2, x.permute(0, 2, 3, 1).flatten(1))
        return functional.cross_entropy(logits, labels)

    return system.sgd(loss, data, RATE, views)


def on_pytensor(system: PyTensor, data: Data) -> Call:
    import pytensor.tensor as pt

    # PyTensor has no convolution over channels; one product of stacked windows reaches BLAS.
    def convolve(x: Any, filters: Any) -> Any:
        batch, side, _, n_in = x.type.shape
        padded = pt.zeros((batch, side + 2, side + 2, n_in), x.dtype)[:, 1:-1, 1:-1].set(x)
        windows = [padded[:, i : i + side, j : j + side] for i in range(3) for j in range(3)]
        rows = pt.concatenate(windows, axis=3).reshape((-1, 9 * n_in))
        n_out = filters.type.shape[3]
        return (rows @ filters.reshape((-1, n_out))).reshape((batch, side, side, n_out))

    def loss(p: Arrays, x: Any, labels: Any) -> Any:
        for layer in range(2):
            x = layers.pytensor_relu(convolve(x, p[f"w{layer}"]) + p[f"b{layer}"])
            x = pool_by_reshaping(x, x.type.shape)
        return layers.pytensor_cross_entropy(layers.dense(p, 2, x.flatten(2)), labels)

    return system.sgd(loss, data, RATE)
