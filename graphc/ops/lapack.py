"""LAPACK on stacks of matrices, in NumPy or CuPy. One that fails gives NaN for itself alone."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from graphc.ir import Array


def cholesky(xp: Any, a: Array) -> Array:
    """The lower factors, from the lower triangles."""
    factors = _each(xp, xp.linalg.cholesky, a)
    definite = (factors.diagonal(0, -2, -1) > 0).all(-1)  # CuPy does not raise.
    return xp.where(definite[..., None, None], factors, math.nan)


def log_determinant(xp: Any, a: Array) -> Array:
    """The logarithms of the absolute determinants."""
    sign, logarithm = xp.linalg.slogdet(a)
    return xp.where(sign == 0, math.nan, logarithm)


def solve(xp: Any, a: Array, b: Array) -> Array:
    """The solutions for matrices `b`. The stacks have one rank, and broadcast."""
    x = _sharing(xp, xp.linalg.solve, xp.linalg.solve, a, b)
    if xp is not np:  # CuPy does not raise.
        x = xp.where(xp.linalg.slogdet(a)[0][..., None, None] == 0, math.nan, x)
    return x


def solve_triangular(xp: Any, a: Array, b: Array, lower: bool) -> Array:
    """As `solve`, reading only one triangle of each matrix."""
    if lower:
        return solve_triangular(xp, a[..., ::-1, ::-1], b[..., ::-1, :], False)[..., ::-1, :]
    # Of an upper triangle, LU exchanges no rows. So it is substitution, and takes whole stacks.
    x = _sharing(xp, _substitute if xp is np else xp.linalg.solve, xp.linalg.solve, xp.triu(a), b)
    return xp.where((a.diagonal(0, -2, -1) == 0).any(-1)[..., None, None], math.nan, x)


def _substitute(a: Array, b: Array) -> Array:
    from scipy import linalg

    return linalg.solve_triangular(a[0], b[0], check_finite=False)[None]


def _sharing(
    xp: Any, one: Callable[..., Array], many: Callable[..., Array], a: Array, b: Array
) -> Array:
    """Solves with `many`; but a single matrix is factorised once, by `one`, for all columns."""
    stack = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    if math.prod(a.shape[:-2]) != 1:
        return _each(xp, many, *(xp.broadcast_to(x, (*stack, *x.shape[-2:])) for x in (a, b)))
    rows_first = xp.moveaxis(b, -2, 0)
    x = _each(xp, one, a, rows_first.reshape(len(rows_first), -1))
    return xp.moveaxis(x.reshape(rows_first.shape), 0, -2)


def _each(xp: Any, function: Callable[..., Array], *stacks: Array) -> Array:
    """`function` of stacks of one length. Its result has the shape of the last."""

    def by_halves(*parts: Array) -> Array:
        try:
            return function(*parts)
        except np.linalg.LinAlgError:  # It does not say which matrix failed.
            if len(parts[0]) == 1:
                return xp.full_like(parts[-1], math.nan)
        halves = zip(*(xp.array_split(part, 2) for part in parts))
        return xp.concatenate([by_halves(*half) for half in halves])

    return by_halves(*(x.reshape(-1, *x.shape[-2:]) for x in stacks)).reshape(stacks[-1].shape)
