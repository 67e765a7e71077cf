"""NumPy's functions in terms of the operations.

Each gets NumPy's required arguments by position, and takes its optional ones by NumPy's names.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from graphc.errors import DTypeError, ShapeError
from graphc.ir import Node, as_node, label
from graphc.ops import creation, gather, linalg, matrices, reductions, shape, sorting, statistics
from graphc.ops.arithmetic import Clip, Round
from graphc.ops.axes import Axes, as_axes, as_axis, joint_shape, listed, whole, wholes, with_rank
from graphc.ops.cumulative import CumSum
from graphc.ops.einsum import Einsum
from graphc.ops.elementwise import apply, cast
from graphc.ops.logic import Cast, Where
from graphc.ops.products import Matmul, Outer, contract
from graphc.ops.reshape import along, reshape
from graphc.ops.views import select


class Slogdet(NamedTuple):
    sign: Node
    logabsdet: Node


def _typed(x: Node, dtype: Any) -> Node:
    return x if dtype is None else Cast(x, dtype)


def _within_example(reducer: reductions.Reducer, who: str, instead: str) -> Callable[..., Node]:
    def reduce(a: Node, axis: Axes = None, dtype: Any = None, *, keepdims: bool = False) -> Node:
        statistics.warn_if_batched_scalar(a, f"{who}()", instead)
        return _typed(reducer(_typed(a, dtype), axis, False, keepdims=keepdims), dtype)

    return reduce


def _spread(constructor: Callable[..., Node]) -> Callable[..., Node]:
    def spread(
        a: Node,
        axis: Axes = None,
        dtype: Any = None,
        *,
        ddof: float = 0,
        correction: float = 0,
        keepdims: bool = False,
    ) -> Node:
        return constructor(_typed(a, dtype), axis, ddof or correction, keepdims=keepdims)

    return spread


def _cumsum(a: Node, axis: int | None = None, dtype: Any = None) -> Node:
    return _typed(CumSum(_typed(a, dtype), axis), dtype)


def _trace(a: Node, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None) -> Node:
    return _typed(matrices.Trace(_typed(a, dtype), offset, axis1, axis2), dtype)


def _norm(x: Node, ord: Any = None, axis: Axes = None, keepdims: bool = False) -> Node:
    axes = as_axes(axis, x, "np.linalg.norm")
    if ord is None or (ord == "fro" and len(axes) == 2):
        return statistics.Norm(x, axis, keepdims=keepdims)
    if len(axes) == 1:
        return statistics.Norm(x, axis, ord, keepdims=keepdims)
    if len(axes) != 2:
        raise ShapeError(f"np.linalg.norm with an ord needs one axis or two of {label(x)}")
    if ord not in (1, -1, np.inf, -np.inf):
        raise DTypeError(f"np.linalg.norm of a matrix with {ord=!r:.40} cannot take nodes")
    sums = statistics.Norm(x, axes[abs(ord) != 1], 1, keepdims=True)
    extreme = reductions.ReduceMax if ord > 0 else reductions.ReduceMin
    return extreme(sums, axes, keepdims=keepdims)


def _tensordot(a: Any, b: Any, axes: Any = 2) -> Node:
    a, b = as_node(a), as_node(b)
    if not isinstance(axes, Sequence | np.ndarray):
        count = whole(axes, "The axes of np.tensordot")
        axes = range(-count, 0), range(count)
    left, right = (as_axes(own, x, "np.tensordot") for own, x in zip(axes, (a, b), strict=True))
    if [a.shape[axis] for axis in left] != [b.shape[axis] for axis in right]:
        raise ShapeError(f"A product cannot pair the axes {left} and {right} of {listed((a, b))}")
    first = tuple(range(a.ndim))
    second = tuple(dict(zip(right, left)).get(axis, a.ndim + axis) for axis in range(b.ndim))
    return contract([first, second], tuple(i for i in first + second if i not in left), a, b)


def _dot(a: Any, b: Any) -> Node:
    a, b = as_node(a), as_node(b)
    if not a.ndim or not b.ndim:
        return apply("multiply", a, b)
    return Matmul(a, b) if b.ndim <= 2 else _tensordot(a, b, (-1, -2))


def _inner(a: Any, b: Any) -> Node:
    a, b = as_node(a), as_node(b)
    return _tensordot(a, b, (-1, -1)) if a.ndim and b.ndim else apply("multiply", a, b)


def _diag(v: Node, k: int = 0) -> Node:
    if v.ndim == 2:
        return matrices.Diagonal(v, k)
    if v.ndim != 1:
        raise ShapeError(f"np.diag needs a vector or a matrix, but got {label(v)}")
    size = v.size + abs(whole(k, "The diagonal of np.diag"))
    on_diagonal = matrices.above_diagonal(size, size) == k
    return Where(on_diagonal, shape.Pad(v, (max(k, 0), max(-k, 0))), v.dtype.type(0))


def _slogdet(a: Node) -> Slogdet:
    sign = linalg.DeterminantSignOp()(a)
    return Slogdet(sign, Where(sign == 0, -np.inf, linalg.LogDet(a)))


def _reshape(a: Node, newshape: Any = None, *, shape: Any = None) -> Node:
    """NumPy 2.1 renamed the argument, and until 2.4 takes either name."""
    return a.reshape(newshape if shape is None else shape)


def _moveaxis(a: Node, source: Axes, destination: Axes) -> Node:
    sources, places = (as_axes(axes, a, "np.moveaxis") for axes in (source, destination))
    if len(sources) != len(places):
        raise ShapeError(f"np.moveaxis needs a destination for each of the axes {source}")
    order = [axis for axis in range(a.ndim) if axis not in sources]
    for place, axis in sorted(zip(places, sources)):
        order.insert(place, axis)
    return shape.Transpose(a, order)


def _at_least(rank: int, *arrays: Any) -> Any:
    nodes = tuple(reshape(x, with_rank(x.shape, rank)) for x in map(as_node, arrays))
    return nodes[0] if len(nodes) == 1 else nodes


def _concatenate(arrays: Any, axis: int | None = 0, *, dtype: Any = None) -> Node:
    parts = map(shape.Flatten, arrays) if axis is None else arrays
    return shape.Concatenate([_typed(x, dtype) for x in parts], axis or 0)


def _stack(arrays: Any, axis: int = 0, *, dtype: Any = None) -> Node:
    return shape.Stack([_typed(x, dtype) for x in arrays], axis)


def _hstack(tup: Any, *, dtype: Any = None) -> Node:
    parts = [_at_least(1, x) for x in tup]
    return _concatenate(parts, min(parts[0].ndim - 1, 1), dtype=dtype)


def _column_stack(tup: Any) -> Node:
    return shape.Concatenate([x if x.ndim > 1 else _at_least(2, x).T for x in map(as_node, tup)], 1)


def _array_split(x: Node, cuts: Any, axis: int = 0) -> list[Node]:
    size = x.shape[as_axis(axis, x, "np.array_split")]
    if np.ndim(cuts) == 0:
        cuts = np.cumsum(list(map(len, np.array_split(np.empty((size, 0)), cuts))))[:-1]
    return shape.Split(x, cuts, axis)


def _repeat(a: Node, repeats: Any, axis: int | None = None) -> Node:
    a, axis = along(a, axis, "np.repeat")
    counts = wholes(repeats, "A count of np.repeat")
    return gather.Gather(a, np.repeat(np.arange(a.shape[axis]), counts), axis)


def _roll(a: Node, shift: Any, axis: Any = None) -> Node:
    if axis is None:
        return reshape(_roll(shape.Flatten(a), shift, 0), a.shape)
    shifts, axes = wholes(shift, "A shift of np.roll"), wholes(axis, "An axis of np.roll")
    for distance, each in zip(*np.broadcast_arrays(shifts, axes)):
        size = a.shape[as_axis(each, a, "np.roll")]
        a = shape.Concatenate(shape.Split(a, [-distance % max(size, 1)], each)[::-1], each)
    return a


def _diff(a: Node, n: int = 1, axis: int = -1) -> Node:
    axis = as_axis(axis, a, "np.diff")
    for _ in range(whole(n, "The order of np.diff", least=0)):
        cells = range(a.shape[axis])
        later, earlier = select(a, {axis: cells[1:]}), select(a, {axis: cells[:-1]})
        a = apply("not_equal" if a.dtype == bool else "subtract", later, earlier)
    return a


def _take(a: Any, indices: Any, axis: int | None = None) -> Node:
    return gather.Gather(shape.Flatten(a) if axis is None else a, indices, axis or 0)


def _take_along_axis(arr: Any, indices: Any, axis: int | None = -1) -> Node:
    return gather.TakeAlongAxis(shape.Flatten(arr) if axis is None else arr, indices, axis or 0)


def _clip(
    a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None
) -> Node:
    return Clip(a, min if a_min is None else a_min, max if a_max is None else a_max)


def _round(a: Node, decimals: int = 0) -> Node:
    scale = 10.0 ** abs(whole(decimals, "The decimals of np.round"))
    if decimals < 0:
        return cast(Round(a / scale) * scale, a.dtype)
    return Round(a * scale) / scale if decimals and a.dtype.kind == "f" else Round(a)


def _full_like(a: Node, fill_value: Any, dtype: Any = None) -> Node:
    zeros = creation.ZerosLike(a, dtype)
    return Where(zeros, zeros, creation.Full(a.shape, Cast(fill_value, zeros.dtype)))


def _broadcast_arrays(*args: Any) -> tuple[Node, ...]:
    nodes = list(map(as_node, args))
    return tuple(shape.BroadcastTo(x, joint_shape("np.broadcast_arrays", *nodes)) for x in nodes)


def _vecdot(a: Any, b: Any, axis: int = -1) -> Node:
    a, b = (x if axis == -1 else _moveaxis(x, axis, -1) for x in map(as_node, (a, b)))
    return Einsum("...i,...i->...", a, b)


def _result_type(*operands: Any) -> Any:
    """A weak node counts as a Python number of its kind."""
    nodes = [x for x in operands if isinstance(x, Node)]
    kinds = [x.dtype.type(0).item() if x.weak else x.dtype for x in nodes]
    return np.result_type(*kinds, *(x for x in operands if not isinstance(x, Node)))


FUNCTIONS: dict[str, Callable[..., Any]] = {
    "shape": lambda a: a.shape,
    "ndim": lambda a: a.ndim,
    "size": lambda a, axis=None: math.prod(a.shape[i] for i in as_axes(axis, a, "np.size")),
    "result_type": _result_type,
    "astype": Cast,
    "copy": lambda a, order=None: a,
    "where": lambda condition, x, y: Where(condition, x, y),
    "clip": _clip,
    **dict.fromkeys(["round", "around"], _round),
    # Reductions
    "sum": _within_example(reductions.ReduceSum, "sum", "BatchSum"),
    "mean": _within_example(reductions.ReduceMean, "mean", "BatchMean"),
    "prod": _within_example(reductions.ReduceProd, "prod", "ReduceProd"),
    "any": _within_example(reductions.ReduceAny, "any", "ReduceAny"),
    "all": _within_example(reductions.ReduceAll, "all", "ReduceAll"),
    **dict.fromkeys(["max", "amax"], _within_example(reductions.ReduceMax, "max", "BatchMax")),
    **dict.fromkeys(["min", "amin"], _within_example(reductions.ReduceMin, "min", "BatchMin")),
    "argmax": lambda a, axis=None, *, keepdims=False: statistics.ArgMax(a, axis, keepdims=keepdims),
    "argmin": lambda a, axis=None, *, keepdims=False: statistics.ArgMin(a, axis, keepdims=keepdims),
    "var": _spread(statistics.Variance),
    "std": _spread(statistics.Std),
    **dict.fromkeys(["cumsum", "cumulative_sum"], _cumsum),
    "diff": _diff,
    "sort": sorting.Sort,
    "argsort": lambda a, axis=-1, kind=None: sorting.ArgSort(a, axis),
    "linalg.norm": _norm,
    "linalg.vector_norm": lambda x, *, axis=None, keepdims=False, ord=2: statistics.Norm(
        x, axis, ord, keepdims=keepdims
    ),
    # Products and matrices
    "einsum": Einsum,
    "dot": _dot,
    "inner": _inner,
    "vdot": lambda a, b: Matmul(shape.Flatten(a), shape.Flatten(b)),
    **dict.fromkeys(["tensordot", "linalg.tensordot"], _tensordot),
    **dict.fromkeys(["outer", "linalg.outer"], Outer),
    "linalg.matmul": Matmul,
    "linalg.vecdot": _vecdot,
    "linalg.cholesky": lambda a, *, upper=False: (
        linalg.Cholesky(a.mT).mT if upper else linalg.Cholesky(a)
    ),
    "linalg.solve": linalg.Solve,
    "linalg.inv": linalg.Inverse,
    "linalg.slogdet": _slogdet,
    "linalg.diagonal": lambda x, *, offset=0: matrices.Diagonal(x, offset, -2, -1),
    "linalg.trace": lambda x, *, offset=0, dtype=None: _trace(x, offset, -2, -1, dtype),
    "diag": _diag,
    "diagonal": matrices.Diagonal,
    "trace": _trace,
    "tril": matrices.Tril,
    "triu": matrices.Triu,
    # Shape
    "reshape": _reshape,
    "ravel": shape.Flatten,
    "transpose": shape.Transpose,
    **dict.fromkeys(["matrix_transpose", "linalg.matrix_transpose"], lambda x: x.mT),
    "swapaxes": shape.SwapAxes,
    "moveaxis": _moveaxis,
    "expand_dims": shape.ExpandDims,
    "squeeze": shape.Squeeze,
    "atleast_1d": partial(_at_least, 1),
    "atleast_2d": partial(_at_least, 2),
    "broadcast_to": shape.BroadcastTo,
    "broadcast_arrays": _broadcast_arrays,
    "pad": lambda x, widths, constant_values=0: shape.Pad(x, widths, constant_values),
    "flip": shape.Flip,
    "flipud": lambda m: shape.Flip(m, 0),
    "fliplr": lambda m: shape.Flip(m, 1),
    "roll": _roll,
    "concatenate": _concatenate,
    "stack": _stack,
    "unstack": lambda x, *, axis=0: tuple(_moveaxis(x, axis, 0)),
    "hstack": _hstack,
    "vstack": lambda tup, dtype=None: _concatenate([_at_least(2, x) for x in tup], dtype=dtype),
    "column_stack": _column_stack,
    "split": shape.Split,
    "array_split": _array_split,
    "tile": shape.Tile,
    "repeat": _repeat,
    # Indexing and creation
    "take": _take,
    "take_along_axis": _take_along_axis,
    "zeros_like": creation.ZerosLike,
    "ones_like": creation.OnesLike,
    "full_like": _full_like,
}
