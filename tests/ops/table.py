"""Every public operation, with sample inputs and a reference that owes nothing to graphc.

for row in ROWS:
    case = row.case("float32")
    case.check(graph.run(case.output, case.feeds, seed=SEED))
"""

from functools import partial

import numpy as np
from scipy import linalg, special

from graphc import graph
from tests.ops import references
from tests.ops.references import floating
from tests.ops.rows import Input, Row

ROWS = []
ANY = "fiub"


def row(name, reference, *inputs, build=None, **options):
    """Without `build`, the constructor is called on the inputs. A string is an Input's axes."""
    specs = tuple(Input(x) if isinstance(x, str) else x for x in inputs)
    build = build or (lambda *nodes: getattr(graph, name.split()[0])(*nodes))
    ROWS.append(Row(name, build, reference, specs, **options))


def given(name, reference, *inputs, kinds="fiu", **arguments):
    """The constructor and the reference take the same keyword arguments."""

    def build(*nodes):
        return getattr(graph, name.split()[0])(*nodes, **arguments)

    words = "".join(f" {key}={value}" for key, value in arguments.items())
    row(name + words, partial(reference, **arguments), *inputs, build=build, kinds=kinds)


def both(name, function, *inputs, **options):
    """`function` means the same on nodes and on arrays."""
    row(name, function, *inputs, build=function, **options)


def positive(axes):
    return Input(axes, 0.5, 3)


def indices(axes, size):
    return Input(axes, -size, size - 1, "int64")


def dominant(x):
    return x + 4 * x.shape[-1] * np.eye(x.shape[-1])


def symmetric(x):
    return (x + np.swapaxes(x, -1, -2)) / 2


UNIT = Input("ab", -0.9, 0.9)
TIED = (Input("ab", -1, 1, prepare=np.round), Input("b", -1, 1, prepare=np.round))
SPECIAL = Input("ab", prepare=lambda x: np.select([x < -2, x < -1, x > 1], [np.nan, np.inf, 0], x))
MATRIX = Input("aa", prepare=dominant)
MATRICES = Input("caa", prepare=dominant)

# Arithmetic
row("Sum", lambda a, b, c: a + b + c, "ab", "b", "a1")
row("Difference", np.subtract, "ab", "b")
row("Multiply", np.multiply, "a1", "b", kinds=ANY)
row("MultiplyByScalar", np.multiply, "ab", "")
row("Divide", np.divide, "ab", positive("b"))
row("FloorDivide", np.floor_divide, "ab", positive("b"))
row("Mod", np.mod, "ab", positive("b"))
row("Negative", np.negative, "ab")
row("Power", np.power, positive("ab"), Input("b", 0, 3))
both("Power constant", lambda x: x**3, "ab")
row("Square", np.square, "ab")
row("Sqrt", np.sqrt, positive("ab"))
row("Abs", np.abs, "ab", kinds=ANY)
row("Sign", np.sign, "ab")
row("Maximum", np.maximum, "ab", "b", kinds=ANY)
row("Minimum", np.minimum, "ab", "b", kinds=ANY)
row("Clip", np.clip, "ab", Input("b", -2, 0), Input("", 1, 2))
row("Floor", np.floor, "ab", kinds="f")
row("Ceil", np.ceil, "ab", kinds="f")
row("Round", np.round, "ab")

# Functions
for name in ("Exp", "Expm1", "Sin", "Cos", "Arctan", "Sinh", "Cosh", "Tanh"):
    row(name, getattr(np, name.lower()), "ab")
for name in ("Tan", "Arcsin", "Arccos", "Log1p"):
    row(name, getattr(np, name.lower()), UNIT)
row("Log", np.log, positive("ab"))
row("LogAddExp", np.logaddexp, "ab", "b")
row("Arctan2", np.arctan2, "ab", "b")
row("Erf", floating(special.erf), "ab")
row("Erfc", floating(special.erfc), "ab")
row("LogGamma", floating(special.gammaln), positive("ab"))
for n in (0, 2):
    reference = floating(partial(special.polygamma, n))
    row(f"Polygamma {n}", reference, positive("ab"), build=lambda x, n=n: graph.Polygamma(n, x))

# Activations
row("ReLU", lambda x: np.maximum(x, 0), "ab")
given("ReLU", lambda x, alpha: np.where(x < 0, alpha * x, x), "ab", alpha=0.1, kinds="f")
row("Sigmoid", floating(special.expit), "ab")
row("Softplus", floating(lambda x: np.logaddexp(0, x)), "ab")
row("Softmax", floating(partial(special.softmax, axis=-1)), "a4")
given("Softmax", special.softmax, "3b", axis=0, kinds="f")
row("LogSoftmax", floating(partial(special.log_softmax, axis=-1)), "a4")

