"""The stand-in refuses what CuPy refuses, and its functions are those of the installed CuPy."""

import inspect
import re
import types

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
    for group in ("", "runtime", "driver", "nvrtc", "memory", "cublas"):
        try:
            ours, theirs = (getattr(x.cuda, group) if group else x.cuda for x in (emulated, real))
        except ImportError:
            assert group == "cublas"  # Its module loads only with the library, which is large.
            continue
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
