"""From LLVM IR to object code, and from object code to functions in memory."""

from __future__ import annotations

import functools
import re
import threading
import weakref
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from typing import Any, Protocol

from graphc.backends.native import elf
from graphc.backends.native.llvm import binding, close_soon, emit_unlocked, exclusive, take_buffer
from graphc.backends.native.target import Target, named
from graphc.errors import BackendError

__all__ = ["Job", "Library", "assembly", "compile_object", "compile_objects", "load"]

# Level 1 saves a tenth of the time, and costs 1% in speed. Level 0 keeps no loop in registers.
DEFAULT_LEVEL = 2

# JITLink keeps an object's sections together, so constants can be addressed relative to the code.
_ADDRESSING = {"reloc": "pic", "codemodel": "small"}
_LIBRARY_NAME = "graphc"
_HEAD_START_SECONDS = 0.05


def compile_object(ir: str, target: Target, level: int = DEFAULT_LEVEL) -> bytes:
    """Generates an object file from IR as it stands: no optimisation pipeline runs."""
    with _parsed(ir, level) as module:
        return bytes(_machine(target, level).emit_object(module))


def compile_objects(irs: Sequence[str], target: Target, level: int = DEFAULT_LEVEL) -> list[bytes]:
    """`compile_object` of each, side by side."""
    if len(irs) < 2:
        return [compile_object(ir, target, level) for ir in irs]
    parts: list[_Part] = []
    with _reporting("compile generated code") as llvm, ExitStack() as stack:
        for ir in irs:
            parts.append(stack.enter_context(closing(_Part(llvm, ir, target, level))))
            if len(parts) < len(irs):
                with suppress(RuntimeError):  # The system may refuse a thread.
                    threading.Thread(target=parts[-1].emit, name="graphc compiler").start()
        return [part.result() for part in reversed(parts)][::-1]


class _Part:
    """A module with a context and a machine of its own, so that any thread may `emit` it.

    Only its maker calls into llvmlite's lock, which an interrupt may leave held for good.
    """

    def __init__(self, llvm: Any, ir: str, target: Target, level: int) -> None:
        self._busy, self._is_due, self._buffer = threading.Lock(), True, None
        with ExitStack() as stack:
            self._machine = stack.enter_context(_new_machine(llvm, target, level))
            self._module = stack.enter_context(_module(llvm, ir, level))
            self._resources = stack.pop_all()

    def emit(self) -> None:
        """Takes the long step, unless another thread has."""
        with self._busy, suppress(Exception):
            if self._is_due:
                self._is_due = False
                self._buffer = emit_unlocked(self._machine, self._module)

    def result(self) -> bytes:
        """The object file. If `emit` has failed, the plain way makes it or reports the cause."""
        self.emit()
        buffer = self._buffer
        return take_buffer(buffer) if buffer else bytes(self._machine.emit_object(self._module))

    def close(self) -> None:
        """Frees it, once no thread is at work on it."""
        with self._busy:
            self._is_due = False
            self._resources.close()


class Job:
    """A `compile_object` that another thread may do, while Python gets on with other work."""

    def __init__(self, ir: str, target: Target) -> None:
        self._ir, self._target = ir, target
        self._code: bytes | None = None
        self._is_started = False
        self._is_past_python = threading.Event()

    def start(self) -> None:
        """Starts the thread, once."""
        if self._is_started:
            return
        self._is_started = True
        with suppress(RuntimeError):  # The system may refuse a thread.
            threading.Thread(target=self._attempt, name="graphc compiler").start()
            # Leave it the GIL until its one long call, or it would queue after every short one.
            self._is_past_python.wait(_HEAD_START_SECONDS)

    def result(self) -> bytes:
        """The object file. It is made here if the thread has failed, or was lost in a fork."""
        with exclusive():
            if self._code is None:
                with _parsed(self._ir, DEFAULT_LEVEL) as module:
                    machine = _machine(self._target, DEFAULT_LEVEL)
                    self._is_past_python.set()
                    self._code = bytes(machine.emit_object(module))
            return self._code

    def _attempt(self) -> None:
        with suppress(Exception):
            self.result()


def assembly(ir: str, target: Target, level: int = DEFAULT_LEVEL) -> str:
    """The code of `compile_object` as text."""
    with _parsed(ir, level) as module:
        return str(_machine(target, level).emit_assembly(module))


class Library(Protocol):
    """Loaded code. Its addresses are valid for as long as it is referenced."""

    def address(self, name: str) -> int:
        """Where a function or global that is not internal lies."""


def load(objects: Collection[bytes], symbols: Mapping[str, int] | None = None) -> Library:
    """Links object files with each other and with `symbols`, the addresses of outside names."""
    return elf.load(objects, symbols or {}) or _link(objects, symbols or {})


class _Engine:
    """A Library in LLVM's own JIT."""

    def __init__(self, engine: Any, tracker: Any) -> None:
        self._engine = engine
        # Each lookup gives a tracker, and dropping any of them unloads the whole library.
        self._resources = [engine, tracker]
        self._addresses: dict[str, int] = {}
        # Daemon threads may still be running the code when the interpreter exits.
        weakref.finalize(self, close_soon, self._resources).atexit = False

    def address(self, name: str) -> int:
        if name not in self._addresses:
            with _reporting(f"find {name!r}"):
                self._resources.append(self._engine.lookup(_LIBRARY_NAME, name))
                self._addresses[name] = self._resources[-1][name]
        return self._addresses[name]


def _link(objects: Iterable[bytes], symbols: Mapping[str, int]) -> _Engine:
    with _reporting("load generated code") as llvm:
        linker = llvm.JITLibraryBuilder()
        for code in objects:
            linker.add_object_img(code)
        for name, address in symbols.items():
            linker.import_symbol(name, address)
        # An engine keeps some of every library until it is closed, so each has its own.
        engine = llvm.create_lljit_compiler(use_jit_link=True, suppress_errors=True)
        return _Engine(engine, linker.link(engine, _LIBRARY_NAME))


@contextmanager
def _reporting(job: str) -> Iterator[Any]:
    try:
        with binding() as llvm:
            yield llvm
    except RuntimeError as error:
        raise BackendError(f"LLVM could not {job}: {error}") from error


@contextmanager
def _parsed(ir: str, level: int) -> Iterator[Any]:
    with _reporting("compile generated code") as llvm, _module(llvm, ir, level) as module:
        yield module


@contextmanager
def _module(llvm: Any, ir: str, level: int) -> Iterator[Any]:
    if level == 0:
        # LLVM's fast selector folds a scalar's load into instructions that read a whole register's
        # worth, which faults at the end of a page. It leaves volatile loads alone.
        ir = re.sub(r"= load (?!atomic )", "= load volatile ", ir)
    # A context never forgets a constant or a type, so each module has its own.
    with llvm.create_context() as context, llvm.parse_assembly(ir, context) as module:
        yield module


@functools.cache
def _machine(target: Target, level: int) -> Any:
    with binding() as llvm:
        return _new_machine(llvm, target, level)


def _new_machine(llvm: Any, target: Target, level: int) -> Any:
    if target.architecture != named("host").architecture:
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(target.triple).create_target_machine(
        target.cpu, target.features, opt=level, **_ADDRESSING
    )
