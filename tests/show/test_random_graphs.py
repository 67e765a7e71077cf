"""What is shown of a random graph evaluates to what running it gives."""

import ast
from dataclasses import replace

import numpy as np
import pytest

from graphc import graph
from graphc.ir import topological
from graphc.ops.random import RandomOp
from tests import random_graphs
from tests.ops.rows import EXAMPLES
from tests.ops.table import ROWS
from tests.show.evaluation import formula_value


def through_python(case):
    source = graph.to_python(case.computation.roots, list(case.feeds))
    exec(source, names := {})
    (function,) = (x for x in ast.parse(source).body if getattr(x, "name", None) == "f")
    extra = [x.arg for x in function.args.args[len(case.feeds) :]]
    options = {name: random_graphs.RUN_SEED if name == "seed" else case.n for name in extra}
    return [np.array(x) for x in names["f"](*case.feeds.values(), **options)]


def through_simplify(case):
    roots = graph.simplify(case.computation.roots)
    assert len(topological(roots)) <= len(case.computation.nodes())
    return random_graphs.on_backend()(replace(case, outputs=roots, updates={}))


def compare_formulas(seed):
    """Compares where both are finite, as a formula may move a NaN, and counts those elements."""
    case = random_graphs.generate(seed)
    nodes = case.computation.nodes()
    bodies = [x for node in nodes if hasattr(node.op, "body") for x in node.op.body.nodes()]
    draws = any(isinstance(x.op, RandomOp) for x in nodes + bodies)
    if draws or not case.n or any(x.batch == "other" for x in nodes):
        return 0
    stored = [x for x in nodes if isinstance(x, graph.Variable | graph.Constant) and x.size > 1]
    stored += [x for x in graph.variables(case.computation.roots) if x.size <= 1]
    names = {
        x: graph.Placeholder(x.shape, dtype=x.dtype, name=f"v{i}") for i, x in enumerate(stored)
    }
    feeds = case.feeds | {new: old.value for old, new in names.items()}
    # A formula leaves out casts between floats, so it may round as the narrowest of them does.
    precision = 5e-3 if any(x.dtype == np.float16 for x in nodes + bodies) else 1e-5
    compared = 0
    roots = graph.replace(case.computation.roots, names)
    for root, (wanted, play) in zip(roots, random_graphs.expected(case)):
        got = formula_value(root, feeds, case.n)
        assert got.shape == wanted.shape, graph.formula(root)
        finite = np.isfinite(got) & np.isfinite(wanted)
        scale = abs(wanted[finite].astype(float)).max(initial=0)
        slack = 30 * play + precision * (1 + scale)
        assert (abs(got[finite].astype(float) - wanted[finite]) <= slack).all(), graph.formula(root)
        compared += finite.sum()
    return compared


def test_formulas(effort):
    assert sum(map(compare_formulas, range(60 * effort))) > 1000


def test_python_source(effort):
    for seed in range(60 * effort):
        random_graphs.check(seed, through_python)


def test_simplify_keeps_values(backend, effort):
    for seed in range((40 if backend == "numpy" else 6) * effort):
        random_graphs.check(seed, through_simplify)


@pytest.mark.parametrize("row", [row for row in ROWS if row.reference], ids=lambda row: row.name)
def test_the_formula_of_every_operation_and_of_its_gradient(row):
    case = row.case("float64" if "f" in row.kinds else "int64")
    np.testing.assert_allclose(
        formula_value(case.output, case.feeds, EXAMPLES), case.expected(), 1e-6, 1e-9
    )
    floats = [x for x in case.feeds if x.dtype.kind == "f"]
    if row.differentiable and floats and case.output.dtype.kind == "f":
        gradient = graph.Grad(graph.Sin(case.output), floats[-1], unconnected="zeros")
        expected = graph.run(gradient, case.feeds, backend="numpy")
        np.testing.assert_allclose(
            formula_value(gradient, case.feeds, EXAMPLES), expected, 1e-5, 1e-7
        )
