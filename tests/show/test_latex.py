"""LaTeX, checked by Matplotlib's parser, and the display in notebooks."""

import pytest

from graphc import graph
from graphc.graph import Grad, Placeholder, latex
from tests.ops.table import ROWS
from tests.show.test_formula import HOSTILE
from tests.show.textbook import CASES, A, X, logistic, mu, s, sigma, v, w


def parse(text):
    mathtext = pytest.importorskip("matplotlib.mathtext")
    mathtext.MathTextParser("path").parse(f"${text}$")


def test_the_parser_refuses_what_is_not_latex():
    with pytest.raises(ValueError, match="frac"):
        parse(r"\frac{x")


@pytest.mark.parametrize("name", CASES)
def test_textbook_formulas_parse(name):
    parse(latex(CASES[name][0]))


def test_operations_parse(effort):
    for row in ROWS[:: 1 if effort > 1 else 6]:
        if (
            len(text := latex(row.case("float64" if "f" in row.kinds else "int64").output))
            < 400 * effort
        ):
            parse(text)


@pytest.mark.parametrize(
    ("node", "text"),
    [
        (Grad(logistic, w), r"X^{\top} \, \left(\sigma\left(X \, w\right) - y\right)"),
        (w @ A @ v, r"w^{\top} \, A \, v"),
        (A @ (w * mu), r"A \, \left(w \odot \mu\right)"),
        (Grad(graph.LogDet(A), A), r"A^{-\top}"),
        (1e-8 / graph.Sqrt(s), r"\frac{10^{-8}}{\sqrt{s}}"),
        (X**2, r"X^{\circ 2}"),
        (graph.Sigmoid(sigma), r"\operatorname{sigmoid}\left(\sigma\right)"),
    ],
)
def test_exact_text(node, text):
    assert latex(node) == text


@pytest.mark.filterwarnings("ignore:.*[Gg]lyph")
def test_hostile_names_stay_text_and_stay_apart():
    leaves = [Placeholder((), name=name) for name in HOSTILE]
    parse(latex(sum(leaves)))
    terms = latex(graph.Stack(leaves)).split(", ")
    assert len(set(terms)) == len(leaves)
    assert not any("$" in term or "\n" in term for term in terms)


def test_a_notebook_shows_the_formula():
    gradient = Grad(logistic, w)
    assert gradient._repr_latex_() == rf"$\displaystyle {latex(gradient)}$"
    assert r"\begin{aligned}" in CASES["logistic Hessian"][0]._repr_latex_()


def test_a_notebook_falls_back_on_the_repr():
    h = s
    for _ in range(1000):
        h = graph.Sin(h)
    assert [node._repr_latex_() for node in (h, s, Grad(s, w))] == [None] * 3
