"""Graphs that reach each way of dealing out a kernel, with NumPy's values."""

import numpy as np

from graphc import graph
from tests.ops.table import ROWS


def table_cases(effort):
    """Each row of the table of operations, in a few groups. More effort gives every dtype."""
    dtypes = ["float32", "int32", "bool"]
    dtypes += ["float64", "float16", "int8", "uint8", "uint16", "int64", "uint64"] * (effort > 1)
    groups = [[] for _ in range(4 * effort)]
    for number, row in enumerate(ROWS):
        own = [dtype for dtype in dtypes if np.dtype(dtype).kind in row.kinds]
        groups[number % len(groups)] += map(row.case, own if effort > 1 else own[:1])
    return groups


class Checks:
    """Collects nodes and their expected values, so that one compile serves them all."""

    def __init__(self):
        self.rng = np.random.default_rng(0)
        self.feeds, self.nodes, self.expected = {}, [], []

    def fed(self, *shape, n=None, dtype="float32", below=None):
        """A Placeholder, and its feed. Small whole numbers make every sum exact, in any order."""
        whole = shape if n is None else (n, *shape)
        array = self.rng.integers(*((-3, 4) if below is None else (0, below)), whole).astype(dtype)
        node = graph.Placeholder(shape, n is not None and f"of {n}", dtype)
        self.feeds[node] = array
        return node, array

    def add(self, node, expected):
        self.nodes.append(node)
        self.expected.append(expected)
        return self

    def compile(self):
        return graph.compile(self.nodes, list(self.feeds), backend="cupy")

    def run(self, cupy):
        program = self.compile()
        for _ in both_orders(cupy):
            for node, got, wanted in zip(self.nodes, program(self.feeds), self.expected):
                np.testing.assert_array_equal(got, wanted, repr(node))
        return program


def both_orders(cupy):
    """On the stand-in, threads and blocks run first to last, and then last to first."""
    for is_reversed in (False, True):
        if hasattr(cupy, "gpu"):
            cupy.gpu.is_reversed = is_reversed
        yield


def products(checks, dtype="float32"):
    """Each factor either way round, ragged edges, stacks, epilogues, and a sum over the batch."""
    (x, a), (w, b) = checks.fed(36, n=35, dtype=dtype), checks.fed(36, 20, dtype=dtype)
    (v, c), (y, d) = checks.fed(19, 36, dtype=dtype), checks.fed(20, n=35, dtype=dtype)
    checks.add(graph.ReLU(x @ w + y), np.maximum(a @ b + d, 0)).add(v @ x, a @ c.T)
    checks.add(graph.BatchSum(graph.Outer(x, y)), a.T @ d)
    (p, e), (q, f) = checks.fed(3, 7, 5, dtype=dtype), checks.fed(3, 5, 6, dtype=dtype)
    return checks.add(p @ q, e @ f)


def convolutions(checks, n=3, filters=None, step=1, dilation=1, groups=1, dtype="float32"):
    """One with both of its gradients. There are `n` images, and so many sets of `filters`."""
    x, a = checks.fed(7, 6, 4 * groups, n=n, dtype=dtype)
    f, b = checks.fed(3, 2, 4, 6 * groups, n=filters, dtype=dtype)
    y = graph.Convolution(x, f, step, dilation=dilation, groups=groups)
    g, c = checks.fed(*y.shape, n=n, dtype=dtype)
    out, for_x, for_f = np.zeros_like(c), np.zeros_like(a), np.zeros((*a.shape[:-3], *f.shape))
    for i, j, k in np.ndindex(3, 2, groups):
        rows, columns = (x * dilation + step * np.arange(m) for x, m in zip((i, j), y.shape))
        cells = (..., rows[:, None], columns, slice(4 * k, 4 * k + 4))
        own = slice(6 * k, 6 * k + 6)
        out[..., own] += np.einsum("...yxc,...co->...yxo", a[cells], b[..., i, j, :, own])
        for_x[cells] += np.einsum("...yxo,...co->...yxc", c[..., own], b[..., i, j, :, own])
        for_f[..., i, j, :, own] = np.einsum("...yxc,...yxo->...co", a[cells], c[..., own])
    checks.add(graph.ReLU(y), np.maximum(out, 0)).add(graph.Grad(y, x, g), for_x)
    return checks.add(graph.Grad(y, f, g), for_f.sum(0) if for_f.ndim > b.ndim else for_f)


def reductions(checks):
    """Teams within a warp and across warps, along memory and across it, in one block and many."""
    for rows, columns in [(3, 7), (70, 12), (2, 700), (300, 40), (1, 70_000), (5000, 4)]:
        x, a = checks.fed(rows, columns)
        checks.add(graph.ReduceSum(x, 0) + 1, a.sum(0) + 1).add(graph.ReduceMax(x, 1), a.max(1))
    for dtype in ("int8", "uint16", "int64", "bool", "float16"):
        x, a = checks.fed(2, n=301, dtype=dtype)
        checks.add(graph.BatchMin(x), a.min(0))
    x, a = checks.fed(20_000, n=2)
    return checks.add(graph.ReduceSum(x * x, 0), (a * a).sum(1)).add(x * x, a * a)


def scatters(checks):
    for dtype, n in (("float32", 50), ("int8", 3)):
        (i, a), (x, b) = (
            checks.fed(4, n=n, dtype="int64", below=9),
            checks.fed(4, 5, n=n, dtype=dtype),
        )
        each = graph.ScatterAdd(np.zeros((9, 5), dtype), i, x)
        wanted = np.einsum("nki,nkj->nij", a[..., None] == np.arange(9), b)
        checks.add(each, wanted).add(graph.BatchSum(each), wanted.sum(0))
    return checks


def histograms(checks, length):
    """Of the batch, and of each example at each step of a loop."""
    (i, a), (x, b) = checks.fed(2, n=length, dtype="int64", below=5), checks.fed(2, n=length)
    total = graph.BatchSum(graph.ScatterAdd(np.zeros(5, "float32"), i, x))
    checks.add(total, np.bincount(a.ravel(), b.ravel(), 5))
    (i, a), (x, b) = checks.fed(3, length, n=2, dtype="int64", below=5), checks.fed(length)

    def step(table, row):
        return (graph.ScatterAdd(table, row, x + table[0] % 2),) * 2

    table, wanted = np.zeros((2, 5)), np.zeros((2, 3, 5))
    for turn, n in np.ndindex(3, 2):
        table[n] += np.bincount(a[n, turn], b + table[n, 0] % 2, 5)
        wanted[n, turn] = table[n]
    return checks.add(graph.Scan(step, np.zeros(5, "float32"), i)[1], wanted)


def loops(checks):
    """Each step reads what other threads wrote in the step before."""
    for n, reverse in ((None, False), (3, True), (1100, False)):
        (x, a), (w, b) = checks.fed(5, 6, n=n), checks.fed(6, 6)

        def step(carry, row, w=w):
            new = (carry[::-1] @ w + row) % 7
            return new, graph.ReduceMax(new, 0)

        last, ys = graph.Scan(step, np.ones(6, "float32"), x, reverse=reverse)
        carry, maxima = np.ones(6), np.zeros(a.shape[:-1])
        for turn in range(5)[:: -1 if reverse else 1]:
            carry = (carry[..., ::-1] @ b + a[..., turn, :]) % 7
            maxima[..., turn] = carry.max(-1)
        checks.add(last, carry).add(ys, maxima)
    return checks
