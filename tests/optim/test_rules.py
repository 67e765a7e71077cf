"""The optimisers follow their published formulas, and share their state between calls."""

import numpy as np
import pytest

from graphc import graph, nn, optim

START = np.array([1.0, -2.0, 0.5])


def slope(w):
    return np.sinh(w)


def descend(optimiser, steps=6):
    w = graph.Variable(value=START)
    step = graph.compile([], updates=optimiser.minimize(graph.Cosh(w).sum()))
    for _ in range(steps):
        step()
    return w.value


def sgd(lr=1e-3, momentum=0, nesterov=False, weight_decay=0):
    w, b = START, 0
    for _ in range(6):
        g = slope(w) + weight_decay * w
        b = momentum * b + g
        w = w - lr * (g + momentum * b if nesterov else b)
    return w


def adam(lr=1e-3, betas=(0.9, 0.999), eps=1e-8, weight_decay=0, shrink=0):
    w, m, v = START, 0, 0
    for t in range(1, 7):
        g = slope(w) + weight_decay * w
        m, v = betas[0] * m + (1 - betas[0]) * g, betas[1] * v + (1 - betas[1]) * g**2
        m_hat, v_hat = m / (1 - betas[0] ** t), v / (1 - betas[1] ** t)
        w = w - lr * (m_hat / (np.sqrt(v_hat) + eps) + shrink * w)
    return w


def adamw(weight_decay=0.01, **settings):
    return adam(shrink=weight_decay, **settings)


def rmsprop(lr=0.01, alpha=0.99, eps=1e-8, weight_decay=0, momentum=0, centered=False):
    w, v, mean, b = START, 0, 0, 0
    for _ in range(6):
        g = slope(w) + weight_decay * w
        v, mean = alpha * v + (1 - alpha) * g**2, alpha * mean + (1 - alpha) * g
        b = momentum * b + g / (np.sqrt(v - centered * mean**2) + eps)
        w = w - lr * b
    return w


FORMULAS = {"SGD": sgd, "Adam": adam, "AdamW": adamw, "RMSProp": rmsprop}
SETTINGS = [
    *((name, {}) for name in FORMULAS),
    ("SGD", {"lr": 0.1, "momentum": 0.9}),
    ("SGD", {"lr": 0.1, "momentum": 0.5, "nesterov": True, "weight_decay": 0.1}),
    ("Adam", {"lr": 0.1, "betas": (0.0, 0.6), "eps": 0.1, "weight_decay": 0.1}),
    ("AdamW", {"lr": 0.1, "weight_decay": 0.3}),
    ("RMSProp", {"alpha": 0.7, "eps": 0.1, "weight_decay": 0.1, "momentum": 0.5, "centered": True}),
]


@pytest.mark.parametrize(("name", "settings"), SETTINGS)
def test_steps_follow_the_formula(name, settings, backend):
    found = descend(getattr(optim, name)(**settings))
    np.testing.assert_allclose(found, FORMULAS[name](**settings), rtol=1e-12)


@pytest.mark.parametrize(("name", "settings"), SETTINGS)
def test_steps_match_torch(name, settings):
    torch = pytest.importorskip("torch")
    w = torch.tensor(START, requires_grad=True)
    theirs = getattr(torch.optim, name.replace("Prop", "prop"))([w], **settings)
    for _ in range(6):
        theirs.zero_grad()
        w.cosh().sum().backward()
        theirs.step()
    np.testing.assert_allclose(descend(getattr(optim, name)(**settings)), w.detach(), rtol=1e-12)


