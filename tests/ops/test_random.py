"""What random nodes draw, and what a draw depends on."""

import json
import pickle
import subprocess
import sys

import numpy as np
import pytest
from scipy import special, stats

from graphc import graph
from graphc.gradcheck import check_grad

UNLIKELY = 1e-4


@pytest.fixture(autouse=True)
def repeatable():
    graph.seed(0)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_distributions(backend, dtype):
    nodes = [draw((100,), True, dtype) for draw in (graph.RandomUniform, graph.RandomNormal)]
    uniform, normal = (x.ravel() for x in graph.run(nodes, n=2000))
    assert uniform.dtype == normal.dtype == dtype
    assert stats.kstest(uniform, "uniform").pvalue > UNLIKELY
    assert stats.kstest(normal, "norm").pvalue > UNLIKELY
    tail = stats.binomtest(np.sum(abs(normal) > 3.5), normal.size, 2 * stats.norm.sf(3.5))
    assert tail.pvalue > UNLIKELY


def test_a_narrow_uniform_reaches_0_but_never_1(backend):
    draws = graph.run(graph.RandomUniform(50_000, dtype="float16"))
    assert (draws.min(), draws.max()) == (0, 1 - 2.0**-11)


def test_neighbouring_elements_examples_steps_nodes_and_seeds_are_independent(backend):
    def step(carry, _):
        return carry, graph.Stack([graph.RandomUniform(16, True) for _ in range(2)])

    _, ys = graph.Scan(step, 0.0, length=16)
    draws = np.stack([graph.run(ys, n=16, seed=seed) for seed in range(16)])
    assert len(np.unique(draws)) == draws.size
    for axis in range(draws.ndim):
        cells = np.moveaxis((8 * draws).astype(int), axis, 0)
        counts = np.bincount((8 * cells[0::2] + cells[1::2]).ravel())
        assert stats.chisquare(counts).pvalue > UNLIKELY, axis


def test_categorical_follows_the_softmax_and_never_draws_a_masked_class(backend):
    logits = np.array([[0, 1, -np.inf, 2], [1000, -np.inf, 1001, 1000]])
    node = graph.Placeholder(logits.shape)
    within, across = graph.run(
        (graph.RandomCategorical(node, 20_000), graph.RandomCategorical(node, batched=True)),
        {node: logits},
        n=20_000,
    )
    for draws in (within, across):
        for column, odds in zip(draws.T, special.softmax(logits, 1)):
            counts = np.bincount(column, minlength=4)
            assert not counts[odds == 0].any()
            assert stats.chisquare(counts[odds > 0], 20_000 * odds[odds > 0]).pvalue > UNLIKELY


def test_each_run_and_node_draws_anew_but_each_use_does_not(backend):
    a, b = graph.RandomNormal(()), graph.RandomNormal(())
    first, second = (graph.run((a, b, a - a)) for _ in range(2))
    assert len({first[0], first[1], second[0], second[1]}) == 4
    assert first[2] == 0


def test_a_draw_does_not_depend_on_the_back_end_chunks_n_or_other_fetches(backend):
    u = graph.RandomUniform(3, batched=True)
    expected = graph.run(u, n=100, seed=5, backend="numpy")
    _, beside = graph.run((graph.RandomUniform(3), u), n=100, seed=5)
    np.testing.assert_array_equal(beside, expected)
    np.testing.assert_array_equal(graph.run(u, n=100, seed=5, batch_size=7), expected)
    np.testing.assert_array_equal(graph.run(u, n=9, seed=5), expected[:9])


def test_in_a_loop_only_a_node_built_inside_differs_by_step(backend):
    outside = graph.RandomUniform()

    def inner(carry, _):
        return carry, graph.Stack([graph.RandomUniform(), outside])

    _, ys = graph.Scan(lambda carry, _: graph.Scan(inner, carry, length=3), 0.0, length=4)
    draws, once = graph.run((ys, outside))
    assert len(np.unique(draws[..., 0])) == 12
    assert (draws[..., 1] == once).all()


