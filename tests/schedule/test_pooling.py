"""Products that a sum adds up, and that share one partial result."""

import numpy as np
import pytest

from graphc import graph
from graphc.schedule.plan import Launch
from tests.schedule.test_outer_products import whole_numbers
from tests.schedule.test_plans import plan_of, rows, steps_of, weights


def outer_sum(a, b):
    return graph.BatchSum(graph.Einsum("i,j->ij", a, b))


@pytest.mark.parametrize(("dtype", "size"), [("float32", 7), ("float32", 130), ("float64", 50)])
def test_a_sum_of_products_is_right_at_every_length(backend, dtype, size):
    a, b, c = inputs = [graph.Placeholder((size,), batched=True, dtype=dtype) for _ in range(3)]
    late = b - graph.Sign(graph.BatchSum(b))  # It takes a second sweep.
    fetched = outer_sum(c, c + 2)
    parts = [outer_sum(a, b), outer_sum(b, c), -outer_sum(c, a), -outer_sum(a + 1, a - 1)]
    parts += [outer_sum(late, c + 1), outer_sum(a + 2, late), fetched, 3]
    program = graph.compile([sum(parts), fetched], inputs)
    assert sum(x.begins is False for x in steps_of(plan_of([sum(parts)]), Launch)) >= 3
    rng = np.random.default_rng(0)
    for length in (5000, 1, 0, 17):
        x, y, z = (whole_numbers(rng, length, size, dtype=dtype) for _ in range(3))
        v = y - np.sign(y.sum(0))
        wanted = x.T @ y + y.T @ z - z.T @ x - (x + 1).T @ (x - 1) + v.T @ (z + 1) + (x + 2).T @ v
        total, alone = program(x, y, z)
        np.testing.assert_array_equal(alone, z.T @ (z + 2))
        np.testing.assert_array_equal(total, wanted + z.T @ (z + 2) + 3)


def test_a_sum_of_many_products_over_a_long_batch_keeps_its_digits():
    x, scales = rows(40), 1 + np.arange(30, dtype="float32") / 64
    total = sum(outer_sum(x * scale, x + scale) for scale in scales)
    data = np.random.default_rng(0).random((100_000, 40), np.float32)
    wide, weight = data.astype("float64"), scales.astype("float64")
    wanted = wide.T @ wide * weight.sum() + wide.sum(0)[:, None] * (weight @ weight)
    np.testing.assert_allclose(graph.run(total, {x: data}, backend="native"), wanted, rtol=3e-7)


def test_the_memory_for_a_gradient_does_not_grow_with_the_uses_of_its_weight():
    def shared_bytes(uses):
        w, y = weights(100, 100), rows(100)
        for _ in range(uses):
            y = graph.Tanh(y @ w)
        return plan_of([graph.Grad(graph.BatchSum(y.sum()), w)]).shared_bytes

    assert shared_bytes(20) < 1.1 * shared_bytes(2)
