"""Small graphs that together use every word of the file format."""

import json
import zlib

import numpy as np
from safetensors import safe_open
from safetensors.numpy import save_file

from graphc import graph
from graphc.ops import primitives
from graphc.ops.windows import Windows

UNARY = (
    "Negative Square Sqrt Abs Sign Floor Ceil Round Exp Expm1 Log Log1p Sin Cos Tan Arcsin Arccos "
    "Arctan Sinh Cosh Tanh Erf Erfc LogGamma Sigmoid Softplus IsNan IsFinite"
)
BINARY = (
    "Sum Difference Multiply Divide FloorDivide Mod Power Maximum Minimum LogAddExp Arctan2 Equal "
    "NotEqual Greater GreaterEqual Less LessEqual StraightThrough"
)
ALONG_AN_AXIS = (
    "ReduceSum ReduceMean ReduceProd ReduceMax ReduceMin ReduceAny ReduceAll LogSumExp Variance "
    "Std Norm ArgMax ArgMin CumSum Sort ArgSort Softmax LogSoftmax"
)


def values(*shape):
    return np.random.default_rng(shape).uniform(0.1, 0.9, shape)


def leaves():
    """Two examples of a matrix and of an index, which need no feeds, and a weight."""
    x = graph.Placeholder((2, 3), True, default=values(2, 2, 3), name="x")
    k = graph.Placeholder((), True, "int32", default=[1, 0], name="k")
    return x, k, graph.Variable(value=values(3), name="w")


def elementwise(x, k, w):
    return [
        graph.Stack([getattr(graph, name)(w) for name in UNARY.split()]),
        graph.Stack([getattr(graph, name)(w, w[::-1]) for name in BINARY.split()]),
        (k & 3 | 4) ^ ~k << 2 >> 1,
        graph.Where(x > 0.5, graph.Clip(x, 0.6, np.inf), graph.ReLU(-x, 0.1)).astype("float32"),
        graph.Polygamma(2, graph.StopGradient(w)),
    ]


def reductions(x, k, w):
    return [
        graph.Concatenate([getattr(graph, f)(x, 1).reshape(-1) for f in ALONG_AN_AXIS.split()]),
        graph.BatchVariance(x, ddof=1) * graph.BatchSize(x) + graph.BatchIndex(x),
        graph.AxisToBatch(graph.BatchToAxis(graph.OnesLike(x), 2), "other"),
    ]


def algebra(x, k, w):
    a = x @ x.T + np.eye(2)
    factor, b = graph.Cholesky(a), graph.Einsum("ij,j->i", x, w)
    return [
        graph.Solve(a, b) + graph.SolveTriangular(factor, b) + graph.Diagonal(graph.Inverse(a)),
        graph.LogDet(a) * np.linalg.slogdet(a)[0] + graph.Triu(graph.Outer(b, w), 1),
    ]


def indexing(x, k, w):
    picked = graph.Gather(x, k) * graph.OneHot(k, 3) + x[k, [2, 0, 1]]
    return [
        graph.ScatterAdd(w, k, 2.0) + graph.TakeAlongAxis(x, [[2], [0]], 1),
        graph.Pad(graph.Flip(x, 0), 1, -np.inf),
        *graph.Grad(picked, [x]),
    ]


def windows(x, k, w):
    image, filters = (
        graph.Tile(x[..., None], (2, 1, 2)) * values(4, 3, 2),
        values(2, 2, 1, 2) * w[0],
    )
    y = graph.Convolution(image, filters, padding="SAME", groups=2)
    y = graph.MaxPooling2d(y, 2, cover_all=True) + graph.AveragePooling2d(y, 2, padding="SAME")
    return [y, *graph.Grad(y, [x, w])]


def randomness(x, k, w):
    dropped = graph.Dropout(x, 0.5)
    return [
        graph.RandomUniform((2,), dtype="float32") + graph.RandomNormal((), batched=True),
        graph.RandomCategorical(x, (2,)),
        graph.Grad(dropped * x, x),
    ]


def loops(x, k, w):
    def inner(total, value):
        return total * value + graph.RandomNormal(()), None

    def outer(h, row):
        return graph.Tanh(h * w + graph.Scan(inner, 1.0, row)[0]), h[k]

    h, ys = graph.Scan(outer, np.zeros(3), x, reverse=True)
    return [h, ys, graph.Grad(h, w)]


def derivatives(x, k, w):
    @graph.custom_gradient
    def doubled_slope(z):
        return graph.Sin(z), lambda grad: 2 * grad * graph.Cos(z)

    return [doubled_slope(x), graph.Hessian(graph.ReduceProd(w), w), graph.Grad(w * 2, x)]


def primitive_operations(x, k, w):
    """What derivative rules may build."""
    image = x[..., None]
    return [
        primitives.Reduce("max", (1,), True)(x) + primitives.Iota(2)(),
        primitives.GatherOp(0)(w, primitives.CheckIndex(3)(k[None])),
        primitives.WindowOp((1,), (2,), (1,), (1,))(x),
        Windows.on(image, "Windows", 2, 1, "SAME")(image),
        primitives.Seed()(),
    ]


SAMPLES = [
    elementwise,
    reductions,
    algebra,
    indexing,
    windows,
    randomness,
    loops,
    derivatives,
    primitive_operations,
]


def document_of(path):
    """The graph's JSON."""
    with safe_open(path, "numpy") as file:
        return json.loads(file.metadata()["graphc.graph"])


def rewrite(source, target, document=None, **changes):
    """A copy with another graph, whose checksum is right, or with other metadata."""
    with safe_open(source, "numpy") as file:
        metadata, names = file.metadata(), file.keys()
        arrays = {name: file.get_tensor(name) for name in names}
    if document is not None:
        text = document if isinstance(document, str) else json.dumps(document)
        checksums = json.loads(metadata["graphc.checksums"])
        checksums["__metadata__"] = zlib.crc32(text.encode())
        metadata |= {"graphc.graph": text, "graphc.checksums": json.dumps(checksums)}
    save_file(arrays, target, metadata | {f"graphc.{key}": x for key, x in changes.items()})
