"""A product's form for a single example, where its weights lie transposed.

A tile would use one lane of each vector, or turn all the weights round for one row.
"""

from __future__ import annotations

from graphc.schedule.kernel import Kernel

# Shorter sums would wait for their ends, and fewer weights do not pay for the code.
_LEAST_DEPTH, _FEWEST_WEIGHTS = 64, 1 << 15
_ROLES = [("parallel", True), ("parallel", False), ("reduced", False)]


def as_dot_products(kernel: Kernel) -> Kernel | None:
    """The same work with the lanes along the depth, if both factors run along that."""
    roles: list[tuple[str, bool]] = [(axis.kind, axis.batched) for axis in kernel.axes]
    if sorted(roles) != sorted(_ROLES):
        return None
    order = [roles.index(role) for role in _ROLES]
    batch, results, depth = axes = tuple(kernel.axes[n] for n in order)
    is_large = depth.size >= _LEAST_DEPTH and depth.size * results.size >= _FEWEST_WEIGHTS
    is_along = all(kernel.accesses[x].strides[order[-1]] == 1 for x in kernel.factors())
    if not (is_large and is_along and batch.size == 1):
        return None
    accesses = tuple(
        x._replace(strides=tuple(x.strides[n] for n in order), stream=None) for x in kernel.accesses
    )
    return kernel._replace(axes=axes, accesses=accesses, lane=len(axes) - 1, is_product=False)
