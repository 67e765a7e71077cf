"""The CUDA source of kernels. Each kind of routine has an emitter of its own."""

from __future__ import annotations

from collections.abc import Mapping as Names
from importlib import resources
from typing import TypeAlias

from graphc.backends.cupy.kernels.mapping import Mapping
from graphc.backends.cupy.kernels.product import Product
from graphc.backends.cupy.kernels.scatter import Scatter
from graphc.backends.cupy.kernels.unfold import Unfold
from graphc.backends.cupy.kernels.walk import Walk
from graphc.backends.cupy.kernels.writer import Definitions

Routine: TypeAlias = Mapping | Product | Scatter | Unfold | Walk
"""A kernel, and how its work is dealt out to threads. Equal ones have equal code."""


def translation_unit(names: Names[Routine, str]) -> str:
    """The routines under their names, with all that they need."""
    headers = ["prelude.cuh", *["product.cuh"] * any(isinstance(x, Product) for x in names)]
    definitions: Definitions = {
        header: resources.files(__name__).joinpath(header).read_text().strip() for header in headers
    }
    for routine, name in names.items():
        routine.emit(definitions, name)
    return "\n\n".join(definitions.values()) + "\n"
