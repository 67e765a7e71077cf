"""Each example's gradient of a 64-128-10 classifier, clipped to norm 1, and their sum.

Every system is given the plain form, with one gradient per example.
"""

from typing import Any

from numpy.random import Generator

from benchmarks.systems import Graphc, Jax, PyTensor, Torch
from benchmarks.workload import Arrays, Call, Data
from benchmarks.workloads import _layers as layers
from graphc import graph

SIZE = {"batch": 256, "width": 128}
SWEEP = [{"batch": 17, "width": 50}, {"batch": 1000, "width": 100}]
CUDA = {"batch": 16_384, "width": 1024}


def make_data(rng: Generator, batch: int, width: int) -> Data:
    return layers.classifier_data(rng, batch, [64, width, 10])


def on_graphc(system: Graphc, data: Data) -> Call:
    def clipped_sum(p: Arrays, x: Any, label: Any) -> Any:
        loss = layers.graphc_cross_entropy(layers.mlp(p, x, graph.ReLU), label)
        grads = graph.Grad(loss, list(p.values()), per_example=True)
        norm = graph.Sqrt(graph.Sum(*[(grad * grad).sum() for grad in grads]))
        scale = 1 / graph.Maximum(norm, 1)
        return [graph.BatchSum(scale * grad) for grad in grads]

    return system.compile(clipped_sum, data)


def on_jax(system: Jax, data: Data) -> Call:
    import jax
    import jax.numpy as jnp

    def clipped_sum(p: Arrays, x: Any, labels: Any) -> Any:
        grads = jax.vmap(jax.grad(layers.jax_classifier), (None, 0, 0))(p, x, labels)
        squares = sum((grad * grad).reshape(len(x), -1).sum(1) for grad in grads.values())
        scale = 1 / jnp.maximum(jnp.sqrt(squares), 1)
        return [jnp.tensordot(scale, grads[name], 1) for name in data.weights]

    return system.compile(clipped_sum, data)


def on_torch(system: Torch, data: Data) -> Call:
    import torch

    def loss(p: Arrays, x: Any, label: Any) -> Any:
        return torch.nn.functional.cross_entropy(layers.mlp(p, x, torch.relu), label)

    def clipped_sum(p: Arrays, x: Any, labels: Any) -> Any:
        grads = torch.func.vmap(torch.func.grad(loss), (None, 0, 0))(p, x, labels).values()
        norms = torch.stack([torch.linalg.vector_norm(grad.flatten(1), dim=1) for grad in grads])
        scale = 1 / torch.linalg.vector_norm(norms, dim=0).clamp(min=1)
        return [torch.tensordot(scale, grad, 1) for grad in grads]

    return system.compile(clipped_sum, data)


def on_pytensor(system: PyTensor, data: Data) -> Call:
    import pytensor.tensor as pt
    from pytensor.graph import vectorize_graph

    def clipped_sum(p: Arrays, x: Any, labels: Any) -> Any:
        row, label = x[0].type(), labels[0].type()
        single = pt.grad(layers.pytensor_classifier(p, row, label), list(p.values()))
        grads = vectorize_graph(single, {row: x, label: labels})
        squares = sum((grad * grad).sum(tuple(range(1, grad.ndim))) for grad in grads)
        scale = 1 / pt.maximum(pt.sqrt(squares), 1)
        return [pt.tensordot(scale, grad, 1) for grad in grads]

    return system.compile(clipped_sum, data, mode="NUMBA")
