"""What is public is listed, documented and typed."""

import importlib
import inspect
import pkgutil
import runpy
from pathlib import Path

import numpy as np
import pytest

import graphc
from graphc import graph, show
from tests import typed_script

ROOT = Path(__file__).parent.parent
PUBLIC = ["graph", "optim", "nn", "gradcheck", "dask", "onnx"]


def functions_of(thing):
    """A function; or the constructor, the call and the public methods that a class defines."""
    if not inspect.isclass(thing):
        return [thing] if callable(thing) else []
    own = [x for key, x in vars(thing).items() if key[0] != "_" or key in ("__init__", "__call__")]
    return [x for x in own if inspect.isfunction(x)]


@pytest.mark.parametrize("name", PUBLIC)
def test_every_public_name_has_a_docstring_and_types(name):
    if name in ("dask", "onnx"):
        pytest.importorskip(name)
    module = importlib.import_module(f"graphc.{name}")
    assert getattr(graphc, name) is module
    assert module.__doc__
    assert len(set(module.__all__)) == len(module.__all__)
    for key in module.__all__:
        thing = getattr(module, key)
        assert thing.__doc__, key
        # Node's operators are bound later, and declared for type checkers in `ir.operators`.
        for function in functions_of(thing) if thing is not graph.Node else ():
            signature = inspect.signature(function)
            bare = [p.name for p in signature.parameters.values() if p.annotation is p.empty]
            assert bare in ([], ["self"]), function
            assert signature.return_annotation is not signature.empty, function


def test_the_package_offers_the_names_of_graph_and_graph_nothing_else():
    assert set(graph.__all__) <= set(dir(graphc))
    assert all(hasattr(graph, key) for key in graph.__all__)  # Some load on first use.
    assert not hasattr(graph, "loads") and not hasattr(graphc, "loads")
    assert {key for key in vars(graph) if key[0] != "_"} >= set(show.__all__)
    assert not any(inspect.ismodule(getattr(graph, key)) for key in graph.__all__)
    assert graphc.backends() == graph.backends()
    for key in set(graph.__all__) - {"backends"}:
        assert getattr(graphc, key) is getattr(graph, key)


def test_type_checkers_see_the_methods_that_a_node_has():
    declarations = (ROOT / "graphc" / "ir" / "operators.py").read_text(encoding="utf-8")
    methods = [key for key in dir(np.ndarray) if key[0] != "_" and hasattr(graph.Node, key)]
    undeclared = {key for key in methods if f"def {key}(" not in declarations}
    assert undeclared == {"dtype", "ndim", "shape", "size"}  # Node defines these itself.


def test_every_other_module_says_that_it_is_internal():
    others = {info.name for info in pkgutil.iter_modules(graphc.__path__)} - {*PUBLIC, "errors"}
    assert "runtime" in others
    for name in others:
        assert "is internal" in importlib.import_module(f"graphc.{name}").__doc__, name


def test_the_script_that_mypy_checks_also_runs(monkeypatch):
    monkeypatch.setenv("GRAPHC_BACKEND", "numpy")
    assert 0 < typed_script.main() < 2


def test_the_api_reference_is_up_to_date():
    pytest.importorskip("dask")
    pytest.importorskip("onnx")
    tool = runpy.run_path(str(ROOT / "tools" / "api_reference.py"))
    written = tool["PAGE"].read_text(encoding="utf-8")
    assert written == tool["page"](), "run python tools/api_reference.py"
