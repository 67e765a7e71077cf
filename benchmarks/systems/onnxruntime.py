"""ONNX Runtime, for workloads that run a model file."""

from typing import Any

from benchmarks.process import cores
from benchmarks.systems.base import System


class OnnxRuntime(System):
    """A workload times its session with `Call(session.run, (None, feeds))`."""

    package = "onnxruntime"
    devices = ("cpu",)

    def __init__(self, device: str = "cpu") -> None:
        super().__init__(device)
        import onnxruntime

        self.onnxruntime = onnxruntime

    def session(self, model: str | bytes) -> Any:
        """A fully optimised session, with one thread for each core of this process."""
        options = self.onnxruntime.SessionOptions()
        options.intra_op_num_threads = len(cores())
        return self.onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
