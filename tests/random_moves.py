"""The moves that grow a random graph. Together they use every operation.

A move takes a `Draw` and returns a new node. Operands are kept inside each function's domain and of
moderate size, so that nearly every result is finite and says something.
"""

import math

import numpy as np

from graphc import graph as g

MOVES = []


def move(weight):
    def add(function):
        MOVES.extend([function] * weight)
        return function

    return add


def positive(x):
    return abs(x) + 0.5


def bounded(x):
    return 0.9 * g.Tanh(x)


# Each function, with what brings its operand into its domain.
UNARY = {
    **dict.fromkeys(["Negative", "Abs", "Sign", "Floor", "Ceil", "Round", "Square", "Sin", "Cos"]),
    **dict.fromkeys(["Arctan", "Tanh", "Erf", "Erfc", "Sigmoid", "Softplus", "ReLU", "Flatten"]),
    **dict.fromkeys(["StopGradient", "ZerosLike", "OnesLike", "IsNan", "IsFinite"]),
    **dict.fromkeys(["Sqrt", "Log", "Log1p", "LogGamma"], positive),
    **dict.fromkeys(["Exp", "Expm1", "Tan", "Arcsin", "Arccos", "Sinh", "Cosh"], bounded),
}
BINARY = ["Sum", "Difference", "Multiply"] * 4 + ["Maximum", "Minimum", "LogAddExp", "Arctan2"]
COMPARISONS = ["Equal", "NotEqual", "Greater", "GreaterEqual", "Less", "LessEqual"]
REDUCTIONS = ["ReduceSum"] * 4 + ["ReduceMean", "ReduceMax", "ReduceMin", "ReduceProd"]
STATISTICS = ["LogSumExp", "Variance", "Std", "Norm", "ArgMax", "ArgMin", "Softmax", "LogSoftmax"]


@move(8)
def unary(draw):
    name, x = draw.choice(list(UNARY)), draw.node()
    return getattr(g, name)(UNARY[name](x) if UNARY[name] else x)


@move(12)
def binary(draw):
    x = draw.node()
    operands = x, draw.partner(x)
    return getattr(g, draw.choice(BINARY))(*operands[:: draw.choice([1, -1])])


@move(5)
def with_number(draw):
    x, number = draw.node(), draw.choice([0, 1, -1, 2, 0.5, 0.3, -0.0, 3.0])
    return draw.choice(
        [
            lambda: x * number,
            lambda: number - x,
            lambda: x + number,
            lambda: -x / (number or 4),
            lambda: x ** draw.choice([0, 1, 2, 3]),
            lambda: positive(x) ** number,
            lambda: g.MultiplyByScalar(x, draw.node(shape=())),
            lambda: g.ReLU(x, 0.1),
            lambda: g.Clip(x, -0.4, 0.7),
            lambda: g.Polygamma(1, positive(x)),
            lambda: g.StraightThrough(g.Floor(x), x),
            lambda: x + g.Full(x.shape, number, x.dtype),
        ]
    )()


@move(3)
def quotient(draw):
    x = draw.node()
    y = positive(draw.partner(x))
    name = draw.choice(["Divide", "Divide", "Divide", "FloorDivide", "Mod", "Power"])
    return g.Power(y, bounded(x)) if name == "Power" else getattr(g, name)(x, y)


@move(4)
def choice(draw):
    x = draw.node()
    mask = getattr(g, draw.choice(COMPARISONS))(x, draw.partner(x))
    other = draw.partner(x) > 0
    mask = draw.choice(
        [mask, g.LogicalNot(mask), g.LogicalAnd(mask, other), g.LogicalOr(mask, other)]
    )
    return mask if draw.chance(0.2) else g.Where(mask, x, draw.choice([0, draw.partner(x)]))


@move(3)
def integers(draw):
    x = draw.node(kinds="iub")
    y = draw.partner(x, kinds="iub")
    name = draw.choice(["add", "mul", "floordiv", "mod", "and", "or", "lt"])
    return getattr(x, f"__{name}__")(y)


@move(3)
def cast(draw):
    x = draw.node(kinds="fiub")
    dtype = np.dtype(draw.choice([draw.float, draw.float, *draw.DTYPES]))
    # What a float beyond an integer's range becomes is not defined.
    return g.Cast(abs(9 * g.Tanh(x)) if dtype.kind in "iu" and x.dtype.kind == "f" else x, dtype)


