"""The operations that a file can name, and their parameters.

This table is format version 1, so it only grows. A file never names a Python class: when an op or
a field changes inside, its row here goes on reading and writing the old words.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

from graphc.ir import Op, Output
from graphc.ops import (
    activations,
    arithmetic,
    convolution,
    cumulative,
    gather,
    identity,
    indexing,
    linalg,
    matrices,
    pooling,
    primitives,
    products,
    random,
    reductions,
    sliding,
    sorting,
    statistics,
)
from graphc.ops.primitives import Elementwise
from graphc.ops.windows import Windows
from graphc.storage import parameters as kinds
from graphc.storage.parameters import Kind, Scope
from graphc.transforms.derivatives.custom_gradient import CustomGradientOp
from graphc.transforms.derivatives.grad import GradOp

_FUNCTIONS = {
    "Add": "add", "Subtract": "subtract", "Multiply": "multiply", "Divide": "divide",
    "FloorDivide": "floor_divide", "Mod": "mod", "Negative": "negative", "Power": "power",
    "Square": "square", "Sqrt": "sqrt", "Abs": "abs", "Sign": "sign", "Maximum": "maximum",
    "Minimum": "minimum", "Floor": "floor", "Ceil": "ceil", "Round": "round",
    "Exp": "exp", "Expm1": "expm1", "Log": "log", "Log1p": "log1p", "LogAddExp": "logaddexp",
    "Sin": "sin", "Cos": "cos", "Tan": "tan", "Arcsin": "arcsin", "Arccos": "arccos",
    "Arctan": "arctan", "Arctan2": "arctan2", "Sinh": "sinh", "Cosh": "cosh", "Tanh": "tanh",
    "Erf": "erf", "Erfc": "erfc", "LogGamma": "loggamma", "Sigmoid": "sigmoid",
    "Softplus": "softplus", "Equal": "equal", "NotEqual": "not_equal", "Greater": "greater",
    "GreaterEqual": "greater_equal", "Less": "less", "LessEqual": "less_equal",
    "And": "bitwise_and", "Or": "bitwise_or", "Xor": "bitwise_xor", "Not": "invert",
    "LeftShift": "left_shift", "RightShift": "right_shift", "IsNan": "isnan",
    "IsFinite": "isfinite", "Where": "where",
}  # fmt: skip


class Word(NamedTuple):
    """How one operation is written and read."""

    key: object
    """The op's class, or the name of its elementwise function."""
    parameters: Mapping[str, Kind]
    make: Callable[..., Op]

    def read(self, raw: Any, scope: Scope) -> Op:
        """The op with the parameters that a file gives."""
        return self.make(**kinds.fields(self.parameters, raw, scope))

    def values(self, op: Op) -> dict[str, Any]:
        """The op's parameters by name."""
        if isinstance(op, Elementwise):
            return dict(zip(self.parameters, op.params))
        return {name: getattr(op, name) for name in self.parameters}


def _op(cls: type[Op], /, **parameters: Kind) -> Word:
    return Word(cls, parameters, cls)


def _function(function: str, /, **parameters: Kind) -> Word:
    return Word(function, parameters, lambda **values: Elementwise(function, (*values.values(),)))


_over_batch = kinds.optional(kinds.flag)
_reduction = partial(_op, axes=kinds.sorted_axes, over_batch=_over_batch, keepdims=kinds.flag)
_positives, _pair = kinds.several(kinds.positive), kinds.several(kinds.positive, 2)
_widths = kinds.several(kinds.size, 2)
_windows = _op(
    Windows, sizes=_pair, steps=_pair, dilations=_pair, padding=kinds.several(_widths, 2)
)
_window = _op(
    primitives.WindowOp, axes=kinds.axes, sizes=_positives, steps=_positives, dilations=_positives
)
_convolution = partial(_op, windows=_windows.read, groups=kinds.positive)
_random = partial(_op, key=kinds.several(kinds.word, 2))
_draws = partial(_random, shape=kinds.sizes, batch=kinds.optional(kinds.batch))

