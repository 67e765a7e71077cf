"""The benchmark times the right mathematics, and its harness notices a wrong result."""

import heapq
import time
from dataclasses import replace

import numpy as np
import pytest

from benchmarks import harness, report, workload
from benchmarks.compare import CHANGE, difference, dissenters
from benchmarks.harness import Row
from benchmarks.process import ProcessFailed, isolated, stepwise
from benchmarks.systems import Graphc
from benchmarks.timing import Timing
from benchmarks.worker import Measurement, flatten
from benchmarks.workload import Case

# Each workload's mathematics again, in plain NumPy.


def relu(x):
    return np.maximum(x, 0)


def softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


def cross_entropy(logits, labels):
    return -np.log(softmax(logits)[np.arange(len(labels)), labels]).mean()


def network(p, x, activation, depth):
    for layer in range(depth):
        x = (activation(x) if layer else x) @ p[f"w{layer}"] + p.get(f"b{layer}", 0)
    return x


def tiny(p, a, b):
    return np.tanh(a * b + a) * np.exp(-b * b) + a / (1 + b * b)


def rosenbrock(p, x):
    return sum(100 * (x[i + 1] - x[i] ** 2) ** 2 + (1 - x[i]) ** 2 for i in range(len(x) - 1))


def logreg(p, x, y):
    chance = 1 / (1 + np.exp(-x @ p["w"]))
    return -np.log(np.where(y == 1, chance, 1 - chance)).mean()


def elementwise(p, x):
    gelu = x / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)))
    return np.sum(gelu * np.exp(-(x**2)))


def mlp_small(p, x, labels):
    return cross_entropy(network(p, x, relu, 2), labels)


def mlp(p, x, labels):
    return cross_entropy(network(p, x, relu, 3), labels)


def cnn(p, x, labels):
    for layer in range(2):
        padded = np.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)])
        windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (1, 2))
        x = relu(np.einsum("nyxcij,ijco->nyxo", windows, p[f"w{layer}"]) + p[f"b{layer}"])
        x = np.max([x[:, i::2, j::2] for i in range(2) for j in range(2)], axis=0)
    return cross_entropy(x.reshape(len(x), -1) @ p["w2"] + p["b2"], labels)


def pinn(p, x, source):
    # The value with its first and second derivatives along each input, layer by layer.
    value, slope, curvature = x, np.eye(2)[:, None], np.zeros((2, 1, 2))
    for layer in range(3):
        w = p[f"w{layer}"]
        value = np.tanh(value @ w + p[f"b{layer}"])
        curvature = (1 - value**2) * (curvature @ w - 2 * value * (slope @ w) ** 2)
        slope = (1 - value**2) * (slope @ w)
    return np.mean((curvature.sum(0) @ p["w3"][:, 0] - source) ** 2)


def gru(p, xs, labels):
    state = np.zeros((len(xs), len(p["w_state"])))
    for x in xs.swapaxes(0, 1):
        xr, xz, xn = np.split(x @ p["w_in"] + p["b_in"], 3, axis=1)
        hr, hz, hn = np.split(state @ p["w_state"] + p["b_state"], 3, axis=1)
        r, z = 1 / (1 + np.exp(-xr - hr)), 1 / (1 + np.exp(-xz - hz))
        state = (1 - z) * np.tanh(xn + r * hn) + z * state
    return cross_entropy(state @ p["w_out"] + p["b_out"], labels)


def transformer(p, x, target):
    def normalise(x, i):
        scaled = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)
        return scaled * p[f"gain{i}"] + p[f"shift{i}"]

    qkv = np.split(normalise(x, 0) @ p["w_qkv"] + p["b_qkv"], 3, axis=-1)
    heads = [
        softmax(q @ k.swapaxes(1, 2) / np.sqrt(q.shape[-1])) @ v
        for q, k, v in zip(*(np.split(part, 2, axis=-1) for part in qkv))
    ]
    x = x + np.concatenate(heads, axis=-1) @ p["w_mix"] + p["b_mix"]
    x = x + relu(normalise(x, 1) @ p["w_up"] + p["b_up"]) @ p["w_down"] + p["b_down"]
    return np.mean((x - target) ** 2)


def differences(function, arrays, p, feeds):
    """Central differences of `function(p, *feeds)` by each element of `arrays`."""
    grads = [np.zeros_like(array) for array in arrays]
    for array, grad in zip(arrays, grads):
        for index in np.ndindex(array.shape):
            centre, values = array[index], []
            for nudge in (1e-6, -1e-6):
                array[index] = centre + nudge
                values.append(function(p, *feeds))
            array[index] = centre
            grad[index] = (values[0] - values[1]) / 2e-6
    return grads


def prepare(name, **size):
    """graphc's call of a workload, and float64 copies of its weights and feeds."""
    case = Case(name, size)
    data = case.data()
    p = {key: w.astype(np.float64) for key, w in data.weights.items()}
    feeds = [x.astype(np.float64) if x.dtype.kind == "f" else x for x in data.feeds]
    return Graphc().build(case, data), p, feeds


def assert_outputs(call, expected):
    outputs = flatten(call.function(*call.args))
    assert len(outputs) == len(expected)
    for output, value in zip(outputs, expected):
        assert output.dtype == call.args[0].dtype
        np.testing.assert_allclose(output, value, rtol=1e-3, atol=1e-5)


# These run on the default back end alone: they test the workloads, not the operations.


@pytest.mark.parametrize(
    ("function", "size"),
    [
        (tiny, {}),
        (rosenbrock, {"unknowns": 7}),
        (elementwise, {"values": 19}),
        (logreg, {"batch": 9, "features": 3}),
    ],
)
def test_value_and_gradient(function, size):
    call, p, feeds = prepare(function.__name__, **size)
    grads = differences(function, list(p.values()) or feeds, p, feeds)
    assert_outputs(call, [function(p, *feeds), *grads])


