"""The stand-in refuses what CuPy refuses, and its functions are those of the installed CuPy."""

import importlib.util
import inspect
import re
import types
from pathlib import Path

import numpy as np
import pytest


@pytest.fixture(scope="module")
def real():
    return pytest.importorskip("cupy")


def parameters(function):
    """Their names. A compiled function has them only in its docstring, with their C types."""
    try:
        return [name for name in inspect.signature(function).parameters if name != "self"]
    except ValueError:
        listed = re.match(r"\s*[\w.]+\((.*?)\)", function.__doc__ or "")
        words = (
            [re.findall(r"\w+", x.split("=")[0]) for x in listed[1].split(",")] if listed else []
        )
        return [own[-1] for own in words if own and own[-1] != "self"] if listed else None


def test_every_name_exists_in_cupy_and_takes_as_many_arguments(real, emulated):
    compared = 0
    for group in ("", "runtime", "driver", "nvrtc", "memory"):
        ours, theirs = (getattr(x.cuda, group) if group else x.cuda for x in (emulated, real))
        for name in vars(ours).keys() - {"cublas"}:
            own, other = getattr(ours, name), getattr(theirs, name)
            if isinstance(own, types.FunctionType) and parameters(other) is not None:
                assert len(parameters(own)) == len(parameters(other)), name
                compared += 1
            elif isinstance(own, type):
                public = {key for key in vars(own) if not key.startswith("_")}
                assert public <= set(dir(other)), name
    assert compared >= 15
    assert parameters(emulated.asarray) == parameters(real.asarray)
    assert emulated.cuda.runtime.memcpyDefault == real.cuda.runtime.memcpyDefault


def test_the_products_take_the_arguments_that_cupys_do(real, emulated):
    """Its module loads only with cuBLAS, which is large, but the signatures are in its file."""
    binary = Path(importlib.util.find_spec("cupy_backends.cuda.libs.cublas").origin).read_bytes()
    short = {"strideA": "sa", "strideB": "sb", "strideC": "sc", "batchCount": "count"}
    for name, own in vars(emulated.cuda.cublas).items():
        found = re.search(rb"\0%b\((intptr_t [\w ,]*)\)" % name.encode(), binary)
        if not found:
            pytest.skip("this build of CuPy does not show them")
        names = [declared.split()[-1] for declared in found[1].decode().split(",")]
        assert parameters(own) == [short.get(x, x) for x in names]
        assert b"size_t alpha" in found[1] and b"size_t beta" in found[1]  # They are addresses.


def test_host_and_device_arrays_do_not_mix(cupy):
    device, host = cupy.asarray(np.ones(3)), np.ones(3)
    for mistake in (
        lambda: device + host,
        lambda: cupy.add(host, device),
        lambda: np.asarray(device),
        lambda: cupy.cuda.runtime.memcpyAsync(device, host, 8, 4, 0),
        lambda: cupy.cuda.runtime.memcpyAsync(0, 0, 0, 4),
    ):
        with pytest.raises((TypeError, ValueError)):
            mistake()
    assert not hasattr(cupy, "errstate") and not hasattr(device.flags, "writeable")