def test_each_variable_counts_its_own_steps_across_calls(backend):
    trunk, head = (graph.Variable(value=START, name="w") for _ in range(2))
    optimiser = optim.Adam(0.1)
    alone = optimiser.minimize(graph.Cosh(trunk).sum())
    both = optimiser.minimize(graph.Cosh(trunk).sum() + graph.Cosh(head).sum())
    for updates in [alone] * 5 + [both]:
        graph.run([], updates=updates)
    np.testing.assert_allclose(trunk.value, adam(lr=0.1))
    np.testing.assert_allclose(head.value, START - 0.1 * np.sign(START))
    assert {name.split(".")[0] for name in optimiser.variables} == {"w", "w_1"}
    assert not any(state.trainable for state in optimiser.variables.values())


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_a_fed_rate_keeps_narrow_weights_narrow(dtype, backend):
    w, lr = graph.Variable(value=[1, 1], dtype=dtype), graph.Placeholder()
    updates = optim.AdamW(lr, weight_decay=0).apply({w: np.array([1e-4, 0])})
    assert all(value.dtype == variable.dtype for variable, value in updates.items())
    graph.run([], {lr: 0.5}, updates=updates)
    np.testing.assert_allclose(w.value, [0.5, 1], rtol=1e-3)


def test_frozen_and_unreached_variables_are_left_alone():
    w, stopped = graph.Variable(value=1.0), graph.Variable(value=1.0)
    frozen, count = graph.Variable(value=1.0, trainable=False), graph.Variable((), 1, int)
    loss = w * frozen * count * graph.StopGradient(stopped)
    assert set(optim.SGD(0.1, weight_decay=0.1).minimize(loss)) == {w}
    assert set(optim.SGD(0.1).minimize(loss, {"w": w, "frozen": frozen})) == {w}
    assert set(optim.SGD(0.1).minimize(loss, frozen)) == {frozen}


def test_clipping_uses_the_joint_norm_and_keeps_the_form(backend):
    a, b = graph.Placeholder((2,), batched=True), graph.Placeholder((), batched=True)
    clipped = optim.clip_by_norm({"a": a, "b": b, "none": None}, 1.5)
    assert clipped.pop("none") is None
    feeds = {a: [[1, 2], [0.3, 0.4], [0, 0]], b: [2, 0, 0]}
    found, alone = graph.run((clipped, optim.clip_by_norm(b, 1)), feeds)
    np.testing.assert_allclose(found["a"], [[0.5, 1], [0.3, 0.4], [0, 0]])
    np.testing.assert_allclose([found["b"], alone], [[1, 0, 0]] * 2)


@pytest.mark.parametrize(("dtype", "size"), [("float32", 1e30), ("float16", 1e4)])
def test_clipping_survives_a_norm_whose_square_overflows(backend, dtype, size):
    a, b = graph.Placeholder((2,), dtype=dtype), graph.Placeholder((), dtype=dtype)
    feeds = {a: np.array([size, 2 * size], dtype), b: np.array(-2 * size, dtype)}
    found = graph.run(optim.clip_by_norm([a, b], 0.003), feeds)
    assert [x.dtype for x in found] == [dtype, dtype]
    np.testing.assert_allclose([*found[0], found[1]], [0.001, 0.002, -0.002], rtol=2e-3)


def test_clipping_each_example_survives_a_norm_whose_square_overflows(backend):
    a, b = (graph.Placeholder((size,), True, "float32") for size in (20, 30))
    clipped = optim.clip_by_norm(graph.Outer(a, b), 2)
    sizes = np.array([[1e25], [1], [1e-3]])
    feeds = {a: sizes * np.ones(20), b: np.ones((3, 30))}
    expected = np.minimum(sizes, 2 / np.sqrt(600)).sum()
    np.testing.assert_allclose(graph.run(graph.BatchSum(clipped), feeds), expected, rtol=1e-5)


def test_state_is_named_by_the_keys_of_a_dict():
    a, b = (graph.Variable(value=START, name="weight") for _ in range(2))
    optimiser = optim.SGD(momentum=0.9)
    updates = optimiser.minimize(a @ b, {"second": b, "first": a})
    graph.run([], updates=updates, feeds={a: [1, 0, 0], b: [0, 1, 0]})
    found = {name: state.value.tolist() for name, state in optimiser.variables.items()}
    assert found == {"first.velocity": [0, 1, 0], "second.velocity": [1, 0, 0]}