@pytest.mark.parametrize(
    ("loss", "size"),
    [
        (mlp_small, {"batch": 3, "width": 5}),
        (mlp, {"batch": 3, "width": 3}),
        (cnn, {"batch": 2, "side": 8, "channels": 2}),
        (gru, {"batch": 2, "steps": 3, "features": 2, "width": 3}),
        (transformer, {"batch": 2, "tokens": 3, "heads": 2, "depth": 2}),
    ],
)
def test_step_returns_the_loss_and_descends_its_gradient(loss, size):
    call, p, feeds = prepare(loss.__name__, **size)
    assert_outputs(call, [loss(p, *feeds)])
    rate = Case(loss.__name__).module.RATE
    for name, grad in zip(p, differences(loss, list(p.values()), p, feeds)):
        # Adam's first step has the same length for every weight.
        direction = grad / (np.abs(grad) + 1e-8) if loss is mlp_small else grad
        change = call.state()[name] - p[name]
        np.testing.assert_allclose(change, -rate * direction, rtol=1e-2, atol=2e-7, err_msg=name)


def test_per_example_gradients_are_clipped_then_summed():
    call, p, (x, labels) = prepare("per_example", batch=3, width=5)
    totals = [0] * len(p)
    for i in range(len(x)):
        grads = differences(mlp_small, list(p.values()), p, (x[i : i + 1], labels[i : i + 1]))
        norm = np.sqrt(sum(np.sum(grad**2) for grad in grads))
        totals = [total + grad / max(norm, 1) for total, grad in zip(totals, grads)]
    assert_outputs(call, totals)


def test_pinn_gradient():
    call, p, feeds = prepare("pinn", batch=5, width=3)
    assert_outputs(call, differences(pinn, list(p.values()), p, feeds))


def test_batch_eval_rows():
    call, p, (x,) = prepare("batch_eval", batch=7, width=5)
    assert_outputs(call, [network(p, x, np.tanh, 3)])


@pytest.mark.parametrize("name", workload.SUITE)
def test_other_sizes_change_only_what_the_workload_has(name):
    for case in workload.cases(name, sweep=True) + workload.cases(name, device="cuda"):
        assert set(case.changes) <= set(Case(name).size)


RIGHT = {"output 0": np.float32([3, 4]), CHANGE + "w": np.float32([1e-6, 0])}


def test_rounding_is_no_difference():
    assert difference({name: x * np.float32(1 + 1e-5) for name, x in RIGHT.items()}, RIGHT) is None


@pytest.mark.parametrize(
    ("changed", "message"),
    [
        ({"output 0": np.float32([3, 4.05])}, "relative error"),
        ({"output 0": np.float32([3, np.nan])}, "not finite"),
        ({"output 0": np.float32([3, np.inf])}, "not finite"),
        ({"output 0": np.float32([[3, 4]])}, "float32[1, 2]"),
        ({"output 0": np.float64([3, 4])}, "float64"),
        ({"output 1": np.float32(0)}, "output 1"),
        ({CHANGE + "w": np.float32([0, 0])}, "change of w"),
    ],
)
def test_differences_are_found(changed, message):
    assert message in difference(RIGHT | changed, RIGHT)


def test_float64_is_held_to_its_own_precision():
    assert difference({"y": np.float64(1 + 1e-7)}, {"y": np.float64(1)})


def test_the_minority_dissents_and_a_tie_has_no_winner():
    wrong = RIGHT | {"output 0": np.float32([4, 3])}
    assert dissenters({"a": RIGHT}) == {}
    assert set(dissenters({"a": wrong, "b": RIGHT, "c": RIGHT})) == {"a"}
    assert set(dissenters({"a": wrong, "b": RIGHT})) == {"a", "b"}


def test_ratios_use_the_fastest_peer_that_was_right():
    def took(seconds):
        return Measurement(call=Timing(seconds, seconds, 0))

    wrong = replace(took(0.1), status="disagrees")
    rows = [
        Row(Case("mlp"), {"graphc": took(1), "jax": took(9), "torch": took(8), "pytensor": wrong}),
        Row(Case("cnn"), {"graphc": took(2), "jax": took(1), "torch": Measurement("timed out")}),
        Row(Case("gru"), {"graphc": wrong, "jax": took(1)}),
    ]
    assert report.summary(rows) == {
        "Fastest peer / graphc, geometric mean of 2 of 3": pytest.approx(2),
        "Fastest peer / graphc, worst (cnn)": 0.5,
    }


def test_a_process_that_overruns_is_stopped():
    with pytest.raises(ProcessFailed) as caught:
        isolated(time.sleep, 60, threads=1, timeout=0.1)
    assert caught.value.timed_out


def test_a_process_gives_its_steps_until_it_fails():
    steps = stepwise(heapq.merge, [1, 2, "three"], [5], threads=1, timeout=60)
    assert [next(steps), next(steps)] == [1, 2]
    with pytest.raises(ProcessFailed, match="TypeError"):
        next(steps)


def test_a_case_that_fails_leaves_the_next_one_its_turns():
    cases = [Case("rosenbrock", {"unknowns": n}) for n in (3, -1, 5)]
    rows = harness.run([cases], ["graphc"], harness.Settings(threads=1, window=0.001))
    first, failed, last = (row.systems["graphc"] for row in rows)
    assert [first.status, failed.status, last.status] == ["ok", "failed", "ok"]
    assert "negative dimensions" in failed.detail
    assert None not in (first.call, first.first_call, first.cached_first_call, last.call)
    assert last.first_call is None
