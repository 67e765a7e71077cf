"""Large outer products, which a batch of a few examples leaves as their factors."""

import numpy as np
import pytest

from graphc import graph
from graphc.schedule.outer_products import FEW_EXAMPLES
from graphc.schedule.plan import Launch
from tests.schedule.test_plans import plan_of, rows, steps_of
from tests.schedule.test_recomputing import centred, saved

# Each way has to ignore what the other has left in memory.
LENGTHS = [FEW_EXAMPLES + 1, 1, 40, FEW_EXAMPLES, 0, 2, FEW_EXAMPLES + 1]


def whole_numbers(rng, *shape, dtype="float64"):
    return rng.integers(-4, 5, shape).astype(dtype)


@pytest.mark.parametrize(("dtype", "sizes"), [("float32", (170, 101)), ("float64", (176, 96))])
def test_a_total_is_right_at_every_length_however_it_is_read(backend, dtype, sizes):
    a, b = (graph.Placeholder((size,), batched=True, dtype=dtype) for size in sizes)
    ab = graph.Einsum("i,j->ij", a, b)
    ba = graph.Einsum("j,i->ji", b + 1, a[::-1])
    totals = [graph.BatchSum(x) for x in (ab, ba, graph.Einsum("i,j->ij", a, a))]
    fetches = [totals[0], (totals[1].T * 2).reshape(-1), graph.Abs(totals[2]).sum(0)]
    program, rng = graph.compile(fetches, [a, b]), np.random.default_rng(0)
    assert backend != "native" or program.explain().count(f"for up to {FEW_EXAMPLES}") == 6
    for length in LENGTHS:
        x, y = (whole_numbers(rng, length, size, dtype=dtype) for size in sizes)
        wanted = [x.T @ y, (x[:, ::-1].T @ (y + 1) * 2).ravel(), abs(x.T @ x).sum(0)]
        for result, value in zip(program(x, y), wanted):
            np.testing.assert_array_equal(result, value)


def test_a_step_on_stacked_weights_is_right_at_every_length(backend):
    rng = np.random.default_rng(1)
    wanted = whole_numbers(rng, 3, 90, 67)
    w, x = graph.Variable(value=wanted), graph.Placeholder((3, 90), batched=True)
    t = graph.Placeholder((3, 67), batched=True)
    loss = graph.BatchSum((graph.Einsum("gi,gij->gj", x, w) * t).sum())
    step = graph.compile(loss, [x, t], updates={w: w - graph.Grad(loss, w)})
    assert backend != "native" or "for up to" in step.explain()
    for length in LENGTHS:
        xs, ts = whole_numbers(rng, length, 3, 90), whole_numbers(rng, length, 3, 67)
        assert step(xs, ts) == np.einsum("ngi,gij,ngj->", xs, wanted, ts)
        wanted = wanted - np.einsum("ngi,ngj->gij", xs, ts)
        np.testing.assert_array_equal(w.value, wanted)


def test_a_factor_waits_for_the_sweep_of_its_product():
    x = rows(200)
    total = graph.BatchSum(graph.Einsum("i,j->ij", graph.Tanh(x), centred(x)))
    assert any(x.lengths.most for x in steps_of(plan_of([total]), Launch))
    assert saved([total]) == 0
