"""Seeded random graphs over all operations, and a check of any way to run them.

    check(seed, on_backend("native"))       # raises with the smallest graph that still fails
    python -m tests.random_graphs 0 500     # the same for a range of seeds

The expected values come from NumPy on a graph that no rewrite has touched. The tolerance is
measured: that graph runs again with rounding errors injected, so that a result near a tie, or one
that cancels, is allowed as much as it really moves, and every other is held to a few ulp.
"""

import argparse
import math
import random
import warnings
from dataclasses import dataclass, replace

import numpy as np

from graphc import graph
from graphc.backends.numpy import Interpreter
from graphc.ir import Computation, Node, Placeholder, Variable, topological
from graphc.ops.primitives import Contract, Elementwise, HostOp, Reduce, ScatterOp, Seed
from graphc.ops.seeding import run_seed
from graphc.transforms.lower import Lowering, lower
from graphc.transforms.optimize import optimize
from graphc.transforms.rewriting import Rewrites
from graphc.transforms.stabilize import stabilize
from tests.random_moves import MOVES, binary

RUN_SEED = 7
LARGEST = 6000  # elements of one example


class Draw:
    """The nodes so far, and the random choices that moves make among them."""

    SIZES = (0, 1, 1, 2, 2, 2, 3, 3, 3, 4, 4, 5, 5, 7, 8, 9, 16, 17, 33, 70)
    DTYPES = ("float16", "float32", "float64", "bool", "int8", "uint8", "int32", "int64", "uint64")

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.numbers = np.random.default_rng(seed)
        self.n = self.choice([0, 1, 2, 3, 3, 5, 7, 17, 17, 50, 131])
        self.float = self.choice(["float32", "float64"])
        self.batches = self.choice([[None], *[[None, True, True]] * 6, [None, True, True, "other"]])
        self.pool, self.feeds, self.depth = [], {}, 0
        # Most graphs use only a few kinds of move, which then meet each other often.
        kinds = self.shuffled(dict.fromkeys(MOVES))[: self.choice([3, 5, 8, len(MOVES)])]
        self.moves = [move for move in MOVES if move in kinds or move is binary]

    def choice(self, options):
        return options[self.below(len(options))]

    def below(self, limit):
        return self.random.randrange(max(limit, 1))

    def chance(self, probability):
        return self.random.random() < probability

    def shuffled(self, items):
        return self.random.sample(list(items), len(items))

    def sample(self, items, most):
        return self.shuffled(items)[: self.below(most + 1)]

    def size(self, most=math.inf):
        size = self.choice([size for size in self.SIZES if size <= most])
        return size or self.choice([0, 0, 6])

    def shape(self, most=3, least=0):
        rank = max(least, self.choice([0, 1, 1, 1, 2, 2, most]))
        return tuple(self.size(most=70 if rank < 3 else 9) for _ in range(rank))

    def axis(self, x):
        return self.below(x.ndim)

    def leaf(self, shape, dtype=None, batch=..., values=None):
        """A new Placeholder, Variable or Constant."""
        if math.prod(shape) > LARGEST:
            raise graph.ShapeError("too large for a quick test")
        dtype = np.dtype(dtype or self.float)
        batch = self.choice(self.batches) if batch is ... else batch
        whole = shape if batch is None else (self.n, *shape)
        if values is not None:
            value = self.numbers.integers(*values, whole)
        elif dtype.kind == "f":
            value = self.numbers.standard_normal(whole)
        else:
            value = self.numbers.integers(
                -9 * (dtype.kind == "i"), 2 if dtype.kind == "b" else 9, whole
            )
        value = np.asarray(value).astype(dtype)
        if batch is None and self.chance(0.15):
            return graph.Constant(value)
        if batch is None and self.chance(0.5):
            return Variable(value=value, dtype=dtype)
        node = Placeholder(shape, batch, dtype, name=f"p{len(self.feeds)}")
        self.feeds[node] = value
        return node

    def indices(self, shape, size):
        return self.leaf(shape, self.choice(["int64", "int32"]), values=(-size, size))

    def node(self, kinds="f", rank=0, shape=None, batched=False):
        """A node that fits, most often a recent one, so that graphs are deep and share nodes."""
        kind = self.choice(kinds)
        fitting = [
            x
            for x in self.pool
            if x.dtype.kind == kind and x.ndim >= rank and shape in (None, x.shape)
            if x.batched or not batched
        ]
        if fitting and self.chance(0.9 if shape is None else 0.6):
            return fitting[-1] if self.chance(0.6) else self.choice(fitting)
        dtypes = [dtype for dtype in self.DTYPES if np.dtype(dtype).kind == kind]
        dtype = self.float if kind == "f" and self.chance(0.96) else self.choice(dtypes)
        shape = self.shape(least=rank) if shape is None else shape
        self.pool.insert(0, self.leaf(shape, dtype, True if batched else ...))
        return self.pool[0]

    def partner(self, x, kinds="f"):
        """A node that broadcasts against `x`."""
        shape = x.shape
        if self.chance(0.4):
            shape = tuple(self.choice([1, size, size]) for size in shape[self.below(x.ndim + 1) :])
        elif self.chance(0.1):
            shape = (self.size(9), *shape)
        return self.node(kinds, shape=shape)

    def fitted(self, x, shape):
        """Something of `shape` that depends on `x`."""
        if x.shape == shape:
            return x
        if x.ndim and len(shape) == 1:
            rows = graph.ReduceSum(x, tuple(range(x.ndim - 1)))
            return rows @ self.leaf((x.shape[-1], *shape), batch=None) / 4
        return graph.ReduceSum(x, None, False) * self.leaf(shape) / 4

    def sources(self, y):
        """The float nodes of the pool that `y` is computed from."""
        before = set(topological(y.inputs))
        return [x for x in dict.fromkeys(self.pool) if x in before and x.dtype.kind == "f"]

    def inside(self, nodes):
        """The draw for a loop's step, which sees `nodes` besides those outside."""
        inner = Draw.__new__(Draw)
        vars(inner).update(vars(self), pool=self.pool[-3:] + nodes, depth=self.depth + 1)
        return inner

    def add(self, node):
        if node.size <= LARGEST and node.ndim <= 5:
            self.pool.append(node)

    def grow(self):
        """Makes one move. One that graphc refuses, such as a maximum of nothing, is drawn again."""
        count = len(self.pool)
        while len(self.pool) == count:
            try:
                self.add(self.choice(self.moves)(self))
            except (graph.ShapeError, graph.BatchError, graph.DTypeError):
                count = len(self.pool)


