"""A loaded graph is the saved one, and a save is all or nothing."""

import cProfile
import os
import pickle
import pstats
import signal
import subprocess
import sys

import numpy as np
import pytest

from graphc import graph, nn, optim
from tests.storage.samples import SAMPLES, document_of, leaves


def assert_same_bits(found, expected):
    for a, b in zip(found, expected, strict=True):
        assert (a is b is None) or (a.dtype, a.shape, a.tobytes()) == (
            b.dtype,
            b.shape,
            b.tobytes(),
        )


@pytest.mark.parametrize("sample", SAMPLES)
def test_a_loaded_graph_gives_the_same_bits(sample, path, backend):
    outputs = sample(*leaves())
    graph.save(path, outputs)
    assert_same_bits(graph.run(graph.load(path).outputs, seed=1), graph.run(outputs, seed=1))


@pytest.mark.parametrize("sample", SAMPLES)
def test_loading_and_saving_again_changes_nothing(sample, path):
    graph.save(path, pickle.loads(pickle.dumps(sample(*leaves()))))
    documents = []
    for _ in range(2):
        graph.save(path, graph.load(path).outputs)
        documents.append(document_of(path))
    assert documents[0] == documents[1]


def test_the_file_holds_the_users_operations(path):
    x = graph.Placeholder((3,), batched=True)
    graph.save(path, graph.BatchMean(graph.Softmax(x @ np.eye(3))))
    words = [node["op"] for node in document_of(path)["nodes"]]
    assert words == ["Placeholder", "Constant", "Matmul", "Softmax", "ReduceMean"]


def test_forms_names_and_leaves_come_back(path):
    odd = 'a "name"\n\\ \u65e5\u672c \ud800'
    x = graph.Placeholder((2,), "edge", "float32", name=odd)
    twins = [graph.Variable(value=np.float16(n), name="w") for n in (1, 2)]
    others = [graph.Variable((0, 2), 0, bool, False, name="w_1"), graph.Variable((3,), name=odd)]
    reserved = graph.Variable(value=5.0, name="__metadata__")
    graph.save(path, {"y": (graph.Exp(x * 2, name="y"), [twins, None]), 7: [*others, reserved]})

    model = graph.load(path)
    y, (twins, nothing) = model.outputs["y"]
    assert (type(model.outputs["y"]), type(twins), nothing) == (tuple, list, None)
    assert repr(y) == "<Exp 'y' (2,) float32 batched='edge'>"
    assert list(model.placeholders) == [odd]
    assert list(model.variables) == ["w", "w_2", "w_1", odd, "__metadata__"]
    assert [model.variables[name].value for name in ("w", "w_2", odd)] == [1, 2, None]
    empty, _, reserved = model.outputs[7]
    assert (empty.trainable, empty.value.shape, empty.dtype) == (False, (0, 2), bool)
    assert reserved.value == 5


def test_gradients_stay_gradients_and_custom_rules_stay(path, backend):
    reversed_slope = graph.custom_gradient(lambda z: (z, lambda grad: -grad))
    x = graph.Placeholder(name="x")
    graph.save(path, [reversed_slope(x * x), graph.Grad(2 * x, x)])
    model = graph.load(path)
    y, slope = model.outputs
    assert isinstance(slope, graph.Grad)
    grads = [graph.Grad(node, model.placeholders["x"]) for node in (y, slope)]
    assert graph.run(grads, {"x": 3}) == [-6, 0]


def test_a_new_random_node_does_not_repeat_a_loaded_one(path, backend):
    graph.seed(0)
    graph.save(path, graph.RandomNormal(()))
    graph.seed(0)
    loaded, new = graph.run([graph.load(path).outputs, graph.RandomNormal(())])
    assert loaded != new


def test_a_very_deep_graph(path):
    y = graph.Placeholder()
    for _ in range(5000):
        y = graph.Sin(y)
    graph.save(path, y)
    node, depth = graph.load(path).outputs, 0
    while node.inputs:
        node, depth = node.inputs[0], depth + 1
    assert depth == 5000


