"""Every layer, function and loss, with inputs and an independent reference."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special, stats

from graphc import graph, nn
from tests.nn import references as ref


class Case(NamedTuple):
    """`apply(layer, *nodes)` must equal `reference(weights, *arrays)` on each of three examples.

    An input is the shape of one example's random floats, or the whole batch's array.
    """

    make: Callable
    inputs: list
    reference: Callable
    apply: Callable = lambda layer, *inputs: layer(*inputs)


def function(apply, inputs, reference):
    return Case(nn.Layer, inputs, lambda _, *xs: reference(*xs), lambda _, *xs: apply(*xs))


def rows(outputs, state):
    parts = state if isinstance(state, tuple) else (state,)
    return graph.Concatenate([outputs, graph.Stack(parts)])


def coins(*shape):
    """Bools for three examples, of which the last has none true."""
    drawn = np.random.default_rng(1).random((3, *shape)) < 0.6
    drawn[2] = False
    return drawn


LENGTHS, LABELS = np.array([2, 0, 3]), np.array([3, 0, 1])

LAYERS = {
    "Dense": Case(lambda: nn.Dense(3, 2), [(2, 3)], lambda p, x: x @ p["weight"] + p["bias"]),
    "Conv2d": Case(
        lambda: nn.Conv2d(4, 2, (2, 3), step=2, padding=1, dilation=2, groups=2),
        [(3, 5, 4)],
        lambda p, x: ref.conv2d(p, x, step=2, padding=1, dilation=2, groups=2),
    ),
    "Embedding": Case(
        lambda: nn.Embedding(4, 2),
        [np.uint8([[0, 0], [3, 1], [1, 0]])],
        lambda p, i: p["weight"][i],
    ),
    "Bilinear": Case(
        lambda: nn.Bilinear(2, 3, 4),
        [(2,), (3,)],
        lambda p, a, b: [a @ p["weight"][:, :, k] @ b + p["bias"][k] for k in range(4)],
    ),
    "Maxout": Case(
        lambda: nn.Maxout(4, 2, 3),
        [(4,)],
        lambda p, x: np.max([x @ p["weight"][..., k] + p["bias"][:, k] for k in range(3)], 0),
    ),
    "LayerNorm": Case(
        lambda: nn.LayerNorm((2, 3)),
        [(2, 2, 3)],
        lambda p, x: ref.standardised(x, (1, 2)) * p["weight"] + p["bias"],
    ),
    "GroupNorm": Case(
        lambda: nn.GroupNorm(2, 6), [(2, 1, 6)], lambda p, x: ref.group_norm(p, x, 2)
    ),
    "BatchNorm": Case(
        lambda: nn.BatchNorm(2),
        [(3, 2)],
        lambda p, x: (
            (x - p["running_mean"]) / np.sqrt(p["running_var"] + 1e-5) * p["weight"] + p["bias"]
        ),
    ),
    "Dropout": Case(nn.Dropout, [(3,)], lambda p, x: x),
    "Sequential": Case(
        lambda: nn.Sequential(nn.Dense(3, 2), np.tanh, nn.Dense(2, 1, bias=False)),
        [(3,)],
        lambda p, x: np.tanh(x @ p["0.weight"] + p["0.bias"]) @ p["2.weight"],
    ),
    "GRU": Case(
        lambda: nn.GRU(3, 2),
        [(3, 3)],
        lambda p, xs: ref.recurrence(ref.gru_step, p, xs, [np.zeros(2)]),
        lambda layer, xs: rows(*layer(xs)),
    ),
    "GRU backwards": Case(
        lambda: nn.GRU(1, 2, bias=False),
        [(3, 1), (2,), LENGTHS],
        lambda p, xs, h, n: ref.recurrence(ref.gru_step, p, xs, [h], n, reverse=True),
        lambda layer, xs, h, n: rows(*layer(xs, h, length=n, reverse=True)),
    ),
    "LSTM with peepholes": Case(
        lambda: nn.LSTM(1, 2, peephole=True),
        [(3, 1), (2,), (2,), LENGTHS],
        lambda p, xs, h, c, n: ref.recurrence(ref.lstm_step, p, xs, [h, c], n),
        lambda layer, xs, h, c, n: rows(*layer(xs, (h, c), length=n)),
    ),
    "MultiHeadAttention masked and causal": Case(
        lambda: nn.MultiHeadAttention(4, 2, bias=False),
        [(3, 4), coins(3)],
        lambda p, x, mask: ref.attention(p, 2, x, x, x, visible=np.tri(3) * mask),
        lambda layer, x, mask: layer(x, mask=mask, causal=True),
    ),
    "MultiHeadAttention across": Case(
        lambda: nn.MultiHeadAttention(2, 1),
        [(2, 2), (3, 2), (3, 2), (2, 3)],
        lambda p, q, k, v, added: ref.attention(p, 1, q, k, v, added=added),
        lambda layer, q, k, v, added: layer(q, k, v, mask=added),
    ),
    "GGNNUpdate": Case(lambda: nn.GGNNUpdate(2, 2), [(3, 2), coins(2, 3, 3)], ref.ggnn),
    "MPNNUpdate": Case(lambda: nn.MPNNUpdate(2, 1, 3), [(3, 2), (3, 3, 1), coins(3, 3)], ref.mpnn),
    "Set2Set": Case(
        lambda: nn.Set2Set(2, 2),
        [(4, 2), coins(4)],
        lambda p, items, mask: ref.set2set(p, items[mask], 2),
        lambda layer, items, mask: layer(items, mask=mask),
    ),
    "NegativeSampling": Case(
        lambda: nn.NegativeSampling(3, [1, 2, 3, 4]),
        [(3,), LABELS, np.array([[0, 0], [1, 2], [3, 1]])],
        ref.negative_sampling,
    ),
}

FUNCTIONS = {
    "gelu": function(nn.gelu, [(4,)], lambda x: x * stats.norm.cdf(x)),
    "gelu by tanh": function(
        lambda x: nn.gelu(x, approximate=True),
        [(4,)],
        lambda x: x * special.expit(np.sqrt(8 / np.pi) * (x + 0.044715 * x**3)),
    ),
    "crelu": function(nn.crelu, [(2, 2)], lambda x: np.maximum(np.hstack([x, -x]), 0)),
    "hard_tanh": function(nn.hard_tanh, [(5,)], lambda x: np.where(abs(x) > 1, np.sign(x), x)),
    "normalize": function(nn.normalize, [(2, 3)], lambda x: x / np.linalg.norm(x)),
    "normalize rows": function(
        lambda x: nn.normalize(x, 1, -1), [(2, 3)], lambda x: x / abs(x).sum(1)[:, None]
    ),
    "local_response_norm": function(
        lambda x: nn.local_response_norm(x, 4, 0.3, 0.75, 2),
        [(2, 5)],
        lambda x: ref.local_response_norm(x, 4, 0.3, 0.75, 2),
    ),
    "spatial_pyramid_pooling": function(
        lambda x: nn.spatial_pyramid_pooling(x, 2),
        [(3, 4, 2)],
        lambda x: ref.pyramid(x, (1, 2), np.max),
    ),
    "spatial_pyramid_pooling of means": function(
        lambda x: nn.spatial_pyramid_pooling(x, [3], "mean"),
        [(2, 5, 1)],
        lambda x: ref.pyramid(x, (3,), np.mean),
    ),
    **{
        f"{name} {order}": function(
            lambda x, name=name, order=order: getattr(nn, name)(x, 2, order),
            [shape],
            lambda x, name=name, order=order: getattr(ref, name)(x, 2, order),
        )
        for name, shape in {"depth_to_space": (1, 2, 8), "space_to_depth": (2, 4, 2)}.items()
        for order in ("DCR", "CRD")
    },
}

LOSSES = {
    "softmax_cross_entropy": function(
        nn.softmax_cross_entropy, [(4,), LABELS], lambda z, k: special.logsumexp(z) - z[k]
    ),
    "softmax_cross_entropy of tokens": function(
        lambda z, k: nn.softmax_cross_entropy(z, k, reduce="mean"),
        [(2, 3), np.int32([[0, 2], [1, 1], [2, 0]])],
        lambda z, k: np.mean(special.logsumexp(z, 1) - z[[0, 1], k]),
    ),
    "softmax_cross_entropy of chances": function(
        nn.softmax_cross_entropy, [(3,), np.eye(3)], lambda z, t: -t @ special.log_softmax(z)
    ),
    "sigmoid_cross_entropy": function(
        nn.sigmoid_cross_entropy,
        [(3,), coins(3).astype(int)],
        lambda z, t: -stats.bernoulli.logpmf(t, special.expit(z)).sum(),
    ),
    "squared_error": function(nn.squared_error, [(2, 2)] * 2, lambda a, b: np.sum((a - b) ** 2)),
    "absolute_error": function(
        lambda a, b: nn.absolute_error(a, b, reduce=None), [(2,)] * 2, lambda a, b: abs(a - b)
    ),
    "huber": function(
        lambda a, b: nn.huber(a, b, 0.7), [(4,)] * 2, lambda a, b: special.huber(0.7, a - b).sum()
    ),
    "contrastive": function(
        lambda a, b, same: nn.contrastive(a, b, same, 2.0),
        [(2,), (2,), np.array([0, 1, 0])],
        lambda a, b, same: (
            (np.linalg.norm(a - b) if same else max(2 - np.linalg.norm(a - b), 0)) ** 2 / 2
        ),
    ),
    "ctc": function(nn.ctc, [(4, 3), np.array([[1, 2], [2, 2], [2, 1]])], ref.ctc),
    "ctc with lengths": function(
        lambda z, k, t, n: nn.ctc(z, k, t, n, blank=-1),
        [(4, 3), np.array([[0, 0, -1], [9, 9, 9], [1, 0, 1]]), np.array([3, 2, 4]), LENGTHS],
        lambda z, k, t, n: ref.ctc(z[:t], k[:n], blank=2),
    ),
}

CASES = LAYERS | FUNCTIONS | LOSSES
