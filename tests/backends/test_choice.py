import importlib
import importlib.util

import pytest

import graphc
from graphc import graph


def test_backends_is_a_function_and_a_package():
    assert graphc.backends() == graph.backends()
    assert "numpy" in graph.backends()
    assert graphc.backends is importlib.import_module("graphc.backends")


def test_the_default_is_native_where_it_can_run(monkeypatch):
    pytest.importorskip("llvmlite")
    monkeypatch.delenv("GRAPHC_BACKEND", raising=False)
    assert graph.compile(graph.Placeholder() + 1).backend == "native"


def test_the_environment_is_read_at_each_run(monkeypatch):
    x = graph.Placeholder()
    y = x + 1
    monkeypatch.setenv("GRAPHC_BACKEND", "numpy")
    assert graph.run(y, {x: 1}) == 2
    monkeypatch.setenv("GRAPHC_BACKEND", "fortran")
    with pytest.raises(graph.BackendError, match=r"GRAPHC_BACKEND must be one of .* 'fortran'"):
        graph.run(y, {x: 1})
    assert graph.run(y, {x: 1}, backend="numpy") == 2


@pytest.mark.parametrize("name", ["gpu", "", 3, ["numpy"]])
def test_an_unknown_back_end_is_refused(name):
    with pytest.raises(graph.BackendError, match="backend must be one of"):
        graph.run(graph.Constant(1), backend=name)
