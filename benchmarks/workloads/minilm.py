"""Inference of the published all-MiniLM-L6-v2, imported from ONNX, on a padded batch."""

import numpy as np
from numpy.random import Generator

from benchmarks.systems import Graphc, OnnxRuntime
from benchmarks.workload import Call, Data
from graphc import graph

SIZE = {"batch": 16, "length": 64}
SWEEP = [{"batch": 1, "length": 16}, {"batch": 5, "length": 37}, {"batch": 32, "length": 128}]
CUDA = {"batch": 1024, "length": 128}

INPUTS = ("input_ids", "attention_mask", "token_type_ids")
VOCABULARY = 30522


def make_data(rng: Generator, batch: int, length: int) -> Data:
    from huggingface_hub import hf_hub_download

    mask = np.arange(length) < rng.integers(length // 2, length, (batch, 1), endpoint=True)
    ids = rng.integers(VOCABULARY, size=(batch, length)) * mask
    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    return Data((ids, mask.astype(np.int64), np.zeros_like(ids)), options={"path": path})


def on_graphc(system: Graphc, data: Data) -> Call:
    from graphc import onnx

    shapes = dict.fromkeys(INPUTS, data.feeds[0].shape[1:])
    model = onnx.load(data.options["path"], shapes, frozen=True)  # As the peer's weights are.
    inputs = [model.placeholders[name] for name in INPUTS]
    backend = "cupy" if system.device == "cuda" else None
    return Call(graph.compile([*model.outputs.values()], inputs, backend=backend), data.feeds)


def on_onnxruntime(system: OnnxRuntime, data: Data) -> Call:
    return Call(system.session(data.options["path"]).run, (None, dict(zip(INPUTS, data.feeds))))