def test_dropout_scales_survivors_and_its_derivatives_see_the_same_mask(backend):
    x, rate = graph.Placeholder(50, True, "float32"), graph.Placeholder()
    y = graph.Dropout(x, rate)
    fetches = (y, graph.Grad(y, x), graph.Jacobian(y, x))
    ones = np.ones((200, 50))
    value, slope, jacobian = graph.run(fetches, {x: ones, rate: 0.75})
    assert value.dtype == np.float32 and set(value.flat) == {0, 4}
    assert stats.binomtest(np.sum(value == 0), value.size, 0.75).pvalue > UNLIKELY
    assert len(np.unique(value, axis=0)) == len(value)
    np.testing.assert_array_equal(slope, value)
    np.testing.assert_array_equal(jacobian, value[..., None] * np.eye(50))
    for fed, expected in [(0, 1), (1, 0), (1.5, np.nan), (-1, np.nan)]:
        for result in graph.run(fetches, {x: ones, rate: fed})[:2]:
            np.testing.assert_array_equal(result, expected * ones)


def test_dropout_of_a_carry_that_turns_out_batched_differs_by_example(backend):
    xs = graph.Placeholder((2, 40), True)
    last, _ = graph.Scan(lambda h, x: (graph.Dropout(h, 0.5) + x, None), np.ones(40), xs)
    assert len(np.unique(graph.run(last, {xs: np.zeros((6, 2, 40))}), axis=0)) == 6


def test_the_backward_loop_sees_the_draws_of_the_forward_one(backend):
    xs, weight = graph.Placeholder((4, 3), True), graph.Variable(value=0.7)

    def step(h, x):
        return graph.Dropout(graph.Tanh(weight * h + x * graph.RandomNormal(3, True)), 0.3), None

    last, _ = graph.Scan(step, np.ones(3), xs)
    check_grad(last, feeds={xs: np.linspace(-1, 1, 24).reshape(2, 4, 3)}, order=2)


def script():
    x = graph.RandomNormal(2)
    return [graph.run(x).tolist() for _ in range(2)]


def test_seed_repeats_a_script_and_random_state_resumes_it(backend):
    graph.seed(3)
    first, state, rest = script(), json.dumps(graph.random_state()), script()
    graph.seed(3)
    assert script() == first != rest
    graph.seed(4)
    assert script() != first
    graph.seed(json.loads(state))
    assert script() == rest


def test_without_seed_processes_differ_unless_the_run_is_fixed():
    code = "import graphc as g; u = g.RandomUniform()\n"
    code += "for seed in (None, 1): print(g.run(u, seed=seed, backend='numpy'))"
    first, second = (subprocess.check_output([sys.executable, "-c", code]).split() for _ in "12")
    assert first[0] != second[0] and first[1] == second[1]


@pytest.mark.parametrize("way", ["file", "pickle"])
def test_a_loaded_node_keeps_its_draws_and_its_key_to_itself(way, tmp_path):
    saved = graph.RandomUniform()
    graph.save(tmp_path / "graph", saved)
    graph.seed(0)
    loaded = (
        graph.load(tmp_path / "graph").outputs
        if way == "file"
        else pickle.loads(pickle.dumps(saved))
    )
    old, same, new = graph.run((saved, loaded, graph.RandomUniform()), backend="numpy")
    assert old == same != new


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: graph.seed(-1), "whole number from 0"),
        (lambda: graph.seed(0.5), "whole number from 0"),
        (lambda: graph.seed("abc"), "whole number from 0"),
        (lambda: graph.seed((1, 2)), "random_state"),
        (lambda: graph.RandomNormal(2, dtype="int32"), "draws floats"),
        (lambda: graph.RandomUniform((None, 2)), "batched=True"),
        (lambda: graph.RandomCategorical(1.0), "classes along the last axis"),
        (lambda: graph.Dropout([1.0], 50), "rate from 0 to 1"),
        (lambda: graph.Dropout([1.0], [0.1, 0.2]), "cannot stretch the rate"),
    ],
)
def test_bad_arguments_are_refused(build, message):
    with pytest.raises(graph.GraphError, match=message):
        build()
