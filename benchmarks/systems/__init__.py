"""graphc and its peers, behind one interface."""

from benchmarks.systems.base import System
from benchmarks.systems.graphc import Graphc
from benchmarks.systems.jax import Jax
from benchmarks.systems.onnxruntime import OnnxRuntime
from benchmarks.systems.pytensor import PyTensor
from benchmarks.systems.torch import Torch, TorchCompile

__all__ = ["SYSTEMS", "Graphc", "Jax", "OnnxRuntime", "PyTensor", "System", "Torch"]

SYSTEMS: dict[str, type[System]] = {
    "graphc": Graphc,
    "jax": Jax,
    "torch": Torch,
    "torch.compile": TorchCompile,
    "pytensor": PyTensor,
    "onnxruntime": OnnxRuntime,
}
