"""Lowering: each clean-up alone, merging, folding, and the checks that must survive."""

import cProfile
import pstats

import numpy as np
import pytest

from graphc import graph as g
from graphc.ir import Constant, Leaf
from graphc.ops.primitives import CheckIndex, Elementwise
from graphc.transforms.lower import lower
from graphc.transforms.lower.cleanups import CLEANUPS
from tests.transforms.lowered import closed, everything, loops, plain, values, words

SPECIAL = [0.0, -0.0, 1.0, -2.5, np.inf, -np.inf, np.nan, 5e-324, 3e38]

x, y = g.Placeholder((4, 6), True), g.Placeholder((4, 6))
row, column = g.Placeholder((6,)), g.Placeholder((4, 1))
mask = g.Placeholder((4, 6), True, bool)
count = g.Placeholder((6,), True, "int64")
narrow = g.Placeholder((6,), True, "float32")
empty = g.Placeholder((4, 0), True)

# The rewrite, a graph whose root it applies to, and what is left after all the clean-ups.
CASES = [
    ("empty_result", g.Exp(empty), "Broadcast BatchBroadcast"),
    ("empty_operand", g.ReduceProd(empty, 1), "Broadcast BatchBroadcast"),
    ("empty_operand", empty @ g.Placeholder((0, 3)), "Broadcast BatchBroadcast"),
    ("empty_operand", g.Pad(empty, 1, -0.0), "Broadcast BatchBroadcast"),
    ("elementwise_before_broadcast", g.Exp(g.BroadcastTo(row, (4, 6))), "exp Broadcast"),
    ("elementwise_before_broadcast", x + g.BroadcastTo(column, (4, 6)), "add"),
    ("elementwise_before_broadcast", g.ZerosLike(x) - y, "subtract BatchBroadcast"),
    ("work_before_batch_broadcast", g.ReduceMax(g.OnesLike(x), 0), "Broadcast BatchBroadcast"),
    ("neutral_one", 1 * x, ""),
    ("neutral_one", x / 1, ""),
    ("neutral_zero", x + -0.0, ""),
    ("neutral_zero", x - 0.0, ""),
    ("neutral_zero", 0 + count, ""),
    ("double_negation", g.Negative(-x), ""),
    ("double_negation", ~~mask, ""),
    ("negated_term", x + -y, "subtract"),
    ("negated_term", -x + y, "subtract"),
    ("negated_term", x - -y, "add"),
    ("negated_factor", -x * -y, "multiply"),
    ("negated_factor", 3 / -x, "divide"),
    ("minus_one", x * -1, "negative"),
    ("square", x * x, "square"),
    ("division_by_power_of_two", x / -8, "multiply"),
    ("known_choice", g.Where(~mask, x, y), "where"),
    ("known_choice", g.Where(False, x, row), "Broadcast BatchBroadcast"),
    ("known_choice", g.Where(mask, x, x), ""),
    ("repeated_mask", mask & mask, ""),
    ("repeated_mask", count | count, ""),
    ("needless_cast", g.Cast(g.Cast(narrow, "float64"), "float32"), ""),
    ("repeated_check", CheckIndex(5)(CheckIndex(4, False)(count)), "CheckIndex"),
    ("reduction_of_one", g.ReduceMax(column, 1), "Reshape"),
    ("batch_sum_at_source", g.BatchSum(g.Outer(count, count)), "Contract"),
    ("batch_sum_at_source", g.BatchSum(g.Outer(count, count).T), "Contract Transpose"),
    ("identity_view", g.Slice(x, (0, 0), (4, 6)), ""),
    ("identity_view", g.Pad(x, 0), ""),
    ("repeated_view", g.Reshape(g.Reshape(x, (24,)), (3, 8)), "Reshape"),
    ("needless_transpose", x.T.T, ""),
    ("needless_transpose", column.T, "Reshape"),
    ("view_before_broadcast", g.BroadcastTo(column, (3, 4, 6)).T, "Reshape Broadcast"),
    ("view_before_broadcast", g.BroadcastTo(row, (4, 6))[1:, ::-2], "Reshape Slice Broadcast"),
    ("view_before_broadcast", g.BroadcastTo(row, (4, 6)).reshape(2, 2, 3, 2), "Reshape Broadcast"),
    ("slice_of_slice", x[::-1, 1:][1::2, ::-2], "Slice"),
    ("slice_of_concatenation", g.Concatenate([x, y])[:4:-1], "Slice BatchBroadcast"),
    ("needless_pieces", g.Concatenate([y, empty], 1), "BatchBroadcast"),
]

# What a careless rewrite would change.
TRAPS = [
    x * 0,
    CheckIndex(3)(CheckIndex(4)(count)),
    x - x,
    x / x,
    x + 0.0,
    0.0 - x,
    x / 3,
    narrow / 2.0**-140,
    g.Cast(g.Cast(x, "float32"), "float64"),
    g.Cast(g.Cast(count, "int8"), "int64"),
    g.Pad(g.Pad(x, 1, 0.0), 1, -0.0),
    g.Pad(x, 2)[1:5],
    g.Concatenate([x, y])[3:5],
    g.Flip(x, 1),
    g.BroadcastTo(row, (4, 6)).reshape(3, 8),
]


def assert_same_bits(a, b):
    for got, wanted in zip(values(a, SPECIAL), values(b, SPECIAL), strict=True):
        np.testing.assert_array_equal(got, wanted, strict=True)
        assert (np.signbit(got) == np.signbit(wanted))[got == got].all()


