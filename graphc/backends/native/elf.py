"""Loads the object files of x86-64 Linux without LLVM, which takes 30 ms and 80 MB to start.

It knows only what generated code uses: sections, and 32-bit distances to a symbol or to a word
that holds its address. Anything else is declined, and left to LLVM's linker.
"""

from __future__ import annotations

import ctypes
import mmap
import struct
import sys
import weakref
from collections.abc import Iterable, Mapping

from graphc.errors import BackendError

__all__ = ["Mapped", "load"]

# The fields that are used, of a file's header, a section's, a symbol and a relocation.
_HEADER = struct.Struct("<6s10xHH20xQ12xH")  # magic, type, machine, the sections' offset and count
_SECTION = struct.Struct("<4xIQ8xQQIIQ8x")  # type, flags, offset, size, link, info, alignment
_SYMBOL = struct.Struct("<IBxHQ8x")  # name, binding and type, section, offset
_RELOCATION = struct.Struct("<QIIq")  # offset, type, symbol, addend

_X86_64_OBJECT = [b"\x7fELF\x02\x01", 1, 62]  # 64 bits, little-endian; ET_REL; EM_X86_64.
_SYMBOLS, _RELOCATIONS, _ZEROS = 2, 4, 8  # Types of section,
_WRITABLE, _LOADED = 1, 2  # and their flags.
_PC32, _PLT32 = 2, 4  # Types of relocation: to a symbol, to a function,
_GOTPCREL = (9, 41, 42)  # and to a symbol's address, with its two relaxable forms.
_NOT_LOCAL = 0xF0  # A symbol's binding.

# An outside symbol may be too far away for 32 bits. Its relay jumps to the address that follows.
_RELAY = b"\xff\x25\x02\x00\x00\x00\xcc\xcc"
_FAILED = -1


def load(objects: Iterable[bytes], symbols: Mapping[str, int]) -> Mapped | None:
    """Links objects with each other and with `symbols`, or declines."""
    if sys.platform != "linux":
        return None
    try:
        return Mapped(_Linked([_Object(data) for data in objects], symbols))
    except (LookupError, OSError, ValueError, struct.error):
        return None


class Mapped:
    """Loaded code. Its addresses are valid for as long as it is referenced."""

    def __init__(self, linked: _Linked) -> None:
        self._defined, size = linked.defined, len(linked.memory) + 1  # No mapping is empty.
        access, kind = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS
        self._start = start = _system("mmap", 0, size, access, kind, -1, 0)
        # Daemon threads may still be running the code when the interpreter exits.
        weakref.finalize(self, _system, "munmap", start, size).atexit = False
        ctypes.memmove(start, bytes(linked.memory), len(linked.memory))
        _system("mprotect", start, linked.code_bytes, mmap.PROT_READ | mmap.PROT_EXEC)

    def address(self, name: str) -> int:
        """Where a function or global that is not internal lies."""
        if name not in self._defined:
            raise BackendError(f"The generated code does not define {name!r}")
        return self._start + self._defined[name]


def _system(name: str, *arguments: int) -> int:
    """Calls the C library. Python's own `mmap` cannot make its pages executable afterwards."""
    result = ctypes.c_ssize_t if name == "mmap" else ctypes.c_int
    function = ctypes.CFUNCTYPE(result, *[ctypes.c_ssize_t] * len(arguments))
    if (value := int(function((name, ctypes.pythonapi))(*arguments))) == _FAILED:
        raise OSError(f"{name} failed")
    return value


class _Object:
    """One file's sections, symbols and relocations. Sections go by their numbers."""

    def __init__(self, data: bytes) -> None:
        *identity, start, count = _HEADER.unpack_from(data)
        if identity != _X86_64_OBJECT:
            raise ValueError("not an object file for x86-64")
        rows = [_SECTION.unpack_from(data, start + n * _SECTION.size) for n in range(count)]
        self.sections: dict[int, tuple[bytes, int, bool]] = {}
        """Those to load: contents, alignment, and whether they are written."""
        self.symbols: list[tuple[str | None, int, int]] = []
        """A name, unless it is local; a section, or 0 if it is not defined here; an offset."""
        self.relocations: dict[int, bytes] = {}
        for number, (kind, flags, offset, size, link, info, alignment) in enumerate(rows):
            contents = bytes(size) if kind == _ZEROS else data[offset : offset + size]
            if flags & _LOADED:
                self.sections[number] = contents, alignment, bool(flags & _WRITABLE)
            elif kind == _RELOCATIONS:
                self.relocations[info] = contents
            elif kind == _SYMBOLS:
                _, _, names, *_ = rows[link]
                for text, binding, section, place in _SYMBOL.iter_unpack(contents):
                    name = data[names + text : data.index(0, names + text)].decode()
                    self.symbols.append((name if binding & _NOT_LOCAL else None, section, place))


class _Linked:
    """Objects as one block that runs at any address: relays, code and constants, then variables."""

    def __init__(self, objects: list[_Object], outside: Mapping[str, int]) -> None:
        self.memory = bytearray()
        self._relays = {
            name: self._append(_RELAY + struct.pack("<Q", address), 16)
            for name, address in outside.items()
        }
        self._places = self._lay_out(objects, writable=False)
        self.code_bytes = self._append(b"", mmap.PAGESIZE)
        self._places |= self._lay_out(objects, writable=True)
        self.defined = {
            name: self._places[file, section] + offset
            for file in objects
            for name, section, offset in file.symbols
            if name and section
        }
        for file in objects:
            for section, table in file.relocations.items():
                for offset, kind, symbol, addend in _RELOCATION.iter_unpack(table):
                    place = self._places[file, section] + offset
                    distance = self._target(file, kind, symbol) + addend - place
                    struct.pack_into("<i", self.memory, place, distance)

    def _append(self, contents: bytes, alignment: int) -> int:
        self.memory += bytes(-len(self.memory) % max(alignment, 1)) + contents
        return len(self.memory) - len(contents)

    def _lay_out(self, objects: list[_Object], writable: bool) -> dict[tuple[_Object, int], int]:
        return {
            (file, number): self._append(contents, alignment)
            for file in objects
            for number, (contents, alignment, is_writable) in file.sections.items()
            if is_writable == writable
        }

    def _target(self, file: _Object, kind: int, symbol: int) -> int:
        name, section, offset = file.symbols[symbol]
        if kind in (_PC32, _PLT32) and section:
            return self._places[file, section] + offset
        if kind in (_PC32, _PLT32) and name in self.defined:
            return self.defined[name]
        if kind == _PLT32 and name:
            return self._relays[name]
        if kind in _GOTPCREL and name:
            return self._relays[name] + len(_RELAY)
        raise ValueError(f"a relocation of type {kind}")
