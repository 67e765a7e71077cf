"""`variables`, `placeholders`, `replace` and `simplify`."""

import numpy as np
import pytest

from graphc import graph
from graphc.graph import Grad, Placeholder, Variable, replace, simplify
from graphc.ir import topological
from graphc.show.simplify import SIMPLIFICATIONS

x = Placeholder((3,), batched=True, name="x")
a, b = Variable(value=[1.0, 2, 3], name="a"), Variable(value=[4.0, 5, 6], name="b")
m = Placeholder((2, 3), name="m")


def test_leaves_come_once_each_in_the_order_in_which_they_were_built():
    fetches = {"one": [b * m + a], "two": (x * b, None)}
    assert graph.variables(fetches) == [a, b]
    assert graph.placeholders(fetches) == [x, m]


def test_leaves_that_a_loop_captures_are_found():
    last, _ = graph.Scan(lambda h, row: (h * a + row, None), b, m)
    assert (graph.variables(last), graph.placeholders(last)) == ([a, b], [m])


def test_replacements_are_simultaneous_and_leave_the_old_graph(backend):
    old = {"d": [a - b]}
    new = replace(old, {a: b, b: a * 2})
    np.testing.assert_equal(graph.run((old, new)), ({"d": [[-3] * 3]}, {"d": [[2, 1, 0]]}))


def test_an_inner_node_of_a_gradient_can_be_replaced_by_numbers(backend):
    h = graph.Exp(a)
    np.testing.assert_equal(graph.run(replace(Grad(h * b, a), {h: [1, 0, 2]})), [4, 0, 12])


@pytest.mark.parametrize(
    ("new", "error", "message"),
    [
        (m, graph.ShapeError, r"a \(3,\) with m \(2, 3\)"),
        (b.astype("float32"), graph.DTypeError, "float32, not float64"),
        (x, graph.BatchError, "in the default batch, but should be unbatched"),
    ],
)
def test_a_node_of_another_type_is_refused(new, error, message):
    with pytest.raises(error, match=message):
        replace(a + 1, {a: new})


def test_a_name_is_no_key():
    with pytest.raises(graph.GraphError, match="nodes as keys"):
        replace(a + 1, {"a": b})


SIMPLER = {
    "gradient_mark": (Grad(a, a, grad_y=b), b),
    "constant_operands": (a * (graph.Constant(2) + 3), a * 5),
    "zero_term": (0 + a - 0, a),
    "first_power": (a**1, a),
    "idle_cast": (a.astype("float64"), a),
    "implicit_broadcast": (m * graph.BroadcastTo(a, (2, 3)), m * a),
    "neutral_one": (1 * a / 1, a),
    "double_negation": (graph.Negative(-a), a),
    "known_choice": (graph.Where(True, a, b), a),
    "identity_view": (graph.Reshape(a, (3,)), a),
    "repeated_view": (m.reshape(6).reshape(3, 2), m.reshape(3, 2)),
    "needless_transpose": (m.T.T, m),
    "slice_of_slice": (graph.Slice(graph.Slice(a, [1], [3]), [1], [2]), graph.Slice(a, [2], [3])),
}


@pytest.mark.parametrize("rewrite", list(SIMPLIFICATIONS), ids=lambda rewrite: rewrite.__name__)
def test_each_simplification(rewrite):
    long, short = SIMPLER[rewrite.__name__]
    steps = [[(x.op, x.type, x.name) for x in topological([y])] for y in (simplify(long), short)]
    assert steps[0] == steps[1]


def test_equal_nodes_are_merged_but_draws_are_not():
    first, second = simplify([graph.Sin(a + 1), graph.Sin(1 + a)])
    assert first is second
    first, second = simplify([graph.RandomNormal(()), graph.RandomNormal(())])
    assert first is not second


def test_simplify_keeps_nans_types_and_stopped_gradients(backend):
    assert np.isnan(graph.run(simplify([m * 0, m - m, m / m]), {m: np.full((2, 3), np.inf)})).all()
    whole = Placeholder((), dtype="int8")
    for node in (whole * 1.0, whole / 1, whole * np.ones(3, "int8"), a * graph.OnesLike(x)):
        assert simplify(node).type == node.type
    np.testing.assert_equal(graph.run(Grad(simplify(a * graph.StopGradient(a)), a)), a.value)
