import ctypes
import os
import platform
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from graphc.backends.native import elf, jit, llvm, target, workers
from graphc.backends.native.builder import INT64, Module
from graphc.errors import BackendError

pytest.importorskip("llvmlite")


x86_linux = pytest.mark.skipif(
    (sys.platform, platform.machine()) != ("linux", "x86_64"), reason="needs x86-64 Linux"
)


@pytest.fixture(params=[pytest.param("own", marks=x86_linux), "llvm"])
def either_linker(request, monkeypatch):
    if request.param == "llvm":
        monkeypatch.setattr(elf, "load", lambda *_: None)
    else:
        monkeypatch.delattr(jit, "_link")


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


def result(library, name="main"):
    return ctypes.CFUNCTYPE(ctypes.c_int64)(library.address(name))()


def test_objects_are_linked_with_each_other(either_linker):
    assert result(jit.load([calling("other"), returning(41, "other")])) == 42


@x86_linux
def test_a_program_without_kernels_needs_no_llvm():
    assert elf.load([], {}) is not None


def test_outside_symbols_are_called_and_addressed(either_linker):
    pid = ctypes.cast(ctypes.CDLL(None).getpid, ctypes.c_void_p).value
    assert result(jit.load([calling("outside")], {"outside": pid})) % 2**32 == os.getpid() + 1
    module = Module()
    with module.function("main", [], INT64) as fn:
        fn.ret(fn.address(module.declare("far", [])).address())
    assert result(jit.load([compiled(module)], {"far": 2**46 + 8})) == 2**46 + 8


def test_variables_start_at_zero_aligned_and_keep_their_values(either_linker):
    module = Module()
    with module.function("main", [], INT64) as fn:
        count = fn.address(module.variable("count", 5000, internal=False)).offset(4992)
        count.store(count.load(INT64) + fn.address(module.constant(np.array([3]))).load(INT64))
        fn.ret(count.load(INT64))
    library = jit.load([returning(0, "other"), compiled(module)])
    assert [result(library), result(library)] == [3, 6]
    assert library.address("count") % 64 == 0


@x86_linux
def test_code_is_not_writable(either_linker):
    library = jit.load([returning(1)])
    for line in Path("/proc/self/maps").read_text().splitlines():
        low, high = (int(end, 16) for end in line.split()[0].split("-"))
        if low <= library.address("main") < high:
            break
    assert line.split()[1][1:3] == "-x"


@x86_linux
def test_what_the_own_linker_does_not_know_is_left_to_llvm():
    text = """
        @word = global i64 9
        @pointer = global ptr @word
        define i64 @main() {
          %place = load volatile ptr, ptr @pointer
          %word = load i64, ptr %place
          ret i64 %word
        }
    """
    code = jit.compile_object(text, target.host())
    assert elf.load([code], {}) is None
    assert result(jit.load([code])) == 9
    assert elf.load([jit.compile_object(text, target.named("aarch64"))], {}) is None


@pytest.mark.parametrize("has_thread", [True, False])
def test_code_is_compiled_meanwhile_or_else_when_it_is_needed(monkeypatch, has_thread):
    def refuse(_):
        raise RuntimeError("can't start new thread")

    if not has_thread:
        monkeypatch.setattr(threading.Thread, "start", refuse)
    good, bad = (jit.Job(x, target.host()) for x in ("define i64 @main() { ret i64 5 }", "not IR"))
    good.start()
    bad.start()
    assert result(jit.load([good.result()])) == 5
    with pytest.raises(BackendError, match="compile"):
        bad.result()


def long_module(count):
    """Long functions that share a helper and a constant. `function{n}` gives `300 * n + 7`."""
    module = Module(prefix="shared.")
    with module.function("helper", [INT64], INT64, internal=True) as fn:
        fn.ret(fn.params[0] + fn.address(module.constant(np.array([7]))).load(INT64))
    for n in range(count):
        with module.function(f"function{n}", [], INT64) as fn:
            total = fn.call(module.symbols["helper"], 0)
            for _ in range(300):
                total += fn.address(module.constant(np.array([n]))).load(INT64)
            fn.ret(total)
    return module


@pytest.mark.parametrize("lacking", ["nothing", "threads", "the way round the lock"])
def test_the_parts_of_a_module_are_compiled_side_by_side(either_linker, monkeypatch, lacking):
    def refuse(*_):
        raise RuntimeError

    if lacking == "threads":
        monkeypatch.setattr(threading.Thread, "start", refuse)
    elif lacking == "nothing":
        monkeypatch.delattr("llvmlite.binding.TargetMachine.emit_object")
    else:
        monkeypatch.setattr(jit, "emit_unlocked", refuse)
    parts = long_module(5).parts(3)
    assert len(parts) == 3
    library = jit.load(jit.compile_objects(parts, target.host()))
    assert [result(library, f"function{n}") for n in range(5)] == [7, 307, 607, 907, 1207]


def test_parts_are_compiled_after_an_interrupt_has_left_llvmlites_lock_held():
    objects = []

    def compile_with_the_lock():
        with llvm.binding() as binding, binding.ffi.lib._lock:
            objects.extend(jit.compile_objects(long_module(3).parts(3), target.host()))

    thread = threading.Thread(target=compile_with_the_lock, daemon=True)
    thread.start()
    thread.join(60)
    assert len(objects) == 3


def test_an_interrupt_waits_for_the_threads_that_are_compiling(monkeypatch):
    started, finished, emit = threading.Event(), [], jit.emit_unlocked

    def interrupted_at_home(machine, module):
        if threading.current_thread().name != "graphc compiler":
            started.wait(60)
            raise KeyboardInterrupt
        started.set()
        finished.append(llvm_buffer := emit(machine, module))
        return llvm_buffer

    monkeypatch.setattr(jit, "emit_unlocked", interrupted_at_home)
    with pytest.raises(KeyboardInterrupt):
        jit.compile_objects(long_module(4).parts(2), target.host())
    assert b"function" in llvm.take_buffer(*finished)


def test_a_part_that_llvm_refuses_is_reported():
    with pytest.raises(BackendError, match="compile"):
        jit.compile_objects([*long_module(1).parts(1), "not IR"], target.host())


@x86_linux
def test_another_processor_is_described_afresh(monkeypatch, tmp_path):
    monkeypatch.setenv("GRAPHC_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(llvm, "_IDENTITY", tmp_path / "identity")
    names = iter(["first", "second", "third", "fourth", "fifth"])
    monkeypatch.setattr("llvmlite.binding.get_host_cpu_name", lambda: next(names))

    def name_for(identity):
        (tmp_path / "identity").write_text(identity)
        return llvm.describe_host()[1]

    one, other = "cpu:type:x86,mod0001", "cpu:type:x86,mod0002"
    assert [name_for(x) for x in (one, other, one)] == ["first", "second", "first"]
    monkeypatch.setitem(np._core._multiarray_umath.__cpu_features__, "EMULATED", True)
    assert [name_for(x) for x in (one, "", "")] == ["third", "fourth", "fifth"]


def test_threads_compile_and_load_at_once(either_linker):
    with ThreadPoolExecutor(4) as threads:
        results = threads.map(lambda k: result(jit.load([returning(k)])), range(24))
    assert list(results) == list(range(24))


def test_dropping_a_library_does_not_wait_for_a_compile():
    libraries = [jit._link([returning(1)], {})]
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
def test_dropped_libraries_give_their_memory_back(either_linker):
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