def test_training_resumes_bit_for_bit(path, backend):
    def train(loss, updates):
        return [graph.run(loss, {"x": data}, updates=updates) for _ in range(3)]

    data = np.random.default_rng(0).normal(size=(5, 3, 2))
    x, gru = graph.Placeholder((3, 2), batched=True, name="x"), nn.GRU(2, 2)
    model = nn.Sequential(nn.BatchNorm(2), nn.Dropout(0.2))
    loss = graph.ReduceMean(gru(model(x, training=True))[1] ** 2)
    updates = optim.Adam(0.1).minimize(loss) | model.updates
    train(loss, updates)
    graph.save(path, loss, updates)
    state = graph.random_state()
    expected = train(loss, updates)

    loaded = graph.load(path)
    graph.seed(state)
    assert_same_bits(train(loaded.outputs, loaded.updates), expected)
    assert_same_bits([v.value for v in loaded.updates], [v.value for v in updates])


class Twice(graph.CustomOp):
    def infer(self, x):
        return [(x.shape, x.dtype)]

    def evaluate(self, xp, x):
        return 2 * x


@pytest.mark.parametrize(
    ("arguments", "error", "words"),
    [
        (lambda x: [Twice()(x)], graph.FormatError, "Twice is Python code"),
        (
            lambda x: [graph.Scan(lambda c, _: (Twice()(c), c), x, length=2)],
            graph.FormatError,
            "Twice",
        ),
        (lambda x: [{(1, 2): x}], graph.DTypeError, "strings or ints"),
        (lambda x: [x, {x: x}], graph.DTypeError, "updates must be"),
        (lambda x: [[x, 3]], graph.GraphError, "must be nodes"),
    ],
)
def test_what_cannot_be_saved_writes_nothing(arguments, error, words, path):
    with pytest.raises(error, match=words):
        graph.save(path, *arguments(graph.Placeholder()))
    assert list(path.parent.iterdir()) == []


@pytest.mark.skipif(os.name != "posix", reason="needs a limit on the size of files")
@pytest.mark.parametrize("killed", [False, True])
def test_a_save_that_stops_halfway_leaves_the_old_file(killed, path):
    graph.save(path, graph.Variable(value=7.0))
    script = f"""
import resource, signal, sys
from graphc import graph
signal.signal(signal.SIGXFSZ, signal.{"SIG_DFL" if killed else "SIG_IGN"})
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
graph.save(sys.argv[1], graph.Variable((100_000,), 1.0))
"""
    result = subprocess.run(
        [sys.executable, "-B", "-c", script, path], capture_output=True, text=True
    )
    if killed:
        assert result.returncode == -signal.SIGXFSZ
    else:
        assert f"OSError: Cannot save to '{path}'" in result.stderr
        assert list(path.parent.iterdir()) == [path]
    assert graph.load(path).outputs.value == 7


@pytest.mark.skipif(os.name != "posix", reason="needs links and permissions")
def test_saving_keeps_links_and_permissions(path):
    graph.save(path, graph.Constant(1))
    path.chmod(0o640)
    link = path.with_name("latest")
    link.symlink_to(path)
    graph.save(link, graph.Constant(2))
    assert link.is_symlink()
    assert (graph.load(path).outputs.value, path.stat().st_mode & 0o777) == (2, 0o640)


def test_a_bad_path_is_named(path):
    with pytest.raises(FileNotFoundError, match=r"model\.safetensors"):
        graph.save(path / "inner", graph.Constant(1))
    with pytest.raises(FileNotFoundError, match=r"model\.safetensors"):
        graph.load(path)
    with pytest.raises(OSError, match="not a regular file"):
        graph.save(path.parent, graph.Constant(1))
    with pytest.raises(graph.FormatError, match="not a regular file"):
        graph.load(path.parent)


def test_loops_that_share_a_body_load_in_linear_time(path):
    def calls(count):
        def step(carry, _):
            for _ in range(count):
                carry = carry + 1.0
            return carry, None

        last, _ = graph.Scan(step, graph.Constant(np.float64(0)), length=1)
        (scan,) = last.inputs
        for _ in range(count - 1):
            last = last.op(scan.op(last, *scan.inputs[1:]))
        graph.save(path, last)
        with cProfile.Profile() as profile:
            loaded = graph.load(path).outputs
        if count < 10:
            assert graph.run(loaded, backend="numpy") == count * count
        return pstats.Stats(profile).total_calls

    calls(3)
    assert calls(200) < 4.4 * calls(50)
