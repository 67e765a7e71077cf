"""Formulas read as a textbook's do, and evaluate to what they stand for."""

import ast

import numpy as np
import pytest

from graphc import graph, nn
from graphc.graph import Grad, Hessian, Jacobian, Placeholder, formula
from graphc.ir import Op
from tests.show.evaluation import evaluate, formula_value, operations
from tests.show.textbook import CASES, FEEDS, A, B, W, X, Y, logistic, r, s, t, v, w, x, y

HOSTILE = [
    *("a b", "a", "a", 'say "hi"', "x<y>&", "$\\alpha$", "}{", "line\nbreak", "2x", "t1", "t#"),
    *("lambda", "sin", "sum", "np", "变量", "α", "ﬁ", "fi", "", "__debug__", "w1", "w_1"),  # noqa: RUF001
]


def test_textbook_forms_are_the_derivatives(backend):
    values = {leaf.name: value for leaf, value in FEEDS.items()}
    batched = {leaf.name for leaf in FEEDS if leaf.batched}
    results = graph.run({name: node for name, (node, _) in CASES.items()}, FEEDS)
    for name, (node, textbook) in CASES.items():
        each = evaluate(textbook, values, batched, len(FEEDS[x]))
        np.testing.assert_allclose(results[name], each if node.batched else each[0], err_msg=name)


@pytest.mark.parametrize("name", CASES)
def test_formula_equals_the_textbook_and_is_as_short(name):
    node, textbook = CASES[name]
    values = {leaf.name: value for leaf, value in FEEDS.items()}
    batched = {leaf.name for leaf in FEEDS if leaf.batched}
    ours, theirs = (evaluate(text, values, batched, 7) for text in (formula(node), textbook))
    np.testing.assert_allclose(ours, theirs, strict=True)
    assert operations(formula(node)) <= operations(textbook) + 1, formula(node)


@pytest.mark.parametrize("name", CASES)
def test_no_bracket_is_needless(name):
    text = formula(CASES[name][0])
    assert text.count("(") <= ast.unparse(ast.parse(text)).count("(")