@move(7)
def reduction(draw):
    x = draw.node(kinds="fffffiub")
    name = draw.choice(["ReduceAny", "ReduceAll", "ReduceSum"] if x.dtype == bool else REDUCTIONS)
    over_batch = draw.chance(0.3) and (draw.n > 0 or name not in ("ReduceMax", "ReduceMin"))
    if name == "ReduceProd" and x.dtype.kind == "f":
        x = 1 + bounded(x) / 8
    axes = tuple(axis for axis in range(x.ndim) if draw.chance(0.5))
    return getattr(g, name)(x, axes, over_batch, keepdims=draw.chance(0.3))


@move(4)
def statistic(draw):
    x = draw.node(rank=1)
    name = draw.choice([*STATISTICS, "CumSum", "Sort", "ArgSort"])
    return getattr(g, name)(x, draw.axis(x))


@move(4)
def of_batch(draw):
    x = draw.node(batched=True)
    names = ["BatchSum", "BatchSum", "BatchMean", "BatchVariance", "BatchIndex", "BatchSize"]
    name = draw.choice([*names, "BatchToAxis"] + ["BatchMax", "BatchMin"] * (draw.n > 0))
    if name == "BatchToAxis":
        whole = g.BatchToAxis(x, draw.n)
        return whole if draw.chance(0.5) else g.AxisToBatch(g.Flip(whole, 0), x.batch)
    result = getattr(g, name)(x)
    return x - result if draw.chance(0.4) else result


@move(9)
def product(draw):
    x = draw.node(rank=1)
    if draw.chance(0.15):
        return g.Outer(draw.node(shape=(draw.size(),)), draw.node(shape=(draw.size(),)))
    stack = x.shape[:-2] if draw.chance(0.4) else ()
    shape = (*stack, x.shape[-1], draw.size()) if draw.chance(0.8) else x.shape[-1:]
    return g.Matmul(x, draw.node(shape=shape)) * (1 / math.sqrt(x.shape[-1] or 1))


@move(4)
def einsum(draw):
    x = draw.node()
    sizes = dict(zip("abcdefghij", [*x.shape, draw.size(9), draw.size(9)]))
    terms = ["abcdefghij"[: x.ndim]]
    terms += ["".join(draw.sample(list(sizes), 3)) for _ in range(draw.choice([0, 1, 1, 2, 3]))]
    output = "".join(draw.sample(sorted(set("".join(terms))), 3))
    others = [draw.node(shape=tuple(sizes[letter] for letter in term)) for term in terms[1:]]
    return g.Einsum(f"{','.join(terms)}->{output}", x, *others)


@move(8)
def view(draw):
    x = draw.node(kinds="fffiub", rank=1)
    axis, sizes = draw.axis(x), draw.shuffled(x.shape)
    widths = [(draw.below(3), draw.below(3)) for _ in x.shape]
    return draw.choice(
        [
            lambda: g.Transpose(x, draw.shuffled(range(x.ndim))),
            lambda: g.SwapAxes(x, axis, -1),
            lambda: g.Reshape(x, sizes),
            lambda: g.Reshape(x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))),
            lambda: g.Reshape(x, (2, x.size // 2)),
            lambda: g.ExpandDims(x, axis),
            lambda: g.Squeeze(x),
            lambda: g.BroadcastTo(g.ExpandDims(x, axis), (*x.shape[:axis], 3, *x.shape[axis:])),
            lambda: g.Flip(x, axis),
            lambda: g.Pad(x, widths, draw.choice([0, 0, 1])),
            lambda: g.Tile(x, 2),
            lambda: getattr(g, draw.choice(["Diagonal", "Trace", "Tril", "Triu"]))(x),
        ]
    )()


