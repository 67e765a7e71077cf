"""The manual's new operation, put in its family's file alone, works throughout the package."""

import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]

SCRIPT = """
import importlib.machinery, importlib.util, sys

load = importlib.machinery.SourceFileLoader.exec_module

def load_with_the_addition(loader, module):
    load(loader, module)
    if module.__name__ == "graphc.ops.activations":
        exec("from __future__ import annotations\\n" + sys.stdin.read(), vars(module))
        module.__all__.append("Swish")

importlib.machinery.SourceFileLoader.exec_module = load_with_the_addition

import numpy as np
import graphc
from graphc import graph
from tests.storage.samples import document_of, rewrite

assert "Swish" in graph.__all__ and graphc.Swish is graph.Swish
x, data, path = graph.Placeholder(2, True, name="x"), np.array([[0.5, -1.0]]), sys.argv[1]
y, s = graph.Swish(x, 2), 1 / (1 + np.exp(-2 * data))
value, jacobian = graph.run((y, graph.Jacobian(y, x)), {x: data})
assert np.allclose(value, data * s)
assert np.allclose(jacobian[0], np.diag((s + 2 * data * s * (1 - s))[0]))

assert "sigmoid" in graph.formula(y) and "sigma" in graph.latex(y) and "Swish" in graph.listing(y)
written = {}
exec(graph.to_python(y, [x]), written)
assert np.allclose(written["f"](data), data * s)

if importlib.util.find_spec("onnx"):
    again = graphc.onnx.load(graphc.onnx.export({"y": y})).outputs["y"]
    assert np.allclose(graph.run(again, {"x": data}, backend="numpy"), data * s)

graph.save(path, y)
assert graph.load(path).outputs.op == y.op
document = document_of(path)
assert document["nodes"][1] == {"op": "Swish", "inputs": [0], "parameters": {"beta": 2.0}}
document["nodes"][1]["parameters"]["beta"] = "nan"
rewrite(path, path, document)
try:
    graph.load(path)
except graph.FormatError as error:
    print(error)
"""


def test_adding_an_operation_touches_one_file(tmp_path):
    manual = (ROOT / "docs" / "architecture.md").read_text(encoding="utf-8")
    addition = manual.partition("## Adding an operation")[2].split("```python")[1].split("```")[0]
    command = [sys.executable, "-c", SCRIPT, tmp_path / "swish.safetensors"]
    output = subprocess.check_output(command, input=addition, text=True, cwd=ROOT)
    assert "expected a finite number" in output
