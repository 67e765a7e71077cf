"""As much of CuPy as graphc uses, on the CPU. It refuses what CuPy refuses.

`create()` gives a module to put in `sys.modules`. Its `gpu` is the state that tests read and set.
"""

import collections
import contextlib
import functools
import itertools
import operator
import threading
import types

import numpy as np

from tests.backends.cupy import emulator


class Gpu(threading.local):
    device = 0
    stream = None
    has_context = False


current = Gpu()
gpu = types.SimpleNamespace()


class CUDARuntimeError(RuntimeError):
    pass


class OutOfMemoryError(MemoryError):
    pass


def strictly(*kinds):
    """Cython converts arguments by `__index__`, and has no keywords to spare."""

    def decorate(function):
        @functools.wraps(function)
        def checked(*arguments):
            values = zip(kinds, arguments, strict=True)
            return function(*(kind(operator.index(value)).item() for kind, value in values))

        return checked

    return decorate


POINTER, INT, UNSIGNED, SIZE = np.int64, np.int32, np.uint32, np.uint64


# Memory and arrays


class UnownedMemory:
    def __init__(self, ptr, size, owner, device_id=-1):
        self.bytes, self.device_id = emulator.memory_at(ptr, size), device_id


class MemoryPointer:
    def __init__(self, mem, offset):
        self.mem, self.device_id = mem, mem.device_id
        self.ptr = mem.bytes.ctypes.data + offset


def alloc(size):
    if size > gpu.largest_allocation:
        raise OutOfMemoryError(f"Out of memory allocating {size:,} bytes")
    memory = types.SimpleNamespace(bytes=emulator.guarded(size), device_id=current.device)
    return MemoryPointer(memory, 0)


def _unwrapped(value):
    if isinstance(value, ndarray):
        if value.device_id != current.device:
            raise ValueError("The device where the array resides is different from the current one")
        return value.host
    if isinstance(value, np.ndarray):
        raise TypeError(f"Unsupported type {type(value)}")
    return type(value)(map(_unwrapped, value)) if type(value) in (list, tuple) else value


def _wrapped(value):
    """Even a reduction gives an array."""
    if isinstance(value, np.ndarray | np.generic):
        if value.base is None and value.nbytes > gpu.largest_allocation:
            alloc(value.nbytes)
        array = object.__new__(ndarray)
        array.host, array.device_id = np.asarray(value), current.device
        array.host.flags.writeable = True  # Not even a broadcast is read-only.
        return array
    return tuple(map(_wrapped, value)) if isinstance(value, tuple | list) else value


def _on_device(function):
    def wrapper(*arguments, **options):
        if "where" in options:
            raise TypeError("Wrong arguments {'where': ...}")
        options = {name: _unwrapped(value) for name, value in options.items()}
        with np.errstate(all="ignore"):
            return _wrapped(function(*map(_unwrapped, arguments), **options))

    return wrapper


class ndarray:
    __module__ = "cupy"
    __array_ufunc__ = None

    def __init__(self, shape, dtype=float, memptr=None, strides=None, order="C"):
        nbytes = int(np.prod(shape, dtype=object)) * np.dtype(dtype).itemsize
        memptr = memptr or alloc(nbytes)
        self.host = np.ndarray(shape, dtype, memptr.mem.bytes, strides=strides)
        self.device_id = memptr.device_id

    def __array__(self, *arguments, **options):
        raise TypeError("Implicit conversion to a NumPy array is not allowed. Please use `.get()`")

    def __getattr__(self, name):
        if name in ("shape", "dtype", "ndim", "size", "nbytes", "strides"):
            return getattr(self.host, name)
        if name in ("T", "mT"):
            return _wrapped(getattr(self.host, name))
        if name.startswith("_") or name == "host":
            raise AttributeError(name)
        return functools.partial(_on_device(getattr(np.ndarray, name)), self)

    @property
    def flags(self):
        """CuPy's have no `writeable` and no `aligned`."""
        return types.SimpleNamespace(c_contiguous=self.host.flags.c_contiguous)

    @property
    def data(self):
        return types.SimpleNamespace(ptr=self.host.ctypes.data, device_id=self.device_id)

    @property
    def device(self):
        return Device(self.device_id)

    def get(self):
        gpu.calls["synchronize"] += 1
        return self.host.copy()

    def __getitem__(self, key):
        key = key if isinstance(key, tuple) else (key,)
        own = tuple(x.host if isinstance(x, ndarray) else x for x in key)
        with self.device:  # A view is of the same memory.
            return _wrapped(self.host[own if any(x is ... for x in own) else (*own, ...)])

    def __setitem__(self, key, value):
        self.host[_unwrapped(key)] = _unwrapped(value)