def test_asking_for_the_state_too_early_warns():
    with pytest.warns(UserWarning, match="minimize") as caught:
        assert optim.Adam().variables == {}
    assert caught[0].filename == __file__


W = graph.Variable(value=START, name="w")
X = graph.Placeholder((), batched=True, name="x")


@pytest.mark.parametrize("minimize", [optim.Adam().minimize, optim.scipy_minimize])
@pytest.mark.parametrize(
    ("arguments", "error", "words"),
    [
        (lambda: [W[0] * X], graph.BatchError, "still batched"),
        (lambda: [W * W], graph.ShapeError, "must be a scalar"),
        (lambda: [3.0], graph.DTypeError, "must be a node"),
        (lambda: [graph.BatchMean(X)], graph.GraphError, "no trainable Variable"),
        (lambda: [W.sum(), [X]], graph.DTypeError, "Only Variables"),
        (lambda: [W.sum(), nn.Dense(1, 1)], graph.DTypeError, r"its \.variables"),
        (lambda: [W.sum(), {X: [1.0]}], graph.DTypeError, "feeds="),
        (lambda: [graph.StopGradient(W).sum()], graph.GraphError, "No gradient"),
    ],
)
def test_bad_losses_are_refused(minimize, arguments, error, words):
    with pytest.raises(error, match=words):
        minimize(*arguments())


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda: optim.SGD(-1), "at least 0"),
        (lambda: optim.SGD([W], 0.1), "Variables go to minimize"),
        (lambda: optim.SGD(X), "unbatched scalar"),
        (lambda: optim.SGD(0.1, nesterov=True), "needs a momentum"),
        (lambda: optim.Adam(betas=(0.9, 1)), "below 1"),
        (lambda: optim.SGD().apply({W: W * X}), "still batched"),
        (lambda: optim.SGD().apply({W: W[0]}), "another shape"),
        (lambda: optim.clip_by_norm(W, 0), "above 0"),
    ],
)
def test_bad_settings_are_refused(mistake, words):
    with pytest.raises(graph.GraphError, match=words):
        mistake()


@pytest.mark.parametrize(
    "make",
    [
        lambda: optim.SGD(momentum=0.7),
        lambda: optim.Adam(betas=(0.7, 0.7)),
        lambda: optim.RMSProp(alpha=0.7, momentum=0.7, centered=True),
    ],
)
def test_state_without_a_gradient_decays_to_zero_and_not_to_a_denormal(make):
    w, grad = graph.Variable((3,), 1, "float32"), graph.Placeholder((3,), dtype="float32")
    optimiser = make()
    step = graph.compile([], [grad], updates=optimiser.apply({w: grad}))
    step(np.float32([1, -1, 1e-3]))
    for _ in range(500):  # 0.7 of the least denormal rounds back to it.
        step(np.zeros(3, np.float32))
    states = [x.value for x in optimiser.variables.values() if x.shape == (3,)]
    assert states
    np.testing.assert_array_equal(states, 0)


def test_denormal_state_counts_where_no_eps_hides_it():
    w = graph.Variable((), 0, "float32")
    step = graph.compile([], updates=optim.Adam(0.1, (0.5, 0.5), eps=0).apply({w: 2.0**-66}))
    step(), step()
    assert w.value == pytest.approx(-0.2, rel=1e-3)  # A constant gradient moves it by lr a step.


def test_a_step_can_be_differentiated_by_a_state_of_zeros():
    w, optimiser = graph.Variable((), 1.0), optim.SGD(0.1, momentum=0.9)
    after = optimiser.minimize(w * w)[w]
    (velocity,) = optimiser.variables.values()
    assert graph.run(graph.Grad(after, velocity)) == pytest.approx(-0.09)
