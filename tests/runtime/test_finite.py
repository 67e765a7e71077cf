"""`check_finite` names the node that is to blame, and no other."""

import numpy as np
import pytest

from graphc import graph
from graphc.graph import Log, Sqrt, Where
from graphc.runtime import finite

x = graph.Placeholder((3,), batched=True, name="x")
VALUES = np.array([[1.0, 2, 3], [4, 5, 6], [7, 0, 9]])


def report(fetches, values=VALUES, **options):
    with pytest.raises(graph.NonFiniteError) as caught:
        graph.run(fetches, {x: values}, check_finite=True, **options)
    return str(caught.value)


@pytest.mark.parametrize("batch_size", [None, 2])
def test_the_first_node_its_example_and_its_line(backend, batch_size):
    logs = Log(x, name="logs")
    message = report(graph.BatchMean(graph.Sin(logs) @ np.ones((3, 2))), batch_size=batch_size)
    assert message.startswith("Log logs (3,) made -inf at [1] in example 2, as log(0.0)")
    assert 'logs = Log(x, name="logs")' in message


def test_a_gradient_tells_its_forward_line(backend):
    root = Sqrt(x)
    message = report([root, graph.Grad(root * 2, x)])
    assert message.startswith("The gradient of Sqrt (3,) made inf at [1] in example 2")
    assert "root = Sqrt(x)" in message


def test_a_composite_goes_by_its_own_name(backend):
    assert report(graph.Norm(x * 1e200)).startswith("Norm () made inf in example 0")


def test_the_branch_not_taken_is_not_reported(backend):
    safe = Where(x > 0, Log(x), 0)
    value, _ = graph.run([safe, graph.Grad(safe, x)], {x: VALUES}, check_finite=True)
    np.testing.assert_allclose(value, np.log(np.where(VALUES > 0, VALUES, 1)))
    assert report(safe + 1 / (x - 9)).startswith("Divide (3,) made inf at [2] in example 2")


@pytest.mark.parametrize(
    "through",
    [
        lambda y: y[::-1][::-1].reshape(3, 1)[:, 0],
        lambda y: (y[:, None] * np.ones((3, 2))).sum(1),
        lambda y: graph.Outer(y, np.ones(2)) @ np.ones(2),
        lambda y: graph.Pad(y, [(1, 1)])[np.array([1, 2, 3])],
    ],
)
def test_blame_follows_each_element(backend, through):
    """Example 0 has a NaN in its first element, which is then left out."""
    message = report(through(Sqrt(x))[1:], [[-1, 1, 1], [1, 1, -2]])
    assert message.startswith("Sqrt (3,) made nan at [2] in example 1")


def test_the_step_of_a_scan(backend):
    last, _ = graph.Scan(lambda carry, step: (carry / step, None), 1.0, x)
    assert report(last).startswith("Divide () made inf in example 2, at step 1 of a Scan")


def test_a_host_call(backend):
    assert report(graph.Cholesky(-graph.Outer(x, x))).startswith("Cholesky (3, 3) made nan")


def test_a_bad_feed_is_blamed_itself(backend):
    message = report(graph.Exp(x), [[1, 2, 3], [4, np.nan, 6]])
    assert message.startswith("Placeholder x (3,) already holds nan at [1] in example 1")


def test_a_bad_variable_is_blamed_itself(backend):
    v = graph.Variable(value=[1.0, np.inf, 1.0], name="v")
    for updates in (None, {v: v / 2}):
        assert report(x * v, updates=updates).startswith("Variable v (3,) already holds inf at [1]")


def test_a_mask_of_infinity_is_no_fault_until_it_makes_a_nan(backend):
    masked = Where(x > 0, x, -np.inf)
    assert graph.run(masked + 1, {x: VALUES}, check_finite=True)[2, 1] == -np.inf
    assert report(masked * 0).startswith("Multiply (3,) made nan at [1] in example 2")


def test_a_fault_among_constants(backend):
    assert report(x + 2 * Sqrt(graph.Constant(-1.0))).startswith("Sqrt () made nan, as sqrt(-1.0)")


def test_no_variable_changes_unless_all_is_finite(backend):
    w = graph.Variable(value=np.ones(3))
    updates = {w: w + graph.BatchSum(Log(x))}
    assert report([], updates=updates).startswith("Log")
    np.testing.assert_equal(w.value, 1)
    graph.run([], {x: VALUES[:1]}, updates=updates, check_finite=True)
    np.testing.assert_allclose(w.value, 1 + np.log(VALUES[0]))


def test_nothing_is_traced_when_all_is_finite(backend, monkeypatch):
    monkeypatch.delattr(finite, "_Tracer")
    np.testing.assert_equal(graph.run(x + 1, {x: VALUES}, check_finite=True), VALUES + 1)