# Logic
row("Equal", np.equal, *TIED, kinds=ANY, differentiable=False)
row("NotEqual", np.not_equal, *TIED, kinds=ANY, differentiable=False)
row("Greater", np.greater, *TIED, kinds=ANY, differentiable=False)
row("GreaterEqual", np.greater_equal, *TIED, kinds=ANY, differentiable=False)
row("Less", np.less, *TIED, kinds=ANY, differentiable=False)
row("LessEqual", np.less_equal, *TIED, kinds=ANY, differentiable=False)
row("LogicalAnd", np.logical_and, *TIED, kinds=ANY, differentiable=False)
row("LogicalOr", np.logical_or, *TIED, kinds=ANY, differentiable=False)
row("LogicalNot", np.logical_not, TIED[0], kinds=ANY, differentiable=False)
row("IsNan", np.isnan, SPECIAL, kinds="f", differentiable=False)
row("IsFinite", np.isfinite, SPECIAL, kinds="f", differentiable=False)
row("Where", np.where, Input("ab", dtype="bool"), "b", "a1", kinds=ANY)
for dtype in ("float64", "int32", "bool"):
    both(f"Cast {dtype}", lambda x, dtype=dtype: x.astype(dtype), "ab", kinds=ANY)

# Reductions
for name, reference in {
    "ReduceSum": np.sum,
    "ReduceMean": np.mean,
    "ReduceMax": np.max,
    "ReduceMin": np.min,
    "ReduceProd": np.prod,
    "ReduceAny": np.any,
    "ReduceAll": np.all,
}.items():
    spec = Input("abc", -1.5, 1.5)
    given(name, reference, spec, axis=1, kinds=ANY)
    row(f"{name} of everything", reference, Input("c", -1.5, 1.5), batches=(True,), kinds=ANY)
given("ReduceSum", np.sum, "abc", axis=(0, -1), keepdims=True)
given("ReduceMax", np.max, "abc", axis=(0, -1), keepdims=True)
given("ReduceProd", np.prod, "abc", axis=(0, -1), keepdims=True)
row("LogSumExp", floating(special.logsumexp), "34")
given("LogSumExp", special.logsumexp, "3b", axis=0, kinds="f")
row("Variance", np.var, "ab")
given("Variance", np.var, "ab", axis=1, ddof=1)
row("Std", np.std, "ab")
row("Norm", np.linalg.norm, "ab", kinds="f")
for p in (1, 3, np.inf):
    given("Norm", lambda x, axis, p: np.linalg.norm(x, p, axis), "a4", axis=1, p=p, kinds="f")
row("ArgMax", partial(np.argmax, axis=-1), TIED[0], kinds=ANY, differentiable=False)
given("ArgMin", np.argmin, "ab", axis=0, kinds=ANY)
given("CumSum", np.cumsum, "ab", axis=1, kinds=ANY)
row("Sort", np.sort, "ab", kinds=ANY)
given("Sort", np.sort, "ab", axis=0)
row("ArgSort", partial(np.argsort, kind="stable"), TIED[0], kinds=ANY, differentiable=False)

# The batch
for name, reference in {
    "BatchSum": partial(np.sum, axis=0),
    "BatchMean": partial(np.mean, axis=0),
    "BatchVariance": partial(np.var, axis=0),
    "BatchMax": partial(np.max, axis=0),
    "BatchMin": partial(np.min, axis=0),
    "BatchSize": len,
    "BatchIndex": lambda x: np.arange(len(x)),
}.items():
    row(name, reference, "ab", batches=(True,))
row("BatchToAxis", np.copy, "ab", build=lambda x: graph.BatchToAxis(x, 5), batches=(True,))
row("AxisToBatch", np.copy, "5b", batches=(False,))

# Products
for left, right in [("ab", "bc"), ("b", "bc"), ("ab", "b"), ("b", "b"), ("d1ab", "cba")]:
    row(f"Matmul {left} {right}", np.matmul, left, right, kinds=ANY)
for spec, *shapes in [
    ("ab,bc,cd->da", "ab", "bc", "cd"),
    ("aab->b", "aab"),
    ("...b,cb", "dab", "cb"),
]:
    build = lambda *nodes, spec=spec: graph.Einsum(spec, *nodes)  # noqa: E731
    row(f"Einsum {spec}", partial(np.einsum, spec), *shapes, build=build)
row("Outer", np.outer, "a", "b")

# Linear algebra
POSITIVE_DEFINITE = Input("caa", prepare=lambda x: dominant(symmetric(x)))
row("Cholesky", floating(np.linalg.cholesky), POSITIVE_DEFINITE, kinds="f")
row("Solve vector", floating(np.linalg.solve), MATRIX, "a", kinds="f")
row("Solve stacks", floating(np.linalg.solve), MATRICES, "d1ab", kinds="f")
row(
    "SolveTriangular",
    floating(lambda a, b: np.linalg.solve(np.tril(a), b)),
    MATRICES,
    "ab",
    kinds="f",
)
row(
    "SolveTriangular upper",
    floating(linalg.solve_triangular),
    Input("33", prepare=dominant),
    "3",
    build=lambda a, b: graph.SolveTriangular(a, b, lower=False),
    kinds="f",
)
row("Inverse", floating(np.linalg.inv), MATRICES, kinds="f")
row("LogDet", floating(lambda a: np.linalg.slogdet(a)[1]), MATRICES, kinds="f")
row("Diagonal", np.diagonal, "ab", kinds=ANY)
row("Trace", np.trace, "ab")
row("Tril", np.tril, "ab", kinds=ANY)
given("Triu", np.triu, "cab", k=1)

