import ctypes
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from graphc.backends.native import jit, llvm, target, workers
from graphc.backends.native.builder import INT64, Module
from graphc.errors import BackendError

pytest.importorskip("llvmlite")


def compiled(module):
    return jit.compile_object(str(module), module.target)


def returning(number, name="main"):
    module = Module()
    with module.function(name, [], INT64) as fn:
        fn.ret(number)
    return compiled(module)


def calling(name):
    module = Module()
    with module.function("main", [], INT64) as fn:
        fn.ret(fn.call(module.declare(name, [], INT64)) + 1)
    return compiled(module)


def result(library):
    return ctypes.CFUNCTYPE(ctypes.c_int64)(library.address("main"))()


def test_objects_are_linked_with_each_other():
    assert result(jit.load([calling("other"), returning(41, "other")])) == 42


def test_threads_compile_and_load_at_once():
    with ThreadPoolExecutor(4) as threads:
        results = threads.map(lambda k: result(jit.load([returning(k)])), range(24))
    assert list(results) == list(range(24))


def test_dropping_a_library_does_not_wait_for_a_compile():
    libraries = [jit.load([returning(1)])]
    engine = libraries[0]._engine
    with ThreadPoolExecutor(1) as other, llvm.binding():
        other.submit(libraries.clear).result(timeout=60)
        assert not engine.closed
    assert engine.closed


def test_an_old_llvmlite_is_named(monkeypatch):
    monkeypatch.setattr("llvmlite.binding.llvm_version_info", (15, 0, 7))
    with pytest.raises(BackendError, match=r"llvmlite 0\.45 or newer"):
        llvm._import_binding.__wrapped__()


def test_faults_are_backend_errors():
    with pytest.raises(BackendError, match="compile"):
        jit.compile_object("not IR", target.host())
    with pytest.raises(BackendError, match="load"):
        jit.load([returning(1)[:40]])
    with pytest.raises(BackendError, match="absent"):
        jit.load([returning(1)]).address("absent")
    with pytest.raises(BackendError, match="main"):
        jit.load([calling("defined_nowhere")]).address("main")


@pytest.mark.skipif(not Path("/proc/self/statm").exists(), reason="needs Linux's memory figures")
def test_dropped_libraries_give_their_memory_back():
    module = Module()
    with module.function("main", [], INT64) as fn:
        fn.ret(fn.address(module.constant(np.arange(7, 1 << 16))).load(INT64))
    code = compiled(module)

    def resident_after(loads):
        assert all(result(jit.load([code])) == 7 for _ in range(loads))
        return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")

    before = resident_after(10)
    assert resident_after(100) - before < 10 * len(code)


@pytest.mark.parametrize(
    ("name", "facts"),
    [("avx2", (32, 16, True)), ("sse2", (16, 16, False)), ("aarch64", (16, 32, True))],
)
def test_the_processor_can_be_chosen(monkeypatch, name, facts):
    monkeypatch.setenv("GRAPHC_CPU", name)
    chosen = target.host()
    assert (chosen.vector_bytes, chosen.registers, chosen.has_fma) == facts
    assert not chosen.has_masks
    assert "pthread_create" in jit.assembly(str(workers.build(chosen)), chosen)


def test_an_unknown_processor_is_refused(monkeypatch):
    monkeypatch.setenv("GRAPHC_CPU", "z80")
    with pytest.raises(BackendError, match=r"GRAPHC_CPU.*avx2.*z80"):
        target.host()
