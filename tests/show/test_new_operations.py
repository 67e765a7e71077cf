"""A composite op that `show` has never heard of prints in every form, as its decomposition."""

from dataclasses import dataclass

import numpy as np
import pytest

from graphc import graph
from graphc.ir import Op
from graphc.ops.activations import SoftmaxOp
from graphc.ops.reductions import Statistic
from graphc.ops.views import View
from tests.show.evaluation import formula_value
from tests.show.test_latex import parse
from tests.show.textbook import FEEDS, w


@dataclass(frozen=True)
class SwishOp(Op):
    beta: float

    def infer(self, x):
        return x.type

    def decompose(self, x):
        return x * graph.Sigmoid(self.beta * x)


class RootMeanSquareOp(Statistic):
    def reduce(self, x):
        return graph.Sqrt(self.fold("sum", x * x) / self.count(x))


class SoftminOp(SoftmaxOp):
    def decompose(self, x):
        return graph.Softmax(-x)


class RollOp(View):
    def infer(self, x):
        return x.type

    def decompose(self, x):
        return graph.Concatenate([x[-1:], x[:-1]])


@pytest.mark.parametrize(
    ("op", "meaning"),
    [
        (SwishOp(2.0), lambda x: x / (1 + np.exp(-2 * x))),
        (RootMeanSquareOp((0,)), lambda x: np.sqrt(np.mean(x * x))),
        (SoftminOp((0,)), lambda x: np.exp(-x) / np.exp(-x).sum()),
        (RollOp(), lambda x: np.roll(x, 1)),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_every_form(op, meaning):
    node = op(graph.Pad(w, [(0, 1)], 1.0))
    expected = meaning(np.append(FEEDS[w], 1.0))
    np.testing.assert_allclose(formula_value(node, {w: FEEDS[w]}), expected)
    exec(graph.to_python(node, [w]), names := {})
    np.testing.assert_allclose(names["f"](FEEDS[w]), expected)
    assert op.name in graph.listing(node)
    assert op.name in graph.draw(node)
    assert graph.to_networkx(node).nodes[node]["op"] == op.name
    parse(graph.latex(node))
