"""Checkpoints, our own and other libraries'."""

import json

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from graphc import graph, nn


def write_raw(path, dtype, shape, data):
    header = json.dumps({"w": {"dtype": dtype, "shape": shape, "data_offsets": [0, len(data)]}})
    path.write_bytes(len(header).to_bytes(8, "little") + header.encode() + data)


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint64", "float16", "float32", "float64"])
def test_values_come_back_and_other_libraries_read_them(dtype, path):
    values = {"matrix": np.eye(2, 3).T.astype(dtype), "scalar": np.ones((), dtype)}
    graph.save_values(path, {k: graph.Variable(value=x, dtype=dtype) for k, x in values.items()})
    variables = {name: graph.Variable(x.shape, dtype=dtype) for name, x in values.items()}
    graph.load_values(path, variables)
    for name, value in values.items():
        np.testing.assert_array_equal(variables[name].value, value, strict=True)
        np.testing.assert_array_equal(load_file(path)[name], value, strict=True)


def test_a_graphs_file_is_a_checkpoint_too(path):
    first, second = nn.Dense(2, 3), nn.Dense(2, 3)
    graph.save(path, first(np.ones(2)))
    graph.load_values(path, second.variables)
    assert np.array_equal(first.weight.value, second.weight.value)


@pytest.mark.parametrize(
    ("dtype", "bits"), [("F16", [0x3E00, 0xC000, 0x7C00]), ("BF16", [0x3FC0, 0xC000, 0x7F80])]
)
def test_half_precision_downloads(dtype, bits, path):
    write_raw(path, dtype, [3], np.array(bits, "<u2").tobytes())
    w = graph.Variable((3,), dtype="float32")
    graph.load_values(path, {"w": w})
    assert w.value.tolist() == [1.5, -2, np.inf]


def test_an_unknown_dtype_is_named(path):
    write_raw(path, "F8_E4M3", [1], b"\0")
    with pytest.raises(graph.FormatError, match="'w' is F8_E4M3"):
        graph.load_values(path, {"w": graph.Variable((1,))})


def test_convert_changes_the_layout(path):
    save_file({"w": np.arange(6.0).reshape(2, 3)}, path)
    w = graph.Variable((3, 2))
    graph.load_values(path, {"w": w}, convert=lambda name, array: array.T)
    assert w.value.tolist() == [[0, 3], [1, 4], [2, 5]]


def test_every_problem_is_listed_and_nothing_changes(path):
    arrays = {"good": [1.0], "scalar": 1.0, "huge": [1e9], "module.lost": [1.0]}
    save_file({name: np.array(x) for name, x in arrays.items()}, path)
    names = ("good", "scalar", "huge", "lost", "gone")
    variables = {name: graph.Variable((1,), 0, "float16") for name in names}
    with pytest.raises(graph.FormatError) as caught:
        graph.load_values(path, variables)
    for words in (
        "model.safetensors",
        "'scalar' has the shape (), but needs (1,)",
        "'huge' is float16, which cannot hold",
        "'lost' is missing",
        "'gone' is missing",
        "also has 'module.lost'",
    ):
        assert words in str(caught.value)
    assert not any(variable.value.any() for variable in variables.values())


@pytest.mark.parametrize(
    ("variables", "words"),
    [
        ([graph.Variable(value=1.0)], "needs a dict"),
        ({"w": np.ones(2)}, "needs Variables"),
        ({"__metadata__": graph.Variable(value=1.0)}, "cannot use"),
        ({"w": graph.Variable((2,))}, "has no value"),
    ],
)
def test_what_cannot_be_saved_writes_nothing(variables, words, path):
    with pytest.raises(graph.GraphError, match=words):
        graph.save_values(path, variables)
    assert not path.exists()


def test_a_file_that_is_replaced_while_it_is_read_stays_the_old_one(path):
    header = {name: {"dtype": "BF16", "shape": [1]} for name in "ab"}
    header["a"]["data_offsets"], header["b"]["data_offsets"] = [0, 2], [2, 4]
    text = json.dumps(header).encode()
    path.write_bytes(len(text).to_bytes(8, "little") + text + b"\x80\x3f\x00\x40")
    variables = {name: graph.Variable((1,)) for name in "ab"}

    def replace_the_file(name, array):
        graph.save_values(path, {"other": graph.Variable(value=np.zeros(99))})
        return array

    graph.load_values(path, variables, convert=replace_the_file)
    assert [x.value.item() for x in variables.values()] == [1, 2]