WORDS: dict[str, Word] = {
    **{name: _function(function) for name, function in _FUNCTIONS.items()},
    "Cast": _function("cast", dtype=kinds.dtype),
    "Polygamma": _function("polygamma", order=kinds.size),
    "Clip": _op(arithmetic.ClipOp),
    "ReLU": _op(activations.ReLUOp, alpha=kinds.number),
    "Softmax": _op(activations.SoftmaxOp, axes=kinds.sorted_axes),
    "LogSoftmax": _op(activations.LogSoftmaxOp, axes=kinds.sorted_axes),
    # Reductions
    "ReduceSum": _reduction(reductions.ReduceSumOp),
    "ReduceMean": _reduction(reductions.ReduceMeanOp),
    "ReduceProd": _reduction(reductions.ReduceProdOp),
    "ReduceMax": _reduction(reductions.ReduceMaxOp),
    "ReduceMin": _reduction(reductions.ReduceMinOp),
    "ReduceAny": _reduction(reductions.ReduceAnyOp),
    "ReduceAll": _reduction(reductions.ReduceAllOp),
    "LogSumExp": _reduction(activations.LogSumExpOp),
    "Variance": _reduction(statistics.VarianceOp, ddof=kinds.number),
    "Std": _reduction(statistics.StdOp, ddof=kinds.number),
    "Norm": _reduction(statistics.NormOp, p=kinds.finite),
    "ArgMax": _reduction(statistics.ArgMaxOp, over_batch=kinds.one_of(False)),
    "ArgMin": _reduction(statistics.ArgMinOp, over_batch=kinds.one_of(False)),
    "CumSum": _op(cumulative.CumSumOp, axis=kinds.axis, reverse=kinds.flag),
    "Sort": _op(sorting.SortOp, axis=kinds.axis),
    "ArgSort": _op(sorting.ArgSortOp, axis=kinds.axis),
    # The batch
    "BatchSize": _op(primitives.BatchSizeOp, batch=kinds.batch),
    "BatchIndex": _op(primitives.BatchIndexOp, batch=kinds.batch),
    "BatchBroadcast": _op(primitives.BatchBroadcastOp, batch=kinds.batch),
    "BatchToAxis": _op(primitives.BatchToAxisOp, size=kinds.size),
    "AxisToBatch": _op(primitives.AxisToBatchOp, batch=kinds.batch),
    # Products and linear algebra
    "Matmul": _op(products.MatmulOp),
    "Outer": _op(products.OuterOp),
    "Einsum": _op(
        primitives.Contract,
        operands=kinds.several(kinds.sizes),
        output=kinds.sizes,
        over_batch=kinds.flag,
    ),
    "Cholesky": _op(linalg.CholeskyOp),
    "Solve": _op(linalg.SolveOp),
    "SolveTriangular": _op(linalg.SolveTriangularOp, lower=kinds.flag),
    "Inverse": _op(linalg.InverseOp),
    "LogDet": _op(linalg.LogDetOp),
    "DeterminantSign": _op(linalg.DeterminantSignOp),
    "Diagonal": _op(matrices.DiagonalOp, offset=kinds.integer, axis1=kinds.axis, axis2=kinds.axis),
    "Triangle": _op(matrices.TriangleOp, lower=kinds.flag, offset=kinds.integer),
    # Shapes and indices
    "Reshape": _op(primitives.ReshapeOp, shape=kinds.sizes),
    "Transpose": _op(primitives.TransposeOp, axes=kinds.axes),
    "BroadcastTo": _op(primitives.BroadcastOp, shape=kinds.sizes),
    "Slice": _op(
        primitives.SliceOp,
        starts=kinds.per_axis(kinds.size),
        steps=kinds.per_axis(kinds.integer),
        shape=kinds.per_axis(kinds.size),
    ),
    "Pad": _op(primitives.PadOp, widths=kinds.per_axis(_widths), value=kinds.number),
    "Concatenate": _op(primitives.ConcatenateOp, axis=kinds.axis),
    "Index": _op(indexing.IndexOp, key=kinds.several(kinds.index_item)),
    "Gather": _op(gather.TakeOp, axis=kinds.axis),
    "TakeAlongAxis": _op(gather.TakeAlongAxisOp, axis=kinds.axis),
    "ScatterAdd": _op(gather.ScatterAddOp, axis=kinds.axis),
    "OneHot": _op(gather.OneHotOp, depth=kinds.size, dtype=kinds.dtype),
    "CheckIndex": _op(primitives.CheckIndex, size=kinds.size, wraps=kinds.flag),
    "Arange": _op(primitives.Iota, size=kinds.size),
    # Windows
    "Convolution": _convolution(convolution.ConvolutionOp),
    "MaxPooling2d": _op(pooling.MaxPooling2dOp, windows=_windows.read),
    "AveragePooling2d": _op(pooling.AveragePooling2dOp, windows=_windows.read),
    # Random numbers
    "RandomUniform": _draws(random.RandomUniformOp, dtype=kinds.dtype),
    "RandomNormal": _draws(random.RandomNormalOp, dtype=kinds.dtype),
    "RandomCategorical": _draws(random.RandomCategoricalOp),
    "Dropout": _random(random.DropoutOp),
    # Loops and derivatives
    "Scan": _op(
        primitives.ScanOp,
        body=kinds.body,
        carries=kinds.size,
        sequences=kinds.size,
        length=kinds.size,
        reverse=kinds.flag,
    ),
    "Output": _op(Output, index=kinds.size),
    "Derivative": _op(GradOp, title=kinds.text),
    "StopGradient": _op(identity.StopGradientOp),
    "StraightThrough": _op(identity.StraightThroughOp),
    "CustomGradient": _op(CustomGradientOp, function_name=kinds.text, backward=kinds.body),
    # What only gradients are built of
    "ConvolutionInputGrad": _convolution(convolution.ConvolutionInputGradOp, lengths=_widths),
    "ConvolutionFilterGrad": _convolution(convolution.ConvolutionFilterGradOp),
    "MaxPooling2dGrad": _op(pooling.MaxPooling2dGradOp, windows=_windows.read),
    "ImageWindows": _windows,
    "Window": _window,
    "OverlapAdd": _op(sliding.OverlapAddOp, window=_window.read, lengths=kinds.sizes),
    "GatherAlongAxis": _op(primitives.GatherOp, axis=kinds.axis),
    "ScatterAlongAxis": _op(
        primitives.ScatterOp, axis=kinds.axis, size=kinds.size, over_batch=kinds.flag
    ),
    "Fold": _op(
        primitives.Reduce,
        kind=kinds.one_of("sum", "prod", "max", "min"),
        axes=kinds.sorted_axes,
        over_batch=kinds.flag,
    ),
    "Seed": _op(primitives.Seed),
}

_NAMES = {word.key: name for name, word in WORDS.items()}


def name_of(op: Op) -> str | None:
    """What a file calls the op, or None if it cannot be saved."""
    return _NAMES.get(op.function if isinstance(op, Elementwise) else type(op))
