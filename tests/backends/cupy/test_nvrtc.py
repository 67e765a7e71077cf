"""The real compiler takes what is generated. It needs no GPU."""

import pytest

from graphc import graph
from graphc.backends.cupy import code
from graphc.backends.cupy.kernels import product
from tests.backends.cupy import cases

pytest.importorskip("cupy")
pytestmark = pytest.mark.parametrize("architecture", [80, 90])


def assert_compiles(program, architecture):
    assert code.compile_unit(str(program.source()), architecture).startswith(b"\x7fELF")


def test_every_kernel_of_the_table_of_operations(architecture, effort):
    for group in cases.table_cases(effort):
        assert_compiles(graph.compile([x.output for x in group], backend="cupy"), architecture)


def test_every_emitter(architecture, as_if_large):
    checks = cases.Checks()
    for add in (cases.products, cases.convolutions, cases.reductions, cases.scatters, cases.loops):
        add(checks)
    cases.histograms(checks, 100)
    x, _ = checks.fed(3, dtype="float64")
    checks.add(x.astype("float16") * 2, None).add(graph.Sin(x), None)
    program = checks.compile()
    assert "+= part;" in program.source()
    assert_compiles(program, architecture)


def test_the_copies_for_cublas(architecture, by_cublas):
    program = cases.convolutions(cases.Checks()).compile()
    assert "first_line" in program.source()
    assert_compiles(program, architecture)


def test_every_tile_fits_in_shared_memory(architecture, as_if_large, monkeypatch, effort):
    for tile in list(product.TILES)[: 1 if effort == 1 else None]:
        monkeypatch.setattr(product, "TILES", {tile: 1.0})
        checks = cases.products(cases.Checks())
        if tile.own_rows * tile.own_columns <= 16:
            cases.products(checks, "float64")
        assert_compiles(checks.compile(), architecture)


def test_names_never_reach_the_source(architecture):
    x = graph.Placeholder((3,), batched='*/ "b\n', name='}\n#error "\\')
    program = graph.compile(graph.Exp(x, name="*/ é"), backend="cupy")
    assert "#error" not in program.source()
    assert_compiles(program, architecture)


def test_a_fault_in_the_source_is_reported(architecture):
    with pytest.raises(graph.BackendError, match='"nothing" is undefined'):
        code.compile_unit("__global__ void f() { nothing(); }", architecture)
