"""The node cases of the installed `onnx` package: each passes or is refused, and none is wrong."""

from collections import Counter

import numpy as np
import onnx
import pytest

from graphc import graph
from graphc import onnx as graphc_onnx
from tests.onnx import conformance


def test_no_case_is_wrong_and_most_pass(backend, effort, request):
    if backend == "numpy" and effort == 1 and "native" in request.config.getoption("--backends"):
        pytest.skip("the reference back end takes the suite with --effort 2")
    tally, wrong = Counter(), []
    for case in conformance.cases():
        try:
            tally[conformance.verdict(case, backend)] += 1
        except Exception as error:
            wrong.append(f"{case.name}: {error!r:.300}")
    assert not wrong, "\n".join(wrong)
    # Older releases of onnx have fewer cases.
    assert tally["passed"] >= 0.7 * tally.total()


def with_batch(case, everywhere):
    """The case with a dynamic first axis: on its first input, or on all that match it there."""
    model = onnx.ModelProto.FromString(case.model.SerializeToString())
    arrays, feeds = [np.asarray(conformance.plain(x)) for x in case.data_sets[0][0]], {}
    for formal, array in zip(model.graph.input, arrays):
        matches = everywhere and array.ndim > 1 and array.shape[:1] == arrays[0].shape[:1]
        if array is arrays[0] or matches:
            code, shape = formal.type.tensor_type.elem_type, ["n", *array.shape[1:]]
            formal.type.CopyFrom(onnx.helper.make_tensor_type_proto(code, shape))
            feeds[formal.name] = array
        else:
            model.graph.initializer.append(onnx.numpy_helper.from_array(array, formal.name))
    return model, feeds


def can_take_a_batch(case):
    inputs, outputs = case.data_sets[0]
    arrays = [*inputs, *outputs]
    plain = all(isinstance(x, np.ndarray | np.generic) and x.dtype.kind in "biuf" for x in arrays)
    draws = "bernoulli" in case.name or "training_dropout" in case.name
    return inputs and plain and not draws and inputs[0].ndim and len(inputs[0]) > 1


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
            orders = batch_first(expected, len(next(iter(feeds.values()))))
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
