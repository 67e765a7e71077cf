"""An Adam step of a 64-128-10 classifier."""

from numpy.random import Generator

from benchmarks.systems import Graphc, Jax, PyTensor, Torch
from benchmarks.workload import Call, Data
from benchmarks.workloads import _layers as layers

SIZE = {"batch": 32, "width": 128}
SWEEP = [{"batch": 1, "width": 50}, {"batch": 17, "width": 100}, {"batch": 1000, "width": 300}]
CUDA: dict[str, int] = {}  # small on a GPU too, where it measures the cost of launching kernels
RATE = 1e-4


def make_data(rng: Generator, batch: int, width: int) -> Data:
    return layers.classifier_data(rng, batch, [64, width, 10])


def on_graphc(system: Graphc, data: Data) -> Call:
    return system.adam(layers.graphc_classifier, data, RATE)


def on_jax(system: Jax, data: Data) -> Call:
    return system.adam(layers.jax_classifier, data, RATE)


def on_torch(system: Torch, data: Data) -> Call:
    return system.adam(layers.torch_classifier, data, RATE)


def on_pytensor(system: PyTensor, data: Data) -> Call:
    return system.adam(layers.pytensor_classifier, data, RATE, mode="NUMBA")
