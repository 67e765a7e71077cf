"""A graph that has been seen before starts from its image in the cache."""

import enum
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

pytest.importorskip("llvmlite")

from graphc import graph
from graphc.backends.native import compiler, llvm
from tests import random_graphs


@pytest.fixture
def plans(tmp_path, monkeypatch):
    """The plans that are made, starting from an empty cache."""
    made, schedule = [], compiler.schedule
    monkeypatch.setenv("GRAPHC_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("GRAPHC_BACKEND", "native")
    monkeypatch.setattr(compiler, "schedule", lambda *a: made.append(a) or schedule(*a))
    return made


def printed_twice(script):
    """The words that a script prints, in one process and then in another."""
    command, root = [sys.executable, "-c", script], Path(__file__).parents[3]
    return [subprocess.check_output(command, text=True, cwd=root).split() for _ in range(2)]


def test_a_second_process_imports_no_scheduler(plans):
    script = (
        "import sys; from graphc import graph; x = graph.Placeholder((2,), batched=True);"
        "print(graph.run(graph.BatchSum(x * x), {x: [[1, 2], [3, 4]]}).sum(),"
        "{'graphc.schedule.planner', 'graphc.backends.native.builder'} <= set(sys.modules))"
    )
    assert printed_twice(script) == [["30.0", "True"], ["30.0", "False"]]


@pytest.mark.skipif(llvm._host_key() is None, reason="needs x86-64 Linux")
def test_a_second_process_does_not_start_llvm(plans):
    script = (
        "import sys; from graphc import graph; x = graph.Placeholder((), batched=True);"
        "print(graph.run(graph.BatchSum(x * x), {x: [1, 2, 3]}),"
        "'llvmlite.binding' in sys.modules)"
    )
    assert printed_twice(script) == [["14.0", "True"], ["14.0", "False"]]


def test_an_image_takes_the_variables_of_the_graph_at_hand(plans):
    for start in (1.0, 5.0):
        x, a, b = graph.Placeholder((3,)), graph.Variable((3,), start), graph.Variable((3,), 2.0)
        step = graph.compile(a - b, [x], updates={b: a * x + [1.0, 2.0, 3.0]})
        assert_array_equal(step(np.full(3, 2.0)), np.full(3, start - 2))
        assert_array_equal(b.value, 2 * start + np.arange(1, 4))
    assert len(plans) == 1
    assert "Multiply" in step.explain()
    assert "in all" in step.profile(np.ones(3))


def looped(x, factor):
    return graph.Scan(lambda carry, _: (carry * factor, None), x, length=2)[0]


ONE_APART = np.arange(1000) == 501


@pytest.mark.parametrize(
    ("build", "function", "choices"),
    [
        (lambda x, c: x * c, lambda x, c: x * c, [0.0, -0.0, 2.0]),
        (lambda x, c: x[0] + c, lambda x, c: x[0] + c, [np.zeros(1000), ONE_APART * 1.0]),
        (lambda x, c: graph.Pad(x, 1, c), lambda x, c: np.pad(x, 1, constant_values=c), [0, -0.0]),
        (looped, lambda x, c: x * c * c, [np.array([1.0, 2.0]), np.array([1.0, 3.0])]),
        (lambda x, c: x[c], lambda x, c: x[c], [0, 1]),
    ],
)
def test_graphs_that_differ_in_one_number_have_their_own_images(plans, build, function, choices):
    values = np.array([3.0, 4.0])
    for choice in choices * 2:
        x = graph.Placeholder((2,))
        result = graph.run(build(x, choice), {x: values})
        assert result.tobytes() == function(values, choice).tobytes()
    assert len(plans) == len(choices)


def test_a_fault_names_the_node_of_the_graph_at_hand(plans):
    for name in ("first", "second"):
        x, i, j = graph.Placeholder((3,)), *(graph.Placeholder(dtype="int64") for _ in range(2))
        y = graph.Gather(x, i, name="other") + graph.Gather(x, j, name=name)
        with pytest.raises(graph.BoundsError, match=f"{name} .* the index 7"):
            graph.run(y, {x: np.ones(3), i: 0, j: 7})
    assert len(plans) == 1


def test_results_have_numpys_own_dtypes(plans):
    for _ in range(2):
        x = graph.Placeholder((2,))
        assert graph.run(x + x, {x: [1, 2]}).dtype is np.dtype(np.float64)
    assert len(plans) == 1


def test_a_batch_may_be_named_by_a_local_enum(plans):
    class Region(enum.StrEnum):
        EDGE = "boundary"

    x = graph.Placeholder(batched=Region.EDGE, default=2.0)
    assert graph.run(graph.BatchSum(x * x), n={Region.EDGE: 3}) == 12


def test_no_array_of_the_users_reaches_the_disk(plans, tmp_path):
    table = np.random.default_rng(0).integers(2**40, size=(5, 4))
    x = graph.Placeholder((5,), True, "int64")
    results = graph.run([(x @ table).sum(), x[:4] * table[0]], {x: np.ones((1, 5))})
    assert [result.sum() for result in results] == [table.sum(), table[0].sum()]
    written = b"".join(path.read_bytes() for path in tmp_path.rglob("*.code"))
    assert written
    assert not any(number.tobytes() in written for number in [*table.flat, *table.sum(1)])


def test_an_array_that_scheduling_only_reshapes_is_found_again(plans):
    for _ in range(2):
        x = graph.Placeholder((2,), batched=True)
        column = graph.Einsum("i,jk->ijk", [3.0, 5.0], x[None])
        assert_array_equal(graph.run(column, {x: [[1, 2]]}), [[[[3, 6]], [[5, 10]]]])
    assert len(plans) == 1


def test_any_one_entry_may_be_lost(plans, tmp_path):
    def double():
        x = graph.Placeholder()
        return graph.run(x + x, {x: 2.0})

    double()
    for entry in list(tmp_path.rglob("*.code")):
        entry.unlink()
        assert double() == 4


def test_random_graphs_are_right_from_their_images(plans, effort):
    seeds = range(20_000, 20_000 + 25 * effort)
    for seed in [*seeds, *seeds]:
        random_graphs.check(seed, random_graphs.on_backend("native"))
    assert len(plans) < 1.5 * len(seeds)
