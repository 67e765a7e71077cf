"""The dense layers and the classifier's loss that several workloads share."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from benchmarks.workload import Arrays, Data
from graphc import graph


def normal(rng: Generator, *shape: int, scale: float = 1.0) -> NDArray[np.float32]:
    return rng.standard_normal(shape, np.float32) * np.float32(scale)


def dense_weights(rng: Generator, name: object, n_in: int, n_out: int) -> Arrays:
    return {
        f"w{name}": normal(rng, n_in, n_out, scale=n_in**-0.5),
        f"b{name}": normal(rng, n_out, scale=0.1),
    }


def mlp_weights(rng: Generator, widths: Sequence[int]) -> Arrays:
    """w0, b0, w1, b1, ..."""
    weights: Arrays = {}
    for layer, (n_in, n_out) in enumerate(pairwise(widths)):
        weights |= dense_weights(rng, layer, n_in, n_out)
    return weights


def classifier_data(rng: Generator, batch: int, widths: Sequence[int]) -> Data:
    feeds = normal(rng, batch, widths[0]), rng.integers(widths[-1], size=batch)
    return Data(feeds, mlp_weights(rng, widths))


def dense(p: Arrays, name: object, x: Any) -> Any:
    product = x @ p[f"w{name}"]
    return product + p[f"b{name}"] if f"b{name}" in p else product


def torch_dense(p: Arrays, name: object, x: Any) -> Any:
    """`dense` as one call, which adds the bias inside the product."""
    import torch

    return torch.nn.functional.linear(x, p[f"w{name}"].t(), p.get(f"b{name}"))


def mlp(
    p: Arrays, x: Any, activation: Callable[[Any], Any], layer: Callable[..., Any] = dense
) -> Any:
    """Every layer in `p`, with `activation` after all but the last."""
    last = sum(name.startswith("w") for name in p) - 1
    for index in range(last):
        x = activation(layer(p, index, x))
    return layer(p, last, x)


def graphc_cross_entropy(logits: Any, label: Any) -> Any:
    """One loss per example."""
    return -graph.LogSoftmax(logits)[label]


def jax_cross_entropy(logits: Any, labels: Any) -> Any:
    """The mean over any leading axes."""
    import jax

    chosen = jax.numpy.take_along_axis(logits, labels[..., None], axis=-1)[..., 0]
    return (jax.nn.logsumexp(logits, axis=-1) - chosen).mean()


def pytensor_cross_entropy(logits: Any, labels: Any) -> Any:
    """The mean over any leading axes."""
    import pytensor.tensor as pt

    chosen = pt.eq(labels[..., None], np.arange(logits.type.shape[-1]))
    return -pt.where(chosen, pt.special.log_softmax(logits, axis=-1), 0).sum(-1).mean()


def pytensor_relu(x: Any) -> Any:
    import pytensor.tensor as pt

    return pt.where(x > 0, x, 0)


def graphc_classifier(p: Arrays, x: Any, label: Any) -> Any:
    return graph.BatchMean(graphc_cross_entropy(mlp(p, x, graph.ReLU), label))


def jax_classifier(p: Arrays, x: Any, labels: Any) -> Any:
    import jax

    return jax_cross_entropy(mlp(p, x, jax.nn.relu), labels)


def torch_classifier(p: Arrays, x: Any, labels: Any) -> Any:
    import torch

    return torch.nn.functional.cross_entropy(mlp(p, x, torch.relu_, torch_dense), labels)


def pytensor_classifier(p: Arrays, x: Any, labels: Any) -> Any:
    return pytensor_cross_entropy(mlp(p, x, pytensor_relu), labels)
