"""The code of kernels. There are two emitters: one for matrix products, and one for the rest."""

from __future__ import annotations

from graphc.backends.native.builder import Module
from graphc.backends.native.kernels.blocking import blockings
from graphc.backends.native.kernels.dots import as_dot_products
from graphc.backends.native.kernels.loops import PARAMS, Loops
from graphc.backends.native.kernels.mapping import emit_map
from graphc.backends.native.kernels.product import emit_product
from graphc.backends.native.kernels.slabs import slabs
from graphc.backends.native.target import Target
from graphc.schedule.kernel import Kernel

__all__ = ["emit", "scratch_bytes"]

_PAGE = 4096


def emit(module: Module, name: str, kernel: Kernel, is_frugal: bool) -> None:
    """Defines `void name(operands, examples, is_first_tile, following, *share, scratch)`.

    The next tile has so many `following` examples, and `share` is the fields of a `Share`.
    A kernel that `is_frugal` with code calls the long scalar functions instead of holding copies.
    """
    with module.function(name, PARAMS) as fn:
        loops = Loops(fn, kernel, is_frugal)
        if not kernel.is_product:
            emit_map(loops)
        elif (dots := as_dot_products(kernel)) is None:
            emit_product(loops)
        else:
            with fn.if_(loops.examples == 1):
                emit_map(Loops(fn, dots, is_frugal))
            with fn.else_():
                emit_product(loops)


def scratch_bytes(kernel: Kernel, target: Target) -> int:
    """The room that a thread needs at `scratch`, in whole pages."""
    plans = blockings(kernel, target) if kernel.is_product else [slabs(kernel, target)]
    nbytes = max((plan.scratch_bytes for plan in plans if plan), default=0)
    return nbytes + -nbytes % _PAGE