@pytest.mark.parametrize(("name", "root", "left"), CASES, ids=[case[0] for case in CASES])
def test_a_cleanup_applies_and_changes_no_bit(name, root, left):
    rewrite = next(rewrite for rewrite in CLEANUPS if rewrite.__name__ == name)
    before = plain(closed(root))
    after = rewrite(*before.outputs)
    assert after is not None
    assert_same_bits(before.with_roots([after]), before)
    assert_same_bits(lower(closed(root)), before)
    assert words(lower(closed(root))) == left


def test_every_cleanup_has_a_case():
    assert {rewrite.__name__ for rewrite in CLEANUPS} == {case[0] for case in CASES}


@pytest.mark.parametrize("root", TRAPS)
def test_what_only_looks_neutral_stays(root):
    assert words(lower(closed(root))) == words(plain(closed(root)))
    assert_same_bits(lower(closed(root)), plain(closed(root)))


def test_operands_are_cast_and_nothing_is_weak():
    lowered = lower(closed(narrow * 0.1 + count, narrow / g.BatchSize(narrow), count < 2.5))
    for node in lowered.nodes():
        assert not node.weak
        if isinstance(node.op, Elementwise) and node.op.function != "cast":
            assert len({operand.dtype for operand in node.inputs}) == 1
    assert [y.dtype for y in lowered.outputs] == [np.float64, np.float32, bool]


def test_a_node_that_only_names_its_batch_is_not_computed():
    assert words(lower(closed(g.BatchIndex(g.Exp(x))))) == "BatchIndex"


def test_equal_nodes_merge():
    table = np.arange(600.0).reshape(100, 6)
    first, second = lower(closed(g.Exp(row * table + 2), g.Exp(2 + table.copy() * row))).outputs
    assert first is second


def test_large_constants_that_differ_in_one_element_stay_apart():
    a = np.arange(10_000.0)
    b = a.copy()
    b[1] = -1
    got = values(lower(closed(Constant(a), Constant(b))))
    np.testing.assert_array_equal(got, [a, b])


def test_constants_fold():
    (result,) = lower(closed(g.Softmax(Constant([1.0, 1.0, 2.0]) @ np.eye(3))[2] * 2)).outputs
    assert result.value == pytest.approx(2 * np.e / (2 + np.e))


def test_folding_makes_nothing_large():
    large = (g.Full((1000, 1000), 2.0) * 3, g.Pad(np.arange(3.0), 5000), g.Tril(np.ones((99, 99))))
    assert all(x.size < 100 for x in lower(closed(*large)).nodes() if isinstance(x, Constant))


def test_new_nodes_name_the_users_node():
    soft = g.Softmax(x)
    assert {node.provenance.owner for node in everything(lower(closed(soft)))} == {soft}


def test_an_index_is_checked_although_its_value_is_not_needed(backend):
    index = g.Placeholder((), True, "int64")
    unread = g.ZerosLike(row[index])
    assert [type(x.op) for x in lower(closed(unread)).checks] == [CheckIndex]
    with pytest.raises(g.BoundsError, match="index 6"):
        g.run(unread, {row: np.ones(6), index: [0, 6]})


def test_a_constant_index_out_of_range_raises_when_it_runs(backend):
    program = g.compile(g.Gather(row, Constant(3) * 2), [row])
    with pytest.raises(g.BoundsError, match="index 6"):
        program(np.ones(6))


def test_a_deep_chain_lowers():
    h = row
    for _ in range(3000):
        h = g.Negative(-(g.Sin(h) * 1))
    assert words(lower(closed(h))).split() == ["sin"] * 3000


def test_a_loop_and_its_gradient_run_forwards_once():
    last, _ = g.Scan(lambda h, step: (g.Tanh(h * row + step), None), np.zeros(6), x)
    lowered = lower(closed(last, g.Grad(last, row), g.Grad(last, x)))
    assert [loop.reverse for loop in loops(lowered)] == [False, True, True]
    assert words(lowered).count("tanh") == 1


def test_a_loop_keeps_only_what_is_read():
    def step(carry, xs):
        a, b, c = carry
        return (a + b * xs[0], g.Sin(b), g.Exp(c) * row), (g.Cos(a), xs[1] * c)

    (a, _, _), _ = g.Scan(step, (row, row, row), (y, g.Tanh(y)))
    lowered = lower(closed(a))
    assert words(lowered) == "Scan multiply add sin Output"
    assert (loops(lowered)[0].carries, len(loops(lowered)[0].body.inputs)) == (2, 3)


def test_unbatched_results_of_a_loop_need_no_examples():
    (scale, total), _ = g.Scan(
        lambda c, step: ((c[0] * row, c[1] + c[0] * step), None), (row, row), x
    )
    lowered = lower(closed(scale, total))
    assert [y.inputs[0].batch for y in lowered.outputs] == [None, True]


def test_a_body_is_closed():
    weight = g.Variable(value=np.ones(6))
    last, _ = g.Scan(lambda h, _: (g.Dropout(h * weight, 0.5), None), row, length=3)
    (loop,) = loops(lower(closed(last)))
    leaves = [node for node in loop.body.nodes() if isinstance(node.op, Leaf)]
    assert {node for node in leaves if not isinstance(node, Constant)} == set(loop.body.inputs)
    assert "Seed" not in words(loop.body)


def test_slices_of_a_concatenation_find_their_pieces_in_linear_time():
    def calls(count):
        pieces = [g.Placeholder((2,)) for _ in range(count)]
        joined = g.Concatenate(pieces)
        computation = closed(*(joined[2 * i : 2 * i + 2] for i in range(count)))
        with cProfile.Profile() as profile:
            lowered = lower(computation)
        assert all(found is piece for found, piece in zip(lowered.outputs, pieces, strict=True))
        return pstats.Stats(profile).total_calls

    assert calls(400) < 4.4 * calls(100)