_BINARY = ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", "and", "or", "xor"]
_COMPARISONS = ["lt", "le", "gt", "ge", "eq", "ne"]
_OTHERS = [*_COMPARISONS, "neg", "abs", "invert", "len", "bool", "int", "float"]
for _name in [*(x + y for x in ("", "r", "i") for y in _BINARY), *_OTHERS]:
    setattr(ndarray, f"__{_name}__", _on_device(getattr(np.ndarray, f"__{_name}__")))


def asarray(a, dtype=None, order=None, *, copy=None, blocking=False):
    if isinstance(a, ndarray) and a.device_id == current.device and dtype in (None, a.dtype):
        return a
    gpu.calls["upload"] += 1
    host = np.asarray(a.host if isinstance(a, ndarray) else a, dtype)
    array = ndarray(host.shape, host.dtype)
    array.host[...] = host
    return array


def _without_raising(function):
    """CuPy's linear algebra gives NaN where NumPy's raises."""

    def each(*stacks):
        results = np.full_like(stacks[-1], np.nan)
        for index in np.ndindex(results.shape[:-2]):
            with contextlib.suppress(np.linalg.LinAlgError):
                results[index] = function(*(stack[index] for stack in stacks))
        return results

    return _on_device(each)


# Streams, events and launches


class Stream:
    _numbers = itertools.count(100)

    def __init__(self, null=False, non_blocking=False):
        self.ptr = 0 if null else next(self._numbers)

    def __enter__(self):
        self._before, current.stream = current.stream, self
        return self

    def __exit__(self, *error):
        current.stream = self._before

    def synchronize(self):
        gpu.calls["synchronize"] += 1
        gpu.awaited.add(self.ptr)

    def begin_capture(self, mode=None):
        if not self.ptr:
            raise RuntimeError("cannot capture on the default (legacy) stream")
        gpu.captures[self.ptr] = []

    def end_capture(self):
        return Graph(gpu.captures.pop(self.ptr))


class Graph:
    def __init__(self, launches):
        self.launches = launches

    def launch(self, stream=None):
        gpu.calls["graph"] += 1
        gpu.streams.add((stream or get_current_stream()).ptr)
        for launch in self.launches:
            launch(gpu.is_reversed)


def get_current_stream(device_id=-1):
    return current.stream or Stream(null=True)


class Event:
    def __init__(self, block=False, disable_timing=False, interprocess=False):
        self.is_timed, self.time = not disable_timing, None

    def record(self, stream=None):
        self.time, self._stream = gpu.calls["kernel"], stream or get_current_stream()

    def synchronize(self):
        self._stream.synchronize()


def get_elapsed_time(start_event, end_event):
    """Each kernel takes a millisecond."""
    assert start_event.is_timed and end_event.is_timed
    return float(end_event.time - start_event.time)


class Device:
    compute_capability = "90"
    attributes = types.MappingProxyType(
        {"MultiProcessorCount": 1, "ClockRate": 1, "MemoryClockRate": 1, "GlobalMemoryBusWidth": 8}
    )

    def __init__(self, device=None):
        self.id = current.device if device is None else device

    def __enter__(self):
        self._before, current.device = current.device, self.id

    def __exit__(self, *error):
        current.device = self._before


class Module:
    def load(self, cubin):
        self._kernels, self._device = emulator.load(cubin), current.device

    def get_function(self, name):
        gpu.functions.append((self._kernels[name], self._device))
        return types.SimpleNamespace(ptr=len(gpu.functions))


@strictly(POINTER, *[UNSIGNED] * 7, POINTER, POINTER, POINTER)
def launchKernel(f, x, y, z, threads, down, deep, shared_bytes, stream, kernel_params, extra):
    kernel, device = gpu.functions[f - 1]
    fits = (
        0 < x < 2**31 and 0 < y < 2**16 and threads == kernel.threads and kernel.parameters <= 512
    )
    if not (fits and device == current.device and (z, down, deep, extra) == (1, 1, 1, 0)):
        raise RuntimeError("CUDA_ERROR_INVALID_VALUE: invalid argument")
    if not current.has_context:
        raise RuntimeError("CUDA_ERROR_INVALID_CONTEXT: invalid device context")
    pointers = emulator.memory_at(kernel_params, 8 * kernel.parameters).view(np.int64)
    words = np.concatenate([emulator.memory_at(int(x), 8) for x in pointers]).view(np.int64)
    if stream in gpu.captures:
        gpu.captures[stream].append(functools.partial(kernel, words, (x, y)))
        return
    gpu.calls["kernel"] += 1
    gpu.streams.add(stream)
    kernel(words, (x, y), gpu.is_reversed)


@strictly(POINTER, POINTER, SIZE, INT, POINTER)
def memcpyAsync(dst, src, size, kind, stream):
    gpu.calls["copy"] += 1
    gpu.streams.add(stream)
    emulator.memory_at(dst, size)[:] = emulator.memory_at(src, size)


