"""What the harness needs from each system."""

from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from benchmarks.workload import Call, Case, Data


class System:
    """Making one imports its package, which is therefore never part of a first call."""

    package: ClassVar[str]  # a workload takes part by defining on_<package>
    devices: ClassVar[tuple[str, ...]] = ("cpu", "cuda")

    def __init__(self, device: str = "cpu") -> None:
        self.device = device

    @staticmethod
    def environment(cache: str) -> dict[str, str]:
        """The variables of its process. They make it keep compiled code in the folder `cache`."""
        return {}

    def place(self, data: Data) -> Data:
        """The inputs in the system's own array type, on its device."""
        return replace(data, feeds=tuple(self.array(feed) for feed in data.feeds))

    def build(self, case: Case, data: Data) -> Call:
        call: Call = getattr(case.module, f"on_{self.package}")(self, data)
        return call

    def array(self, value: NDArray[Any]) -> Any:
        return value

    def to_numpy(self, value: Any) -> NDArray[Any]:
        return np.asarray(value)

    def wait(self, result: Any) -> None:
        """Returns once the call that gave `result` has finished."""

    def peak_device_bytes(self) -> int:
        raise NotImplementedError(f"{self.package} is not measured on a GPU")
