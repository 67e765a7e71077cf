"""What the tests of lowering and of the optimiser share."""

import numpy as np

from graphc.backends.numpy import Interpreter
from graphc.ir import Computation, Leaf, Placeholder, topological
from graphc.ops.primitives import Contract, Reduce, ScanOp
from graphc.transforms.lower import Lowering
from graphc.transforms.rewriting import Rewrites

N = 5


def closed(*outputs):
    inputs = [node for node in topological(outputs) if isinstance(node, Placeholder)]
    return Computation(tuple(inputs), outputs)


def plain(computation):
    """The primitives, with no rewrite applied."""
    return Lowering(Rewrites()).computation(computation)


def values(computation, choices=None, n=N):
    """The results on NumPy, for inputs that depend only on their types and their order."""
    rng = np.random.default_rng(0)
    arrays = []
    for x in computation.inputs:
        shape = (n,) * x.batched + x.shape
        if x.dtype.kind != "f":
            array = rng.integers(0, 2 if x.dtype.kind == "b" else 3, shape)
        else:
            array = rng.standard_normal(shape) if choices is None else rng.choice(choices, shape)
        arrays.append(np.asarray(array, x.dtype))
    return Interpreter(computation).evaluate(arrays, {True: n, "other": n})


def everything(computation):
    """The nodes that compute something, those in loops too."""
    for node in computation.nodes():
        if not isinstance(node.op, Leaf):
            yield node
        if isinstance(node.op, ScanOp):
            yield from everything(node.op.body)


def words(computation):
    """The operations in order, such as `'Slice add'`."""
    ops = (node.op for node in everything(computation))
    return " ".join(getattr(op, "function", type(op).__name__.removesuffix("Op")) for op in ops)


def loops(computation):
    return [node.op for node in computation.nodes() if isinstance(node.op, ScanOp)]


def assert_optimized(computation):
    """What `optimize` promises the scheduler."""
    for node in everything(computation):
        assert not node.weak
        op = node.op
        if isinstance(op, Reduce) and op.kind in ("sum", "prod"):
            assert node.dtype != np.float16
        if isinstance(op, Contract):
            left, right = map(set, op.operands)
            assert node.dtype in (np.float32, np.float64)
            assert op.over_batch or (left & right) - set(op.output)
            assert left ^ right <= set(op.output)
            assert all(size > 1 for x in node.inputs for size in x.shape)
