"""What the generated code may assume about the processor."""

from __future__ import annotations

import functools
import os
from pathlib import Path

from graphc.backends.native import llvm
from graphc.errors import BackendError
from graphc.ir.record import record

__all__ = ["Target", "host", "named"]

_KIB = 1024

# What GRAPHC_CPU may name: architecture, processor and features.
_PRESETS = {
    "avx2": ("x86_64", "haswell", "+avx,+avx2,+bmi,+bmi2,+f16c,+fma,+sse2,+sse4.1"),
    "sse2": ("x86_64", "x86-64", "+sse2"),
    "aarch64": ("aarch64", "generic", "+fp-armv8,+neon"),
}


@record
class Target:
    """A processor in LLVM's words, with the sizes in bytes of one core's data caches."""

    triple: str
    cpu: str
    features: str
    l1_bytes: int = 32 * _KIB
    l2_bytes: int = 512 * _KIB

    def has(self, feature: str) -> bool:
        """Whether the processor has the LLVM feature, such as "avx2"."""
        return feature in self._enabled

    @functools.cached_property
    def _enabled(self) -> frozenset[str]:
        return frozenset(flag[1:] for flag in self.features.split(",") if flag.startswith("+"))

    @property
    def architecture(self) -> str:
        """The instruction set: "x86_64", "aarch64" or another of LLVM's names."""
        name = self.triple.partition("-")[0]
        return "aarch64" if name == "arm64" else name

    @functools.cached_property
    def has_masks(self) -> bool:
        """Whether there are mask registers (AVX-512), which make partial vectors cheap."""
        return all(self.has(f"avx512{part}") for part in ("f", "vl", "dq", "bw"))

    @property
    def has_fma(self) -> bool:
        """Whether one instruction multiplies and adds with a single rounding."""
        return self.architecture == "aarch64" or self.has("fma")

    @property
    def has_rounding(self) -> bool:
        """Whether one instruction rounds a float to a whole number."""
        return self.architecture == "aarch64" or self.has("sse4.1")

    @property
    def has_half(self) -> bool:
        """Whether one instruction converts between float16 and float32."""
        return self.architecture == "aarch64" or self.has("f16c")

    @property
    def vector_bytes(self) -> int:
        """The size of a vector register."""
        if self.has_masks:
            return 64
        return 32 if self.has("avx") else 16

    @property
    def registers(self) -> int:
        """The number of vector registers."""
        return 32 if self.has_masks or self.architecture == "aarch64" else 16


def host() -> Target:
    """The processor to compile for: this machine's, unless GRAPHC_CPU names another."""
    return named(os.environ.get("GRAPHC_CPU") or "host")


@functools.cache
def named(name: str) -> Target:
    """The target called "host", "avx2", "sse2" or "aarch64"."""
    if name == "host":
        triple, cpu, features = llvm.describe_host()
        return Target(triple, cpu, features, **_cache_sizes())
    if name not in _PRESETS:
        raise BackendError(f"GRAPHC_CPU must be one of host, {', '.join(_PRESETS)}, not {name!r}")
    architecture, cpu, features = _PRESETS[name]
    machine = named("host")
    same = machine.architecture == architecture
    triple = machine.triple if same else f"{architecture}-unknown-linux-gnu"
    return Target(triple, cpu, features, machine.l1_bytes, machine.l2_bytes)


def _cache_sizes() -> dict[str, int]:
    """The cache sizes that Linux reports, as fields of a Target."""
    sizes = {}
    for folder in Path("/sys/devices/system/cpu/cpu0/cache").glob("index*"):
        try:
            level, kind, size = (
                (folder / name).read_text().strip() for name in ("level", "type", "size")
            )
            nbytes = int(size.removesuffix("K")) * _KIB
        except (OSError, ValueError):
            continue
        if level in ("1", "2") and kind != "Instruction" and nbytes > 0:
            sizes[f"l{level}_bytes"] = nbytes
    return sizes
