"""Graphs whose result must not depend on how their batch is cut."""

import numpy as np

from graphc import graph


def random_graph(rng):
    """Fetches over `x` and `label`, with batch statistics, draws, loops and gradients."""
    x = graph.Placeholder((3,), batched=True, name="x")
    label = graph.Placeholder((), batched=True, dtype="int64", name="label")
    w = graph.Variable(value=rng.standard_normal((3, 3)) / 2)

    def recurrence(a, _):
        step = lambda h, _: (graph.Tanh(graph.Dropout(h, 0.25) @ w + a), None)  # noqa: E731
        return graph.Scan(step, a, length=2)[0]

    def mixing_recurrence(a, _):
        return graph.Scan(lambda h, _: (graph.Sin(h - graph.BatchMean(h)), None), a, length=2)[0]

    moves = [
        lambda a, b: graph.Tanh(a @ w) + b,
        lambda a, b: a * graph.Sigmoid(b),
        lambda a, b: a - graph.BatchMean(b),
        lambda a, b: a / graph.Sqrt(graph.BatchVariance(b) + 1),
        lambda a, b: graph.Exp(a - graph.BatchMax(a)) + graph.BatchMin(b),
        lambda a, b: a + graph.BatchIndex(b) / graph.BatchSize(b),
        lambda a, b: a + graph.RandomNormal((3,), batched=True),
        lambda a, b: a * w[label],
        recurrence,
        mixing_recurrence,
    ]
    pool = [graph.Tanh(x @ w)]
    for move in rng.choice(moves, 3):
        pool.append(move(pool[-1], pool[rng.integers(len(pool))]))
    loss = graph.ReduceMean(pool[-1] ** 2)
    extras = [
        x,
        pool[1],
        graph.Grad(loss, x),
        graph.BatchSum(label),
        graph.BatchSize(x),
        graph.ReduceAll(x > -2),
        graph.ReduceProd(1 + x / 10),
        w,
    ]
    chosen = rng.permutation(len(extras))[:3]
    fetches = [loss, graph.Grad(loss, w), *(extras[i] for i in chosen)]
    n = rng.integers(2, 12)
    return fetches, {x: rng.standard_normal((n, 3)), label: rng.integers(3, size=n)}


class Reader:
    """A feed that has only a shape and slices, and notes which were read."""

    def __init__(self, array, on_read=lambda start: None):
        self.array, self.shape, self.on_read, self.reads = array, array.shape, on_read, []

    def __getitem__(self, span):
        self.reads.append(span.stop - span.start)
        self.on_read(span.start)
        return np.array(self.array[span])


class Restarting:
    """Chunks that can be read again, but not counted without reading them."""

    def __init__(self, *passes):
        self.passes, self.started = passes, 0

    def __iter__(self):
        self.started += 1
        return iter(self.passes[min(self.started, len(self.passes)) - 1])


def random_lengths(rng, n):
    """Chunks that add up to `n`, some of them empty."""
    return np.diff([0, *np.sort(rng.integers(n + 1, size=4)), n]).tolist()


def split(feeds, lengths):
    ends = np.cumsum(lengths)
    return [
        {node: value[end - length : end] for node, value in feeds.items()}
        for length, end in zip(lengths, ends)
    ]


def assert_all_close(results, expected):
    assert len(results) == len(expected)
    for result, value in zip(results, expected):
        np.testing.assert_allclose(result, value, rtol=1e-9, atol=1e-12, strict=True)
