"""A kernel's loops as CUDA sees them: groups of axes, each counted by one flat number."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from graphc.backends.cupy.kernels.writer import Function
from graphc.ir import DType
from graphc.schedule.kernel import Kernel

MULTIPROCESSORS = 132
"""Those of a large GPU. The code does not depend on the card, so that results do not either."""

WIDEST_PACK = 4
_PACK_BYTES = 16


class Nest(NamedTuple):
    """A kernel, with what is known of the addresses of its operands."""

    kernel: Kernel
    dtypes: tuple[DType | None, ...]
    """None for an operand that is only a position."""
    alignments: tuple[int, ...]
    """A number of elements that each operand's address is a multiple of."""
    is_wide: bool
    """Whether offsets need 64 bits."""

    @property
    def integer(self) -> str:
        """The C++ type of positions and offsets."""
        return "int64" if self.is_wide else "int32"

    def points(self, axes: Iterable[int], examples: int) -> int:
        """The points of a group of axes."""
        own = [self.kernel.axes[number] for number in axes]
        return math.prod(axis.size * (examples if axis.batched else 1) for axis in own)

    def extent(self, axes: Sequence[int], width: int = 1) -> str:
        """The same in C++, in packs of `width`."""
        factor = self.points(axes, 1) // width
        if not self.is_batched(axes):
            return str(factor)
        return "examples" if factor == 1 else f"examples * {factor}"

    def is_batched(self, axes: Iterable[int]) -> bool:
        return any(self.kernel.axes[number].batched for number in axes)

    def ordered(self, axes: Iterable[int], lane: int | None) -> tuple[int, ...]:
        """A group: the batch outermost, where its length divides nothing, and `lane` innermost."""
        return tuple(sorted(axes, key=lambda n: (not self.kernel.axes[n].batched, n == lane)))

    def stride(self, operand: int, axis: int | None) -> int:
        return 0 if axis is None else self.kernel.accesses[operand].strides[axis]

    def can_pack(self, operand: int, axis: int | None, width: int) -> bool:
        """Whether `width` neighbours along an axis always lie in one aligned Pack."""
        dtype, access = self.dtypes[operand], self.kernel.accesses[operand]
        if axis is None or dtype is None or access.strides[axis] != 1:
            return False
        others = [stride for number, stride in enumerate(access.strides) if number != axis]
        steps = (*others, access.index_stride, self.alignments[operand])
        is_whole = math.gcd(self.kernel.axes[axis].size, *steps) % width == 0
        return is_whole and width * dtype.itemsize <= _PACK_BYTES

    def widest_pack(self, operand: int, axis: int) -> int:
        """The most neighbours along an axis that always lie in one aligned Pack."""
        return next((x for x in (WIDEST_PACK, 2) if self.can_pack(operand, axis, x)), 1)

    def pack_width(self, operand: int, axis: int) -> int:
        """The most neighbours along an axis that one instruction could move."""
        dtype = self.dtypes[operand]
        most = 1 if dtype is None else min(WIDEST_PACK, _PACK_BYTES // dtype.itemsize)
        return math.gcd(self.kernel.axes[axis].size, most)

    def coordinates(self, fn: Function, axes: Sequence[int], flat: str) -> dict[int, str]:
        """Declares the position on each axis of a group at the point `flat`."""
        names, inside = {}, 1
        for number in reversed(axes):
            size = max(self.kernel.axes[number].size, 1)
            text = flat if len(axes) == 1 else f"u{self.integer}({flat})"
            text += f" / {inside}" * (inside > 1) + f" % {size}" * (number != axes[0])
            names[number] = f"i{number}"
            fn.line(f"const {self.integer} i{number} = {text};")
            inside *= size
        return names

    def offset(self, operand: int, at: Mapping[int, str]) -> str:
        """How far the positions `at` move an operand."""
        steps = ((name, self.stride(operand, axis)) for axis, name in sorted(at.items()))
        parts = [name if step == 1 else f"{name} * {step}" for name, step in steps if step]
        return " + ".join(parts) or "0"

    def parameter_types(self) -> list[str]:
        written = {store.operand for store in self.kernel.stores}
        return [
            "int64" if dtype is None else f"{'const ' * (number not in written)}{dtype}*"
            for number, dtype in enumerate(self.dtypes)
        ]

    def header(self, name: str, bounds: str) -> str:
        """The signature of a kernel of its own."""
        kinds = self.parameter_types()
        # Only an update writes elements that the kernel also reads through another pointer.
        if not any(store.mode == "update" for store in self.kernel.stores):
            kinds = [kind.replace("*", "* __restrict__") for kind in kinds]
        return signature(name, bounds, [f"{kind} a{number}" for number, kind in enumerate(kinds)])


def signature(name: str, bounds: str, params: Sequence[str]) -> str:
    """Every parameter is passed in 8 bytes, and the last two are always the same."""
    listed = ",\n    ".join([*params, "int64 tile_examples, int64 is_first_tile"])
    return f'extern "C" __global__ void __launch_bounds__({bounds}) {name}(\n    {listed})'


def ceil_divide(a: int, b: int) -> int:
    return -(-a // b)


def power_above(number: int) -> int:
    """The least power of two that is at least `number`."""
    return 1 << max(number - 1, 0).bit_length()


def power_below(number: int) -> int:
    """The greatest power of two that is at most `number`, or 1."""
    return 1 << max(number, 1).bit_length() - 1