@dataclass
class Case:
    """A graph with all that it needs to run. Every batch has `n` examples."""

    outputs: list[Node]
    updates: dict[Variable, Node]
    feeds: dict[Placeholder, np.ndarray]
    n: int

    @property
    def computation(self):
        return Computation(tuple(self.feeds), tuple(self.outputs), tuple(self.updates.items()))

    @property
    def sizes(self):
        return {True: self.n, "other": self.n}


def generate(seed, moves=None):
    """The case of a seed. With fewer `moves`, it is the beginning of the same graph."""
    draw = Draw(seed)
    most = 2 + draw.below(14)
    graph.seed(seed)
    with graph.default_dtype(draw.float), warnings.catch_warnings(action="ignore"):
        for _ in range(most if moves is None else min(moves, most)):
            draw.grow()
        draw.random.seed(f"{seed} results")
        read = {x for node in topological(draw.pool) for x in node.inputs}
        ends = [x for x in draw.pool if x.inputs and x not in read][-3:]
        outputs = [*ends, draw.choice(draw.pool)]
        updates = {}
        losses = [graph.Sin(x) for x in ends if x.dtype.kind == "f"]
        leaves = [x for x in topological(losses) if isinstance(x, Placeholder | Variable)]
        leaves = [x for x in leaves if x.dtype.kind == "f"][:4]
        if leaves and draw.chance(0.65):
            for x, gradient in zip(leaves, graph.Grad(losses, leaves, unconnected="zeros")):
                if isinstance(x, Variable) and draw.chance(0.6):
                    updates[x] = x - 0.1 * gradient
                else:
                    outputs.append(gradient)
    return Case(outputs, updates, draw.feeds, draw.n)


def on_backend(backend=None, **options):
    """Runs a case through the public interface, and gives its outputs and then its next values."""

    def run(case):
        before = {variable: variable.value.copy() for variable in case.updates}
        nodes = topological(case.computation.roots)
        sizes = {x.batch: case.n for x in nodes if x.batched} or None
        settings = {"updates": case.updates, "backend": backend, "seed": RUN_SEED, "n": sizes}
        try:
            results = graph.run(case.outputs, case.feeds, **settings, **options)
            return [*results, *(variable.value.copy() for variable in case.updates)]
        finally:
            for variable, value in before.items():
                variable.value = value

    return run


def optimized(case):
    """Runs what the scheduler is given, on NumPy."""
    return _Noisy(optimize(lower(case.computation))).run(case)


class _Noisy(Interpreter):
    """NumPy, with each inexact result moved by about one rounding error if `noise` is set."""

    EXACT = frozenset(
        ["negative", "abs", "sign", "maximum", "minimum", "floor", "ceil", "round", "where"]
    )

    def __init__(self, computation, noise=None):
        super().__init__(computation)
        self.noise = noise

    def run(self, case):
        results = self.evaluate(list(case.feeds.values()), case.sizes)
        return [np.array(x) for x in results]  # One may be a Variable, which a run overwrites.

    def apply(self, node, operands, sizes):
        op = node.op
        if isinstance(op, Seed):
            return np.array([run_seed(RUN_SEED)], np.uint64)
        result = super().apply(node, operands, sizes)
        if self.noise is None or node.dtype.kind != "f":
            return result
        if isinstance(op, Contract | ScatterOp) or (isinstance(op, Reduce) and op.kind == "sum"):
            scale = op.evaluate(np, node, *map(abs, operands))
            zeros = np.copysign(0, self.noise(result.shape))  # Their sign depends on the order.
            result = np.where(result == 0, zeros, result)
            if node.dtype == np.float64:  # Summed in order, many equal terms all round one way.
                scale = scale * (1 + max(x.size for x in operands) / max(result.size, 1) / 200)
        elif isinstance(op, Reduce) and op.kind == "prod":
            scale = abs(result) * math.sqrt(operands[0].size / max(result.size, 1))
        elif isinstance(op, HostOp):
            scale = abs(result).max(initial=0)
        elif isinstance(op, Elementwise) and op.function not in self.EXACT:
            scale = abs(result)
        else:
            return result
        info = np.finfo(node.dtype)
        error = (info.eps * scale + info.smallest_subnormal * (scale != 0)) * self.noise(
            result.shape
        )
        return np.where(np.isfinite(error) & (error != 0), result + error, result).astype(
            node.dtype
        )


