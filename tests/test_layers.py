"""The package's layers import only from those before them, and little loads with it."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

import graphc

PACKAGE = Path(graphc.__file__).parent
LAYERS = [
    *["source", "errors", "ir", "ops", "transforms", "schedule", "backends", "runtime", "show"],
    *["storage", "graph", "gradcheck", "optim", "nn", "onnx", "dask", "__init__"],
]
FILES = sorted(PACKAGE.rglob("*.py"))


def layers_imported(tree):
    for statement in ast.walk(tree):
        if isinstance(statement, ast.Import):
            names = [alias.name for alias in statement.names]
        elif isinstance(statement, ast.ImportFrom):
            assert statement.level == 0, "imports are absolute"
            names = [f"{statement.module}.{alias.name}" for alias in statement.names]
        else:
            continue
        yield from (name.split(".")[1] for name in names if name.startswith("graphc."))


@pytest.mark.parametrize("layer", LAYERS)
def test_a_layer_imports_only_from_those_before_it(layer):
    files = [x for x in FILES if x.relative_to(PACKAGE).parts[0].removesuffix(".py") == layer]
    assert files
    for file in files:
        tree = ast.parse(file.read_text(encoding="utf-8"))
        assert set(layers_imported(tree)) <= set(LAYERS[: LAYERS.index(layer) + 1]), file
        for function in (x for x in ast.walk(tree) if isinstance(x, ast.FunctionDef)):
            assert not list(layers_imported(function)), f"{file} imports inside {function.name}"


@pytest.mark.parametrize("client", ["nn", "optim"])
def test_layers_and_optimisers_build_only_public_operations(client):
    trees = (ast.parse(x.read_text(encoding="utf-8")) for x in (PACKAGE / client).glob("*.py"))
    used = {layer for tree in trees for layer in layers_imported(tree)}
    assert used == {"errors", "ir", "graph", client}


def test_every_file_is_in_a_layer():
    assert {x.relative_to(PACKAGE).parts[0].removesuffix(".py") for x in FILES} == set(LAYERS)


def test_importing_graphc_loads_no_third_party_package_but_numpy():
    script = (
        "import sys, numpy; before = set(sys.modules); import graphc;"
        "print(*{name.partition('.')[0] for name in set(sys.modules) - before})"
    )
    output = subprocess.check_output([sys.executable, "-c", script], text=True, cwd=PACKAGE.parent)
    assert set(output.split()) - sys.stdlib_module_names <= {"graphc", "numpy"}


def test_a_run_does_not_load_formulas_or_files_but_a_notebook_finds_them():
    script = (
        "import sys, graphc; y = graphc.Exp(graphc.Placeholder(name='x', default=0.0));"
        "graphc.run(y, backend='numpy'); graphc.variables(y);"
        "print({'graphc.show', 'graphc.storage'} & set(sys.modules));"
        "print('x' in y._repr_latex_(), graphc.formula(y))"
    )
    output = subprocess.check_output([sys.executable, "-c", script], text=True, cwd=PACKAGE.parent)
    assert output.split() == ["set()", "True", "exp(x)"]
