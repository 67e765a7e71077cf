"""The tests here run on a GPU under `--backends cupy`, and otherwise on the stand-in for CuPy."""

import shutil
import sys

import pytest

from graphc.backends import choice
from graphc.backends.cupy import blas, code, passes
from graphc.backends.cupy.kernels import mapping, scatter
from graphc.ir import guard


@pytest.fixture
def emulated(monkeypatch):
    """The stand-in, under CuPy's name."""
    if sys.platform != "linux" or not shutil.which("g++"):
        pytest.skip("the stand-in for CuPy needs Linux and g++")
    from tests.backends.cupy import stand_in

    monkeypatch.setitem(sys.modules, "cupy", stand_in.create())
    monkeypatch.setenv("GRAPHC_BACKEND", "cupy")
    monkeypatch.setattr(guard, "queued", {})
    monkeypatch.setattr(code, "MOST_UNITS", 1)
    choice._obstacle.cache_clear()
    yield sys.modules["cupy"]
    choice._obstacle.cache_clear()


@pytest.fixture
def cupy(request, monkeypatch):
    """CuPy or its stand-in, with "cupy" as the default back end."""
    if "cupy" not in request.config.getoption("--backends").split(","):
        return request.getfixturevalue("emulated")
    monkeypatch.setenv("GRAPHC_BACKEND", "cupy")
    return pytest.importorskip("cupy")


@pytest.fixture
def as_if_large(monkeypatch):
    """Small arrays get the code of large ones: Packs, tiled products, and scatters in parts."""
    monkeypatch.setattr(mapping, "WORTH_PACKING", 0)
    monkeypatch.setattr(passes, "SMALLEST_PRODUCT", 0)
    monkeypatch.setattr(scatter, "FEWEST_STEPS", 1)


@pytest.fixture
def by_cublas(monkeypatch, as_if_large):
    """Every product goes to cuBLAS, and one that has to be unfolded goes a little at a time."""
    monkeypatch.setattr(blas, "SHORTEST_SIDE", 1)
    monkeypatch.setattr(blas, "FEWEST_MULTIPLY_ADDS", 0)
    monkeypatch.setattr(blas, "UNFOLDED_BYTES", 1024)
