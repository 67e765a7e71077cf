"""Each rewrite of the algebra: what it gives, that no other does, and that it is true by itself."""

import numpy as np
import pytest

from graphc import graph
from graphc.graph import BatchMean, BatchSize, BatchSum, Grad, Jacobian, Where, formula
from graphc.ops.primitives import Iota
from graphc.show.algebra import reading
from graphc.transforms.rewriting import Rewrites
from tests.show.evaluation import formula_value
from tests.show.textbook import FEEDS, A, W, X, b, r, s, t, v, w, x

label = graph.Placeholder((), dtype="int64", name="label")
positions = Iota(3)()
same = positions[:, None] == positions

EXAMPLES = {
    "lone_factor": (graph.Sin(A.T.T) - graph.Sin(A), "zeros((3, 3))"),
    "zero_product": (0 * s, "0"),
    "nested_products": ((2 * s) * (3 * r), "6 * s * r"),
    "like_factors": (s * r * s / r, "s ** 2"),
    "identity_factor": (np.eye(3) @ w, "w"),
    "factors_out_of_sums": ((s * w).sum() / s, "sum(w)"),
    "like_terms": (s + r + 2 * s, "3 * s + r"),
    "broadcast_last": (graph.Sin(graph.BroadcastTo(s, (4,))).sum(), "4 * sin(s)"),
    "nested_sums": (s - (r + graph.Sin(s)), "s - r - sin(s)"),
    "common_number": (2 * s - 2 * r, "2 * (s - r)"),
    "cancelling_terms": (s * (1 - r) - (1 - s) * r, "s - r"),
    "common_factor": (A @ w + A @ v, "A @ (w + v)"),
    "cancelling_factors": (s * (r / s - 1), "r - s"),
    "conjugate_factors": ((1 - s) * (1 + s), "1 - s ** 2"),
    "numeric_power": (s**3 * s**-1, "s ** 2"),
    "raised_power": (s * s ** (r - 1), "s ** r"),
    "inverse_functions": (graph.Exp(graph.LogSoftmax(w)), "softmax(w)"),
    "sum_of_one_hot": (s * graph.OneHot(label, 4).sum(), "s"),
    "inverse_of_transpose": (graph.Inverse(A.T).T, "linalg.inv(A)"),
    "needless_reshape": (W.reshape(12).reshape(3, 1, 4).reshape(3, 4), "W"),
    "scalars_out_of_linear": ((s * w)[1:] / s, "w[1:]"),
    "shared_factors_out_of_batch": (BatchSum(s * x) / s, "batch_sum(x)"),
    "batch_mean": (BatchSum(x) / BatchSize(x), "batch_mean(x)"),
    "like_linear_terms": (BatchMean(t) - BatchMean(graph.Sin(t)), "batch_mean(t - sin(t))"),
    "equal_positions": (same * 2.0, "2 * eye(3)"),
    "positive_count": (Where(3.0 * same > 0, s, 0), "s * eye(3)"),
    "known_logic": (~(s < r) & True, "s >= r"),
    "cast_inwards": (graph.Full((3,), 2, "int32") * w, "2 * w"),
    "known_choice": (Where(s > r, w, w), "w"),
    "identity_mask": (Jacobian(X @ w, w), "X"),
    "repeated_choice": (Where(w > 0, v * Where(w > 0, b, 0), 0), "where(w > 0, v * b, 0)"),
    "like_branches": (Where(w > 0, 2 * v, v), "v * where(w > 0, 2, 1)"),
    "repeated_mask": ((w > 0) * v * (w > 0), "v * (w > 0)"),
    "shared_tie": (Grad(graph.Maximum(w, v), w), "heaviside(w - v, 0.5)"),
}


def test_every_rewrite_has_an_example():
    assert sorted(rewrite.__name__ for rewrite in reading.REWRITES) == sorted(EXAMPLES)


@pytest.mark.parametrize("name", EXAMPLES)
def test_rewrite(name, monkeypatch):
    node, text = EXAMPLES[name]
    feeds = {**FEEDS, label: np.int64(2)}
    assert formula(node) == text
    value = graph.run(node, feeds, backend="numpy")
    np.testing.assert_allclose(formula_value(node, feeds), value)

    rows = reading.REWRITES._rows
    for alone in (False, True):
        table = Rewrites()
        table._rows = [row for row in rows if (row[1].__name__ == name) == alone]
        monkeypatch.setattr(reading, "REWRITES", table)
        assert alone or formula(node) != text
        np.testing.assert_allclose(formula_value(node, feeds), value)


def test_what_a_formula_cancels_still_runs(backend):
    nodes = [s * 0, s - s, s / s]
    assert [formula(node) for node in nodes] == ["0", "0", "1"]
    assert np.isnan(graph.run(nodes, {s: np.inf})).all()
