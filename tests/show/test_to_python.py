"""The source that `to_python` writes runs on NumPy alone."""

import ast

import numpy as np
import pytest
from scipy import special

from graphc import graph
from graphc.graph import Placeholder, to_python
from tests.ops.rows import SEED
from tests.ops.table import ROWS
from tests.show.test_formula import HOSTILE

x = Placeholder((2,), batched=True, name="x")


def function(*arguments, **keywords):
    source = to_python(*arguments, **keywords)
    imports = (node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Import))
    assert {node.names[0].name for node in imports} <= {"numpy", "math"}
    exec(source, names := {})
    return names[keywords.get("name", "f")]


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row.name)
def test_every_operation(row):
    for mix in dict.fromkeys([row.mixes[0], row.mixes[len(row.mixes) // 2], row.mixes[-1]]):
        case = row.case("float64" if "f" in row.kinds else "int64", mix)
        f = function(case.output, list(case.feeds))
        options = {"seed": SEED} if row.reference is None else {}
        case.check(f(*case.feeds.values(), **options))


def test_results_have_the_form_of_the_fetches():
    f = function({"a": (x + 1, None), 2: [graph.BatchSum(x)]}, [x], name="model")
    np.testing.assert_equal(f([[1, 2], [3, 4]]), {"a": ([[2, 3], [4, 5]], None), 2: [[4, 6]]})


@pytest.mark.parametrize("size", [3, 1000])
def test_a_variable_is_written_out_exactly_unless_it_is_an_input(size):
    value = np.random.default_rng(0).standard_normal(size).astype("float32")
    value[:2] = np.nan, -np.inf
    w = graph.Variable(value=value, name="sum")
    np.testing.assert_array_equal(function(-w, [])(), -value, strict=True)
    np.testing.assert_array_equal(function(-w, [w])(np.ones(size)), -np.ones(size))


def test_defaults_are_used():
    scale = Placeholder((), default=3.0)
    np.testing.assert_array_equal(function(x * scale, [x])([[1, 2]]), [[3, 6]])


def test_a_graph_without_a_batched_input_takes_n():
    assert function(graph.RandomNormal((2,), batched=True), [])(n=5, seed=1).shape == (5, 2)


def test_a_mask_is_not_repeated():
    s = Placeholder(name="s")
    assert "&" not in to_python(graph.Grad(s**s, s), [s])


def test_no_nan_is_lost():
    assert np.isnan(function([x * 0, x - x], [x])([[np.inf, np.inf]])).all()


def test_an_index_out_of_range_raises():
    i = Placeholder((), dtype="int64")
    with pytest.raises(IndexError):
        function(x[i], [x, i])([[1, 2]], 2)


@pytest.mark.parametrize("order", range(4))
def test_polygamma_of_either_sign(order):
    z, values = Placeholder((6,)), np.array([-30.3, -2.5001, -0.1, 1e-3, 3.7, 1e6])
    result = function(graph.Polygamma(order, z), [z])(values)
    np.testing.assert_allclose(result, special.polygamma(order, values), rtol=1e-9)


def test_hostile_names_stay_names():
    leaves = [Placeholder((), name=name) for name in [*HOSTILE, "f", "sigmoid"]]
    f = function({'"""\n': [graph.Sigmoid(leaf) for leaf in leaves]}, leaves)
    numbers = np.linspace(-1, 1, len(leaves))
    np.testing.assert_allclose(f(*numbers)['"""\n'], special.expit(numbers))


class Opaque(graph.CustomOp):
    def infer(self, x):
        return [(x.shape, x.dtype)]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((x + 1, []), r"x \(2,\) is not among the inputs"),
        ((x + 1, [x, x]), "twice"),
        ((x + 1, [x + 1]), "must be a Placeholder or a Variable"),
        ((x + 1, [x], "f(): pass #"), "another identifier"),
        ((graph.Variable((2,), name="w") + x, [x]), r"w \(2,\) has no value"),
        ((Opaque()(x), [x]), "cannot write Opaque"),
    ],
)
def test_mistakes_are_named(arguments, message):
    with pytest.raises(graph.GraphError, match=message):
        to_python(*arguments)
