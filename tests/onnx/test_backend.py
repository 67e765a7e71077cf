"""graphc behind ONNX's own interface for back ends."""

import numpy as np
import pytest
from onnx import helper

from graphc import graph
from graphc.onnx import backend as onnx_backend
from tests.onnx.models import parse


def test_it_compiles_again_only_for_shapes_and_the_values_that_decide_them(backend, monkeypatch):
    compiled, compile_ = [], graph.compile
    monkeypatch.setattr(graph, "compile", lambda *a, **k: compiled.append(a) or compile_(*a, **k))
    model = parse(
        "(float[n] x, int64[2] shape) => (float[] y) { e = Neg(x)  y = Reshape(e, shape) }"
    )
    prepared = onnx_backend.prepare(model)
    for x, shape, programs in [
        (range(6), (2, 3), 1),
        (range(1, 7), (2, 3), 1),
        (range(6), (3, 2), 2),
        (range(3), (3, 1), 3),
    ]:
        outputs = prepared.run({"shape": shape, "x": list(x)})
        np.testing.assert_array_equal(outputs["y"], -np.reshape(x, shape))
        assert len(compiled) == programs


def test_one_node_at_a_chosen_opset(backend):
    node, x = helper.make_node("Softmax", ["x"], ["y"]), np.zeros((1, 2, 2), np.float32)
    assert (onnx_backend.run_node(node, [x])[0] == 0.5).all()
    assert (onnx_backend.run_node(node, [x], opset_version=11)[0] == 0.25).all()


def test_mistakes_are_named():
    model = parse("(float[2] x) => (float[2] y) { y = Neg(x) }")
    with pytest.raises(graph.FeedError, match=r"inputs are \['x'\]"):
        onnx_backend.run_model(model, {"z": [1, 2]})
    with pytest.raises(graph.ShapeError, match=r"\(2,\), which \(3,\) does not fit"):
        onnx_backend.run_model(model, [np.zeros(3)])
    with pytest.raises(graph.BackendError, match="TPU"):
        onnx_backend.prepare(model, "TPU")
    assert onnx_backend.supports_device("CPU")