@move(6)
def slices(draw):
    x = draw.node(kinds="fffiub", rank=1)
    if draw.chance(0.15):
        return g.Slice(x, [size // 3 for size in x.shape], x.shape)
    if draw.chance(0.2):
        axis = draw.axis(x)
        parts = g.Split(x, sorted(draw.below(x.shape[axis] + 1) for _ in range(2)), axis)
        return g.Concatenate([g.Sin(parts[2]), g.Tanh(parts[0]), parts[1]], axis)

    def key(size):
        cut = draw.below(size + 1)
        keys = [
            slice(None),
            slice(cut, None),
            slice(cut),
            slice(None, None, 2),
            slice(cut, None, -1),
        ]
        return draw.choice(keys + [draw.below(size)] * (size > 0))

    return x[tuple(map(key, x.shape))]


@move(3)
def join(draw):
    x = draw.node(rank=1)
    axis = draw.axis(x)
    if draw.chance(0.3):
        return g.Stack([x, draw.node(shape=x.shape)], axis)
    other = draw.node(shape=(*x.shape[:axis], draw.size(), *x.shape[axis + 1 :]))
    return g.Concatenate([x, other], axis)


@move(5)
def lookup(draw):
    x = draw.node(rank=1)
    axis = draw.axis(x)
    if not x.shape[axis]:
        return x
    before, size, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    indices = draw.indices(draw.choice([(), (), (draw.size(9),), (2, 3)]), size)
    return draw.choice(
        [
            lambda: g.Gather(x, indices, axis),
            lambda: g.Gather(x, indices, axis),
            lambda: g.TakeAlongAxis(x, draw.indices((*before, 2, *after), size), axis),
            lambda: g.ScatterAdd(x, indices, draw.node(shape=before + indices.shape + after), axis),
            lambda: g.OneHot(indices % size, size, draw.float),
            lambda: g.CheckedIndex(indices % size, size),
        ]
    )()


@move(4)
def window(draw):
    images = [x for x in draw.pool if x.ndim == 3 and x.size and x.dtype.kind == "f"]
    fresh = (1 + draw.below(9), 1 + draw.below(9), draw.size(18) or 4)
    x = draw.choice(images) if images and draw.chance(0.6) else draw.leaf(fresh)
    sizes, steps = ([1 + draw.below(3), 1 + draw.below(3)] for _ in range(2))
    padding = draw.choice(["VALID", "SAME"])
    if draw.chance(0.25):
        return g.MaxPooling2d(x, sizes, steps, padding, cover_all=draw.chance(0.3))
    if draw.chance(0.25):
        return g.AveragePooling2d(x, sizes, steps, padding)
    groups = draw.choice([k for k in (1, 1, 1, 2, 3, x.shape[2]) if x.shape[2] % k == 0])
    filters = draw.node(shape=(*sizes, x.shape[2] // groups, groups * (draw.size(18) or 2)))
    return g.Convolution(x, filters, steps, padding, draw.choice([1, 1, 2]), groups) / 4


@move(1)
def linear_algebra(draw):
    size = 1 + draw.below(5)
    root = bounded(g.Cast(draw.node(shape=(size, size)), draw.choice(["float32", "float64"])))
    matrix = root @ root.T + g.Constant(size * np.eye(size), root.dtype)
    name = draw.choice(["Cholesky", "Inverse", "LogDet", "Solve", "SolveTriangular"])
    return getattr(g, name)(matrix, *[draw.node(shape=(size,))] * name.startswith("Solve"))


@move(2)
def random(draw):
    x = draw.node()
    name = draw.choice(["RandomUniform", "RandomNormal", "RandomCategorical", "Dropout"])
    if name == "RandomCategorical":
        return g.RandomCategorical(x)
    return g.Dropout(x, 0.3) if name == "Dropout" else x + getattr(g, name)(x.shape, x.batch)


@move(3)
def loop(draw):
    if draw.depth > 1:
        return draw.node()
    length = draw.choice([0, 1, 2, 3, 5, 6])
    init = tuple(draw.node() for _ in range(draw.choice([0, 1, 1, 2])))
    xs = tuple(draw.node(shape=(length, *draw.shape(2))) for _ in range(draw.choice([0, 1, 1, 2])))

    def step(carries, inputs):
        inner = draw.inside([*inputs, *carries])
        for _ in range(1 + draw.below(5)):
            inner.grow()
        new = []
        for carry in carries:
            change = g.Cast(inner.fitted(inner.node(), carry.shape), carry.dtype)
            new.append(carry + change if draw.chance(0.3) else g.Tanh(0.5 * carry + change))
        return tuple(new), inner.pool[-1:]

    last, ys = g.Scan(step, init, xs, length, reverse=draw.chance(0.3))
    for result in (*last, *ys):
        draw.add(result)
    return draw.choice([*last, *ys])


@move(3)
def derivative(draw):
    y = draw.node()
    sources = draw.sources(y)
    if draw.depth or not sources:
        return y
    x = draw.choice(sources)
    if draw.chance(0.15):
        return g.Jvp(y, x, draw.leaf(x.shape, x.dtype, x.batch))
    if draw.chance(0.3) and y.size * x.size * max(y.size, x.size) < 5000:
        return g.Jacobian(y, x) if draw.chance(0.7) else g.Hessian(y, x)
    return g.Grad(g.Sin(y), x, per_example=y.batched and draw.chance(0.4), unconnected="zeros")