def expected(case, trials=5):
    """For each result: its value, and how far rounding errors move it in so many trials."""
    computation = case.computation
    plain = Lowering(Rewrites()).computation(computation.with_roots(stabilize(computation.roots)))
    numbers = np.random.default_rng(0)
    noises = [np.ones, lambda shape: -np.ones(shape)]
    noises += [lambda shape: numbers.choice([-2, -1, 1, 2], shape)] * 3
    exact = _Noisy(plain).run(case)
    moved = zip(*(_Noisy(plain, noise).run(case) for noise in noises[:trials]))
    return [(x, max(_distance(y, x).max(initial=0) for y in ys)) for x, ys in zip(exact, moved)]


def _distance(a, b):
    """0 between values that are both not finite: a reordered sum may give NaN for infinity."""
    with np.errstate(all="ignore"):
        if a.dtype.kind != "f":
            return np.where(a == b, 0.0, math.inf)
        gap = np.nan_to_num(abs(a.astype(float) - b), nan=math.inf, posinf=math.inf)
        return np.where(np.isfinite(a) | np.isfinite(b), gap, 0.0)


def fault(case, run):
    """What is wrong with the results of `run(case)`, or None."""
    wanted = expected(case, trials=1)  # More can only widen the tolerance, and are seldom needed.
    try:
        results = [np.asarray(result) for result in run(case)]
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    return _mismatch(results, wanted) and _mismatch(results, expected(case))


def _mismatch(results, wanted):
    for position, (got, (value, play)) in enumerate(zip(results, wanted, strict=True)):
        if (got.shape, got.dtype) != (value.shape, value.dtype):
            return f"result {position} is {got.shape} {got.dtype}, not {value.shape} {value.dtype}"
        gaps = _distance(got, value)
        if gaps.max(initial=0) > 30 * play:
            worst = np.unravel_index(gaps.argmax(), gaps.shape)
            place = [*map(int, worst)]
            return f"result {position} at {place} is {got[worst]}, not {value[worst]} ± {play:.2g}"
    return None


def shrink(seed, run):
    """A small case that fails as the seed's does: the fewest moves, then a single early node."""
    moves = next(moves for moves in range(1, 20) if fault(generate(seed, moves), run))
    case = generate(seed, moves)
    nodes = [x for x in topological(case.computation.roots) if x.inputs and not x.type.parts]
    for root in case.computation.roots:
        if fault(single := replace(case, outputs=[root], updates={}), run):
            earlier = set(topological([root]))
            smaller = (replace(single, outputs=[x]) for x in nodes if x in earlier)
            return next((small for small in smaller if fault(small, run)), single)
    return case


def describe(case):
    """The graph, one line for each node."""
    return "\n".join([f"n = {case.n}", *_lines(case.computation)])


def _lines(computation):
    names = {}
    for node in topological([*computation.roots]):
        names[node] = f"t{len(names)}"
        body = getattr(node.op, "body", None)
        what = "Scan" if body else repr(node.op)
        if isinstance(node, graph.Constant) and not node.shape:
            what = node.value
        yield f"{names[node]} = {what} {' '.join(names[x] for x in node.inputs)}  {node!r}"
        yield from (f"    {line}" for line in (_lines(body) if body else ()))
    yield f"results: {' '.join(names[x] for x in computation.roots)}"


def check(seed, run):
    """Fails, with a small graph, if `run` gets the seed's case wrong."""
    if fault(generate(seed), run):
        case = shrink(seed, run)
        raise AssertionError(f"seed {seed}: {fault(case, run)}\n{describe(case)}")


def main():
    parser = argparse.ArgumentParser(description="Checks a range of seeds, and lists failures.")
    parser.add_argument("first", type=int)
    parser.add_argument("stop", type=int, nargs="?")
    parser.add_argument("--on", default="native", help="a back end, or 'optimized'")
    options = parser.parse_args()
    run = optimized if options.on == "optimized" else on_backend(options.on)
    if options.stop is None:
        return check(options.first, run)
    failures = 0
    for seed in range(options.first, options.stop):
        if problem := fault(generate(seed), run):
            failures += 1
            print(f"seed {seed}: {problem}", flush=True)
    raise SystemExit(failures > 0)


if __name__ == "__main__":
    main()
