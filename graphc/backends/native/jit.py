"""From LLVM IR to object code, and from object code to functions in memory."""

from __future__ import annotations

import functools
import re
import threading
import weakref
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, Protocol

from graphc.backends.native import elf
from graphc.backends.native.llvm import binding, close_soon, exclusive
from graphc.backends.native.target import Target, named
from graphc.errors import BackendError

__all__ = ["Library", "assembly", "compile_object", "compile_soon", "load"]

# Levels 1 to 3 take the same time. Level 0 takes half of it, but keeps no loop in registers.
DEFAULT_LEVEL = 2

# JITLink keeps an object's sections together, so constants can be addressed relative to the code.
_ADDRESSING = {"reloc": "pic", "codemodel": "small"}
_LIBRARY_NAME = "graphc"
_HEAD_START_SECONDS = 0.05


def compile_object(ir: str, target: Target, level: int = DEFAULT_LEVEL) -> bytes:
    """Generates an object file from IR as it stands: no optimisation pipeline runs."""
    with _parsed(ir, level) as module:
        return bytes(_machine(target, level).emit_object(module))


def compile_soon(ir: str, target: Target) -> Callable[[], bytes]:
    """Starts `compile_object` on another thread, and gives the function that waits for it.

    That function does the work itself if the thread has failed, or was lost in a fork.
    """
    made: list[bytes] = []
    busy = threading.Event()

    def finish() -> bytes:
        with exclusive():
            if not made:
                with _parsed(ir, DEFAULT_LEVEL) as module:
                    machine = _machine(target, DEFAULT_LEVEL)
                    busy.set()
                    made.append(bytes(machine.emit_object(module)))
        return made[0]

    def attempt() -> None:
        with suppress(Exception):
            finish()
        busy.set()

    with suppress(RuntimeError):  # The system may refuse a thread.
        threading.Thread(target=attempt, name="graphc compiler").start()
        # Until its one long call, the thread would queue for the GIL after every short one.
        busy.wait(_HEAD_START_SECONDS)
    return finish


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
    if level == 0:
        # LLVM's fast selector folds a scalar's load into instructions that read a whole register's
        # worth, which faults at the end of a page. It leaves volatile loads alone.
        ir = re.sub(r"= load (?!atomic )", "= load volatile ", ir)
    # A context never forgets a constant or a type, so each module has its own.
    with (
        _reporting("compile generated code") as llvm,
        llvm.create_context() as context,
        llvm.parse_assembly(ir, context) as module,
    ):
        yield module


@functools.cache
def _machine(target: Target, level: int) -> Any:
    with binding() as llvm:
        if target.architecture != named("host").architecture:
            llvm.initialize_all_targets()
            llvm.initialize_all_asmprinters()
        return llvm.Target.from_triple(target.triple).create_target_machine(
            target.cpu, target.features, opt=level, **_ADDRESSING
        )