# Shape
both("Reshape", lambda x: x.reshape((2, -1, 3)), "a6", kinds=ANY)
row("Flatten", np.ravel, "abc")
row("Transpose", np.transpose, "abc", kinds=ANY)
given("Transpose", np.transpose, "abc", axes=(1, -1, 0))
row("SwapAxes", lambda x: x.swapaxes(0, -1), "abc", build=lambda x: graph.SwapAxes(x, 0, -1))
given("ExpandDims", np.expand_dims, "ab", axis=-2)
given("Squeeze", np.squeeze, "a1b", axis=1)
given("BroadcastTo", np.broadcast_to, "31", shape=(2, 3, 4), kinds=ANY)
row("Slice", lambda x: x[:2, 1:3], "34", build=lambda x: graph.Slice(x, (0, 1), (2, 3)))
row(
    "Pad",
    lambda x: np.pad(x, ((1, 0), (2, 3)), constant_values=1),
    "ab",
    build=lambda x: graph.Pad(x, ((1, 0), (2, 3)), 1),
    kinds=ANY,
)
given("Flip", np.flip, "ab", axis=1)
row(
    "Concatenate",
    lambda *xs: np.concatenate(xs, 1),
    *("ab", "ac", "a1"),
    build=lambda *xs: graph.Concatenate(xs, 1),
    kinds=ANY,
)
row("Stack", lambda *xs: np.stack(xs, -1), "ab", "ab", build=lambda *xs: graph.Stack(xs, -1))
row("Split", lambda x: np.split(x, 3, 1)[1], "a6", build=lambda x: graph.Split(x, 3, 1)[1])
row("Tile", lambda x: np.tile(x, (2, 1, 3)), "ab", build=lambda x: graph.Tile(x, (2, 1, 3)))

# Indexing
given("Gather", np.take, "a4c", indices("dc", 4), axis=1, kinds=ANY)
row("Gather one", partial(np.take, axis=0), "4b", indices("", 4))
both("Gather basic indexing", lambda x: x[::-2, None, ..., -1], "db3")
given("TakeAlongAxis", np.take_along_axis, "a4", indices("ad", 4), axis=1)
given("ScatterAdd", references.scatter_add, "a4", indices("d", 4), "ad", axis=1)
row(
    "CheckedIndex",
    lambda i: i.astype("int64"),
    Input("ab", 0, 3),
    build=lambda i: graph.CheckedIndex(i, 4),
    kinds="iu",
)
row(
    "OneHot",
    lambda i: np.eye(4)[i],
    Input("ab", 0, 3),
    build=lambda i: graph.OneHot(i, 4),
    kinds="iu",
)

# Creation
row(
    "Full",
    lambda x: np.full_like(x, 1),
    "ab",
    build=lambda x: graph.Full(x.shape, 1, x.dtype),
    kinds=ANY,
    batches=(False,),
    differentiable=False,
)
row("ZerosLike", np.zeros_like, "ab", kinds=ANY, differentiable=False)
row("OnesLike", np.ones_like, "ab", kinds=ANY, differentiable=False)

# Windows
given("Convolution", references.convolution, "76c", "32ca")
given("Convolution", references.convolution, "76c", "33ca", step=2, padding="SAME")
given("Convolution", references.convolution, "764", "2326", padding=1, dilation=(2, 1), groups=2)
row(
    "MaxPooling2d",
    partial(references.max_pooling, window=2),
    "76c",
    build=lambda x: graph.MaxPooling2d(x, 2),
    kinds=ANY,
)
given("MaxPooling2d", references.max_pooling, "76c", window=3, step=2, padding=1, cover_all=True)
given("AveragePooling2d", references.average_pooling, "76c", window=2)
given("AveragePooling2d", references.average_pooling, "76c", window=(3, 2), step=1, padding="SAME")

# Random. What is drawn is the subject of test_random.py.
for name in ("RandomUniform", "RandomNormal"):
    build = lambda x, name=name: x * getattr(graph, name)(x.shape, x.batched, x.dtype)  # noqa: E731
    row(name, None, "ab", build=build, kinds="f")
row("RandomCategorical", None, "a4", build=lambda x: graph.RandomCategorical(x, (2,)), kinds="f")
row("Dropout", None, "ab", Input("", 0.2, 0.6), kinds="f")


# Loops
def recurrence(scan, tanh, reverse, state, xs, weights):
    def step(carry, x):
        new = tanh(carry @ weights + x)
        return new, new * carry

    last, ys = scan(step, state, xs, reverse=reverse)
    return ys + last


for reverse in (False, True):
    row(
        f"Scan reverse={reverse}",
        partial(recurrence, references.scan, np.tanh, reverse),
        *("a", "da", Input("aa", -0.5, 0.5)),
        build=lambda *nodes, reverse=reverse: recurrence(graph.Scan, graph.Tanh, reverse, *nodes),
        kinds="f",
    )