@strictly(INT)
def setDevice(device):
    current.device, current.has_context = device, True


def getDeviceCount():
    if gpu.fault:
        raise CUDARuntimeError(gpu.fault)
    return 2


# cuBLAS and NVRTC


def _gemms(dtype):
    size = np.dtype(dtype).itemsize

    def matrices(address, is_transposed, rows, columns, leading, stride, count):
        height, width = (columns, rows) if is_transposed else (rows, columns)
        if leading < max(height, 1):
            raise RuntimeError("CUBLAS_STATUS_INVALID_VALUE")
        elements = (count - 1) * stride + (width - 1) * leading + height if height * width else 0
        strides = (stride * size, size, leading * size)
        memory = emulator.memory_at(address, elements * size)
        array = np.ndarray((count, height, width), dtype, memory, strides=strides)
        return array.mT if is_transposed else array

    matrix = (SIZE, INT, np.int64)

    @strictly(POINTER, *[INT] * 5, SIZE, *matrix, *matrix, SIZE, *matrix, INT)
    def batched(
        handle, transa, transb, m, n, k, alpha, A, lda, sa, B, ldb, sb, beta, C, ldc, sc, count
    ):
        if get_current_stream().ptr in gpu.captures:
            raise NotImplementedError("calling cuBLAS API during stream capture is unsupported")
        gpu.calls["gemm"] += 1
        if m * n * count:
            alpha, beta = (emulator.memory_at(x, size).view(dtype)[0] for x in (alpha, beta))
            a, b = (
                matrices(A, transa, m, k, lda, sa, count),
                matrices(B, transb, k, n, ldb, sb, count),
            )
            c = matrices(C, 0, m, n, ldc, sc, count)
            c[...] = alpha * (a @ b) + (beta * c if beta else 0)

    def single(handle, transa, transb, m, n, k, alpha, A, lda, B, ldb, beta, C, ldc):
        batched(handle, transa, transb, m, n, k, alpha, A, lda, 0, B, ldb, 0, beta, C, ldc, 0, 1)

    return single, batched


def _namespace(*things, **named):
    return types.SimpleNamespace(**{thing.__name__: thing for thing in things}, **named)


def create():
    """The module, with a GPU that has done nothing yet."""
    vars(gpu).update(calls=collections.Counter(), streams=set(), captures={}, is_reversed=False)
    vars(gpu).update(largest_allocation=1 << 32, fault=None, driver=13000, awaited=set())
    vars(gpu).setdefault("functions", [])
    (sgemm, sgemm_stack), (dgemm, dgemm_stack) = _gemms(np.float32), _gemms(np.float64)
    module = types.ModuleType("cupy")
    module.gpu, module.ndarray, module.empty, module.asarray = gpu, ndarray, ndarray, asarray
    module.array = lambda a, dtype=None: asarray(a, dtype).copy()
    module.asnumpy = lambda a: a.get() if isinstance(a, ndarray) else np.asarray(a)
    module.is_available = lambda: not gpu.fault
    module.linalg = _namespace(
        cholesky=_without_raising(np.linalg.cholesky),
        solve=_without_raising(np.linalg.solve),
        slogdet=_on_device(np.linalg.slogdet),
    )
    module.__getattr__ = _from_numpy
    module.cuda = _namespace(
        *(alloc, UnownedMemory, MemoryPointer, Stream, get_current_stream),
        *(Event, get_elapsed_time, Device, Module),
        alloc_pinned_memory=emulator.guarded,
        get_cublas_handle=lambda: 1,
        memory=_namespace(OutOfMemoryError),
        driver=_namespace(launchKernel),
        runtime=_namespace(
            *(CUDARuntimeError, memcpyAsync, setDevice, getDeviceCount),
            memcpyDefault=4,
            getDevice=lambda: current.device,
            driverGetVersion=lambda: gpu.driver,
            runtimeGetVersion=lambda: 13000,
        ),
        cublas=_namespace(
            sgemm=sgemm,
            dgemm=dgemm,
            sgemmStridedBatched=sgemm_stack,
            dgemmStridedBatched=dgemm_stack,
        ),
        nvrtc=_namespace(
            NVRTCError=RuntimeError,
            getVersion=lambda: (0, 0),
            getSupportedArchs=lambda: (80, 90),
            createProgram=lambda src, name, headers, include_names: [src],
            compileProgram=lambda prog, options: prog.append(emulator.build(prog[0])),
            getCUBIN=lambda prog: prog[1],
            getProgramLog=lambda prog: "",
            destroyProgram=lambda prog: None,
        ),
    )
    return module


def _from_numpy(name):
    if name.startswith("_") or name == "errstate":
        raise AttributeError(name)
    thing = getattr(np, name)
    return _on_device(thing) if callable(thing) and not isinstance(thing, type) else thing
