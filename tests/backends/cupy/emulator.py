"""Compiles generated CUDA source for the CPU, with the shim, and gives it memory to run on."""

import ctypes
import mmap
import re
import subprocess
import tempfile
import threading
from pathlib import Path

import numpy as np

# What is undefined on a GPU, such as a misaligned Pack, traps here.
FLAGS = (
    *("-std=c++17", "-O0", "-shared", "-fPIC", "-pipe", "-w", "-fno-gnu-unique", "-Wl,-Bsymbolic"),
    *("-ffp-contract=off", "-fno-strict-aliasing", "-fno-exceptions"),
    "-fsanitize=alignment,signed-integer-overflow,shift,integer-divide-by-zero",
    "-fsanitize-undefined-trap-on-error",
)
SIGNATURE = re.compile(r"__global__ void __launch_bounds__\((\d+)[^)]*\) (\w+)\(([^)]*)\)")
_one_at_a_time = threading.Lock()


def build(source):
    """A shared library, and then the source."""
    entries = [
        f'extern "C" void enter_{name}(void** parameters) {{ unpack({name}, parameters); }}'
        for _, name, _ in SIGNATURE.findall(source)
    ]
    text = "\n".join([Path(__file__).with_name("shim.h").read_text(), source, *entries])
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "kernels.so")
        command = ["g++", *FLAGS, "-x", "c++", "-", "-o", path]
        done = subprocess.run(command, input=text, text=True, capture_output=True)
        assert not done.returncode, done.stderr[:3000]
        return path.read_bytes() + b"\0SOURCE\0" + source.encode()


class Kernel:
    """One function of a library that `build` made."""

    def __init__(self, library, name, threads, parameters):
        self.name, self.threads, self.parameters = name, threads, parameters
        self._run, self._entry = library.run_grid, getattr(library, f"enter_{name}")
        self._run.restype = ctypes.c_bool

    def __call__(self, words, grid, is_reversed):
        pointers = words.ctypes.data + 8 * np.arange(len(words))
        arguments = (self._entry, ctypes.c_void_p(pointers.ctypes.data), *grid, self.threads)
        with _one_at_a_time:
            assert self._run(*arguments, is_reversed), f"{self.name} waits at a barrier for ever"


def load(code):
    """The kernels by name."""
    binary, _, source = code.rpartition(b"\0SOURCE\0")
    # The loader knows a library by its path, and so each needs a new one.
    with tempfile.NamedTemporaryFile(suffix=".so") as file:
        file.write(binary)
        file.flush()
        library = ctypes.CDLL(file.name)
    return {
        name: Kernel(library, name, int(threads), parameters.count(",") + 1)
        for threads, name, parameters in SIGNATURE.findall(source.decode())
    }


def guarded(nbytes):
    """Bytes that read as NaN, and end within 16 of a page that cannot be touched."""
    padded = nbytes + -nbytes % 16
    usable = padded + -padded % mmap.PAGESIZE
    pages = np.frombuffer(mmap.mmap(-1, usable + mmap.PAGESIZE, mmap.MAP_PRIVATE), np.uint8)
    guard = ctypes.c_void_p(pages.ctypes.data + usable)
    assert not ctypes.CDLL(None).mprotect(guard, ctypes.c_size_t(mmap.PAGESIZE), 0)
    pages[:usable] = 255
    return pages[usable - padded :][:nbytes]


def memory_at(address, nbytes):
    return np.frombuffer((ctypes.c_char * nbytes).from_address(address), np.uint8)
