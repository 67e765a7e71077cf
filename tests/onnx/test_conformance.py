"""The node cases of the installed `onnx` package: each passes or is refused, and none is wrong."""

from collections import Counter

import numpy as np
import pytest

from graphc import graph
from graphc import onnx as graphc_onnx
from tests.onnx import conformance


def chosen_cases(backend):
    """The converters are the same on every back end, so only the reference takes every case.

    An "_expanded" case spells out the function of another, as the importer does by itself.
    """
    cases = conformance.cases()
    if backend != "numpy":
        whole = [x for x in cases if "_expanded" not in x.name and conformance.has_plain_arrays(x)]
        return list(conformance.covering(whole, lambda node, dtypes: node.op_type))
    expanded = [x for x in cases if "_expanded" in x.name]
    return [
        *(x for x in cases if "_expanded" not in x.name),
        *conformance.covering(expanded, lambda node, dtypes: node.op_type),
    ]


def test_no_case_is_wrong_and_most_pass(backend, effort):
    tally, wrong = Counter(), []
    for case in conformance.cases() if effort > 1 else chosen_cases(backend):
        try:
            tally[conformance.verdict(case, backend)] += 1
        except Exception as error:
            wrong.append(f"{case.name}: {error!r:.300}")
    assert not wrong, "\n".join(wrong)
    assert tally["passed"] >= 0.75 * tally.total()


def with_batch(case, everywhere):
    """The case with a dynamic first axis: on its first input, or on all that match it there."""
    shapes = [conformance.plain(x).shape for x in case.data_sets[0][0]]
    matching = [k for k, shape in enumerate(shapes) if shape[1:] and shape[0] == shapes[0][0]]
    return conformance.with_weights(case, [0, *matching * everywhere], batched=True)


def can_take_a_batch(case):
    inputs = case.data_sets[0][0]
    draws = "bernoulli" in case.name or "training_dropout" in case.name
    has_rows = inputs and isinstance(inputs[0], np.ndarray) and inputs[0].shape[:1] > (1,)
    return has_rows and conformance.has_plain_arrays(case) and not draws


@pytest.mark.parametrize("everywhere", [False, True])
def test_no_case_is_wrong_with_its_first_axis_as_the_batch(everywhere, effort):
    passed, wrong = 0, []
    cases = list(filter(can_take_a_batch, conformance.cases()))
    for case in cases if effort > 1 else [x for x in cases if "_expanded" not in x.name][::2]:
        model, feeds = with_batch(case, everywhere)
        if everywhere and len(feeds) == 1:
            continue
        try:
            loaded = graphc_onnx.load(model)
        except graph.GraphError:
            continue
        by_node = {loaded.placeholders[name]: array for name, array in feeds.items()}
        results = graph.run(list(loaded.outputs.values()), by_node, backend="numpy")
        for result, expected in zip(results, case.data_sets[0][1], strict=True):
            orders = batch_first(conformance.plain(expected), len(next(iter(feeds.values()))))
            if not any(is_close(result.ravel(), x.ravel(), case) for x in orders):
                wrong.append(case.name)
        passed += 1
    assert not wrong
    assert passed > 50


def batch_first(array, n):
    """The array as it is, and with the batch moved first from each place where it could lie."""
    yield array
    for axis in range(array.ndim if array.size else 0):
        if array.shape[axis] % n == 0:
            yield np.moveaxis(array, axis, 0)
            yield array.reshape(-1, n, *array.shape[axis + 1 :]).swapaxes(0, 1)


def is_close(result, expected, case):
    fits = (result.shape, result.dtype) == (expected.shape, expected.dtype)
    return fits and np.allclose(result, expected, case.rtol, case.atol, equal_nan=True)


def test_the_manual_lists_the_table():
    assert conformance.section("operators") == conformance.operator_list()
