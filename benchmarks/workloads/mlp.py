"""An SGD step of a 784-512-512-10 classifier."""

from numpy.random import Generator

from benchmarks.systems import Graphc, Jax, PyTensor, Torch
from benchmarks.workload import Call, Data
from benchmarks.workloads import _layers as layers

SIZE = {"batch": 256, "width": 512}
SWEEP = [
    {"batch": 1, "width": 50},
    {"batch": 1, "width": 300},
    {"batch": 17, "width": 100},
    {"batch": 17, "width": 1000},
    {"batch": 1000, "width": 300},
]
CUDA = {"batch": 8192, "width": 4096}
RATE = 0.01


def make_data(rng: Generator, batch: int, width: int) -> Data:
    return layers.classifier_data(rng, batch, [784, width, width, 10])


def on_graphc(system: Graphc, data: Data) -> Call:
    return system.sgd(layers.graphc_classifier, data, RATE)


def on_jax(system: Jax, data: Data) -> Call:
    return system.sgd(layers.jax_classifier, data, RATE)


def on_torch(system: Torch, data: Data) -> Call:
    return system.sgd(layers.torch_classifier, data, RATE)


def on_pytensor(system: PyTensor, data: Data) -> Call:
    return system.sgd(layers.pytensor_classifier, data, RATE, mode="NUMBA")
