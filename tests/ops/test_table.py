"""The checks that every row of the table of operations must pass."""

import numpy as np
import pytest

from graphc import graph, ops
from tests.ops.rows import SEED, SIZES
from tests.ops.table import ROWS

DTYPES = ["float32", "float16", "int32", "uint8", "bool"]
MORE_DTYPES = ["int8", "int16", "int64", "uint16", "uint32", "uint64"]


def each(rows):
    return pytest.mark.parametrize("row", rows, ids=[row.name for row in rows])


def check_together(cases):
    feeds = {node: array for case in cases for node, array in case.feeds.items()}
    for case, result in zip(cases, graph.run([case.output for case in cases], feeds, seed=SEED)):
        case.check(result)


def test_every_public_operation_has_a_row():
    def is_operation(name):
        value = getattr(graph, name)
        return name[0].isupper() and not isinstance(value, type)

    derivatives = {"Jacobian", "Hessian", "Jvp", "StopGradient", "StraightThrough"}
    public = set(filter(is_operation, [*graph.__all__, *ops.__all__])) - derivatives
    assert public == {row.operation for row in ROWS}


@each(ROWS)
def test_values_by_dtype_batch_mix_and_size(row, backend, effort):
    dtypes = DTYPES + (MORE_DTYPES if effort > 1 else [])
    cases = [row.case(dtype) for dtype in dtypes if np.dtype(dtype).kind in row.kinds]
    usual = "float64" if "f" in row.kinds else "int64"
    cases += [row.case(usual, mix) for mix in row.mixes]

    axes = sorted({axis for spec in row.inputs for axis in spec.axes} & set(SIZES))
    resized = [dict.fromkeys(axes, 1), *({axis: 0} for axis in axes)]
    resized += [{axis: size} for axis in axes for size in (1, 37) if effort > 1]
    for sizes in resized:
        try:
            cases.append(row.case(usual, **sizes))
        except graph.ShapeError:
            # Refusing is right only where there is no answer, as for the maximum of nothing.
            with pytest.raises(ValueError):
                row._replace(build=lambda *nodes: None).case(usual, **sizes).expected()
    check_together(cases)


def weighted_sum(pairs):
    return graph.Sum(*(graph.ReduceSum(value * weight) for value, weight in pairs), 0.0)


def noise_for(nodes, arrays, rng):
    """A fed Placeholder like each node."""
    return {
        graph.Placeholder(node.shape, node.batch): rng.normal(size=np.shape(array))
        for node, array in zip(nodes, arrays)
    }


def check_derivatives(case):
    """Differences along random directions test the gradient, and then the gradient's gradient."""
    rng = np.random.default_rng(0)
    xs = [x for x in case.feeds if x.dtype.kind == "f"]
    weights = noise_for([case.output], [case.expected()], rng)
    probes = noise_for(xs, map(case.feeds.get, xs), rng)
    feeds = case.feeds | weights | probes

    # The sine makes even a linear operation's gradient depend on its inputs.
    value = weighted_sum(zip([graph.Sin(case.output)], weights))
    first = list(graph.Grad(value, xs, unconnected="zeros"))
    slope = weighted_sum(zip(first, probes))
    second = list(graph.Grad(slope, xs, unconnected="zeros"))
    program = graph.compile([(value, slope), (first, second)], list(feeds))

    def nudged(x, change):
        return program(*(feeds | {x: feeds[x] + change}).values(), seed=SEED)

    for position, x in enumerate(xs):
        direction, eps = rng.normal(size=feeds[x].shape), 1e-6
        after, before = (np.array(nudged(x, sign * eps * direction)[0]) for sign in (1, -1))
        claimed = [np.sum(order[position] * direction) for order in nudged(x, 0)[1]]
        differences = (after - before) / (2 * eps)
        np.testing.assert_allclose(claimed, differences, 1e-5, 1e-7, False, f"{x} of {case}")


DIFFERENTIABLE = [row for row in ROWS if row.differentiable and "f" in row.kinds]


@each(DIFFERENTIABLE)
def test_first_and_second_derivatives_match_differences(row, backend, effort):
    """The rules are the same on every back end, so only the reference takes every mix."""
    is_whole = backend == "numpy" or effort > 1
    for mix in row.mixes if is_whole else [row.mixes[len(row.mixes) // 2]]:
        check_derivatives(row.case(mix=mix))


@each(DIFFERENTIABLE)
def test_gradients_pass_through_empty_and_single_axes(row, backend):
    for size in (0, 1):
        try:
            case = row.case(**dict.fromkeys(SIZES, size))
        except graph.ShapeError:
            continue
        xs = [x for x in case.feeds if x.dtype.kind == "f"]
        grads = graph.Grad(case.output, xs, unconnected="zeros")
        for x, grad in zip(xs, graph.run(grads, case.feeds, n=5)):
            assert np.shape(grad) == case.feeds[x].shape


@each([row for row in DIFFERENTIABLE if row.batches is None])
def test_jacobian_agrees_with_the_gradient(row, backend):
    case = row.case(mix=(False,) * len(row.inputs))
    xs = [x for x in case.feeds if x.dtype.kind == "f"]
    y = graph.Sin(case.output)
    weights = np.random.default_rng(0).normal(size=y.shape)
    grads = list(graph.Grad(y, xs, weights))
    jacobians = [graph.Jacobian(y, x) for x in xs]
    for grad, jacobian in zip(*graph.run([grads, jacobians], case.feeds, seed=SEED)):
        np.testing.assert_allclose(np.tensordot(weights, jacobian, y.ndim), grad, 1e-9, 1e-12)
