"""A user's script, which mypy checks along with the package: an editor can follow each step."""

from typing import assert_type

import numpy as np

import graphc
from graphc import gradcheck, graph, nn, optim


def main() -> float:
    """Trains for an epoch, and gives the loss after it."""
    x = graph.Placeholder((4,), batched=True, name="x")
    t = graph.Placeholder((), batched=True, dtype="int64")
    w = graph.Variable((4, 2), value=0.0)
    layer = nn.Dense(4, 2)
    logits = graphc.Tanh(layer(x)) + np.ones(2) * (np.exp(x) @ w)
    loss = assert_type(graph.BatchMean(nn.softmax_cross_entropy(logits, t)), graph.Node)

    assert_type(layer.weight, graph.Variable)
    assert_type(2 * x[None].T.sum(0).astype("float32"), graph.Node)
    assert_type(graph.Grad(loss, w).expression, graph.Node)
    by_weight, by_bias = graph.Grad(loss, layer.variables.values())
    assert_type(by_weight + by_bias, graph.Node)

    slopes = optim.clip_by_norm({w: graph.Grad(loss, w)}, 1.0)
    updates = optim.SGD(0.1).apply(slopes) | optim.Adam().minimize(loss, layer.variables)
    step = assert_type(graph.compile(loss, [x, t], updates=updates), graph.Program)
    assert_type(step.explain(), str)
    data = {x: np.eye(4), t: np.array([0, 1, 0, 1])}
    for feeds in graph.batches(data, 2, shuffle=True):
        step(feeds, seed=0)

    layer.weight.value = 0
    layer.weight.value[0] = 0
    gradcheck.check_grad(loss, [w], data)
    out, counts = {logits: np.empty((4, 2))}, {"noise": 3}
    graph.run(logits, data, out=out)
    graph.run(graph.RandomNormal((), "noise"), n=counts)
    return float(graph.run(loss, data))
