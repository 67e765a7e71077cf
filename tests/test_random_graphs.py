"""Random graphs give the same results every way that they can run. `--effort` draws more."""

import inspect
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytest

from graphc import graph, ops
from graphc.ir import Output, rebuild, topological, with_inputs
from graphc.ops.primitives import ScanOp
from graphc.transforms.lower import lower
from graphc.transforms.optimize import optimize
from tests import random_moves
from tests.random_graphs import (
    Case,
    Draw,
    check,
    describe,
    expected,
    fault,
    generate,
    on_backend,
    optimized,
    shrink,
)
from tests.transforms.lowered import assert_optimized

GROUPS = range(5)


def seeds(group, count, effort):
    return range(group, count * effort, len(GROUPS))


@pytest.mark.parametrize("group", GROUPS)
def test_a_back_end_agrees_with_the_plain_graph(backend, effort, group):
    for seed in seeds(group, 100, effort):
        check(seed, on_backend(backend))


@pytest.mark.parametrize("group", GROUPS)
def test_the_optimiser_keeps_values_and_its_promises(effort, group):
    for seed in seeds(group, 200, effort):
        check(10**6 + seed, optimized)
        assert_optimized(optimize(lower(generate(10**6 + seed).computation)))


def unrolled(node, inputs):
    """A rule for `rebuild` that writes each Scan out, step by step."""
    if isinstance(node.op, Output) and isinstance(inputs[0], list):
        return inputs[0][node.op.index]
    if not isinstance(op := node.op, ScanOp) or not op.length:
        return with_inputs(node, inputs)
    (carries, sequences, captures), ys = op.split(inputs), {}
    for t in range(op.length)[:: -1 if op.reverse else 1]:
        step = zip(op.body.inputs, [*carries, *(x[t] for x in sequences), *captures])
        results = rebuild(op.body.outputs, unrolled, dict(step))
        carries, ys[t] = results[: op.carries], results[op.carries :]
    return [*carries, *map(graph.Stack, zip(*(ys[t] for t in sorted(ys))))]


def test_random_loops_have_the_derivatives_of_their_unrolled_graphs(effort):
    def derivatives(results, leaves):
        first = graph.Grad([graph.Sin(y) for y in results], leaves, unconnected="zeros")
        return [*first, *graph.Grad([graph.Sin(y) for y in first], leaves, unconnected="zeros")]

    compared = 0
    for seed in range(25 * effort):
        draw = Draw(seed)
        with suppress(graph.BatchError, graph.ShapeError):
            random_moves.loop(draw)
        results = [x for x in draw.pool if x.inputs and x.dtype.kind == "f"]
        leaves = [x for x in topological(results) if not x.inputs and x.dtype.kind == "f"]
        leaves = [x for x in leaves if isinstance(x, graph.Placeholder | graph.Variable)]
        if leaves:
            compared += 1
            written_out = Case(
                derivatives(rebuild(results, unrolled), leaves), {}, draw.feeds, draw.n
            )
            looped = replace(written_out, outputs=derivatives(results, leaves))
            assert fault(written_out, lambda _, looped=looped: optimized(looped)) is None, seed
    assert compared > 12


def test_every_operation_is_drawn():
    source = inspect.getsource(random_moves)
    names = [name for name in ops.__all__ if inspect.isfunction(getattr(graph, name, None))]
    assert len(names) > 100
    assert not [name for name in names if f"g.{name}(" not in source and f'"{name}"' not in source]


def test_a_seed_always_gives_the_same_case():
    assert describe(generate(3)) == describe(generate(3)) != describe(generate(4))


def test_an_error_of_a_thousandth_is_nearly_always_seen():
    def skewed(case):
        return [x * x.dtype.type(1.001) if x.dtype.kind == "f" else x for x in optimized(case)]

    cases = [generate(seed) for seed in range(40)]
    cases = [c for c in cases if any(x.dtype.kind == "f" and np.any(x) for x, _ in expected(c))]
    assert sum(fault(case, skewed) is not None for case in cases) > 0.9 * len(cases)


def test_a_failure_is_reported_with_a_smaller_graph(monkeypatch):
    def without_tanh(case):
        with monkeypatch.context() as patch:
            patch.setattr(np, "tanh", np.sin)
            return optimized(case)

    seed = next(seed for seed in range(100) if fault(generate(seed), without_tanh))
    small = shrink(seed, without_tanh)
    assert len(small.computation.roots) == 1
    assert len(small.computation.nodes()) < len(generate(seed).computation.nodes())
    with pytest.raises(AssertionError, match=f"(?s)seed {seed}: .*Tanh"):
        check(seed, without_tanh)
