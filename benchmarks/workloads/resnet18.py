"""ResNet-18's logits for a batch of photographs, with random weights. Outside the twelve."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.random import Generator

from benchmarks.systems import Graphc, Jax, Torch
from benchmarks.workload import Arrays, Call, Data
from benchmarks.workloads import _layers as layers
from graphc import graph

SIZE = {"batch": 8, "side": 224, "width": 64}
SWEEP = [{"batch": 1}, {"batch": 32}]
CUDA = {"batch": 256}
EPS = 1e-5


def blocks() -> Iterator[tuple[str, int, int]]:
    """Each residual block's name, its channels in units of the width, and its step."""
    for stage in range(4):
        yield f"{stage}a", 2**stage, 2 if stage else 1
        yield f"{stage}b", 2**stage, 1


def make_data(rng: Generator, batch: int, side: int, width: int) -> Data:
    def unit(name: str, window: int, n_in: int, n_out: int) -> Arrays:
        scale = (window * window * n_in) ** -0.5
        return {
            f"filters{name}": layers.normal(rng, window, window, n_in, n_out, scale=scale),
            f"mean{name}": layers.normal(rng, n_out, scale=0.1),
            f"variance{name}": rng.uniform(0.5, 1.5, n_out).astype(np.float32),
            f"gain{name}": 1 + layers.normal(rng, n_out, scale=0.1),
            f"shift{name}": layers.normal(rng, n_out, scale=0.1),
        }

    weights = unit("stem", 7, 3, width) | layers.dense_weights(rng, "out", 8 * width, 1000)
    for name, multiple, step in blocks():
        n_in, n_out = multiple * width // step, multiple * width
        weights |= unit(f"{name}1", 3, n_in, n_out) | unit(f"{name}2", 3, n_out, n_out)
        if step > 1:
            weights |= unit(f"{name}skip", 1, n_in, n_out)
    return Data((layers.normal(rng, batch, side, side, 3),), weights)


def features(
    p: Arrays,
    x: Any,
    unit: Callable[[Arrays, str, Any, int], Any],
    relu: Callable[[Any], Any],
    pool: Callable[[Any], Any],
) -> Any:
    """The last feature map. A `unit` is a convolution and its batch normalisation."""
    x = pool(relu(unit(p, "stem", x, 2)))
    for name, _, step in blocks():
        y = unit(p, f"{name}2", relu(unit(p, f"{name}1", x, step)), 1)
        y += unit(p, f"{name}skip", x, step) if step > 1 else x
        x = relu(y)
    return x


def normalised(p: Arrays, name: str, x: Any, sqrt: Callable[[Any], Any]) -> Any:
    scale = p[f"gain{name}"] / sqrt(p[f"variance{name}"] + EPS)
    return (x - p[f"mean{name}"]) * scale + p[f"shift{name}"]


def on_graphc(system: Graphc, data: Data) -> Call:
    def unit(p: Arrays, name: str, x: Any, step: int) -> Any:
        filters = p[f"filters{name}"]
        x = graph.Convolution(x, filters, step, padding=filters.shape[0] // 2)
        return normalised(p, name, x, graph.Sqrt)

    def logits(p: Arrays, x: Any) -> Any:
        x = features(p, x, unit, graph.ReLU, lambda x: graph.MaxPooling2d(x, 3, 2, padding=1))
        return layers.dense(p, "out", x.mean((0, 1)))

    return system.compile(logits, data)


def on_jax(system: Jax, data: Data) -> Call:
    import jax

    def unit(p: Arrays, name: str, x: Any, step: int) -> Any:
        filters = p[f"filters{name}"]
        padding = [(filters.shape[0] // 2,) * 2] * 2
        x = jax.lax.conv_general_dilated(
            x, filters, (step, step), padding, dimension_numbers=("NHWC", "HWIO", "NHWC")
        )
        return normalised(p, name, x, jax.numpy.sqrt)

    def pool(x: Any) -> Any:
        padding = [(0, 0), (1, 1), (1, 1), (0, 0)]
        return jax.lax.reduce_window(x, -np.inf, jax.lax.max, (1, 3, 3, 1), (1, 2, 2, 1), padding)

    def logits(p: Arrays, x: Any) -> Any:
        return layers.dense(p, "out", features(p, x, unit, jax.nn.relu, pool).mean((1, 2)))

    return system.compile(logits, data)


def on_torch(system: Torch, data: Data) -> Call:
    import torch
    from torch.nn import functional

    for name, weight in data.weights.items():
        if name.startswith("filters"):
            filters = weight.detach().permute(3, 2, 0, 1)
            data.weights[name] = filters.clone(memory_format=torch.channels_last)

    def unit(p: Arrays, name: str, x: Any, step: int) -> Any:
        filters = p[f"filters{name}"]
        x = functional.conv2d(x, filters, stride=step, padding=filters.shape[-1] // 2)
        statistics = (p[f"{role}{name}"] for role in ("mean", "variance", "gain", "shift"))
        return functional.batch_norm(x, *statistics, eps=EPS)

    def logits(p: Arrays, x: Any) -> Any:
        x = x.permute(0, 3, 1, 2)  # a channels_last view
        x = features(p, x, unit, torch.relu_, lambda x: functional.max_pool2d(x, 3, 2, 1))
        return layers.torch_dense(p, "out", x.mean((2, 3)))

    return system.compile(logits, data)
