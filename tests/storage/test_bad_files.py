"""Whatever a file holds, loading it gives a sound graph or a FormatError."""

import contextlib
import copy
import io
import json
import pickle
import random

import numpy as np
import pytest

from graphc import graph
from graphc.storage.vocabulary import WORDS
from tests.caps import capped, is_small
from tests.storage.samples import SAMPLES, document_of, indexing, leaves, rewrite


def assert_refused(path, words=""):
    with pytest.raises(graph.FormatError, match=rf"(?s)model\.safetensors.*{words}"):
        graph.load(path)


def saved_by(save):
    file = io.BytesIO()
    save(file, np.ones(3))
    return file.getvalue()


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "cut short"),
        (b"\xff" * 64, "not a safetensors file"),
        (pickle.dumps([1, 2, 3]), "a pickle"),
        (saved_by(np.save), r"\.npy"),
        (saved_by(np.savez), "zip archive"),
        (b"version https://git-lfs.example/spec/v1\n", "Git LFS pointer"),
    ],
    ids=range(6),
)
def test_foreign_files(content, words, path):
    path.write_bytes(content)
    assert_refused(path, words)


def test_a_checkpoint_is_not_a_graph(path):
    graph.save_values(path, {"w": graph.Variable(value=1.0)})
    assert_refused(path, "use load_values")


def test_newer_files(path):
    graph.save(path, graph.Exp(graph.Placeholder()))
    document = document_of(path)
    document["nodes"][1]["op"] = "os.system"
    rewrite(path, path, document)
    assert_refused(path, "no operation 'os.system'.*upgrade")
    rewrite(path, path, version="2")
    assert_refused(path, "version '2'.*upgrade")


def test_every_cut_and_every_flipped_bit_is_noticed(path, effort):
    graph.save(path, graph.Variable(value=[1.0, 2.0], name="w") * np.float32([3, 4]))
    whole, rng = path.read_bytes(), random.Random(effort)
    for position in range(len(whole)):
        flipped = bytearray(whole)
        flipped[position] ^= 1 << rng.randrange(8)
        for content in (whole[:position], flipped):
            path.write_bytes(content)
            assert_refused(path)


@pytest.mark.parametrize("text", ["{", "[" * 100_000, "[]", "1" * 5000], ids=range(4))
def test_text_that_is_no_graph(text, path):
    graph.save(path, graph.Constant(1))
    rewrite(path, path, text)
    assert_refused(path)


def test_a_small_file_cannot_ask_for_much_memory(path):
    graph.save(path, [graph.Variable(value=1.0, name="w")])
    vast, repeated = document_of(path), document_of(path)
    vast["nodes"][0]["parameters"]["shape"] = [2**40]
    repeated["nodes"] *= 2
    for document, words in (vast, "the shape"), (repeated, "array of its own"):
        rewrite(path, path, document)
        assert_refused(path, words)


def test_a_file_cannot_drop_the_check_of_an_index(path, backend):
    graph.save(path, indexing(*leaves())[-1])
    document = document_of(path)
    for node in document["nodes"]:
        if node["op"] == "CheckIndex":
            node["parameters"]["size"] = 10**9
    rewrite(path, path, document)
    with pytest.raises(graph.BoundsError):
        graph.run(graph.load(path).outputs, {"k": [0, 10**8]})


@pytest.mark.parametrize(
    "record",
    [
        {"op": "Polygamma", "inputs": [], "parameters": {"order": 2}},
        {"op": "LogSumExp", "parameters": {"axes": [], "over_batch": True, "keepdims": False}},
    ],
)
def test_nodes_that_no_constructor_builds(record, path):
    graph.save(path, graph.Exp(graph.Placeholder(batched=True)))
    document = document_of(path)
    document["nodes"][1] |= record
    rewrite(path, path, document)
    assert_refused(path, "node 1")


def places(value):
    """Every list or dict within `value`, with each of its keys."""
    keys = value if isinstance(value, dict) else range(len(value))
    for key in keys:
        yield value, key
        if isinstance(value[key], list | dict):
            yield from places(value[key])


def mutate(document, rng):
    nodes = document["nodes"] if isinstance(document["nodes"], list) else []
    records = [node for node in nodes if isinstance(node, dict) and node]
    part = rng.choice(records) if records and rng.random() < 0.95 else document
    mutate_within(part, rng, ["bool", "uint8", "float16", "other"])


def mutate_within(part, rng, texts):
    """Changes one value, most often to one that is nearly right."""
    container, key = rng.choice(list(places(part)))
    old = container[key]
    choices = [None, True, 0.5, "", "nan", [], [[0]], {}, {"list": [0]}, -1, 2**31, 2**62, 2**70]
    if rng.random() < 0.8:
        if isinstance(old, bool):
            choices = [not old]
        elif isinstance(old, int):
            choices = [old - 1, old + 1, old + 2, 0, -old, rng.randrange(abs(old) + 1), 10**9]
        elif isinstance(old, list) and old:
            choices = [old[1:], old[:-1], old + old[-1:], old[::-1]]
        elif isinstance(old, str):
            choices = list(WORDS) if key == "op" else texts
    container[key] = copy.deepcopy(rng.choice(choices))


def run_if_small(model):
    """Results must have the shapes and types that their nodes promise."""
    outputs = model.outputs if isinstance(model.outputs, list) else []
    with contextlib.suppress(graph.GraphError):
        if is_small([x for x in outputs if isinstance(x, graph.Node)]):
            for node, result in zip(outputs, graph.run(outputs, backend="numpy")):
                if isinstance(node, graph.Node) and result is not None:
                    assert (result.shape[node.batched :], result.dtype) == (node.shape, node.dtype)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("sample", SAMPLES)
def test_mutated_graphs_are_refused_or_sound(sample, path, effort):
    original = path.with_name("original")
    graph.save(original, sample(*leaves()))
    refusals = 0
    for seed in range(60 * effort):
        document, rng = document_of(original), random.Random(seed)
        for _ in range(rng.choice([1, 1, 2])):
            mutate(document, rng)
        rewrite(original, path, document)
        with capped(f"seed {seed}"):
            try:
                run_if_small(graph.load(path))
            except graph.FormatError:
                refusals += 1
    assert 0 < refusals < 60 * effort


def test_mutated_headers_are_refused_or_fill_every_variable(path, effort):
    entries = {
        "a": ("BF16", [2, 2], [0, 8]),
        "b": ("BOOL", [8], [8, 16]),
        "c": ("I32", [], [16, 20]),
    }
    refusals = 0
    for seed in range(100 * effort):
        header = {
            name: {"dtype": dtype, "shape": list(shape), "data_offsets": list(offsets)}
            for name, (dtype, shape, offsets) in entries.items()
        }
        rng = random.Random(seed)
        mutate_within(header, rng, ["F16", "BF16", "U8", "F32", "F8_E4M3", "C64", "F4"])
        text = json.dumps(header).encode()
        path.write_bytes(len(text).to_bytes(8, "little") + text + bytes(range(20)))
        variables = {name: graph.Variable(shape) for name, (_, shape, _) in entries.items()}
        with capped(f"seed {seed}"), contextlib.suppress(graph.FormatError):
            graph.load_values(path, variables)
        (is_refused,) = {variable.value is None for variable in variables.values()}
        refusals += is_refused
    assert 0 < refusals < 100 * effort
