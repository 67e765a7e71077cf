"""The layers' mathematics for one example, in plain NumPy. `p` holds the weights by name."""

import itertools

import numpy as np
from scipy.special import expit, log_softmax, softmax


def dense(p, prefix, x):
    return x @ p[f"{prefix}weight"] + p.get(f"{prefix}bias", 0)


def conv2d(p, x, step, padding, dilation, groups):
    kh, kw, n_in, n_out = p["weight"].shape
    x = np.pad(x, [(padding, padding)] * 2 + [(0, 0)])
    rows = range(0, x.shape[0] - (kh - 1) * dilation, step)
    columns = range(0, x.shape[1] - (kw - 1) * dilation, step)
    y = np.zeros((len(rows), len(columns), n_out))
    for i, j, k in np.ndindex(y.shape):
        first = k // (n_out // groups) * n_in
        patch = x[rows[i] :: dilation, columns[j] :: dilation, first : first + n_in][:kh, :kw]
        y[i, j, k] = np.sum(patch * p["weight"][..., k]) + p["bias"][k]
    return y


def standardised(x, axes):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 1e-5)


def group_norm(p, x, groups):
    parts = [standardised(part, None) for part in np.split(x, groups, axis=-1)]
    return np.concatenate(parts, axis=-1) * p["weight"] + p["bias"]


def gru_step(p, x, h):
    xr, xz, xn = np.split(dense(p, "input_", x), 3)
    hr, hz, hn = np.split(dense(p, "state_", h), 3)
    r, z = expit(xr + hr), expit(xz + hz)
    return ((1 - z) * np.tanh(xn + r * hn) + z * h,)


def lstm_step(p, x, h, c, prefix=""):
    i, f, g, o = np.split(dense(p, f"{prefix}input_", x) + dense(p, f"{prefix}state_", h), 4)
    peep_i, peep_f, peep_o = p.get("peephole", (0, 0, 0))
    c = expit(f + peep_f * c) * c + expit(i + peep_i * c) * np.tanh(g)
    return expit(o + peep_o * c) * np.tanh(c), c


def recurrence(step, p, xs, state, length=None, reverse=False):
    """The outputs, with each part of the last state as a further row."""
    outputs = np.zeros((len(xs), len(state[0])))
    for t in sorted(range(len(xs) if length is None else length), reverse=reverse):
        state = step(p, xs[t], *state)
        outputs[t] = state[0]
    return np.vstack([outputs, *state])


def attention(p, heads, query, key, value, visible=True, added=0):
    projected = (
        np.split(dense(p, f"{role}.", x), heads, axis=1)
        for role, x in {"query": query, "key": key, "value": value}.items()
    )
    gathered = []
    for q, k, v in zip(*projected):
        weights = np.exp(q @ k.T / np.sqrt(q.shape[1]) + added) * visible
        gathered.append(weights @ v / np.maximum(weights.sum(1, keepdims=True), 1e-300))
    return dense(p, "output.", np.hstack(gathered))


def gated_update(p, a, h):
    z = expit(dense(p, "gates.update.", np.hstack([a, h])))
    r = expit(dense(p, "gates.reset.", np.hstack([a, h])))
    return (1 - z) * h + z * np.tanh(dense(p, "gates.candidate.", np.hstack([a, r * h])))


def ggnn(p, h, adjacency):
    incoming, outgoing = np.zeros_like(h), np.zeros_like(h)
    for kind, receiver, sender in zip(*np.nonzero(adjacency)):
        incoming[receiver] += h[sender] @ p["incoming"][kind]
        outgoing[sender] += h[receiver] @ p["outgoing"][kind]
    return gated_update(p, np.hstack([incoming, outgoing]) + p["bias"], h)


def mpnn(p, h, edges, adjacency):
    messages = np.zeros_like(h)
    for receiver, sender in zip(*np.nonzero(adjacency)):
        hidden = np.maximum(dense(p, "edge_hidden.", edges[receiver, sender]), 0)
        messages[receiver] += dense(p, "edge_matrix.", hidden).reshape(h.shape[1], -1) @ h[sender]
    return gated_update(p, messages, h)


def set2set(p, items, steps):
    size = items.shape[1]
    summary, h, c = np.zeros(2 * size), np.zeros(size), np.zeros(size)
    for _ in range(steps):
        h, c = lstm_step(p, summary, h, c, "lstm.")
        summary = np.hstack([h, softmax(items @ h) @ items if len(items) else np.zeros(size)])
    return summary


def negative_sampling(p, x, label, negatives):
    rows = p["weight"]
    return -np.log(expit(rows[label] @ x)) - np.log(expit(-rows[negatives] @ x)).sum()


def local_response_norm(x, size, alpha, beta, k):
    y = np.empty_like(x)
    for c in range(x.shape[-1]):
        near = x[..., max(c - size // 2, 0) : c + (size + 1) // 2]
        y[..., c] = x[..., c] / (k + alpha / size * np.sum(near**2, -1)) ** beta
    return y


def pyramid(x, levels, reduce):
    def touched(size, n, i):
        """The cells that overlap the i-th of n equal parts."""
        return [cell for cell in range(size) if (cell + 1) * n > i * size > cell * n - size]

    return np.hstack(
        [
            reduce(x[np.ix_(touched(x.shape[0], n, i), touched(x.shape[1], n, j))], (0, 1))
            for n in levels
            for i, j in np.ndindex(n, n)
        ]
    )


def depth_to_space(x, block, order):
    depth = x.shape[2] // block**2
    y = np.empty((x.shape[0] * block, x.shape[1] * block, depth))
    for i, j, d in np.ndindex(y.shape):
        cell = i % block * block + j % block
        y[i, j, d] = x[i // block, j // block][
            cell * depth + d if order == "DCR" else d * block**2 + cell
        ]
    return y


def space_to_depth(x, block, order):
    shape = (x.shape[0] // block, x.shape[1] // block, x.shape[2] * block**2)
    sources = depth_to_space(np.arange(x.size).reshape(shape), block, order)
    return x.ravel()[np.argsort(sources.ravel())].reshape(shape)


def ctc(logits, labels, blank=0):
    """The definition: a sum over every path that collapses to the labels."""
    log_chances, total = log_softmax(logits, axis=1) if len(logits) else logits, -np.inf
    for path in itertools.product(range(logits.shape[1]), repeat=len(logits)):
        if [symbol for symbol, _ in itertools.groupby(path) if symbol != blank] == list(labels):
            total = np.logaddexp(total, sum(row[symbol] for row, symbol in zip(log_chances, path)))
    return -total
