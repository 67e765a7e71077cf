"""Runs the node cases that come with the `onnx` package.

`python -m tests.onnx.conformance` prints the tally, and rewrites the figures in docs/onnx.md.
"""

import re
import textwrap
import warnings
from collections import Counter
from functools import cache
from pathlib import Path

import numpy as np
import onnx
from onnx.backend.test.case.node import collect_testcases

from graphc import graph
from graphc.onnx import backend as onnx_backend
from graphc.onnx.converters import CONVERTERS

MANUAL = Path(__file__).parents[2] / "docs" / "onnx.md"


@cache
def cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return collect_testcases(None)


def covering(candidates, trait):
    """Those of the cases that have a node with a `trait(node, dtypes)` that no earlier one had."""
    seen = set()
    for case in sorted(candidates, key=lambda case: len(case.model.graph.node)):
        formals = case.model.graph.input
        dtypes = tuple(formal.type.tensor_type.elem_type for formal in formals)
        traits = {trait(node, dtypes) for node in case.model.graph.node}
        if not traits <= seen:
            seen |= traits
            yield case


def has_plain_arrays(case):
    inputs, outputs = case.data_sets[0]
    return all(
        isinstance(x, np.ndarray | np.generic) and x.dtype.kind in "biuf"
        for x in map(plain, [*inputs, *outputs])
    )


def with_weights(case, fed, batched=False):
    """The case's model with all but the inputs at `fed` as initializers, and the feeds of those."""
    model, feeds = onnx.ModelProto.FromString(case.model.SerializeToString()), {}
    for index, (formal, x) in enumerate(zip(model.graph.input, case.data_sets[0][0])):
        array = np.asarray(plain(x))
        if index in fed:
            feeds[formal.name] = array
            if batched and array.ndim:
                code, shape = formal.type.tensor_type.elem_type, ["n", *array.shape[1:]]
                formal.type.CopyFrom(onnx.helper.make_tensor_type_proto(code, shape))
        else:
            model.graph.initializer.append(onnx.numpy_helper.from_array(array, formal.name))
    return model, feeds


def verdict(case, backend):
    """One of "passed", "refused" and "random". A wrong result is an AssertionError."""
    prepared = onnx_backend.prepare(case.model, backend=backend)
    for inputs, outputs in case.data_sets:
        try:
            results = prepared.run([plain(x) for x in inputs])
        except graph.GraphError as error:
            if "cannot be imported" not in str(error):
                raise
            return "refused"
        draws = _draws(case, prepared, inputs, results)
        for result, expected in zip(results, map(plain, outputs), strict=True):
            assert (result.shape, result.dtype) == (expected.shape, expected.dtype), case.name
            if draws:
                continue
            if expected.dtype.kind == "f":
                np.testing.assert_allclose(
                    result, expected, case.rtol, case.atol, err_msg=case.name
                )
            else:
                np.testing.assert_array_equal(result, expected, err_msg=case.name)
    return "random" if draws else "passed"


def _draws(case, prepared, inputs, results):
    """Whether two runs differ. Such a case expects the draws of NumPy's generator."""
    if not {"Bernoulli", "Dropout", "RandomUniformLike"} & {
        x.op_type for x in case.model.graph.node
    }:
        return False
    return any(not np.array_equal(prepared.run(inputs)[0], results[0]) for _ in range(8))


def plain(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def operator_list():
    return textwrap.fill(", ".join(sorted(CONVERTERS, key=str.lower)) + ".", 100)


def section(name, text=None):
    """The generated part of the manual that is marked `name`; or replaces it with `text`."""
    manual = MANUAL.read_text()
    found = re.search(f"<!-- {name} -->\n(.*?)\n<!-- end -->", manual, re.DOTALL)
    if text is not None:
        MANUAL.write_text(manual[: found.start(1)] + text + manual[found.end(1) :])
    return found[1]


if __name__ == "__main__":
    tally = Counter(verdict(case, "native") for case in cases())
    summary = (
        f"Of the {len(cases()):,} node cases of onnx {onnx.__version__}, "
        f"**{tally['passed']:,} pass** on the native back end and none gives a wrong result. "
        f"{tally['refused']:,} are refused, and {tally['random']} draw random numbers, so that "
        "only their shapes and types compare."
    )
    print(summary)
    section("conformance", textwrap.fill(summary, 100))
    section("operators", operator_list())
