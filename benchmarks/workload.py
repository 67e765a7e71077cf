"""What a workload is, and how to find one.

A workload is one module in `benchmarks/workloads/`, found by its file name. It defines:

- `SIZE`, a dict of numbers, and optionally `SWEEP` (a list of changes to it) and `CUDA` (the
  change that fills a large GPU);
- `make_data(rng, **size)`, which returns `Data`;
- `on_graphc(system, data)`, and the same for each peer that takes part (`on_jax`, `on_torch`,
  `on_pytensor`, `on_onnxruntime`). Each returns a `Call`, usually through a method of `system`.

Only the twelve in `SUITE` run by default; any other runs when it is named.
"""

import importlib
import pkgutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any

import numpy as np

from benchmarks import workloads

SUITE = (
    "tiny",
    "rosenbrock",
    "logreg",
    "elementwise",
    "mlp_small",
    "mlp",
    "cnn",
    "per_example",
    "pinn",
    "gru",
    "transformer",
    "batch_eval",
)

Arrays = dict[str, Any]


@dataclass(frozen=True)
class Data:
    """A workload's inputs: the arguments of each call, the model's weights, and all else."""

    feeds: tuple[Any, ...]
    weights: Arrays = field(default_factory=dict)
    options: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Call:
    """`function(*args)` is what is timed. It returns an array, or nested sequences of them.

    For graphc, `function` is the Program itself. `state` reads the weights that a step changes.
    """

    function: Callable[..., Any]
    args: Sequence[Any]
    state: Callable[[], Mapping[str, Any]] = dict


@dataclass(frozen=True)
class Case:
    """A workload at one size: its own, but for `changes`."""

    workload: str
    changes: dict[str, int] = field(default_factory=dict)

    @property
    def module(self) -> ModuleType:
        return importlib.import_module(f"{workloads.__name__}.{self.workload}")

    @property
    def size(self) -> dict[str, int]:
        return {**self.module.SIZE, **self.changes}

    @property
    def label(self) -> str:
        return " ".join([self.workload, *(f"{key}={n}" for key, n in self.changes.items())])

    def data(self) -> Data:
        """The same inputs in every process."""
        data: Data = self.module.make_data(np.random.default_rng(0), **self.size)
        return data


def names() -> list[str]:
    """The suite, then every other workload."""
    found = (module.name for module in pkgutil.iter_modules(workloads.__path__))
    return [*SUITE, *(name for name in found if name not in SUITE and not name.startswith("_"))]


def cases(workload: str, sweep: bool = False, device: str = "cpu") -> list[Case]:
    """The workload at its usual size on `device`, or at each of its other sizes."""
    module = Case(workload).module
    usual = getattr(module, "CUDA", {}) if device == "cuda" else {}
    variants = getattr(module, "SWEEP", []) if sweep else [{}]
    return [Case(workload, usual | changes) for changes in variants]
