"""Plain loops for the operations that NumPy and SciPy lack."""

import itertools

import numpy as np


def floating(function):
    """`function` in float64, rounded to the dtype that NumPy's own float functions give."""

    def wrapped(*arrays):
        result = function(*(np.asarray(x, np.float64) for x in arrays))
        return np.asarray(result).astype(np.result_type(*arrays, np.float16))

    return wrapped


def _pair(value):
    return (value, value) if isinstance(value, int) else value


def _windows(shape, window, step, padding, dilation, cover_all=False):
    """The output's shape, and for each position the (tap, cell) pairs that lie on the image."""
    axes = []
    for axis in range(2):
        size, k, s, d = (_pair(value)[axis] for value in (shape, window, step, dilation))
        span = (k - 1) * d + 1
        if padding == "SAME":
            count = -(-size // s)
            before = max((count - 1) * s + span - size, 0) // 2
        else:
            before, after = (0, 0) if padding == "VALID" else _pair(_pair(padding)[axis])
            room = size + before + after - span
            count = room // s + 1
            count += bool(cover_all and room % s and count * s < size + before)
        cells = [[(t, i * s + t * d - before) for t in range(k)] for i in range(count)]
        axes.append([[(t, at) for t, at in taps if 0 <= at < size] for taps in cells])
    found = {
        (i, j): [tuple(zip(*pair)) for pair in itertools.product(rows, columns)]
        for i, rows in enumerate(axes[0])
        for j, columns in enumerate(axes[1])
    }
    return (len(axes[0]), len(axes[1])), found


def convolution(x, filters, step=1, padding="VALID", dilation=1, groups=1):
    shape, windows = _windows(x.shape[:2], filters.shape[:2], step, padding, dilation)
    y = np.zeros((*shape, filters.shape[3]), np.result_type(x, filters))
    for position, pairs in windows.items():
        for tap, cell in pairs:
            parts = zip(np.split(x[cell], groups), np.split(filters[tap], groups, axis=1))
            y[position] += np.concatenate([channels @ weights for channels, weights in parts])
    return y


def max_pooling(x, window, step=None, padding="VALID", cover_all=False):
    shape, windows = _windows(x.shape[:2], window, step or window, padding, 1, cover_all)
    y = np.zeros((*shape, x.shape[2]), x.dtype)
    for position, pairs in windows.items():
        y[position] = np.max([x[cell] for _, cell in pairs], axis=0)
    return y


def max_pooling_gradient(x, grad, window, step=None, padding="VALID", cover_all=False):
    _, windows = _windows(x.shape[:2], window, step or window, padding, 1, cover_all)
    dx = np.zeros(x.shape)
    for position, pairs in windows.items():
        for channel, first in enumerate(np.argmax([x[cell] for _, cell in pairs], axis=0)):
            dx[pairs[first][1]][channel] += grad[position][channel]
    return dx


def average_pooling(x, window, step=None, padding="VALID"):
    shape, windows = _windows(x.shape[:2], window, step or window, padding, 1)
    y = np.zeros((*shape, x.shape[2]))
    for position, pairs in windows.items():
        for _, cell in pairs:
            y[position] += x[cell] / np.prod(_pair(window))
    return y.astype(x.dtype if x.dtype.kind == "f" else np.float64)


def scatter_add(x, indices, values, axis=0):
    y = x.copy()
    np.add.at(y, (slice(None),) * axis + (indices,), values)
    return y


def scan(step, carry, xs, reverse=False):
    ys = [None] * len(xs)
    for i in reversed(range(len(xs))) if reverse else range(len(xs)):
        carry, ys[i] = step(carry, xs[i])
    return carry, np.array(ys, carry.dtype).reshape(len(xs), *carry.shape)