@pytest.mark.parametrize(
    ("node", "text"),
    [
        (Grad(logistic, w), "X.T @ (sigmoid(X @ w) - y)"),
        (Grad(w @ A @ w, w), "(A + A.T) @ w"),
        (x @ W, "x @ W"),
        (W.T @ v, "W.T @ v"),
        ((A.T @ B).T, "B.T @ A"),
        (s - (r - s * r), "s - r + s * r"),
        (s / (r * graph.Sin(s)), "s / (r * sin(s))"),
        ((-s) ** r, "(-s) ** r"),
        ((s**r) ** s, "(s ** r) ** s"),
        ((s**2) ** 0.5, "sqrt(s ** 2)"),
        ((s > 0) & (r < s), "(s > 0) & (r < s)"),
        (0.1 * s * 3, "0.3 * s"),
        (s / 3, "s / 3"),
        (graph.Pad(s, []), "s"),
        (graph.BroadcastTo(s, (4,)).sum() * 2, "8 * s"),
        (graph.Trace(s * np.eye(3)) + (r * np.eye(4)).sum(), "3 * s + 4 * r"),
        (
            graph.Maximum(graph.Minimum(s, -1) * r, -1) ** -s,
            "maximum(r * minimum(s, -1), -1) ** -s",
        ),
        (Grad(w.sum(), w), "ones(3)"),
        (Hessian(w.sum(), w), "zeros((3, 3))"),
        (Y - Y.mean(1, keepdims=True), "Y - mean(Y, axis=1, keepdims=True)"),
        (Grad(graph.Where(s > 0, graph.Sqrt(s), 0), s), "where(s > 0, 1 / (2 * sqrt(s)), 0)"),
        (
            Jacobian(graph.Stack([s * graph.Cos(r), s * graph.Sin(r)]), [s, r]),
            "array([[cos(r), -s * sin(r)], [sin(r), s * cos(r)]])",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_exact_text(node, text):
    assert formula(node) == text


def test_the_usual_loss_reads_without_the_checks_of_its_labels():
    label = Placeholder((), True, "int64", name="label")
    loss = graph.BatchMean(nn.softmax_cross_entropy(x @ W, label))
    assert formula(loss) == "-batch_mean(log_softmax(x @ W)[label])"
    assert formula(Grad(loss, W)) == "batch_mean(outer(x, softmax(x @ W) - eye(4)[label]))"


def test_the_size_of_the_batch_is_defined_in_the_formulas_words():
    gradient = Grad(graph.BatchMean((x @ w - t) ** 2), x)
    assert formula(gradient).splitlines()[-1] == "2 * (x @ w - t) * w / n"
    expected = 2 * np.outer(FEEDS[x] @ FEEDS[w] - FEEDS[t], FEEDS[w]) / 7
    np.testing.assert_allclose(formula_value(gradient, FEEDS), expected)


def test_a_long_shared_part_gets_a_line_under_its_own_name():
    hidden = graph.Tanh(X @ w, name="h")
    assert formula(hidden * graph.Sin(hidden) + y) == "h = tanh(X @ w)\nh * sin(h) + y"


def test_a_scan_is_a_loop():
    last, _ = graph.Scan(lambda h, row: (graph.Tanh(A @ h + row), None), w, X)
    expected = FEEDS[w]
    for row in FEEDS[X]:
        expected = np.tanh(FEEDS[A] @ expected + row)
    assert "for i in range(5):" in formula(last)
    np.testing.assert_allclose(formula_value(last, FEEDS), expected)


def test_two_draws_stay_two():
    assert formula(graph.RandomNormal(()) - graph.RandomNormal(())).endswith("noise1 - noise2")


def test_an_op_without_a_word_prints_as_its_decomposition():
    class Twice(Op):
        def infer(self, x):
            return x.type

        def decompose(self, x):
            return x + x

    assert formula(Twice()(s) * r) == "2 * s * r"


def test_sharing_costs_nothing():
    h = s
    for _ in range(100):
        h = graph.Sin(h) + graph.Cos(h)
    assert len(formula(Grad(h, s))) < 10_000


def test_a_deep_formula_is_cut_into_lines_that_python_can_run():
    h = s
    for _ in range(2000):
        h = graph.Sin(h)
    np.testing.assert_allclose(formula_value(Grad(h, s), {s: 1.0}), 4.415885002312244e-05)


def test_a_cast_is_left_out_only_beside_a_float():
    small = Placeholder((), dtype="int8", name="small")
    feeds = {small: np.int8(100), s: np.float64(0.5)}
    assert formula(s * small) == "s * small"
    positive = s > 0
    for node, expected in [(2 * (small * graph.Exp(s)), 200), (-(positive * graph.Exp(s)), -1)]:
        np.testing.assert_allclose(formula_value(node, feeds), expected * np.exp(0.5))


def test_a_condition_on_bare_numbers_is_negated_as_a_condition():
    assert formula_value(~(graph.Constant(1.0) >= 0), {}) == np.False_
    assert formula_value((graph.Constant(1.0) >= 0).astype("int8"), {}) == 1


def test_so_is_one_on_a_carry_that_starts_as_a_bare_number():
    def step(total, value):
        return graph.Where(~((total > -1) & (total < 1)), total, total + 2 + 0 * value), None

    assert formula_value(graph.Scan(step, 0.0, y)[0], FEEDS) == 2


def test_a_tie_is_not_taken_for_a_guard():
    z = graph.LogAddExp(s, r)
    assert formula(Grad(z, s)) == "sigmoid(s - r)"
    np.testing.assert_allclose(formula_value(Grad(graph.Minimum(z, z), s), {s: 1.0, r: 1.0}), 0.5)


def test_numbers_that_overflow_are_not_merged():
    assert formula(s * 1e200 * 1e200) == "1e+200 * 1e+200 * s"


def test_hostile_names_do_not_change_the_meaning():
    leaves = [Placeholder((), name=name) for name in [*HOSTILE, None]]
    shared = graph.Sin(graph.Sin(leaves[0]) + 1)
    text = formula(shared * graph.Cos(shared) + sum(2**i * leaf for i, leaf in enumerate(leaves)))
    notes = iter(line for line in text.splitlines() if line.startswith("#"))
    note, names = next(notes), []
    for leaf in leaves:
        # A comment tells, in the leaves' order, the name of each that could not keep its own.
        keeps = leaf.name not in names and (f" {leaf.name!r} " not in note or leaf.name == "a")
        names.append(leaf.name if keeps and leaf.name is not None else note[2:].split(":")[0])
        note = note if names[-1] == leaf.name else next(notes, "")
    assert len(set(names)) == len(leaves)
    numbers = np.linspace(0.1, 0.9, len(leaves))
    inner = np.sin(np.sin(numbers[0]) + 1)
    expected = inner * np.cos(inner) + numbers @ 2.0 ** np.arange(len(leaves))
    np.testing.assert_allclose(evaluate(text, dict(zip(names, numbers))), [expected])


def test_a_leaf_keeps_a_name_of_numpys_that_the_formula_does_not_use():
    assert formula(Placeholder((), name="mean") + Placeholder((), name="e")) == "mean + e"


def test_what_is_not_one_node_is_refused():
    with pytest.raises(graph.GraphError, match="one at a time"):
        formula(Grad(s * r, [s, r]))
    with pytest.raises(graph.GraphError, match="no gradient for r"):
        formula(Grad(s, r))
