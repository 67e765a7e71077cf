"""What every test shares: a private code cache, and the back ends to run on."""

import importlib.util
import os
import shutil
import tempfile

import pytest

_cache = tempfile.mkdtemp(prefix="graphc-tests-")
os.environ["GRAPHC_CACHE_DIR"] = _cache


def pytest_addoption(parser):
    parser.addoption(
        "--backends",
        default="numpy,native" if importlib.util.find_spec("llvmlite") else "numpy",
        help="the back ends that tests of meaning run on, separated by commas",
    )
    parser.addoption(
        "--effort", type=int, default=1, help="multiplies the number of cases in property tests"
    )


def pytest_generate_tests(metafunc):
    if "backend" in metafunc.fixturenames:
        names = metafunc.config.getoption("--backends").split(",")
        metafunc.parametrize("backend", names, indirect=True)


def pytest_unconfigure():
    shutil.rmtree(_cache, ignore_errors=True)


@pytest.fixture
def backend(request, monkeypatch):
    """Makes each back end the default in turn."""
    monkeypatch.setenv("GRAPHC_BACKEND", request.param)
    return request.param


@pytest.fixture
def effort(request):
    """How many times the usual number of cases a property test draws."""
    return request.config.getoption("--effort")
