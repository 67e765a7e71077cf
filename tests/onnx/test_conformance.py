"""The node cases of the installed `onnx` package: each passes or is refused, and none is wrong."""

from collections import Counter

import pytest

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


def test_the_manual_lists_the_table():
    assert conformance.section("operators") == conformance.operator_list()
